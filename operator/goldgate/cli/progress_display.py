"""Shows how far a run has come: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from goldgate.api.rollout import Progress
from goldgate.cli.output import progress
from goldgate.cli.progress_words import ProgressLine
from goldgate.evaluation.onlooker import ProgressListener
from goldgate.gate.evidence import ScoredTrial

_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 5, 300


class _Lines(ProgressLine):
    """Further apart as the run goes on, so that a night's log is not a wall of them."""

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
    from goldgate.cli.progress_bar import Bar

    bar = Bar(runs)
    try:
        yield bar
    finally:
        bar.live.stop()
