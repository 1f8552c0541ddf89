"""What a run in this process tells whoever is waiting for it."""

from collections.abc import Sequence

from goldgate.api.rollout import Progress
from goldgate.gate.evidence import ScoredTrial
from goldgate.release.runs import Run

READING = "reading the weights"


class ProgressListener:
    """This one takes no notice."""

    def waiting_for(self, what: str | None) -> None:
        """A step such as "starting vLLM". None once trials are coming in."""

    def began(self, run: Run) -> None:
        pass

    def advanced(self, trials: Sequence[ScoredTrial], so_far: Progress, expected: int) -> None:
        """`expected` is how many trials this run may take in all."""
