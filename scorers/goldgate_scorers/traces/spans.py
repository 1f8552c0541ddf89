"""Spans, out of the envelopes that OTLP, Tempo and Jaeger put them in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from goldgate_scorers.traces.vendors import Json

_REDACTED = "__REDACTED__"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"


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

    def first(self, *keys: str) -> Any:
        """The value of the first of these attributes that was recorded, or None."""
        values = (self.attributes.get(key) for key in keys)
        return next((value for value in values if value not in (None, _REDACTED)), None)


def read_spans(record: Json) -> list[Span] | None:
    """None if the record is not made of spans."""
    if "resourceSpans" in record or "batches" in record:
        return list(_otlp(record.get("resourceSpans") or record.get("batches") or []))
    traces = record["data"] if isinstance(record.get("data"), list) else [record]
    if traces and all(isinstance(t, dict) and {"traceID", "spans"} <= t.keys() for t in traces):
        return [_jaeger(span) for trace in traces for span in trace["spans"]]
    if {"trace_id", "span_id", "attributes"} <= record.keys():
        return [_flat(record)]
    return None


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
                    start=int(span["startTimeUnixNano"]),
                    end=int(span["endTimeUnixNano"]),
                    failed=_is_error(span),
                    attributes=attributes,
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
    )


def _flat(span: Json) -> Span:
    return Span(
        trace=str(span["trace_id"]),
        id=str(span["span_id"]),
        parent=str(span.get("parent_span_id")),
        start=int(span["start_time"]),
        end=int(span["end_time"]),
        failed=_is_error(span),
        attributes=dict(span["attributes"]),
    )


def _is_error(span: Json) -> bool:
    return (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR", "ERROR")
