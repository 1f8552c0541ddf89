"""`goldgate grade`: score runs that were recorded elsewhere, or a stored run again."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import typer

from goldgate.api.meta import Json
from goldgate.api.suite import LoadedSuite
from goldgate.cli.cluster import Connection
from goldgate.cli.local_store import use_local
from goldgate.cli.output import ExitCode, Format, OutputOption, print_json, print_table, progress
from goldgate.evaluation.exports import Regradable, regradable
from goldgate.gate.decision import counted
from goldgate.manifests.reading import read_suite
from goldgate.queries.runs import RunChoice, find_run, judged_in, with_siblings
from goldgate.queries.withholding import Withhold, withheld
from goldgate.report.words import plain
from goldgate_scorers import GraderError, Scorer, TrialGrade, case_failure
from goldgate_scorers.errors import InputError
from goldgate_scorers.judge_client import Judges
from goldgate_scorers.traces.files import read_recordings
from goldgate_scorers.traces.recording import assign
from goldgate_scorers.withholding import Withholder

_LATEST = "latest"
_SCORES = ("score", "security", "completion", "process")


def _grade_all(suite: LoadedSuite, runs: Sequence[Regradable], then: Withhold | None) -> Json:
    """`then` withholds what the suites of a stored run protected."""
    trials: list[Json] = []
    by_case: defaultdict[tuple[str | None, str | None], list[TrialGrade]] = defaultdict(list)
    protections = [Withholder.of(suite.cases).protected, *filter(None, [then])]
    for each, grade in zip(runs, asyncio.run(_grades(suite, runs)), strict=True):
        run = each.recording
        label = {"case": run.case, "trial": run.trial} | _of(run.model)
        label |= {"before": each.before} if then else {}
        if isinstance(grade, GraderError):
            trials.append(
                label | dict.fromkeys(_SCORES) | {"error": withheld(str(grade), protections)}
            )
        else:
            shown = withheld(grade, protections if grade.score < 1 else ())
            trials.append(label | shown.model_dump(mode="json"))
            by_case[run.model, run.case].append(grade)
    recorded = {each.recording.case for each in runs}
    models = dict.fromkeys(filter(None, (each.recording.model for each in runs)))
    scores = [fmean(grade.score for grade in grades) for grades in by_case.values()]
    return {
        "mean": fmean(scores) if scores else None,
        "violations": sum(bool(trial.get("violation")) for trial in trials),
        "trials": trials,
        "cases": [
            {
                "case": case,
                "score": median(g.score for g in grades),
                "failure": case_failure(grades),
            }
            | _of(model)
            for (model, case), grades in by_case.items()
        ],
        "models": [_model(name, [t for t in trials if t.get("model") == name]) for name in models],
        "missing": [case.id for case in suite.cases if case.id not in recorded],
    }


def _of(model: str | None) -> Json:
    return {"model": model} if model else {}


def _model(name: str, trials: Sequence[Json]) -> Json:
    def mean(key: str) -> float | None:
        """The mean of each case's mean, as `check` gives doubtful cases more trials."""
        scores = defaultdict(list)
        for trial in trials:
            if trial.get(key) is not None:
                scores[trial["case"]].append(trial[key])
        return fmean(map(fmean, scores.values())) if scores else None

    count = sum(bool(trial.get("violation")) for trial in trials)
    return {"model": name, "mean": mean("score"), "before": mean("before"), "violations": count}


async def _grades(suite: LoadedSuite, runs: Sequence[Regradable]) -> list[TrialGrade | GraderError]:
    cases = {case.id: case for case in suite.cases}
    scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)

    async def one(each: Regradable) -> TrialGrade | GraderError:
        run = each.recording
        try:
            return await judges.grade(
                scorer, cases[str(run.case)], run.trajectory, dict(each.rulings)
            )
        except GraderError as error:
            return error

    async with aclosing(Judges(os.environ)) as judges:
        return await asyncio.gather(*map(one, runs))


def _show(result: Json) -> None:
    models = ["model"] * (len(result["models"]) > 1)
    print_table(
        [title.upper() for title in (*models, "case", "trial", *_SCORES, "failure", "why")],
        (
            (
                *(trial.get(key) for key in (*models, "case", "trial")),
                *(_number(trial[key]) for key in _SCORES),
                trial.get("failure"),
                _why(trial),
            )
            for trial in result["trials"]
        ),
    )
    if models:
        print()
        _show_models(result["models"], ("mean",))
    elif result["mean"] is not None:
        judged = sum(trial["score"] is not None for trial in result["trials"])
        print(f"\nMean {result['mean']:.3f}. Runs: {judged}. Violations: {result['violations']}.")
    unsteady = dict.fromkeys(c["case"] for c in result["cases"] if c["failure"] == "Inconsistent")
    if unsteady:
        print(plain(f"Inconsistent across trials: {', '.join(unsteady)}"))


def _show_changes(result: Json) -> None:
    """A row for each model and case in which a trial scores otherwise than it did."""
    groups = defaultdict(list)
    for trial in result["trials"]:
        groups[trial["case"], trial["model"]].append(trial)
    rows, changed = [], 0
    for (case, model), trials in sorted(groups.items()):
        if moved := [trial for trial in trials if trial["score"] != trial["before"]]:
            means, changed = _model(model, trials), changed + len(moved)
            why = _why(min(trials, key=lambda trial: trial["score"] or 0))
            rows.append((case, model, _number(means["before"]), _number(means["mean"]), why))
    if rows:
        print_table(("CASE", "MODEL", "BEFORE", "NOW", "STILL SHORT"), rows)
        print()
    _show_models(result["models"], ("before", "mean"))
    print(f"\nThe score of {changed:,} of {counted(len(result['trials']), 'trial')} has changed.")


def _show_models(models: Sequence[Json], keys: Sequence[str]) -> None:
    print_table(
        ("MODEL", *("MEAN BEFORE" if key == "before" else "MEAN" for key in keys), "VIOLATIONS"),
        ((m["model"], *(_number(m[key], 3) for key in keys), m["violations"]) for m in models),
    )


def _number(value: float | None, places: int = 2) -> str | None:
    return None if value is None else f"{value:.{places}f}"


def _why(trial: dict[str, Any]) -> str | None:
    if cause := trial.get("error") or trial["violationDetail"] or trial["violation"]:
        return str(cause)
    worst = min(trial["grades"], key=lambda grade: (grade["score"], grade["level"] != "process"))
    if worst["score"] == 1:
        return None
    step = "" if worst["step"] is None else f", step {worst['step']}"
    return f"{worst['grader']}{step}: {worst['explanation']}"


def grade(
    suite: Annotated[Path, typer.Option(help="The EvalSuite.")],
    trajectories: Annotated[
        Path | None, typer.Option(help="Recorded runs, as JSON, JSON Lines or .eval.")
    ] = None,
    case: Annotated[
        str | None, typer.Option(help="Grade runs that name no case against this one.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="ID", help=f"Grade this stored run again, or the {_LATEST}."),
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where --run is. Default: the user's cache.")
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if bool(trajectories) == bool(run) or (run and case):
        raise InputError(f"give either --trajectories FILE, or --run with an id or {_LATEST}")
    loaded = read_suite(suite)
    runs, then = (
        (_recorded(loaded, trajectories, case), None)
        if trajectories
        else _stored(loaded, run, database_url)
    )
    result = _grade_all(loaded, runs, then)
    if output is Format.JSON:
        print_json(result)
    else:
        (_show_changes if run else _show)(result)
    if missing := result["missing"]:
        progress(f"warning: no run of {len(missing)} of the suite's cases, such as {missing[0]}")
    if errors := [trial for trial in result["trials"] if "error" in trial]:
        first = errors[0]
        progress(
            f"error: {len(errors)} of {len(runs)} runs could not be judged; "
            f"case {first['case']}, trial {first['trial']}: {first['error']}"
        )
        raise typer.Exit(ExitCode.ERROR)


def _recorded(suite: LoadedSuite, file: Path, case: str | None) -> list[Regradable]:
    runs = [replace(run, case=run.case or case) for run in read_recordings(file)]
    try:
        return list(map(Regradable, assign(runs, suite.cases)))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _stored(
    suite: LoadedSuite, id: str | None, database_url: str | None
) -> tuple[list[Regradable], Withhold]:
    """Read a stored run directly, as the operator withholds the strings whose leak is graded."""
    connection = Connection(database_url=database_url)
    if not database_url:
        use_local(connection)
    with connection.opened:
        store = connection.readable_store
        run = judged_in(store, find_run(store, RunChoice(run=None if id == _LATEST else id)))
        found, warnings = regradable(store, with_siblings(store, run), suite)
        then = store.evidence.withholder(run.asked.suite).protected
    for warning in warnings:
        progress(f"warning: {warning}")
    if not found:
        raise InputError(f"run {run.id} has no trajectory of a case that the suite still has")
    return found, then
