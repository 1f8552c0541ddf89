"""Picks tokens so that two models which are given one seed agree as often as they can.

A token's score is its logit plus Gumbel noise, and the best score wins, which is an exact draw
from the softmax. The noise depends only on the seed, the position in the reply and the token.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper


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


def scores(logits: Any, decoding: Decoding, draws: Sequence[Draw]) -> Any:
    """The token with the highest score in a row is that row's sample."""
    if decoding.is_greedy:
        return logits
    logits = logits.float() / decoding.temperature
    # In vLLM's order.
    if decoding.min_p > 0:
        logits = MinPLogitsWarper(decoding.min_p)(None, logits)
    if decoding.top_k > 0:
        logits = TopKLogitsWarper(decoding.top_k)(None, logits)
    if decoding.top_p < 1:
        logits = TopPLogitsWarper(decoding.top_p)(None, logits)
    return logits.sub_(exponentials(draws, logits.shape[1], logits.device).log_())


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
