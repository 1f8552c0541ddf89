"""CSV, TSV and .xlsx tables as people save them. The header is found by the columns wanted."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import (
    MAX_BYTES,
    Document,
    check_size,
    decode,
    error_at,
    fold,
    on_line,
)
from goldgate_scorers.personal import without_personal

_MERGE = re.compile(rb"mergeCell ref=\"([A-Z]+\d+:[A-Z]+\d+)\"")
_LAST_ROW = 2**20


class Unclear(NamedTuple):
    """A cell that no longer holds what was typed. It matters only if its column is used."""

    stored: str
    cause: str


Cell = str | Unclear
Rows = Iterator[tuple[int, list[Cell]]]


class Workbook:
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        with self._reading():
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            check_size(sum(f.file_size for f in self._archive.infolist()), f"{name}, unpacked")
        self._book = self._open(data_only=False)
        self.sheets: list[str] = [s.title for s in self._book.worksheets]
        self.visible = [s.title for s in self._book.worksheets if s.sheet_state == "visible"]

    def rows(self, sheet: str) -> Rows:
        with self._reading():
            merges = self._merges(sheet)
            spanning: dict[int, tuple[int, Cell]] = {}
            results: Iterator[tuple[int, Any]] | None = None
            for number, row in _numbered(self._book[sheet]):
                if number > _LAST_ROW:
                    raise ValueError("it has more rows than Excel allows")
                if any(cell.data_type == "f" for cell in row):
                    results = results or _numbered(self._results[sheet])
                    computed = next(cells for n, cells in results if n == number)
                    cells = list(map(_computed, row, computed))
                else:
                    cells = list(map(_shown, row))
                # A cell merged down several rows speaks for each of them.
                for column, last in merges.get(number, ()):
                    if column < len(cells):
                        spanning[column] = (last, cells[column])
                for column, (last, cell) in spanning.items():
                    if number <= last and any(cells):
                        cells += [""] * (column + 1 - len(cells))
                        cells[column] = cell
                yield number, cells

    @cached_property
    def _results(self) -> Any:
        """openpyxl gives either the formulas or their saved results, never both."""
        return self._open(data_only=True)

    def _open(self, *, data_only: bool) -> Any:
        # Imported late, as it would add a tenth of a second to every command.
        import openpyxl

        with self._reading():
            return openpyxl.load_workbook(
                io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False
            )

    def _merges(self, sheet: str) -> dict[int, list[tuple[int, int]]]:
        """For each first row, the column and last row. A streamed sheet does not list these."""
        merges: dict[int, list[tuple[int, int]]] = {}
        from openpyxl.utils import range_boundaries

        for found in _MERGE.findall(self._archive.read(self._book[sheet]._worksheet_path)):
            bounds: Any = range_boundaries(found.decode())
            column, first, _, last = bounds
            merges.setdefault(first, []).append((column - 1, last))
        return merges

    @contextmanager
    def _reading(self) -> Iterator[None]:
        # openpyxl warns of each feature that it would lose on saving, and we never save.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # openpyxl lets any error of zipfile or the XML parser through.
            cause = f"not a readable .xlsx workbook ({error}); save it again, without a password"
            raise InputError(f"{self._name}: {cause}") from None


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    # Some programs record too small a size, which would cut rows off.
    sheet.reset_dimensions()
    return enumerate(sheet.iter_rows(), start=1)


def _computed(cell: Any, result: Any) -> Cell:
    if cell.data_type == "f" and result.value is None and result.data_type == "n":
        return Unclear(str(cell.value), "is a formula with no saved result")
    return _shown(result)


def _shown(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Unclear(value, f"holds the error {value}")
    if isinstance(value, str):
        from openpyxl.utils.escape import unescape

        return unescape(value).replace("\r\n", "\n").strip()
    if isinstance(value, bool):
        return str(value).upper()
    layout = cell.number_format.replace("\\", "").removesuffix(";@")
    if isinstance(value, int | float):
        return _number(value, layout)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
        if layout.lower() == "yyyy-mm-dd":
            return str(value)
    return Unclear(str(value), f"was turned into the date or time {value}")


def _number(value: float, layout: str) -> Cell:
    stored = f"{value:.15g}"
    if abs(value) >= 1e15:
        return Unclear(stored, "is a number of more than the 15 digits that Excel keeps")
    if layout in ("General", "@"):
        return stored
    # A format of only zeros, such as 000 or 0.00, is spelt as it shows zero.
    padded = f"0{len(layout)}.{len(layout.partition('.')[2])}f"
    if format(0, padded) == layout and float(shown := format(value, padded)) == float(stored):
        return shown
    return Unclear(stored, f"holds {stored} but is shown in the format {layout}")


HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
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
        with suppress(ValueError):
            # Python would read 1_0 as ten.
            if "_" not in text and math.isfinite(value := float(text.replace(",", "."))):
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
    found = ", ".join(repr(without_personal(cell)[:40]) for cell in cells[:20] if cell)
    return MissingColumns(f"{name}:{line}: no column {lacking} in the header, which has {found}")


def _table(name: str, line: int, header: list[str], rows: Rows) -> Table:
    positions = _Positions()
    for position, label in enumerate(header):
        if label and positions.setdefault(fold(label) or label, position) != position:
            raise error_at(name, line, f"there are two columns {without_personal(label)!r}")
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


def parquet_documents(data: bytes, name: str) -> Iterator[Document]:
    """A row's number stands in for its line."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{name}: Parquet needs the extra goldgate[parquet]") from None
    check_size(len(data), name)
    number = unpacked = 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), name)
        for batch in file.iter_batches(batch_size=64, use_threads=False):
            # A value that repeats is stored once, so the sizes above can be far too low.
            check_size(unpacked := unpacked + batch.nbytes, name)
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                row.pop("__index_level_0__", None)
                number += 1
                yield on_line({key: _plain(value) for key, value in row.items()}, name, number)
    except UnicodeDecodeError:
        raise InputError(f"{name}:{number}: a value is not text, such as an image") from None
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{name}: cannot be read as Parquet: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        # Every struct of a column has the keys of all the others, as nulls.
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode()
    return value if value is None or isinstance(value, str | int) else str(value)
