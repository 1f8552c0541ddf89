"""The trajectories that are set aside for review, and what people said of them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, delete, exists, func, insert, select, update

from goldgate.api.policy import CalibrationDemand
from goldgate.gate.calibration import FAIL, PASS
from goldgate.gate.decision import listed
from goldgate.store.database import Database
from goldgate.store.schema import labels, samples
from goldgate.store.tenants import ROW_BYTES, charge, refund
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

DAY = 86_400
SAMPLE_DAYS = 90
_MOST_WAITING = 2000
_MOST_LABELLERS = 20
_VIA = " (via "


class Item(Model):
    """All that a person is shown: neither the grade nor the side."""

    id: str
    """Follows from the namespace, the question and the text."""
    question: str
    text: str


class Sample(NamedTuple):
    item: Item
    grader: str
    identity: str
    """The digest of the grader's settings, or of a judge's model and rubric."""
    model: str | None
    """The model of a judge."""
    case_id: str
    passed: bool
    pass_share: float
    """Of the run's trials, the share that the grader passed."""


class Queued(NamedTuple):
    item: str
    is_waiting: bool
    """Nobody has given it a label that is fresh enough."""


def on_behalf(name: str, account: str) -> str:
    return f"{name}{_VIA}{account})"


def person(labeller: str) -> str:
    """Whose vote it is, whichever account it came through."""
    return labeller.partition(_VIA)[0]


class Labelled(Model):
    """One grader's grade of one item, beside people's."""

    item: str
    grader: str
    identity: str
    model: str | None
    case: str
    passed: bool
    human: bool
    """What most of them said. Of a tie, what was said last."""
    by: list[str]
    labelled_at: float

    @property
    def pair(self) -> tuple[str, str]:
        return (PASS if self.human else FAIL, PASS if self.passed else FAIL)


class LabelStore:
    """Items and labels. Each namespace has its own, so no team vouches for another's judge."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def set_aside(
        self, namespace: str, chosen: Sequence[Sample], demand: CalibrationDemand | None
    ) -> None:
        """An item that is there already gets its new grade, and is due if its labels are stale."""
        now = time.time()
        shared = {"namespace": namespace, "stored_at": now, "due_since": fresh_since(demand, now)}
        with self._database.writing() as connection:
            for sample in chosen:
                item = sample.item
                key = {"item": item.id, "identity": sample.identity}
                shown = item.model_dump_json()
                row = sample._asdict() | key | shared | {"shown": shown}
                _delete(connection, *(samples.c[name] == value for name, value in key.items()))
                connection.execute(self._database.insert_new(samples), row)
                charge(connection, namespace, len(shown) + ROW_BYTES)
            unlabelled = samples.c.namespace == namespace, ~_is_labelled()
            newest = select(samples.c.stored_at).where(*unlabelled)
            newest = newest.order_by(samples.c.stored_at.desc()).offset(_MOST_WAITING).limit(1)
            if (cutoff := connection.scalar(newest)) is not None:
                _delete(connection, *unlabelled, samples.c.stored_at < cutoff)

    def graders(self) -> dict[str, list[str]]:
        """The graders that have items, by namespace."""
        query = select(samples.c.namespace, samples.c.grader).distinct()
        found = defaultdict(list)
        for namespace, grader in sorted(self._database.rows(query)):
            found[namespace].append(grader)
        return dict(found)

    def items(self, namespace: str, ids: Sequence[str]) -> list[Item]:
        query = select(samples.c.item, samples.c.shown).filter_by(namespace=namespace)
        rows = self._database.rows(query.where(samples.c.item.in_(ids)))
        found = {id: text for id, text in rows if text}
        if unknown := [id for id in ids if id not in found]:
            raise InputError(
                f"no item {listed(unknown)} is set aside here, or its text has expired"
            )
        return [Item.model_validate_json(found[id]) for id in ids]

    def waiting(self, namespace: str, *, grader: str | None = None, limit: int) -> list[Item]:
        ids = [each.item for each in self.queue(namespace, grader) if each.is_waiting]
        return self.items(namespace, ids[:limit])

    def queue(self, namespace: str, grader: str | None = None) -> list[Queued]:
        """All that can be labelled, judges' first, in an order that no grade or label bears on."""
        wanted = [samples.c.grader == grader] if grader else []
        query = (
            select(samples.c.item, func.count(case((_is_waiting(), 1))))
            .where(samples.c.namespace == namespace, samples.c.shown.is_not(None), *wanted)
            .group_by(samples.c.item)
            .order_by(
                func.count(samples.c.model) == 0,
                func.max(samples.c.stored_at).desc(),
                func.min(samples.c.grader),
                samples.c.item,
            )
        )
        return [Queued(item, waiting > 0) for item, waiting in self._database.rows(query)]

    def given_by(self, namespace: str, by: str) -> dict[str, bool]:
        """One person's labels by item, the latest first."""
        here = labels.c.item.in_(select(samples.c.item).filter_by(namespace=namespace))
        query = select(labels.c.item, labels.c.passed).where(here, _is_of(by))
        given: dict[str, bool] = {}
        for item, passed in self._database.rows(query.order_by(labels.c.labelled_at.desc())):
            given.setdefault(item, passed)
        return given

    def add(self, namespace: str, by: str, given: Mapping[str, bool]) -> None:
        """Store all the labels or none. A person's new label replaces their old one."""
        known = select(samples.c.item).filter_by(namespace=namespace)
        with self._database.writing(is_bulk=True) as connection:
            if unknown := sorted(given.keys() - set(connection.scalars(known))):
                raise InputError(
                    f"no item {listed(unknown)} is set aside here, so no label was stored: use"
                    " the database or namespace that it came from"
                )
            for item, passed in given.items():
                own = delete(labels).where(labels.c.item == item, _is_of(by))
                if not connection.execute(own).rowcount:
                    others = connection.scalar(select(func.count()).where(labels.c.item == item))
                    if (others or 0) >= _MOST_LABELLERS:
                        raise InputError(
                            f"{item} has the labels of {_MOST_LABELLERS} people, which is the most,"
                            " so no label was stored: leave it out"
                        )
                    charge(connection, namespace, len(by) + ROW_BYTES)
                row = {"item": item, "labeller": by, "passed": passed, "labelled_at": time.time()}
                connection.execute(insert(labels), row)

    def labelled(self, namespace: str, *, since: float = 0) -> list[Labelled]:
        about = [samples.c[name] for name in ("item", "grader", "identity", "model", "case_id")]
        query = (
            select(*about, samples.c.passed, labels.c.passed.label("human"))
            .add_columns(labels.c.labeller, labels.c.labelled_at)
            .join_from(samples, labels, samples.c.item == labels.c.item)
            .where(samples.c.namespace == namespace, labels.c.labelled_at >= since)
            .order_by(labels.c.labelled_at.desc())
        )
        votes: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        for row in self._database.rows(query):
            # Earlier releases kept one person's label once for each way that it came.
            earlier = votes[row.item, row.identity]
            if all(person(each.labeller) != person(row.labeller) for each in earlier):
                earlier.append(row)
        return [
            Labelled(
                item=last.item,
                grader=last.grader,
                identity=last.identity,
                model=last.model,
                case=last.case_id,
                passed=last.passed,
                human=2 * sum(row.human for row in rows) + last.human > len(rows),
                by=[row.labeller for row in rows],
                labelled_at=last.labelled_at,
            )
            for rows in votes.values()
            for last in rows[:1]
        ]

    def count_waiting(self, namespace: str) -> dict[str, int]:
        """Count the items that wait for a label, by the grader's identity."""
        query = (
            select(samples.c.identity, func.count())
            .where(samples.c.namespace == namespace, _is_waiting())
            .group_by(samples.c.identity)
        )
        return dict(self._database.rows(query))

    def pass_shares(self, namespace: str) -> dict[str, float | None]:
        """Each grader's pass rate in the runs of its labelled items, or else in all its runs."""
        share = samples.c.pass_share
        is_labelled = samples.c.item.in_(select(labels.c.item))
        mean = func.coalesce(func.avg(case((is_labelled, share))), func.avg(share))
        query = select(samples.c.identity, mean).filter_by(namespace=namespace)
        return dict(self._database.rows(query.group_by(samples.c.identity)))

    def expire(self, *, days: float) -> None:
        self._drop_texts(samples.c.stored_at < time.time() - max(days, SAMPLE_DAYS) * DAY)

    def free(self, namespace: str) -> None:
        self._drop_texts(samples.c.namespace == namespace)

    def _drop_texts(self, which: ColumnElement[bool]) -> None:
        """Delete the items' texts. Labels stay, with the grades that they are compared with."""
        rest = which, samples.c.shown.is_not(None)
        sizes = select(samples.c.namespace, func.sum(func.length(samples.c.shown))).where(*rest)
        with self._database.writing() as connection:
            _delete(connection, which, ~_is_labelled())
            for namespace, size in connection.execute(sizes.group_by(samples.c.namespace)).all():
                charge(connection, namespace, -size)
            connection.execute(update(samples).where(*rest).values(shown=None))


def _delete(connection: Connection, *which: ColumnElement[bool]) -> None:
    size = func.length(samples.c.shown)
    refund(connection, delete(samples).where(*which), samples.c.namespace, size)


def fresh_since(demand: CalibrationDemand | None, now: float) -> float:
    return now - demand.max_age_days * DAY if demand else 0


def _is_of(labeller: str) -> ColumnElement[bool]:
    name = person(labeller)
    # Not LIKE, which in SQLite takes Ada for ada.
    start = func.substr(labels.c.labeller, 1, len(name + _VIA))
    return (labels.c.labeller == name) | (start == name + _VIA)


def _is_labelled() -> ColumnElement[bool]:
    return exists().where(labels.c.item == samples.c.item)


def _is_waiting() -> ColumnElement[bool]:
    has_label = exists().where(
        labels.c.item == samples.c.item, labels.c.labelled_at >= samples.c.due_since
    )
    return samples.c.shown.is_not(None) & ~has_label
