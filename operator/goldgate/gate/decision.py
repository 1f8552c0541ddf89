"""What the gate answers."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from pydantic import Field

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate_scorers.model import Model


class Verdict(StrEnum):
    PASS = "Pass"
    FAIL = "Fail"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"


class Finding(Model):
    outcome: Verdict
    reason: Reason
    message: str
    side: Side | None = Field(default=None, exclude_if=lambda side: side is None)
    """Set if the candidate was compared with another side than the baseline."""


class SideSummary(Model):
    score: float | None = None
    """The same as `mean`. In a decision of the first rules, it is the median."""
    mean: float | None = None
    """The mean over cases of each case's mean."""
    median: float | None = None
    """The mean over cases of the median of the first `trials` rounds."""
    pass_k: list[float] = []
    """From k = 1: the chance that k trials of a case all get the full score."""
    failures: dict[str, int] = {}
    """Failed trials by class, the commonest first."""
    violations: int = 0
    """Trials with a security violation."""
    lost: int = 0
    """Trials without a score."""
    trials: int = 0
    """0 for a side known only by stored scores."""
    retries: int = 0
    """Requests that were repeated after a server or transport error."""
    input_tokens: float | None = None
    """Like the next two, the mean for a trial of the opening rounds, where it is known."""
    output_tokens: float | None = None
    seconds: float | None = None


class Interval(Model):
    """Candidate minus baseline, so a drop is negative, with a 95% interval."""

    estimate: float
    low: float
    high: float


class Breakdown(Model):
    """One capability or metric: the mean, over its cases, of each case's mean."""

    name: str
    cases: int
    candidate: float | None = None
    baseline: float | None = None


class CaseMeans(Model):
    id: str
    candidate: float
    baseline: float | None = None


class CaseList(Model):
    count: int = 0
    cases: list[CaseMeans] = []
    """The most marked of them, at most 20."""


class GateProgress(Model):
    """Where an undecided gate stands."""

    rounds: int
    """Complete rounds."""
    max_rounds: int
    trials: int
    change: float | None = None
    """Candidate minus baseline, so far."""


class Decision(Model):
    verdict: Verdict
    findings: list[Finding]
    """Never empty. The first is the one that settled the verdict."""
    trials: int = 0
    """Trials behind it, all sides together."""
    model_calls: int = 0
    """The requests that they took, to models and simulated users. A cached trial takes none."""
    judge_calls: int = 0
    tries: int = 1
    """This one, and those that were turned down since the last promotion."""
    candidate: SideSummary = SideSummary()
    baseline: SideSummary = SideSummary()
    serving: SideSummary = SideSummary()
    """What is serving, where that is not the baseline."""
    signal: float | None = None
    """What the candidate scores above nonsense, as a mean over cases."""
    improved: bool = False
    """The candidate passed and was shown to be better, so the baseline moves to it."""
    cases: int = 0
    rounds: int = 0
    """The complete rounds that the test used."""
    change: Interval | None = None
    """On this golden set: the interval covers the variation from run to run."""
    change_over_cases: Interval | None = None
    """On cases like these: the paired interval, which also covers the choice of cases."""
    serving_change: Interval | None = None
    """As `change`, from what is serving."""
    capabilities: list[Breakdown] = []
    """The largest drop first, at most 100."""
    metrics: list[Breakdown] = []
    """The largest drop first, at most 100."""
    broke: CaseList = CaseList()
    """Cases whose mean fell by more than half the scale."""
    given_back: CaseList = CaseList()
    """As `broke`, from what is serving, whose means stand as the baseline's."""
    mended: CaseList = CaseList()
    """Cases whose mean rose by more than half the scale."""
    flaky: CaseList = CaseList()
    """Cases in which the candidate got the full score only sometimes."""
    must_pass_failed: list[str] = []
    """At most 100."""
    reprieved: list[str] = []
    """mustPass cases that fell short at first and passed on further trials, at most 100."""

    @classmethod
    def error(cls, reason: Reason, message: str) -> "Decision":
        """The evidence could not be gathered."""
        finding = Finding(outcome=Verdict.ERROR, reason=reason, message=message)
        return cls(verdict=Verdict.ERROR, findings=[finding])

    def to_json(self) -> dict[str, Any]:
        """Every key is always there, so that scripts can rely on it: null where not measured."""
        return self.model_dump(mode="json")


_GRAVEST_FIRST = (Verdict.FAIL, Verdict.ERROR, Verdict.INCONCLUSIVE, Verdict.PASS)


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _GRAVEST_FIRST.index(finding.outcome))
