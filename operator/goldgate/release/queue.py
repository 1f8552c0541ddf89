"""Whose turn it is on a Ray profile. No namespace can keep the others waiting behind its runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Entrant(NamedTuple):
    """An open run."""

    id: str
    namespace: str
    has_job: bool


@dataclass(frozen=True)
class Queue:
    entrants: Sequence[Entrant] = ()
    """In the order in which they came."""

    def place(
        self, run: str, slots: int, *, is_urgent: bool = False, is_shared: bool = True
    ) -> int:
        """0: it may start now. Otherwise its place in the queue, from 1.

        It `is_shared` if another namespace may use the profile, whether or not one has yet.
        """
        running = Counter(e.namespace for e in self.entrants if e.has_job and e.id != run)
        if is_urgent:
            # It skips the queue, but a team cannot start any number by calling them urgent.
            own = next((e.namespace for e in self.entrants if e.id == run), "")
            return int(running[own] > slots)
        waiting = [e for e in self.entrants if not e.has_job or e.id == run]
        # A namespace's nth run goes after every other namespace's earlier ones.
        turns, ahead = {}, running.copy()
        for entrant in waiting:
            turns[entrant.id] = ahead[entrant.namespace]
            ahead[entrant.namespace] += 1
        # The last slot is kept for someone else, as a run may hold its own for hours.
        share = max(slots - 1, 1) if is_shared else slots
        # Nor can a team take that slot with urgent runs.
        free, place = slots - sum(min(count, share) for count in running.values()), 0
        for id in sorted(turns, key=turns.__getitem__):
            starts = free > 0 and turns[id] < share
            free -= starts
            place += not starts
            if id == run:
                return 0 if starts else place
        return 0
