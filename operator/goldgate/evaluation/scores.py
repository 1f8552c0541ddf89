"""The pinned baseline with its scores, in the form that is kept in Git."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from goldgate.api.baseline_file import BaselineFile, PinnedScores
from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.policy import GatePolicySpec, Threshold
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.evaluation.exports import secret_metrics
from goldgate.gate.evidence import ScoredTrial
from goldgate.gate.ledger import mean_tokens
from goldgate.gate.sequential import reference_trials
from goldgate.gate.signal import stock_replies
from goldgate.release.history import ReleaseHistory
from goldgate.release.runs import Run, Scores
from goldgate.store.store import Store
from goldgate_scorers.scorer import GRADING_VERSION

_MOST_THRESHOLDS = 128


def engine_digest(engine: EngineSpec, runtime: list[dict[str, str]] | None) -> str:
    """The digest of an engine without its url, as one server may be reached by several."""
    settings: dict[str, Any] = settings_fingerprint(engine) | {"url": None}
    return digest_of([settings, runtime])


def usable(
    model: ModelIdentity, pinned: PinnedScores, policy: GatePolicySpec, suite: str, engine: str
) -> bool:
    """Whether stored scores can stand in. Those of weights must also be plentiful."""
    is_current = pinned.grading == GRADING_VERSION and pinned.engine in (None, engine)
    if pinned.suite != suite or not is_current:
        return False
    fewest = min(map(len, pinned.cases.values()), default=0)
    return fewest >= trials_wanted(policy, pinned.cases) or model.integrity == "NameOnly"


def check_replayable(model: ModelIdentity, candidate: ModelIdentity) -> None:
    """Refuse to replay a rival whose name is now the candidate's."""
    if model.integrity == "NameOnly" and model.fingerprint == candidate.fingerprint:
        raise Problem(
            Reason.BASELINE_UNKNOWN,
            f"the file's scores of {model.name} are for another suite, engine or version of the"
            " graders, and that name is now the candidate's, so it would be compared with itself:"
            " give the candidate a name of its own or, if the weights are the same, remove the"
            " scores from the file",
        )


def with_component_floors(policy: GatePolicySpec, stored: Iterable[PinnedScores]) -> GatePolicySpec:
    """The policy with a threshold for each stored component, which has only one level."""
    floors = [
        Threshold(metric=name, min=level - policy.capability_regression)
        for pinned in stored
        for name, level in pinned.components.items()
        if level > policy.capability_regression
    ]
    highest = {floor.metric: floor for floor in sorted(floors, key=lambda floor: floor.min)}
    thresholds = [*policy.thresholds, *highest.values()][:_MOST_THRESHOLDS]
    return policy.model_copy(update={"thresholds": thresholds})


def has_repeats(scores: Scores, trials: int) -> bool:
    """Whether most cases have their `trials`, which after an early Pass they need not."""
    return statistics.median_low(map(len, scores.values())) >= trials if scores else False


def trials_wanted(policy: GatePolicySpec, scores: Scores) -> int:
    variances = [statistics.variance(each) for each in scores.values() if len(each) > 1]
    # A few repeats are of the cases that varied, and do not speak for the rest.
    if 2 * len(variances) <= len(scores):
        return reference_trials(policy, max(len(scores), 1))
    return reference_trials(policy, len(scores), statistics.fmean(variances))


def scores_of(store: Store, run: Run, side: Side) -> dict[str, list[float]]:
    trials = _scored(store, run, side)
    return {case: [trial.score for trial in each] for case, each in trials.items()}


def _scored(store: Store, run: Run, side: Side) -> dict[str, list[ScoredTrial]]:
    trials = defaultdict(list)
    for stored in store.evidence.trials(run):
        if stored.trial.key.side is side and stored.trial.lost is None:
            trials[stored.trial.key.case].append(stored.trial)
    return dict(trials)


def baseline_scores(store: Store, run: Run) -> PinnedScores | None:
    """The baseline's scores, or None unless it has some on every case, and repeats on most."""
    is_alone = run.models.is_baseline_alone
    cases = run.counted(store.evidence.cases(run.asked.suite))
    trials = _scored(store, run, Side.CANDIDATE if is_alone else Side.BASELINE)
    scores = {case: [trial.score for trial in each] for case, each in trials.items()}
    if len(scores) < len(cases) or not has_repeats(scores, run.asked.trials):
        return None
    replies = {at: reply for at, case in enumerate(cases) if (reply := trials[case.id][0].reply)}
    stock = set(stock_replies(cases, replies))
    components = {name for case in cases for name in case.components}
    components -= secret_metrics(store, run)
    rows = run.status.decision.metrics if run.status.decision else []
    levels = {row.name: row.candidate if is_alone else row.baseline for row in rows}
    return PinnedScores(
        suite=run.asked.suite,
        grading=run.asked.grading,
        engine=engine_digest(run.asked.replay.engine, run.models.runtime),
        components={name: level for name in sorted(components) if (level := levels.get(name))},
        hedged=[
            case.id
            for position, case in enumerate(cases)
            if position in stock or any(trial.hedged for trial in trials[case.id])
        ],
        tokens={case: found for case, each in trials.items() if (found := mean_tokens(each))},
        cases=scores,
    )


def export(store: Store, history: ReleaseHistory) -> BaselineFile | None:
    """The history as a baseline file, or None while no baseline is pinned."""
    pin = history.baseline
    if pin is None:
        return None
    run = store.run(pin.run) if pin.run else None
    return history.as_file(pin.model, baseline_scores(store, run) if run else None, None)
