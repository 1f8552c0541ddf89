"""`goldgate check`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli import options
from goldgate.cli.local_store import view_command
from goldgate.cli.options import EngineFlags
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.cli.report_files import report_outputs, reporting_problems, write_reports
from goldgate.cli.scores import TrialFiles
from goldgate.evaluation.local import LocalGate
from goldgate.library.checking import judge
from goldgate.library.local_store import open_local_store
from goldgate.library.progress import shown_progress
from goldgate.library.requests import CheckFlags, read_request, with_own
from goldgate.library.reserve import for_gating
from goldgate.manifests.outputs import (
    BASELINE_FILE,
    Output,
    read_baseline_file,
    sparing_inputs,
)
from goldgate.release.permissions import read_places
from goldgate.report.words import paragraphs, steps_block
from goldgate_scorers.errors import InputError


def check(
    *,
    suite: options.Suite = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with a GatePolicy.")
    ] = None,
    filename: options.Manifests = None,
    rollout: options.Rollout = None,
    candidate: Annotated[
        str | None,
        typer.Option(
            help="The adapter or model to judge: a path, a URI, or its name at --endpoint."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            help="The model to compare with. Default: what the manifests serve, or with --suite"
            " the base model."
        ),
    ] = None,
    candidate_endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The candidate's own server, beside --endpoint. Its key is CANDIDATE_API_KEY.",
        ),
    ] = None,
    candidate_system: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The candidate's system prompt, in place of the suite's."
        ),
    ] = None,
    baseline_system: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Likewise for --baseline.")
    ] = None,
    base_model: options.BaseModel = None,
    baseline_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A file with the pinned baseline, in place of --baseline."
        ),
    ] = None,
    update_baseline: Annotated[
        bool,
        typer.Option(
            "--update-baseline",
            help="Record the outcome in --baseline-file, which is created if need be.",
        ),
    ] = False,
    approve: Annotated[
        bool,
        typer.Option(
            "--approve",
            help="Let through a candidate that waits for a person, as after a rejection.",
        ),
    ] = False,
    retry: Annotated[
        bool,
        typer.Option(
            "--retry", help="Judge a refused candidate again, as when its name means other weights."
        ),
    ] = False,
    reserved: Annotated[
        bool,
        typer.Option("--reserved", help="Only the reserved cases, and any that can block alone."),
    ] = False,
    max_calls: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The policy's maxCalls: at most N requests for the verdict."
        ),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Run one round, and say what a verdict will cost.")
    ] = False,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Go on from a run that one of those two stopped."),
    ] = None,
    engine: EngineFlags,
    tool_server: options.ToolServers = None,
    no_cache: options.NoCache = False,
    database_url: options.DatabaseUrl = None,
    files: TrialFiles,
    reports: Annotated[
        list[Path] | None,
        typer.Option(
            "--report",
            metavar="FILE",
            help="Write a report to this .html, .md or .xml (JUnit) file. May be repeated.",
        ),
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if update_baseline and not baseline_file:
        raise InputError("--update-baseline needs --baseline-file")
    if update_baseline and estimate:
        raise InputError("--estimate releases nothing: leave out --update-baseline")
    if reserved and baseline_file:
        raise InputError("a baseline file is for the whole suite: leave out --reserved")
    reports = reports or []
    outputs = [*report_outputs(reports), *files.outputs]
    if baseline_file and update_baseline:
        outputs.append(Output(baseline_file, BASELINE_FILE))
    file = None
    if baseline_file and (baseline_file.exists() or not update_baseline):
        file = read_baseline_file(baseline_file)
        if baseline:
            progress(f"{baseline_file} pins {file.baseline.name}, so --baseline is not used")
    if suite and (candidate_endpoint or candidate_system or baseline_system):
        # Something else than the model is what changes.
        candidate, baseline = candidate or baseline, baseline or candidate
    flags = CheckFlags(
        suite=suite,
        policy=policy,
        manifests=filename or [],
        rollout=rollout,
        candidate=candidate,
        baseline=baseline,
        base_model=base_model,
        engine=engine,
    )
    with reporting_problems(reports), sparing_inputs(outputs):
        request = replace(read_request(flags), resume=resume).with_max_calls(max_calls)
        request = with_own(request, candidate_endpoint, candidate_system, baseline_system)
        if reserved:
            request = replace(request, suite=for_gating(request.suite))
        places = read_places(tool_server or [], request.suite.agent)
        store = open_local_store(database_url)
    with shown_progress() as listener:
        gate = LocalGate(
            store, request.suite, request.engine, os.environ, not no_cache, listener, places
        )
        gate.only_estimates = estimate
        update = baseline_file if update_baseline else None
        result = judge(gate, request, file, update=update, approve=approve, retry=retry)
    run = result.checked.run
    steps = [paragraphs(steps_block([view_command(run.id, database_url)]))] if run else []
    output.show(result.to_json(), "\n\n".join([repr(result), *steps]))
    files.write(store, [run] if run else [], request.suite)
    if reports:
        write_reports(result.report(), reports)
    if result.passed:
        raise typer.Exit(ExitCode.PASS)
    is_held = result.checked.is_held
    raise typer.Exit(ExitCode.INCONCLUSIVE if is_held else ExitCode[result.verdict.name])
