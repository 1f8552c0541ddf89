"""MLflow's model registry: its versions, their files, and the tags and aliases on them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import httpx

from goldgate.api.meta import Json
from goldgate.api.models import RegisteredModel, registered_model, scheme_of
from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds
from goldgate.replay.remote import setting
from goldgate.replay.weights.downloads import publish
from goldgate.replay.weights.folders import (
    Folder,
    digest_folder,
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

_KEYS = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD,"
_ALIAS = "mlflow/registered-models/alias"
_ARTIFACTS = "mlflow-artifacts/artifacts"
# The transformers flavour keeps an adapter in this folder, beside that file.
_ADAPTER_FOLDER, _FLAVOURS = "peft", "MLmodel"


class Mlflow:
    """One registered model."""

    def __init__(self, web: httpx.Client, name: str) -> None:
        self._web = web
        self._name = name

    def version_of(self, model: RegisteredModel) -> Json:
        found = self.aliased(model.alias) if model.alias else self._version(model.version or "")
        if found is None:
            message = f"{model.uri} is on no version. Set the alias, or correct the URI."
            raise Problem(Reason.WEIGHTS_NOT_FOUND, message)
        if found.get("status", "READY") != "READY":
            message = f"{model.uri} is still being registered, or that has failed."
            raise Problem(Reason.WEIGHTS_UNREACHABLE, message)
        return found

    def pinned(self, model: RegisteredModel) -> RegisteredModel:
        return RegisteredModel(model.name, version=str(int(self.version_of(model)["version"])))

    def aliased(self, alias: str) -> Json | None:
        try:
            version: Json = self._get(_ALIAS, name=self._name, alias=alias)["model_version"]
        except httpx.HTTPStatusError as error:
            # MLflow calls an alias that is not set an invalid parameter.
            if error.response.status_code != httpx.codes.BAD_REQUEST:
                raise
            return None
        return version

    def point(self, alias: str, version: str | None) -> None:
        """Have the alias on this version, or on none."""
        if (self.aliased(alias) or {}).get("version") != version:
            if version and self._tags(version) is None:
                message = (
                    f"models:/{self._name}/{version} is serving and has been deleted, so a new pod"
                    " cannot fetch it: release another version"
                )
                raise Problem(Reason.WEIGHTS_NOT_FOUND, message)
            given = {"version": version} if version else {}
            body = {"name": self._name, "alias": alias, **given}
            read_document(self._web, "POST" if version else "DELETE", _ALIAS, json=body)

    def tag(self, version: str, tags: Mapping[str, str]) -> None:
        """Give a version these tags, unless it has been deleted."""
        has = self._tags(version)
        for key, value in tags.items():
            if has is not None and has.get(key) != value:
                body = {"name": self._name, "version": version, "key": key, "value": value}
                read_document(self._web, "POST", "mlflow/model-versions/set-tag", json=body)

    def location(self, version: str) -> str:
        found = self._get(
            "mlflow/model-versions/get-download-uri", name=self._name, version=version
        )
        location = str(found["artifact_uri"])
        if run := re.fullmatch(r"runs:/+([^/]+)(/.*)?", location):
            root = self._get("mlflow/runs/get", run_id=run[1])["run"]["info"]["artifact_uri"]
            location = f"{root}{run[2] or ''}"
        return location.rstrip("/")

    def download(self, uri: str, path: str, cache: Path) -> Folder:
        """A folder that the server itself gives out."""
        listed = self._get(_ARTIFACTS, path=path).get("files", [])
        sizes = {each["path"].rpartition("/")[2]: int(each.get("file_size", 0)) for each in listed}
        names = list(filter(is_model_file, sizes))
        make_room(cache, sum(sizes[name] for name in names))
        with staging(cache) as partial:
            use(partial)
            for name in names:
                save(self._web, f"{_ARTIFACTS}/{quote(path)}/{name}", partial / name)
            kept = cache / digest_folder(partial)
            publish(partial, kept)
        use(kept)
        return Folder(uri, kept, sizes)

    def _tags(self, version: str) -> Json | None:
        """None if the version has been deleted."""
        try:
            tags = self._version(version).get("tags", [])
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.NOT_FOUND:
                raise
            return None
        return {each["key"]: each.get("value") for each in tags}

    def _version(self, version: str) -> Json:
        found: Json = self._get("mlflow/model-versions/get", name=self._name, version=version)
        return dict(found["model_version"])

    def _get(self, route: str, **query: str) -> Json:
        return as_object(read_document(self._web, "GET", route, params=query))


@contextmanager
def mlflow_at(uri: str, credentials: Mapping[str, str], check_url: CheckUrl) -> Iterator[Mlflow]:
    server = setting(credentials, "MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_URI") or ""
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", server):
        raise Problem(
            Reason.INVALID_URI,
            f"{uri} needs MLFLOW_TRACKING_URI: the server's http:// or https:// address, with no"
            " password. In a cluster, put it in a Secret of replay.secretRefs.",
        )
    token, user = (setting(credentials, f"MLFLOW_TRACKING_{key}") for key in ("TOKEN", "USERNAME"))
    password = setting(credentials, "MLFLOW_TRACKING_PASSWORD") or ""
    with (
        explained(uri, _KEYS),
        web_client(
            check_url,
            base_url=f"{server.rstrip('/')}/api/2.0/",
            auth=(user, password) if user else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        ) as web,
    ):
        yield Mlflow(web, registered_model(uri).name)


def mlflow_folder(
    uri: str, credentials: Mapping[str, str], cache: Path, elsewhere: Callable[[str], Folder]
) -> Folder:
    """The files of a version. `elsewhere` opens those that lie in a bucket or at a path."""
    with mlflow_at(uri, credentials, bounds.current().check_url) as registry:
        version = registry.pinned(registered_model(uri))

        def opened(location: str) -> Folder:
            if path := _served_path(location):
                return registry.download(version.uri, path, cache)
            # A version must not choose a web server for credentials to be sent to.
            if not location.startswith(("s3://", "gs://", "file:/", "/")):
                raise Problem(
                    Reason.INVALID_URI,
                    f"{version.uri} has its files at {urlsplit(location).scheme}:, which cannot be"
                    " read. Log them to the server's own artifact store, s3:// or gs://.",
                )
            is_local = scheme_of(location) == "file"
            return elsewhere(unquote(urlsplit(location).path) if is_local else location)

        location = registry.location(version.version or "")
        folder = opened(location)
        if _FLAVOURS in folder.listing and not folder.names:
            folder = opened(f"{location}/{_ADAPTER_FOLDER}")
    if not folder.names:
        raise Problem(
            Reason.WEIGHTS_NOT_FOUND,
            f"{version.uri} has no model's files at its top or in {_ADAPTER_FOLDER}/. Register the"
            " folder that holds them, such as runs:/RUN/model/adapter.",
        )
    return Folder(version.uri, folder.download(), folder.listing)


def _served_path(location: str) -> str | None:
    """The path in the server's own artifact store, by whichever host name it was logged."""
    parts = urlsplit(location)
    _, is_route, path = parts.path.partition(f"/api/2.0/{_ARTIFACTS}/")
    if parts.scheme == "mlflow-artifacts" and not is_route:
        path = parts.path
    return None if ".." in unquote(path).split("/") else unquote(path).strip("/") or None
