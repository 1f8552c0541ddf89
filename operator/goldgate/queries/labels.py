"""The items that wait for review, and the labels that people give them."""

import time
from collections import defaultdict
from typing import Annotated

from pydantic import Field

from goldgate.gate.calibration import Agreement, agreement
from goldgate.queries import query
from goldgate.store.labels import DAY, Item, Labelled
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model
from goldgate_scorers.personal import StandIns

_MOST_COUNTED = 2000

Name = Annotated[str, Field(max_length=512, pattern=r"^[^\x00-\x1f]*$")]


class LabelScope(Model):
    namespace: Name | None = None
    """None: the only one that has items."""


class SampleChoice(LabelScope):
    grader: Name | None = None
    items: list[Name] = []
    """These, labelled or not, in place of those that wait."""
    limit: int = Field(ge=1, le=2000)


class Next(LabelScope):
    grader: Name | None = None
    item: Name | None = None
    """This one, labelled or not."""
    skip: int = Field(default=0, ge=0, le=_MOST_COUNTED)


class NewLabels(LabelScope):
    by: Name
    labels: dict[Name, bool]


class Compared(LabelScope):
    grader: Name | None = None
    max_age_days: int | None = Field(default=None, ge=1, le=36_500)


class NextItem(Model):
    item: Item | None
    waiting: int


class Disagreement(Model):
    item: str
    case: str
    human: str
    judge: str


class GraderAgreement(Agreement):
    grader: str
    model: str | None
    identity: str
    labelled_by: list[str]
    disagreements: list[Disagreement]


@query()
def items(store: Store, params: SampleChoice) -> list[Item]:
    labels, namespace = store.evidence.labels, _namespace(store, params, params.grader)
    if params.items:
        return list(map(_shown, labels.items(namespace, params.items)))
    return list(map(_shown, labels.waiting(namespace, grader=params.grader, limit=params.limit)))


def _shown(item: Item) -> Item:
    """With stand-ins, as whoever labels it must see whether two values are the same."""
    swap = StandIns([item.question, item.text])
    return item.model_copy(update={"question": swap(item.question), "text": swap(item.text)})


@query()
def next_item(store: Store, params: Next) -> NextItem:
    """The first item after those that were skipped, and how many are waiting."""
    labels, namespace = store.evidence.labels, _namespace(store, params, params.grader)
    waiting = labels.waiting(namespace, grader=params.grader, limit=_MOST_COUNTED)
    found = labels.items(namespace, [params.item]) if params.item else waiting[params.skip :]
    return NextItem(item=next(map(_shown, found), None), waiting=len(waiting))


@query()
def queues(store: Store, params: LabelScope) -> list[str]:
    """The namespaces in which items are waiting."""
    only = params.namespace if store.tenant is None else store.tenant
    waiting = store.evidence.labels.count_waiting
    return [n for n in _graders(store) if only in (None, n) and waiting(store.tenants.key(n))]


@query(writes=True)
def add(store: Store, params: NewLabels) -> int:
    store.evidence.labels.add(_namespace(store, params), params.by, params.labels)
    return len(params.labels)


@query()
def agreements(store: Store, params: Compared) -> list[GraderAgreement]:
    """The agreement of each version of each grader, the one with the latest label first."""
    since = time.time() - params.max_age_days * DAY if params.max_age_days else 0
    namespace = _namespace(store, params, params.grader)
    shares = store.evidence.labels.pass_shares(namespace)
    groups: defaultdict[tuple[str, str], list[Labelled]] = defaultdict(list)
    for each in store.evidence.labels.labelled(namespace, since=since):
        if params.grader in (None, each.grader):
            groups[each.grader, each.identity].append(each)
    return [
        GraderAgreement(
            **dict(agreement((each.pair for each in group), shares.get(identity))),
            grader=grader,
            model=group[0].model,
            identity=identity,
            labelled_by=sorted({by for each in group for by in each.by}),
            disagreements=[
                Disagreement(item=each.item, case=each.case, human=each.pair[0], judge=each.pair[1])
                for each in group
                if each.human != each.passed
            ],
        )
        for (grader, identity), group in groups.items()
    ]


def _graders(store: Store) -> dict[str, list[str]]:
    """The graders that have items, by the name of their namespace."""
    by_key = store.evidence.labels.graders()
    names = {key: key.partition("~")[0] for key in by_key}
    return {name: by_key[key] for key, name in names.items() if store.tenants.key(name) == key}


def _namespace(store: Store, scope: LabelScope, grader: str | None = None) -> str:
    """The key that the scope's items are filed under."""
    graders = _graders(store)
    if store.tenant is not None:
        if scope.namespace not in (None, store.tenant):
            raise InputError(f"this token opens only the namespace {store.tenant}")
        scope = LabelScope(namespace=store.tenant)
    if scope.namespace is None and len(graders) > 1:
        names = ", ".join(name or "'' (goldgate check)" for name in graders)
        raise InputError(f"items are set aside in {names}: choose one with -n")
    namespace = next(iter(graders), "") if scope.namespace is None else scope.namespace
    if grader and grader not in (known := graders.get(namespace, [])):
        raise InputError(f"no item is of a grader {grader}; there are {', '.join(known) or 'none'}")
    return store.tenants.key(namespace)
