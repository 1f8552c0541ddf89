"""Writes one made-up run in each layout: a question, some calls with results, and an answer."""

import json

QUESTION = {"role": "user", "content": "Hello"}


def chat(calls, answer):
    messages = [QUESTION]
    for n, (name, arguments, result) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": result},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": answer}]}


def completion(calls, answer):
    *history, reply = chat(calls, answer)["messages"]
    return {"request": {"messages": history}, "response": {"choices": [{"message": reply}]}}


def tau(calls, answer):
    goodbye = {"role": "user", "content": "Thanks! ###STOP###"}
    return [{"task_id": 0, "trial": 0, "traj": [*chat(calls, answer)["messages"], goodbye]}]


def anthropic(calls, answer):
    messages = [QUESTION]
    for n, (name, arguments, result) in enumerate(calls):
        use = {"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments}
        outcome = {"type": "tool_result", "tool_use_id": f"c{n}", "content": result}
        messages += [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, use]},
            {"role": "user", "content": [outcome]},
        ]
    reply = {"role": "assistant", "stop_reason": "end_turn"}
    reply["content"] = [{"type": "text", "text": answer}]
    return {"request": {"system": "Be brief", "messages": messages}, "response": reply}


def responses(calls, answer):
    items = [QUESTION]
    for n, (name, arguments, result) in enumerate(calls):
        asked = {"name": name, "arguments": json.dumps(arguments)}
        items += [
            {"type": "function_call", "call_id": f"c{n}", **asked},
            {"type": "function_call_output", "call_id": f"c{n}", "output": result},
        ]
    said = {"role": "assistant", "content": [{"type": "output_text", "text": answer}]}
    return {"request": {"input": items}, "response": {"output": [{"type": "reasoning"}, said]}}


def genai_model(*parts, given=(QUESTION,)):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(given),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
    }


def genai_tool(name, **more):
    details = {f"gen_ai.tool.call.{key}": value for key, value in more.items()}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **details}


def genai(calls, answer):
    spans = []
    for n, (name, arguments, result) in enumerate(calls):
        asked = {"type": "tool_call", "id": f"c{n}", "name": name, "arguments": arguments}
        spans += [genai_model(asked), genai_tool(name, id=f"c{n}", result=result)]
    return [*spans, genai_model({"type": "text", "content": answer})]


def openinference(calls, answer):
    model = {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Hello",
    }
    function = "llm.output_messages.0.message.tool_calls.0.tool_call.function."
    spans = []
    for name, arguments, result in calls:
        spans += [
            {**model, function + "name": name, function + "arguments": json.dumps(arguments)},
            {"openinference.span.kind": "TOOL", "tool.name": name, "output.value": result},
        ]
    return [*spans, {**model, "llm.output_messages.0.message.content": answer}]


def otlp(spans, *, trace="t", parents=None):
    """One span a second, listed last first, as exporters list them in no useful order."""
    written = [
        {
            "traceId": trace,
            "spanId": str(n),
            "parentSpanId": str((parents or {}).get(n, "")),
            "startTimeUnixNano": str(n * 10**9),
            "endTimeUnixNano": str(n * 10**9 + 10**8),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in span.items()],
        }
        for n, span in enumerate(spans)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": written[::-1]}]}]}


def jaeger(spans):
    written = [
        {
            "traceID": "t",
            "spanID": str(n),
            "startTime": n * 10**6,
            "duration": 10**5,
            "tags": [{"key": key, "value": value} for key, value in span.items()],
        }
        for n, span in enumerate(spans)
    ]
    return {"data": [{"traceID": "t", "spans": written}]}


LAYOUTS = {
    "chat": chat,
    "completion": completion,
    "tau": tau,
    "anthropic": anthropic,
    "responses": responses,
    "otlp genai": lambda *run: otlp(genai(*run)),
    "otlp openinference": lambda *run: otlp(openinference(*run)),
    "jaeger genai": lambda *run: jaeger(genai(*run)),
    "jaeger openinference": lambda *run: jaeger(openinference(*run)),
}
