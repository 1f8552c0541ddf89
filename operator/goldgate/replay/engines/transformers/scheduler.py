"""One thread owns the models, works on the fullest batch, and backs off when memory runs out."""

import inspect
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache

from goldgate.api.reasons import Problem, Reason
from goldgate.replay.engines.transformers import network
from goldgate.replay.engines.transformers.network import LoadedSide, Network
from goldgate.replay.engines.transformers.paged import PagedBatch
from goldgate.replay.engines.transformers.rows import Batch, BatchRow, advance

# A batch for any architecture, on transformers' own cache. Its rows have one adapter and start
# together, as padding in mid-row would spoil a sliding window or a recurrent state.

# Some layers need more than is estimated. A GPU then backs off, where a process would be killed.
_CPU_TOKENS_PER_PASS = 16_384


class PaddedBatch:
    def __init__(self, network: Network) -> None:
        self._network, model = network, network.model
        self.rows: list[BatchRow] = []
        # transformers is renaming this argument, one model at a time.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        self._is_on_cpu = model.device.type == "cpu"
        self._switch = network.rope_switch
        self._sizes: tuple[int, ...] = ()
        self._cache = DynamicCache(config=model.config)
        self._mask: Any = None

    @property
    def bytes_held(self) -> int:
        return sum(tensor.nbytes for _, tensor in self._cached())

    def step(self, waiting: deque[BatchRow], budget: int, most_rows: int) -> None:
        if self.rows:
            pieces = [row.text[-1:].tolist() for row in self.rows]
        else:
            self._admit(waiting, budget, most_rows)
            pieces = [row.text.tolist() for row in self.rows]
        # On a GPU it costs nothing to try.
        is_at_risk = self._is_on_cpu and len(self.rows) == 1
        if is_at_risk and self._bytes(1, len(pieces[0]), len(self.rows[0].text)) > budget:
            raise MemoryError
        if self.rows:
            self._network.activate(self.rows[0].adapter)
            advance(self.rows, self._read(pieces))
            self._drop_leavers(waiting)

    def _admit(self, waiting: deque[BatchRow], budget: int, most_rows: int) -> None:
        """The oldest row, and those that can be read beside it with little padding."""
        if not waiting:
            return
        self.rows = [first := waiting.popleft()]
        self._sizes = self._sizes or self._measure()
        alike = [row for row in waiting if self._kind(row) == self._kind(first)]
        for row in sorted(alike, key=lambda row: abs(len(row.text) - len(first.text))):
            rows = [*self.rows, row]
            width = max(len(each.text) for each in rows)
            padding = sum(width - len(each.text) for each in rows)
            end = width + max(each.max_tokens - each.written for each in rows)
            if (
                len(rows) > most_rows
                or (self._is_on_cpu and len(rows) * width > _CPU_TOKENS_PER_PASS)
                or padding > max(128, len(rows) * width // 4)
                or self._bytes(len(rows), width, end) > budget
            ):
                break
            self.rows = rows
            waiting.remove(row)

    def _kind(self, row: BatchRow) -> tuple[str | None, bool]:
        return row.adapter, self._switch is not None and len(row.text) > self._switch

    def _measure(self) -> tuple[int, int]:
        """The cache's bytes for a token and for a row. Caches differ too much for a formula."""
        self._read([[0]])
        held = self.bytes_held
        if not held or self._network.model.config.model_type == "recurrent_gemma":
            raise NotImplementedError("it keeps its state outside transformers' cache")
        keys = sum(each.nbytes for name, each in self._cached() if name in ("keys", "values"))
        self._clear()
        return keys, held - keys

    def _bytes(self, rows: int, width: int, end: int) -> int:
        """The most that rows need which read `width` tokens at once and grow to `end`."""
        model = self._network.model
        per_token, per_row = self._sizes
        config = model.config.get_text_config()
        is_eager = config._attn_implementation == "eager"
        scores = 4 * (3 * getattr(config, "num_attention_heads", 0) if is_eager else 2)
        reading = width * (network.activation_bytes(model) + scores * width)
        # A cache is copied, a layer at a time, as it grows.
        cache = (end * per_token + per_row) * 5 // 4
        return int(rows * (cache + reading + network.logit_bytes(model)))

    def _read(self, pieces: Sequence[list[int]]) -> Any:
        width = max(map(len, pieces))
        tokens = self._tensor([[0] * (width - len(piece)) + piece for piece in pieces])
        mask = self._tensor([[0] * (width - len(piece)) + [1] * len(piece) for piece in pieces])
        self._mask = mask if self._mask is None else torch.cat([self._mask, mask], dim=1)
        # A model with no keys takes the mask to be for the new tokens alone.
        is_recurrent = self._sizes and not self._sizes[0]
        return self._network.model(
            input_ids=tokens,
            attention_mask=mask if is_recurrent else self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
            use_cache=True,
            # A count would slice, and torch then copies the output layer once for every row.
            logits_to_keep=[width - 1],
            **{self._cache_argument: self._cache},
        ).logits[:, -1]

    def _drop_leavers(self, waiting: deque[BatchRow]) -> None:
        """A row that has just passed LongRoPE's length must be read again from its start."""
        alive = [row for row in self.rows if not row.result.done()]
        passed = [row for row in alive if len(row.text) - 1 == self._switch]
        waiting.extendleft(passed)
        staying = {row for row in alive if row not in passed}
        places = [place for place, row in enumerate(self.rows) if row in staying]
        if len(places) == len(self.rows):
            return
        self.rows = [self.rows[place] for place in places]
        if places:
            self._cache.reorder_cache(self._tensor(places))
            self._mask = self._mask[places]
        else:
            self._clear()

    def _clear(self) -> None:
        self._cache = DynamicCache(config=self._network.model.config)
        self._mask = None

    def _cached(self) -> Iterator[tuple[str, Any]]:
        for layer in self._cache.layers:
            for name, held in vars(layer).items():
                tensors = held.values() if isinstance(held, dict) else [held]
                yield from ((name, each) for each in tensors if torch.is_tensor(each))

    def _tensor(self, values: object) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._network.model.device)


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
                if network.is_exhausted(error) and lane.running:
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
        budget = network.usable_bytes(lane.network.devices) + lane.batch.bytes_held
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
