"""`goldgate run`."""

import asyncio
import os
from typing import Annotated

import typer

from goldgate.cli import options
from goldgate.cli.commands.check import CheckFlags, read_models
from goldgate.cli.local_store import open_local_store, view_command
from goldgate.cli.options import EngineFlags
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.cli.progress import shown_progress
from goldgate.cli.scores import TrialFiles
from goldgate.evaluation.local import LocalGate, score, selected
from goldgate.gate.decision import Verdict
from goldgate.manifests.outputs import sparing_inputs
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import ranking
from goldgate.queries.runs import RunChoice
from goldgate.release.permissions import read_places
from goldgate.report.status import scoring_text
from goldgate.report.text import ranking_text
from goldgate.report.words import paragraphs, steps_block

_MOST_CASES_SHOWN = 100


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
        chosen = selected(request.suite, case or [], capability or [])
        chosen = chosen.model_copy(update={"trials": trials or chosen.trials})
        places = read_places(tool_server or [], chosen.agent)
        store = open_local_store(database_url)
    with shown_progress(len(models)) as listener:
        gate = LocalGate(store, chosen, request.engine, os.environ, not no_cache, listener, places)
        outcomes = asyncio.run(score(gate, models))
    if problem := outcomes[-1].problem:
        raise problem

    ranked = ranking.answer(store, RunChoice(run=outcomes[0].run.id))
    wanted = ExplainChoice(run=ranked.run, cases=_MOST_CASES_SHOWN)
    if len(chosen.cases) == 1:
        # There is room for its whole answer, even if that is right.
        wanted = wanted.model_copy(update={"passing": True, "characters": 100_000})
    answer = explanation.answer(store, wanted)
    files.write(store, [outcome.run for outcome in outcomes], request.suite)
    about = {"reused": sum(each.reused for each in outcomes), "cases": answer.worst_cases}
    cases = scoring_text(answer, ranked.models[0].model, ranked.models[0].failing)
    steps = paragraphs(steps_block([view_command(ranked.run, database_url)]))
    text = "\n\n".join(filter(None, (cases, ranking_text(ranked), steps)))
    output.show(ranked.model_dump(mode="json") | about, text)
    for outcome in outcomes:
        if errors := [each for each in outcome.decision.findings if each.outcome is Verdict.ERROR]:
            said = explanation.answer(store, ExplainChoice(run=outcome.run.id, cases=0))
            cause = said.first_loss or errors[0].message
            progress(f"error: {outcome.run.candidate.name}: {errors[0].reason}: {cause}")
            raise typer.Exit(ExitCode.ERROR)
