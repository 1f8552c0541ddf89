"""A batch for any architecture, on transformers' own cache. Its rows have one adapter and start
together, as padding in mid-row would spoil a sliding window or a recurrent state."""

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import DynamicCache

from goldgate.replay.engines.transformers import memory
from goldgate.replay.engines.transformers.network import Network
from goldgate.replay.engines.transformers.rows import BatchRow, advance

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
        reading = width * (memory.activation_bytes(model) + scores * width)
        # A cache is copied, a layer at a time, as it grows.
        cache = (end * per_token + per_row) * 5 // 4
        return int(rows * (cache + reading + memory.logit_bytes(model)))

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
