"""A trial as a judge or a person is shown it: what was said and done, and not by whom."""

from collections.abc import Collection
from typing import Any

from goldgate_scorers import values
from goldgate_scorers.chat import read_messages
from goldgate_scorers.protected import literals
from goldgate_scorers.replies.reading import split_reasoning
from goldgate_scorers.trajectory import Message
from goldgate_scorers.trial import Trial

_WITHHELD = "[withheld]"


def transcript(trial: Trial, expected: Collection[str] = ()) -> dict[str, Any]:
    """With the given keys of the case's `expected`. Call ids and timings could betray a side."""
    # Each side may have a system prompt of its own. Only the case's is the same for both.
    system = [each for each in read_messages(trial.case.messages or []) if each.role == "system"]
    said = [each for each in trial.trajectory.messages if each.role != "system"]
    stated = trial.case.expected.model_dump(mode="json", exclude_defaults=True)
    shown = {
        "tools": list(trial.schemas),
        "conversation": [_message(trial, each) for each in system + said],
        "cutOff": trial.trajectory.stop != "answered",
        "expected": {
            k: _text(trial, values.as_text(v)) for k, v in stated.items() if k in expected
        },
    }
    return {key: value for key, value in shown.items() if value}


def readable(shown: dict[str, Any]) -> str:
    """Later lines of a message are indented, so that none can pose as another speaker's."""
    blocks = [f"tools: {', '.join(shown['tools'])}"] if "tools" in shown else []
    for message in shown["conversation"]:
        speaker = "tool, failing" if message.get("failed") else message["role"]
        if "content" in message or "calls" not in message:
            blocks.append(f"{speaker}: {message.get('content', '')}")
        blocks += [f"{speaker} calls: {call}" for call in message.get("calls", ())]
    if "cutOff" in shown:
        blocks.append("(cut off at the limit of steps or tokens)")
    blocks += [f"expected {key}: {value}" for key, value in shown.get("expected", {}).items()]
    return "\n".join("\n    ".join(block.splitlines()) for block in blocks)


def _message(trial: Trial, message: Message) -> dict[str, Any]:
    content = message.content or ""
    calls = [f"{call.name}({call.arguments or ''})" for call in message.tool_calls]
    shown = {
        "role": message.role,
        "content": _text(
            trial, split_reasoning(content)[0] if message.role == "assistant" else content
        ),
        "calls": [_text(trial, call) for call in calls],
        "failed": message.failed,
    }
    return {key: value for key, value in shown.items() if value}


def _text(trial: Trial, text: str) -> str:
    for secret in literals(trial.case.expected.protected_strings):
        text = text.replace(secret, _WITHHELD)
    return _WITHHELD if trial.protected_in(text) else text.encode(errors="replace").decode()
