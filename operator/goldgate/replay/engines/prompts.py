"""Messages as the text that a model reads. Train on this text to be replayed on the same."""

import json
from collections.abc import Sequence
from typing import Any

from goldgate.replay.agent import arguments_of
from goldgate.replay.engines.calls import repaired
from goldgate_scorers.chat import write_messages
from goldgate_scorers.trajectory import Message, ToolCall


def render(tokenizer: Any, messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> str:
    """The prompt for the assistant's next turn, to be tokenized without special tokens.

    A template that ignores `tools` gets no schemas, as under vLLM. One that ignores `tool_calls`
    gets each call as `call_text` in the content, and each result as an ordinary `tool` message.
    """
    offered = list(tools) or None
    history = [repaired(message) for message in messages]
    if "tool_calls" in tokenizer.get_chat_template(tools=offered):
        chat = [_with_objects(message) for message in history]
    else:
        chat = [{"role": message.role, "content": content_of(message)} for message in history]
    return str(
        tokenizer.apply_chat_template(
            chat, tools=offered, add_generation_prompt=True, tokenize=False
        )
    )


def content_of(message: Message) -> str:
    """What an assistant writes for this message, under a template that knows no tool calls."""
    return "\n".join(filter(None, [message.content, *map(call_text, message.tool_calls)]))


def call_text(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": arguments_of(call)}, ensure_ascii=False)
    return f"<tool_call>{body}</tool_call>"


def _with_objects(message: Message) -> dict[str, Any]:
    """Templates take arguments as an object, where the chat API has them as text."""
    entry = {**write_messages([message])[0], "content": message.content or ""}
    for call in entry.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return entry
