"""Reading a file of recorded runs, in whichever layout it has."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from goldgate_scorers.chat import with_role
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.golden.documents import Document, json_documents, read_file
from goldgate_scorers.traces import inspect_logs
from goldgate_scorers.traces.conversations import read_conversation, read_replayed
from goldgate_scorers.traces.recording import Recording
from goldgate_scorers.traces.spans import Span, read_spans
from goldgate_scorers.traces.timeline import read_trace
from goldgate_scorers.trajectory import Message

_LAYOUTS = (
    "OpenAI chat or Responses, Anthropic or LangChain messages, a prompt and its response, "
    "tau-bench results, Inspect or LiteLLM logs, OTLP or Jaeger JSON, or the traces of Langfuse, "
    "LangSmith, MLflow, Braintrust or the Agents SDK"
)


def read_recordings(path: Path) -> list[Recording]:
    """The runs in a JSON, JSON Lines or .eval file. Raises InputError if it has none."""
    return parse_recordings(read_file(path), str(path))


def parse_recordings(data: bytes, name: str) -> list[Recording]:
    recordings: list[Recording] = []
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    read = inspect_logs.samples if inspect_logs.is_log(data) else json_documents
    for document in read(data, name):
        for record, place in _records(document):
            with _blaming(place):
                if (spans := read_spans(record)) is not None:
                    for span in spans:
                        traces[span.trace].append(span)
                elif recording := _read_run(record):
                    recordings.append(
                        replace(recording, source=f"{name}, run {len(recordings) + 1}")
                    )
                else:
                    keys = ", ".join(list(record)[:8]) or "none"
                    raise InputError(f"unknown layout (its keys: {keys}); use {_LAYOUTS}")
    for trace_id, spans in traces.items():
        with _blaming(partial("{}: trace {}".format, name, trace_id)):
            if recording := read_trace(spans):
                recordings.append(replace(recording, source=f"{name}, trace {trace_id}"))
    if not recordings:
        raise InputError(f"{name}: there is no run in it; use {_LAYOUTS}")
    return _whole_runs(recordings)


def _whole_runs(recordings: list[Recording]) -> list[Recording]:
    """A gateway logs each request of a run. Those that a later one carries on are not runs."""
    carried_on = {
        _up_to(messages[:step])
        for messages in (each.trajectory.messages for each in recordings if each.is_request)
        for step in range(1, len(messages))
        if messages[step - 1].tool_calls
    }
    return [
        each
        for each in recordings
        if not (each.is_request and _up_to(each.trajectory.messages) in carried_on)
    ]


def _up_to(messages: list[Message]) -> int:
    return hash(tuple((m.content or "", *map(repr, m.tool_calls)) for m in messages))


def _read_run(record: dict[str, Any]) -> Recording | None:
    if inspect_logs.is_sample(record):
        return inspect_logs.read_sample(record)
    return read_replayed(record) or read_conversation(record)


def _records(document: Document) -> Iterator[tuple[Any, Callable[[], str]]]:
    value = document.value
    if isinstance(value, dict) and value.keys() >= {"version", "eval"}:
        # An Inspect log that another tool has written out again.
        yield from _records(document.child("samples")) if value.get("samples") else ()
    elif isinstance(value, dict):
        yield value, document.place
    elif not isinstance(value, list):
        raise document.error(f"a run is a JSON object; use {_LAYOUTS}")
    elif value and isinstance(value[0], dict) and "role" in with_role(value[0]):
        yield {"messages": value}, document.place
    else:
        for child in document.children():
            yield from _records(child)


@contextmanager
def _blaming(place: Callable[[], str]) -> Iterator[None]:
    """Other tools' files can have any shape at any depth, and each wrong one is bad input."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{place()}: {describe(error)}") from None
    except InputError as error:
        raise InputError(f"{place()}: {error}") from None
    except KeyError as error:
        raise InputError(f"{place()}: {error.args[0]} is missing") from error
    except (TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{place()}: a value has the wrong type ({error})") from error
