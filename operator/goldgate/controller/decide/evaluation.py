"""From a new candidate to a run whose evidence is complete."""

from dataclasses import replace

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import settings_fingerprint
from goldgate.api.rollout import Phase
from goldgate.controller.decide import changes, holds, preview
from goldgate.controller.decide.observed import Observed, SuiteInfo
from goldgate.controller.decide.steps import Record, StartJob, Step, Wait, entry, supersede
from goldgate.controller.jobs.backend import JobPhase, JobState
from goldgate.gate.evidence import Checks
from goldgate.release.audit import AuditAction
from goldgate.release.history import Release, choose_rivals, is_same, question_digest
from goldgate.release.judging import plan_run
from goldgate.release.phases import awaits_a_person
from goldgate.release.runs import Note, Run, RunKind, RunModels, RunSpec, RunStatus, Stage
from goldgate.targets.copies import as_candidate
from goldgate.targets.serving import REVERSIBLE, Serving, always_means, render

POLL_SECONDS = 2
_NOTHING_TO_WAIVE = Note(
    reason=Reason.SUPERSEDED, message="the candidate is serving already, so it is measured in full"
)


def screen(seen: Observed, serving: Serving, run: Run) -> Step | None:
    """Settle a candidate without trials if its history allows. None lets it be replayed."""
    served = seen.state.history.served
    if note := changes.write_error(serving, run.candidate):
        return changes.refuse(seen, run, note)
    if is_serving(seen, serving, run):
        measured = served and served.measurement
        if measured and measured.inputs == seen.inputs:
            return Record(runs=(run.moved_to(Stage.PROMOTED, seen.now),))
        if run.kind.is_security_round:
            # Its Pass would stand as the release's measurement, though it compares nothing.
            return supersede(seen, run, _NOTHING_TO_WAIVE)
        return None
    if note := _refusal(seen, run) or changes.promotion_blocker(seen, serving, run):
        stage = Stage.ROLLED_BACK if note.reason is Reason.BLOCKED else Stage.REFUSED
        return changes.refuse(seen, run, note, stage=stage)
    earlier = release_to_revert_to(seen, serving, run)
    if run.kind is RunKind.REVERT:
        return None
    if earlier is None:
        return _hold(seen, run)
    measured_on = earlier.measurement and earlier.measurement.inputs
    if earlier.suite == run.asked.suite or measured_on == seen.inputs:
        return changes.revert(seen, serving, run, earlier)
    return None if run.override else Record(runs=(run.as_revert(),))


def _hold(seen: Observed, run: Run) -> Record | None:
    """End a run that another environment holds up: the wait may take days, and save trials."""
    if not (held := holds.before_trials(seen, run)):
        return None
    note = Note(reason=held.reason, message=held.message)
    row = entry(seen, AuditAction.NOTICE, note, run)
    return Record(row, (run.moved_to(Stage.REFUSED, seen.now, note=note),))


def _refusal(seen: Observed, run: Run) -> Note | None:
    if not run.override:
        return seen.screening.refusal(run.candidate, run.models.requested, run.asked.question)
    is_lifted = run.asked.policy.override == "LiftVeto"
    return None if is_lifted else seen.screening.veto(run.candidate, run.models.requested)


def release_to_revert_to(seen: Observed, serving: Serving, run: Run) -> Release | None:
    """The candidate, if it is an earlier release that needs no comparison."""
    previous = seen.state.history.previous
    earlier = next((each for each in previous if is_same(each.model, run.candidate)), None)
    if earlier is None or not (seen.may_patch and seen.screening.is_in_good_standing(earlier)):
        return None
    return earlier if _is_written_as_before(serving, earlier) else None


def _is_written_as_before(serving: Serving, earlier: Release) -> bool:
    """Whether the template is as it was. Another could make the same model mean any value."""
    is_plain = all(entry.value in REVERSIBLE for entry in serving.entries)
    same_fields = earlier.values.keys() == serving.explicit.keys()
    same_values = earlier.model and render(serving.entries, earlier.model) == earlier.values
    return same_fields and bool(is_plain or same_values)


def is_serving(seen: Observed, serving: Serving, run: Run) -> bool:
    """Whether there would be nothing to promote."""
    served, candidate = seen.state.history.served, run.candidate
    if served and not is_same(served.model, candidate):
        return False
    if served and served.requested == run.models.requested and not served.patched:
        return served.values.keys() == serving.effective.keys()
    if served:
        return render(serving.entries, candidate) == served.values
    return serving.names(serving.explicit, candidate, run.models.requested)


def begin(seen: Observed, serving: Serving, suite: SuiteInfo, policy: GatePolicySpec) -> Record:
    run, held = first_attempt(seen, serving, suite, policy), seen.gate.run
    is_edited = held and held.owner.uid == run.owner.uid and held.asked.spec != run.asked.spec
    if not (held and is_edited and awaits_a_person(held)):
        return Record(runs=(run,))
    if held.models.requested.name != run.models.requested.name:
        return Record(runs=(run,))
    history = seen.state.history
    for refusal in seen.screening.refusals_of(held.candidate):
        history = history.unblocking(refusal, run.asked.question)
    message = "the rollout was edited while its Pass was held over an earlier rejection"
    row = entry(seen, AuditAction.RETRY, Note(reason=Reason.RETRIED, message=message), held)
    return Record(row, (run,), replace(seen.state, history=history))


def first_attempt(
    seen: Observed, serving: Serving, suite: SuiteInfo, policy: GatePolicySpec
) -> Run:
    """A run of the rollout as it is now, with the candidate's identity if that is known."""
    spec, history = seen.spec, seen.state.history
    rivals = choose_rivals(history, seen.candidate, spec.baseline, serving, spec.replay.engine)
    measuring = history.served is not None and history.served.requested == seen.candidate
    if measuring and spec.replay.engine.is_preview:
        measuring = not preview.is_written_anew(history.served, serving)
    attempt = seen.stored.attempts + 1
    return Run(
        id=f"{seen.series}-{attempt}",
        series=seen.series or "",
        attempt=attempt,
        kind=RunKind.MEASURE if measuring else RunKind.JUDGE,
        owner=seen.owner,
        asked=RunSpec(
            suite=suite.digest,
            trials=suite.trials,
            policy=policy,
            checks=Checks.of(
                policy,
                suite.temperature,
                loads_weights=spec.replay.engine.loads_weights,
                timed=spec.replay.engine.is_preview,
            ),
            spec=digest_of(
                spec.model_dump(mode="json", exclude={"suspend"}, exclude_defaults=True)
            ),
            replay=spec.replay,
            question=question_digest(seen.inputs, settings_fingerprint(spec.replay.engine), rivals),
        ),
        models=RunModels(
            requested=seen.candidate,
            candidate=_known_identity(seen) or seen.candidate.unresolved(),
            baseline=rivals.baseline,
            serving=None if measuring else rivals.serving,
        ),
        status=RunStatus(since=seen.now),
    )


def next_attempt(
    seen: Observed, serving: Serving, last: Run, *, extensions: int = 0, errors: int = 0
) -> Run:
    """A new attempt at a run. Its models are resolved anew; the same bytes keep their trials."""
    suite = seen.refs.suite
    if isinstance(suite, Problem):
        suite = SuiteInfo(last.asked.suite, last.asked.trials)
    policy = last.asked.policy.model_copy(update={"max_calls": _max_calls(seen, last)})
    if last.asked.on_behalf and isinstance(seen.refs.policy, GatePolicySpec):
        policy = seen.refs.policy
    run = first_attempt(seen, serving, suite, policy)
    asked = replace(run.asked, redraws=last.next_redraws, extensions=extensions)
    return replace(run, asked=asked, status=replace(run.status, errors=errors))


def _max_calls(seen: Observed, run: Run) -> int | None:
    policy = seen.refs.policy
    return (run.asked.policy if isinstance(policy, Problem) else policy).max_calls


def under_a_new_cap(seen: Observed, serving: Serving, run: Run) -> Run | None:
    """The attempt that goes on from a run, if an edit of maxCalls changes what it may do."""
    old, new = run.asked.policy.max_calls, _max_calls(seen, run)
    if new == old or (run.has_stopped_short and old and new and new < old):
        return None
    again = next_attempt(seen, serving, run, extensions=run.asked.extensions)
    return again.as_override(run.override, run.candidate) if run.override else again


def _known_identity(seen: Observed) -> ModelIdentity | None:
    requested, history = seen.candidate, seen.state.history
    # What serves is measured as it was pinned, even if its branch or folder has moved on.
    if history.served and history.served.requested == requested:
        return history.served.model
    earlier = (each for among in (history.previous, history.refused) for each in among)
    models = (each.model for each in earlier if each.requested == requested)
    return next(
        (m for m in models if m and m.resolves(requested) and always_means(requested, m)), None
    )


def carry_on(seen: Observed, serving: Serving, run: Run) -> Step:
    if again := under_a_new_cap(seen, serving, run):
        return Record(runs=(run.moved_to(Stage.SUPERSEDED, seen.now), again))
    is_preview, models = run.asked.replay.engine.is_preview, run.models
    is_settled = bool(models.pod) if is_preview else models.resolved
    if run.status.evidence is None:
        is_known = run.candidate.model or run.candidate == _known_identity(seen)
        if run.candidate.values:
            is_known = is_known and run.candidate == as_candidate(run.candidate, serving)
        if (is_settled or is_known) and (step := screen(seen, serving, run)):
            return step
        if is_settled:
            return Record(runs=(_ready_for_trials(seen, serving, run),))
    step = keep_running(seen, run)
    if not (is_preview and models.resolved and run.stage is Stage.RUNNING):
        return step
    if not isinstance(step, Wait):
        return step
    if is_settled:
        return preview.keep_copies(seen, serving, run, step)
    if note := changes.promotion_blocker(seen, serving, run):
        return changes.refuse(seen, run, note)
    return preview.settle_sides(seen, serving, run)


def keep_running(seen: Observed, run: Run) -> Step:
    if run.stage is Stage.QUEUED:
        return _start(seen, run)
    if step := check_job(seen, run):
        return step
    view = seen.view_of(run)
    if isinstance(view.job, Problem):
        return _evaluating(view.job.reason, view.job.message)
    if view.progress is None or not view.progress.trials:
        is_held_up = view.job and view.job.phase is JobPhase.PENDING and view.job.message
        waiting = f"waiting for Ray: {view.job.message}" if view.job and is_held_up else None
        doing = "loading the models" if run.models.resolved else waiting or "finding the models"
        return _evaluating(Reason.STARTING, f"{run.candidate.name}: {doing}")
    trials, reused, expected = view.progress.trials, view.progress.reused, view.progress.expected
    ahead = f"; about {expected} in all" if expected else ""
    return _evaluating(
        Reason.REPLAYING, f"{run.candidate.name}: {trials} trials, {reused} of them reused{ahead}"
    )


def _evaluating(reason: Reason, message: str) -> Wait:
    return Wait(Phase.EVALUATING, reason, message, requeue_after=POLL_SECONDS)


def _start(seen: Observed, run: Run) -> Step:
    view = seen.view_of(run)
    if isinstance(view.job, JobState):
        return Record(runs=(run.moved_to(Stage.RUNNING, seen.now),))
    limit = seen.profile.max_concurrent_evaluations
    # A likely revert needs its job only to hash the weights, or for a security round.
    is_urgent = run.override or any(
        r.requested == run.models.requested for r in seen.state.history.previous
    )
    is_shared = all(len(n or ()) != 1 for n in (seen.profile.namespaces, seen.settings.namespaces))
    if place := view.queue.place(run.id, limit, is_urgent=bool(is_urgent), is_shared=is_shared):
        return Wait(
            Phase.PENDING,
            Reason.QUEUED,
            f"place {place} in the queue: the profile {run.asked.replay.profile} runs {limit}"
            " evaluations at a time" + ", and namespaces take turns" * is_shared,
            requeue_after=5 * POLL_SECONDS,
        )
    return Wait.pending(view.job) if view.job else StartJob(run)


def check_job(seen: Observed, run: Run) -> Record | None:
    """Conclude a run whose job will deliver no more."""
    job, age, profile = seen.view_of(run).job, seen.seconds_since(run.status.since), seen.profile
    if isinstance(job, JobState) and job.is_queued:
        # Giving up would only lose its place.
        return None
    if isinstance(job, JobState) and job.admitted_at:
        age = min(age, seen.seconds_since(job.admitted_at))
    elif isinstance(job, Problem) and seen.profile.kube_ray:
        # It may have spent that time in a queue, and KubeRay keeps its deadlines.
        return None
    phase, startup = job.phase if isinstance(job, JobState) else None, profile.startup_seconds
    if job is None:
        reason = Reason.JOB_FAILED
        message = "Ray no longer knows the job, as happens when its head restarts"
    elif phase and phase.finished:
        reason, cause = Reason.JOB_FAILED, f" ({job.message})" if job.message else ""
        how = "was stopped" if phase is JobPhase.STOPPED else "ended"
        message = f"the Ray job {run.id} {how} before a verdict{cause}: see its log"
    elif phase is JobPhase.PENDING and age > startup:
        reason = Reason.START_TIMEOUT
        message = f"the job did not start in {startup:g} s: check Ray's capacity"
    elif age > profile.run_seconds:
        reason = Reason.RUN_TIMEOUT
        message = f"no verdict in {profile.run_seconds:g} s: add workers, or raise runSeconds"
    else:
        return None
    note = Note(reason=reason, message=message)
    return Record(runs=(run.moved_to(Stage.CONCLUDED, seen.now, note=note),))


def _ready_for_trials(seen: Observed, serving: Serving, run: Run) -> Run:
    """Name the evidence, now that it is known which bytes it is about."""
    run = plan_run(seen.screening, run, is_serving=is_serving(seen, serving, run))
    models = run.models
    sides = (models.candidate, models.baseline if models.compare else None, models.serving)
    evidence = digest_of(
        [
            run.owner.target,
            seen.inputs,
            settings_fingerprint(run.asked.replay.engine),
            [each and each.fingerprint for each in sides],
            run.asked.checks.to_json(),
            run.asked.grading,
            # A name may mean other weights in another generation.
            run.series if run.candidate.integrity == "NameOnly" else None,
            run.asked.redraws,
            models.draws,
            *filter(None, [run.owner.tenant, models.pod]),
        ]
    )
    return replace(
        run,
        asked=replace(run.asked, lenders=holds.lenders(seen)),
        status=replace(run.status, evidence=evidence),
    )
