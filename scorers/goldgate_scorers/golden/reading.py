"""A golden set's file as a list of cases."""

import hashlib
import json
import logging
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from goldgate_scorers.cases import Case
from goldgate_scorers.golden.documents import Document, read_file
from goldgate_scorers.golden.fields import resolve
from goldgate_scorers.golden.foreign import Warn
from goldgate_scorers.golden.layouts import ReadBeside, drafts
from goldgate_scorers.golden.validation import validate

MAX_CASES = 100_000


def log_warning(message: str) -> None:
    """Where nothing else is set up, logging writes it to standard error."""
    logging.getLogger(__name__).warning("warning: %s", message)


def read_cases(
    data: bytes,
    name: str,
    *,
    fields: Mapping[str, str] | None = None,
    sheet: str | None = None,
    read_beside: ReadBeside | None = None,
) -> list[Case]:
    """The cases in a file, whose name's ending gives the format. Raises InputError.

    `fields` says where the file keeps a field, such as {"expected.output": "answer"}.
    """
    located = located_cases(data, name, fields=fields, sheet=sheet, read_beside=read_beside)
    return [case for case, _ in located]


def read_cases_file(
    path: Path | str, *, fields: Mapping[str, str] | None = None, sheet: str | None = None
) -> list[Case]:
    """The cases in a local file."""
    file = Path(path)
    return read_cases(
        read_file(file),
        file.as_posix(),
        fields=fields,
        sheet=sheet,
        read_beside=lambda relative: read_file(file.parent / relative),
    )


def located_cases(
    data: bytes,
    name: str,
    *,
    fields: Mapping[str, str] | None = None,
    sheet: str | None = None,
    read_beside: ReadBeside | None = None,
    warn: Warn = log_warning,
) -> Iterator[tuple[Case, Document]]:
    """Each case with its place in the file. `warn` is told of each row that is left out."""
    places: dict[str, Document] = {}
    prompts: Counter[str] = Counter()
    found = drafts(data, name, resolve(fields or {}), sheet, read_beside, warn)
    # Counted before the slower validation, and each let go as soon as it is a case.
    waiting = deque(islice(found, MAX_CASES + 1))
    if len(waiting) > MAX_CASES:
        raise waiting[-1].error(f"more than the limit of {MAX_CASES:,} cases")
    while waiting:
        draft = waiting.popleft()
        case = validate(Case, replace(draft, value=_identified(draft.value, prompts)))
        if case.id in places:
            raise draft.error(f"duplicate id {case.id!r}, first at {places[case.id].place()}")
        places[case.id] = replace(draft, value=None)
        yield case, places[case.id]


def _identified(record: dict[str, Any], prompts: Counter[str]) -> dict[str, Any]:
    """The record with an id, and with text where a number stands for it."""
    case = dict(record)
    for key in ("id", "capability", "input"):
        if type(case.get(key)) in (int, float):
            case[key] = str(case[key])
    if case.get("id", "") == "":
        # From the question alone, so that it survives sorting the file and fixing an answer.
        prompt = [case.get(key) or None for key in ("input", "messages", "followUps")]
        digest = hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).hexdigest()[:12]
        prompts[digest] += 1
        case["id"] = f"case-{digest}" + (f"-{prompts[digest]}" if prompts[digest] > 1 else "")
    return case
