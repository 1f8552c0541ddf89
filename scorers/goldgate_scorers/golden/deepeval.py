"""DeepEval's single-turn goldens, as JSON or CSV."""

from collections.abc import Iterable, Iterator
from typing import Any

from goldgate_scorers.golden.documents import Document, fold, on_line
from goldgate_scorers.golden.fields import json_cell, structured
from goldgate_scorers.golden.foreign import literal, refuse_others, snake_keys
from goldgate_scorers.golden.tables import Table

# What a run recorded, or what only DeepEval's own judges read. These are kept as metadata.
_NOTES = (
    "actual_output",
    "tools_called",
    "context",
    "retrieval_context",
    "name",
    "comments",
    "source_file",
    "additional_metadata",
    "custom_column_key_values",
    "token_cost",
    "input_token_count",
    "output_token_count",
    "completion_time",
    "tags",
    "metadata",
)
_KEYS = {fold(key): key for key in ("id", "input", "expected_output", "expected_tools", *_NOTES)}
_TOOL_KEYS = ("name", "type", "input_parameters", "input", "output", "description", "reasoning")
_TELLING = {"actualoutput", "retrievalcontext", "expectedtools", "toolscalled", "sourcefile"}
_CONVERSATIONAL = {"scenario", "expectedoutcome"}


def recognises(labels: Iterable[str], *, is_table: bool = False) -> bool:
    folded = set(map(fold, labels))
    if "expectedoutput" in folded and (not is_table or "context" in folded):
        return True
    return not folded.isdisjoint(_TELLING | _CONVERSATIONAL)


def records_of(table: Table) -> Iterator[Document]:
    keys = {label: _KEYS.get(fold(label), label) for label in table.header}
    for row in table.rows:
        cells = {key: row.stored(c) if key in _NOTES else row[c] for c, key in keys.items()}
        yield on_line({key: text for key, text in cells.items() if text}, row.name, row.line)


def convert(record: dict[str, Any]) -> dict[str, Any]:
    golden = snake_keys(record)
    refuse_others(golden, _KEYS.values())
    expected = {"output": literal(golden.get("expected_output"))}
    results = []
    if (tools := golden.get("expected_tools")) is not None:
        expected["toolCalls"] = calls = []
        for tool in map(snake_keys, json_cell(tools) if isinstance(tools, str) else tools):
            refuse_others(tool, _TOOL_KEYS)
            arguments = structured(tool.get("input_parameters", tool.get("input")))
            calls.append({"name": tool["name"], "arguments": literal(arguments)})
            if "output" in tool:
                results.append({"name": tool["name"], "result": tool["output"]})
    return {
        "id": golden.get("id"),
        "input": golden["input"],
        "toolResults": results,
        "expected": expected,
        "metadata": {key: golden[key] for key in _NOTES if key in golden},
    }
