"""Cases in goldgate's own layout, from records or table rows, with `fields` applied."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from goldgate_scorers.golden import cells
from goldgate_scorers.golden.documents import Document, on_line
from goldgate_scorers.golden.fields import (
    METADATA,
    case_fields,
    did_you_mean,
    field_named,
    put,
    spare,
)
from goldgate_scorers.golden.tables import Table
from goldgate_scorers.golden.text import error_at, fold

_ABSENT = object()


def from_record(record: dict[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """The mapped fields, the keys that a case has anyway, and the rest as metadata."""
    taken = {*fields.values(), *(s.partition(".")[0] for s in fields.values() if s not in record)}
    case: dict[str, Any] = {}
    others = {}
    for key, value in record.items():
        if key in fields.values():
            continue
        if to_camel(key) in fields or (key in taken and key != "expected"):
            others[METADATA + key] = value
        elif key == "expected" or to_camel(key) in case_fields():
            case[key] = value
        else:
            others[spare(key)] = value
    for field, source in fields.items():
        value = _lookup(record, source)
        if value is not _ABSENT and value is not None:
            others["messages" if field == "input" and isinstance(value, list) else field] = value
    for field, value in others.items():
        put(case, field, value)
    return case


def absent_sources(record: dict[str, Any], sources: set[str]) -> set[str]:
    return {source for source in sources if _lookup(record, source) is _ABSENT}


def _lookup(value: Any, source: str) -> Any:
    if source in value:
        return value[source]
    for key in source.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return _ABSENT
    return value


def from_table(table: Table, fields: Mapping[str, str]) -> Iterator[Document]:
    try:
        columns = _columns(table.header, fields)
    except ValueError as error:
        raise error_at(table.name, table.line, error) from None
    types = case_fields()
    parsers = {field: cells.parser_for(field, types.get(field, str)) for field in columns}
    for row in table.rows:
        case: dict[str, Any] = {}
        for field, column in columns.items():
            if text := row.stored(column) if field.startswith(METADATA) else row[column]:
                try:
                    put(case, field, parsers[field](text))
                except ValueError as error:
                    raise row.error(f"{column}: {error}") from None
        if "input" not in case and "messages" not in case:
            raise row.error("the row has no input; fill it in, or delete the row")
        yield on_line(case, row.name, row.line)


def _columns(header: list[str], fields: Mapping[str, str]) -> dict[str, str]:
    """The column of each field."""
    columns = dict(fields)
    taken = set(map(fold, fields.values()))
    for label in header:
        if fold(label) in taken:
            continue
        field = field_named(label)
        if field is None and not fields:
            remedy = f"; map it with fields, or name it {METADATA}{label} if it is only a note"
            raise ValueError(f"unknown column {label!r}{did_you_mean(label) or remedy}")
        if field is None:
            field = spare(label)
        elif field in fields:
            field = METADATA + label
        if field in columns:
            raise ValueError(f"the columns {columns[field]!r} and {label!r} both give {field}")
        columns[field] = label
    return columns
