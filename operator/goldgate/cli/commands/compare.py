"""`goldgate compare`: the verdict on scores that were recorded elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.policy import GatePolicySpec
from goldgate.cli.output import ExitCode, Format, OutputOption
from goldgate.cli.scores import read_scores
from goldgate.gate import recorded
from goldgate.manifests.reading import read_policy
from goldgate.report.text import decision_text
from goldgate_scorers.errors import InputError


def compare(
    scores: Annotated[Path, typer.Argument(help="A table of case_id, model, trial and score.")],
    candidate: Annotated[str, typer.Option(help="The candidate, as the model column names it.")],
    baseline: Annotated[str, typer.Option(help="The baseline, as the model column names it.")],
    policy: Annotated[Path | None, typer.Option(help="A GatePolicy.")] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if candidate == baseline:
        raise InputError(f"--candidate and --baseline are both {candidate!r}; name two models")
    rules = read_policy(policy) if policy else GatePolicySpec()
    decision = recorded.compare(read_scores(scores).recorded(candidate, baseline), rules)
    output.show(decision.to_json(), decision_text(decision))
    raise typer.Exit(ExitCode[decision.verdict.name])
