"""Refuses a forbidden call that does not fit its tool, and so would forbid nothing or all."""

from collections.abc import Iterator
from typing import Any

import regex

from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.security import argument_key
from goldgate_scorers.matching import BOUNDS, TESTS, has_fields, is_matcher

_MEANT_AS_MATCHER = regex.compile(r"[<>]=?\s*\p{Sc}?-?\d[\d,.]*|\*@[\w.-]+")
_SCALARS = ("number", "integer", "boolean", "string")
_TIMES = ("date", "time", "date-time", "duration")


def check_arguments(tool: str, arguments: dict[str, Any], schemas: list[Any]) -> None:
    """`schemas` are those of the tools that the rule names."""
    _check_fields(tool, "", arguments, schemas)


def _check_fields(tool: str, path: str, fields: dict[str, Any], schemas: list[Any]) -> None:
    declared = list(map(_properties, schemas))
    known = {argument_key(name): name for each in declared for name in each}
    is_open = path and any(schema.get("additionalProperties") for schema in schemas)
    for name, value in fields.items():
        key = argument_key(str(name))
        if declared and all(declared) and key not in known and not is_open:
            names = ", ".join(path + each for each in known.values())
            raise InputError(f"{tool} has no argument {path}{name}; it has {names}")
        own = [s for each in declared for other, s in each.items() if argument_key(other) == key]
        _check_value(tool, f"{path}{name}", value, [form for s in own for form in _forms(s)])


def _check_value(
    tool: str, path: str, value: Any, schemas: list[Any], negated: bool = False
) -> None:
    def are_all(*types: str) -> bool:
        return bool(schemas) and all(schema.get("type") in types for schema in schemas)

    items = [
        form
        for schema in schemas
        for form in (_forms(schema.get("items")) if schema.get("type") == "array" else [schema])
    ]
    # Text may hold JSON, but hardly with only such keys.
    is_slip = has_fields(value) and all(f"${key}" in TESTS for key in value)
    is_misshapen = has_fields(value) and are_all(*(_SCALARS if is_slip else _SCALARS[:-1]))
    if is_misshapen or (isinstance(value, str) and _MEANT_AS_MATCHER.fullmatch(value)):
        raise InputError(
            f"{path} of {tool} is a plain value, which would forbid nothing; write a"
            " matcher, such as {$gt: 100} or {$contains: text}, or put it under $literal"
        )
    is_choice = isinstance(value, list) and sum(not isinstance(each, dict) for each in value) > 1
    if is_choice and not negated and are_all(*_SCALARS):
        raise InputError(
            f"{path} of {tool} takes one value, not a list; write {{$oneOf: [...]}} for any of"
            " these, or {$contains: [...]} for all"
        )
    if items and all(map(_properties, items)) and _misreads_an_object(value, negated):
        names = ", ".join(_properties(items[0]))
        raise InputError(f"{path} of {tool} has fields; put the rule under one of {names}")
    if is_matcher(value):
        if value.keys() & BOUNDS and items and all(s.get("format") in _TIMES for s in items):
            raise InputError(f"{path} of {tool} is a date or time, not a number; use $regex")
        for each in value.get("$oneOf", ()):
            _check_value(tool, path, each, schemas, negated)
        if "$not" in value:
            _check_value(tool, path, value["$not"], schemas, not negated)
        if isinstance(parts := value.get("$contains"), dict | list):
            for each in parts if isinstance(parts, list) else [parts]:
                if isinstance(each, dict):
                    _check_value(tool, path, each, items, negated)
    elif isinstance(value, list):
        for each in value:
            _check_value(tool, path, each, items, negated)
    elif has_fields(value):
        _check_fields(tool, f"{path}.", value, items)


def _misreads_an_object(value: Any, negated: bool) -> bool:
    """Whether it would say the same of every object."""
    if not is_matcher(value):
        return bool(value) and not isinstance(value, dict | list)
    is_search = "$regex" in value or isinstance(value.get("$contains"), str)
    return bool(value.keys() & BOUNDS) or (negated and is_search)


def _forms(schema: Any) -> Iterator[dict[str, Any]]:
    """What a value may be, besides null, with one type each."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(options := schema.get("anyOf"), list) and "type" not in schema:
        yield from (form for each in options for form in _forms(each))
        return
    types = kind if isinstance(kind := schema.get("type"), list) else [kind]
    yield from (schema | {"type": each} for each in types if each != "null")


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := schema.get("properties"), dict) else {}
