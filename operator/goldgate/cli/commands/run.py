"""`goldgate run`."""

import os
from typing import Annotated

import typer

from goldgate.cli import options
from goldgate.cli.local_store import view_command
from goldgate.cli.options import EngineFlags
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.cli.scores import TrialFiles
from goldgate.evaluation.local import LocalGate, selected
from goldgate.library.local_store import open_local_store
from goldgate.library.progress import shown_progress
from goldgate.library.requests import CheckFlags, read_models
from goldgate.library.reserve import for_choosing
from goldgate.library.scoring import rank
from goldgate.manifests.outputs import sparing_inputs
from goldgate.release.permissions import read_places
from goldgate.report.words import paragraphs, steps_block


def run(
    *,
    more: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="More models, as --model ckpt/step-* gives."),
    ] = None,
    suite: options.Suite = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="An adapter or model: a path, a URI, or its name at --endpoint. Repeat it to rank"
            " several."
        ),
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only the cases whose id matches.")
    ] = None,
    capability: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only the cases of this capability.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, max=100, help="Trials of each case. Default: the suite's.")
    ] = None,
    files: TrialFiles,
    filename: options.Manifests = None,
    rollout: options.Rollout = None,
    base_model: options.BaseModel = None,
    engine: EngineFlags,
    tool_server: options.ToolServers = None,
    no_cache: options.NoCache = False,
    database_url: options.DatabaseUrl = None,
    output: OutputOption = Format.TEXT,
) -> None:
    flags = CheckFlags(
        suite=suite,
        manifests=filename or [],
        rollout=rollout,
        base_model=base_model,
        engine=engine,
    )
    with sparing_inputs(files.outputs):
        request, models = read_models(flags, [*(model or []), *(more or [])])
        chosen = for_choosing(selected(request.suite, case or [], capability or []), case or [])
        chosen = chosen.model_copy(update={"trials": trials or chosen.trials})
        places = read_places(tool_server or [], chosen.agent)
        store = open_local_store(database_url)
    with shown_progress(len(models)) as listener:
        gate = LocalGate(store, chosen, request.engine, os.environ, not no_cache, listener, places)
        result = rank(gate, models)
    files.write(store, [outcome.run for outcome in result.outcomes], request.suite)
    steps = paragraphs(steps_block([view_command(result.ranking.run, database_url)]))
    output.show(result.to_json(), f"{result!r}\n\n{steps}")
    if result.problem:
        progress(f"error: {result.problem.message}")
        raise typer.Exit(ExitCode.ERROR)
