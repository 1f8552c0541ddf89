"""The exit through which a run's text reaches people, without secrets or personal data."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from goldgate_scorers.personal import without_personal

# These name things, in words that the status has too. A blank in one would break a link.
_NAMES = frozenset(
    {"id", "case", "run", "judged_in", "rollout", "namespace", "time", "sha256", "base_sha256"}
)


# These name a model, or say who on the team did what, which is often by their email.
_OF_THE_TEAM = frozenset(
    {"uri", "model", "by", "trail", "notices", "status", "summary", "why", "warnings"}
)

Withhold = Callable[[str], str]


def withheld(answer: Any, protections: Iterable[Withhold]) -> Any:
    """Withhold from every text at any depth, so that a new field cannot be forgotten."""
    for protected in protections:
        answer = _walk(answer, cache(protected), frozenset())
    return _walk(answer, cache(without_personal), _OF_THE_TEAM)


def _walk(value: Any, withhold: Withhold, spared: frozenset[str]) -> Any:
    if type(value) is str:
        return withhold(value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_fields(value, _text_fields(type(value)), withhold, spared))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        return dataclasses.replace(value, **_fields(value, names, withhold, spared))
    if isinstance(value, Mapping):
        return {_walk(k, withhold, spared): _walk(v, withhold, spared) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_walk(each, withhold, spared) for each in value)
    return value


def _fields(
    owner: Any, names: list[str], withhold: Withhold, spared: frozenset[str]
) -> dict[str, Any]:
    values = ((name, getattr(owner, name)) for name in names if name not in spared)
    return {
        n: _walk(v, withhold, spared) for n, v in values if not (n in _NAMES and isinstance(v, str))
    }


@cache
def _text_fields(model: type[BaseModel]) -> list[str]:
    return [
        name
        for name, field in model.model_fields.items()
        if Literal not in map(get_origin, (field.annotation, *get_args(field.annotation)))
    ]
