"""Keys and values in blocks, and the attention that transformers calls to read them."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

# Which blocks of the cache hold which text. Rows that begin alike hold the same blocks.

BLOCK_TOKENS = 16


class Chain:
    """One row's blocks. A full block's name covers the adapter and all the text up to its end."""

    def __init__(self, adapter: str | None, text: "array[int]") -> None:
        self.text = text
        self.blocks = array("q")
        self.read = 0
        """How many tokens are in the blocks."""
        self._names = [repr(adapter).encode()]

    @property
    def blocks_lacking(self) -> int:
        return -(-len(self.text) // BLOCK_TOKENS) - len(self.blocks)

    def name(self, index: int) -> bytes:
        while len(self._names) <= index + 1:
            end = len(self._names) * BLOCK_TOKENS
            content = self._names[-1] + self.text[end - BLOCK_TOKENS : end].tobytes()
            self._names.append(hashlib.blake2b(content, digest_size=16).digest())
        return self._names[index + 1]


class Blocks:
    def __init__(self) -> None:
        self.count = 0
        """How many blocks have ever been given out. They are numbered from 0."""
        self._users: Counter[int] = Counter()
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}
        self._blank: list[int] = []
        # Kept for a trajectory's next step and a case's next trial. The oldest come first.
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def in_use(self) -> int:
        return len(self._users)

    def share(self, chain: Chain) -> None:
        """Start a chain with what is known of its text, short of the token that gives logits."""
        for index in range((len(chain.text) - 1) // BLOCK_TOKENS):
            block = self._by_name.get(chain.name(index))
            if block is None:
                break
            self._hold(chain, block)
            chain.read += BLOCK_TOKENS

    def extend(self, chain: Chain, ceiling: int) -> None:
        """Give a chain blocks for all its text. They must fit under the ceiling."""
        for _ in range(chain.blocks_lacking):
            if self._blank:
                block = self._blank.pop()
            elif self._idle and self.count >= min(ceiling, 2 * self.in_use):
                block, _ = self._idle.popitem(last=False)
                del self._by_name[self._names.pop(block)]
            else:
                block, self.count = self.count, self.count + 1
            self._hold(chain, block)

    def mark_read(self, chain: Chain, end: int) -> None:
        """Others may share these tokens at once, as a pass writes all keys before it reads any."""
        for index in range(chain.read // BLOCK_TOKENS, end // BLOCK_TOKENS):
            name, block = chain.name(index), chain.blocks[index]
            if self._by_name.setdefault(name, block) == block:
                self._names[block] = name
        chain.read = end

    def release(self, chain: Chain) -> None:
        # A block is useless without those before it, so the last must be the first to go.
        for block in reversed(chain.blocks):
            self._users[block] -= 1
            if not self._users[block]:
                del self._users[block]
                if block in self._names:
                    self._idle[block] = None
                else:
                    self._blank.append(block)

    def _hold(self, chain: Chain, block: int) -> None:
        self._idle.pop(block, None)
        self._users[block] += 1
        chain.blocks.append(block)


# Plans attention over shared blocks.
#
# Neighbouring tokens of a pass form a tile. A tile fetches once each block that any of its tokens
# reads, and a mask hides the others' blocks from each token. Large tiles fetch a shared prefix less
# often, and small ones compute less that is masked, so each pass takes the cheapest size.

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


IMPLEMENTATION = "goldgate"
# In these, tokens meet only in plain causal attention, and are placed only by `position_ids`.
# A test compares each with a plain pass.
ARCHITECTURES = frozenset(
    {
        *("cohere", "cohere2", "gemma", "gemma3", "gemma3_text", "glm4", "granite", "llama"),
        *("ministral", "mistral", "mixtral", "olmo2", "olmo3", "phi", "phi3", "qwen2", "qwen3"),
        *("qwen3_moe", "smollm3", "starcoder2"),
    }
)


class Pool:
    """For each layer, a tensor of [block, token, key or value, head, channel]."""

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        heads = config.num_attention_heads
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        channels = getattr(config, "head_dim", None) or config.hidden_size // heads
        shape = (0, BLOCK_TOKENS, 2, kv_heads, channels)
        devices = [next(layer.parameters()).device for layer in model.get_decoder().layers]
        self.layers = [torch.zeros(shape, dtype=model.dtype, device=each) for each in devices]
        self.layer_block_bytes: int = BLOCK_TOKENS * 2 * kv_heads * channels * model.dtype.itemsize
        self.block_bytes: int = self.layer_block_bytes * max(Counter(devices).values())
        """On the device with the most layers."""
        masks = (2 if getattr(config, "sliding_window", None) else 1) * heads // kv_heads
        self.mask_bytes = int(MASK_SPREAD * ((masks + 1) * model.dtype.itemsize + 2))
        """For each token of a pass, and each token of its longest row."""

    def __len__(self) -> int:
        return len(self.layers[-1])

    def grow(self, blocks: int) -> None:
        for index, old in enumerate(self.layers):
            # A mask does not hide NaN, so unwritten places must hold numbers.
            self.layers[index] = old.new_zeros((blocks, *old.shape[1:]))
            self.layers[index][: len(old)] = old


class Pass:
    """One pass's attention. What its layers have in common is made once on each device."""

    def __init__(self, pool: Pool, slots: Ints, positions: Ints, calls: Sequence[Tiles]) -> None:
        self._pool, self._slots, self._positions, self._calls = pool, slots, positions, calls
        self._made: dict[tuple[Any, int | None], tuple[Any, list[tuple[Any, Any, Any]]]] = {}

    def attend(
        self, layer: int, query: Any, key: Any, value: Any, scale: float | None, window: int | None
    ) -> Any:
        """Takes [token, head, channel], and gives the same."""
        cache = self._pool.layers[layer]
        if (cache.device, window) not in self._made:
            calls = [self._arguments(tiles, cache, query.shape[1], window) for tiles in self._calls]
            self._made[cache.device, window] = torch.from_numpy(self._slots).to(cache.device), calls
        slots, calls = self._made[cache.device, window]
        cache.flatten(0, 1).index_copy_(0, slots, torch.stack([key, value], 1))
        *_, kv_heads, channels = cache.shape
        queries = query.reshape(-1, channels)
        output = torch.empty_like(queries)
        for places, blocks, mask in calls:
            fetched = cache.index_select(0, blocks).view(len(mask), -1, 2, kv_heads, channels)
            keys, values = fetched.permute(2, 0, 3, 1, 4).unbind()
            asking = queries.index_select(0, places).view(len(mask), kv_heads, -1, channels)
            answers = scaled_dot_product_attention(asking, keys, values, mask, scale=scale)
            output.index_copy_(0, places, answers.reshape(-1, channels))
            del fetched, keys, values
        return output.view(query.shape)

    def _arguments(
        self, tiles: Tiles, cache: Any, heads: int, window: int | None
    ) -> tuple[Any, Any, Any]:
        """The heads that share keys count as more tokens, as fused kernels take no mask with
        grouped heads."""
        device, kv_heads = cache.device, cache.shape[3]
        tokens, blocks, columns, is_own, positions = (
            torch.from_numpy(each).to(device) for each in (*tiles, self._positions[tiles.tokens])
        )
        head = torch.arange(heads, device=device).view(kv_heads, 1, -1)
        places = tokens[:, None, :, None] * heads + head
        asking = positions[:, :, None, None]
        keyed = columns[:, None, :, None] * BLOCK_TOKENS + torch.arange(BLOCK_TOKENS, device=device)
        is_seen = is_own[..., None] & (keyed <= asking)
        if window:
            is_seen &= keyed > asking - window
        mask = cache.new_full(is_seen.shape, -torch.inf).masked_fill_(is_seen, 0).flatten(2)
        mask = mask[:, :, None].expand(-1, -1, heads // kv_heads, -1).flatten(1, 2).contiguous()
        return places.flatten(), blocks.flatten(), mask[:, None]


def _attention(
    module: Any, query: Any, key: Any, value: Any, *_: Any, goldgate_pass: Pass, **settings: Any
) -> tuple[Any, None]:
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    scale, window = settings.get("scaling"), settings.get("sliding_window")
    return goldgate_pass.attend(module.layer_idx, query, key, value, scale, window)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
