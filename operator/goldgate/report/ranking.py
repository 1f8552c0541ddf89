"""Models that were scored on the same cases, the best first."""

from goldgate.gate.decision import Interval
from goldgate.gate.findings import counted, listed, points
from goldgate.report.terminal import columns, paragraphs
from goldgate_scorers.model import Model


class Ranked(Model):
    model: str
    run: str
    mean: float | None = None
    """Over cases, of each case's mean."""
    score: float | None = None
    """As in a decision."""
    violations: int = 0
    violation: str | None = None
    """The first of them."""
    lost: int = 0
    cases: int = 0
    failing: int = 0
    """The cases in which some trial fell short."""
    change: Interval | None = None
    """From the best model."""
    best: bool = False
    tied: bool = False
    """It is shown to be within 3 points of the best, and nothing else stands against it."""
    worse: bool = False
    """It is shown to be behind the best by more than noise."""
    objections: list[str] = []
    """Why it is no tie, although its mean is."""

    @property
    def standing(self) -> str:
        if self.violations:
            return counted(self.violations, "violation")
        if self.mean is None:
            return "has no score"
        if self.change is None:
            return "best" if self.best else "has no case in common with the best"
        if self.objections:
            return f"level on the mean, but {' and '.join(self.objections)}"
        if self.worse:
            return "worse than the best"
        return "tie" if self.tied else "too few trials to tell"


class Ranking(Model):
    run: str
    """The best model's."""
    models: list[Ranked]
    never_passed: list[str] = []
    """The cases that no model passed in any trial, which may be wrong themselves."""


def ranking_text(ranking: Ranking) -> str:
    is_contest = len(ranking.models) > 1
    rows = [["MODEL", "MEAN", "CASES PASSED", "BEHIND THE BEST" * is_contest, ""]]
    for each in ranking.models:
        change = each.change
        behind = (
            change and f"{points(change.estimate)} ({points(change.low)} to {points(change.high)})"
        )
        remarks = [each.standing] * (is_contest or each.violations > 0)
        remarks += [f"{counted(each.lost, 'trial')} lost"] * (each.lost > 0)
        rows.append(
            [
                each.model,
                "-" if each.mean is None else f"{each.mean:.3f}",
                f"{each.cases - each.failing:,} of {each.cases:,}",
                behind or "",
                ", ".join(remarks),
            ]
        )
    key = ["MEAN is of each case's trials, averaged over the cases."]
    if is_contest:
        key.append("Differences are in points, on these cases. A tie is shown to be within 3.")
    notes = [f"{each.model}: {each.violation}" for each in ranking.models[1:] if each.violation]
    if is_contest and ranking.never_passed:
        notes.append(
            f"No model passes {listed(ranking.never_passed)}: check what is expected there."
        )
    table = columns([row if is_contest else row[:3] + row[4:] for row in rows])
    return paragraphs(table, notes, key)
