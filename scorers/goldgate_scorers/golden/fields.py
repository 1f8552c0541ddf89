"""Which field of a case each column or key of a file fills."""

import difflib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from pydantic import alias_generators

from goldgate_scorers.cases import Case, Expected
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.text import fold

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
