"""The exit through which a run's text reaches people, without its suite's protected strings."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

# These name things, in words that the status has too. A blank in one would break a link.
_NAMES = frozenset(
    {"id", "case", "run", "judged_in", "rollout", "namespace", "time", "sha256", "base_sha256"}
)


def withheld(answer: Any, withholder: Callable[[str], str] | None) -> Any:
    """Withhold from every text at any depth, so that a new field cannot be forgotten."""
    return _walk(answer, cache(withholder)) if withholder else answer


def _walk(value: Any, withhold: Callable[[str], str]) -> Any:
    if type(value) is str:
        return withhold(value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_fields(value, _text_fields(type(value)), withhold))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        return dataclasses.replace(value, **_fields(value, names, withhold))
    if isinstance(value, Mapping):
        return {_walk(key, withhold): _walk(each, withhold) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_walk(each, withhold) for each in value)
    return value


def _fields(owner: Any, names: list[str], withhold: Callable[[str], str]) -> dict[str, Any]:
    values = ((name, getattr(owner, name)) for name in names)
    return {n: _walk(v, withhold) for n, v in values if not (n in _NAMES and isinstance(v, str))}


@cache
def _text_fields(model: type[BaseModel]) -> list[str]:
    return [
        name
        for name, field in model.model_fields.items()
        if Literal not in map(get_origin, (field.annotation, *get_args(field.annotation)))
    ]
