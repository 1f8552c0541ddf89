"""Weights on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import Any, TypeVar

from huggingface_hub import HfApi, constants, errors

from goldgate.api.meta import digest_of
from goldgate.api.models import HubPlace, hub_place
from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds
from goldgate.replay.remote import Throttle
from goldgate.replay.weights.checks import tensor_files
from goldgate.replay.weights.folders import (
    Folder,
    cache_root,
    is_model_file,
    make_room,
    size_of,
    use,
)

T = TypeVar("T")

_COMMIT = re.compile(r"[0-9a-f]{40}")
_KEYS = ("HF_TOKEN", "HF_ENDPOINT")


def hub_folder(uri: str, credentials: Mapping[str, str], cache: Path | None) -> Folder:
    """The Hub is asked first, which proves access. A commit can do without it, once cached."""
    try:
        return HubFolder(uri, credentials, cache)
    except Problem as problem:
        # Naming a Hub that is away must not open what others have cached.
        may_use_cache = constants.HF_HUB_OFFLINE or _is_own_hub(credentials)
        if problem.reason != Reason.WEIGHTS_UNREACHABLE or not may_use_cache:
            raise
        place = hub_place(uri)
        own = _own_cache(place, credentials)
        folder = (own and _cached_folder(place, own)) or _cached_folder(place, _seeded())
        if folder is None:
            raise Problem(
                problem.reason,
                f"{problem.message} To do without the Hub, name a full commit, and cache all its "
                "model files with `hf download`.",
            ) from problem
        return folder


def _is_own_hub(credentials: Mapping[str, str]) -> bool:
    return credentials.get("HF_ENDPOINT") in (None, os.environ.get("HF_ENDPOINT"))


def _seeded() -> Path:
    return Path(constants.HF_HUB_CACHE)


def _own_cache(place: HubPlace, credentials: Mapping[str, str]) -> Path | None:
    """A job's cache for one commit. What a team's own token or Hub gave is that team's alone."""
    if (tenant := bounds.current().tenant) is None:
        return None
    is_private = any(credentials.get(key) not in (None, os.environ.get(key)) for key in _KEYS)
    scope = [tenant, credentials.get("HF_ENDPOINT")] if is_private else None
    return cache_root() / digest_of([scope, place.repo, place.revision])


def _cached_folder(place: HubPlace, cache: Path) -> Folder | None:
    root = cache / f"models--{place.repo.replace('/', '--')}"
    commit = place.revision or "main"
    if constants.HF_HUB_OFFLINE and not _COMMIT.fullmatch(commit):
        # A branch may have moved since, so only those who chose to be offline get the old one.
        refs = {str(ref.relative_to(root / "refs")): ref for ref in root.glob("refs/**/*")}
        with suppress(KeyError, OSError):
            commit = refs[commit].read_text(encoding="utf-8").strip()
    path = root / "snapshots" / commit / place.folder.lstrip("/")
    if not _COMMIT.fullmatch(commit) or not path.is_dir():
        return None
    present = [entry.name for entry in path.iterdir() if entry.exists()]
    folder = Folder(place._replace(revision=commit).uri, path, present)
    needed = tensor_files(folder)
    # A part of the files would have another digest. Newer clients record what the commit holds.
    with suppress(OSError, ValueError, LookupError, TypeError):
        for name in json.loads((root / "trees" / f"{commit}.json").read_bytes())["files"]:
            parent, _, file = name.rpartition("/")
            if parent == place.folder and is_model_file(file):
                needed.append(file)
    use(cache)
    return folder if set(needed) <= set(present) else None


class HubFolder(Folder):
    """Downloads on demand. The Hub knows the hashes of large files, so a driver without a GPU
    pins and checks a model of any size from its metadata; whoever loads it hashes the bytes."""

    def __init__(self, uri: str, credentials: Mapping[str, str], cache: Path | None) -> None:
        token = credentials.get("HF_TOKEN", "").strip() or None
        if token and not (token.isascii() and token.isprintable()):
            raise Problem(Reason.UNAUTHORIZED, "HF_TOKEN is not one line of ASCII. Set it again.")
        endpoint = credentials.get("HF_ENDPOINT")
        # With no token the client sends this machine's own, which is only for its own Hub.
        is_own_hub = _is_own_hub(credentials)
        self._api = HfApi(endpoint=endpoint, token=token or (None if is_own_hub else False))
        place = hub_place(uri)
        with _explained(uri):
            info = _patiently(
                self._api.model_info,
                place.repo,
                revision=place.revision,
                files_metadata=True,
                timeout=60,
            )
        self._place = place._replace(revision=info.sha)
        self._prefix = f"{place.folder}/" if place.folder else ""
        self._hashes = {
            file.rfilename.removeprefix(self._prefix): file.lfs.sha256 if file.lfs else None
            for file in info.siblings or ()
            if file.rfilename.startswith(self._prefix)
        }
        super().__init__(self._place.uri, Path(), self._hashes)
        # A repository that was moved answers under its old name too.
        if info.id.casefold() != place.repo.casefold():
            bounds.current().check_url(place._replace(repo=info.id).uri)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        self._size = sum(sizes[self._prefix + name] for name in self.names)
        seeded = _cached_folder(self._place, _seeded()) if is_own_hub else None
        is_seeded = seeded is not None and seeded.names == self.names
        self._cache = cache or (None if is_seeded else _own_cache(self._place, credentials))

    def download(self) -> Path:
        if self._cache:
            make_room(self._cache.parent, max(self._size - size_of(self._cache), 0))
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.file, self.names))[-1].parent

    def file(self, name: str) -> Path:
        with _explained(self.uri):
            if self._cache:
                self._cache.mkdir(parents=True, exist_ok=True)
                use(self._cache)
            return Path(
                _patiently(self._api.hf_hub_download, **self._address(name), cache_dir=self._cache)
            )

    def hash(self, name: str) -> str:
        return self._hashes[name] or super().hash(name)

    def shapes(self, name: str) -> dict[str, list[int]]:
        if not self._hashes[name]:
            return super().shapes(name)
        with _explained(self.uri):
            header = _patiently(self._api.parse_safetensors_file_metadata, **self._address(name))
        return {key: tensor.shape for key, tensor in header.tensors.items()}

    def _address(self, name: str) -> dict[str, Any]:
        repo, revision, _ = self._place
        return {"repo_id": repo, "filename": self._prefix + name, "revision": revision}


def _patiently(ask: Callable[..., T], *args: Any, **options: Any) -> T:
    """The Hub's client waits out HTTP 429 only for some requests, and not for long."""
    throttle = Throttle()
    while True:
        try:
            return ask(*args, **options)
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            refusal = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
            if not isinstance(refusal, errors.HfHubHTTPError):
                raise
            wait = throttle.next_wait(refusal.response.status_code, refusal.response.headers)
            if wait is None:
                raise refusal from None
        sleep(wait)


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except errors.RevisionNotFoundError as error:
        raise Problem(
            Reason.WEIGHTS_NOT_FOUND, f"{uri} has no such revision. Correct it."
        ) from error
    except errors.HFValidationError as error:
        raise Problem(Reason.INVALID_URI, f"{uri}: {error}") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 429:
            raise Problem(
                Reason.WEIGHTS_UNREACHABLE,
                f"The Hub keeps limiting requests for {uri} (HTTP 429). Try later, or with an "
                "HF_TOKEN, which has a higher limit.",
            ) from error
        if status not in (401, 403, 404):
            raise _unreachable(uri, f"HTTP {status}") from error
        # The Hub does not tell a stranger whether a repository is private or absent.
        raise Problem(
            Reason.WEIGHTS_NOT_FOUND if status == 404 else Reason.UNAUTHORIZED,
            f"The Hub does not give out {uri} (HTTP {status}). Check the name; a private or gated "
            "model needs an HF_TOKEN that may read it, in a Secret of replay.secretRefs.",
        ) from error
    except Exception as error:
        # The Hub's client lets through the errors of whichever HTTP library it is built on.
        raise _unreachable(uri, f"{type(error).__name__}: {str(error)[:300]}") from error


def _unreachable(uri: str, cause: str) -> Problem:
    return Problem(
        Reason.WEIGHTS_UNREACHABLE, f"Cannot read {uri} ({cause}). Check the network and the disk."
    )
