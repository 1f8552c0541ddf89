"""What the gate answers."""

from enum import StrEnum

from goldgate_scorers.model import Model


class Verdict(StrEnum):
    PASS = "Pass"
    FAIL = "Fail"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"


class Finding(Model):
    outcome: Verdict
    reason: str
    message: str


class SideSummary(Model):
    score: float | None = None
    """The mean over cases of the median of the first `trials` rounds."""
    mean: float | None = None
    """The mean over cases of each case's mean."""
    pass_k: list[float] = []


class Decision(Model):
    verdict: Verdict
    findings: list[Finding]
    """Never empty. The first is the one that settled the verdict."""
    trials: int = 0
    """Trials behind it, both sides together."""
    candidate: SideSummary = SideSummary()
    baseline: SideSummary = SideSummary()
    improved: bool = False
    """The candidate passed and was shown to be better, so the baseline moves to it."""

    @classmethod
    def error(cls, reason: str, message: str) -> "Decision":
        """The evidence could not be gathered."""
        finding = Finding(outcome=Verdict.ERROR, reason=reason, message=message)
        return cls(verdict=Verdict.ERROR, findings=[finding])
