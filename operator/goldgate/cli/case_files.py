"""Cases drafted from traces, and the files that they are written to."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from goldgate.gate.findings import counted, listed
from goldgate.manifests.kubectl_yaml import as_yaml
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.changes import plain_case
from goldgate_scorers.traces.drafts import Drafts, draft_cases, without_shared_tools
from goldgate_scorers.traces.files import read_recordings

_MOST_WARNINGS = 5


def drafted(
    traces: Sequence[Path], to: Path | None, system: Path | None, tools: Path | None
) -> tuple[list[Case], dict[Path, bytes], list[str]]:
    """The cases, the files that go with them, and what to tell the person."""
    runs = [run for path in traces for run in read_recordings(path)]
    drafts = draft_cases(runs)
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
        notes.append(f"Then make a suite of them: {shlex.join(['goldgate', 'init', *options])}")
    return drafts.cases, files, notes


def _notes(drafts: Drafts, runs: int, *, has_system: bool, has_tools: bool) -> list[str]:
    notes = [f"warning: left out {each}" for each in drafts.left_out[:_MOST_WARNINGS]]
    dropped = f", dropped {counted(drafts.duplicates, 'duplicate')}" * bool(drafts.duplicates)
    skipped = f", left out {len(drafts.left_out):,}" * bool(drafts.left_out)
    cases = counted(len(drafts.cases), "case")
    notes.append(f"Drafted {cases} from {counted(runs, 'run')}{dropped}{skipped}.")
    if noted := [case.id for case in drafts.cases if "notes" in case.metadata]:
        notes.append(f"See the notes of {listed(noted)}.")
    if drafts.system and not has_system:
        notes.append("The runs' system prompt belongs in the suite: get it with --save-system.")
    if not has_tools and any(c.expected.tool_calls and not c.tools for c in drafts.cases):
        notes.append("The runs do not record their tools' schemas: give `init` those with --tools.")
    notes.append(
        "Each case expects what its run did, right or wrong: review it before you trust it."
    )
    return notes


def cases_as(path: Path, cases: Sequence[Case]) -> bytes:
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
