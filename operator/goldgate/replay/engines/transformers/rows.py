"""A request in a batch, and how it gets its next token."""

import hashlib
from array import array
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

# Picks tokens so that two models which are given one seed agree as often as they can.
#
# A token's score is its logit plus Gumbel noise, and the best score wins, which is an exact draw
# from the softmax. The noise depends only on the seed, the position in the reply and the token.


class Decoding(NamedTuple):
    stop_tokens: frozenset[int] = frozenset()
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-5


class Draw(NamedTuple):
    seed: int
    position: int


def scores(logits: Any, draws: Sequence[Draw]) -> Any:
    """The token with the highest score in a row is that row's sample."""
    return exponentials(draws, logits.shape[1], logits.device).log_().neg_().add_(logits)


def warped(logits: Any, decoding: Decoding) -> Any:
    """The logits that a token is drawn by, unless decoding is greedy."""
    logits = logits.float() / decoding.temperature
    # In vLLM's order.
    if decoding.min_p > 0:
        logits = MinPLogitsWarper(decoding.min_p)(None, logits)
    if decoding.top_k > 0:
        logits = TopKLogitsWarper(decoding.top_k)(None, logits)
    if decoding.top_p < 1:
        logits = TopPLogitsWarper(decoding.top_p)(None, logits)
    return logits


def exponentials(draws: Sequence[Draw], vocabulary: int, device: Any) -> Any:
    """Exponential noise, with a row for each draw and a column for each token.

    This is multiply-shift hashing: a random word for the token times an odd one for the draw,
    modulo 2**64. A rare token wins when its noise is near 0, where floats keep all 63 bits.
    """
    factors = torch.tensor([[_factor(draw)] for draw in draws], device=device)
    uniform = (factors * _words(vocabulary, device)).float().abs_().mul_(-(2.0**-63))
    return uniform.clamp_(2.0**-24 - 1, -(2.0**-64)).log1p_().neg_()


def _factor(draw: Draw) -> int:
    digest = hashlib.blake2b(b"%d %d" % draw, digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) | 1


@cache
def _words(vocabulary: int, device: Any) -> Any:
    """A token has the same word in a vocabulary of any size."""
    stream = bytearray(hashlib.shake_128(b"goldgate").digest(8 * vocabulary))
    return torch.frombuffer(stream, dtype=torch.int64).to(device)


class BatchRow:
    """Holds all that its reply depends on, so it can leave a batch and go on in another."""

    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        adapter: str | None,
        decoding: Decoding,
        seed: int,
        rivals: int = 0,
    ) -> None:
        """`rivals` is how many of the likeliest tokens to note, beside each one that is drawn."""
        self.prompt, self.max_tokens = prompt, max_tokens
        self.adapter, self.decoding, self.seed = adapter, decoding, seed
        self.text = array("q", prompt)
        """The prompt, and the reply so far."""
        self.rivals = rivals
        self.choices: list[dict[int, float]] = []
        """Their probabilities, at each place of the reply. Empty if it is greedy."""
        self.result: Future[list[int]] = Future()

    @property
    def written(self) -> int:
        return len(self.text) - len(self.prompt)

    def add(self, token: int) -> None:
        self.text.append(token)
        if token in self.decoding.stop_tokens or self.written >= self.max_tokens:
            self.finish()

    def finish(self, error: Exception | None = None) -> None:
        # It may be cancelled at any moment from the event loop's thread.
        with suppress(InvalidStateError):
            if error:
                self.result.set_exception(error)
            else:
                self.result.set_result(self.text[len(self.prompt) :].tolist())


class Batch(Protocol):
    @property
    def rows(self) -> list[BatchRow]: ...

    @property
    def bytes_held(self) -> int: ...

    def step(self, waiting: deque[BatchRow], budget: int, most_rows: int) -> None:
        """Take in the waiting rows that fit in `budget` bytes, and make one pass.

        After an error the batch is useless, and each row is in `rows` or in `waiting`.
        """


def advance(rows: Sequence[BatchRow], logits: Any) -> None:
    """Give each row one more token."""
    for decoding in {row.decoding for row in rows}:
        places = [place for place, row in enumerate(rows) if row.decoding == decoding]
        alike = [rows[place] for place in places]
        own = logits if len(alike) == len(rows) else logits[places]
        for row, token in zip(alike, _choose(alike, own.float(), decoding), strict=True):
            row.add(token)


def _choose(rows: Sequence[BatchRow], logits: Any, decoding: Decoding) -> list[int]:
    if decoding.repetition_penalty != 1:
        # Padding repeats a token that the row has anyway, so that it is not penalised.
        seen = as_table([row.text for row in rows], [row.text[0] for row in rows])
        penalise = RepetitionPenaltyLogitsProcessor(float(decoding.repetition_penalty))
        logits = penalise(torch.from_numpy(seen).to(logits.device), logits)
    if decoding.is_greedy:
        return _best(logits)
    logits = warped(logits, decoding)
    tokens = _best(scores(logits, [Draw(row.seed, row.written) for row in rows]))
    noted = torch.tensor(tokens, device=logits.device)[:, None]
    if rivals := min(max(row.rivals for row in rows), logits.shape[1]):
        noted = torch.cat([noted, logits.topk(rivals).indices], dim=1)
    chances = logits.softmax(1).gather(1, noted)
    for row, own, shares in zip(rows, noted.tolist(), chances.tolist(), strict=True):
        row.choices.append(dict(zip(own[: row.rivals + 1], shares, strict=False)))
    return tokens


def _best(scores: Any) -> list[int]:
    best = scores.max(1)
    tokens: list[int] = best.indices.where(best.values.isfinite(), -1).tolist()
    if -1 in tokens:
        raise FloatingPointError("its output is not finite, as when float16 overflows")
    return tokens


def as_table(lines: Sequence["array[int]"], padding: Sequence[int]) -> NDArray[np.int64]:
    table = np.empty((len(lines), max(map(len, lines))), np.int64)
    for cells, line, filler in zip(table, lines, padding, strict=True):
        cells[: len(line)], cells[len(line) :] = line, filler
    return table
