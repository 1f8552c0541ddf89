"""A folder of weights as the checks see it, and the simplest kind: one on this machine."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.weights.cache import check_path
from goldgate.replay.weights.digest import digest_with, hash_file, is_model_file

_LARGEST_HEADER = 100_000_000


class Folder:
    """`uri` is the pinned name of the files, which lie at `path`."""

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
        return hash_file(self.file(name))

    def digest(self) -> str:
        return digest_with(self.hash, self.names)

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
        return {key: tensor["shape"] for key, tensor in self.header(name).items()}

    def header(self, name: str) -> dict[str, dict[str, Any]]:
        """The tensors in a safetensors file, each with `shape` and its `span` of bytes."""
        path = self.file(name)
        try:
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                if length > _LARGEST_HEADER:
                    raise ValueError("no header")
                entries = json.loads(file.read(length))
            tensors = {
                key: {
                    "shape": list(e["shape"]),
                    "span": [8 + length + n for n in e["data_offsets"]],
                }
                for key, e in entries.items()
                if key != "__metadata__"
            }
            size = max((tensor["span"][1] for tensor in tensors.values()), default=8 + length)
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
