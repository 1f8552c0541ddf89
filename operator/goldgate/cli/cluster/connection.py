"""How a command reaches the cluster and the store, and the options that say so.

@app.command("count")
@connected
def count(connection: Connection, rollout: str) -> None:
    print(connection.ask(count_rows, RowFilter(name=rollout, namespace=connection.scope)))
"""

import functools
import getpass
import inspect
import json
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason

if TYPE_CHECKING:
    import asyncio

    from goldgate.cli.cluster.seen_rollout import SeenRollout
    from goldgate.kube.client import Kube
    from goldgate.queries import P, Query
    from goldgate.queries.access import Access
    from goldgate.store.store import Store

T = TypeVar("T")

_USUAL_NAMESPACE = "goldgate"
# A namespace's token is replaced from time to time, and `view` runs for hours.
_TOKEN_SECONDS = 300


@dataclass
class Cluster:
    """Each field is an option. Nothing is opened until it is needed."""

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
    def _runner(self) -> "asyncio.Runner":
        import asyncio

        return self.opened.enter_context(asyncio.Runner())

    @cached_property
    def kube(self) -> "Kube":
        from goldgate.kube.client import Kube

        kube = self.call(Kube.connect(self.kubeconfig, self.context))
        self.opened.callback(lambda: self._runner.run(kube.close()))
        return kube

    def call(self, request: Coroutine[Any, Any, T]) -> T:
        """Wait for a request to the API server, and put its failure in words."""
        from goldgate.kube.client import UNREACHABLE, ApiError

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

    def rollout(self, name: str) -> "SeenRollout":
        from goldgate.cli.cluster.seen_rollout import SeenRollout
        from goldgate.kube.client import ROLLOUT
        from goldgate_scorers.errors import InputError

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

    def ask(self, query: "Query[P]", params: "P") -> Any:
        if self.database_url:
            store = self.writable_store if query.writes else self.readable_store
            # Through JSON, so that a command cannot tell the two ways apart.
            return json.loads(json.dumps(query.answer(store, params)))
        from goldgate.cli.cluster.query_client import ask_operator

        namespace, access = self.operator(writes=query.writes)
        body = params.model_dump(mode="json")
        return self.call(ask_operator(self.kube, namespace, access, query.name, body))

    @property
    def tenant(self) -> str | None:
        """The one namespace that the user may read, unless they may read all."""
        return None if self.database_url else self.operator()[1].tenant

    def user(self) -> str:
        """With a database, the login name, which nothing vouches for."""
        return getpass.getuser() if self.database_url else self.cluster_user()

    def operator(self, *, writes: bool = False) -> "tuple[str, Access]":
        """Its namespace, and how to reach it."""
        from goldgate.cli.cluster.query_client import find_access

        if time.monotonic() > self._found_until:
            self._found, self._found_until = {}, time.monotonic() + _TOKEN_SECONDS
        if writes not in self._found:
            likely = dict.fromkeys([_USUAL_NAMESPACE, self.kube.namespace, self.rollout_namespace])
            namespaces = [self.operator_namespace] if self.operator_namespace else list(likely)
            search = find_access(self.kube, namespaces, self.rollout_namespace, writes=writes)
            self._found[writes] = self.call(search)
        return self._found[writes]

    @cached_property
    def _store(self) -> "Store":

        from goldgate.store.store import Store
        from goldgate_scorers.errors import InputError

        # Not Store.open, which would create tables or migrate them under a running operator.
        store = Store(self.database_url or "", create=False)
        self.opened.callback(store.database.engine.dispose)
        if store.database.is_empty:
            raise InputError("that database has no goldgate tables: check --database-url")
        return store

    @property
    def writable_store(self) -> "Store":
        from goldgate_scorers.errors import InputError

        if not self.database_url:
            raise InputError("this needs the database: give --database-url")
        if not self._store.database.is_current:
            raise Problem(Reason.DATABASE_VERSION, "use the goldgate that the operator runs")
        return self._store

    @cached_property
    def readable_store(self) -> "Store":
        from tempfile import TemporaryDirectory

        from goldgate.store.copying import copy_migrated
        from goldgate.store.store import Store

        if self._store.database.is_current:
            return self._store
        folder = self.opened.enter_context(TemporaryDirectory(prefix="goldgate-"))
        copy = Store(f"sqlite:///{folder}/migrated.db", is_cache=True)
        self.opened.callback(copy.database.engine.dispose)
        copy_migrated(self._store.database, copy.database)
        return copy


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, a Cluster or a Connection, into its options."""
    first, *own = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(f.name, first.KEYWORD_ONLY, default=f.default, annotation=f.type)
        for f in fields(first.annotation)
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        cluster = first.annotation(**{each.name: arguments.pop(each.name) for each in shared})
        with cluster.opened:
            command(cluster, **arguments)

    run.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    run.__annotations__ = {each.name: each.annotation for each in [*own, *shared]}
    return run
