"""How much memory is free, and how much a pass through a model needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from goldgate.replay import bounds

# The rest is for the allocator's waste, and for what the estimates miss.
_USABLE = 0.9
_ALLOCATION_FAILED = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc")
# By a cgroup's controller, which is empty in version 2: its limit, its usage, the prefix of its
# statistics, and the one for mapped files.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "", "file_mapped"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_", "mapped_file"),
}


def usable_bytes(devices: Iterable[Any]) -> int:
    """What a batch may still take on the fullest of the devices."""
    return int(_USABLE * min(map(_free_bytes, devices)))


def is_exhausted(error: Exception) -> bool:
    # Only torch's own CUDA allocator raises a class of its own.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in _ALLOCATION_FAILED)
    )


def activation_bytes(model: Any) -> int:
    """For each token of a pass, in the widest layer. Norms work in float32."""
    config = model.config.get_text_config()
    hidden = getattr(config, "hidden_size", 0)
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    inner = max(inner) if isinstance(inner, list) else inner
    experts = getattr(config, "num_experts_per_tok", None)
    if isinstance(experts, int):
        expert = getattr(config, "moe_intermediate_size", None)
        inner = max(inner, experts * (hidden + (expert if isinstance(expert, int) else inner)))
    return int(4 * inner * model.dtype.itemsize + 8 * hidden * 4)


def logit_bytes(model: Any) -> int:
    """For each row: its logits, and the copies that sorting them and adding noise make."""
    return int(10 * 4 * model.config.get_text_config().vocab_size)


def _free_bytes(device: Any) -> int:
    if device.type == "cuda":
        (free, total), used = torch.cuda.mem_get_info(device), torch.cuda.memory_allocated(device)
        kept_by_torch = torch.cuda.memory_reserved(device) - used
        # What is free may be another worker's.
        return max(0, int(min(free + kept_by_torch, total * bounds.current().gpu_share - used)))
    return max(0, min([psutil.virtual_memory().available, *cgroup_room(Path("/"))]))


def cgroup_room(root: Path) -> Iterator[int]:
    """What is left under each limit on this process. Past one it is killed, with no error."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit, usage, prefix, mapped = _CGROUP_NAMES[controller]
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controller / level
            # A container sees only some levels, and one with no limit says "max".
            with suppress(OSError, ValueError, KeyError):
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The kernel drops cached files to make room, but mapped ones may be the weights.
                cached = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
                yield room + max(0, cached - int(stats[prefix + mapped]))
