"""The sheets of an .xlsx file as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import cached_property
from typing import Any, NamedTuple

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.text import check_size

_MERGE = re.compile(rb"mergeCell ref=\"([A-Z]+\d+:[A-Z]+\d+)\"")
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?")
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
    if plain := _PLAIN_FORMAT.fullmatch(layout):
        shown = f"{value:0{len(layout)}.{len(plain[2] or '')}f}"
        if float(shown) == float(stored):
            return shown
    return Unclear(stored, f"holds {stored} but is shown in the format {layout}")
