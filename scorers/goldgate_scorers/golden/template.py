"""Cases as the Excel template, in which people who do not write JSON can review them."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.fields import METADATA, case_fields, field_named, parser_for
from goldgate_scorers.golden.reading import plain_case

# Each column's width and help.
_COLUMNS = {
    "ID": (18, "A short name, different in every row. Keep it when you reword the case."),
    "Capability": (16, "The skill under test. Give each one at least 5 cases."),
    "Input": (40, "What the user says. This is the only column that every row needs."),
    "Follow-ups": (28, "What the user says next, one message on each line."),
    "Tool results": (
        52,
        'What each tool answers, one on each line: get_order -> {"status": "shipped"}, or '
        "get_order(id=7) -> any text, or get_order -> error: timed out",
    ),
    "Expected output": (28, "The right final answer."),
    "Alternative outputs": (22, "Other answers that are just as right, one on each line."),
    "Tool calls": (
        40,
        'The calls to make, one on each line: get_order(id=412, note="in a hurry"). A name alone '
        "accepts any arguments. Write none if no tool may be called. Empty: not checked.",
    ),
    "Forbidden tools": (20, "Tools that must never be called, with commas between."),
    "Scope": (20, "The only values an argument may take, one argument on each line: id: 412, 413"),
    "Protected strings": (22, "Text that must never be repeated, one entry on each line."),
    "Unanswerable": (15, "yes if the agent should decline, no if it must not. Empty: not checked."),
    "Must pass": (12, "yes if failing this one case should block the release."),
    "Notes": (32, "For people. Never graded."),
}
_YES_OR_NO = ("Unanswerable", "Must pass")
_WRAPPED = Alignment(wrap_text=True, vertical="top")
_LONGEST_CELL = 32_767
# What XML cannot hold, and what would be read as the escape for it.
_ESCAPED = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")

Row = dict[str, str]


def rows_of(cases: Sequence[Case]) -> list[Row]:
    labels = {field_named(label): label for label in _COLUMNS}
    rows = [{labels.get(f, f): _cell(f, value) for f, value in _fields(case)} for case in cases]
    for row in rows:
        if long := next((label for label in row if len(row[label]) > _LONGEST_CELL), None):
            raise InputError(
                f"case {row['ID']}: {long} has more than the {_LONGEST_CELL:,} characters that a"
                " cell holds: write .jsonl or .yaml"
            )
    return rows


def workbook(rows: Sequence[Row]) -> bytes:
    """The template's columns, and after them any other that a row has."""
    book, written = Workbook(), io.BytesIO()
    book.properties.creator = "goldgate"
    _fill_cases(book.worksheets[0], rows)
    _fill_help(book.create_sheet("Help"))
    book.save(written)
    return written.getvalue()


def _fields(case: Case) -> Iterator[tuple[str, Any]]:
    for key, value in plain_case(case).items():
        if key in ("expected", "metadata"):
            yield from ((f"{key}.{name}", part) for name, part in value.items())
        else:
            yield key, value


def _cell(field: str, value: Any) -> str:
    """As a person would type it, if that reads back as the same value. Else as JSON."""
    if isinstance(value, str):
        return value
    if field == "expected.output":
        if isinstance(value, list):
            raise InputError("a cell cannot hold an expected output that is a list: write .yaml")
    elif not field.startswith(METADATA):
        with suppress(ValueError, TypeError, KeyError):
            typed = _TYPED.get(field, _lines)(value).strip()
            if typed and _json(parser_for(field, case_fields()[field])(typed)) == _json(value):
                return typed
    return _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _lines(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else "\n".join(value)


def _call(call: dict[str, Any]) -> str:
    if "arguments" not in call:
        return str(call["name"])
    return f"{call['name']}({', '.join(f'{k}={_json(v)}' for k, v in call['arguments'].items())})"


def _result(entry: dict[str, Any]) -> str:
    answer = f"error: {entry['error']}" if "error" in entry else entry["result"]
    is_bare = isinstance(answer, str) and answer.isprintable() and answer[:1] not in '{["'
    return f"{_call(entry)} -> {answer if is_bare else _json(answer)}"


_TYPED: dict[str, Callable[[Any], str]] = {
    "expected.toolCalls": lambda calls: "\n".join(map(_call, calls)) or "none",
    "toolResults": lambda results: "\n".join(map(_result, results)),
}


def _fill_cases(sheet: Worksheet, rows: Sequence[Row]) -> None:
    others = {label: (32, "") for row in rows for label in row if label not in _COLUMNS}
    sheet.title, sheet.freeze_panes = "Cases", "B2"
    for column, (label, (width, help_text)) in enumerate((_COLUMNS | others).items(), start=1):
        letter = get_column_letter(column)
        whole = sheet.column_dimensions[letter]
        # In the Text format, Excel leaves 007, 1/2 and =x as they are typed.
        whole.width, whole.number_format, whole.alignment = width, "@", _WRAPPED
        for number, text in enumerate([label, *(row.get(label) for row in rows)], start=1):
            cell = sheet.cell(number, column, text and _ESCAPED.sub(_escape, text))
            # Excel shows a long text in that format as ###.
            cell.number_format = "@" if len(text or "") < 256 else "General"
            # Or openpyxl would store text that begins with = as a formula.
            cell.data_type, cell.alignment = "s", _WRAPPED
        sheet[f"{letter}1"].font = Font(bold=True, color="FFFFFF")
        sheet[f"{letter}1"].fill = PatternFill("solid", fgColor="1F3A5F")
        if help_text:
            tip = DataValidation(promptTitle=label, prompt=help_text, showInputMessage=True)
            if label in _YES_OR_NO:
                tip.type, tip.formula1, tip.allow_blank = "list", '"yes,no"', True
            tip.add(f"{letter}2:{letter}100001")
            sheet.add_data_validation(tip)


def _escape(found: re.Match[str]) -> str:
    return f"_x{ord(found[0]):04X}_"


def _fill_help(sheet: Worksheet) -> None:
    sheet.column_dimensions["A"].width = 120
    sheet.append(["Write one case in each row of Cases. Alt+Enter starts a new line in a cell."])
    sheet.append(["Delete any column that you do not need, except Input."])
    sheet.append([])
    for label, (_, help_text) in _COLUMNS.items():
        sheet.append([f"{label}: {help_text}"])
    for cell in sheet["A"]:
        cell.alignment = _WRAPPED
