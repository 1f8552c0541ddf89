"""Plans attention over shared blocks.

Neighbouring tokens of a pass form a tile. A tile fetches once each block that any of its tokens
reads, and a mask hides the others' blocks from each token. Large tiles fetch a shared prefix less
often, and small ones compute less that is masked, so each pass takes the cheapest size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldgate.replay.engines.transformers.blocks import BLOCK_TOKENS

Ints = NDArray[np.int64]

_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MOST_MASKED = 3
_MOST_PADDED = 1.5
MASK_SPREAD = _MOST_MASKED * _MOST_PADDED
"""For each token, the masks are at most this many times as wide as the longest row."""


class Tiles(NamedTuple):
    """Tiles of about one width, for one call of the attention kernel."""

    tokens: Ints
    """[tile, token], as places in the pass. A short tile repeats its last."""
    blocks: Ints
    """[tile, block]"""
    columns: Ints
    """[tile, block]: the block's place in the rows that have it."""
    is_own: NDArray[np.bool_]
    """[tile, token, block]"""


def plan(table: Ints, rows: Ints, positions: Ints, fetch_cost: int, most: int) -> Iterator[Tiles]:
    """`table` has each row's blocks, and sorting it makes tiles share more. `rows` and `positions`
    have an entry for each token. Fetching a block costs as much as `fetch_cost` tokens that read
    it, and a call fetches `most` blocks, or one tile."""
    reach = positions // BLOCK_TOKENS + 1
    known = _in_common(table, rows, reach)
    size, is_first = _cheapest_cut(known, reach, fetch_cost)
    firsts = np.flatnonzero(is_first)
    lasts = np.append(firsts[1:], len(rows)) - 1
    tokens = np.minimum(firsts[:, None] + np.arange(size), lasts[:, None])

    # Each token adds to its tile the blocks that the token before it did not read.
    added = reach - np.where(is_first, 0, known)
    adder = np.repeat(np.arange(len(rows)), added)
    columns = reach[adder] - 1 - _count_within(added)
    tiles, blocks = (np.cumsum(is_first) - 1)[adder], table[rows[adder], columns]
    _, once = np.unique(tiles * (blocks.max() + 1) + blocks, return_index=True)
    blocks, columns, widths = blocks[once], columns[once], np.bincount(tiles[once])
    starts = np.cumsum(widths) - widths

    for group in _of_like_width(widths, most):
        across = np.arange(widths[group[0]])
        is_real = across < widths[group, None]
        entries = starts[group, None] + across * is_real
        held = table[rows[tokens[group]][:, :, None], columns[entries][:, None]]
        is_own = (held == blocks[entries][:, None]) & is_real[:, None]
        yield Tiles(tokens[group], blocks[entries], columns[entries], is_own)


def _in_common(table: Ints, rows: Ints, reach: Ints) -> Ints:
    """How many of its first blocks each token has in common with the token before it."""
    common = np.append(0, np.minimum(reach[1:], reach[:-1]))
    new = np.flatnonzero(np.diff(rows)) + 1
    is_same = np.logical_and.accumulate(table[rows[new]] == table[rows[new - 1]], axis=1)
    common[new] = np.minimum(common[new], is_same.sum(1))
    return common


def _cheapest_cut(known: Ints, reach: Ints, fetch_cost: int) -> tuple[int, NDArray[np.bool_]]:
    """The size of the tiles, and which tokens begin one."""
    place = _count_within(np.diff(np.flatnonzero(known == 0), append=len(known)))
    fetched = {size: (reach - known * (place % size > 0)).sum() for size in _SIZES}
    allowed = _MOST_MASKED * len(reach) * reach.max()
    sizes = [size for size in _SIZES if fetched[size] * size <= allowed]
    best = min(sizes, key=lambda size: fetched[size] * (fetch_cost + size))
    return best, place % best == 0


def _of_like_width(widths: Ints, most: int) -> Iterator[Ints]:
    left = np.argsort(-widths, kind="stable")
    while len(left):
        widest = widths[left[0]]
        count = min((widths[left] * _MOST_PADDED >= widest).sum(), max(1, most // widest))
        yield left[:count]
        left = left[count:]


def _count_within(lengths: Ints) -> Ints:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
