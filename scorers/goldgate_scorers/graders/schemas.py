"""Graders that hold an answer, or a call's arguments, to a JSON Schema."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.answers import json_in
from goldgate_scorers.graders.base import Grader, Judgement
from goldgate_scorers.grades import Failure, Level
from goldgate_scorers.matching import find_all
from goldgate_scorers.trial import Trial, tool_schemas
from goldgate_scorers.values import walk

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


class JsonSchema(Grader):
    """The answer is JSON that fits a schema."""

    level = Level.COMPLETION

    answer_schema: dict[str, Any] = Field(alias="schema", min_length=1)
    """A JSON Schema. A `$ref` must point inside it."""

    @field_validator("answer_schema")
    @classmethod
    def _is_sound(cls, schema: dict[str, Any]) -> dict[str, Any]:
        _validator(json.dumps(schema))
        return schema

    def grade(self, trial: Trial) -> Judgement:
        step, text = trial.answer
        try:
            value = json_in(text or "")
        except ValueError:
            return Judgement(0, "the answer is not JSON", step)
        if breach := schema_breach(self.answer_schema, value):
            return Judgement(0, f"the answer breaks the schema {breach}", step)
        return Judgement(1, "the answer fits the schema", step)


class ToolSchema(Grader):
    """Every call is to a tool that exists, with arguments that its schema allows.

    The schema is the tool's `parameters`, `inputSchema` or `input_schema`.
    """

    level = Level.PROCESS

    def applies_to(self, case: Case) -> bool:
        schemas = tool_schemas(case)
        for name, schema in schemas.items():
            try:
                _validator(json.dumps(schema))
            except InputError as error:
                raise InputError(f"tool {name}: {error}") from None
        return bool(schemas)

    def grade(self, trial: Trial) -> Judgement:
        for call in trial.calls:
            trial.need_tools()
            failure = Failure.WRONG_ARGUMENTS
            if call.name not in trial.schemas:
                cause, failure = "which is not one of its tools", Failure.HALLUCINATED_TOOL
            elif call.arguments is None:
                cause = "where the arguments are not a JSON object"
            elif breach := schema_breach(trial.schemas[call.name], call.arguments):
                cause = f"which breaks its schema {trial.excerpt(breach)}"
            else:
                continue
            return Judgement(0, f"called {trial.describe(call)}, {cause}", call.step, failure)
        trial.need_calls()
        return Judgement(1, "every call fits its tool's schema")


def schema_breach(schema: dict[str, Any], value: Any) -> str | None:
    error = next(iter(_validator(json.dumps(schema)).iter_errors(value)), None)
    return None if error is None else f"at {error.json_path}: {error.message}"


@lru_cache(maxsize=4096)
def _validator(schema_text: str) -> "Validator":
    import jsonschema
    from referencing import Registry

    def timed_pattern(_: object, pattern: str, value: object, __: object) -> Iterator[Exception]:
        if isinstance(value, str) and not find_all(pattern, value):
            yield jsonschema.ValidationError(f"it does not match {pattern}")

    schema = json.loads(schema_text)
    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"not a JSON Schema at {error.json_path}: {error.message}") from None
    for part in walk(schema):
        reference = part.get("$ref") if isinstance(part, dict) else None
        if isinstance(reference, str) and not reference.startswith("#"):
            raise InputError(f"$ref {reference} points outside the schema; copy it into $defs")
    # jsonschema goes back to its own `pattern` wherever a reference leads to a $schema.
    schema.pop("$schema", None)
    timed = jsonschema.validators.extend(dialect, {"pattern": timed_pattern})  # type: ignore[no-untyped-call]
    # Without a registry of its own, jsonschema fetches references from the network.
    validator: Validator = timed(schema, registry=Registry())
    return validator
