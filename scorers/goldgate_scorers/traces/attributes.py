"""What a span says under the GenAI and OpenInference conventions, or under a tracer's own."""

import json
from contextlib import suppress
from typing import Any, Literal

from goldgate_scorers.chat import read_messages, with_role
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.cells import structured
from goldgate_scorers.traces import vendors
from goldgate_scorers.traces.conversations import usage_in
from goldgate_scorers.traces.recording import sampling_in
from goldgate_scorers.traces.spans import EXPORT, Span
from goldgate_scorers.traces.tools import offered
from goldgate_scorers.traces.vendors import Json, from_messages, named_arguments
from goldgate_scorers.trajectory import Message, ToolCall
from goldgate_scorers.values import as_text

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
