"""Where a rollout stands, as gauges."""

from collections.abc import Iterator
from datetime import datetime

from goldgate.api.models import ModelRef, Side
from goldgate.api.problem import Problem
from goldgate.api.rollout import AdapterRolloutStatus
from goldgate.controller.decide.observed import Observed
from goldgate.controller.metrics import families
from goldgate.controller.metrics.families import MetricSample
from goldgate.controller.public_text import without_credentials
from goldgate.gate.calibration import Calibration
from goldgate.gate.decision import Decision, Verdict
from goldgate.release.runs import Run

MOST_NAMES = 10
"""Of capabilities, of thresholds and of judges, for each rollout."""

_SAID_ELSEWHERE = ("Ready", "Reconciling", "Drifted")


def from_status(status: AdapterRolloutStatus) -> Iterator[MetricSample]:
    yield families.PHASE.reading(1, status.phase or "", status.reason or "")
    if status.phase_since:
        yield families.PHASE_SINCE.reading(_seconds(status.phase_since))
    for condition in status.conditions:
        if condition.status == "True" and condition.type not in _SAID_ELSEWHERE:
            yield families.CONDITION.reading(1, condition.type)
    if status.candidate:
        yield families.CANDIDATE.reading(1, without_credentials(status.candidate))
    for side, score in ((Side.CANDIDATE, status.score), (Side.BASELINE, status.baseline_score)):
        if score is not None:
            yield families.SCORE.reading(score, side)
    yield from _drift(status)


def _drift(status: AdapterRolloutStatus) -> Iterator[MetricSample]:
    if (drifted := status.condition("Drifted")) and drifted.status != "Unknown":
        yield families.DRIFTED.reading(int(drifted.status == "True"))
    if (drift := status.drift) and drift.result and drift.checked_at:
        yield families.DRIFT_RESULT.reading(1, drift.result)
        yield families.DRIFT_CHECKED.reading(_seconds(drift.checked_at))
        if drift.change is not None:
            yield families.DRIFT_CHANGE.reading(drift.change)


def from_observation(seen: Observed) -> Iterator[MetricSample]:
    yield from _serving(seen)
    run = seen.current_run
    if run is None or run.status.decision is None or run.verdict is Verdict.ERROR:
        return
    yield families.VIOLATIONS.reading(run.status.decision.candidate.violations, Side.CANDIDATE)
    if run.status.decision.baseline.score is not None:
        yield families.VIOLATIONS.reading(run.status.decision.baseline.violations, Side.BASELINE)
    # An override's one round is no measure of quality.
    if not run.override:
        yield from _capabilities(run.status.decision)
        yield from _thresholds(run)
        yield from _judges(run, seen.gate.calibration or run.status.calibration)


def _serving(seen: Observed) -> Iterator[MetricSample]:
    if isinstance(seen.refs.serving, Problem):
        # Any rollout can name this target, so its state may be another's.
        return
    served = None if seen.state.foreign else seen.state.history.served
    model: ModelRef | None = served.model if served else None
    if model is None and not seen.state.change:
        model = seen.refs.serving.named(seen.spec.replay.engine)
    name, digest = (without_credentials(model.name), model.sha256 or "") if model else ("", "")
    gated = str(bool(served and served.model)).lower()
    yield families.SERVING.reading(1, seen.refs.serving.name, name, digest, gated)
    if served and served.measurement and served.measurement.score is not None:
        yield families.SERVING_SCORE.reading(served.measurement.score)


def _capabilities(decision: Decision) -> Iterator[MetricSample]:
    """The decision lists the largest drop first."""
    for each in decision.capabilities[:MOST_NAMES]:
        for side, score in ((Side.CANDIDATE, each.candidate), (Side.BASELINE, each.baseline)):
            if score is not None:
                yield families.CAPABILITY_SCORE.reading(score, each.name, side)


def _thresholds(run: Run) -> Iterator[MetricSample]:
    """Those with the least to spare."""
    pairs = zip(run.asked.policy.thresholds, run.status.threshold_scores, strict=False)
    scored = [(threshold, score) for threshold, score in pairs if score is not None]
    for threshold, score in sorted(scored, key=lambda pair: pair[1] - pair[0].min)[:MOST_NAMES]:
        about = (threshold.metric, threshold.capability or "")
        yield families.THRESHOLD_SCORE.reading(score, *about)
        yield families.THRESHOLD_MIN.reading(threshold.min, *about)


def _judges(run: Run, judges: list[Calibration]) -> Iterator[MetricSample]:
    """Those that agree least, beginning with any that have no kappa. Two may share a name."""
    worst: dict[str, Calibration] = {}
    for judge in sorted(judges, key=lambda each: (each.kappa is not None, each.kappa)):
        worst.setdefault(judge.name, judge)
    for judge in list(worst.values())[:MOST_NAMES]:
        yield families.JUDGE_LABELS.reading(judge.labels, judge.name)
        if judge.kappa is not None:
            yield families.JUDGE_KAPPA.reading(judge.kappa, judge.name)
    if judges and run.asked.policy.calibration:
        yield families.JUDGE_MIN_KAPPA.reading(run.asked.policy.calibration.min_kappa)


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
