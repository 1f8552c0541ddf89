"""Recording a verdict, and what follows from it."""

from dataclasses import replace

from goldgate.api.reasons import Reason
from goldgate.api.rollout import Phase
from goldgate.controller.decide import changes, evaluation, holds, preview
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.rolling_out import NO_POD
from goldgate.controller.decide.steps import Record, Step, Wait, entry
from goldgate.gate.calibration import judge_findings
from goldgate.gate.decision import Decision, Verdict
from goldgate.release.audit import AuditAction, AuditEntry
from goldgate.release.judging import after_measuring, after_run, stopped_short
from goldgate.release.phases import awaits_a_person, awaits_an_environment, phase_of
from goldgate.release.runs import Note, Run, RunKind, Stage
from goldgate.release.target_state import Pods
from goldgate.targets.serving import Serving, render

# A label sends no event. Polling also keeps the rollout from looking Stalled, as it may yet go on.
_POLL_SECONDS = 10
_LONGEST_WAIT_SECONDS = 1800
_NO_EVIDENCE = Note(
    reason=Reason.NO_EVIDENCE, message="the job ended without enough trials for a verdict"
)


def _again(seen: Observed, serving: Serving, run: Run, extensions: int = 0) -> Record:
    return Record(runs=(evaluation.next_attempt(seen, serving, run, extensions=extensions),))


def is_held(run: Run) -> bool:
    """Whether the run would have passed, but for a judge's calibration."""
    return run.stage is Stage.DECIDED and run.finding.reason.awaits_labels


def await_labels(seen: Observed, serving: Serving, run: Run, *, approvable: bool) -> Step:
    """A Pass that a judge holds back is decided again, on the same trials, once it may be."""
    first = judge_findings(run.asked.policy.calibration, seen.gate.calibration)[0]
    if first.outcome is Verdict.PASS:
        return _again(seen, serving, run, run.asked.extensions)
    if approvable:
        message = f"{first.message}. Or `goldgate approve` promotes it"
        return Wait(Phase.AWAITING_APPROVAL, Reason.AWAITING_APPROVAL, message, _POLL_SECONDS)
    return Wait(Phase.INCONCLUSIVE, first.reason, first.message, _POLL_SECONDS)


def decided(seen: Observed, run: Run) -> Run:
    """The run with a verdict from its stored trials. The job's word only says why there is none."""
    tally, failure = seen.view_of(run).tally, run.status.note or _NO_EVIDENCE
    decision = tally.decision if tally else None
    if decision is None:
        if failure.reason is Reason.CALLS_EXHAUSTED:
            decision = stopped_short(run, failure.reason)
        else:
            decision = Decision.error(failure.reason, failure.message)
        decision = decision.model_copy(update=tally.counts if tally else {})
    return run.decided(seen.now, decision, tally.threshold_scores if tally else ())


def decision_entry(seen: Observed, run: Run, action: AuditAction, note: Note) -> AuditEntry:
    tally = seen.view_of(run).tally
    return entry(
        seen,
        action,
        note,
        run,
        verdict=run.verdict,
        suite=run.asked.suite,
        policy=run.asked.policy.digest,
        evidence=tally.digest if tally else None,
        reused=tally.reused if tally else 0,
        measuring=run.kind is RunKind.MEASURE,
        models=run.models.audited,
        decision=run.status.decision.to_json() if run.status.decision else None,
    )


def record_decision(seen: Observed, serving: Serving, concluded: Run) -> Record:
    run = decided(seen, concluded)
    scope = "an override" if run.override else "a revert"
    prefix = f"security round of {scope}: " if run.kind.is_security_round else ""
    note = Note(reason=run.finding.reason, message=prefix + _finding_text(run))
    row = decision_entry(seen, run, AuditAction.DECIDE, note)
    state = replace(seen.state, history=after_run(seen.state.history, run, seen.gate.tally))
    if run.verdict is Verdict.ERROR or run.has_stopped_short:
        return Record(row, (run,), None if state == seen.state else state)
    if run.kind is RunKind.MEASURE:
        remembered = replace(seen.screening, history=state.history)
        values = serving.effective
        if state.history.served is None:
            if not serving.names(serving.explicit, run.candidate, run.models.requested):
                # Someone has changed the workload since the run began.
                values = render(serving.entries, run.candidate)
            row = row.model_copy(update={"details": row.details | {"found": seen.public(values)}})
        history = after_measuring(remembered, run, values, seen.inputs or "")
        if history.served and run.models.pod:
            # This very pod has now been measured.
            history = replace(history, served=replace(history.served, setup=None))
        state = replace(state, history=history, workload_uid=state.workload_uid or serving.uid)
        run = run.moved_to(Stage.PROMOTED, seen.now)
    return Record(row, (run,), state)


def _finding_text(run: Run) -> str:
    """The finding that settled a run, and any others that a person must know of."""
    others = run.status.decision.findings[1:] if run.status.decision and not run.status.note else []
    noted = [each.message for each in others if each.reason.is_always_said]
    return "; ".join([run.finding.message, *noted])


def follow(seen: Observed, serving: Serving, run: Run) -> Step:
    """What a run that is no longer gathering evidence means for the workload."""
    phase, finding = phase_of(run), run.finding
    assert phase
    if run.models.pod and run.stage is Stage.DECIDED:
        afresh = evaluation.next_attempt(seen, serving, run)
        if step := preview.next_sibling(seen, serving, run, afresh):
            return step
    if phase is Phase.PROMOTED:
        return _stay_promoted(seen, serving, run)
    if phase is Phase.ROLLED_BACK:
        message = f"{finding.message}. It stays blocked until `goldgate retry`"
        return Wait(phase, finding.reason, message)
    if run.stage is Stage.REFUSED:
        return _stay_refused(seen, serving, run, phase)
    if phase is Phase.ERROR:
        return _try_again(seen, serving, run)
    if phase is Phase.PROMOTING:
        return _let_through(seen, serving, run)
    if phase is Phase.PASSED:
        return Wait(
            phase, Reason.DRY_RUN, f"not promoted, as this is a dry run: {_finding_text(run)}"
        )
    if run.has_stopped_short and (again := evaluation.under_a_new_cap(seen, serving, run)):
        return Record(runs=(again,))
    if is_held(run):
        return await_labels(seen, serving, run, approvable=phase is Phase.AWAITING_APPROVAL)
    if phase is Phase.AWAITING_APPROVAL:
        is_edit_enough = awaits_a_person(run) and run.asked.policy.approval != "Always"
        also = ", and so does an edit of the rollout" if is_edit_enough else ""
        message = f"{run.verdict}: {_finding_text(run)}. `goldgate approve` promotes it{also}"
        return Wait(phase, Reason.AWAITING_APPROVAL, message)
    return Wait(phase, finding.reason, finding.message)


def _let_through(seen: Observed, serving: Serving, run: Run) -> Step:
    if run.verdict is not None and run.kind is not RunKind.REVERT:
        return changes.promote(seen, serving, run)
    if cause := changes.promotion_blocker(seen, serving, run):
        return changes.refuse(seen, run, cause)
    if earlier := evaluation.release_to_revert_to(seen, serving, run):
        return changes.revert(seen, serving, run, earlier)
    return _again(seen, serving, run)


def _stay_promoted(seen: Observed, serving: Serving, run: Run) -> Step:
    served = seen.state.history.served
    if not (served and served.measurement and served.measurement.inputs == seen.inputs):
        return _again(seen, serving, run)
    return Wait(Phase.PROMOTED, Reason.PROMOTED, serving_text(seen, run.candidate.name))


def serving_text(seen: Observed, name: str) -> str:
    served, readiness = seen.state.history.served, seen.readiness
    lack = readiness.waiting or (None if readiness.has_pods else "it is scaled to zero")
    lack = NO_POD if seen.state.pods is Pods.ABSENT else lack
    said = "; ".join(filter(None, [lack, served.unverified if served else None]))
    return f"{name} is set in {seen.spec.target.title}; {said}" if said else f"{name} is serving"


def _stay_refused(seen: Observed, serving: Serving, run: Run, phase: Phase) -> Step:
    note = run.finding
    if awaits_an_environment(run):
        held = holds.before_trials(seen, run)
        return held or _again(seen, serving, run)
    if note.reason.is_obstacle:
        if not (standing := changes.promotion_blocker(seen, serving, run)):
            return _again(seen, serving, run)
        # The one that it was refused for may have been fixed.
        note = standing
    remedy = ". `goldgate retry` starts it again" if note.reason is Reason.ABORTED else ""
    return Wait(phase, note.reason, note.message + remedy)


def wait_after_error(seen: Observed, run: Run) -> float:
    return min(
        seen.settings.retry_seconds * 2.0 ** min(run.status.errors, 30), _LONGEST_WAIT_SECONDS
    )


def _try_again(seen: Observed, serving: Serving, run: Run) -> Step:
    reason, message = run.finding.reason, run.finding.message.rstrip(".")
    errors = run.status.errors + 1
    if errors >= seen.settings.max_attempts:
        message = f"{message}. Gave up after {errors} attempts: fix it, then `goldgate retry`"
        return Wait(Phase.ERROR, reason, message)
    wait = wait_after_error(seen, run)
    left = wait - seen.seconds_since(run.status.since)
    if left > 0:
        message = f"{message}. Trying again after {wait:g} s, with the trials so far kept"
        return Wait(Phase.ERROR, reason, message, requeue_after=left)
    again = evaluation.next_attempt(
        seen, serving, run, errors=errors, extensions=run.asked.extensions
    )
    if run.override:
        again = again.as_override(run.override, run.candidate)
    return Record(runs=(again,))
