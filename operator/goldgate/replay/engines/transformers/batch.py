"""Decodes many prompts at once. Rows leave as they finish, and new ones can join."""

import inspect
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer, RepetitionPenaltyLogitsProcessor

from goldgate.replay.engines.transformers.sampler import Decoding, Draw, scores

# Below this, a pass of its own costs more than reading the prefix in every row.
_SHORTEST_SHARED_PREFIX = 8


@dataclass(eq=False)
class Row:
    prompt: list[int]
    max_tokens: int
    seed: int
    tokens: list[int] = field(default_factory=list)
    result: Future[list[int]] = field(default_factory=Future)

    def finish(self, error: Exception | None = None) -> None:
        # It may be cancelled at any moment from the event loop's thread.
        with suppress(InvalidStateError):
            if error:
                self.result.set_exception(error)
            else:
                self.result.set_result(self.tokens)


def allows_gaps(model: Any) -> bool:
    """Whether padding may stand anywhere in a row. It would use up a sliding window."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


class Batch:
    """`_tokens` and `_mask` have a column for each position in the cache."""

    def __init__(self, model: Any, rows: Sequence[Row], decoding: Decoding) -> None:
        self.rows = list(rows)
        self._model, self._decoding = model, decoding
        penalty = float(decoding.repetition_penalty)
        self._penalty = RepetitionPenaltyLogitsProcessor(penalty) if penalty != 1 else None
        self._cache = DynamicCache(config=model.config)
        # transformers is renaming this argument, one model at a time.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        self._logits: Any = None
        self._tokens = self._mask = self._tensor([[]])
        shared = _shared_prefix(rows) if allows_gaps(model) else []
        if shared:
            self._read([shared])
        self._keep([0] * len(rows))
        self._read([row.prompt[len(shared) :] for row in rows])

    def step(self) -> None:
        """Give each row one more token."""
        for row, token in zip(self.rows, self._choose(), strict=True):
            row.tokens.append(token)
            if token in self._decoding.stop_tokens or len(row.tokens) >= row.max_tokens:
                row.finish()
        alive = [index for index, row in enumerate(self.rows) if not row.result.done()]
        if len(alive) < len(self.rows):
            self.rows = [self.rows[index] for index in alive]
            self._keep(alive)
        if self.rows:
            self._read([row.tokens[-1:] for row in self.rows])

    def absorb(self, other: "Batch") -> None:
        self._drop_empty_columns()
        for mine, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            mine.keys = _stack(mine.keys, theirs.keys, dim=2)
            mine.values = _stack(mine.values, theirs.values, dim=2)
        self._tokens = _stack(self._tokens, other._tokens, dim=1)
        self._mask = _stack(self._mask, other._mask, dim=1)
        self._logits = torch.cat([self._logits, other._logits])
        self.rows += other.rows

    def _read(self, pieces: Sequence[list[int]]) -> None:
        width = max(map(len, pieces))
        tokens = self._tensor([[0] * (width - len(piece)) + piece for piece in pieces])
        mask = self._tensor([[0] * (width - len(piece)) + [1] * len(piece) for piece in pieces])
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        self._mask = torch.cat([self._mask, mask], dim=1)
        self._logits = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
            use_cache=True,
            # A count would slice, and torch then copies the output layer once for every row.
            logits_to_keep=self._tensor([width - 1]),
            **{self._cache_argument: self._cache},
        ).logits[:, -1]

    def _choose(self) -> list[int]:
        logits = self._logits.float()
        if self._penalty:
            # Padding repeats a token that the row has anyway, so that it is not penalised.
            seen = self._tokens.where(self._mask.bool(), self._tokens[:, -1:])
            logits = self._penalty(seen.to(logits.device), logits)
        draws = [Draw(row.seed, len(row.tokens)) for row in self.rows]
        return list(scores(logits, self._decoding, draws).argmax(1).tolist())

    def _keep(self, rows: list[int]) -> None:
        index = self._tensor(rows)
        if self._mask.numel():
            self._cache.reorder_cache(index)
        self._tokens, self._mask = self._tokens[index], self._mask[index]

    def _drop_empty_columns(self) -> None:
        used = self._mask.any(0).nonzero()[:, 0]
        if len(used) == self._mask.shape[1]:
            return
        self._tokens, self._mask = self._tokens[:, used], self._mask[:, used]
        for layer in self._cache.layers:
            columns = used.to(layer.keys.device)
            layer.keys, layer.values = layer.keys[:, :, columns], layer.values[:, :, columns]

    def _tensor(self, values: object) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


def _shared_prefix(rows: Sequence[Row]) -> list[int]:
    """The system prompt and tool schemas, usually. Each row keeps a token of its own."""
    columns = zip(*(row.prompt[:-1] for row in rows), strict=False)
    prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    return prefix if len(rows) > 1 and len(prefix) >= _SHORTEST_SHARED_PREFIX else []


def _stack(upper: Any, lower: Any, dim: int) -> Any:
    """One tensor's rows under the other's, with the shorter padded at the start of `dim`."""
    width = max(upper.shape[dim], lower.shape[dim])
    later_dims = (0, 0) * (upper.dim() - dim - 1)
    return torch.cat([pad(t, (*later_dims, width - t.shape[dim], 0)) for t in (upper, lower)])
