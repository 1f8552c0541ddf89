"""How a command reaches the cluster, and the store: through the operator, or directly."""

import asyncio
import getpass
import re
import time
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import typer

from goldgate.api.meta import SERVICE
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import SeenRollout
from goldgate.kube.client import (
    ROLLOUT,
    TIMEOUT_SECONDS,
    UNREACHABLE,
    ApiError,
    Kube,
)
from goldgate.queries import P, Query, R
from goldgate.queries.access import (
    BAD_INPUT,
    OF_A_NAMESPACE,
    PROBLEM,
    READER,
    REVIEWER,
    TOKEN_HEADER,
    Access,
    read_access,
)
from goldgate.store.labels import on_behalf
from goldgate.store.store import Store, copy_migrated
from goldgate_scorers.errors import InputError

T = TypeVar("T")

_USUAL_NAMESPACE = "goldgate"
# A namespace's token is replaced from time to time, and `view` runs for hours.
_TOKEN_SECONDS = 300
_SERVICE_HOST = re.compile(
    r"(?P<name>[a-z][-a-z0-9]*)(\.(?P<namespace>[-a-z0-9]+)\.svc(\.[-a-z0-9.]*)?)?"
)


@dataclass
class Cluster:
    """A way to the cluster. Each field is an option, and nothing is opened until needed."""

    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Default: the kubeconfig's."),
    ] = None
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")
    ] = None
    kubeconfig: Annotated[
        str | None, typer.Option(metavar="FILE", help="Default: as kubectl finds it.")
    ] = None

    def __post_init__(self) -> None:
        self.opened = ExitStack()

    @cached_property
    def _runner(self) -> asyncio.Runner:
        return self.opened.enter_context(asyncio.Runner())

    @cached_property
    def kube(self) -> Kube:
        kube = self.call(Kube.connect(self.kubeconfig, self.context))
        self.opened.callback(lambda: self._runner.run(kube.close()))
        return kube

    def call(self, request: Coroutine[Any, Any, T]) -> T:
        """Wait for a request to the API server, and put its failure in words."""
        try:
            return self._runner.run(request)
        except ApiError as error:
            reason = Reason.FORBIDDEN if error.status in (401, 403) else Reason.CLUSTER_REFUSED
            raise Problem(reason, error.message) from None
        except UNREACHABLE as error:
            cause = str(error) or "it timed out"
            raise Problem(
                Reason.CLUSTER_UNREACHABLE, f"the API server does not answer: {cause}"
            ) from None

    @property
    def rollout_namespace(self) -> str:
        return self.namespace or self.kube.namespace

    def rollout(self, name: str) -> SeenRollout:
        found = self.call(self.kube.get(ROLLOUT, self.rollout_namespace, name)) if name else None
        if found is None:
            raise InputError(f"there is no rollout {name} in namespace {self.rollout_namespace}")
        return SeenRollout.model_validate(found)

    def cluster_user(self) -> str:
        """Who the API server takes the user for."""
        version = "authentication.k8s.io/v1"
        body = {"apiVersion": version, "kind": "SelfSubjectReview"}
        review = self.call(self.kube.request("POST", f"/apis/{version}/selfsubjectreviews", body))
        return str(review["status"]["userInfo"]["username"])


@dataclass
class Connection(Cluster):
    """The store: opened here with --database-url, or else asked through the operator."""

    operator_namespace: Annotated[
        str | None,
        typer.Option(
            envvar="GOLDGATE_OPERATOR_NAMESPACE",
            metavar="NAME",
            help="Where the operator runs. Default: goldgate, then the kubeconfig's.",
        ),
    ] = None
    database_url: Annotated[
        str | None,
        typer.Option(
            envvar="GOLDGATE_DATABASE_URL", metavar="URL", help="Read this, not the cluster."
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._found: dict[bool, tuple[str, Access]] = {}
        self._found_until = 0.0

    @property
    def scope(self) -> str | None:
        """The namespace to look in. None, with a database and no -n, is all of them."""
        return self.namespace if self.database_url else self.rollout_namespace

    def ask(self, query: Query[P, R], params: P) -> R:
        if self.database_url:
            return query.answer(
                self.writable_store if query.writes else self.readable_store, params
            )
        namespace, access = self.operator(writes=query.writes)
        body = params.model_dump(mode="json")
        answer = self.call(ask_operator(self.kube, namespace, access, query.name, body))
        return query.wire.validate_python(answer)

    def ask_for(self, query: Query[P, R], /, **fields: object) -> R:
        """Ask a query in the namespace that the options name, unless the fields name one."""
        return self.ask(query, query.parse({"namespace": self.scope, **fields}))

    @property
    def tenant(self) -> str | None:
        """The one namespace that the user may read, unless they may read all."""
        return None if self.database_url else self.operator()[1].tenant

    def labeller(self, on_behalf_of: str | None) -> str:
        """Who gives labels. With a database that is the login name, which nothing vouches for."""
        user = getpass.getuser() if self.database_url else self.cluster_user()
        return on_behalf(on_behalf_of, user) if on_behalf_of else user

    def operator(self, *, writes: bool = False) -> tuple[str, Access]:
        """The operator's namespace, and how to reach it."""
        if time.monotonic() > self._found_until:
            self._found, self._found_until = {}, time.monotonic() + _TOKEN_SECONDS
        if writes not in self._found:
            likely = dict.fromkeys([_USUAL_NAMESPACE, self.kube.namespace, self.rollout_namespace])
            namespaces = [self.operator_namespace] if self.operator_namespace else list(likely)
            search = find_access(self.kube, namespaces, self.rollout_namespace, writes=writes)
            self._found[writes] = self.call(search)
        return self._found[writes]

    @cached_property
    def _store(self) -> Store:
        # Not Store.open, which would create tables or migrate them under a running operator.
        store = Store(self.database_url or "", create=False)
        self.opened.callback(store.database.engine.dispose)
        if store.database.is_empty:
            raise InputError("that database has no goldgate tables: check --database-url")
        return store

    @property
    def writable_store(self) -> Store:
        if not self.database_url:
            raise InputError("this needs the database: give --database-url")
        if not self._store.database.is_current:
            raise Problem(Reason.DATABASE_VERSION, "use the goldgate that the operator runs")
        return self._store

    @cached_property
    def readable_store(self) -> Store:
        if self._store.database.is_current:
            return self._store
        folder = self.opened.enter_context(TemporaryDirectory(prefix="goldgate-"))
        copy = Store(f"sqlite:///{folder}/migrated.db", is_cache=True)
        self.opened.callback(copy.database.engine.dispose)
        copy_migrated(self._store.database, copy.database)
        return copy


async def find_access(
    kube: Kube, namespaces: Sequence[str], tenant: str, *, writes: bool
) -> tuple[str, Access]:
    """The operator's own token in the first of the namespaces, or else the tenant's."""
    names = [REVIEWER] if writes else [READER, REVIEWER]
    places = [(namespace, name) for namespace in namespaces for name in names]
    places += [(tenant, OF_A_NAMESPACE[name]) for name in names]
    forbidden = set()
    for namespace, name in places:
        try:
            if access := await read_access(kube, namespace, name):
                return namespace, access
        except ApiError as error:
            if error.status != 403:
                raise
            forbidden.add((namespace, name))
    own = OF_A_NAMESPACE[names[0]]
    if (tenant, own) in forbidden:
        role = "goldgate-labeller" if writes else "goldgate-auditor"
        raise Problem(
            Reason.FORBIDDEN,
            f"you may not get the Secret {own} in {tenant}: ask for the role goldgate-editor or"
            f" {role} there, or name another namespace with -n",
        )
    raise Problem(
        Reason.OPERATOR_NOT_FOUND,
        f"no operator has put the Secret {own} in {tenant}, and you can get no {names[0]} in"
        f" {' or '.join(namespaces)}: give -n, --operator-namespace or --database-url",
    )


def proxy_path(url: str, namespace: str) -> str | None:
    """Where the API server passes requests on to `url`, if that is a Service's."""
    parts = urlsplit(url)
    service = _SERVICE_HOST.fullmatch(parts.hostname or "")
    if service is None or parts.hostname == "localhost":
        return None
    port = parts.port or (443 if parts.scheme == "https" else 80)
    scheme = "https:" if parts.scheme == "https" else ""
    services = SERVICE.path(service["namespace"] or namespace)
    return f"{services}/{scheme}{service['name']}:{port}/proxy"


async def ask_operator(kube: Kube, namespace: str, access: Access, name: str, params: Any) -> Any:
    path, headers = f"/queries/{name}", {TOKEN_HEADER: access.token}
    proxy = proxy_path(access.url, namespace)
    try:
        if proxy:
            return await kube.request("POST", proxy + path, params, headers=headers)
        return await _post(access.url.rstrip("/") + path, params, headers)
    except ApiError as error:
        if error.status == BAD_INPUT:
            raise InputError(error.message) from None
        if error.status == PROBLEM:
            reason, _, message = error.message.partition(": ")
            raise Problem(Reason(reason), message) from None
        raise Problem(
            Reason.FORBIDDEN if error.status in (401, 403) else Reason.OPERATOR_UNREACHABLE,
            f"asking the operator at {access.url} gave {error}",
        ) from None
    except UNREACHABLE as error:
        if proxy:
            raise
        # Not its repr, which may have the request's headers.
        cause = str(error) or "it timed out"
        raise Problem(
            Reason.OPERATOR_UNREACHABLE,
            f"the operator at {access.url} does not answer ({cause}): start it, give it an"
            " --advertise-url that is its Service's, or use --database-url",
        ) from None


async def _post(url: str, body: Any, headers: dict[str, str]) -> Any:
    # Neither a web proxy from the environment nor a redirect has any business seeing the token.
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    async with (
        aiohttp.ClientSession(timeout=timeout, trust_env=False) as session,
        session.post(url, json=body, headers=headers, allow_redirects=False) as response,
    ):
        if "json" not in response.content_type:
            raise ApiError(response.status, (await response.text(errors="replace"))[:200])
        answer = await response.json(content_type=None)
    if response.status >= 300:
        raise ApiError(response.status, answer.get("message", ""))
    return answer
