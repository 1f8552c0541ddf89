"""Which field of a case each column or key of a file fills."""

import ast
import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError, alias_generators

from goldgate_scorers.cases import Case, Expected, ExpectedCall, GraderSpec, ToolResult
from goldgate_scorers.errors import InputError, describe, describe_one
from goldgate_scorers.golden import documents
from goldgate_scorers.golden.documents import Document, Keys, fold
from goldgate_scorers.text import normalise

METADATA = "metadata."
_NOTES = ("note", "notes", "comment", "comments", "remark", "remarks")
# Other people's files have these for other things, such as who asked and where they live.
_EVERYDAY = ("user", "setup", "state")
_EXPECTATIONS = ("expect", "assert", "forbid", "must", "rubric")
_REFERENCES = ("reference", "groundtruth", "gold", "ideal", "correct")
# Vertex AI's and Ragas's names for expected.toolCalls, folded.
REFERENCE_CALLS = ("referencetrajectory", "referencetoolcalls")

to_camel = lru_cache(maxsize=1024)(alias_generators.to_camel)
"""Every row of a file has the same keys."""


@cache
def case_fields() -> dict[str, Any]:
    """The type of each field by its dotted name, such as expected.toolCalls."""
    own = {to_camel(n): f.annotation for n, f in Case.model_fields.items() if n != "expected"}
    return own | {f"expected.{to_camel(n)}": f.annotation for n, f in Expected.model_fields.items()}


@cache
def _by_label() -> dict[str, str]:
    short = {fold(field.removeprefix("expected.")): field for field in case_fields()}
    full = {fold(field): field for field in case_fields()}
    return short | full | {"expected": "expected.output"}


def is_everyday(label: str) -> bool:
    return fold(label) in _EVERYDAY


def is_ours(key: str, value: Any) -> bool:
    """Under an everyday name, only a value of the field's own shape is."""
    if key == "user":
        return isinstance(value, dict) and "goal" in value
    first = value[0] if isinstance(value, list) and value else {}
    is_call = isinstance(first, dict) and "name" in first
    return key not in _EVERYDAY or (
        is_call and (key == "setup" or "result" in first or "fails" in first)
    )


def field_named(label: str) -> str | None:
    """The field that a column means: `Forbidden tools` is expected.forbiddenTools."""
    if label.casefold().startswith(METADATA) and label[len(METADATA) :]:
        return METADATA + label[len(METADATA) :]
    if fold(label) in _NOTES:
        return METADATA + fold(label)
    return _by_label().get(fold(label))


def resolve(fields: Mapping[str, str]) -> dict[str, str]:
    """A user's mapping from field to column, with each field under its full name."""
    resolved: dict[str, str] = {}
    for label, source in fields.items():
        if (field := field_named(label)) is None:
            raise InputError(f"fields: a case has no field {label!r}{did_you_mean(label)}")
        if field in resolved:
            raise InputError(f"fields: {field} is mapped twice")
        resolved[field] = source
    return resolved


def did_you_mean(label: str, known: Iterable[str] | None = None) -> str:
    by_label = _by_label() if known is None else {fold(name): name for name in known}
    close = difflib.get_close_matches(fold(label), by_label, n=1, cutoff=0.8)
    return f"; did you mean {by_label[close[0]]}?" if close else ""


@lru_cache(maxsize=1024)
def spare(label: str, has_answer: bool = True) -> str:
    """Where a column of someone else's layout goes: metadata, unless it looks meant to count."""
    if fold(label) in _NOTES or label.startswith("__metadata:"):
        return METADATA + label
    hint = did_you_mean(label)
    if hint.endswith(tuple(f"{name}?" for name in _EVERYDAY)):
        hint = ""
    words = fold(label)
    # A reference may be a ticket's number, and its contexts are a retriever's business.
    is_reference = words.startswith(_REFERENCES) and "context" not in words
    is_of_calls = any(word in words for word in ("tool", "call", "traject", "action", "topic"))
    if (
        hint
        or words.startswith(_EXPECTATIONS)
        or (is_reference and (is_of_calls or not has_answer))
    ):
        raise ValueError(
            f"{label!r} would not be graded{hint or '.'} Map it with fields, "
            f"to {METADATA}{label} if it is only a note"
        )
    return METADATA + label


def put(case: dict[str, Any], field: str, value: Any) -> None:
    """Set a dotted field, leaving alone any mapping that the case shares with others."""
    group, _, key = field.partition(".")
    if not key:
        if value is None:
            return
        if field == "metadata" and not isinstance(value, dict):
            value = {field: value}
        case[field] = case.get(field, {}) | value if field == "metadata" else value
        return
    if not isinstance(held := case.get(group, {}), dict):
        raise ValueError(f"{group} must be a mapping")
    if key in held:
        raise ValueError(f"{field} is given twice")
    case[group] = held | {key: value}


# What people type into a spreadsheet cell, as the value of a case's field.

_NAME = re.compile(r"\s*(\w(?:[\w.:]|-(?!>))*)[ \t]*")
_KEY = re.compile(r"\s*([^\s=:,()]+)\s*[=:][ \t]*")
_QUOTED = re.compile(r"'([^']*)'|[“„]([^“”]*)[”“]|‘([^’]*)’")
_BARE = re.compile(r"[^,;،؛()=\n]+")
_AFTER_ARGUMENT = re.compile(r"\s*(?:[,;،؛]|(?=\)))\s*")
_BETWEEN_ITEMS = re.compile(r"[ \t]*(?:[,;،؛\n]\s*|$)")
_ARROW = re.compile(r"\s*(?:->|=>|→)\s*")
_NAME_SEPARATORS = str.maketrans(dict.fromkeys(",;|،؛，、", "\n"))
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
        return documents.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def structured(value: Any) -> Any:
    """The object or list that text holds, as JSON or as Python prints one. Else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(json.JSONDecodeError):
            return documents.loads(value)
        # Text with only double quotes was meant as JSON, whose refusal must stand.
        if "'" in value:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return documents.loads(json.dumps(ast.literal_eval(value.strip())))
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
    names = [name.removesuffix("()") for name in _lines(text.translate(_NAME_SEPARATORS))]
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
        return documents.loads(normalise(word)), bare.end()
    except json.JSONDecodeError:
        return _PYTHON_WORDS.get(word, word), bare.end()


def _expect(pattern: re.Pattern[str], text: str, position: int, wanted: str) -> re.Match[str]:
    if match := pattern.match(text, position):
        return match
    found = repr(text[position : position + 20]) if position < len(text) else "the end"
    raise ValueError(f"expected {wanted} at {found}")


# A document as a model, or an error with the line of the key at fault.

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

M = TypeVar("M", bound=BaseModel)
# Finding a line reads the file again.
_MOST_FAULTS = 10


class Invalid(InputError):
    """Says everything at the line of the first fault. `faults` has each at its own."""

    faults: list[InputError]


def validate(model: type[M], document: Document, *, strict: bool = False) -> M:
    """Strict is as an API server is: keys only in camelCase, and "3" is not a number."""
    try:
        if strict:
            return model.model_validate_json(json.dumps(document.value), strict=True, by_name=False)
        return model.model_validate(document.value)
    except ValidationError as error:
        problems = error.errors(include_url=False)
        # A misspelt key also makes the right one missing, and only the former has a line.
        misspelt = [p for p in problems if p["type"] == "extra_forbidden"]
        first = [*misspelt, *problems][0]
        invalid = Invalid(document.error(describe(error) + _hint(model, first), *first["loc"]))
        beside = {p["loc"][:-1] for p in misspelt}
        invalid.faults = [
            document.error(describe_one(p) + _hint(model, p), *p["loc"])
            for p in problems[:_MOST_FAULTS]
            if not (p["type"] == "missing" and p["loc"][:-1] in beside)
        ] or [invalid]
        raise invalid from None


def _hint(model: type[BaseModel], problem: "ErrorDetails") -> str:
    keys, given = problem["loc"], problem["input"]
    if problem["type"] == "extra_forbidden":
        return did_you_mean(str(keys[-1]), _known_keys(model, keys[:-1]))
    if problem["type"] == "string_type" and isinstance(given, int | float):
        return "; put it in quotes"
    if problem["type"] == "list_type" and isinstance(given, dict | str):
        return "; start each item with a dash"
    if problem["type"] != "model_type":
        return ""
    if keys[-1:] == ("expected",):
        return "; an answer goes in expected.output, or map it: expected.output=expected"
    known = _known_keys(model, keys)
    return f", such as {{{known[0]}: ...}}" if keys and known else ""


def _known_keys(model: type[BaseModel], keys: Keys) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    names = [key for key in keys if isinstance(key, str)]
    if not names:
        return list(fields)
    inner = _model_in(fields[names[0]].annotation) if names[0] in fields else None
    return _known_keys(inner, tuple(names[1:])) if inner else []


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
