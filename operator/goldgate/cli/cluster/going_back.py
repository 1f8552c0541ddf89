"""`goldgate rollback`: it says where it is going, and asks for exactly that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import typer

from goldgate.api.actions import Action
from goldgate.api.rollout import EarlierRelease
from goldgate.cli.cluster.acting import act
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.output import ExitCode, Format, progress
from goldgate.report.terminal import plain
from goldgate.targets.values import short_name
from goldgate_scorers.errors import InputError

_SHORTEST_DIGEST = 7


def go_back(
    cluster: Cluster,
    name: str,
    wish: Action,
    to: str | None,
    timeout: float,
    output: Format,
    *,
    dry_run: bool,
) -> NoReturn:
    status = cluster.rollout(name).status
    options = status.earlier or []
    chosen = choose(options, to.strip()) if to else next(iter(options), None)
    serving = (status.short and status.short.serving) or "what is serving"
    route = f"from {serving} to {chosen.model}" if chosen else None
    if not dry_run:
        if route:
            progress(f"{name} is going back {route}")
        # With no release to name, the operator says why, and the refusal gets its audit row.
        wish = replace(wish, data=chosen.id if chosen else "")
        act(cluster, name, wish, timeout, output, to=chosen and chosen.model)
    message = f"would go back {route}" if route else "has no earlier release to go back to"
    about = {"rollout": name, "run": status.run, "by": None, "id": None, "action": wish.verb}
    answer = {"accepted": False, "message": message, "dryRun": True, "to": chosen and chosen.model}
    output.show(about | answer, plain(f"{name} {message}"))
    raise typer.Exit(ExitCode.PASS if chosen else ExitCode.FAIL)


def choose(options: Sequence[EarlierRelease], text: str) -> EarlierRelease:
    name, _, digest = text.partition("#sha256=")

    def is_meant(release: EarlierRelease) -> bool:
        if digest:
            return release.digest == digest.lower()
        start = name.lower().removeprefix("sha256:")
        is_digest = len(start) >= _SHORTEST_DIGEST and (release.digest or "").startswith(start)
        names = [each for each in (release.model, release.requested) if each]
        return is_digest or name.rstrip("/") in (release.id, *names, *map(short_name, names))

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
