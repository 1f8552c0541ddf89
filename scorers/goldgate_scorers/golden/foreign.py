"""What the readers of other tools' layouts share."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic.alias_generators import to_snake

from goldgate_scorers.chat import read_messages
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import Document

Convert = Callable[[dict[str, Any]], dict[str, Any]]
Warn = Callable[[str], None]

# No other tool has these keys, so whoever typed one into its file meant goldgate's matcher.
_ONLY_OURS = {"$oneOf", "$optional", "$ignore", "$literal"}
_FEW_ROWS = 3
_FEW_SHARE = 0.05


@contextmanager
def understood(record: Document, layout: str) -> Iterator[None]:
    """Give the record's line to a ValueError, and to whatever a wrong shape raises."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise record.error(error) from None
    except KeyError as error:
        raise record.error(f"read as {layout}, it lacks the key {error}") from None
    except (TypeError, AttributeError) as error:
        raise record.error(f"read as {layout}, a value has the wrong type: {error}") from None


def converted(records: Iterable[Document], layout: str, convert: Convert) -> Iterator[Document]:
    for record in records:
        with understood(record, layout):
            case = convert(record.value)
        yield replace(record, value=case)


def converted_but_for_a_few(
    records: Iterable[Document], layout: str, convert: Convert, warn: Warn
) -> Iterator[Document]:
    """For the layouts of public sets, whose users cannot fix an odd row."""
    odd: list[InputError] = []
    rows = 0
    for record in records:
        rows += 1
        try:
            [draft] = converted([record], layout, partial(_replayable, convert))
        except InputError as error:
            odd.append(error)
        else:
            yield draft
    if odd and (len(odd) == rows or len(odd) > max(_FEW_ROWS, _FEW_SHARE * rows)):
        others = f" ({len(odd):,} of the {rows:,} rows cannot be read)" if len(odd) > 1 else ""
        raise InputError(f"{odd[0]}{others}")
    for fault in odd:
        warn(f"{fault}; the row is left out")


def _replayable(convert: Convert, record: dict[str, Any]) -> dict[str, Any]:
    case = convert(record)
    try:
        if not read_messages(case["messages"]):
            raise ValueError("the question is empty")
    except InputError as error:
        raise ValueError(str(error)) from None
    return case


def has_dollar_key(value: dict[str, Any]) -> bool:
    return any(re.match(r"\$[A-Za-z]", key) for key in value.keys() - _ONLY_OURS)


def literal(value: Any) -> Any:
    """Another tool's value as an expectation: MongoDB's $regex and $gt are not matchers."""
    if isinstance(value, list):
        return list(map(literal, value))
    if not isinstance(value, dict) or "$literal" in value:
        return value
    if has_dollar_key(value):
        return {"$literal": value}
    return {key: literal(item) for key, item in value.items()}


def refuse_others(record: dict[str, Any], known: Collection[str]) -> None:
    """An unknown key may be an expectation, and dropping it would let a bad model pass."""
    if others := [k for k, v in record.items() if k not in known and v not in (None, "", [], {})]:
        raise ValueError(f"cannot honour {', '.join(others)}; remove or correct it")


def snake_keys(record: dict[str, Any]) -> dict[str, Any]:
    """The keys that have a value. ADK and DeepEval write both snake_case and camelCase."""
    return {to_snake(key): value for key, value in record.items() if value is not None}
