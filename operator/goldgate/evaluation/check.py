"""`goldgate check`, with and without a baseline file."""

from dataclasses import dataclass, replace
from functools import partial

from goldgate.api.baseline_file import BaselineFile, PinnedScores
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.problem import Problem
from goldgate.api.replay import settings_fingerprint
from goldgate.evaluation.check_request import CheckRequest
from goldgate.evaluation.local import LocalGate, Outcome
from goldgate.evaluation.scores import baseline_scores, scores_of
from goldgate.evaluation.stored_scores import (
    check_replayable,
    engine_digest,
    has_repeats,
    trials_wanted,
    usable,
    with_component_floors,
)
from goldgate.gate.calibration import check_independent
from goldgate.gate.decision import Decision, Finding, Verdict
from goldgate.release.baselines import (
    Rivals,
    choose_draws,
    choose_rivals,
    inputs_digest,
    question_digest,
)
from goldgate.release.live_parts import check_user
from goldgate.release.run_parts import Scores
from goldgate.release.runs import Run
from goldgate.release.screening import Screening
from goldgate.release.suites import offers_tools
from goldgate.release.target_state import ReleaseHistory, is_same
from goldgate.release.vetoes import Vetoes, still_violates, to_regrade
from goldgate.replay.protocol import Models
from goldgate.targets.fit import mismatch
from goldgate.targets.values import render
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.judge import judges_in


@dataclass(frozen=True)
class Checked:
    decision: Decision
    models: Models
    run: Run | None = None
    reused: int = 0
    new_file: BaselineFile | None = None


async def check(
    gate: LocalGate, request: CheckRequest, file: BaselineFile | None, *, update: bool
) -> Checked:
    check_independent(request.candidate, judges_in(request.suite.graders, request.suite.cases))
    history, suite = ReleaseHistory.of_file(file) if file else ReleaseHistory(), gate.suite_digest
    models = Models(candidate=request.candidate.unresolved(), baseline=None)
    try:
        check_user(request.suite.agent, models.candidate)
        rivals = _rivals(request, history)
        models = Models(
            candidate=models.candidate, baseline=rivals.baseline, serving=rivals.serving
        )
        stored = await _stored_scores(gate, request, suite, file, models)
        replayed = {Side.BASELINE, Side.SERVING} - stored.keys()
        models = await gate.resolve(models, replayed)
    except Problem as problem:
        return Checked(Decision.error(problem.reason, problem.message), models)
    if Side.SERVING not in stored and is_same(models.serving, models.candidate):
        models = Models(candidate=models.candidate, baseline=models.baseline)

    inputs = inputs_digest(suite, request.policy)
    question = question_digest(inputs, settings_fingerprint(request.engine), rivals)
    screening = _screening(request, history, suite)
    if refusal := screening.refusal(models.candidate, request.candidate, question):
        finding = Finding(outcome=Verdict.FAIL, reason=refusal.reason, message=refusal.message)
        return Checked(Decision(verdict=Verdict.FAIL, findings=[finding]), models)
    if obstacle := _obstacle(request, models.candidate):
        return Checked(Decision.error(obstacle.reason, obstacle.message), models)
    scores = {side: pinned.cases for side, pinned in stored.items()}
    planned = gate.plan(
        models,
        with_component_floors(request.policy, stored.values()),
        reference=scores.get(Side.BASELINE),
        serving_reference=scores.get(Side.SERVING),
        draws=choose_draws(history, models.candidate, models.baseline),
        earlier_rejection=screening.earlier_rejection(models.candidate, question),
    )
    outcome = await gate.judge(planned)
    checked = Checked(outcome.decision, models, outcome.run, outcome.reused)
    if update and outcome.decision.verdict is Verdict.PASS:
        return await _update(gate, checked, outcome.run, file)
    return checked


def _rivals(request: CheckRequest, history: ReleaseHistory) -> Rivals:
    if request.has_rollout or request.baseline or history.baseline:
        return choose_rivals(
            history, request.candidate, request.baseline, request.target, request.engine
        )
    if not request.engine.loads_weights:
        raise InputError("there is nothing to compare with: give --baseline or --baseline-file")
    return Rivals(baseline=None)


def _screening(request: CheckRequest, history: ReleaseHistory, suite: str) -> Screening:
    regraded = {
        refusal.model.fingerprint: still_violates(refusal.violations, request.suite)
        for refusal in to_regrade(history.refused, suite)
    }
    return Screening(history, Vetoes(suite, regraded), request.serves_system)


def _obstacle(request: CheckRequest, candidate: ModelIdentity) -> Problem | None:
    if request.target is None or not request.replays_as_the_rollout:
        return None
    target, engine, accepted = request.target, request.engine, request.policy.accept_differences
    compare = partial(
        mismatch, target, candidate, engine, accepted, offers_tools=offers_tools(request.suite)
    )
    try:
        return compare(render(target.entries, candidate))
    except Problem:
        # As it is, since a checkpoint on this machine need not fit the template of a published one.
        return compare()


async def _stored_scores(
    gate: LocalGate, request: CheckRequest, suite: str, file: BaselineFile | None, models: Models
) -> dict[Side, PinnedScores]:
    """Of the rivals that need not be replayed."""
    rivals = {
        Side.BASELINE: (models.baseline, file.scores if file else None),
        Side.SERVING: (models.serving, file.served_scores if file else None),
    }
    scored = {side: (model, pinned) for side, (model, pinned) in rivals.items() if model and pinned}
    runtime = await gate.runtime() if scored else None
    stored, engine = {}, engine_digest(request.engine, runtime)
    for side, (model, pinned) in scored.items():
        # Tools with no version may have changed since, so weights are replayed beside them.
        may_last = request.suite.agent.is_repeatable or model.integrity == "NameOnly"
        if may_last and usable(model, pinned, request.policy, suite, engine):
            stored[side] = pinned
        else:
            check_replayable(model, models.candidate)
    return stored


async def _update(gate: LocalGate, passed: Checked, run: Run, old: BaselineFile | None) -> Checked:
    """Pin an improvement, or else note the candidate as what the next one has to match too."""
    improved = passed.decision.improved
    baseline = run.candidate if improved or run.models.baseline is None else run.models.baseline
    changes: dict[str, object] = {"baseline": baseline}
    pilot = scores_of(gate.store, run, Side.CANDIDATE)
    unscored = {"scores": baseline} if improved or run.models.reference is None else {}
    is_greedy = gate.suite.agent.sampling.temperature == 0
    has_shown_its_noise = is_greedy or has_repeats(pilot, run.asked.trials)
    if (old and old.served) or not (
        improved or (has_shown_its_noise and _adds_nothing(passed.decision))
    ):
        changes |= {"served": run.candidate, "served_scores": None, "compare_served": True}
        changes["served_draws"] = run.models.draws
        # Weights can be replayed when they are needed. A name may mean others by then.
        if not improved and run.candidate.integrity == "NameOnly":
            unscored["served_scores"] = run.candidate
    for key, model in unscored.items():
        measured = await _measure(gate, run, model, pilot)
        is_vetoed = measured.run.vetoed and model is run.candidate
        if measured.decision.verdict is Verdict.ERROR or is_vetoed:
            return Checked(measured.decision, passed.models, measured.run, measured.reused)
        changes[key] = baseline_scores(gate.store, measured.run)
    new = (old or BaselineFile(baseline=baseline)).model_copy(update=changes)
    return replace(passed, new_file=None if new == old else new)


def _adds_nothing(decision: Decision) -> bool:
    """It is steady and no better, so whatever holds the baseline holds it too."""
    return (
        decision.change is not None and decision.change.estimate <= 0 and not decision.flaky.count
    )


async def _measure(gate: LocalGate, passed: Run, model: ModelIdentity, pilot: Scores) -> Outcome:
    """In trials drawn afresh, as those of a winner were selected for their luck."""
    policy, least = passed.asked.policy, passed.asked.trials
    if not has_repeats(pilot, least):
        first = await gate.judge(gate.plan_scoring(model, policy, least))
        if first.decision.verdict is not Verdict.PASS:
            return first
        pilot = scores_of(gate.store, first.run, Side.CANDIDATE)
    # Twice what the pilot suggests, as a few trials often understate the variance.
    trials = max(least, min(2 * trials_wanted(policy, pilot), policy.max_trials))
    return await gate.judge(gate.plan_scoring(model, policy, trials))
