"""Which files make up a model, and the digest of them. docs/weights.md gives the definition."""

import hashlib
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

# Any change to these files or to the listing changes digests, and so needs a new version.
VERSION = "goldgate-digest-v1"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MODEL_CONFIG = "config.json"
SHARD_INDEX = "model.safetensors.index.json"
SETTINGS_FILES = (
    ADAPTER_CONFIG,
    MODEL_CONFIG,
    SHARD_INDEX,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "hf_quant_config.json",
    "merges.txt",
    "params.json",
    "preprocessor_config.json",
    "processor_config.json",
    "quantize_config.json",
    "special_tokens_map.json",
    "spiece.model",
    "tekken.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
    "vocab.txt",
)
_TENSOR_FILE = re.compile(r"\w[\w.-]*\.safetensors", re.ASCII)


def is_model_file(name: str) -> bool:
    return name in SETTINGS_FILES or bool(_TENSOR_FILE.fullmatch(name))


def combine(hashes: Mapping[str, str]) -> str:
    """The digest of a folder, from the SHA-256 of each of its model files."""
    listing = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    return hashlib.sha256(f"{VERSION}\n{listing}".encode()).hexdigest()


def digest_with(hash_of: Callable[[str], str], names: Iterable[str]) -> str:
    names = list(names)
    with ThreadPoolExecutor(8) as pool:
        return combine(dict(zip(names, pool.map(hash_of, names), strict=True)))


def digest_folder(folder: Path) -> str:
    names = [path.name for path in folder.iterdir() if is_model_file(path.name)]
    return digest_with(lambda name: hash_file(folder / name), names)


def hash_file(path: Path) -> str:
    """Remembered while the file is untouched, as both sides usually share a large base."""
    stat = path.stat()
    # Timestamps are coarse: a file that was just written could change again unnoticed.
    read = _hash_version if time.time() - stat.st_ctime > 2 else _hash_version.__wrapped__
    return read(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=1024)
def _hash_version(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
