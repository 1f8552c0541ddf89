"""What a rollout's status says."""

from datetime import datetime
from typing import Literal

from goldgate.api.models import without_prompt
from goldgate.api.reasons import Course, Problem, Reason
from goldgate.api.rollout import AdapterRolloutStatus, EarlierRelease, Phase, ShortNames
from goldgate.controller.decide import changes, following
from goldgate.controller.decide.between_releases import (
    change_to_show,
    foreign_note,
    lost_baseline,
    refusals_to_show,
)
from goldgate.controller.decide.drift import drift_status
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.outcome import serving_text
from goldgate.controller.decide.rolling_out import canary_claim
from goldgate.controller.decide.steps import Claim, Wait, conditions, kstatus, shorten, timestamp
from goldgate.gate.decision import Verdict
from goldgate.release.change import ChangeKind
from goldgate.release.history import Release
from goldgate.release.runs import Run, RunKind, Stage
from goldgate.release.target_state import Pods
from goldgate.targets.fit import integrity
from goldgate.targets.serving import render, short_name, unescape

_READY = (Phase.PROMOTED, Phase.PASSED)
_ENDED = (Phase.REJECTED, Phase.INCONCLUSIVE, Phase.ROLLED_BACK, Phase.ERROR)


def status_of(seen: Observed, wait: Wait) -> AdapterRolloutStatus:
    history, run, meta = seen.state.history, seen.current_run, seen.rollout.metadata
    served = history.served
    is_served = bool(
        served and run and (run.kind is RunKind.MEASURE or run.stage is Stage.PROMOTED)
    )
    warnings = _warnings(seen, wait, served, is_served=is_served)
    is_held = seen.hold and wait.reason is seen.hold.reason
    is_steady = is_served and not (seen.state.change or is_held or _is_blocked(seen))
    if served and (is_steady or (seen.spec.suspend and served.requested == seen.candidate)):
        wait = _as_serving(seen, wait, served)
    drift, drifted = drift_status(seen)
    warnings += [
        *drifted,
        *following.claims(seen),
        *filter(None, [canary_claim(seen), _returning(seen)]),
    ]
    stalled = wait.phase in _ENDED and wait.requeue_after is None
    claims = kstatus(wait.reason, wait.message, ready=wait.phase in _READY, stalled=stalled)
    kept, shown = _remembered(seen), served if is_served else None
    verdict, score, baseline_score = _figures(run, shown)
    return AdapterRolloutStatus(
        observed_generation=meta.generation,
        conditions=conditions(seen.rollout.status, [*claims, *warnings], meta.generation, seen.now),
        phase=wait.phase,
        phase_since=phase_since(seen.rollout.status, wait.phase, meta.generation, seen.now),
        reason=wait.reason,
        message=shorten(wait.message),
        run=seen.gate.run.id if seen.gate.run and seen.gate.run.owner.uid == meta.uid else None,
        candidate=seen.candidate.name,
        digest=run.candidate.sha256 if run else None,
        tries=_tries(seen) or None,
        progress=seen.gate.progress,
        followed=kept.followed,
        target=kept.target,
        baseline=without_prompt(kept.baseline),
        serving=without_prompt(kept.serving),
        refused=kept.refused,
        change=kept.change,
        audit_row=kept.audit_row,
        short=ShortNames(candidate=short_name(seen.candidate.name), serving=_serving(seen)),
        earlier=_earlier(seen) or None,
        integrity=_integrity(seen, shown),
        verdict=verdict.value if verdict else None,
        score=None if score is None else round(score, 4),
        baseline_score=None if baseline_score is None else round(baseline_score, 4),
        last_action=seen.last_action,
        drift=drift,
    )


def phase_since(old: AdapterRolloutStatus, phase: Phase, generation: int, now: datetime) -> str:
    is_same = (old.phase, old.observed_generation) == (phase, generation)
    return old.phase_since if is_same and old.phase_since else timestamp(now)


def _tries(seen: Observed) -> int:
    """The number of tries, with the present one, which the history counts only if turned down."""
    run, turned_down = seen.current_run, seen.state.history.tries.count
    if run and run.kind is RunKind.JUDGE and run.status.evidence:
        is_pending = run.stage.is_undecided or run.stage is Stage.DECIDED
        return max(turned_down, run.asked.checks.earlier_tries + 1) if is_pending else turned_down
    return turned_down


def _remembered(seen: Observed) -> AdapterRolloutStatus:
    """The fields from which a lost database is recovered. They change only while opted in."""
    if isinstance(seen.refs.serving, Problem) or lost_baseline(seen):
        return seen.rollout.status
    history = seen.state.history
    return AdapterRolloutStatus(
        followed=seen.followed,
        target=seen.state.target,
        baseline=history.baseline.model if history.baseline else None,
        serving=history.served.model if history.served else None,
        refused=refusals_to_show(seen.state) or None,
        change=change_to_show(seen),
        audit_row=seen.stored.last_row,
    )


def _serving(seen: Observed) -> str | None:
    """The short name of what is serving. Until a promotion is through, that is what it replaces."""
    state, serving, served = seen.state, seen.refs.serving, seen.state.history.served
    if isinstance(serving, Problem):
        return seen.rollout.status.short.serving if seen.rollout.status.short else None
    values, change = serving.effective, state.change
    if change and change.kind.goes_forward and serving.explicit == change.values:
        values = serving.with_initial(change.before)
    if served and served.model and not state.foreign:
        is_of_other_fields = served.values.keys() != values.keys()
        if is_of_other_fields or changes.means(serving, values, served):
            return short_name(served.model.name)
    if seen.spec.replay.engine.is_preview and values == serving.effective:
        return short_name(changes.name_as_it_stands(serving))
    value = next(iter(seen.public(values).values()))
    return short_name(unescape(value)) if value else None


def _earlier(seen: Observed) -> list[EarlierRelease]:
    if isinstance(seen.refs.serving, Problem):
        return []
    return [changes.listed(seen, each) for each in changes.releases(seen, seen.refs.serving)]


def _returning(seen: Observed) -> Claim | None:
    change, serving = seen.state.change, seen.refs.serving
    if not isinstance(serving, Problem) and (left := changes.left_in_git(seen, serving)):
        message = (
            f"an undo left {seen.describe(left)} in Git, and unless someone has removed it, the"
            " next sync deploys it. `goldgate rollback` makes sure that it is gone"
        )
        return Claim("RollingBack", "True", Reason.NOT_ROLLED_BACK, message)
    is_going_back = change and change.kind is ChangeKind.ROLL_BACK
    if change and is_going_back and not isinstance(serving, Problem):
        if serving.holds(change.values):
            return None
        message = (
            f"{serving.title} has {seen.describe(serving.effective)} until the way back arrives"
        )
        return Claim("RollingBack", "True", Reason.ROLLING_OUT, message)
    if seen.state.pods is not Pods.RETURNING or seen.state.change or not seen.readiness.waiting:
        return None
    message = f"pods may still serve what was rolled back: {seen.readiness.waiting}"
    return Claim("RollingBack", "True", Reason.ROLLING_OUT, message)


def _is_blocked(seen: Observed) -> bool:
    """Whether a reference has to be fixed, and is not only briefly away."""
    refs = seen.refs.serving, seen.refs.policy, seen.refs.suite
    return any(isinstance(each, Problem) and each.reason.course is not Course.WAIT for each in refs)


def _as_serving(seen: Observed, wait: Wait, served: Release) -> Wait:
    """Measuring what serves already is no reason to look unhealthy. Someone else's value is."""
    if seen.state.foreign:
        note = foreign_note(seen, seen.state.foreign, served)
        return Wait(Phase.ERROR, note.reason, note.message)
    if wait.phase is Phase.PROMOTED:
        return wait
    reason = Reason.SUSPENDED if seen.spec.suspend else Reason.MEASURING
    return Wait(
        Phase.PROMOTED, reason, f"{serving_text(seen, seen.candidate.name)}; {wait.message}"
    )


def _integrity(seen: Observed, served: Release | None) -> Literal["Digest", "NameOnly"] | None:
    run, serving = seen.current_run, seen.refs.serving
    if isinstance(serving, Problem):
        return None
    if served and served.model:
        return integrity(serving, served.model, served.values)
    if run and run.status.evidence and run.stage is not Stage.REFUSED:
        return integrity(serving, run.candidate, render(serving.entries, run.candidate))
    return None


def _figures(
    run: Run | None, served: Release | None
) -> tuple[Verdict | None, float | None, float | None]:
    """The verdict, the candidate's score and the baseline's."""
    if served and (last := served.measurement):
        return last.verdict, last.score, last.baseline_score
    if run and (decision := run.status.decision) and not run.kind.is_security_round:
        return decision.verdict, decision.candidate.score, decision.baseline.score
    return None, None, None


def _warnings(
    seen: Observed, wait: Wait, served: Release | None, *, is_served: bool
) -> list[Claim]:
    if served is None:
        return []
    claims = []
    if is_served and (wait.phase is Phase.ERROR or wait.reason is Reason.SOURCE_UNAVAILABLE):
        claims.append(Claim("ServingFailsSuite", "Unknown", wait.reason, wait.message))
    elif (last := served.measurement) and last.verdict is Verdict.FAIL:
        claims.append(Claim("ServingFailsSuite", "True", last.finding.reason, last.finding.message))
    elif served.model and (veto := seen.screening.veto(served.model)):
        claims.append(Claim("ServingFailsSuite", "True", Reason.SECURITY_VIOLATION, veto.message))
    if (last := served.measurement) and last.finding.reason is Reason.SUITE_CANNOT_TELL:
        claims.append(Claim("SuiteCannotTell", "True", last.finding.reason, last.finding.message))
    if served.unverified:
        claims.append(Claim("Unverified", "True", Reason.UNVERIFIED, served.unverified))
    if note := seen.state.mismatch:
        claims.append(Claim("ServingMismatch", "True", note.reason, note.message))
    if note := seen.state.server_changed:
        claims.append(Claim("ServerChanged", "True", note.reason, note.message))
    if seen.state.foreign:
        note = foreign_note(seen, seen.state.foreign, served)
        claims.append(Claim("ServingChanged", "True", note.reason, note.message))
    if not (isinstance(seen.refs.serving, Problem) or seen.spec.target.git):
        initial = seen.refs.serving.initial
        if stale := {f: v for f, v in served.values.items() if initial.get(f, v) != v}:
            shown = seen.describe(stale)
            message = f"a new cluster would start on an older model: set {shown} in envFrom"
            claims.append(Claim("InitialValueStale", "True", Reason.INITIAL_VALUE_STALE, message))
    return claims
