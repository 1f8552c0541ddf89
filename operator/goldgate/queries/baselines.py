"""The history of one target, as a baseline file."""

from typing import NamedTuple

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity
from goldgate.evaluation.scores import export
from goldgate.queries import query
from goldgate.queries.runs import RunChoice, find_run
from goldgate.release.audit import AuditAction
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError


class TargetChoice(RunChoice):
    target: str | None = None
    """Default: the run's."""


class Known(NamedTuple):
    model: ModelIdentity
    requested: str | None = None
    """The name that it had as a candidate."""


@query(verbatim=True)
def baseline_file(store: Store, params: TargetChoice) -> BaselineFile | None:
    return export(store, store.target_state(params.target or _last_target(store, params)).history)


def _last_target(store: Store, choice: RunChoice) -> str:
    try:
        return find_run(store, choice).owner.target
    except InputError:
        # A suspended rollout can be given a baseline before its first run.
        rows = store.audit_rows(action=AuditAction.PIN.value, name=choice.rollout or "")
        targets = {row.target or "" for row in rows if choice.namespace in (None, row.namespace)}
        if len(targets) != 1:
            raise
        return targets.pop()


@query(verbatim=True)
def known_models(store: Store, params: TargetChoice) -> list[Known]:
    """Each model that the gate remembers."""
    history = store.target_state(params.target or "").history
    releases = [each for each in (history.served, *history.previous) if each]
    pins = [pin for pin in (history.baseline, *(r.baseline for r in releases)) if pin]
    known = [(pin.model, None) for pin in pins] + [
        (each.model, each.requested.name if each.requested else None)
        for among in (releases, history.refused)
        for each in among
    ]
    if run := store.latest_run(params.namespace or "", params.rollout or ""):
        known.append((run.candidate, run.models.requested.name))
    return [Known(model, name) for model, name in known if model]
