"""CSV, TSV and .xlsx tables as people save them. The header is found by the columns wanted."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.text import MAX_BYTES, check_size, decode, error_at, fold
from goldgate_scorers.golden.workbook import Cell, Rows, Unclear, Workbook

HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Wanted = Sequence[str | tuple[str, ...]]
"""Columns that the header must have. A tuple lists names of which one will do."""


class MissingColumns(InputError):
    """No row has the columns wanted."""


@dataclass(frozen=True, slots=True)
class Row:
    """A row that is not empty. Columns are named in any letter case or punctuation."""

    name: str
    line: int
    _cells: list[Cell]
    _positions: "_Positions"

    def __getitem__(self, column: str) -> str:
        """A cell's text without the spaces around it."""
        cell = self._cell(column)
        if isinstance(cell, Unclear):
            remedy = "format the column as Text and type it again"
            raise self.error(f"{column}: the cell {cell.cause}; {remedy}")
        return cell

    def stored(self, column: str) -> str:
        """A cell's text, even if Excel shows it differently."""
        cell = self._cell(column)
        return cell.stored if isinstance(cell, Unclear) else cell

    def number(self, column: str) -> float:
        """A cell as a finite number, with a decimal point or a decimal comma."""
        text = self.stored(column)
        if _THOUSANDS.fullmatch(text):
            raise self.error(f"{column}: the comma in {text} is ambiguous; use a decimal point")
        if _NUMBER.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
            return value
        raise self.error(f"{column}: {text[:40]!r} is not a number")

    def error(self, cause: object) -> InputError:
        return error_at(self.name, self.line, cause)

    def _cell(self, column: str) -> Cell:
        position = self._positions[column]
        return self._cells[position] if position < len(self._cells) else ""


class _Positions(dict[str, int]):
    def __missing__(self, column: str) -> int:
        if (folded := fold(column)) == column:
            raise KeyError(column)
        self[column] = self[folded]
        return self[column]


@dataclass(frozen=True)
class Table:
    """A header and the rows below it, which can be gone through once."""

    name: str
    line: int
    header: list[str]
    rows: Iterator[Row]

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.header)


def read_table(data: bytes, name: str, columns: Wanted, *, sheet: str | None = None) -> Table:
    """The table whose header has these columns. A name that ends in .xlsx is a workbook."""
    check_size(len(data), name)
    if name.lower().endswith((".xlsx", ".xlsm")):
        return _from_workbook(Workbook(data, name), name, columns, sheet)
    if sheet is not None:
        raise InputError(f"{name}: only an .xlsx workbook has sheets")
    decode(data, name)
    csv.field_size_limit(MAX_BYTES)
    tops = {d: _top(_csv_rows(data, name, d)) for d in _DELIMITERS}
    headers = {d: found for d, top in tops.items() if (found := _header(top, columns))}
    if not headers:
        raise _missing(name, columns, [row for top in tops.values() for row in top])
    delimiter = min(headers, key=lambda d: (headers[d][0], -len(headers[d][1])))
    line, header = headers[delimiter]
    return _table(name, line, header, _csv_rows(data, name, delimiter, header_at=line))


def _from_workbook(book: Workbook, name: str, columns: Wanted, sheet: str | None) -> Table:
    sheets = book.visible
    if sheet is not None:
        sheets = [title for title in book.sheets if title.casefold() == sheet.casefold()]
        if not sheets:
            raise InputError(f"{name}: no sheet {sheet!r}; it has {', '.join(book.sheets)}")
    tops = {title: _top(book.rows(title)) for title in sheets}
    headers = {title: found for title, top in tops.items() if (found := _header(top, columns))}
    if not headers:
        raise _missing(name, columns, [row for top in tops.values() for row in top])
    if len(headers) > 1:
        raise InputError(f"{name}: the sheets {', '.join(headers)} all fit; name one with sheet")
    [(title, (line, header))] = headers.items()
    rows = (row for row in book.rows(title) if row[0] > line)
    return _table(f"{name}[{title}]", line, header, rows)


def _csv_rows(data: bytes, name: str, delimiter: str, *, header_at: int | None = None) -> Rows:
    """Every row, leniently, to look for the header; or the rows from the header on, strictly."""
    line = first = header_at or 1
    lines = islice(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), first - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(header_at))
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first + reader.line_num
    except csv.Error as error:
        remedy = 'put the whole cell in quotes, and write each " inside it as ""'
        raise error_at(name, line, f"a quote is not closed properly ({error}); {remedy}") from None


def _top(rows: Rows) -> list[tuple[int, list[str]]]:
    return [
        (line, [cell.stored if isinstance(cell, Unclear) else cell for cell in cells])
        for line, cells in islice(rows, HEADER_WITHIN)
    ]


def _lacking(cells: list[str], columns: Wanted) -> list[str]:
    present = {fold(cell) for cell in cells if len(cell) < 256}
    choices = ((column,) if isinstance(column, str) else column for column in columns)
    return [" or ".join(names) for names in choices if present.isdisjoint(map(fold, names))]


def _header(top: list[tuple[int, list[str]]], columns: Wanted) -> tuple[int, list[str]] | None:
    return next((row for row in top if not _lacking(row[1], columns)), None)


def _missing(name: str, columns: Wanted, rows: list[tuple[int, list[str]]]) -> InputError:
    if not any(any(cells) for _, cells in rows):
        return InputError(f"{name}: the file is empty")
    line, cells = min(
        (row for row in rows if any(row[1])),
        key=lambda row: (len(_lacking(row[1], columns)), sum(map(bool, row[1])) < 2, row[0]),
    )
    lacking = ", ".join(_lacking(cells, columns))
    found = ", ".join(repr(cell[:40]) for cell in cells[:20] if cell)
    return MissingColumns(f"{name}:{line}: no column {lacking} in the header, which has {found}")


def _table(name: str, line: int, header: list[str], rows: Rows) -> Table:
    positions = _Positions()
    for position, label in enumerate(header):
        if label and positions.setdefault(fold(label) or label, position) != position:
            raise error_at(name, line, f"there are two columns {label!r}")
    positions.update({label: position for position, label in enumerate(header) if label})
    return Table(name, line, list(filter(None, header)), _body(name, header, positions, rows))


def _body(name: str, header: list[str], positions: _Positions, rows: Rows) -> Iterator[Row]:
    unnamed = [i for i, label in enumerate(header) if not label]
    for line, cells in rows:
        if not any(cells) or cells == header:
            continue
        for i in (*unnamed, *range(len(header), len(cells))):
            # An unnamed first column is the row index that pandas and R write.
            if i < len(cells) and cells[i] and not (i == 0 and str(cells[0]).isdigit()):
                remedy = "name the column, or put quotes around a cell that holds the separator"
                raise error_at(name, line, f"cell {i + 1} has no column in the header; {remedy}")
        yield Row(name, line, cells, positions)
