"""A folder of weights, its digest, and the cache of downloaded ones."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds

# Which files make up a model, and the digest of them. docs/engines.md gives the definition.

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


def digest_folder(path: Path) -> str:
    return Folder(str(path), path, (entry.name for entry in path.iterdir())).digest()


def digest_of_hashes(hashes: Mapping[str, str]) -> str:
    """The SHA-256 of a listing that gives the SHA-256 of each model file."""
    listing = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    return hashlib.sha256(f"{VERSION}\n{listing}".encode()).hexdigest()


def _hash_file(path: Path) -> str:
    """A file's SHA-256, remembered while it is untouched, as sides often share a large base."""
    stat = path.stat()
    # Timestamps are coarse: a file that was just written could change again unnoticed.
    read = _hash_version if time.time() - stat.st_ctime > 2 else _hash_version.__wrapped__
    return read(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=1024)
def _hash_version(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Downloaded weights: a folder for each, pruned by last use, and closed to a rollout's paths.

_GIGABYTES = 200
_FREE_SHARE = 0.2
# A job's driver downloads what its workers load a little later.
_SPARED_SECONDS = 3600
_UNUSED_SECONDS = 30 * 86_400

_in_use: dict[Path, int] = {}


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def cache_root() -> Path:
    return Path(os.environ.get("GOLDGATE_CACHE_DIR") or _home() / "goldgate") / "weights"


def check_path(path: Path) -> None:
    """In a job, a path must not lead to what was downloaded for someone else."""
    if bounds.current().tenant is None:
        return
    from huggingface_hub import constants

    real = path.resolve()
    closed = (cache_root(), Path(constants.HF_HUB_CACHE), Path("/proc"))
    if any(real.is_relative_to(each.resolve()) for each in closed):
        raise Problem(
            Reason.URL_NOT_ALLOWED,
            f"{path} is in the workers' own caches or processes, which teams share. Name the"
            " weights by their hf://, s3://, gs:// or https:// URI.",
        )


def use(entry: Path) -> None:
    """Mark an entry of the cache as used, so that it is not pruned while this process lives."""
    if entry.parent != cache_root():
        return
    # A cache that cannot be written to is not pruned either.
    with suppress(OSError):
        if entry not in _in_use:
            _in_use[entry] = os.open(entry, os.O_RDONLY)
            fcntl.flock(_in_use[entry], fcntl.LOCK_SH)
        os.utime(entry)


def make_room(root: Path, incoming: int) -> None:
    """Prune the cache to GOLDGATE_CACHE_GIGABYTES, and until a fifth of the disk is free."""
    if root != cache_root() or not root.is_dir():
        return
    entries = []
    for entry in root.iterdir():
        # Another job may be pruning too.
        with suppress(OSError):
            entries.append((entry.stat().st_mtime, size_of(entry), entry))
    disk = shutil.disk_usage(root)
    budget = float(os.environ.get("GOLDGATE_CACHE_GIGABYTES") or _GIGABYTES) * 1e9
    held = sum(size for _, size, _ in entries)
    excess = incoming + max(held - budget, disk.total * _FREE_SHARE - disk.free)
    for used, size, entry in sorted(entries):
        idle = time.time() - used
        if idle > (_SPARED_SECONDS if excess > 0 else _UNUSED_SECONDS) and _remove(entry):
            excess -= size


def size_of(entry: Path) -> int:
    return sum(file.lstat().st_size for file in entry.rglob("*"))


def _remove(entry: Path) -> bool:
    try:
        descriptor = os.open(entry, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Under another name first, so that nobody takes half a folder for a whole one.
        shutil.rmtree(entry.rename(entry.with_name(f".pruned-{entry.name[-64:]}")))
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True


_LARGEST_HEADER = 100_000_000


class Tensor(NamedTuple):
    shape: list[int]
    start: int
    end: int


class Folder:
    """The files of a model, which lie at `path`. `uri` is their pinned name."""

    def __init__(self, uri: str, path: Path, listing: Iterable[str]) -> None:
        self.uri = uri
        self.listing = sorted(listing)
        self.names = [name for name in self.listing if is_model_file(name)]
        self._path = path

    def download(self) -> Path:
        """A directory on this machine that holds every model file."""
        return self._path

    def file(self, name: str) -> Path:
        return self._path / name

    def hash(self, name: str) -> str:
        return _hash_file(self.file(name))

    def digest(self) -> str:
        with ThreadPoolExecutor(8) as pool:
            hashes = pool.map(self.hash, self.names)
            return digest_of_hashes(dict(zip(self.names, hashes, strict=True)))

    def settings(self, name: str) -> dict[str, Any]:
        try:
            # Not by way of bytes, or this would accept a BOM that the model's loader will not.
            settings = json.loads(self.file(name).read_text(encoding="utf-8"))
        except ValueError as error:
            raise self.damaged(name, f"is not JSON in UTF-8 ({error})") from error
        if not isinstance(settings, dict):
            raise self.damaged(name, "is not a JSON object")
        return settings

    def shapes(self, name: str) -> dict[str, list[int]]:
        return {key: tensor.shape for key, tensor in self.header(name).items()}

    def header(self, name: str) -> dict[str, Tensor]:
        """The tensors in a safetensors file, by name."""
        path = self.file(name)
        try:
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                if length > _LARGEST_HEADER:
                    raise ValueError("no header")
                entries = json.loads(file.read(length))
            tensors = {
                key: Tensor(list(e["shape"]), *(8 + length + n for n in e["data_offsets"]))
                for key, e in entries.items()
                if key != "__metadata__"
            }
            size = max((tensor.end for tensor in tensors.values()), default=8 + length)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.damaged(name, "is not safetensors; it may be a Git LFS pointer") from error
        if size != path.stat().st_size:
            raise self.damaged(name, f"has {path.stat().st_size} bytes, and should have {size}")
        return tensors

    def damaged(self, name: str, fault: str) -> Problem:
        return Problem(
            Reason.INVALID_MODEL, f"{name} in {self.uri} {fault}. Save or upload it again."
        )


def local_folder(uri: str) -> Folder:
    # Symbolic links stay as they are: the serving pod mounts the path, not what it points to.
    path = Path(os.path.normpath(Path(uri.removeprefix("file://")).expanduser().absolute()))
    check_path(path)
    if not path.is_dir():
        raise Problem(
            Reason.WEIGHTS_NOT_FOUND,
            f"{path} is not a folder on the machine that replays. Mount it there, or for a "
            "model on the Hub write hf://org/repo.",
        )
    folder = Folder(str(path), path, (entry.name for entry in path.iterdir()))
    for name in folder.names:
        check_path(path / name)
    return folder


@contextmanager
def staging(parent: Path, prefix: str = ".goldgate-partial-") -> Iterator[Path]:
    """An empty directory that can be renamed within `parent`, and is removed if it is not."""
    parent.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        # The serving container may run as another user.
        path.chmod(0o755)
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
