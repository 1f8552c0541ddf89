"""A document as a model, or an error with the line of the key at fault."""

import json
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from goldgate_scorers.errors import InputError, describe, describe_one
from goldgate_scorers.golden.documents import Document
from goldgate_scorers.golden.fields import did_you_mean
from goldgate_scorers.golden.text import Keys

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
