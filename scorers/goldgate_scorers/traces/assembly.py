"""Putting the spans of a trace back together as one conversation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from goldgate_scorers.replies.reading import split_reasoning
from goldgate_scorers.traces import attributes
from goldgate_scorers.traces.recording import opening_length
from goldgate_scorers.traces.reported import pair_up, signature
from goldgate_scorers.traces.spans import Span
from goldgate_scorers.trajectory import Message, ToolCall


def assemble(models: Sequence[Span], tools: Sequence[Span]) -> list[Message]:
    conversation = _Conversation()
    events = [
        *((span.start, conversation.model_called, span) for span in models),
        *((span.start, conversation.tool_started, span) for span in tools),
        *((max(span.start, span.end), conversation.tool_ended, span) for span in tools),
    ]
    # Exports round to milliseconds, so a tool often ends as the next call of the model starts.
    for _, happen, span in sorted(events, key=lambda event: (event[0], event[2].end)):
        happen(span)
    return conversation.messages


@dataclass
class _Conversation:
    messages: list[Message] = field(default_factory=list)
    asked: list[tuple[int, int]] = field(default_factory=list)
    """Calls that a model asked for and no tool span has taken up: step and position."""
    running: dict[str, str] = field(default_factory=dict)
    """The id of each tool span's call."""
    questions: set[str | None] = field(default_factory=set)
    """The first question of the agent, and of each sub-agent."""
    examples: list[ToolCall] = field(default_factory=list)
    """Calls that a sub-agent's prompt came with, which nobody made."""
    known: Counter[object] = field(default_factory=Counter)
    """The signatures of the calls in the first `counted` messages."""
    counted: int = 0

    def model_called(self, span: Span) -> None:
        given = attributes.model_input(span)
        if not self.messages:
            self.messages += given
        elif not self.questions:
            # Tools ran before the first call of a model.
            self.messages[:0] = given[: opening_length(given)]
            self._add_unreported(given)
        else:
            self._catch_up(given)
        self.questions.add(_question(given))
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
        place = max(namesakes, key=lambda p: self._likeness(p, call))
        self.asked.remove(place)
        self.running[span.id] = self._at(place).id
        self._complete(place, call)

    def tool_ended(self, span: Span) -> None:
        self.messages.append(attributes.tool_result(span, self.running[span.id]))

    def _catch_up(self, given: Sequence[Message]) -> None:
        """Take from a model's input what no span reported: calls, results, the next turn."""
        results = {message.tool_call_id: message for message in given if message.role == "tool"}
        for place in list(self.asked):
            if result := results.get(self._at(place).id):
                self.asked.remove(place)
                self.messages.append(result)
        # A sub-agent is also spoken to as by a user, but it has not heard the last answer.
        goes_on = len(given) > 1 and _said(given[-2]) == _said(self.messages[-1])
        if self._add_unreported(given):
            goes_on = goes_on or _question(given) == _question(self.messages)
        if goes_on and given[-1].role == "user":
            self.messages.append(given[-1])

    def _add_unreported(self, given: Sequence[Message]) -> bool:
        """Whether the input had a call that no span showed."""
        heard = [(s, c) for s, m in enumerate(given) if m.role != "user" for c in m.tool_calls]
        if self._knows([call for _, call in heard]):
            return False
        places = [(s, n) for s, m in enumerate(self.messages) for n in range(len(m.tool_calls))]
        pairs = pair_up([call for _, call in heard], [*map(self._at, places), *self.examples])
        is_new = self.questions and _question(given) not in self.questions
        users = [step for step, message in enumerate(given) if message.role == "user"]
        before = len(self.messages)
        for n, (step, call) in enumerate(heard):
            if n in pairs:
                if pairs[n] < len(places):
                    self._complete(places[pairs[n]], call)
            elif is_new and users and step < users[-1]:
                self.examples.append(call)
            else:
                self.messages.append(Message(role="assistant", tool_calls=[call]))
                self.messages += [m for m in given[step:] if m.tool_call_id == call.id][:1]
        return len(self.messages) > before

    def _knows(self, calls: Sequence[ToolCall]) -> bool:
        """The usual case, settled without going through all the earlier calls for each span."""
        self.known.update(signature(c) for m in self.messages[self.counted :] for c in m.tool_calls)
        self.counted = len(self.messages)
        wanted = Counter(map(signature, calls))
        return all(self.known[each] >= count for each, count in wanted.items())

    def _complete(self, place: tuple[int, int], other: ToolCall) -> None:
        """Give a call that lacks its arguments those of another report of it."""
        step, position = place
        if self._at(place).arguments is None:
            calls = list(self.messages[step].tool_calls)
            calls[position] = calls[position].model_copy(update={"arguments": other.arguments})
            self.messages[step] = self.messages[step].model_copy(update={"tool_calls": calls})

    def _at(self, place: tuple[int, int]) -> ToolCall:
        return self.messages[place[0]].tool_calls[place[1]]

    def _likeness(self, place: tuple[int, int], ran: ToolCall) -> tuple[bool, bool, int]:
        asked = self._at(place)
        return asked.id == ran.id, signature(asked) == signature(ran), place[0]


def _question(messages: Sequence[Message]) -> str | None:
    return next((message.content for message in messages if message.role == "user"), None)


def _said(message: Message) -> object:
    """A message without its reasoning, which is seldom sent back to the model."""
    return message.role, split_reasoning(message.content or "")[0].strip(), message.tool_calls
