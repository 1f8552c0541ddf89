"""Names from the cluster for the shell's Tab key. Typer completes commands and options."""

import asyncio
import logging
from typing import Annotated, Any

import typer

from goldgate.api.kinds import DEPLOYMENT, Kind
from goldgate.api.problem import Problem
from goldgate.cli.cluster.connection import Cluster
from goldgate.kube.client import ROLLOUT
from goldgate_scorers.errors import InputError

# The user's prompt is frozen for as long as this.
_PATIENCE_SECONDS = 3


def rollout_names(context: typer.Context) -> list[str]:
    return _names(context, ROLLOUT)


def deployment_names(context: typer.Context) -> list[str]:
    return _names(context, DEPLOYMENT)


def _names(context: typer.Context, kind: Kind) -> list[str]:
    # A message would land in the middle of what is being typed.
    logging.disable()
    given = context.params
    cluster = Cluster(given["namespace"], given["context"], given["kubeconfig"])
    try:
        with cluster.opened:
            request = cluster.kube.list(kind, cluster.rollout_namespace)
            items = cluster.call(asyncio.wait_for(request, _PATIENCE_SECONDS))
    except (InputError, Problem):
        return []
    return [item["metadata"]["name"] for item in items]


def rollout_argument(help: str) -> Any:
    return typer.Argument(help=help, autocompletion=rollout_names)


RolloutName = Annotated[str, rollout_argument("The AdapterRollout.")]
