"""Every metric about a rollout. Each also has the labels namespace and rollout."""

from datetime import datetime
from typing import Literal, NamedTuple

from goldgate.gate.findings import clipped
from goldgate.report.terminal import plain

_LABEL_LENGTH = 200


class MetricSample(NamedTuple):
    family: "Family"
    labels: tuple[str, ...]
    value: float
    created: datetime | None = None
    """When a counter began, so that a query can tell that it stood at 0 before."""


class Family(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...] = ()
    type: Literal["gauge", "counter"] = "gauge"

    def reading(self, value: float, *labels: str, created: datetime | None = None) -> MetricSample:
        # Some are people's text, and one that cannot be encoded would fail the whole scrape.
        shown = tuple(clipped(plain(label), _LABEL_LENGTH) for label in labels)
        return MetricSample(self, shown, value, created)


def _counter(name: str, help: str, *labels: str) -> Family:
    return Family(name, help, labels, "counter")


PHASE = Family("goldgate_rollout_phase", "1 for the present phase.", ("phase", "reason"))
PHASE_SINCE = Family("goldgate_rollout_phase_timestamp_seconds", "When the phase began.")
CONDITION = Family("goldgate_rollout_condition", "1 for Stalled and each warning.", ("condition",))
CANDIDATE = Family("goldgate_candidate_info", "1 for the candidate.", ("model",))
SERVING = Family(
    "goldgate_serving_info", "1 for what is serving.", ("deployment", "model", "digest", "gated")
)
SERVING_SCORE = Family("goldgate_serving_score", "The score of what is serving.")

SCORE = Family("goldgate_score", "The score in the candidate's decision.", ("side",))
CAPABILITY_SCORE = Family(
    "goldgate_capability_score", "The same, where it dropped most.", ("capability", "side")
)
THRESHOLD_SCORE = Family(
    "goldgate_threshold_score", "The candidate's score on a threshold.", ("metric", "capability")
)
THRESHOLD_MIN = Family("goldgate_threshold_min", "What it must reach.", ("metric", "capability"))
VIOLATIONS = Family("goldgate_violations", "Trials with a violation in that decision.", ("side",))

JUDGE_KAPPA = Family("goldgate_judge_kappa", "A judge's agreement with people.", ("judge",))
JUDGE_LABELS = Family("goldgate_judge_labels", "The labels that it rests on.", ("judge",))
JUDGE_MIN_KAPPA = Family("goldgate_judge_min_kappa", "The agreement that the policy demands.")

DRIFTED = Family("goldgate_drifted", "1 while the live endpoint has drifted.")
DRIFT_RESULT = Family("goldgate_drift_result", "1 for how the last check came out.", ("result",))
DRIFT_CHANGE = Family("goldgate_drift_change", "Its score minus the reference's.")
DRIFT_CHECKED = Family("goldgate_drift_check_timestamp_seconds", "When it ended.")

DECISIONS = _counter("goldgate_decisions", "Verdicts recorded.", "verdict", "reason")
ROLLBACKS = _counter("goldgate_rollbacks", "Returns to an earlier release.", "reason")
EVALUATIONS = _counter("goldgate_evaluations", "Jobs that have ended.", "purpose")
EVALUATION_SECONDS = _counter("goldgate_evaluation_seconds", "How long they ran.", "purpose")
GPU_SECONDS = _counter("goldgate_gpu_seconds", "That, times the GPUs asked for.", "purpose")
TRIALS = _counter("goldgate_trials", "Trials from the model or the cache.", "purpose", "source")
