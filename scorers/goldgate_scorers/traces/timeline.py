"""Putting the spans of a trace back together as one conversation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from goldgate_scorers.traces import attributes
from goldgate_scorers.traces.conversations import Labels
from goldgate_scorers.traces.recording import Recording, opening_length, shows_every_call
from goldgate_scorers.traces.spans import Span
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory
from goldgate_scorers.trial import Call


def read_trace(spans: Iterable[Span]) -> Recording | None:
    """None for a trace in which no model or tool was called."""
    by_id = {span.id: span for span in spans}
    models = _model_calls(by_id)
    tools = _tool_calls(by_id)
    if not models and not tools:
        return None
    messages = _conversation(models, tools)
    # A model call that failed said nothing, so nothing of it is missing.
    replied = [span for span in models if not span.failed]
    silent = [span for span in replied if not attributes.model_output(span)]
    stood_in_for = all(_calls_are_shown(span, tools) for span in silent)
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
        messages=messages,
        prompt_length=opening_length(messages),
        input_tokens=_total([read for read, _ in counts]),
        output_tokens=_total([written for _, written in counts]),
        seconds=(max(span.end for span in work) - min(span.start for span in work)) / 1e9,
        text_recorded=bool(models) and not silent,
        calls_recorded=stood_in_for and shows_every_call(messages),
    )
    return Recording(trajectory, labels.case, labels.trial)


def _model_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a model, though a framework and its client both report it."""
    models = [span for span in by_id.values() if attributes.kind_of(span) == "model"]
    has_reply = {span.id for span in models if attributes.model_output(span)}
    doubles = set()
    for inner in models:
        for outer in _wrappers(inner, by_id):
            is_richer = outer.id in has_reply and inner.id not in has_reply
            doubles.add(inner.id if is_richer else outer.id)
    return [span for span in models if span.id not in doubles]


def _tool_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a tool, though a framework and an MCP client both report it."""
    tools = {
        s.id: attributes.tool_call(s) for s in by_id.values() if attributes.kind_of(s) == "tool"
    }
    return [
        by_id[span_id]
        for span_id, call in tools.items()
        if not any(
            tools[outer.id].name == call.name
            and call.arguments in (None, tools[outer.id].arguments)
            for outer in _wrappers(by_id[span_id], by_id)
        )
    ]


def _wrappers(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    """The ancestors of the same kind, with no other model, tool or agent in between."""
    own_kind = attributes.kind_of(span)
    seen = {span.id}
    while span.parent in by_id and span.parent not in seen:
        span = by_id[span.parent]
        seen.add(span.id)
        kind = attributes.kind_of(span)
        if kind == own_kind:
            yield span
        elif kind is not None:
            return


def _calls_are_shown(silent: Span, tools: Sequence[Span]) -> bool:
    """Whether tool spans can stand in for a reply that was not captured."""
    asked = attributes.asked_for_tools(silent)
    if asked is None:
        return bool(tools)
    return not asked or any(tool.start >= silent.start for tool in tools)


def _total(counts: Sequence[int | None]) -> int | None:
    known = [int(count) for count in counts if count is not None]
    return sum(known) if counts and len(known) == len(counts) else None


def _conversation(models: Sequence[Span], tools: Sequence[Span]) -> list[Message]:
    conversation = _Conversation()
    events = [
        *((span.start, conversation.model_called, span) for span in models),
        *((span.start, conversation.tool_started, span) for span in tools),
        *((max(span.start, span.end), conversation.tool_ended, span) for span in tools),
    ]
    for _, happen, span in sorted(events, key=lambda event: event[0]):
        happen(span)
    return conversation.messages


@dataclass
class _Conversation:
    messages: list[Message] = field(default_factory=list)
    asked: list[tuple[int, int]] = field(default_factory=list)
    """Calls that a model asked for and no tool span has taken up: step and position."""
    running: dict[str, str] = field(default_factory=dict)
    """The id of each tool span's call."""

    def model_called(self, span: Span) -> None:
        given = attributes.model_input(span)
        if self.messages:
            self._catch_up(given)
        else:
            self.messages += given
        output = attributes.model_output(span)
        for message in output or ([] if span.failed else [Message(role="assistant")]):
            self.asked += [(len(self.messages), n) for n in range(len(message.tool_calls))]
            self.messages.append(message)

    def tool_started(self, span: Span) -> None:
        call = attributes.tool_call(span)
        namesakes = [place for place in self.asked if self._at(place).name == call.name]
        if not namesakes:
            self.messages.append(Message(role="assistant", tool_calls=[call]))
            self.running[span.id] = call.id
            return
        step, position = place = max(namesakes, key=lambda p: self._likeness(p, call))
        self.asked.remove(place)
        self.running[span.id] = self._at(place).id
        if self._at(place).arguments is None:
            calls = list(self.messages[step].tool_calls)
            calls[position] = calls[position].model_copy(update={"arguments": call.arguments})
            self.messages[step] = self.messages[step].model_copy(update={"tool_calls": calls})

    def tool_ended(self, span: Span) -> None:
        self.messages.append(attributes.tool_result(span, self.running[span.id]))

    def _catch_up(self, given: Sequence[Message]) -> None:
        """Take from a model's input what no span reported: results, and the user's next turn."""
        results = {message.tool_call_id: message for message in given if message.role == "tool"}
        for place in list(self.asked):
            if result := results.get(self._at(place).id):
                self.asked.remove(place)
                self.messages.append(result)
        # A sub-agent is also spoken to as by a user, but it has not heard the last answer.
        if len(given) > 1 and given[-1].role == "user" and given[-2] == self.messages[-1]:
            self.messages.append(given[-1])

    def _at(self, place: tuple[int, int]) -> ToolCall:
        return self.messages[place[0]].tool_calls[place[1]]

    def _likeness(self, place: tuple[int, int], ran: ToolCall) -> tuple[bool, bool, int]:
        asked = self._at(place)
        first, second = (Call(0, call.name, call.arguments).signature for call in (asked, ran))
        return asked.id == ran.id, first == second, place[0]
