"""Shows how far a run has come: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

from goldgate.api.models import Side
from goldgate.api.rollout import Progress
from goldgate.evaluation.local import ProgressListener
from goldgate.gate.evidence import ScoredTrial
from goldgate.library.stderr import progress
from goldgate.release.runs import Run, RunKind

_SECONDS_FOR_A_PACE = 1.0
_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 5, 300


class ProgressLine(ProgressListener):
    """Keeps count of the trials of `runs` runs of the same size, and puts it in words."""

    def __init__(self, runs: int = 1) -> None:
        self.step: str | None = "starting"
        self.model = ""
        self.done = self.expected = 0
        self._runs_left, self._before, self._reused, self._reused_before = runs, 0, 0, 0
        self._is_exact = False
        self._scores: dict[Side, dict[str, list[float]]] = {}
        self._violations = self._lost = 0
        self._paced_from: tuple[float, int] | None = None

    def waiting_for(self, what: str | None) -> None:
        self.step = what
        if what:
            self._paced_from = None

    def began(self, run: Run) -> None:
        self._is_exact = run.kind is RunKind.SCORE
        self.model = run.models.requested.name
        self._runs_left = max(self._runs_left - 1, 0)
        self._before, self._reused_before = self.done, self._reused
        self._scores = {}
        self._violations = self._lost = 0

    def advanced(self, trials: Sequence[ScoredTrial], so_far: Progress, expected: int) -> None:
        for trial in trials:
            if trial.lost is not None:
                self._lost += not trial.key.is_pair
            elif trial.key.is_trial:
                cases = self._scores.get(trial.key.side, {})
                cases[trial.key.case] = [*cases.get(trial.key.case, ()), trial.score]
                self._scores[trial.key.side] = cases
                self._violations += trial.key.side is Side.CANDIDATE and bool(trial.violation)
        self.done, self._reused = self._before + so_far.trials, self._reused_before + so_far.reused
        self.expected = max(self._before + expected * (1 + self._runs_left), self.done)
        if self._paced_from is None and self.step is None:
            self._paced_from = time.monotonic(), self.done - self._reused

    def count(self) -> str:
        total = f"{self.expected:,}" if self._is_exact else f"about {_rounded(self.expected):,}"
        reused = f" ({self._reused:,} reused)" if self._reused else ""
        return f"{self.done:,} of {total} trials{reused}{self._time_left()}"

    def scores(self) -> str:
        # The bar is drawn by another thread, so what may grow meanwhile is copied first.
        sides = {side: list(cases.values()) for side, cases in sorted(self._scores.copy().items())}
        means = [
            f"{self.model if self._is_exact else side} {fmean(map(fmean, cases)):.3f}"
            for side, cases in sides.items()
        ]
        troubles = {"violating": self._violations, "lost": self._lost}
        counts = [f"{count:,} {name}" for name, count in troubles.items() if count]
        return f"mean so far: {', '.join([*means, *counts])}" if means else ", ".join(counts)

    def _time_left(self) -> str:
        if self._paced_from is None:
            return ""
        since, fresh_then = self._paced_from
        seconds, fresh = time.monotonic() - since, self.done - self._reused - fresh_then
        if seconds < _SECONDS_FOR_A_PACE or fresh <= 0:
            return ""
        return f", about {_duration((self.expected - self.done) * seconds / fresh)} left"


def _rounded(count: int) -> int:
    """Round up to two figures, as the count is a guess."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class _Lines(ProgressLine):
    """Prints lines, ever further apart, so that a night's log is not a wall of them."""

    def __init__(self, runs: int) -> None:
        super().__init__(runs)
        self._gap = _FIRST_LINE_SECONDS
        self._due = time.monotonic() + self._gap

    def waiting_for(self, what: str | None) -> None:
        if what and what != self.step:
            progress(what)
        super().waiting_for(what)

    def advanced(self, trials: Sequence[ScoredTrial], so_far: Progress, expected: int) -> None:
        super().advanced(trials, so_far, expected)
        if trials and time.monotonic() >= self._due:
            self._gap = min(2 * self._gap, _MOST_SECONDS_BETWEEN_LINES)
            self._due = time.monotonic() + self._gap
            progress("; ".join(filter(None, (self.count(), self.scores()))))


@contextmanager
def shown_progress(runs: int = 1) -> Iterator[ProgressListener]:
    if not sys.stderr.isatty():
        yield _Lines(runs)
        return
    # Here, so that a check in CI does not wait for rich to load.

    from goldgate.library.progress_bar import Bar

    bar = Bar(runs)
    try:
        yield bar
    finally:
        bar.live.stop()
