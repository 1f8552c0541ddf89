"""Weights in an OCI registry: a ModelPack or ORAS artifact, or an image with /models."""

import base64
import hashlib
import json
import posixpath
import re
import shutil
import sys
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

import httpx

from goldgate.api.meta import Json, digest_of
from goldgate.api.models import OciPlace, oci_place
from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds
from goldgate.replay.remote import setting
from goldgate.replay.weights.downloads import publish
from goldgate.replay.weights.folders import (
    ADAPTER_CONFIG,
    MODEL_CONFIG,
    Folder,
    is_model_file,
    make_room,
    staging,
    use,
)
from goldgate.replay.weights.registries import (
    CheckUrl,
    as_object,
    explained,
    read_document,
    save,
    web_client,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_KEYS = "a pull Secret, or OCI_USERNAME and OCI_PASSWORD,"
_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json,"
    " application/vnd.docker.distribution.manifest.v2+json,"
    " application/vnd.docker.distribution.manifest.list.v2+json"
)
_MODELPACK, _MODELPACK_PATH = "application/vnd.cncf.model.", "org.cncf.model.filepath"
_TITLE, _UNPACK = "org.opencontainers.image.title", "io.deis.oras.content.unpack"
_MODELCAR_FOLDER = "models"
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_LISTING = ".listing.json"
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")


class OciRepository:
    def __init__(self, web: httpx.Client, place: OciPlace, root: str, login: str | None) -> None:
        self._web = web
        self._place = place
        self._root = f"{root}/v2/{place.repository}"
        self._login = {"Authorization": f"Basic {login}"} if login else {}

    def manifest(self, reference: str) -> tuple[Json, str]:
        """The manifest of a tag or digest, and its digest."""
        url, accept = f"{self._root}/manifests/{reference}", {"Accept": _MANIFESTS}
        self._sign_in(url)
        data = read_document(self._web, "GET", url, headers=accept)
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        if ":" in reference:
            self._check(reference, digest)
        manifest = as_object(data)
        if not isinstance(manifest.get("layers", manifest.get("manifests")), list):
            raise ValueError("not a manifest")
        return manifest, digest

    def save(self, digest: str, path: Path) -> None:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            raise ValueError("not a digest")
        url = f"{self._root}/blobs/{digest}"
        self._sign_in(url)
        self._check(digest, f"sha256:{save(self._web, url, path)}")

    def _check(self, wanted: str, found: str) -> None:
        if wanted != found:
            message = f"{self._place.uri} gave {found} in place of {wanted}. Push it again."
            raise Problem(Reason.DIGEST_MISMATCH, message)

    def _sign_in(self, url: str) -> None:
        """Answer the registry's challenge first. A token may have expired since the last file."""
        asked = self._web.head(url, headers={"Accept": _MANIFESTS}, follow_redirects=False)
        kind, _, rest = asked.headers.get("WWW-Authenticate", "").partition(" ")
        if kind.lower() == "bearer":
            given = dict(re.findall(r'(\w+)="([^"]*)"', rest))
            realm, scope = given["realm"], f"repository:{self._place.repository}:pull"
            if url.startswith("https:") and not realm.startswith("https:"):
                raise ValueError("a password would be sent in the clear")
            self._web.headers.pop("Authorization", None)
            query = {"service": given.get("service", ""), "scope": scope}
            answer = as_object(
                read_document(self._web, "GET", realm, params=query, headers=self._login)
            )
            token = answer.get("token") or answer["access_token"]
            self._web.headers["Authorization"] = f"Bearer {token}"
        elif kind:
            self._web.headers.update(self._login)


@contextmanager
def repository_at(
    uri: str, credentials: Mapping[str, str], check_url: CheckUrl
) -> Iterator[OciRepository]:
    check_url(uri)
    place = oci_place(uri)
    plain = (setting(credentials, "OCI_PLAIN_HTTP") or "").replace(",", " ").split()
    is_plain = place.host in plain or _LOOPBACK.fullmatch(place.host)
    host = "registry-1.docker.io" if place.host == "docker.io" else place.host
    root = f"{'http' if is_plain else 'https'}://{host}"

    def check_other_hosts(url: str) -> None:
        if not url.startswith(f"{root}/"):
            check_url(url)

    with explained(uri, _KEYS), web_client(check_other_hosts) as web:
        yield OciRepository(web, place, root, _login(place.host, credentials))


def _login(host: str, credentials: Mapping[str, str]) -> str | None:
    user, password = setting(credentials, "OCI_USERNAME"), setting(credentials, "OCI_PASSWORD")
    try:
        known = json.loads(setting(credentials, ".dockerconfigjson") or "{}").get("auths", {})
        for name, entry in known.items():
            if name.rpartition("://")[2].partition("/")[0] in (host, f"index.{host}"):
                if entry.get("auth"):
                    return str(entry["auth"])
                user, password = entry["username"], entry["password"]
    except (ValueError, AttributeError, KeyError):
        message = ".dockerconfigjson cannot be read: `kubectl create secret docker-registry`."
        raise Problem(Reason.UNAUTHORIZED, message) from None
    return base64.b64encode(f"{user}:{password or ''}".encode()).decode() if user else None


def oci_folder(uri: str, credentials: Mapping[str, str], cache: Path) -> Folder:
    """The manifest is read every time to prove access, and the layers only once."""
    with repository_at(uri, credentials, bounds.current().check_url) as repository:
        manifest, digest = repository.manifest(oci_place(uri).reference)
        pinned = oci_place(uri)._replace(reference=digest).uri
        if "manifests" in manifest:
            manifest, _ = repository.manifest(_platform(pinned, manifest["manifests"]))
        path = cache / digest_of(pinned)
        if not path.exists():
            layers = list(filter(_may_hold_weights, manifest["layers"]))
            make_room(cache, 2 * sum(int(each["size"]) for each in layers))
            with staging(cache) as scratch, staging(cache) as partial:
                use(scratch)
                files = _Files(pinned, scratch)
                for layer in layers:
                    repository.save(layer["digest"], scratch / "layer")
                    files.add(layer, scratch / "layer")
                files.move_model(partial)
                publish(partial, path)
    use(path)
    return Folder(pinned, path, json.loads((path / _LISTING).read_bytes()))


def _platform(uri: str, listed: list[Json]) -> str:
    """One image of an index. It is the same one on every machine, so that its digest is too."""
    images = [each for each in listed if each.get("platform", {}).get("os") != "unknown"]
    usual = [each for each in images if each.get("platform", {}).get("architecture") == "amd64"]
    if len(chosen := usual or images) != 1:
        message = f"{uri} is an index of {len(chosen)} images. Name one by its own digest."
        raise Problem(Reason.INVALID_MODEL, message)
    return str(chosen[0]["digest"])


def _own_name(layer: Json) -> str | None:
    """The name of the file, if the layer is one file and no archive."""
    notes, kind = layer.get("annotations") or {}, layer["mediaType"]
    if kind.startswith(_MODELPACK):
        return str(notes[_MODELPACK_PATH]) if kind.endswith(".raw") else None
    return None if notes.get(_UNPACK) == "true" else notes.get(_TITLE)


def _may_hold_weights(layer: Json) -> bool:
    return not layer["mediaType"].startswith(f"{_MODELPACK}dataset.")


class _Files:
    """What the layers add up to. No name in an archive is ever used as a path on this machine."""

    def __init__(self, uri: str, scratch: Path) -> None:
        self._uri = uri
        self._paths = (scratch / str(number) for number in count())
        self._kept: dict[str, Path | None] = {}
        """Every entry, with its contents if it is a plain file that a model may have."""

    def add(self, layer: Json, blob: Path) -> None:
        if name := _own_name(layer):
            self._kept[_normal(name)] = blob.rename(next(self._paths))
            return
        try:
            with (zstd.open if "zstd" in layer["mediaType"] else open)(blob, "rb") as stream:
                self._unpack(stream)  # type: ignore[arg-type]
        except (tarfile.TarError, zstd.ZstdError, EOFError):
            message = f"A layer of {self._uri} is neither an archive nor a file with a name."
            raise Problem(Reason.INVALID_MODEL, f"{message} Push it again.") from None

    def _unpack(self, stream: IO[bytes]) -> None:
        added: dict[str, Path | None] = {}
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in archive:
                name = _normal(member.name)
                folder, file = posixpath.split(name)
                if file.startswith(_WHITEOUT):
                    hidden = "" if file == _OPAQUE else file.removeprefix(_WHITEOUT)
                    self._remove(posixpath.join(folder, hidden))
                    continue
                added[name] = None
                if member.isfile() and is_model_file(file):
                    added[name] = path = next(self._paths)
                    with archive.extractfile(member) as source, path.open("wb") as copy:  # type: ignore[union-attr]
                        shutil.copyfileobj(source, copy)
        self._kept |= added

    def _remove(self, name: str) -> None:
        under = posixpath.join(name, "")
        self._kept = {n: p for n, p in self._kept.items() if n != name and not n.startswith(under)}

    def move_model(self, into: Path) -> None:
        entries = [(*posixpath.split(name), path) for name, path in self._kept.items()]
        folders = {folder for folder, file, _ in entries if file in (ADAPTER_CONFIG, MODEL_CONFIG)}
        # A trainer's output has its checkpoints inside.
        outer = [each for each in folders if not any(each.startswith(f"{f}/") for f in folders)]
        chosen = [each for each in (_MODELCAR_FOLDER, "") if each in folders][:1] or outer
        if len(chosen) != 1:
            raise Problem(
                Reason.WEIGHTS_NOT_FOUND,
                f"{self._uri} has {len(chosen)} folders with {ADAPTER_CONFIG} or {MODEL_CONFIG}."
                f" Put one model at its root, or in /{_MODELCAR_FOLDER}.",
            )
        own = {file: path for folder, file, path in entries if folder == chosen[0]}
        for file in filter(is_model_file, own):
            if (path := own[file]) is None:
                message = f"{file} in {self._uri} is not a plain file. Copy what it links to."
                raise Problem(Reason.INVALID_MODEL, message)
            path.rename(into / file)
        (into / _LISTING).write_text(json.dumps(list(own)), encoding="utf-8")


def _normal(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")
