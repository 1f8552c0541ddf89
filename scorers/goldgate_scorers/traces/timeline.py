"""A trace as one run: which of its spans count, and what they show of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from goldgate_scorers.chat import refuse_unread_calls
from goldgate_scorers.errors import InputError
from goldgate_scorers.traces import attributes
from goldgate_scorers.traces.assembly import assemble
from goldgate_scorers.traces.conversations import Labels
from goldgate_scorers.traces.recording import (
    Recording,
    ending,
    lost_its_calls,
    opening_length,
    shows_every_call,
    without_bare_arguments,
)
from goldgate_scorers.traces.reported import lists_of_calls, signature, with_reported
from goldgate_scorers.traces.spans import Span
from goldgate_scorers.trajectory import Message, Trajectory


def read_trace(spans: Iterable[Span]) -> Recording | None:
    """None for a trace in which no model or tool was called."""
    by_id = {span.id: span for span in spans}
    # A judge's calls are not the agent's.
    scorers = {span.id for span in by_id.values() if attributes.is_scorer(span)}
    by_id = {
        key: span
        for key, span in by_id.items()
        if not scorers or scorers.isdisjoint([key, *(s.id for s in _ancestors(span, by_id))])
    }
    parents = {span.parent for span in by_id.values()}
    for span in by_id.values():
        if span.id not in parents and (kind := attributes.unknown_kind(span)):
            raise InputError(f"span {span.id} is of the unknown kind {kind}, and may be a call")
    models = _model_calls(by_id)
    tools = _tool_calls(by_id)
    if not models and not tools:
        return None
    listed = (calls for span in by_id.values() for calls in lists_of_calls(span.attributes))
    messages = with_reported(assemble(models, tools), listed)
    others = (s for s in by_id.values() if attributes.kind_of(s) not in ("model", "tool"))
    refuse_unread_calls({f"span {s.id}": attributes.whole_output(s) for s in others}, messages)
    # A model call that failed said nothing, so nothing of it is missing.
    replied = [span for span in models if not span.failed]
    silent = [span for span in replied if not attributes.model_output(span)]
    stood_in_for = all(_calls_are_shown(span, tools) for span in silent)
    for span in (span for span in replied if span not in silent):
        if lost_its_calls(attributes.stop_reasons(span), attributes.model_output(span)):
            stood_in_for = stood_in_for and any(tool.start >= span.start for tool in tools)
    counts = [attributes.tokens(span) for span in replied]
    work = [span for span in by_id.values() if attributes.kind_of(span)]
    labels = Labels.model_validate(
        {
            key.removeprefix("goldgate."): value
            for span in by_id.values()
            for key, value in span.attributes.items()
            if key in ("goldgate.case", "goldgate.trial")
        }
    )
    trajectory = Trajectory(
        messages=without_bare_arguments(messages),
        prompt_length=opening_length(messages),
        input_tokens=_total([read for read, _ in counts]),
        output_tokens=_total([written for _, written in counts]),
        seconds=(max(span.end for span in work) - min(span.start for span in work)) / 1e9,
        text_recorded=bool(models) and not silent,
        calls_recorded=stood_in_for and shows_every_call(messages),
    )
    if replied:
        last = max(replied, key=lambda span: span.start)
        trajectory = trajectory.model_copy(update=ending(attributes.stop_reasons(last)))
    recording = Recording(trajectory, labels.case, labels.trial)
    if first := min(models, key=lambda span: span.start, default=None):
        offer, system = attributes.tools_offered(first), attributes.system_instructions(first)
        return replace(recording, tools=offer, system=system, sampling=attributes.sampling(first))
    return recording


def _model_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a model, though a framework and its client both report it."""
    models = [span for span in by_id.values() if attributes.kind_of(span) == "model"]
    replies = {span.id: attributes.model_output(span) for span in models}
    shown = {key: (any(m.tool_calls for m in said), bool(said)) for key, said in replies.items()}
    doubles = set()
    for inner in models:
        for outer in _wrappers(inner, by_id):
            is_richer = shown.get(outer.id, ()) > shown[inner.id]
            doubles.add(inner.id if is_richer else outer.id)
    # A tracer that does not pass on its context puts its span beside the other, not inside it.
    distinct = [span for span in models if span.id not in doubles]
    return _once(distinct, _is_one_reply, _detail)


def _once(
    spans: list[Span], is_same: Callable[[Span, Span], bool], detail: Callable[[Span], int]
) -> list[Span]:
    """Of spans that overlap in time and report the same call, the one that says most."""
    doubles = set()
    running: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        running = [other for other in running if other.end > span.start]
        if twin := next((other for other in running if is_same(other, span)), None):
            poorer = min(span, twin, key=detail)
            doubles.add(poorer.id)
            running = [other for other in running if other is not poorer]
        running += [] if span.id in doubles else [span]
    return [span for span in spans if span.id not in doubles]


def _is_one_reply(one: Span, other: Span) -> bool:
    spans = (one, other)
    if one.failed or other.failed or _differ(*map(_ids, spans)):
        return False
    asked = [_gist(attributes.model_input(span)[-1:]) for span in spans]
    said = [_gist(attributes.model_output(span)) for span in spans]
    return not _differ(*asked) and not _differ(*said) and (all(said) or (any(said) and all(asked)))


def _differ(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _gist(messages: Sequence[Message]) -> list[object]:
    return [((m.content or "").strip(), list(map(signature, m.tool_calls))) for m in messages]


def _ids(span: Span) -> list[str]:
    """Those that the server gave its calls, without the ones made up in reading them."""
    recorded = str(span.attributes)
    calls = (call for message in attributes.model_output(span) for call in message.tool_calls)
    return [call.id for call in calls if call.id in recorded]


def _detail(span: Span) -> int:
    has_tokens = None not in attributes.tokens(span)
    return 4 * bool(attributes.model_output(span)) + 2 * bool(_ids(span)) + has_tokens


def _is_one_run(one: Span, other: Span) -> bool:
    """Only an id tells two reports of a call from two calls that are alike."""
    first, second = map(attributes.tool_call, (one, other))
    is_alike = None in (first.arguments, second.arguments) or signature(first) == signature(second)
    return (first.id, first.name) == (second.id, second.name) and is_alike


def _tool_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a tool, though a framework and an MCP client both report it."""
    tools = {
        s.id: attributes.tool_call(s) for s in by_id.values() if attributes.kind_of(s) == "tool"
    }
    doubles = set()
    for span_id, call in tools.items():
        for outer in _wrappers(by_id[span_id], by_id):
            around = tools[outer.id]
            if around.name != call.name:
                continue
            if call.arguments is None or signature(call) == signature(around):
                doubles.add(span_id)
            elif around.arguments is None:
                doubles.add(outer.id)
    distinct = [by_id[span_id] for span_id in tools if span_id not in doubles]
    return _once(distinct, _is_one_run, lambda span: tools[span.id].arguments is not None)


def _wrappers(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    """The ancestors of the same kind, with no other model, tool or agent in between."""
    own_kind = attributes.kind_of(span)
    for outer in _ancestors(span, by_id):
        kind = attributes.kind_of(outer)
        if kind == own_kind:
            yield outer
        elif kind is not None:
            return


def _ancestors(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    seen = {span.id}
    while span.parent in by_id and span.parent not in seen:
        span = by_id[span.parent]
        seen.add(span.id)
        yield span


def _calls_are_shown(silent: Span, tools: Sequence[Span]) -> bool:
    """Whether tool spans can stand in for a reply that was not captured."""
    asked = attributes.asked_for_tools(silent)
    if asked is None:
        return bool(tools)
    return not asked or any(tool.start >= silent.start for tool in tools)


def _total(counts: Sequence[int | None]) -> int | None:
    known = [int(count) for count in counts if count is not None]
    return sum(known) if counts and len(known) == len(counts) else None
