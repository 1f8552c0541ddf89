"""A batch with no padding, whose rows come and go at any pass and share what they begin with."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from goldgate.replay.engines.transformers import attention
from goldgate.replay.engines.transformers.attention import BLOCK_TOKENS, Blocks, Chain
from goldgate.replay.engines.transformers.network import Network, activation_bytes, logit_bytes
from goldgate.replay.engines.transformers.rows import BatchRow, advance, as_table

# Of the budget. The rest is for a pass: half for its logits, and half for its tokens.
_CACHE_SHARE = 0.8
# So that a batch which has had to shrink also reads less at once.
_TOKENS_PER_ROW = 64
# Not cuDNN's, which makes a new plan for each new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _Pace(NamedTuple):
    tokens_per_pass: int
    fetch_cost: int
    fetch_bytes: int


_CPU = _Pace(tokens_per_pass=512, fetch_cost=8, fetch_bytes=2**23)
_GPU = _Pace(tokens_per_pass=4096, fetch_cost=48, fetch_bytes=2**29)


class _Piece(NamedTuple):
    """The tokens that a row reads in a pass."""

    row: BatchRow
    chain: Chain
    start: int
    end: int


class PagedBatch:
    def __init__(self, network: Network) -> None:
        self._network, model = network, network.model
        model.set_attn_implementation(attention.IMPLEMENTATION)
        self._pace = _GPU if model.device.type == "cuda" else _CPU
        self._token_bytes = activation_bytes(model)
        self._row_bytes = logit_bytes(model)
        self._pool, self._blocks = attention.Pool(model), Blocks()
        self._chains: dict[BatchRow, Chain] = {}

    @property
    def rows(self) -> list[BatchRow]:
        return list(self._chains)

    @property
    def bytes_held(self) -> int:
        return len(self._pool) * self._pool.block_bytes

    def step(self, waiting: deque[BatchRow], budget: int, most_rows: int) -> None:
        self._drop_finished()
        ceiling = max(len(self._pool), int(budget * _CACHE_SHARE) // self._pool.block_bytes)
        spare = max(0, budget - ceiling * self._pool.block_bytes) // 2
        self._make_room(waiting, ceiling)
        pieces = list(self._schedule(waiting, ceiling, spare, most_rows))
        if self._blocks.count > len(self._pool):
            self._pool.grow(min(ceiling, max(self._blocks.count, len(self._pool) * 5 // 4)))
        if pieces:
            self._read(pieces, min(self._pace.fetch_bytes, spare // 2))
        self._drop_finished()

    def _drop_finished(self) -> None:
        for row in [row for row in self._chains if row.result.done()]:
            self._blocks.release(self._chains.pop(row))

    def _make_room(self, waiting: deque[BatchRow], ceiling: int) -> None:
        """For each row's next token. The youngest rows wait again if need be."""
        chains = self._chains.values()
        while self._blocks.in_use + sum(chain.blocks_lacking for chain in chains) > ceiling:
            if len(chains) == 1:
                raise MemoryError
            row, chain = self._chains.popitem()
            self._blocks.release(chain)
            waiting.appendleft(row)
        for chain in chains:
            self._blocks.extend(chain, ceiling)

    def _schedule(
        self, waiting: deque[BatchRow], ceiling: int, spare: int, most_rows: int
    ) -> Iterator[_Piece]:
        """Older rows come first, so only the youngest can be partway through its prompt."""
        most_tokens = min(self._pace.tokens_per_pass, most_rows * _TOKENS_PER_ROW)
        most_tokens += len(self._chains)
        most_rows = min(most_rows, max(1, spare // self._row_bytes))
        running, tokens, longest = deque(self._chains), 0, 0
        while running or (waiting and len(self._chains) < most_rows):
            row = (running or waiting)[0]
            longest = max(longest, len(row.text))
            token_bytes = self._token_bytes + self._pool.mask_bytes * longest
            left = min(most_tokens, spare // token_bytes) - tokens
            if not running and self._chains and left <= 0:
                return
            if running:
                running.popleft()
            elif self._admit(row, ceiling):
                waiting.popleft()
                self._make_room(waiting, ceiling)
            else:
                return
            chain = self._chains[row]
            piece = _Piece(row, chain, chain.read, min(len(row.text), chain.read + max(1, left)))
            self._blocks.mark_read(chain, piece.end)
            tokens += piece.end - piece.start
            yield piece

    def _admit(self, row: BatchRow, ceiling: int) -> bool:
        chain = Chain(row.adapter, row.text)
        self._blocks.share(chain)
        # With a block to spare for each row, or the newcomer would soon be sent back.
        needed = self._blocks.in_use + chain.blocks_lacking + len(self._chains)
        if self._chains and needed > ceiling:
            self._blocks.release(chain)
            return False
        self._chains[row] = chain
        return True

    def _read(self, pieces: list[_Piece], fetch_bytes: int) -> None:
        pieces.sort(key=lambda piece: (piece.row.adapter or "", piece.chain.blocks))
        lengths = [piece.end - piece.start for piece in pieces]
        table = as_table([piece.chain.blocks for piece in pieces], [-1] * len(pieces))
        rows = np.repeat(np.arange(len(pieces)), lengths)
        positions = np.concatenate([np.arange(piece.start, piece.end) for piece in pieces])
        slots = table[rows, positions // BLOCK_TOKENS] * BLOCK_TOKENS + positions % BLOCK_TOKENS
        most = fetch_bytes // self._pool.layer_block_bytes
        # Prompts want larger tiles than replies do.
        is_reply = np.repeat(np.equal(lengths, 1), lengths)
        calls = [
            call._replace(tokens=kind[call.tokens])
            for kind in (np.flatnonzero(is_reply), np.flatnonzero(~is_reply))
            if len(kind)
            for call in attention.plan(
                table, rows[kind], positions[kind], self._pace.fetch_cost, most
            )
        ]
        ready = {
            piece.row: end - 1
            for piece, end in zip(pieces, accumulate(lengths), strict=True)
            if piece.end == len(piece.row.text)
        }
        tokens = np.concatenate([piece.row.text[piece.start : piece.end] for piece in pieces])
        model = self._network.spread(_stretches(pieces))
        with sdpa_kernel(_KERNELS):
            logits = model(
                input_ids=torch.from_numpy(tokens[None]).to(model.device),
                position_ids=torch.from_numpy(positions[None]).to(model.device),
                use_cache=False,
                logits_to_keep=list(ready.values()),
                goldgate_pass=attention.Pass(self._pool, slots, positions, calls),
            ).logits[0]
        advance(list(ready), logits)


def _stretches(pieces: Sequence[_Piece]) -> dict[str | None, slice]:
    stretches, start = {}, 0
    for adapter, own in groupby(pieces, key=lambda piece: piece.row.adapter):
        end = start + sum(piece.end - piece.start for piece in own)
        stretches[adapter], start = slice(start, end), end
    return stretches
