"""Cases in goldgate's own layout, from records or table rows, with `fields` applied."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from goldgate_scorers.chat import arguments_of
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import promptfoo
from goldgate_scorers.golden.documents import Document, error_at, fold, on_line
from goldgate_scorers.golden.fields import (
    METADATA,
    REFERENCE_CALLS,
    case_fields,
    did_you_mean,
    field_named,
    is_everyday,
    is_ours,
    json_cell,
    parser_for,
    put,
    spare,
    structured,
    to_camel,
)
from goldgate_scorers.golden.foreign import literal, refuse_others
from goldgate_scorers.golden.tables import Row, Table
from goldgate_scorers.matching import check_matchers

_ABSENT = object()
_OUTPUT = "expected.output"
_CALLS = "expected.toolCalls"
_NEVER_TEXT = ("messages", "tools", "toolResults", "graders", "metadata", _CALLS)


def tidied(record: dict[str, Any]) -> dict[str, Any]:
    """A record as exports write it: with nulls, with JSON as text, or `expected` as the answer."""
    case = {
        key: structured(value) if key in _NEVER_TEXT else value
        for key, value in record.items()
        if value is not None or not (key == "expected" or to_camel(key) in case_fields())
    }
    expected = case.get("expected")
    if isinstance(parsed := structured(expected), dict) and _has_expectations(parsed):
        case["expected"] = {
            key: value
            for key, value in parsed.items()
            if value is not None or f"expected.{to_camel(key)}" not in case_fields()
        }
    elif isinstance(expected, str | int | float):
        case["expected"] = {"output": expected}
    return case


def _has_expectations(value: Any) -> bool:
    keys = value if isinstance(value, dict) else ()
    return any(
        f"expected.{to_camel(key)}" in case_fields() and is_ours(key, value[key]) for key in keys
    )


def from_record(record: dict[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """The mapped fields, the keys that a case has anyway, and the rest as metadata."""
    fields, has_answer = _with_reference_calls(fields, record), _has_answer(fields, record)
    taken = {*fields.values(), *(s.partition(".")[0] for s in fields.values() if s not in record)}
    kept: dict[str, Any] = {}
    others = {}
    for key, value in record.items():
        if key in fields.values():
            continue
        if key == "expected":
            is_own = _has_expectations(value) or not (key in taken or _OUTPUT in fields)
            if is_own or (isinstance(value, dict) and key not in taken):
                kept[key] = value
            elif value is not None:
                others[METADATA + key] = value
        elif to_camel(key) in fields or key in taken:
            others[METADATA + key] = value
        elif to_camel(key) in case_fields() and is_ours(to_camel(key), value):
            kept[key] = value
        else:
            is_promptfoos = promptfoo.is_column(key) or promptfoo.is_setting(key, record)
            others[f"{promptfoo.GROUP}.{key}" if is_promptfoos else spare(key, has_answer)] = value
    for field, source in fields.items():
        value = _lookup(record, source)
        if value is not _ABSENT and value is not None:
            others.update([_placed(_field_for(field, source), value)])
    case: dict[str, Any] = {}
    for field, value in (*tidied(kept).items(), *others.items()):
        put(case, field, value)
    return case


def _with_reference_calls(fields: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    unmapped = [key for key in keys if fold(key) in REFERENCE_CALLS and key not in fields.values()]
    return ({_CALLS: unmapped[0]} if unmapped else {}) | dict(fields)


def _has_answer(fields: Mapping[str, str], keys: Collection[str]) -> bool:
    own = (promptfoo.is_column(key) or field_named(key) == _OUTPUT for key in keys)
    return not fields or _OUTPUT in fields or any(own)


def _expected_call(call: Any) -> Any:
    """Ours as it is, and another tool's with its arguments taken literally."""
    if not isinstance(call, dict) or call.keys().isdisjoint(("tool_name", "args")):
        return call
    refuse_others(call, ("name", "args", "tool_name", "tool_input", "id", "type"))
    arguments = literal(structured(arguments_of(call)))
    return {"name": call.get("tool_name", call.get("name")), "arguments": arguments}


def _field_for(field: str, source: str) -> str:
    is_assertion = field == _OUTPUT and source.startswith("__expected")
    return f"{promptfoo.GROUP}.{promptfoo.MAPPED}" if is_assertion else field


def _placed(field: str, value: Any) -> tuple[str, Any]:
    """A mapped value, and the field that it fills."""
    if field == "input" and isinstance(value, list):
        return "messages", value
    if field == _CALLS and isinstance(calls := structured(value), list):
        return field, list(map(_expected_call, calls))
    if field == _OUTPUT:
        try:
            check_matchers(value)
        except InputError:
            return field, literal(value)
    return field, structured(value) if field in _NEVER_TEXT else value


def absent_sources(record: dict[str, Any], sources: set[str]) -> set[str]:
    return {source for source in sources if _lookup(record, source) is _ABSENT}


def _lookup(value: Any, source: str) -> Any:
    if source in value:
        return value[source]
    for key in source.split("."):
        value = structured(value)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return _ABSENT
    return value


def columns_for(source: str) -> tuple[str, ...]:
    """The column of this name, or else the one whose JSON a dotted path leads into."""
    return tuple(dict.fromkeys((source, source.partition(".")[0])))


def from_table(table: Table, fields: Mapping[str, str]) -> Iterator[Document]:
    fields = _with_reference_calls(fields, table.header)
    paths = {source for source in fields.values() if not table.has(source)}
    try:
        columns = _columns(table.header, fields, paths)
    except ValueError as error:
        raise error_at(table.name, table.line, error) from None
    types = case_fields()
    parsers = {field: parser_for(field, types.get(field, str)) for field in columns}
    never_seen, row = set(paths), None
    for row in table.rows:
        case: dict[str, Any] = {}
        for field, column in columns.items():
            try:
                if column not in paths:
                    value = row.stored(column) if field.startswith(METADATA) else row[column]
                elif (value := _inside(row, column)) is not _ABSENT:
                    never_seen.discard(column)
                if value is _ABSENT or value in (None, ""):
                    continue
                if column == "expected" and field not in fields and _is_whole(value):
                    for key, part in structured(value).items():
                        put(case, f"expected.{key}", part)
                    continue
                value = parsers[field](value) if isinstance(value, str) else value
                put(case, *_placed(field, _as_prompt(value) if field == "input" else value))
            except InputError:
                raise
            except ValueError as error:
                raise row.error(f"{column}: {error}") from None
        if "input" not in case and "messages" not in case:
            if (source := fields.get("input") or fields.get("messages")) in never_seen:
                raise row.error(f"fields names {source!r}, but the cell has no such key")
            raise row.error("the row has no input; fill it in, or delete the row")
        yield on_line(case, row.name, row.line)
    if row and never_seen:
        raise row.error(f"fields names {min(never_seen)!r}, but no row has such a key")


def _is_whole(cell: str) -> bool:
    return _has_expectations(structured(cell))


def _as_prompt(value: Any) -> Any:
    """Exports of a chat application keep the conversation in the column of the input."""
    turns = structured(value)
    is_chat = isinstance(turns, list) and all(isinstance(t, dict) and "role" in t for t in turns)
    return turns if is_chat and turns else value


def _inside(row: Row, path: str) -> Any:
    column, _, rest = path.partition(".")
    if (text := row[column]) in ("", "null"):
        return _ABSENT
    if isinstance(value := structured(text), str):
        value = json_cell(text)
    return _lookup({"cell": value}, f"cell.{rest}")


def _columns(header: list[str], fields: Mapping[str, str], paths: set[str]) -> dict[str, str]:
    """The column of each field."""
    labels = {fold(label): label for label in header}
    columns = {_field_for(f, labels.get(fold(s), s)): s for f, s in fields.items()}
    taken = {fold(source) for source in fields.values() if source not in paths}
    entered = {fold(columns_for(path)[-1]) for path in paths}
    is_foreign = bool(fields) or any(label.startswith("__expected") for label in header)
    for label in header:
        if fold(label) in taken:
            continue
        field = f"{promptfoo.GROUP}.{label}" if promptfoo.is_column(label) else field_named(label)
        if fold(label) in entered and field != "metadata":
            field = METADATA + label
        if is_foreign and is_everyday(label):
            field = None
        if field is None and not is_foreign:
            remedy = f"; map it with fields, or name it {METADATA}{label} if it is only a note"
            raise ValueError(f"unknown column {label!r}{did_you_mean(label) or remedy}")
        if field is None:
            field = spare(label, _has_answer(fields, header))
        elif field in fields:
            field = METADATA + label
        if field in columns:
            raise ValueError(f"the columns {columns[field]!r} and {label!r} both give {field}")
        columns[field] = label
    return columns
