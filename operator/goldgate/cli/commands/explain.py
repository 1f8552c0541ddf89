"""`goldgate explain`."""

from typing import Annotated

import typer

from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.completion import rollout_argument
from goldgate.cli.local_runs import use_local_if_meant
from goldgate.cli.output import Format, OutputOption
from goldgate.queries.explanations import explanation
from goldgate.report.explanation import explanation_text


def explain(
    connection: Connection,
    rollout: Annotated[
        str | None,
        rollout_argument(
            "Explain this rollout's latest run. Default: the latest `check` or `run`."
        ),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Explain this run.")] = None,
    cases: Annotated[int, typer.Option(min=0, max=100, help="How many worst cases to show.")] = 5,
    output: OutputOption = Format.TEXT,
) -> None:
    use_local_if_meant(connection, rollout, run)
    answer = connection.ask_for(explanation, run=run, rollout=rollout, cases=cases)
    output.show(answer, explanation_text(answer))
