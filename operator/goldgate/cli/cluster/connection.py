"""How a command reaches the cluster, and the options that say so."""

import asyncio
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

import typer

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import SeenRollout
from goldgate.kube.client import ROLLOUT, UNREACHABLE, ApiError, Kube
from goldgate_scorers.errors import InputError

T = TypeVar("T")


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
