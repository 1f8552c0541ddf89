"""`goldgate approve`, `abort`, `retry`, `rollback` and `override`."""

from collections.abc import Callable
from typing import Annotated

import typer

from goldgate.api.actions import Action, Verb
from goldgate.cli.cluster.acting import act
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.cluster.going_back import go_back
from goldgate.cli.completion import RolloutName
from goldgate.cli.output import Format, OutputOption
from goldgate_scorers.errors import InputError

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
    wish = Action(Verb.ROLLBACK, run=run or "", reason=reason)
    go_back(cluster, rollout, wish, to, timeout, output, dry_run=dry_run)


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
