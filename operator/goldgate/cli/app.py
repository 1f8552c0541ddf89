"""The `goldgate` program: gathers the commands and turns errors into exit codes."""

import atexit
import gc
import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import fields, is_dataclass
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

# Each is the function or Typer of its name, in the module of its name unless it shares one.
_COMMANDS = {
    "rollback": "Go back to an earlier release, and block the present one.",
    "approve": "Promote a candidate that is awaiting approval.",
    "abort": "Stop an evaluation, or undo a promotion that is under way.",
    "retry": "Continue a run that stopped short, or unblock a rolled-back candidate.",
    "override": "In an emergency, promote after checking only the security rules. Needs --reason.",
    "audit": "Read and verify the audit table.",
    "baseline": "Show or change the model that candidates are compared with.",
    "calibrate": "Measure how well a judge or a code grader agrees with people.",
    "cases": "Show the cases in a golden set as goldgate reads them, or draft cases from traces.",
    "check": "Replay and judge a candidate here, with no cluster. The exit code is the verdict.",
    "compare": "Judge a candidate against a baseline from recorded scores. The exit code is the"
    " verdict.",
    "database": "Move the operator's database, or a namespace's history.",
    "digest": "Print the digest of an adapter or model, as `sha256` and `#sha256=` take it.",
    "explain": "Show why a run came out as it did: the verdict, the figures and the worst cases.",
    "fetch": "Download an adapter or model, and fail on any bytes but those of its digest.",
    "grade": "Grade recorded runs, or a stored run again. Exits with 4 if one cannot be judged.",
    "history": "Show what served when, who let it in and on which run, oldest first.",
    "init": "Write a suite and, for a workload, a policy and rollout. The cluster is only read.",
    "operator": "Run the operator against the cluster of the current kubeconfig. -o json logs as"
    " JSON.",
    "ray-head": "Run a Ray of one node for the operator's --ray-address. Its token is"
    " RAY_AUTH_TOKEN.",
    "power": "Estimate from earlier scores what a suite can detect, and what a verdict will cost.",
    "report": "Write a run's report: the verdict, what changed, and trajectories side by side.",
    "review": "Label the trajectories that runs set aside, without seeing their grade or model.",
    "run": "Replay cases on one model or several, show what fails, and rank them. There is no"
    " verdict.",
    "sidecar": "Beside vLLM or SGLang, keep the promoted adapters loaded, and relay requests.",
    "status": "Show where a rollout stands, and what to do next.",
    "trajectories": "List the runs in a trace file, with their tool calls and answers.",
    "validate": "Check manifests and their golden sets without a cluster.",
    "verify": "Wait for the operator to verify a canary, as a step of its analysis.\n\nExit code"
    " 0 if it answers like the candidate or is no new candidate's, and 1 if it does not.",
    "view": "Look through rollouts, runs and trials in a browser. With no cluster named, local"
    " runs.",
}
# In the order in which a newcomer needs them.
JOBS = {
    "Write a golden set": ("init", "cases", "validate", "trajectories", "grade"),
    "Try models on this machine": ("run", "check", "compare", "power"),
    "See what happened": ("view", "explain", "report", "status", "history", "audit"),
    "Steer a rollout": ("approve", "retry", "abort", "rollback", "override", "baseline"),
    "Hold judges to people's labels": ("review", "calibrate"),
    "Run the platform": (
        "operator",
        "ray-head",
        "sidecar",
        "database",
        "digest",
        "fetch",
        "verify",
    ),
}
_SHARED_MODULES = {
    "actions": ("rollback", "approve", "abort", "retry", "override"),
    "cases": ("trajectories",),
    "labels": ("review", "calibrate"),
    "operator": ("ray-head",),
    "runs": ("explain", "report", "history"),
    "scores": ("compare", "power"),
    "status": ("verify",),
    "weights": ("digest", "fetch"),
}
_MODULES = {name: module for module, names in _SHARED_MODULES.items() for name in names}
_ANSWERED = "\n\nExit code 0 if it is accepted, and 1 if it is refused."


def _refuse_repeats(command: TyperCommand | TyperGroup, context: Any, args: list[str]) -> None:
    """The parser would keep an option's last value, and drop the others without a word."""
    single = [
        copy(param)
        for param in command.params
        if isinstance(param, TyperOption) and not (param.multiple or param.is_flag or param.count)
    ]
    names = {option.name for option in single}
    for option in single:
        option.multiple = True
    gathering = copy(command)
    gathering.params = [*single, *(param for param in command.params if param.name not in names)]
    given, _, _ = gathering.make_parser(context).parse_args(list(args))
    for option in single:
        # The values are not shown, as a URL may hold a password.
        if len(set(given.get(option.name or "", ()))) > 1 and not context.resilient_parsing:
            context.fail(f"{max(option.opts, key=len)} takes one value, and was given several.")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class _Program(_Group):
    """It lists its commands by their help alone, and imports only the one that is asked for."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name, help=text) for name, text in _COMMANDS.items()}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _COMMANDS))
        room = formatter.width - 6 - width
        for job, names in JOBS.items():
            with formatter.section(job):
                rows = [(n.ljust(width), self.commands[n].get_short_help_str(room)) for n in names]
                formatter.write_dl(rows)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


def load_command(name: str) -> Any:
    module, text = _MODULES.get(name, name), _COMMANDS[name]
    found = getattr(import_module(f"goldgate.cli.commands.{module}"), name.replace("-", "_"))
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        group = typer.Typer()
        for each in found.registered_commands:
            group.command(each.name, cls=_Command)(_with_option_groups(each.callback))
        holder.add_typer(group, name=name, cls=_Group, help=text, no_args_is_help=True)
    else:
        text += _ANSWERED if module == "actions" else ""
        holder.command(name, cls=_Command, help=text)(_with_option_groups(found))
    return typer.main.get_group(holder).commands[name]


def _with_option_groups(command: Any) -> Callable[..., None]:
    """A parameter that is a dataclass stands for an option for each of its fields.

    A first one is the way to the cluster: its options come last, and it is closed afterwards.
    """
    own = list(inspect.signature(command).parameters.values())
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    way = own[0].name if own[0].name in groups else None
    options = []
    for each in sorted(own, key=lambda each: each.name == way):
        parts = (
            inspect.signature(each.annotation).parameters.values()
            if each.name in groups
            else [each]
        )
        options += [part.replace(kind=part.KEYWORD_ONLY) for part in parts]

    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{f.name: arguments.pop(f.name) for f in fields(group)})
        with arguments[way].opened if way else nullcontext():
            command(**arguments)

    run.__dict__["__signature__"], run.__doc__ = inspect.Signature(options), command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in options}
    return run


def _print_version(is_asked: bool) -> None:
    if is_asked:
        # Here, as it takes as long to load as all the rest of `--help`.
        from importlib.metadata import version

        print(f"goldgate {version('goldgate')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    app = typer.Typer(
        name="goldgate",
        help="Promote a LoRA adapter or model only after it clears the baseline on a golden set."
        "\n\nExit codes: 0 Pass or success, 1 Fail, 2 invalid input, 3 Inconclusive, 4 Error.",
        cls=_Program,
        callback=_options,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    try:
        app()
    except Exception as error:
        sys.exit(_explain(error))


def program() -> None:
    # Cases, trials and imported modules live as long as the process. At Python's default, looking
    # through them for garbage again and again takes a fifth of a `check`.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    # Cases are in any language, whatever the locale.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    main()


def _explain(error: Exception) -> int:
    # Here, as they load pydantic, which `--help` can do without.
    from goldgate.api.reasons import Problem
    from goldgate.cli.output import ExitCode
    from goldgate_scorers.errors import InputError

    if isinstance(error, InputError | Problem):
        print(f"error: {error}", file=sys.stderr)
    elif isinstance(error, OSError) and error.filename:
        print(f"error: {error.filename}: {error.strerror}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    # Python's own exit code for a crash is 1, which would read as a Fail verdict.
    return ExitCode.INVALID if isinstance(error, InputError) else ExitCode.ERROR
