"""Keys and values in blocks, and the attention that transformers calls to read them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from goldgate.replay.engines.transformers.blocks import BLOCK_TOKENS
from goldgate.replay.engines.transformers.tiles import MASK_SPREAD, Ints, Tiles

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
