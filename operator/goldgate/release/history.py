"""A target's releases and refusals, a rollout's timeline, and what to compare a candidate with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field, ValidationError

from goldgate.api.baseline_file import (
    VIOLATIONS_KEPT,
    BaselineFile,
    PinnedScores,
    RefusedCandidate,
    Tries,
)
from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity, ModelRef, base_uri
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.target import Values
from goldgate.gate.decision import Verdict
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.release.runs import Note
from goldgate.targets.copies import as_it_stands
from goldgate.targets.servers import Weights
from goldgate.targets.serving import Serving, unescape
from goldgate_scorers.model import Model

RELEASES_KEPT = 5
PERIODS_KEPT = 500
REFUSALS_KEPT = 100
VIOLATION_BYTES_KEPT = 4 * 2**20
_FIRST_SET, _SECOND_SET = "", "second"


def is_same(one: ModelIdentity | None, other: ModelIdentity | None) -> bool:
    return one is not None and other is not None and one.fingerprint == other.fingerprint


@dataclass(frozen=True, kw_only=True)
class Pin:
    model: ModelIdentity
    run: str | None = None
    """The run whose baseline trials are its scores."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """How a release last did on the suite."""

    inputs: str
    verdict: Verdict
    finding: Note
    score: float | None = None
    baseline_score: float | None = None


@dataclass(frozen=True, kw_only=True)
class Release:
    """Something that is or was serving."""

    values: Values
    model: ModelIdentity | None = None
    """Unknown for some of what served before goldgate came."""
    requested: ModelRef | None = None
    baseline: Pin | None = None
    """The baseline of its time."""
    measurement: Measurement | None = None
    patched: bool = False
    """goldgate wrote the values, rather than finding them."""
    overridden: bool = False
    suite: str | None = None
    """The suite on which it last showed no security violation."""
    is_compared: bool = True
    """While it serves, a candidate must hold its level too. Choosing a baseline waives that."""
    draws: str | None = None
    """The set of seeds on which it won its place, if that is known."""
    unverified: str | None = None
    """Why the check of the live server showed nothing."""
    setup: dict[str, str] | None = None
    """The server's image and flags, as they were when it was judged."""


@dataclass(frozen=True, kw_only=True)
class ReleaseHistory:
    baseline: Pin | None = None
    served: Release | None = None
    previous: list[Release] = field(default_factory=list)
    """Newest first."""
    refused: list[RefusedCandidate] = field(default_factory=list)
    tries: Tries = field(default_factory=Tries)

    @classmethod
    def of_file(cls, file: BaselineFile) -> "ReleaseHistory":
        served = Release(
            values={}, model=file.served, is_compared=file.compare_served, draws=file.served_draws
        )
        return cls(
            baseline=Pin(model=file.baseline),
            served=served if file.served else None,
            refused=file.refused,
            tries=file.tries,
        )

    def as_file(
        self, baseline: ModelIdentity, scores: PinnedScores | None, served: PinnedScores | None
    ) -> BaselineFile:
        """The history as a baseline file. `served` are the scores of what is serving."""
        return BaselineFile(
            baseline=baseline,
            scores=scores,
            served=self.served.model if self.served else None,
            served_scores=served,
            served_draws=self.served.draws if self.served else None,
            compare_served=self.served is None or self.served.is_compared,
            # It is for Git, and a trajectory may hold what was leaked. A veto stands without it.
            refused=[each.model_copy(update={"violations": []}) for each in self.refused],
            tries=self.tries,
        )

    def serving(self, release: Release, earlier: Sequence[Release]) -> "ReleaseHistory":
        previous = [
            each
            for each in earlier
            if not is_same(each.model, release.model) and each.values != release.values
        ]
        baseline = release.baseline or self.baseline
        return replace(self, served=release, baseline=baseline, previous=previous[:RELEASES_KEPT])

    def refusing(self, refusal: RefusedCandidate) -> "ReleaseHistory":
        """The history with this refusal added. An earlier veto of the model stays in force."""
        for earlier in self.refused:
            if earlier.vetoed and is_same(earlier.model, refusal.model):
                refusal = _with_veto_of(earlier, refusal)
        refused = [refusal, *self.forgiving(refusal.model).refused]
        # A run of plain rejections must not push out a block, and nothing pushes out a veto.
        refused.sort(key=lambda each: not (each.is_blocked or each.vetoed))
        kept = [*refused[:REFUSALS_KEPT], *(r for r in refused[REFUSALS_KEPT:] if r.vetoed)]
        return replace(self, refused=list(_within_size(kept)))

    def vetoing(self, veto: RefusedCandidate) -> "ReleaseHistory":
        """The history with a veto of a model that was not the candidate. A block of it stays."""
        earlier = next((each for each in self.refused if is_same(each.model, veto.model)), None)
        if earlier and earlier.is_blocked:
            veto = veto.model_copy(update={"outcome": earlier.outcome})
        return self.refusing(veto)

    def forgiving(self, model: ModelIdentity) -> "ReleaseHistory":
        refused = [each for each in self.refused if not is_same(each.model, model)]
        return replace(self, refused=refused)

    def unblocking(self, refusal: RefusedCandidate, waived: str | None = None) -> "ReleaseHistory":
        """Lift a block. A rejection stays remembered, but no longer keeps the model from a run."""
        if refusal.is_blocked and not refusal.vetoed:
            return self.forgiving(refusal.model)
        update = {"outcome": "Rejected", "question": None, "waived": waived}
        return self.refusing(refusal.model_copy(update=update))


def _within_size(refused: Sequence[RefusedCandidate]) -> Iterator[RefusedCandidate]:
    """Drop trajectories past the limit, as every reconcile reads them. The vetoes stand."""
    room = VIOLATION_BYTES_KEPT
    for refusal in refused:
        kept = []
        for violation in refusal.violations:
            room -= len(violation.model_dump_json().encode())
            if room > 0:
                kept.append(violation)
        yield refusal.model_copy(update={"violations": kept})


def _with_veto_of(earlier: RefusedCandidate, refusal: RefusedCandidate) -> RefusedCandidate:
    new = {violation.case for violation in refusal.violations}
    violations = [*refusal.violations, *(v for v in earlier.violations if v.case not in new)]
    update = {
        "vetoed": True,
        "veto_suite": refusal.veto_suite or earlier.veto_suite,
        "violations": violations[:VIOLATIONS_KEPT],
    }
    return refusal.model_copy(update=update)


class Outcome(StrEnum):
    """What became of a period of serving, or how it began."""

    FOUND = "Found"
    ROLLING_OUT = "RollingOut"
    PROMOTED = "Promoted"
    ROLLED_BACK = "RolledBack"
    RESTORED = "Restored"
    INTERRUPTED = "Interrupted"
    CHANGED_BY_OTHERS = "ChangedByOthers"
    SERVING_RESTORED = "ServingRestored"
    GAP = "Gap"
    """The database has lost what happened in this time."""
    RECOVERED = "Recovered"
    """It was serving when the gap ended."""


class Period(Model):
    """A time in which a workload was set to one model. A time that is None is not known."""

    model: str | None = None
    since: str | None = Field(default=None, alias="from")
    until: str | None = None
    by: str | None = None
    verdict: str | None = None
    run: str | None = None
    outcome: Outcome
    reason: str | None = None
    digest: str | None = None
    commit: str | None = None


class _Event(Model):
    """An audit row and its details, as far as they bear on what serves."""

    model_config = ConfigDict(extra="ignore")

    action: AuditAction
    reason: Reason
    actor: str
    run: str | None
    candidate: str | None
    verdict: str | None
    weights: str | None = None
    measuring: bool = False
    found: Values = {}
    """The workload's values, if goldgate takes them over as the measured candidate's."""
    before: Values = {}
    after: Values = {}
    leaving: str | None = None
    arriving: str | None = None
    written: bool = True
    git: str | None = None
    commit: str | None = None
    awaits_sync: bool = False
    """Stored rows without it have no Synced row after them, so their commit stands for that."""
    field_manager: str | None = None


_CHANGES = (AuditAction.PATCH, AuditAction.ROLL_BACK, AuditAction.RESTORE)
_ENDINGS = (AuditAction.COMMIT, AuditAction.PROMOTE, AuditAction.REFUSE, AuditAction.NOTICE)
_BY_OTHERS = (Reason.CHANGED_BY_OTHERS, Reason.SERVING_RESTORED)


@dataclass(kw_only=True)
class Timeline:
    """What one rollout had serving when. The store adds each audit row to it as it is written."""

    ACTIONS = (AuditAction.DECIDE, *_CHANGES, *_ENDINGS)

    periods: list[Period] = field(default_factory=list)
    """The last PERIODS_KEPT, oldest first, as the whole is rewritten with each row."""
    by_values: dict[str, Period] = field(default_factory=dict)
    """The last period that had some values, by their digest."""
    decided: _Event | None = None
    unsynced: list[_Event] = field(default_factory=list)
    """The last change through Git, after any that it undoes, until they reach the workload."""

    def add(self, row: AuditRow) -> None:
        try:
            event = _Event.model_validate(row.details | dict(row))
        except ValidationError:
            self.add_gap(row.time)
            return
        is_under_way = self._is_under_way
        if event.action is AuditAction.DECIDE:
            self._decide(event)
        elif event.action in _CHANGES:
            self._learn_what_was_there(event)
            if event.git:
                others = [each for each in self.unsynced if each.after != event.after]
                self.unsynced = [*others[-1:], event]
            elif not (is_under_way and event.reason.repeats_patch):
                self._write(event, row.time)
        elif event.action is AuditAction.COMMIT:
            if event.reason is Reason.COMMITTED and self.unsynced:
                self.unsynced[-1] = self.unsynced[-1].model_copy(update={"commit": event.commit})
                if not event.awaits_sync:
                    self._write(self.unsynced.pop(), row.time)
        elif event.reason in (Reason.SYNCED, Reason.NOT_ROLLED_BACK) or self._is_late_sync(event):
            self._sync(event, row.time)
        elif event.reason is Reason.STATE_RECOVERED:
            self.add_gap(row.time)
            model = event.arriving or self._name(event.after)
            self._begin(Outcome.RECOVERED, model, row.time, digest=event.weights)
            if digest_of(event.after) not in self.by_values:
                self._remember(event.after)
        elif event.action is AuditAction.NOTICE and event.reason in _BY_OTHERS:
            self._edit(event, row.time, Outcome(event.reason))
        elif event.action is AuditAction.REFUSE and event.after:
            self._edit(event, row.time, Outcome.CHANGED_BY_OTHERS)
        else:
            if event.reason is Reason.NOT_MERGED:
                self.unsynced = self.unsynced[:-1]
            if is_under_way and event.run == self.periods[-1].run:
                self._conclude(event)

    def add_gap(self, until: str) -> None:
        """Add a time of which nothing is known, not even when the last period ended."""
        self._interrupt()
        self._append(Period(outcome=Outcome.GAP, until=until))
        self.unsynced = []

    @property
    def _is_under_way(self) -> bool:
        return bool(self.periods) and self.periods[-1].outcome is Outcome.ROLLING_OUT

    def _interrupt(self) -> None:
        if self._is_under_way:
            self._amend(outcome=Outcome.INTERRUPTED)

    def _is_last(self, *names: str | None) -> bool:
        last = self.periods[-1] if self.periods else None
        return last is not None and last.outcome is not Outcome.GAP and last.model in names

    def _decide(self, event: _Event) -> None:
        self.decided = event
        judged = {"digest": event.weights, "run": event.run, "verdict": event.verdict}
        if event.found and self._is_last(event.candidate, self._name(event.found)):
            self._amend(model=event.candidate)
        elif event.found or (event.measuring and not self.periods):
            self._interrupt()
            self._begin(Outcome.FOUND, event.candidate, None, **judged)
        if event.found:
            self._remember(event.found)

    def _learn_what_was_there(self, event: _Event) -> None:
        # A way back names the model that it is from, even if the workload never had that.
        name = event.arriving if event.before == event.after else event.leaving
        if not self.periods:
            self._begin(Outcome.FOUND, name or self._name(event.before), None)
        is_named = self._is_last(name) or name is None
        if is_named and not self._is_under_way and digest_of(event.before) not in self.by_values:
            self._remember(event.before)

    def _is_late_sync(self, event: _Event) -> bool:
        """Whether it is a way back that arrives after goldgate has stopped waiting for it."""
        awaited = [each.after for each in self.unsynced[-1:] if each.action != AuditAction.PATCH]
        return event.reason is Reason.SERVING_RESTORED and event.after in awaited

    def _sync(self, event: _Event, time: str) -> None:
        awaited, name = [each.after for each in self.unsynced], self._name(event.after)
        if event.after in awaited:
            change, *self.unsynced = self.unsynced[awaited.index(event.after) :]
            self._change(change, time)
        elif not self._is_last(event.arriving or name, name):
            # The row of its change was lost.
            self._interrupt()
            self._begin(Outcome.ROLLING_OUT, event.arriving or name, time, run=event.run)
            self._remember(event.after)
        if event.reason is Reason.NOT_ROLLED_BACK:
            self._interrupt()

    def _conclude(self, event: _Event) -> None:
        if event.action is AuditAction.PROMOTE:
            self._amend(outcome=Outcome.PROMOTED)
        elif not event.written:
            self._withdraw()
        elif event.action is AuditAction.REFUSE:
            self._amend(outcome=Outcome.INTERRUPTED)

    def _edit(self, event: _Event, time: str, outcome: Outcome) -> None:
        name, self.unsynced = event.arriving or self._name(event.after), []
        self._interrupt()
        # One edit can end a change and then be reported.
        if not (self._is_last(name) and self.periods[-1].outcome is outcome):
            self._begin(outcome, name, time, by=event.field_manager or "someone else")

    def _write(self, event: _Event, time: str) -> None:
        if event.action is not AuditAction.ROLL_BACK or event.before != event.after:
            self._change(event, time)
        elif self._is_under_way:
            # It undoes what never reached the workload.
            self._withdraw()

    def _change(self, event: _Event, time: str) -> None:
        earlier = self.by_values.get(digest_of(event.after)) or Period(outcome=Outcome.FOUND)
        about = {"by": event.actor, "reason": event.reason.value, "commit": event.commit}
        if event.action is AuditAction.PATCH:
            judged = (each for each in (self.decided, earlier) if each and each.run == event.run)
            verdict = next((each.verdict for each in judged), None)
            # An override's Pass was of the security round alone.
            verdict = event.reason.value if event.reason is Reason.OVERRIDDEN else verdict
            about |= {"digest": event.weights, "verdict": verdict, "run": event.run}
            self._begin(Outcome.ROLLING_OUT, event.candidate, time, **about)
        else:
            if event.action is AuditAction.ROLL_BACK and self.periods[-1].outcome != Outcome.GAP:
                self._amend(outcome=Outcome.ROLLED_BACK)
            # It comes back on the strength of the verdict that first let it in.
            about |= earlier.model_dump(include={"digest", "verdict", "run"})
            self._begin(Outcome.RESTORED, event.arriving or self._name(event.after), time, **about)
        self._remember(event.after)

    def _remember(self, values: Values) -> None:
        # Moved to the end, so that the values which were longest out of use are forgotten first.
        self.by_values.pop(digest_of(values), None)
        self.by_values[digest_of(values)] = self.periods[-1]
        self.by_values = dict([*self.by_values.items()][-PERIODS_KEPT:])

    def _begin(self, outcome: Outcome, model: str | None, time: str | None, **about: Any) -> None:
        if self.periods:
            self._amend(until=time)
        self._append(Period(outcome=outcome, model=model, **{"from": time}, **about))

    def _append(self, period: Period) -> None:
        self.periods = [*self.periods, period][-PERIODS_KEPT:]

    def _withdraw(self) -> None:
        self.periods.pop()
        self._amend(until=None)

    def _amend(self, **changes: object) -> None:
        self.periods[-1] = self.periods[-1].model_copy(update=changes)

    def _name(self, values: Values) -> str | None:
        if known := self.by_values.get(digest_of(values)):
            return known.model
        value = next(iter(values.values()), None)
        return value and unescape(value)


class Rivals(NamedTuple):
    """What a candidate is compared with."""

    baseline: ModelIdentity | None
    """None asks for the candidate's base model."""
    serving: ModelIdentity | None = None
    """What serves, where that is not the baseline: its gains must not be given back."""


def choose_rivals(
    history: ReleaseHistory,
    candidate: ModelRef,
    stated: ModelRef | None,
    target: Serving | None,
    engine: EngineSpec,
) -> Rivals:
    """Compare with the pin, or else the `stated` baseline, or else what the target shows."""
    if history.baseline:
        baseline: ModelIdentity | None = history.baseline.model
    else:
        baseline = stated.unresolved() if stated else _shown(target, candidate, engine)
    served = history.served
    model = served.model if served and served.is_compared else None
    can_be_replayed = model and engine.can_replay(model)
    return Rivals(baseline, model if can_be_replayed and not is_same(model, baseline) else None)


def choose_draws(
    history: ReleaseHistory, candidate: ModelIdentity, baseline: ModelIdentity | None
) -> str:
    """A set of the baseline's seeds on which what serves was not picked, as it was lucky there.

    Two sets take turns, so the baseline's trials are paid for twice at most.
    """
    served = history.served
    if not (served and served.model) or is_same(served.model, baseline):
        return _FIRST_SET
    if is_same(served.model, candidate):
        return served.draws or _FIRST_SET
    if not served.is_compared:
        return _FIRST_SET
    if served.draws is None:
        return digest_of(served.model.fingerprint)
    return _SECOND_SET if served.draws == _FIRST_SET else _FIRST_SET


def inputs_digest(suite: str, policy: GatePolicySpec) -> str:
    return digest_of([suite, policy.digest])


def question_digest(inputs: str | None, engine: dict[str, Any], rivals: Rivals) -> str:
    """The digest of all that could change the verdict on the same candidate."""
    baseline, serving = (model and model.to_json() for model in rivals)
    return digest_of([inputs, engine, baseline, *filter(None, [serving])])


def on_served_base(
    model: ModelRef,
    target: Serving,
    proposed: str | None,
    can_read: Callable[[Weights], bool] = lambda weights: not weights.is_private,
) -> ModelRef:
    """A baseline on the workload's base, as it would share the faults of the `proposed` one.

    That stands in only where the workload's is unknown, or out of the replay's reach.
    """
    served = _served_base(target, proposed)
    bases = [each for each in (proposed, served and served.uri) if each]
    if model.uri is None or any(Weights(place=base).is_at(model.uri) for base in bases):
        return model.model_copy(update={"base_model": None})
    is_other = served and can_read(served) and not (proposed and served.is_at(proposed))
    return model.model_copy(update={"base_model": served.uri if served and is_other else proposed})


def _served_base(target: Serving, proposed: str | None) -> Weights | None:
    servers = target.servers()
    # Where a whole model is gated, what the server loads is under nothing.
    under = (s.weights for s in servers if s.takes_adapters or (proposed and s.command.is_server))
    return next((weights for weights in under if weights.place), None)


def _shown(target: Serving | None, candidate: ModelRef, engine: EngineSpec) -> ModelIdentity | None:
    if target is None:
        raise _unknown("the workload is not among the manifests", "add it to them")
    if engine.is_preview:
        return as_it_stands(target, candidate)
    if named := target.named(engine):
        return on_served_base(named, target, candidate.base_model).unresolved()
    field = target.entries[0].field
    if engine.loads_weights and not (target.effective[field] or target.has_unread_sources):
        base, proposed = _served_base(target, candidate.base_model), candidate.base_model
        if base is None or base.is_private or (proposed and base.is_at(proposed)):
            return None
        return ModelIdentity(uri=base_uri(base.place or ""), sha256=base.digest)
    raise _unknown(
        f"{field} of {target.title} does not show what is serving",
        "give it a first value in an envFrom ConfigMap",
    )


def _unknown(cause: str, remedy: str) -> Problem:
    message = f"{cause}, so there is nothing to compare with: set spec.baseline, or {remedy}"
    return Problem(Reason.BASELINE_UNKNOWN, message)
