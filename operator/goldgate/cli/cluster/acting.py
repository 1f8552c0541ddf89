"""Asking the operator to act on a rollout, and waiting for its answer."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import NoReturn

import typer

from goldgate.api.actions import ACTION_ANNOTATION, Action, Verb
from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import LastAction, SeenRollout
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.output import ExitCode, Format, progress
from goldgate.kube.client import ROLLOUT, ApiError, Kube
from goldgate.report.terminal import plain
from goldgate_scorers.errors import InputError

_LONGEST_REASON = 1024
_POLL_SECONDS = 0.25


def act(
    cluster: Cluster, name: str, wish: Action, timeout: float, output: Format, **more: object
) -> NoReturn:
    """Exits with 0 if the operator accepts, and 1 if it refuses. `more` is for the JSON."""
    if len(wish.reason) > _LONGEST_REASON:
        raise InputError(f"--reason may have {_LONGEST_REASON} characters at most")
    deadline = time.monotonic() + timeout
    rollout = cluster.rollout(name)
    action = replace(
        wish,
        run=wish.run or _current_run(cluster, rollout, wish, deadline),
        by=cluster.cluster_user(),
        at=datetime.now(UTC).isoformat(),
    )
    cluster.call(_patch(cluster.kube, rollout, {"annotations": action.annotations()}))
    answer = _await_answer(cluster, name, action, deadline)
    about = {"rollout": name, "run": action.run or None, "by": action.by, **more}
    output.show(about | answer.to_json(), plain(f"{name}: {answer.message}"))
    raise typer.Exit(ExitCode.PASS if answer.accepted else ExitCode.FAIL)


def _current_run(cluster: Cluster, rollout: SeenRollout, wish: Action, deadline: float) -> str:
    if wish.verb == Verb.PIN:
        return ""
    name = rollout.metadata.name
    # In an emergency, an override follows on the heels of the change that it is for.
    while wish.verb == Verb.OVERRIDE and not rollout.is_current and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        rollout = cluster.rollout(name)
    if rollout.status.run is None:
        raise Problem(Reason.NO_RUN, f"{name} has no run yet: `goldgate status {name}` says why")
    progress(f"{name} is at run {rollout.status.run}, of {rollout.status.candidate}")
    return rollout.status.run


def _await_answer(cluster: Cluster, name: str, action: Action, deadline: float) -> LastAction:
    while True:
        rollout = cluster.rollout(name)
        answer = rollout.status.last_action
        is_standing = Action.read(rollout.metadata.annotations) == action
        if answer and answer.id == action.id:
            # Left there, it would take up the annotations' room and be restored with a backup.
            if not is_standing or cluster.call(_withdraw(cluster.kube, rollout)):
                return answer
        elif not is_standing:
            raise Problem(
                Reason.REQUEST_REPLACED,
                f"another request took this one's place: `goldgate audit list {name}` shows"
                " whether it was carried out first",
            )
        elif time.monotonic() > deadline:
            raise Problem(
                Reason.NO_ANSWER,
                "the operator has not answered. The request stands, and is carried out when it"
                f" does. To withdraw it, remove the rollout's annotation {ACTION_ANNOTATION}",
            )
        time.sleep(_POLL_SECONDS)


async def _withdraw(kube: Kube, rollout: SeenRollout) -> bool:
    """False if the rollout has changed since it was seen, perhaps by someone else's request."""
    metadata = {
        "resourceVersion": rollout.metadata.resource_version,
        "annotations": Action("").annotations(),
    }
    try:
        await _patch(kube, rollout, metadata)
    except ApiError as error:
        return error.status != 409
    return True


async def _patch(kube: Kube, rollout: SeenRollout, metadata: Json) -> None:
    meta = rollout.metadata
    # The UID keeps a request from reaching a rollout that has been recreated meanwhile.
    patch = {"metadata": {**metadata, "uid": meta.uid}}
    await kube.merge(ROLLOUT, meta.namespace, meta.name, patch, fieldManager="goldgate-cli")
