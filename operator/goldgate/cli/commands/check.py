"""`goldgate check`."""

import asyncio
import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli import replay_options as options
from goldgate.cli.check_request import CheckFlags, read_request
from goldgate.cli.engine_flags import EngineFlags
from goldgate.cli.local_store import open_local_store, view_command
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.cli.progress_display import shown_progress
from goldgate.cli.report_files import report_outputs, reporting_problems, write_reports
from goldgate.cli.trial_files import TrialFiles
from goldgate.evaluation import check as checking
from goldgate.evaluation.local import LocalGate
from goldgate.gate.findings import counted
from goldgate.manifests.baseline_files import BASELINE_FILE, read_baseline_file, swap_baseline_file
from goldgate.manifests.outputs import Output, sparing_inputs
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import report_data
from goldgate.queries.runs import RunChoice
from goldgate.queries.withholding import withheld
from goldgate.release.live_parts import read_places
from goldgate.release.run_parts import Consent
from goldgate.report.data import Report
from goldgate.report.standing import models_text
from goldgate.report.terminal import facts, paragraphs, steps_block
from goldgate.report.text import decision_text
from goldgate.report.words import calls_text
from goldgate_scorers.errors import InputError
from goldgate_scorers.metering import metered
from goldgate_scorers.withholding import Withholder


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
    engine: EngineFlags,
    tool_server: options.ToolServers = None,
    no_cache: options.NoCache = False,
    database_url: options.DatabaseUrl = None,
    trajectories: options.Trajectories = None,
    scores: options.Scores = None,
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
    reports = reports or []
    files = TrialFiles(trajectories, scores)
    outputs = [*report_outputs(reports), *files.outputs]
    if baseline_file and update_baseline:
        outputs.append(Output(baseline_file, BASELINE_FILE))
    file = None
    if baseline_file and (baseline_file.exists() or not update_baseline):
        file = read_baseline_file(baseline_file)
        if baseline:
            progress(f"{baseline_file} pins {file.baseline.name}, so --baseline is not used")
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
        request = read_request(flags)
        places = read_places(tool_server or [], request.suite.agent)
        store = open_local_store(database_url)
    approval = Consent(by="--approve") if approve else None
    with shown_progress() as onlooker, metered() as calls:
        gate = LocalGate(
            store, request.suite, request.engine, os.environ, not no_cache, onlooker, places
        )
        judge = partial(
            checking.check, gate, request, update=update_baseline, approval=approval, retry=retry
        )
        checked, new_file = asyncio.run(judge(file)), None
        runs = [*checked.runs]
        while baseline_file and update_baseline:
            new_file = checked.new_file or checking.remembered(store, checked, file)
            new_file = None if new_file == file else new_file
            if new_file is None or swap_baseline_file(baseline_file, file, new_file):
                break
            file = read_baseline_file(baseline_file)
            if checked.new_file:
                progress(f"{baseline_file} has changed, so the candidate is judged against that")
                checked = asyncio.run(judge(file))
                runs += checked.runs
    if new_file:
        progress(f"{baseline_file} is updated, and pins {new_file.baseline.name}")
    trials = sum(each.status.decision.trials for each in runs if each.status.decision)
    totals = {"trials": trials, "modelCalls": calls["model"], "judgeCalls": calls["judge"]}

    run, decision = checked.run, withheld(checked.decision, Withholder.of(request.suite.cases))
    about = {
        "run": run and run.id,
        "integrity": run and run.candidate.integrity,
        "digest": run and run.candidate.sha256,
        "models": checked.models,
        "reused": checked.reused,
        "baselineUpdated": new_file is not None,
        "held": checked.is_held,
        "totals": totals,
    }
    parts = [decision_text(decision), models_text(**dict(checked.models))]
    if run:
        said = {
            "First lost trial": explanation.answer(
                store, ExplainChoice(run=run.id, cases=0)
            ).first_loss,
            "In all": f"{counted(trials, 'trial')}, {calls_text(calls['model'], calls['judge'])}",
            "Held": checked.is_held and "a person must approve it: check again with --approve",
        }
        parts.append(paragraphs(facts(said), steps_block([view_command(run.id, database_url)])))
    output.show(decision.to_json() | about, "\n\n".join(parts))
    files.write(store, [run] if run else [], request.suite)
    if reports:
        report = Report(decision=decision, candidate=checked.models.candidate)
        if run:
            report = report_data.answer(store, RunChoice(run=run.id))
        write_reports(report, reports)
    if checked.is_cleared:
        raise typer.Exit(ExitCode.PASS)
    raise typer.Exit(ExitCode.INCONCLUSIVE if checked.is_held else ExitCode[decision.verdict.name])
