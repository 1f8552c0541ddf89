"""Audit rows and their verdicts, a page at a time."""

import time
from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Reason
from goldgate.evaluation.tally import tally_of
from goldgate.gate.decision import Verdict
from goldgate.queries import query
from goldgate.release.audit import AuditAction, AuditRow, without_private_text
from goldgate.release.runs import Run
from goldgate.store.browsing import RowFilter, page_of_rows
from goldgate.store.evidence import EvidenceStore
from goldgate.store.store import Store
from goldgate_scorers.model import Model

_SECONDS_PER_ANSWER = 5
_IDENTITIES = TypeAdapter(dict[str, ModelIdentity | None])


class _Recomputer:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The store's own remembers suites as they were before any tampering.
        self._evidence = EvidenceStore(store.database)
        self._suite_digest = cache(self._evidence.stored_digest)

    def faults(self, row: AuditRow) -> list[str]:
        """What does not bear out the verdict that a row records."""
        try:
            run = self._store.run(row.run or "")
            found = (
                [*self._of_inputs(row, run), *self._of_verdict(row, run)] if run else ["is gone"]
            )
        except (ValueError, LookupError, TypeError):
            found = ["has a suite, rounds or trials that are missing or cannot be read"]
        return [f"row {row.sequence}: run {row.run} {fault}" for fault in found]

    def _of_inputs(self, row: AuditRow, run: Run) -> Iterator[str]:
        suite = row.details.get("suite")
        if run.asked.suite != suite or self._suite_digest(suite) != suite:
            yield "has another suite than the row records"
        if run.asked.policy.digest != row.details.get("policy"):
            yield "has another policy than the row records"
        if _identities(row.details.get("models")) != _identities(run.models.audited):
            yield "has other models than the row records"
        if run.verdict != row.verdict:
            yield f"is stored as {run.verdict}, and the row says {row.verdict}"

    def _of_verdict(self, row: AuditRow, run: Run) -> Iterator[str]:
        tally = tally_of(self._evidence, run) if run.status.evidence else None
        if (tally and tally.digest) != row.details.get("evidence"):
            yield "has other trials than it was decided on"
        decision = tally and tally.decision
        # Too few trials for the gate to decide is how a failed job looks, or a spent maxCalls.
        undecided = Verdict.INCONCLUSIVE if row.reason == Reason.CALLS_EXHAUSTED else Verdict.ERROR
        verdict = decision.verdict if decision else undecided
        if verdict != row.verdict:
            yield f"comes out as {verdict}, and the row says {row.verdict}"
        elif decision:
            # Not the messages, whose wording may differ between versions.
            recorded = [(f["outcome"], f["reason"]) for f in row.details["decision"]["findings"]]
            if recorded != [(f.outcome, f.reason) for f in decision.findings]:
                yield "comes out with other findings than the row records"


def _identities(models: object) -> dict[str, ModelIdentity | None]:
    """Parse a row's models, so that a later field compares alike. Older rows hold a prompt."""
    return _IDENTITIES.validate_python(without_private_text(models))


class Clearances:
    """Takes the rows in order, and finds patches that nothing before them allowed."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self._decided: dict[str | None, tuple[str | None, object]] = {}
        self._consents: set[tuple[AuditAction, str | None]] = set()
        self._last_values: dict[tuple[str | None, str | None], object] = {}

    def take(self, row: AuditRow) -> AuditRow:
        if row.action is AuditAction.DECIDE:
            if row.run in self._decided:
                self.faults.append(f"row {row.sequence} decides run {row.run} a second time")
            self._decided[row.run] = (row.verdict, _model(row))
        elif row.action is AuditAction.APPROVE:
            self._consents.add((row.action, row.run))
        elif row.action is AuditAction.OVERRIDE:
            self._consents.add((row.action, _series(row)))
        elif row.action is AuditAction.PATCH:
            if lacking := self._lacking(row):
                self.faults.append(f"row {row.sequence} patches {row.target} with no {lacking}")
            self._last_values[row.tenant, row.target] = row.details.get("after")
        return row

    def _lacking(self, patch: AuditRow) -> str | None:
        if patch.reason.repeats_patch:
            last = self._last_values.get((patch.tenant, patch.target), ())
            is_repeat = last == patch.details.get("after")
            return None if is_repeat else "earlier patch that it repeats"
        verdict, model = self._decided.get(patch.run, (None, None))
        if model != _model(patch):
            return f"verdict on {patch.candidate} in run {patch.run}"
        if patch.reason is Reason.OVERRIDDEN:
            consented = (AuditAction.OVERRIDE, _series(patch)) in self._consents
            allowed, needed = consented and verdict in (Verdict.PASS, Verdict.FAIL), "override"
        elif patch.reason is Reason.APPROVED:
            consented = (AuditAction.APPROVE, patch.run) in self._consents
            allowed = consented and verdict in (Verdict.PASS, Verdict.INCONCLUSIVE)
            needed = "approval"
        else:
            allowed, needed = verdict == Verdict.PASS, "Pass"
        return None if allowed else f"{needed} for run {patch.run}"


def _model(row: AuditRow) -> object:
    return row.candidate, row.details.get("weights")


def _series(row: AuditRow) -> str:
    """A row's series of runs, as an override carries over to the attempt after an Error."""
    return (row.run or "").rpartition("-")[0]


class Recomputed(Model):
    last: int | None
    """The row to go on after, or None at the end of the table."""
    decisions: int
    faults: list[str]


@query(verbatim=True)
def rows(store: Store, params: RowFilter) -> list[AuditRow]:
    return page_of_rows(store, params)


@query(verbatim=True)
def recompute(store: Store, params: RowFilter) -> Recomputed:
    recomputer, deadline = _Recomputer(store), time.monotonic() + _SECONDS_PER_ANSWER
    last, decisions, faults = None, 0, []
    for row in page_of_rows(store, params):
        last = row.sequence
        if row.verdict:
            decisions += 1
            faults += recomputer.faults(row)
        if time.monotonic() > deadline:
            break
    return Recomputed(last=last, decisions=decisions, faults=faults)
