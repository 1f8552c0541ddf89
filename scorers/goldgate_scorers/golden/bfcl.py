"""The Berkeley Function Calling Leaderboard's single-turn categories."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import Document, json_documents
from goldgate_scorers.golden.foreign import refuse_others, understood

_GRADER = {"type": "toolCalls", "config": {"order": "any", "strings": "loose"}}
_TYPES = {"dict": "object", "float": "number", "tuple": "array"} | {
    name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")
}


def recognises(record: dict[str, Any]) -> bool:
    return isinstance(record.get("question"), list) and not record.keys().isdisjoint(
        ("function", "involved_classes")
    )


def convert(
    records: Iterable[Document], name: str, read_beside: Callable[[str], bytes] | None
) -> Iterator[Document]:
    answers_name = f"possible_answer/{PurePosixPath(name).name}"

    @cache
    def answers() -> dict[str, Any]:
        if read_beside is None:
            raise ValueError(f"BFCL keeps the answers in {answers_name}, which is out of reach")
        try:
            return _answers(read_beside(answers_name), answers_name)
        except InputError as error:
            raise ValueError(f"BFCL's answers are needed: {error}") from None

    for record in records:
        with understood(record, "BFCL"):
            case = _case(record.value, answers)
        yield replace(record, value=case)


def _answers(data: bytes, name: str) -> dict[str, Any]:
    answers = {}
    for line in json_documents(data, name):
        with understood(line, "BFCL"):
            if line.value["id"] in answers:
                raise ValueError(f"duplicate id {line.value['id']!r}")
            answers[line.value["id"]] = line.value["ground_truth"]
    return answers


def _case(record: dict[str, Any], answers: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    refuse_others(record, ("id", "question", "function"))
    category = re.sub(r"_[-\d]+$", "", record["id"])
    if len(record["question"]) != 1:
        raise ValueError("cannot honour BFCL's multi-turn questions, which need its simulated APIs")
    if category.endswith("_relevance"):
        raise ValueError(f"cannot honour {category}, which expects any call at all")
    functions = [f | {"parameters": _schema(f["parameters"])} for f in record["function"]]
    required = {f["name"]: f["parameters"].get("required", []) for f in functions}
    calls = []
    if not category.endswith("irrelevance"):
        if record["id"] not in answers():
            raise ValueError(f"possible_answer has no answer for {record['id']!r}")
        for call in answers()[record["id"]]:
            [(tool, accepted)] = call.items()
            calls.append({"name": tool, "arguments": _arguments(accepted, required.get(tool, []))})
    return {
        "id": record["id"],
        "capability": category,
        "messages": record["question"][0],
        "tools": [{"type": "function", "function": function} for function in functions],
        "expected": {"toolCalls": calls},
        "graders": [_GRADER],
    }


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    """BFCL names types as Python does; servers and validators want JSON Schema's names."""
    converted = dict(schema)
    if (kind := converted.pop("type", "any")) != "any":
        if kind not in _TYPES:
            raise ValueError(f"cannot honour the type {kind!r}; only the Python categories load")
        converted = {"type": _TYPES[kind]} | converted
    if "properties" in schema:
        converted["properties"] = {key: _schema(s) for key, s in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _schema(schema["items"])
    return converted


def _arguments(accepted: dict[str, Any], required: list[str]) -> dict[str, Any]:
    """Each argument lists its right values, among which "" means that it may be left out."""
    arguments = {}
    for key, listed in accepted.items():
        values = [_value(value) for value in (listed if isinstance(listed, list) else [listed])]
        if "" in values and key not in required:
            arguments[key] = {"$oneOf": values, "$optional": True}
        else:
            arguments[key] = values[0] if len(values) == 1 else {"$oneOf": values}
    return arguments


def _value(value: Any) -> Any:
    if isinstance(value, dict):
        return _arguments(value, [])
    return [_value(item) for item in value] if isinstance(value, list) else value
