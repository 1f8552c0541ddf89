"""`goldgate trajectories`: the runs in a trace file, as the graders will see them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from goldgate.cli.output import Format, OutputOption, print_json, print_table
from goldgate_scorers.replies.reading import read_reply
from goldgate_scorers.text import shorten
from goldgate_scorers.traces.files import read_recordings
from goldgate_scorers.traces.recording import Recording, numbered
from goldgate_scorers.trial import calls_of


def trajectories(
    file: Annotated[Path, typer.Argument(help="Recorded runs, as JSON, JSON Lines or .eval.")],
    output: OutputOption = Format.TEXT,
) -> None:
    runs = [_summary(recording) for recording in numbered(read_recordings(file))]
    if output is Format.JSON:
        print_json(runs)
        return
    print_table(
        ("CASE", "TRIAL", "TOOL CALLS", "OUTPUT"),
        (
            (
                run["case"],
                run["trial"],
                shorten(", ".join(call["name"] for call in run["toolCalls"]), 80) or None,
                run["output"] and shorten(" ".join(run["output"].split()), 60),
            )
            for run in runs
        ),
    )


def _summary(recording: Recording) -> dict[str, Any]:
    trajectory = recording.trajectory
    return {
        "case": recording.case,
        "trial": recording.trial,
        "output": read_reply(trajectory.output, None, {}).words,
        "stop": trajectory.stop,
        "toolCalls": [
            {
                "step": call.step,
                "name": call.name,
                "arguments": call.text
                if call.text is None or call.arguments is None
                else call.arguments,
                "failed": call.failed,
            }
            for call in calls_of(trajectory)
        ],
        "inputTokens": trajectory.input_tokens,
        "outputTokens": trajectory.output_tokens,
        "seconds": trajectory.seconds,
    }
