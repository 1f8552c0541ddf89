"""Spans, out of the envelopes that tracers and their exports put them in."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.cells import structured
from goldgate_scorers.traces.vendors import Json

_REDACTED = "__REDACTED__"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Their values are data, where other objects among the attributes are only nested names.
_WHOLE = (".value", ".arguments", ".result", ".messages", ".parameters", ".content", "called")
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
EXPORT = "goldgate.export."
"""Before the name of each attribute that was a field of an export's row."""
_TOOL_IS = ("gen_ai.tool.name", "gen_ai.tool.call.id", "tool.name")

# Where each tool's export keeps the fields of a span. A row is known by those in _MARKS.
_MARKS = ("trace", "id", "start", "kind")
_EXPORTS = {
    "Langfuse": {
        "trace": "traceId trace_id",
        "id": "id",
        "parent": "parentObservationId parent_observation_id",
        "start": "startTime start_time",
        "end": "endTime end_time",
        "kind": "type",
        "settings": "modelParameters model_parameters",
        "usage": "usageDetails usage_details usage",
    },
    "LangSmith": {
        "trace": "trace_id id",
        "id": "id",
        "parent": "parent_run_id",
        "start": "start_time",
        "end": "end_time",
        "kind": "run_type",
        "input": "inputs",
        "output": "outputs",
        "settings": "extra.invocation_params",
        "usage": "outputs.llm_output.token_usage extra.metadata.usage_metadata",
    },
    "Braintrust": {
        "trace": "root_span_id",
        "id": "span_id",
        "parent": "span_parents.0",
        "start": "metrics.start created",
        "end": "metrics.end",
        "kind": "span_attributes.type span_attributes.name",
        "name": "span_attributes.name",
        "settings": "metadata",
        "usage": "metrics",
    },
    "Agents SDK": {
        "trace": "trace_id",
        "id": "id",
        "parent": "parent_id",
        "start": "started_at",
        "end": "ended_at",
        "kind": "span_data.type",
        "settings": "span_data.model_config",
    }
    | {name: f"span_data.{name}" for name in ("name", "input", "output", "usage", "tools")},
}


@dataclass(frozen=True)
class Span:
    trace: str
    id: str
    parent: str | None
    start: int
    """In nanoseconds, as is `end`."""
    end: int
    failed: bool
    attributes: Json
    name: str = ""

    def first(self, *keys: str) -> Any:
        """The value of the first of these attributes that was recorded, or None."""
        values = (self.attributes.get(key) for key in keys)
        return next((value for value in values if value not in (None, _REDACTED)), None)


def read_spans(record: Json) -> list[Span] | None:
    """None if the record is not made of spans."""
    if "resourceSpans" in record or "batches" in record:
        return list(_otlp(record.get("resourceSpans") or record.get("batches") or []))
    if record.get("object") == "trace":
        # The Agents SDK's heading of a trace, which holds only its name.
        return []
    if str(record.get("call_type")).endswith(("embedding", "rerank", "moderation")):
        # LiteLLM logs these among the chats.
        return []
    # The APIs of Jaeger, Phoenix and Langfuse wrap their rows in `data`, and MLflow its spans.
    for path in ("data", "data.spans", "spans", "observations", "events", "runs", "traces"):
        rows = _at(record, path)
        if rows and isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
            found = list(map(read_spans, rows))
            if None not in found:
                return [span for spans in found for span in spans or ()]
    if {"traceID", "spanID"} <= record.keys():
        return [_jaeger(record)]
    if span := _flat(record) or _exported(record):
        children = (read_spans(child) or () for child in record.get("child_runs") or ())
        return [span, *(each for spans in children for each in spans)]
    return [] if record.keys() >= {"traceID", "spans"} and not record["spans"] else None


def _exported(row: Json) -> Span | None:
    for tool, paths in _EXPORTS.items():
        if any(_at(row, paths[mark]) is None for mark in _MARKS):
            continue
        same = {name: name for name in ("name", "input", "output")}
        fields = {name: _at(row, path) for name, path in (same | paths).items()}
        if tool == "Braintrust" and (
            fields["kind"] == "function" or not _at(row, "span_attributes.type")
        ):
            # There, any traced function is one, and a tool is a `tool`.
            fields["kind"] = "span"
        # Langfuse keeps there what OpenTelemetry said of a span, whose name is not the tool's.
        kept = structured(_at(row, "metadata.attributes"))
        tool_is = {k: kept[k] for k in _TOOL_IS if k in kept} if isinstance(kept, dict) else {}
        start, end = _times(fields["start"], fields["end"] or fields["start"])
        return Span(
            trace=str(fields["trace"]),
            id=str(fields["id"]),
            parent=str(fields["parent"]),
            start=start,
            end=end,
            failed=bool(row.get("error")) or row.get("level") == "ERROR",
            attributes=tool_is | {EXPORT + name: value for name, value in fields.items()},
            name=fields["name"] or "",
        )
    return None


def _at(row: Json, paths: str) -> Any:
    """The value at the first of these dotted paths that has one."""

    def step(value: Any, key: str) -> Any:
        value = structured(value)
        value = dict(enumerate(value)) if isinstance(value, list) else value
        return value.get(0 if key == "0" else key) if isinstance(value, dict) else None

    found = (reduce(step, path.split("."), row) for path in paths.split())
    return next((value for value in found if value is not None), None)


def _otlp(resources: list[Json]) -> Iterator[Span]:
    for resource in resources:
        shared = _attributes((resource.get("resource") or {}).get("attributes"))
        for scope in (
            resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        ):
            for span in scope.get("spans") or ():
                attributes = shared | _attributes(span.get("attributes"))
                for event in span.get("events") or ():
                    if event.get("name") == _DETAILS_EVENT:
                        attributes |= _attributes(event.get("attributes"))
                yield Span(
                    trace=str(span["traceId"]),
                    id=str(span["spanId"]),
                    parent=str(span.get("parentSpanId")),
                    start=_nanoseconds(span["startTimeUnixNano"]),
                    end=_nanoseconds(span["endTimeUnixNano"]),
                    failed=_is_error(span),
                    attributes=attributes,
                    name=span.get("name") or "",
                )


def _attributes(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _any_value(pair.get("value") or {}) for pair in pairs or ()}


def _any_value(value: Json) -> Any:
    if "arrayValue" in value:
        return [_any_value(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values"))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def _jaeger(span: Json) -> Span:
    tags = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
    parents = [r["spanID"] for r in span.get("references") or () if r["refType"] == "CHILD_OF"]
    start = int(span["startTime"]) * 1000
    return Span(
        trace=str(span["traceID"]),
        id=str(span["spanID"]),
        parent=str(parents[0]) if parents else None,
        start=start,
        end=start + int(span["duration"]) * 1000,
        failed=tags.get("error") in (True, "true"),
        attributes=tags,
        name=span.get("operationName") or "",
    )


def _flat(span: Json) -> Span | None:
    """As OpenTelemetry's SDK, MLflow and Phoenix write one, also as a row of a data frame."""
    ids = span | _under("context", span)
    attributes = dict(_dotted("", _under("attributes", span)))
    if not ({"trace_id", "span_id"} <= ids.keys() and (attributes or "attributes" in span)):
        return None
    if kind := span.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
        if str(kind).lower() == "tool":
            attributes.setdefault("tool.name", span.get("name"))
    if "start_time_unix_nano" in span:
        start, end = (_nanoseconds(span[f"{key}_time_unix_nano"]) for key in ("start", "end"))
    else:
        start, end = _times(span["start_time"], span["end_time"])
    return Span(
        trace=str(ids["trace_id"]),
        id=str(ids["span_id"]),
        parent=str(span.get("parent_span_id") or span.get("parent_id")),
        start=start,
        end=end,
        name=span.get("name") or "",
        failed=_is_error(span),
        attributes=_under("attributes", span.get("resource") or {}) | attributes,
    )


def _under(group: str, span: Json) -> Json:
    nested = span.get(group)
    prefix = f"{group}."
    columns = {key.removeprefix(prefix): v for key, v in span.items() if key.startswith(prefix)}
    return columns | (dict(nested or {}) if group == "attributes" or type(nested) is dict else {})


def _dotted(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_indexed = isinstance(value, list) and name.startswith("llm.")
    if name.endswith(_WHOLE) or not (isinstance(value, dict) or is_indexed):
        yield from [(name, value)] if value is not None else ()
        return
    for key, item in enumerate(value) if is_indexed else value.items():
        yield from _dotted(f"{name}.{key}" if name else str(key), item)


def _times(start: Any, end: Any) -> tuple[int, int]:
    """Numbers are in the unit that puts the start between 2001 and 2286, or else nanoseconds."""
    digits = len(str(_nanoseconds(start)))
    unit = 10 ** (19 - digits) if digits in (10, 13, 16) else 1
    return _nanoseconds(start, unit), _nanoseconds(end, unit)


def _nanoseconds(time: Any, unit: int = 1) -> int:
    if type(time) in (int, float) or time.strip().replace(".", "", 1).isdecimal():
        return int(Decimal(str(time)) * unit)
    try:
        moment = datetime.fromisoformat(time.strip())
    except ValueError:
        raise InputError(f"{time[:40]!r} is neither a number nor an ISO 8601 time") from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return since // timedelta(microseconds=1) * 1000


def _is_error(span: Json) -> bool:
    status = span.get("status") or span.get("status_code") or {}
    code = status.get("code", status.get("status_code")) if isinstance(status, dict) else status
    return code in (2, "STATUS_CODE_ERROR", "ERROR")
