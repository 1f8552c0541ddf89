"""Which of a run's trials can be handed out, while only some sides have a copy of the pod."""

from collections.abc import Iterable, Mapping, Sequence

from goldgate.api.models import Side
from goldgate.gate.evidence import GateInput, TrialKey
from goldgate.release.runs import Address, RunStatus
from goldgate.replay.protocol import Assignment


class CopyRota:
    def __init__(self, question: GateInput) -> None:
        self._timed = (Side.CANDIDATE, question.timed_rival or Side.CANDIDATE)
        self._up: Mapping[Side, Address] = {}
        self._takes_turns = False
        self.demand: Sequence[Side] = ()
        """The sides with trials to run, longest waiting first. Another thread reads it."""

    def follow(self, status: RunStatus) -> None:
        self._up, self._takes_turns = status.copies, status.takes_turns

    def note(self, waiting: Iterable[TrialKey]) -> None:
        self.demand = [*dict.fromkeys(side for key in waiting for side in self._sides(key))]

    def can_run(self, key: TrialKey) -> bool:
        return all(side in self._up for side in self._sides(key))

    def is_idle(self, waiting: Iterable[TrialKey]) -> bool:
        """Whether a copy is about to give way to another, as it has nothing left to do."""
        return self._takes_turns and bool(self._up) and not any(map(self.can_run, waiting))

    def addressed(self, assignment: Assignment) -> Assignment:
        sides = self._sides(assignment.key)
        return assignment.model_copy(
            update={"copies": {side: self._up[side] for side in sides if side in self._up}}
        )

    def _sides(self, key: TrialKey) -> Sequence[Side]:
        if not key.is_timing:
            return [key.side] if key.is_trial else []
        # Servers that are never up together cannot be timed fairly.
        is_given_up = self._takes_turns and not all(side in self._up for side in self._timed)
        return [] if is_given_up else self._timed
