"""`goldgate approve`, `abort`, `retry`, `rollback` and `override`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, NoReturn

import typer

from goldgate.api.meta import Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import (
    ACTION_ANNOTATION,
    Action,
    EarlierRelease,
    LastAction,
    SeenRollout,
    Verb,
)
from goldgate.cli.cluster import Cluster
from goldgate.cli.options import RolloutName
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.kube.client import ROLLOUT, ApiError, Kube
from goldgate.report.words import plain
from goldgate.targets.serving import is_part_of, short_name
from goldgate_scorers.errors import InputError

_LONGEST_REASON = 1024
_SHORTEST_DIGEST = 7
_POLL_SECONDS = 0.25


def act(
    cluster: Cluster, name: str, request: Action, timeout: float, output: Format, **more: object
) -> NoReturn:
    """Ask the operator, and exit with 0 if it accepts or 1 if not. `more` is for the JSON."""
    if len(request.reason) > _LONGEST_REASON:
        raise InputError(f"--reason may have {_LONGEST_REASON} characters at most")
    deadline = time.monotonic() + timeout
    rollout = cluster.rollout(name)
    action = replace(
        request,
        run=request.run or _current_run(cluster, rollout, request, deadline),
        by=cluster.cluster_user(),
        at=datetime.now(UTC).isoformat(),
    )
    cluster.call(_patch(cluster.kube, rollout, {"annotations": action.annotations()}))
    answer = _await_answer(cluster, name, action, deadline)
    about = {"rollout": name, "run": action.run or None, "by": action.by, **more}
    output.show(about | answer.to_json(), plain(f"{name}: {answer.message}"))
    raise typer.Exit(ExitCode.PASS if answer.accepted else ExitCode.FAIL)


def _current_run(cluster: Cluster, rollout: SeenRollout, request: Action, deadline: float) -> str:
    if request.verb == Verb.PIN:
        return ""
    name = rollout.metadata.name
    # In an emergency, an override follows on the heels of the change that it is for.
    while request.verb == Verb.OVERRIDE and not rollout.is_current and time.monotonic() < deadline:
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
    """Remove an answered request. False if the rollout has changed since it was seen."""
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


def choose(options: Sequence[EarlierRelease], text: str) -> EarlierRelease:
    name, _, digest = text.partition("#sha256=")

    def is_meant(release: EarlierRelease) -> bool:
        if digest:
            return release.digest == digest.lower()
        start = name.lower().removeprefix("sha256:")
        is_digest = len(start) >= _SHORTEST_DIGEST and (release.digest or "").startswith(start)
        names = [each for each in (release.model, release.requested) if each]
        is_named = name.rstrip("/") in (release.id, *names, *map(short_name, names))
        return is_digest or is_named or is_part_of(name, release.model)

    meant = list(filter(is_meant, options))
    if len(meant) == 1:
        return meant[0]
    known = ", ".join(f"{each.model} ({each.id})" for each in meant or options) or "none"
    if meant:
        raise InputError(f"--to {text} could mean {known}: give the id in brackets")
    raise InputError(
        f"--to {text} is no release to go back to. Those are: {known}. Any other has to be made the"
        " candidate, and `goldgate override` insists on it"
    )


def route_to(release: EarlierRelease, serving: str | None) -> str:
    if serving in [short_name(name) for name in (release.model, release.requested) if name]:
        return f"to {release.model}, which the workload has already"
    return f"from {serving} to {release.model}" if serving else f"to {release.model}"


Run = Annotated[
    str | None, typer.Option(metavar="ID", help="Refuse unless this is the current run.")
]
Why = Annotated[str, typer.Option(help="Why, for the audit table.", show_default=False)]
Timeout = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the answer.")
]


def _refuse_empty(**options: str | None) -> None:
    """A script's unset variable must not stand for whatever happens to be current."""
    for name, value in options.items():
        if value is not None and not value.strip():
            raise InputError(f"--{name} is empty")


def rollback(
    cluster: Cluster,
    rollout: RolloutName,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="An earlier release, by name, URI or digest. Default: the last not known to fail.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say where it would go.")] = False,
    reason: Why = "",
    run: Run = None,
    timeout: Timeout = 30,
    output: OutputOption = Format.TEXT,
) -> None:
    _refuse_empty(run=run, to=to)
    status = cluster.rollout(rollout).status
    options = status.earlier or []
    chosen = choose(options, to.strip()) if to else next(iter(options), None)
    # During a change, the status names what is being replaced and not what the workload has.
    serving = status.short.serving if status.short and not status.change else None
    if chosen and chosen.identity and status.serving and chosen.model == status.serving.name:
        # A tag that has moved gives two releases one name.
        serving = serving if chosen.identity.written == status.serving.written else None
    route = chosen and route_to(chosen, serving)
    if not dry_run:
        if route:
            progress(f"{rollout} is going back {route}")
        # With no release to name, the operator says why, and the refusal gets its audit row.
        action = Action(
            Verb.ROLLBACK, run=run or "", reason=reason, data=chosen.id if chosen else ""
        )
        act(cluster, rollout, action, timeout, output, to=chosen and chosen.model)
    message = f"would go back {route}" if route else "has no earlier release to go back to"
    about = {"rollout": rollout, "run": status.run, "by": None, "id": None, "action": Verb.ROLLBACK}
    answer = {"accepted": False, "message": message, "dryRun": True, "to": chosen and chosen.model}
    output.show(about | answer, plain(f"{rollout} {message}"))
    raise typer.Exit(ExitCode.PASS if chosen else ExitCode.FAIL)


def _asking(verb: Verb) -> Callable[..., None]:
    def command(
        cluster: Cluster,
        rollout: RolloutName,
        reason: Why = "",
        run: Run = None,
        timeout: Timeout = 30,
        output: OutputOption = Format.TEXT,
    ) -> None:
        if verb is Verb.OVERRIDE and not reason.strip():
            raise InputError("an override needs --reason")
        _refuse_empty(run=run)
        act(cluster, rollout, Action(verb, run=run or "", reason=reason), timeout, output)

    return command


approve, abort, retry, override = map(
    _asking, (Verb.APPROVE, Verb.ABORT, Verb.RETRY, Verb.OVERRIDE)
)
