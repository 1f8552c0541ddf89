"""The `goldgate` program: gathers the commands and turns errors into exit codes."""

import atexit
import gc
import importlib
import pkgutil
import sys
from copy import copy
from io import TextIOWrapper
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from goldgate.cli import commands
from goldgate.cli.output import ExitCode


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


def _strict(app: typer.Typer) -> typer.Typer:
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        group.cls = _Group
        if group.typer_instance:
            _strict(group.typer_instance)
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"goldgate {version('goldgate')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Those that come before a command."""


def _app(first_word: str | None) -> typer.Typer:
    app = typer.Typer(
        name="goldgate",
        help="Promote a LoRA adapter or model only after it clears the baseline on a golden set."
        "\n\nExit codes: 0 Pass or success, 1 Fail, 2 invalid input, 3 Inconclusive, 4 Error.",
        callback=_options,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    modules = [each.name for each in pkgutil.iter_modules(commands.__path__)]
    # Typer builds every command that it is given, whichever is asked for.
    for module in [first_word] if first_word in modules else modules:
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module}").app)
    return _strict(app)


def main() -> None:
    try:
        _app(next(iter(sys.argv[1:]), None))()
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


def _explain(error: Exception) -> ExitCode:
    import traceback

    from goldgate.api.problem import Problem
    from goldgate_scorers.errors import InputError

    if isinstance(error, InputError | Problem):
        print(f"error: {error}", file=sys.stderr)
    elif isinstance(error, OSError) and error.filename:
        print(f"error: {error.filename}: {error.strerror}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    # Python's own exit code for a crash is 1, which would read as a Fail verdict.
    return ExitCode.INVALID if isinstance(error, InputError) else ExitCode.ERROR
