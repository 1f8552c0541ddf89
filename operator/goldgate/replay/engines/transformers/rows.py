"""A request in a batch, and how it gets its next token."""

from array import array
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import RepetitionPenaltyLogitsProcessor

from goldgate.replay.engines.transformers.sampler import Decoding, Draw, scores


class BatchRow:
    """Holds all that its reply depends on, so it can leave a batch and go on in another."""

    def __init__(
        self, prompt: list[int], max_tokens: int, adapter: str | None, decoding: Decoding, seed: int
    ) -> None:
        self.prompt, self.max_tokens = prompt, max_tokens
        self.adapter, self.decoding, self.seed = adapter, decoding, seed
        self.text = array("q", prompt)
        """The prompt, and the reply so far."""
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
    best = scores(logits, decoding, [Draw(row.seed, row.written) for row in rows]).max(1)
    tokens: list[int] = best.indices.where(best.values.isfinite(), -1).tolist()
    if -1 in tokens:
        raise FloatingPointError("its output is not finite, as when float16 overflows")
    return tokens


def as_table(lines: Sequence["array[int]"], padding: Sequence[int]) -> NDArray[np.int64]:
    table = np.empty((len(lines), max(map(len, lines))), np.int64)
    for cells, line, filler in zip(table, lines, padding, strict=True):
        cells[: len(line)], cells[len(line) :] = line, filler
    return table
