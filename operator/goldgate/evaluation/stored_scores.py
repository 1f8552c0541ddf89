"""When the scores in a baseline file may stand in for replaying a model."""

import statistics
from collections.abc import Iterable
from typing import Any

from goldgate.api.baseline_file import PinnedScores
from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec, Threshold
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.gate.reference import reference_trials
from goldgate.release.run_parts import Scores
from goldgate_scorers.scorer import GRADING_VERSION

_MOST_THRESHOLDS = 128


def engine_digest(engine: EngineSpec, runtime: list[dict[str, str]] | None) -> str:
    """Without the url, as a cluster and a pull request reach one server by different ones."""
    settings: dict[str, Any] = settings_fingerprint(engine) | {"url": None}
    return digest_of([settings, runtime])


def usable(
    model: ModelIdentity, pinned: PinnedScores, policy: GatePolicySpec, suite: str, engine: str
) -> bool:
    """Weights are replayed if their scores are too few. A name may mean other weights by now."""
    is_current = pinned.grading == GRADING_VERSION and pinned.engine in (None, engine)
    if pinned.suite != suite or not is_current:
        return False
    fewest = min(map(len, pinned.cases.values()), default=0)
    return fewest >= trials_wanted(policy, pinned.cases) or model.integrity == "NameOnly"


def check_replayable(model: ModelIdentity, candidate: ModelIdentity) -> None:
    """Of a model whose scores no longer fit. Under the candidate's name, it would be no rival."""
    if model.integrity == "NameOnly" and model.fingerprint == candidate.fingerprint:
        raise Problem(
            Reason.BASELINE_UNKNOWN,
            f"the file's scores of {model.name} are for another suite, engine or version of the"
            " graders, and that name is now the candidate's, so it would be compared with itself:"
            " give the candidate a name of its own or, if the weights are the same, remove the"
            " scores from the file",
        )


def with_component_floors(policy: GatePolicySpec, stored: Iterable[PinnedScores]) -> GatePolicySpec:
    """A component has one stored level, not a score for each trial. So its limit is a floor."""
    floors = [
        Threshold(metric=name, min=level - policy.capability_regression)
        for pinned in stored
        for name, level in pinned.components.items()
        if level > policy.capability_regression
    ]
    thresholds = [*policy.thresholds, *floors][:_MOST_THRESHOLDS]
    return policy.model_copy(update={"thresholds": thresholds})


def has_repeats(scores: Scores, trials: int) -> bool:
    """Most cases have their `trials`, which after an early Pass they need not."""
    return statistics.median_low(map(len, scores.values())) >= trials if scores else False


def trials_wanted(policy: GatePolicySpec, scores: Scores) -> int:
    variances = [statistics.variance(each) for each in scores.values() if len(each) > 1]
    # A few repeats are of the cases that varied, and do not speak for the rest.
    if 2 * len(variances) <= len(scores):
        return reference_trials(policy, max(len(scores), 1))
    return reference_trials(policy, len(scores), statistics.fmean(variances))
