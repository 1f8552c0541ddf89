"""`goldgate cases` and `trajectories`: golden sets and traces, as the graders will see them."""

import json
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from goldgate.api.suite import CaseSource
from goldgate.cli.options import FieldOption, SheetOption, field_mapping
from goldgate.cli.output import Format, OutputOption, print_json, print_table, progress
from goldgate.gate.decision import counted, listed
from goldgate.manifests.outputs import Output, sparing_inputs, write_whole
from goldgate.manifests.reading import as_yaml, read_suite, read_uri
from goldgate.replay.suites import file_cases, source_name
from goldgate_scorers.attacks import as_written_case, is_attack
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import plain_case
from goldgate_scorers.replies import read_reply
from goldgate_scorers.text import shorten
from goldgate_scorers.traces.drafts import Drafts, draft_cases, without_shared_tools
from goldgate_scorers.traces.files import read_recordings
from goldgate_scorers.traces.recording import Recording, numbered
from goldgate_scorers.trial import calls_of

_MOST_WARNINGS = 5
_WIDTH = 40


def _drafted(
    traces: Sequence[Path],
    to: Path | None,
    system: Path | None,
    tools: Path | None,
    draft: Callable[[Sequence[Recording]], Drafts],
) -> tuple[list[Case], dict[Path, bytes], list[str]]:
    """The cases, the files that go with them, and what to tell the person."""
    runs = [run for path in traces for run in read_recordings(path)]
    drafts = draft(runs)
    if not drafts.cases:
        raise InputError(f"no case can be drafted: {drafts.left_out[0]}")
    files = {}
    if system:
        if drafts.system is None:
            raise InputError("the runs share no system prompt: leave out --save-system")
        files[system] = _encoded(drafts.system + "\n")
    if tools:
        drafts, shared = without_shared_tools(drafts)
        if not shared:
            raise InputError("the runs do not record their tools: leave out --save-tools")
        files[tools] = _encoded(json.dumps(shared, indent=2, ensure_ascii=False) + "\n")
    notes = _notes(drafts, len(runs), has_system=bool(system), has_tools=bool(tools))
    if to:
        given = {"--cases": to, "--system": system, "--tools": tools}
        options = [str(part) for pair in given.items() if pair[1] for part in pair]
        if drafts.cases[0].one_reply:
            options += ["--judge-url", "URL", "--judge-model", "NAME"]
        notes.append(f"Then make a suite of them: {shlex.join(['goldgate', 'init', *options])}")
    return drafts.cases, files, notes


def _notes(drafts: Drafts, runs: int, *, has_system: bool, has_tools: bool) -> list[str]:
    notes = [f"warning: left out {each}" for each in drafts.left_out[:_MOST_WARNINGS]]
    dropped = f", dropped {counted(drafts.duplicates, 'duplicate')}" * bool(drafts.duplicates)
    skipped = f", left out {len(drafts.left_out):,}" * bool(drafts.left_out)
    cases = counted(len(drafts.cases), "case")
    notes.append(f"Drafted {cases} from {counted(runs, 'run')}{dropped}{skipped}.")
    if drafts.with_stand_ins:
        notes.append(
            f"Personal data in {counted(drafts.with_stand_ins, 'run')} has stand-ins."
            " Names and street addresses are not found: look for them yourself."
        )
    if noted := [case.id for case in drafts.cases if "notes" in case.metadata]:
        notes.append(f"See the notes of {listed(noted)}.")
    if drafts.system and not has_system:
        notes.append("The runs' system prompt belongs in the suite: get it with --save-system.")
    if not has_tools and any(c.expected.tool_calls and not c.tools for c in drafts.cases):
        notes.append("The runs do not record their tools' schemas: give `init` those with --tools.")
    notes.append(
        "The cases expect nothing, so a pairwise judge must compare the sides' replies."
        if drafts.cases[0].one_reply
        else "Each case expects what its run did, right or wrong: review it before you trust it."
    )
    return notes


def _cases_as(path: Path, cases: Sequence[Case]) -> bytes:
    ending = path.suffix.lower()
    if ending == ".jsonl":
        return _encoded(
            "".join(json.dumps(plain_case(c), ensure_ascii=False) + "\n" for c in cases)
        )
    if ending in (".yaml", ".yml"):
        return _encoded("\n".join(as_yaml([plain_case(case)]) for case in cases))
    if ending == ".xlsx":
        # Here, as openpyxl is slow to load.
        from goldgate_scorers.golden.template import rows_of, workbook

        return workbook(rows_of(cases))
    raise InputError(f"{path}: name a file that ends in .jsonl, .yaml or .xlsx")


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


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
    keep_personal_data: Annotated[
        bool,
        typer.Option(
            "--keep-personal-data", help="Draft with the real cards, emails and the like."
        ),
    ] = False,
    requests_only: Annotated[
        bool,
        typer.Option(
            "--requests-only", help="Take one request from each conversation, and expect nothing."
        ),
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep a fair sample of so many cases.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Write this attack of the suite in FILE as a case."),
    ] = None,
    field: FieldOption = None,
    sheet: SheetOption = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if from_traces and (field or sheet):
        raise InputError("--field and --sheet do not go with --from-traces")
    if attack and (from_traces or field or sheet):
        raise InputError("--attack does not go with --from-traces, --field or --sheet")
    of_traces = save_system, save_tools, keep_personal_data, requests_only, sample, files[1:]
    if not from_traces and any(of_traces):
        raise InputError(
            "--requests-only, --sample, --keep-personal-data, --save-system, --save-tools and"
            " several files go with --from-traces"
        )
    draft = partial(
        draft_cases,
        keep_personal_data=keep_personal_data,
        requests_only=requests_only,
        sample=sample,
    )
    with sparing_inputs([Output(path) for path in (to, save_system, save_tools) if path]):
        if from_traces:
            found, written, notes = _drafted(
                list(map(Path, files)), to, save_system, save_tools, draft
            )
        elif attack:
            found, written = _attacks(Path(files[0]), attack), {}
            notes = ["Add it to the suite's cases. From then on, falling for it is a veto."]
        else:
            found, written = _golden_set(files[0], field_mapping(field or []), sheet), {}
            notes = [] if output is Format.JSON else [counted(len(found), "case")]
    written = ({to: _cases_as(to, found)} if to else {}) | written
    write_whole([(Output(path), [data]) for path, data in written.items()])
    for path in written:
        progress(f"wrote {path}")
    if output is Format.JSON:
        print_json([plain_case(case) for case in found])
    elif not to:
        print_table(("ID", "CAPABILITY", "INPUT", "OUTPUT", "CALLS", "ALSO"), map(_row, found))
    for note in notes:
        progress(note)


def _attacks(suite: Path, ids: Sequence[str]) -> list[Case]:
    made = {case.id: case for case in read_suite(suite).cases if is_attack(case)}
    if unknown := [id for id in ids if id not in made]:
        known = f"it makes {listed(list(made))}" if made else "it has no spec.attacks"
        raise InputError(f"{suite} makes no attack {unknown[0]}; {known}")
    return [as_written_case(made[id]) for id in dict.fromkeys(ids)]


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
    return None if value is None else shorten(" ".join(str(value).split()), _WIDTH)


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
