"""Spans, out of the envelopes that tracers and their exports put them in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any, Literal

from goldgate_scorers.chat import read_messages, with_role
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.fields import structured
from goldgate_scorers.traces import vendors
from goldgate_scorers.traces.conversations import usage_in
from goldgate_scorers.traces.recording import offered, sampling_in
from goldgate_scorers.traces.vendors import Json, from_messages, named_arguments
from goldgate_scorers.trajectory import Message, ToolCall
from goldgate_scorers.values import as_text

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
                inside = [span for spans in found for span in spans or ()]
                return _under_trace(record, inside) if path == "observations" else inside
    if {"traceID", "spanID"} <= record.keys():
        return [_jaeger(record)]
    if span := _flat(record) or _exported(record):
        children = (read_spans(child) or () for child in record.get("child_runs") or ())
        return [span, *(each for spans in children for each in spans)]
    return [] if record.keys() >= {"traceID", "spans"} and not record["spans"] else None


def _under_trace(trace: Json, spans: list[Span]) -> list[Span]:
    """A Langfuse trace has an output of its own, as if it were the outermost span."""
    if not spans or trace.get("output") is None:
        return spans
    ids, top = {span.id for span in spans}, f"trace {spans[0].trace}"
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    outermost = Span(spans[0].trace, top, None, start, end, False, {_OUTPUT[0]: trace["output"]})
    return [outermost, *(s if s.parent in ids else replace(s, parent=top) for s in spans)]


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


# What a span says under the GenAI and OpenInference conventions, or under a tracer's own.

Kind = Literal["model", "tool", "agent"]

_ADK = "gcp.vertex.agent."
_SCORERS = "evaluator score"
_NAMES: dict[Kind | None, str] = {
    "model": "chat generate_content text_completion llm chat_model generation response",
    "tool": "execute_tool tool function",
    "agent": "invoke_agent invoke_workflow agent",
    # Known to be neither a model's words nor a tool's call.
    None: "span event chain workflow task turn custom unknown prompt parser memory eval retriever "
    "retrieval reranker rerank embedding embeddings guardrail handoff mcp_tools create_agent "
    f"transcription speech speech_group log {_SCORERS}",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# The attributes in which each tracer keeps a span's kind, and its whole input and output.
_KIND, _INPUT, _OUTPUT = zip(
    (EXPORT + "kind", EXPORT + "input", EXPORT + "output"),
    ("langfuse.observation.type", "langfuse.observation.input", "langfuse.observation.output"),
    ("mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs"),
    ("langsmith.span.kind", "gen_ai.prompt", "gen_ai.completion"),
    ("traceloop.span.kind", "traceloop.entity.input", "traceloop.entity.output"),
    strict=True,
)
_SETTINGS = (
    EXPORT + "settings",
    "langfuse.observation.model.parameters",
    "llm.invocation_parameters",
)
_USAGE = (EXPORT + "usage", "langfuse.observation.usage_details", "mlflow.chat.tokenUsage")
_REASONS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "llm.finish_reason",
)
_MODEL_MARKS = (
    "gen_ai.output.messages",
    "gen_ai.prompt.0.role",
    "gen_ai.completion.0.role",
    _ADK + "llm_request",
)


def kind_of(span: Span) -> Kind | None:
    tool = span.first("gen_ai.tool.name")
    # ADK sums up parallel calls in one more span.
    if tool == "(merged tools)":
        return None
    if kind := next(filter(None, map(_KINDS.get, _declared(span))), None):
        return kind
    # Some instrumentation names no operation, or one of its own. Its calls must not be lost.
    if tool:
        return "tool"
    return (
        "model" if span.first(*_MODEL_MARKS) or span.first("llm.request.type") == "chat" else None
    )


def unknown_kind(span: Span) -> str | None:
    """What a span calls itself, if nothing says how to read it."""
    # One that has no kind, and names a tool in a way of its own, goes by that attribute.
    named = (key for key in span.attributes if "tool" in key.lower() and key.endswith("name"))
    kinds = _declared(span) or named
    return None if kind_of(span) else next((kind for kind in kinds if kind not in _KINDS), None)


def is_scorer(span: Span) -> bool:
    return any(kind in _SCORERS.split() for kind in _declared(span))


def _declared(span: Span) -> list[str]:
    kinds = (
        _whole(span, key) for key in ("gen_ai.operation.name", "openinference.span.kind", *_KIND)
    )
    return [str(kind).strip().lower() for kind in kinds if kind]


def whole_output(span: Span) -> Any:
    return _whole(span, *_OUTPUT)


def returned(span: Span) -> Any:
    """What a span that is neither a model's nor a tool's gave its caller."""
    return _whole(span, *_OUTPUT, "output.value")


def traced_function(span: Span) -> ToolCall | None:
    """A plain span with a function's name and arguments, which is how some tracers show a tool."""
    given = structured(_whole(span, *_INPUT, "input.value"))
    is_plain = not kind_of(span) and set(_declared(span)) <= {"span", "chain", "task", "unknown"}
    if not (is_plain and span.name and " " not in span.name and isinstance(given, dict)):
        return None
    return ToolCall(id=span.id, name=span.name, arguments=named_arguments(given) or as_text(given))


def _whole(span: Span, *keys: str) -> Any:
    key = next((key for key in keys if span.first(key) is not None), "")
    if key.startswith(("mlflow.", "traceloop.")):
        # These write even text as JSON.
        with suppress(ValueError, TypeError):
            return json.loads(span.first(key))
    return span.first(key)


def _settings(span: Span) -> list[Json]:
    holders = (structured(_whole(span, *keys)) for keys in (_INPUT, _SETTINGS))
    return [holder for holder in holders if isinstance(holder, dict)]


def sampling(span: Span) -> dict[str, float]:
    named = {k.removeprefix("gen_ai.request."): v for k, v in span.attributes.items()}
    return sampling_in(named, *_settings(span))


def model_input(span: Span) -> list[Message]:
    adk = _decoded(span, _ADK + "llm_request") or {}
    request = structured(_whole(span, *_INPUT))
    is_envelope = isinstance(request, dict) and not request.keys().isdisjoint(
        (*vendors.ASKED, "args")
    )
    return _messages(
        _decoded(span, "gen_ai.input.messages")
        or _indexed(span, "llm.input_messages.")
        or _indexed(span, "gen_ai.prompt.")
        or adk.get("contents")
        or vendors.from_request(request if is_envelope else _whole(span, *_INPUT)),
        "user",
    )


def model_output(span: Span) -> list[Message]:
    """Empty if the reply was not captured."""
    adk = (_decoded(span, _ADK + "llm_response") or {}).get("content")
    messages = _messages(
        _decoded(span, "gen_ai.output.messages")
        or _indexed(span, "llm.output_messages.")
        or _indexed(span, "gen_ai.completion.")
        or ([adk] if adk else vendors.from_response(whole_output(span))),
        "assistant",
    )
    return [m for m in messages if m.content is not None or m.tool_calls or m.reasoning]


def tools_offered(span: Span) -> list[Json]:
    adk = (_decoded(span, _ADK + "llm_request") or {}).get("config") or {}
    return offered(
        span.first("gen_ai.tool.definitions")
        or [node.get("tool", {}).get("json_schema") for node in _nodes(span, "llm.tools.")]
        or _nodes(span, "llm.request.functions.")
        or adk.get("tools")
        or span.first(EXPORT + "tools")
        or next(filter(None, (holder.get("tools") for holder in _settings(span))), None)
    )


def system_instructions(span: Span) -> str | None:
    """Where they are kept apart from the messages."""
    adk = (_decoded(span, _ADK + "llm_request") or {}).get("config") or {}
    given = structured(span.first("gen_ai.system_instructions") or adk.get("system_instruction"))
    if isinstance(given, list):
        return "\n".join(as_text(p.get("content", "")) for p in given if isinstance(p, dict))
    return given if isinstance(given, str) else None


def stop_reasons(span: Span) -> list[Any]:
    replies = [
        _decoded(span, "gen_ai.output.messages"),
        _decoded(span, _ADK + "llm_response"),
        # Some OpenInference tracers have it only in the response that they keep whole.
        structured(span.first("output.value")),
        whole_output(span),
    ]
    return [span.first(*_REASONS), *(r for each in replies for r in vendors.stop_reasons(each))]


def asked_for_tools(span: Span) -> bool | None:
    """Whether the model stopped to call a tool. None if the span does not say why it stopped."""
    reasons = span.first(*_REASONS[:2])
    # ADK reports STOP for a reply that calls a tool.
    if not reasons or span.first(_ADK + "event_id"):
        return None
    return any(word in as_text(reasons).lower() for word in ("tool", "function"))


def tokens(span: Span) -> tuple[Any, Any]:
    usage, count = "gen_ai.usage.", "llm.token_count."
    read = span.first(usage + "input_tokens", usage + "prompt_tokens", count + "prompt")
    written = span.first(usage + "output_tokens", usage + "completion_tokens", count + "completion")
    if read is None and written is None:
        own = usage_in({"usage": _whole(span, *_USAGE)}, whole_output(span))
        return own.input_tokens, own.output_tokens
    return read, written


def tool_call(span: Span) -> ToolCall:
    arguments = span.first("gen_ai.tool.call.arguments", "input.value")
    if arguments is None and _adk_result(span) is not None:
        arguments = span.first(_ADK + "tool_call_args")
    arguments = _whole(span, *_INPUT) if arguments is None else arguments
    # Only a tracer's own convention makes the span's name the tool's.
    own_name = span.name if span.first(*_KIND) else ""
    return ToolCall(
        id=str(span.first("gen_ai.tool.call.id", "tool.id") or span.id),
        name=span.first("gen_ai.tool.name", "tool.name", "traceloop.entity.name") or own_name,
        arguments=named_arguments(arguments, span.first("tool.parameters")),
    )


def tool_result(span: Span, call_id: str) -> Message:
    result = span.first("gen_ai.tool.call.result", "output.value")
    result = _adk_result(span) if result is None else result
    failed = span.failed or span.first("error.type") is not None
    if result is None:
        result = whole_output(span)
        # LangSmith wraps a result, and LangChain makes a message of it.
        if isinstance(held := structured(result), dict) and held.keys() == {"output"}:
            result = held = held["output"]
        if isinstance(message := with_role(held), dict) and "tool_call_id" in message:
            result, failed = message["content"], failed or message.get("status") == "error"
    written = {"role": "tool", "tool_call_id": call_id, "content": result, "is_error": failed}
    return read_messages([written])[0]


def _adk_result(span: Span) -> Any:
    # With capture turned off, ADK writes {} for both the arguments and the result.
    result = span.first(_ADK + "tool_response")
    return None if result == "{}" else result


def _decoded(span: Span, key: str) -> Any:
    value = span.first(key)
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise InputError(
            f"{key} of span {span.id} is not JSON; an attribute length limit may have cut it short"
        ) from None


def _messages(written: list[Json], default_role: str) -> list[Message]:
    return read_messages(from_messages({"role": default_role, **entry} for entry in written))


def _indexed(span: Span, prefix: str) -> list[Json]:
    return [_from_tree(node) for node in _nodes(span, prefix)]


def _nodes(span: Span, prefix: str) -> list[Json]:
    """A list that is spread over attributes such as llm.input_messages.0.message.role."""
    tree: Json = {}
    for key in span.attributes:
        if key.startswith(prefix):
            *path, leaf = (
                part
                for part in key.removeprefix(prefix).split(".")
                if part not in ("message", "tool_call", "message_content")
            )
            node = tree
            for part in path:
                node = node.setdefault(part, {})
            node[leaf] = span.first(key)
    return _in_order(tree)


def _from_tree(node: Json) -> Json:
    contents = _in_order(node.get("contents", {}))
    calls = _in_order(node.get("tool_calls", {}))
    known = [call.get("function") for call in calls]
    calls += [part for part in contents if "function" in part and part["function"] not in known]
    # A part with only a type is what is left when capture is off.
    parts = [p for p in contents if "function" not in p and p.keys() - {"type", "id", "signature"}]
    if "function_call_name" in node:
        arguments = node.pop("function_call_arguments_json", None)
        calls.append({"name": node.pop("function_call_name"), "arguments": arguments})
    message = {**node, "content": node.get("content"), "tool_calls": calls}
    if parts := [part for part in parts if part.keys().isdisjoint(("image", "audio"))]:
        has_words = any(part.get("type", "text") == "text" for part in parts)
        message["content"] = parts if has_words else [*parts, *filter(None, [node.get("content")])]
    return {k: v for k, v in message.items() if v is not None and k != "contents"}


def _in_order(numbered: Json) -> list[Json]:
    return [numbered[key] for key in sorted(filter(str.isdecimal, numbered), key=int)]
