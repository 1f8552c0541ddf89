"""What `goldgate grade` works out and prints."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from statistics import fmean, median
from typing import Any

from goldgate.api.meta import Json
from goldgate.api.suite import LoadedSuite
from goldgate.cli.output import print_table
from goldgate.evaluation.regrading import Regradable
from goldgate.gate.findings import counted
from goldgate.queries.withholding import withheld
from goldgate.report.terminal import plain
from goldgate_scorers import GraderError, Scorer, TrialGrade, case_failure
from goldgate_scorers.judge_client import Judges
from goldgate_scorers.withholding import Withholder

_SCORES = ("score", "security", "completion", "process")


def grade_all(suite: LoadedSuite, runs: Sequence[Regradable], *, again: bool) -> Json:
    trials: list[Json] = []
    by_case: defaultdict[tuple[str | None, str | None], list[TrialGrade]] = defaultdict(list)
    withholder = Withholder.of(suite.cases)
    for each, grade in zip(runs, asyncio.run(_grades(suite, runs)), strict=True):
        run = each.recording
        label = {"case": run.case, "trial": run.trial} | _of(run.model)
        label |= {"before": each.before} if again else {}
        if isinstance(grade, GraderError):
            trials.append(label | dict.fromkeys(_SCORES) | {"error": withholder(str(grade))})
        else:
            shown = grade if grade.score == 1 else withheld(grade, withholder)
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
        """Of each case's mean, as `check` gives the doubtful cases more trials."""
        scores = defaultdict(list)
        for trial in trials:
            if trial.get(key) is not None:
                scores[trial["case"]].append(trial[key])
        return fmean(map(fmean, scores.values())) if scores else None

    violations = sum(bool(trial.get("violation")) for trial in trials)
    return {
        "model": name,
        "mean": mean("score"),
        "before": mean("before"),
        "violations": violations,
    }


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


def show(result: Json) -> None:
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


def show_changes(result: Json) -> None:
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
