"""`goldgate power`: what a suite can detect, and what a decision will cost."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.output import Format, OutputOption, print_json

app = typer.Typer()


@app.command("power")
def power(
    scores: Annotated[Path, typer.Argument(help="A pilot: case_id, model, trial and score.")],
    model: Annotated[str | None, typer.Option(help="Whose scores, if there are several.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A GatePolicy.")] = None,
    trials: Annotated[int, typer.Option(min=1, max=100, help="The suite's trials.")] = 3,
    runs: Annotated[int, typer.Option(min=20, max=10_000, help="Runs to simulate.")] = 200,
    output: OutputOption = Format.TEXT,
) -> None:
    """Estimate from a pilot what a suite can detect, and what a decision will cost."""
    from goldgate.api.policy import GatePolicySpec
    from goldgate.cli.manifests import read_policy
    from goldgate.cli.scores import read_scores
    from goldgate.gate.power import power as estimate_power
    from goldgate.report.text import power_text

    rules = read_policy(policy) if policy else GatePolicySpec()
    result = estimate_power(read_scores(scores).of(model), rules, trials=trials, runs=runs)
    if output is Format.JSON:
        print_json(result.model_dump(mode="json"))
    else:
        print(power_text(result, trials))
