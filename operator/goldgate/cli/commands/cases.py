"""`goldgate cases`."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.suite import CaseSource
from goldgate.cli.case_files import cases_as, drafted
from goldgate.cli.output import Format, OutputOption, print_json, print_table, progress
from goldgate.cli.replay_options import FieldOption, SheetOption, field_mapping
from goldgate.gate.findings import counted
from goldgate.manifests.outputs import Output, sparing_inputs, write_whole
from goldgate.manifests.reading import read_uri
from goldgate.replay.suites import file_cases, source_name
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.changes import plain_case

_WIDTH = 40


def cases(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="A path, or an https, s3, gs or hf URI. With --from-traces, one path or more.",
        ),
    ],
    from_traces: Annotated[
        bool, typer.Option("--from-traces", help="Draft a case from each recorded run in FILE.")
    ] = False,
    to: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Write them as .jsonl, .yaml or .xlsx."),
    ] = None,
    save_system: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the runs' system prompt, for `init --system`."),
    ] = None,
    save_tools: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the runs' tools, for `init --tools`, and not in each case."
        ),
    ] = None,
    field: FieldOption = None,
    sheet: SheetOption = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if from_traces and (field or sheet):
        raise InputError("--field and --sheet do not go with --from-traces")
    if not from_traces and (save_system or save_tools or len(files) > 1):
        raise InputError("--save-system, --save-tools and several files go with --from-traces")
    with sparing_inputs([Output(path) for path in (to, save_system, save_tools) if path]):
        if from_traces:
            found, written, notes = drafted(list(map(Path, files)), to, save_system, save_tools)
        else:
            found, written = _golden_set(files[0], field_mapping(field or []), sheet), {}
            notes = [] if output is Format.JSON else [counted(len(found), "case")]
    written = ({to: cases_as(to, found)} if to else {}) | written
    write_whole([(Output(path), [data]) for path, data in written.items()])
    for path in written:
        progress(f"wrote {path}")
    if output is Format.JSON:
        print_json([plain_case(case) for case in found])
    elif not to:
        print_table(("ID", "CAPABILITY", "INPUT", "OUTPUT", "CALLS", "ALSO"), map(_row, found))
    for note in notes:
        progress(note)


def _golden_set(file: str, fields: dict[str, str], sheet: str | None) -> list[Case]:
    source = CaseSource.model_construct(uri=file, sheet=sheet, fields=fields)
    if found := [case for case, _ in file_cases(source, read_uri)]:
        return found
    raise InputError(f"{source_name(source)} has no cases")


def _row(case: Case) -> list[object]:
    calls = case.expected.tool_calls
    written = plain_case(case)
    shown = {"id", "capability", "input", "messages", "expected", "output", "toolCalls", "metadata"}
    return [
        case.id,
        case.capability,
        _short(case.messages[-1].get("content") if case.messages else case.input),
        _short(case.expected.output),
        None if calls is None else _short(",".join(call.name for call in calls) or "none"),
        ",".join(k for k in (*written, *written.get("expected", ())) if k not in shown) or None,
    ]


def _short(value: object) -> str | None:
    if value is None:
        return None
    text = " ".join(str(value).split())
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 1]}…"
