"""Inspect's logs: one JSON document, or an .eval archive with a member for each sample."""

import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from goldgate_scorers.chat import read_messages
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import Document, check_size, decode, on_line
from goldgate_scorers.traces.conversations import with_reported
from goldgate_scorers.traces.recording import Recording, ending, offered, opening_length
from goldgate_scorers.traces.vendors import Json, from_messages
from goldgate_scorers.trajectory import Trajectory
from goldgate_scorers.values import as_text

_ZIP = b"PK\x03\x04"
_OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"version": ?\d+,\s*"status": ?"\w+",\s*"eval":')
_MEDIA = ("image", "audio", "video", "document", "data")
_ATTACHED = ("attachment://", "tc://")


def is_log(data: bytes) -> bool:
    return data.startswith(_ZIP) or bool(_OPENING.match(data))


def is_sample(record: Json) -> bool:
    return record.keys() >= {"id", "epoch", "target", "messages"}


def samples(data: bytes, name: str) -> Iterator[Document]:
    if data.startswith(_ZIP):
        yield from _archived(data, name)
        return
    for number, sample in enumerate(_parsed(data, name).get("samples") or (), start=1):
        yield on_line(sample, f"{name}, sample {number}", 1)


def _parsed(data: bytes, name: str) -> Any:
    """Inspect writes NaN for a sample with no score, which strict JSON would refuse."""
    try:
        return json.loads(decode(data, name), parse_constant=lambda _: None)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid JSON: {error}") from None


def _archived(data: bytes, name: str) -> Iterator[Document]:
    # Only this zipfile reads Zstandard, with which Inspect compresses.
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        # A sample that was run again is there twice, and its name stands for the later one.
        names = dict.fromkeys(n for n in archive.namelist() if n.startswith("samples/"))
        for member in (each for each in names if each.endswith(".json")):
            check_size(archive.getinfo(member).file_size, f"{name}/{member}, unpacked")
            yield on_line(_parsed(archive.read(member), name), f"{name}/{member}", 1)
    except InputError:
        raise
    except Exception as error:  # Each way of compressing has errors of its own.
        raise InputError(f"{name}: not a readable .eval log ({error})") from None


def read_sample(sample: Json) -> Recording:
    if not as_text(sample["epoch"]).removesuffix(".0").isdecimal():
        raise InputError("epoch must be a whole number")
    attachments = sample.get("attachments") or {}
    written = _resolved(sample["messages"], attachments)
    messages = read_messages(from_messages(each for m in written for each in _as_chat(m)))
    events = list(takewhile(_is_before_scoring, sample.get("events") or ()))
    # A sub-agent's calls are only among the events.
    ran = [_as_listed(event) for event in events if event.get("event") == "tool"]
    messages = with_reported(messages, [_resolved(ran, attachments)])
    # The dataset may open with turns of the assistant, as examples.
    given = next((n for n, m in enumerate(written) if m.get("source") == "generate"), 0)
    output, usage = sample.get("output") or {}, (sample.get("model_usage") or {}).values()
    cached = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    # With a second model, which is often the scorer's, the counts are not the agent's alone.
    [used] = usage if len(usage) == 1 else [None]
    # Inspect writes `unknown` where the server gave no reason.
    ended = ending({c.get("stop_reason") for c in output.get("choices") or ()} - {"unknown"})
    trajectory = Trajectory(
        messages=messages,
        prompt_length=max(given, opening_length(messages)),
        input_tokens=used and sum(used.get(key) or 0 for key in cached),
        output_tokens=used and used.get("output_tokens"),
        seconds=sample.get("working_time"),
        # What a sample that crashed had yet to say is not known.
        **({"text_recorded": False} if sample.get("error") else ended),
    )
    tools = next((e.get("tools") for e in events if e.get("event") == "model"), None)
    scores = {name: score.get("value") for name, score in (sample.get("scores") or {}).items()}
    notes = {"target": _resolved(sample["target"], attachments), "scores": scores}
    return Recording(
        trajectory,
        str(sample["id"]),
        int(sample["epoch"]),
        tools=offered(_resolved(tools, attachments)),
        notes={key: as_text(value) for key, value in notes.items() if value},
    )


def _is_before_scoring(event: Json) -> bool:
    return event.get("type") not in ("scorers", "scorer")


def _as_listed(event: Json) -> Json:
    return {"id": event["id"], "name": event["function"], "arguments": event["arguments"]}


def _resolved(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHED):
        return attachments.get(value.partition("://")[2], value)
    return value


def _as_chat(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        content = [part for each in content for part in _parts(each)]
    if role == "tool":
        error = message.get("error") or message.get("tool_error")
        cause = error.get("message") if isinstance(error, dict) else error
        said = f"Error: {cause}" if cause else None
        result = {"content": said or content or "", "is_error": bool(error)}
        return [{"role": role, "tool_call_id": message.get("tool_call_id"), **result}]
    calls = [
        # Inspect keeps no text of arguments that it could not parse.
        {
            "id": call["id"],
            "name": call["function"],
            "arguments": call.get("parse_error") or call["arguments"],
        }
        for call in message.get("tool_calls") or ()
    ]
    # For a server that takes no image from a tool, Inspect sends it in a message of the user's.
    is_relayed = role == "user" and message.get("tool_call_id")
    return [] if is_relayed else [{"role": role, "content": content, "tool_calls": calls}]


def _parts(part: Json) -> Iterator[Json]:
    if part["type"] == "tool_use":
        outcome = {
            "content": part.get("error") or part["result"],
            "is_error": bool(part.get("error")),
        }
        yield part
        yield {"type": "tool_result", "tool_use_id": part["id"], **outcome}
    elif part["type"] not in _MEDIA and not part.get("redacted"):
        yield part
