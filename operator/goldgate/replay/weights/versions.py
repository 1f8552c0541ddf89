"""The newest version at a source, and the digest of a folder, with nothing downloaded to disk."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from goldgate.api.meta import digest_of
from goldgate.api.models import hub_place, oci_place, registered_model, scheme_of
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import FollowedVersion
from goldgate.release.following import recency
from goldgate.replay.remote import filesystem, own_endpoint, setting
from goldgate.replay.weights.downloads import storage_errors
from goldgate.replay.weights.folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    MODEL_CONFIG,
    SHARD_INDEX,
    Folder,
    digest_of_hashes,
    is_model_file,
)
from goldgate.replay.weights.mlflow import mlflow_at
from goldgate.replay.weights.oci import repository_at
from goldgate.replay.weights.registries import (
    CheckUrl,
    as_object,
    explained,
    read_document,
    web_client,
)

_TEMPORARY = re.compile(r"^([._]|tmp)|(tmp|partial|incomplete|^temp|[._]temp)$", re.IGNORECASE)
_SHARD = re.compile(r"-of-([0-9]+)\.safetensors$")


class Listed(NamedTuple):
    size: int
    time: datetime
    tag: str = ""


Listing = Mapping[str, Listed]
"""The files of a folder, by name."""


def newest_version(
    source: str, credentials: Mapping[str, str], check_url: CheckUrl, known: dict[str, str]
) -> FollowedVersion:
    """The version that an alias, branch or tag is on, or the newest folder that looks whole.

    `known` has when each folder was written, and is kept from one poll to the next.
    """
    scheme = scheme_of(source)
    if scheme == "models":
        with mlflow_at(source, credentials, check_url) as registry:
            uri = registry.pinned(registered_model(source)).uri
    elif scheme == "oci":
        with repository_at(source, credentials, check_url) as repository:
            _, digest = repository.manifest(oci_place(source).reference)
        uri = oci_place(source)._replace(reference=digest).uri
    elif scheme == "hf":
        uri = _newest_commit(source, credentials, check_url)
    else:
        storage = Storage(source.removesuffix("/*"), credentials, check_url)
        return _newest_folder(source, storage, known)
    return FollowedVersion(source=source, uri=uri)


def _newest_commit(source: str, credentials: Mapping[str, str], check_url: CheckUrl) -> str:
    """Not by the Hub's client, which would send this machine's own token."""
    check_url(source)
    place, token = hub_place(source), setting(credentials, "HF_TOKEN")
    hub = own_endpoint(source, credentials) or "https://huggingface.co"
    url = f"{hub}/api/models/{place.repo}/revision/{quote(place.revision or 'main', safe='')}"
    headers = {"Authorization": f"Bearer {token}"} if token else None
    with explained(source, "an HF_TOKEN"), web_client(check_url, headers=headers) as web:
        commit = as_object(read_document(web, "GET", url))["sha"]
        if not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise ValueError("not a commit")
    return place._replace(revision=commit).uri


class Storage:
    """A folder in a bucket, or on a volume of this machine."""

    def __init__(self, uri: str, credentials: Mapping[str, str], check_url: CheckUrl) -> None:
        self.uri = uri
        self.is_local = scheme_of(uri) == "file"
        for url in filter(None, (uri, own_endpoint(uri, credentials))):
            check_url(f"{url}/")
        self._bucket: Any = None if self.is_local else filesystem(uri, credentials)

    def files(self, depth: int) -> Listing:
        """The files that lie so many folders deep, by their paths."""
        with storage_errors(self.uri):
            if self.is_local:
                return self._local_files(depth)
            root = f"{self.uri.partition('://')[2]}/"
            found = self._bucket.find(root, maxdepth=depth + 1, detail=True)
            paths = {name.removeprefix(root): entry for name, entry in found.items()}
            return {
                path: Listed(
                    entry["size"],
                    entry.get("LastModified") or entry["mtime"],
                    str(entry.get("ETag") or entry.get("etag")),
                )
                for path, entry in paths.items()
                if path.count("/") == depth
            }

    def _local_files(self, depth: int) -> Listing:
        root = Path(self.uri)
        if not root.is_dir():
            message = f"{root} is not a folder where the operator runs. Mount it there too."
            raise Problem(Reason.WEIGHTS_NOT_FOUND, message)
        # A link such as `latest` would name other weights tomorrow.
        paths = (p for p in root.glob("*/" * depth + "*") if not (depth and p.parent.is_symlink()))
        stats = {str(path.relative_to(root)): path.stat() for path in paths if path.is_file()}
        return {
            path: Listed(each.st_size, datetime.fromtimestamp(each.st_mtime, UTC), str(each.st_ino))
            for path, each in stats.items()
        }

    def digest(self, files: Listing) -> str:
        def hashed(name: str) -> str:
            path = f"{self.uri}/{name}"
            with Path(path).open("rb") if self.is_local else self._bucket.open(path) as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        with storage_errors(self.uri):
            return digest_of_hashes({name: hashed(name) for name in files if is_model_file(name)})


def mark_of(files: Listing) -> str:
    """Changes whenever a file of the model is written."""
    return digest_of({name: str(each) for name, each in files.items() if is_model_file(name)})[:16]


def _newest_folder(source: str, storage: Storage, known: dict[str, str]) -> FollowedVersion:
    folders = defaultdict[str, dict[str, Listed]](dict)
    for path, listed in storage.files(depth=1).items():
        folder, _, name = path.partition("/")
        if is_model_file(name) and not _TEMPORARY.search(folder):
            folders[f"{storage.uri}/{folder}"][name] = listed
    versions, latest = [], max((known.get(uri, "") for uri in folders), default="")
    for uri, files in folders.items():
        if _has_all_parts(files):
            written = f"{max(each.time for each in files.values()):%Y-%m-%dT%H:%M:%S.%fZ}"
            # A copy may keep its files' times. One that arrives is no older than what was there.
            known[uri] = max(written, known.get(uri, latest))
            found = {"uri": uri, "written_at": known[uri], "files": mark_of(files)}
            versions.append(FollowedVersion(source=source, **found))
    for version in sorted(versions, key=recency, reverse=True):
        # A bucket lists a file only once it is whole.
        if not (storage.is_local and _is_cut_short(version.uri, folders[version.uri])):
            return version
    raise Problem(Reason.WEIGHTS_NOT_FOUND, f"No folder in {storage.uri} holds a whole model yet.")


def _has_all_parts(files: Listing) -> bool:
    if ADAPTER_CONFIG in files:
        return ADAPTER_WEIGHTS in files
    counts = [int(found[1]) for name in files if (found := _SHARD.search(name))]
    has_shards = SHARD_INDEX in files and bool(counts) and len(counts) >= max(counts)
    return MODEL_CONFIG in files and (has_shards or "model.safetensors" in files)


def _is_cut_short(uri: str, files: Listing) -> bool:
    folder = Folder(uri, Path(uri), files)
    try:
        for name in files:
            if name.endswith(".safetensors"):
                folder.header(name)
    except (Problem, OSError):
        return True
    return False
