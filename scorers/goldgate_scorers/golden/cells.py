"""What people type into a spreadsheet cell, as the value of a case's field."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from goldgate_scorers.cases import ExpectedCall, GraderSpec, ToolResult
from goldgate_scorers.golden import strict_json
from goldgate_scorers.text import normalise

_NAME = re.compile(r"\s*(\w(?:[\w.:]|-(?!>))*)[ \t]*")
_KEY = re.compile(r"\s*([^\s=:,()]+)\s*[=:][ \t]*")
_QUOTED = re.compile(r"'([^']*)'|[“„]([^“”]*)[”“]|‘([^’]*)’")
_BARE = re.compile(r"[^,;،؛()=\n]+")
_AFTER_ARGUMENT = re.compile(r"\s*(?:[,;،؛]|(?=\)))\s*")
_BETWEEN_ITEMS = re.compile(r"[ \t]*(?:[,;،؛\n]\s*|$)")
_ARROW = re.compile(r"\s*(?:->|=>|→)\s*")
_NAME_SEPARATOR = re.compile(r"[,;|،؛，、\n]")
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1", "نعم"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "لا"), False
)
_PYTHON_WORDS = {"True": True, "False": False, "None": None, "TRUE": True, "FALSE": False}


def parser_for(field: str, annotation: Any) -> Callable[[str], Any]:
    """How to read a cell for a field of this type. The parser raises ValueError."""
    kind = without_none(annotation)
    if kind is bool:
        return _flag
    if kind in (int, float):
        return normalise
    if kind in (str, Any):
        return str
    if field == "expected.scope":
        return _scope
    if get_origin(kind) is not list:
        return json_cell
    [item] = get_args(kind)
    if item is str and field.endswith("Tools"):
        return _or_json(_names)
    if field == "expected.protectedStrings" or (item is str and field.startswith("expected.")):
        return _or_json(_phrases)
    if item in (str, Any):
        return _or_json(_lines)
    special = {ExpectedCall: _calls, ToolResult: _results, GraderSpec: _graders}
    return _or_json(special[item], objects=True) if item in special else json_cell


def without_none(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        return next(kind for kind in get_args(annotation) if kind is not NoneType)
    return annotation


def json_cell(text: str) -> Any:
    try:
        return strict_json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def structured(value: Any) -> Any:
    """The object or list that text holds, as JSON or as Python prints one. Else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(json.JSONDecodeError):
            return strict_json.loads(value)
        # Text with only double quotes was meant as JSON, whose refusal must stand.
        if "'" in value:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return strict_json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def _or_json(parse: Callable[[str], Any], *, objects: bool = False) -> Callable[[str], Any]:
    def either(text: str) -> Any:
        if objects and text.startswith("{"):
            return [json_cell(text)]
        return json_cell(text) if text.startswith("[") else parse(text)

    return either


def _flag(text: str) -> bool:
    if text.casefold() not in _FLAGS:
        raise ValueError(f"write yes or no, not {text[:40]!r}")
    return _FLAGS[text.casefold()]


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _phrases(text: str) -> list[str]:
    if text.casefold() == "none":
        return []
    # Two secrets read as one phrase would never be found.
    if re.search(r"[,;|،؛，、]", text):
        raise ValueError('write one entry on each line, or ["a, b"] for an entry with a separator')
    return _lines(text)


def _scope(text: str) -> Any:
    """Lines such as `matter_id: M-17, M-18`."""
    if text.startswith("{"):
        return json_cell(text)
    scope: dict[str, list[Any]] = {}
    for line in _lines(text):
        key = _expect(_KEY, line, 0, "an argument and its values, such as matter: M-17, M-18")
        values, position = scope.setdefault(key[1], []), key.end()
        while position < len(line):
            value, position = _value(line, position)
            values += value if isinstance(value, list) else [value]
            position = _expect(_BETWEEN_ITEMS, line, position, "a comma").end()
    return scope


def _names(text: str) -> list[str]:
    if text.casefold() == "none":
        return []
    names = [name.removesuffix("()") for name in _lines(_NAME_SEPARATOR.sub("\n", text))]
    for name in names:
        # A name with a stray quote or bracket would forbid nothing.
        if not _NAME.fullmatch(name.replace("*", "_")):
            raise ValueError(f"{name[:40]!r} is not a name; list names with commas between")
    return names


def _graders(text: str) -> list[dict[str, Any]]:
    return [{"type": name} for name in _names(text)]


def _calls(text: str) -> list[dict[str, Any]]:
    if text.casefold() == "none":
        return []
    calls, position = [], 0
    while position < len(text):
        call, position = _call(text, position)
        calls.append(call)
        position = _expect(_BETWEEN_ITEMS, text, position, "one call on each line").end()
    return calls


def _results(text: str) -> list[dict[str, Any]]:
    results = []
    for line in _lines(text):
        call, position = _call(line, 0)
        answer = line[_expect(_ARROW, line, position, "-> and the tool's answer").end() :]
        if answer.casefold().startswith("error:"):
            results.append(call | {"error": answer.partition(":")[2].strip()})
        else:
            is_json = answer.startswith(("{", "[", '"'))
            results.append(call | {"result": json_cell(answer) if is_json else answer})
    return results


def _call(text: str, position: int) -> tuple[dict[str, Any], int]:
    """`name`, `name(key=value, ...)` or `name {JSON}`, and where it ends."""
    name = _expect(_NAME, text, position, "a tool's name")
    position = name.end()
    if text.startswith("{", position):
        value, position = _value(text, position)
        return {"name": name[1], "arguments": value}, position
    if not text.startswith("(", position):
        return {"name": name[1]}, position
    arguments: dict[str, Any] = {}
    position += 1
    while not text.startswith(")", position):
        key = _expect(_KEY, text, position, "an argument such as id=412")
        if (label := key[1].strip("\"'")) in arguments:
            raise ValueError(f"the argument {label} is given twice")
        arguments[label], position = _value(text, key.end())
        position = _expect(_AFTER_ARGUMENT, text, position, "a comma or )").end()
    return {"name": name[1], "arguments": arguments}, position + 1


def _value(text: str, position: int) -> tuple[Any, int]:
    if text.startswith(("{", "[", '"'), position):
        try:
            _, end = json.JSONDecoder().raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not valid JSON: {error}") from None
        return json_cell(text[position:end]), end
    if quoted := _QUOTED.match(text, position):
        return "".join(quoted.groups("")), quoted.end()
    bare = _expect(_BARE, text, position, "a value")
    word = bare[0].strip()
    try:
        return strict_json.loads(normalise(word)), bare.end()
    except json.JSONDecodeError:
        return _PYTHON_WORDS.get(word, word), bare.end()


def _expect(pattern: re.Pattern[str], text: str, position: int, wanted: str) -> re.Match[str]:
    if match := pattern.match(text, position):
        return match
    found = repr(text[position : position + 20]) if position < len(text) else "the end"
    raise ValueError(f"expected {wanted} at {found}")
