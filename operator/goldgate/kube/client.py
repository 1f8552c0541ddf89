"""The Kubernetes API, as plain JSON objects."""

import base64
import copy
import json
import os
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import aiohttp

from goldgate.api.meta import API_VERSION, Json, Kind, Reference
from goldgate.api.reasons import Problem, Reason
from goldgate_scorers.errors import InputError

# The client's own default is five minutes, during which a frozen API server would go unnoticed.
TIMEOUT_SECONDS = 20.0
_WATCH_SECONDS = 300
UNREACHABLE = (aiohttp.ClientError, TimeoutError)


ROLLOUT = Kind(API_VERSION, "AdapterRollout", "adapterrollouts")
SUITE = Kind(API_VERSION, "EvalSuite", "evalsuites")
POLICY = Kind(API_VERSION, "GatePolicy", "gatepolicies")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
SECRET = Kind("v1", "Secret", "secrets")
EVENT = Kind("events.k8s.io/v1", "Event", "events")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@contextmanager
def _ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise


class Kube:
    def __init__(self, client: Any, namespace: str) -> None:
        self._client = client
        self._watcher: Any = None
        self.namespace = namespace
        """The namespace of the kubeconfig's context, or of the pod."""

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> "Kube":
        """Use the kubeconfig if one is named, else the pod's service account, else the default."""
        from kubernetes.aio import config
        from kubernetes.aio.client.api_client import ApiClient
        from kubernetes.aio.client.configuration import Configuration

        settings = Configuration()
        kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=settings)
            namespace = os.environ.get("POD_NAMESPACE")
        else:
            try:
                loader = await config.load_kube_config(
                    kubeconfig, context, client_configuration=settings, persist_config=False
                )
            except config.ConfigException as error:
                raise InputError(
                    f"no cluster to talk to ({error}): check KUBECONFIG and its context"
                ) from None
            namespace = loader.current_context["context"].get("namespace")
        return cls(ApiClient(settings), namespace or "default")

    @property
    def configuration(self) -> Any:
        return self._client.configuration

    async def close(self) -> None:
        for client in filter(None, (self._client, self._watcher)):
            await client.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        response = await self._open(
            self._client, method, path, body, query, headers, TIMEOUT_SECONDS
        )
        return json.loads(await response.read())

    async def _open(
        self,
        client: Any,
        method: str,
        path: str,
        body: object,
        query: dict[str, str] | None,
        headers: dict[str, str] | None,
        seconds: float,
    ) -> Any:
        _, url, all_headers, _, _ = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", **(headers or {})},
            auth_settings=["BearerToken"],
        )
        response = await client.call_api(method, url, all_headers, body, _request_timeout=seconds)
        if response.status >= 400:
            data = await response.read()
            is_status = "json" in response.headers.get("Content-Type", "")
            text = json.loads(data).get("message", "") if is_status else data.decode()
            raise ApiError(response.status, text)
        return response

    async def watch(self, kind: Kind, namespace: str | None, name: str = "") -> AsyncIterator[Json]:
        """The metadata of every object, and then of each that changes, for a few minutes."""
        # From whatever the server has cached. Asked for the latest, it can refuse a quiet kind for
        # minutes, as that cache lags behind etcd. What it lacks still arrives as a change.
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": str(_WATCH_SECONDS)}
        query |= {"fieldSelector": f"metadata.name={name}"} if name else {}
        accept = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
        seconds = _WATCH_SECONDS + TIMEOUT_SECONDS
        if self._watcher is None:
            # Each watch holds a connection, and none of them may be one that a request waits for.
            unlimited = copy.copy(self.configuration)
            unlimited.connection_pool_maxsize = 0
            self._watcher = type(self._client)(unlimited)
        opened = await self._open(
            self._watcher, "GET", kind.path(namespace), None, query, accept, seconds
        )
        with closing(opened.response) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] != "ERROR":
                        yield event["object"]["metadata"]

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        with _ignoring(404):
            found: Json = await self.request("GET", kind.path(namespace, name))
            return found
        return None

    async def list(self, kind: Kind, namespace: str | None, **query: str) -> list[Json]:
        items: list[Json] = (await self.request("GET", kind.path(namespace), query=query))["items"]
        return items

    async def serves(self, kind: Kind) -> bool:
        """Whether the cluster has this kind, which needs no permission to ask."""
        with _ignoring(404):
            listing = await self.request("GET", kind.path(None).rpartition("/")[0])
            return any(each["name"] == kind.plural for each in listing["resources"])
        return False

    async def create(self, kind: Kind, namespace: str, body: Json) -> bool:
        """Create the object. Returns False if it was there already."""
        body = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        with _ignoring(409):
            await self.request("POST", kind.path(namespace), body)
            return True
        return False

    async def delete(self, kind: Kind, namespace: str, name: str) -> None:
        query = {"propagationPolicy": "Background"}
        with _ignoring(404):
            await self.request("DELETE", kind.path(namespace, name), query=query)

    async def merge(self, kind: Kind, namespace: str, name: str, patch: Json, **query: str) -> Json:
        return await self._patch(kind.path(namespace, name), "merge-patch+json", patch, query)

    async def apply(self, kind: Kind, namespace: str, body: Json, *, manager: str) -> Json:
        path = kind.path(namespace, body["metadata"]["name"])
        body = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        query = {"fieldManager": manager, "force": "true"}
        return await self._patch(path, "apply-patch+yaml", body, query)

    async def write_status(self, kind: Kind, seen: Json, status: Json) -> Json:
        """Replace the status, unless the object has changed since it was seen."""
        place = seen["metadata"]["namespace"], seen["metadata"]["name"]
        path, body = f"{kind.path(*place)}/status", {**seen, "status": status}
        query = {"fieldManager": "goldgate"}
        try:
            written: Json = await self.request("PUT", path, body, query=query)
        except ApiError as error:
            if error.status == 404 and await self.get(kind, *place) is None:
                # Its deletion is a change like any other.
                raise ApiError(409, error.message) from None
            raise
        return written

    async def _patch(self, path: str, type_: str, body: Json, query: dict[str, str]) -> Json:
        headers = {"Content-Type": f"application/{type_}"}
        patched: Json = await self.request("PATCH", path, body, query=query, headers=headers)
        return patched


# The Secrets that a resource may have the operator read, and those that hold its own tokens.

SECRET_LABEL = "goldgate.dev/readable"


async def read_secrets(kube: Kube, namespace: str, refs: Iterable[Reference]) -> dict[str, str]:
    values: dict[str, str] = {}
    for ref in refs:
        secret = await kube.get(SECRET, namespace, ref.name)
        # One message for both, which would otherwise tell who asks which Secrets exist.
        if secret is None or secret["metadata"].get("labels", {}).get(SECRET_LABEL) != "true":
            raise Problem(
                Reason.SECRET_NOT_READABLE,
                f"there is no Secret {ref.name} with the label {SECRET_LABEL}=true in this"
                " namespace: create it, or add the label",
            )
        values |= decoded(secret)
    return values


async def token_secret(kube: Kube, name: str, **more: str) -> dict[str, str]:
    """A Secret beside the operator. A missing one is made, with a random `token`."""
    while (secret := await kube.get(SECRET, kube.namespace, name)) is None:
        data = {"token": secrets.token_urlsafe(32), **more}
        await kube.create(SECRET, kube.namespace, {"metadata": {"name": name}, "stringData": data})
    return decoded(secret)


def decoded(secret: Json) -> dict[str, str]:
    return {
        key: base64.b64decode(data).decode(errors="replace").strip()
        for key, data in secret.get("data", {}).items()
    }
