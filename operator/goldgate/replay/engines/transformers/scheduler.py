"""One thread owns the models, works on the fullest batch, and backs off when memory runs out."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

import torch

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.engines.transformers import memory
from goldgate.replay.engines.transformers.loading import LoadedSide
from goldgate.replay.engines.transformers.network import Network
from goldgate.replay.engines.transformers.padded import PaddedBatch
from goldgate.replay.engines.transformers.paged import PagedBatch
from goldgate.replay.engines.transformers.rows import Batch, BatchRow

# Switching adapters and measuring memory both take time, so neither is done at every token.
_STEPS_PER_TURN = 8
_GATHER_SECONDS = 0.01
# What took the memory may have gone, so a batch that had to shrink grows by a row now and then.
_TURNS_PER_ROW_REGAINED = 4


@dataclass(eq=False)
class _Lane:
    """The rows that can share a batch."""

    network: Network
    waiting: deque[BatchRow] = field(default_factory=deque)
    batch: Batch | None = None
    most_rows: float = 2**20
    turns_missed: int = 0

    @property
    def running(self) -> list[BatchRow]:
        return self.batch.rows if self.batch else []

    @property
    def size(self) -> int:
        return len(self.waiting) + len(self.running)

    def vacate(self) -> None:
        """Give back all memory. The rows keep their tokens, and are read again."""
        self.waiting = deque(dict.fromkeys([*self.running, *self.waiting]))
        self.batch = None


class Scheduler:
    def __init__(self) -> None:
        self._arrivals: list[tuple[LoadedSide, BatchRow]] = []
        self._changed = threading.Condition()
        self._closed = False
        # The rest belongs to the thread.
        self._lanes: dict[tuple[Network, str | None], _Lane] = {}
        self._sole_lane: _Lane | None = None
        """Once a row has found no room, only one lane at a time holds memory."""
        self._sole_row: BatchRow | None = None
        """That row, which gets one more try with all the memory."""
        self._thread = threading.Thread(target=self._work, name="goldgate-decode", daemon=True)
        self._thread.start()

    @property
    def bytes_held(self) -> int:
        return sum(lane.batch.bytes_held for lane in self._lanes.values() if lane.batch)

    def submit(self, side: LoadedSide, row: BatchRow) -> None:
        with self._changed:
            self._arrivals.append((side, row))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        self._sort_arrivals()
        for lane in self._lanes.values():
            lane.vacate()
            for row in lane.waiting:
                row.result.cancel()
        self._lanes.clear()
        self._sole_lane = None

    def _work(self) -> None:
        while lane := self._next_lane():
            try:
                with torch.inference_mode():
                    self._take_turn(lane)
            except Exception as error:
                if memory.is_exhausted(error) and lane.running:
                    self._back_off(lane)
                else:
                    self._fail(lane, error)

    def _sort_arrivals(self) -> None:
        with self._changed:
            arrivals, self._arrivals = self._arrivals, []
        for side, row in arrivals:
            network = side.network
            is_mixed = network.can_page and network.mixes(row.adapter)
            key = network, None if is_mixed else row.adapter
            self._lanes.setdefault(key, _Lane(network)).waiting.append(row)

    def _next_lane(self) -> _Lane | None:
        if not any(lane.size for lane in self._lanes.values()):
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._arrivals)
            # Trials come in bursts, and the first must not start a batch alone.
            time.sleep(_GATHER_SECONDS)
        if self._closed:
            return None
        self._sort_arrivals()
        if self._sole_lane and self._sole_lane.size:
            return self._sole_lane
        busy = [lane for lane in self._lanes.values() if lane.size]
        chosen = max(busy, key=lambda lane: lane.size + lane.turns_missed)
        for lane in busy:
            lane.turns_missed = 0 if lane is chosen else lane.turns_missed + 1
        if self._sole_lane:
            self._give_all_memory_to(chosen)
        return chosen

    def _take_turn(self, lane: _Lane) -> None:
        if lane.batch is None:
            lane.batch = (PagedBatch if lane.network.can_page else PaddedBatch)(lane.network)
        budget = memory.usable_bytes(lane.network.devices) + lane.batch.bytes_held
        for _ in range(_STEPS_PER_TURN):
            self._sort_arrivals()
            lane.waiting = deque(row for row in lane.waiting if not row.result.done())
            if self._closed or not lane.size:
                return
            is_alone = self._sole_row and not self._sole_row.result.done()
            lane.batch.step(lane.waiting, budget, 1 if is_alone else int(lane.most_rows))
        lane.most_rows += 1 / _TURNS_PER_ROW_REGAINED

    def _back_off(self, lane: _Lane) -> None:
        rows = lane.running
        lane.vacate()
        if len(rows) > 1:
            lane.most_rows = len(rows) // 2
        elif rows[0] is self._sole_row:
            rows[0].finish(_too_large(rows[0], lane.network))
        else:
            self._sole_row = rows[0]
            self._give_all_memory_to(lane)

    def _give_all_memory_to(self, lane: _Lane) -> None:
        self._sole_lane = lane
        for other in self._lanes.values():
            if other is not lane:
                other.vacate()

    def _fail(self, lane: _Lane, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error)[:400]}"
        message = f"The model failed to run ({cause}). Try the vllm engine."
        lane.vacate()
        while lane.waiting:
            lane.waiting.popleft().finish(Problem(Reason.ENGINE_FAILED, message))


def _too_large(row: BatchRow, network: Network) -> Problem:
    place = "GPU memory" if network.model.device.type == "cuda" else "memory"
    return Problem(
        Reason.OUT_OF_MEMORY,
        f"One request alone, with {len(row.prompt)} tokens of prompt and {row.written} of reply, "
        f"does not fit in the {place} that the weights leave free. Give the worker more {place}, "
        "shorten the case or maxTokens, or choose a smaller replay.engine.dtype.",
    )
