"""One thread owns the models, and always works on the fullest batch."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.engines.transformers.batch import Batch, Row, allows_gaps
from goldgate.replay.engines.transformers.loading import LoadedSide
from goldgate.replay.engines.transformers.sampler import Decoding

# Switching adapters and reading new prompts both cost a pass, so neither is done at every token.
_STEPS_PER_TURN = 8
_GATHER_SECONDS = 0.01
_TOKENS_PER_PASS = 16_384


@dataclass
class _Lane:
    """The rows that can share a batch."""

    side: LoadedSide
    decoding: Decoding
    waiting: list[Row] = field(default_factory=list)
    batch: Batch | None = None
    turns_missed: int = 0

    @property
    def running(self) -> list[Row]:
        return self.batch.rows if self.batch else []

    @property
    def size(self) -> int:
        return len(self.waiting) + len(self.running)


class Scheduler:
    def __init__(self) -> None:
        self._lanes: dict[tuple[LoadedSide, Decoding], _Lane] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="goldgate-decode", daemon=True)
        self._thread.start()

    def submit(self, side: LoadedSide, decoding: Decoding, row: Row) -> None:
        with self._changed:
            self._lanes.setdefault((side, decoding), _Lane(side, decoding)).waiting.append(row)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        for lane in self._lanes.values():
            for row in lane.waiting + lane.running:
                row.result.cancel()
        self._lanes.clear()

    def _work(self) -> None:
        while lane := self._next_lane():
            with self._changed:
                arrivals, lane.waiting = lane.waiting, []
            try:
                with torch.inference_mode():
                    self._take_turn(lane, arrivals)
            except Exception as error:
                for row in arrivals + lane.running:
                    row.finish(_explain(error))
                lane.batch = None
            if not lane.running:
                lane.batch = None

    def _next_lane(self) -> _Lane | None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or any(lane.size for lane in self._lanes.values())
            )
            is_idle = not any(lane.running for lane in self._lanes.values())
        if is_idle:
            # Trials come in bursts, and the first must not start a batch alone.
            time.sleep(_GATHER_SECONDS)
        with self._changed:
            if self._closed:
                return None
            busy = [lane for lane in self._lanes.values() if lane.size]
            chosen = max(busy, key=lambda lane: lane.size + lane.turns_missed)
            for lane in busy:
                lane.turns_missed = 0 if lane is chosen else lane.turns_missed + 1
            return chosen

    def _take_turn(self, lane: _Lane, arrivals: list[Row]) -> None:
        model = lane.side.activate()
        for group in by_length([row for row in arrivals if not row.result.done()]):
            if self._closed or (lane.batch and not allows_gaps(model)):
                with self._changed:
                    lane.waiting += group
            elif lane.batch:
                lane.batch.absorb(Batch(model, group, lane.decoding))
            else:
                lane.batch = Batch(model, group, lane.decoding)
        for _ in range(_STEPS_PER_TURN):
            if lane.batch and lane.running and not self._closed:
                lane.batch.step()


def by_length(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Groups whose prompts can be read in one pass with little padding."""
    group: list[Row] = []
    for row in sorted(rows, key=lambda row: len(row.prompt)):
        padded = len(row.prompt) * (len(group) + 1)
        padding = sum(len(row.prompt) - len(member.prompt) for member in group)
        if group and (padded > _TOKENS_PER_PASS or padding > max(128, padded // 8)):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def _explain(error: Exception) -> Problem:
    if isinstance(error, torch.OutOfMemoryError):
        return Problem(
            Reason.OUT_OF_MEMORY, "The GPU is out of memory. Lower replay.engine.concurrency."
        )
    cause = f"{type(error).__name__}: {str(error)[:400]}"
    return Problem(Reason.ENGINE_FAILED, f"The model failed to run ({cause}). Try the vllm engine.")
