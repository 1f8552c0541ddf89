"""The two ends of a run, alike for the operator and `check`: its plan, and what is remembered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from goldgate.api.baseline_file import RefusedCandidate, Tries, Violation
from goldgate.api.models import ModelIdentity, Side, base_of
from goldgate.api.reasons import Reason
from goldgate.api.target import Values
from goldgate.gate.decision import Decision, Finding, Verdict, clipped, counted
from goldgate.release.history import (
    Measurement,
    Pin,
    Release,
    ReleaseHistory,
    choose_draws,
    is_same,
)
from goldgate.release.runs import Run, RunKind, Tally
from goldgate.release.screening import Screening


def plan_run(screening: Screening, run: Run, *, is_serving: bool) -> Run:
    """What a run whose models are resolved has to show, and against which of them.

    Stored scores stand for what a name meant then, so a rival that has them is never the candidate.
    """
    history, models, candidate = screening.history, run.models, run.candidate
    is_judged = not (is_serving or run.kind.is_security_round)
    is_no_rival = is_same(models.serving, candidate) or is_same(models.serving, models.baseline)
    has_serving = is_judged and (models.serving_reference is not None or not is_no_rival)
    serving = models.serving if has_serving else None
    differs = models.reference is not None or not is_same(models.baseline, candidate)
    tries = history.tries.before(run.try_id) if is_judged else 0
    rejection = screening.earlier_rejection(candidate, run.asked.question) if is_judged else None
    return replace(
        run,
        kind=RunKind.MEASURE if is_serving else run.as_not_serving().kind,
        asked=replace(
            run.asked,
            checks=run.asked.checks.model_copy(update={"earlier_tries": tries}),
            earlier_rejection=rejection,
        ),
        models=replace(
            models,
            compare=not run.kind.is_security_round and bool(serving or differs),
            serving=serving,
            serving_reference=models.serving_reference if serving else None,
            draws=choose_draws(history, candidate, models.baseline),
        ),
    )


def stopped_short(run: Run, reason: Reason) -> Decision:
    """For a run whose trials are too few for a verdict because of its bill, and can be added to."""
    cause = "one round was run for an estimate"
    remedy = f"check again with --resume {run.id}"
    if reason is Reason.CALLS_EXHAUSTED:
        most = counted(run.asked.policy.max_calls or 0, "call")
        cause = f"the limit of {most} was reached before a verdict"
        remedy = "raise the policy's maxCalls" if run.owner.rollout else f"raise it and {remedy}"
    finding = Finding.of(reason, f"{cause}; to go on from its trials, {remedy}")
    return Decision(verdict=Verdict.INCONCLUSIVE, findings=[finding])


def after_run(history: ReleaseHistory, run: Run, tally: Tally | None) -> ReleaseHistory:
    """What a decided run leaves behind, whether or not its candidate is then promoted."""
    history = with_vetoes(history, run, tally, run.models.rivals)
    if run.verdict is Verdict.ERROR:
        return history
    history = _with_baseline_scores(history, run)
    if run.vetoed or (run.verdict is Verdict.FAIL and run.kind is not RunKind.MEASURE):
        history = history.refusing(_rejection(history, run, tally))
    if run.verdict is not Verdict.PASS:
        return with_try(history, run)
    # A dry run promotes nothing, so its Pass is what starts the count afresh.
    return replace(history, tries=Tries()) if run.asked.policy.mode == "DryRun" else history


def after_promotion(
    screening: Screening, run: Run, values: Values, inputs: str, earlier: Sequence[Release] = ()
) -> ReleaseHistory:
    release = Release(
        values=values,
        model=run.candidate,
        requested=run.models.requested,
        baseline=_baseline_after(screening.history, run),
        # What an override skipped is measured once it is serving.
        measurement=None if run.override else _measurement(run, inputs),
        patched=True,
        overridden=run.override is not None,
        suite=run.asked.suite,
        draws=run.models.draws,
    )
    return replace(_without_refusals(screening, run).serving(release, earlier), tries=Tries())


def after_measuring(screening: Screening, run: Run, values: Values, inputs: str) -> ReleaseHistory:
    """The history after measuring a candidate that was serving already, with these `values`."""
    history = screening.history
    baseline = _baseline_after(history, run)
    served = history.served or Release(values=values, model=run.candidate)
    served = replace(
        served,
        requested=run.models.requested,
        baseline=baseline,
        measurement=_measurement(run, inputs),
        suite=served.suite if run.verdict is Verdict.FAIL else run.asked.suite,
    )
    history = _without_refusals(screening, run) if run.verdict is Verdict.PASS else history
    return replace(history, served=served, baseline=baseline)


def with_try(history: ReleaseHistory, run: Run) -> ReleaseHistory:
    if run.kind is not RunKind.JUDGE:
        return history
    return replace(history, tries=history.tries.after(run.try_id))


def with_vetoes(
    history: ReleaseHistory,
    run: Run,
    tally: Tally | None,
    models: Mapping[Side, ModelIdentity | None],
) -> ReleaseHistory:
    """The history with a veto for each model that violated, whichever side it was on."""
    for side, found in tally.violations.items() if tally else ():
        # What another rollout's model does on today's server is no fault of that server.
        if (model := models.get(side)) and (side is Side.CANDIDATE or not run.asked.on_behalf):
            first = found[0][0]
            veto = RefusedCandidate(
                model=model,
                outcome="Rejected",
                reason=Reason.SECURITY_VIOLATION,
                message=f"case {clipped(first.key.case)}: {clipped(first.violation or '')}",
                vetoed=True,
                veto_suite=run.asked.suite,
                violations=_kept_violations(tally, side),
            )
            history = history.vetoing(veto)
    return history


def _kept_violations(tally: Tally | None, side: Side) -> list[Violation]:
    found = tally.violations.get(side, ()) if tally else ()
    return [violation for _, violation in found if violation]


def _rejection(history: ReleaseHistory, run: Run, tally: Tally | None) -> RefusedCandidate:
    earlier = next((each for each in history.refused if is_same(each.model, run.candidate)), None)
    return RefusedCandidate(
        model=run.candidate,
        requested=run.models.requested,
        outcome=earlier.outcome if earlier else "Rejected",
        reason=run.finding.reason,
        message=run.finding.message,
        # Any other kind of run answers another question.
        question=run.asked.question if run.kind is RunKind.JUDGE else None,
        vetoed=run.vetoed,
        veto_suite=run.asked.suite if run.vetoed else None,
        violations=_kept_violations(tally, Side.CANDIDATE),
    )


def _without_refusals(screening: Screening, run: Run) -> ReleaseHistory:
    """Whatever lets a candidate through lifts a block. Only being judged clears a rejection."""
    history = screening.history
    for refusal in history.refused:
        if is_same(refusal.model, run.candidate) or refusal.is_only_of(run.models.requested):
            remains = run.override or screening.vetoes.stands(refusal, run.asked.question)
            history = history.unblocking(refusal) if remains else history.forgiving(refusal.model)
    return history


def _with_baseline_scores(history: ReleaseHistory, run: Run) -> ReleaseHistory:
    pin = history.baseline
    # A Fail may have cut the rounds short.
    is_own_gate = not (run.kind.is_security_round or run.asked.on_behalf)
    measured = is_own_gate and run.verdict is not Verdict.FAIL and not run.has_stopped_short
    if not (pin and measured and is_same(pin.model, run.models.baseline)):
        return history
    return replace(history, baseline=Pin(model=pin.model, run=run.id))


def _baseline_after(history: ReleaseHistory, run: Run) -> Pin:
    """The next baseline. It moves only on a shown improvement, and then without its scores."""
    if run.status.decision and run.status.decision.improved:
        return Pin(model=run.candidate)
    if run.models.baseline is None:
        # An override, with no adapter serving before it.
        return Pin(model=base_of(run.candidate) if run.candidate.base_sha256 else run.candidate)
    if history.baseline and is_same(history.baseline.model, run.models.baseline):
        return history.baseline
    is_scored = not run.override and run.verdict is not Verdict.FAIL
    return Pin(model=run.models.baseline, run=run.id if is_scored else None)


def _measurement(run: Run, inputs: str) -> Measurement | None:
    if run.status.decision is None:
        return None
    return Measurement(
        inputs=inputs,
        verdict=run.status.decision.verdict,
        finding=run.finding,
        score=run.status.decision.candidate.score,
        baseline_score=run.status.decision.baseline.score,
    )
