"""A document as a model, or an error with the line of the key at fault."""

import json
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from goldgate_scorers.errors import describe
from goldgate_scorers.golden.documents import Document
from goldgate_scorers.golden.fields import did_you_mean
from goldgate_scorers.golden.text import Keys

M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], document: Document, *, strict: bool = False) -> M:
    """Strict is as an API server is: keys only in camelCase, and "3" is not a number."""
    try:
        if strict:
            return model.model_validate_json(json.dumps(document.value), strict=True, by_name=False)
        return model.model_validate(document.value)
    except ValidationError as error:
        problems = error.errors(include_url=False)
        # A misspelt key also makes the right one missing, and only the former has a line.
        first = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        keys, hint = first["loc"], ""
        if first["type"] == "extra_forbidden":
            hint = did_you_mean(str(keys[-1]), _known_keys(model, keys[:-1]))
        elif first["type"] == "string_type" and isinstance(first["input"], int | float):
            hint = "; put it in quotes"
        elif first["type"] == "model_type" and keys[-1:] == ("expected",):
            hint = "; an answer goes in expected.output, or map it: expected.output=expected"
        raise document.error(describe(error) + hint, *keys) from None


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
