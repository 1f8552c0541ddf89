"""A trace as one run: which of its spans count, and what they show of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from goldgate_scorers.chat import refuse_unread_calls, words_in
from goldgate_scorers.errors import InputError
from goldgate_scorers.replies import split_reasoning
from goldgate_scorers.text import skeleton
from goldgate_scorers.traces import spans
from goldgate_scorers.traces.conversations import (
    Labels,
    lists_of_calls,
    pair_up,
    signature,
    with_reported,
)
from goldgate_scorers.traces.recording import (
    Recording,
    ending,
    lost_its_calls,
    opening_length,
    shows_every_call,
    without_bare_arguments,
)
from goldgate_scorers.traces.spans import (
    Span,
    asked_for_tools,
    is_scorer,
    kind_of,
    model_input,
    model_output,
    returned,
    sampling,
    stop_reasons,
    system_instructions,
    tokens,
    tool_call,
    tools_offered,
    traced_function,
    unknown_kind,
    whole_output,
)
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory
from goldgate_scorers.values import unescape

# What a program returns to say that it ran, after its model has answered.
_STATUSES = (
    "ok",
    "done",
    "success",
    "succeeded",
    "successful",
    "complete",
    "completed",
    "finished",
)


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
        given = spans.model_input(span)
        if not self.messages:
            self.messages += given
        elif not self.questions:
            # Tools ran before the first call of a model.
            self.messages[:0] = given[: opening_length(given)]
            self._add_unreported(given)
        else:
            self._catch_up(given)
        self.questions.add(_question(given))
        output = spans.model_output(span)
        for message in output or ([] if span.failed else [Message(role="assistant")]):
            self.asked += [(len(self.messages), n) for n in range(len(message.tool_calls))]
            self.messages.append(message)

    def tool_started(self, span: Span) -> None:
        call = spans.tool_call(span)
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
        self.messages.append(spans.tool_result(span, self.running[span.id]))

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


def read_trace(spans: Iterable[Span]) -> Recording | None:
    """None for a trace in which no model or tool was called."""
    by_id = {span.id: span for span in spans}
    # A judge's calls are not the agent's.
    scorers = {span.id for span in by_id.values() if is_scorer(span)}
    by_id = {
        key: span
        for key, span in by_id.items()
        if not scorers or scorers.isdisjoint([key, *(s.id for s in _ancestors(span, by_id))])
    }
    parents = {span.parent for span in by_id.values()}
    for span in by_id.values():
        if span.id not in parents and (kind := unknown_kind(span)):
            raise InputError(f"span {span.id} is of the unknown kind {kind}, and may be a call")
    models = _model_calls(by_id)
    tools = _tool_calls(by_id)
    if not models and not tools:
        return None
    listed = (calls for span in by_id.values() for calls in lists_of_calls(span.attributes))
    messages = with_reported(assemble(models, tools), listed)
    others = (s for s in by_id.values() if kind_of(s) not in ("model", "tool"))
    refuse_unread_calls({f"span {s.id}": whole_output(s) for s in others}, messages)
    messages = _with_returned(messages, by_id)
    made = [call for message in messages for call in message.tool_calls]
    leaves = (
        span
        for span in by_id.values()
        if span.id not in parents and "tool" not in map(kind_of, _ancestors(span, by_id))
    )
    functions = [call for span in leaves if (call := traced_function(span))]
    shown = pair_up(functions, made)
    # A model call that failed said nothing, so nothing of it is missing.
    replied = [span for span in models if not span.failed]
    silent = [span for span in replied if not model_output(span)]
    stood_in_for = all(_calls_are_shown(span, tools) for span in silent)
    for span in (span for span in replied if span not in silent):
        if lost_its_calls(stop_reasons(span), model_output(span)):
            stood_in_for = stood_in_for and any(tool.start >= span.start for tool in tools)
    counts = [tokens(span) for span in replied]
    work = [span for span in by_id.values() if kind_of(span)]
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
        functions=[call for n, call in enumerate(functions) if n not in shown] or None,
    )
    if replied:
        last = max(replied, key=lambda span: span.start)
        trajectory = trajectory.model_copy(update=ending(stop_reasons(last)))
    recording = Recording(trajectory, labels.case, labels.trial)
    if first := min(models, key=lambda span: span.start, default=None):
        offer, system = tools_offered(first), system_instructions(first)
        return replace(recording, tools=offer, system=system, sampling=sampling(first))
    return recording


def _with_returned(messages: list[Message], by_id: dict[str, Span]) -> list[Message]:
    """With what the program answered, where that is not what its model last said."""
    work = (span for span in by_id.values() if kind_of(span))
    around_work = {outer.id for span in work for outer in _ancestors(span, by_id)}
    for span in sorted(by_id.values(), key=lambda span: (span.end, -span.start)):
        if (kind := kind_of(span)) in ("model", "tool") or returned(span) is None:
            continue
        outer = list(_ancestors(span, by_id))
        # What is returned inside a tool goes to the model.
        if "tool" in map(kind_of, outer):
            continue
        is_outermost = all(returned(each) is None for each in outer)
        # Under a root with no output, a retriever or a helper is not the program.
        if kind != "agent" and not (is_outermost and span.id in around_work):
            continue
        # What the user or a tool said may be in the program's state, which is not its answer.
        said = [m.content or "" for m in messages if m.role == "assistant"]
        known = [m.content or "" for m in messages]
        known += [call.arguments or "" for m in messages for call in m.tool_calls]
        answer, rest = words_in(returned(span))
        is_status = any(said) and skeleton(answer or "") in _STATUSES
        if answer and not is_status and not _is_among(answer, said):
            if is_outermost:
                messages = [*messages, Message(role="assistant", content=answer)]
            else:
                rest.append(answer)
        if rest := [text for text in rest if not _is_among(text, known)]:
            at = len(messages) - any(
                m.role == "assistant" and not m.tool_calls for m in messages[-1:]
            )
            aside = Message(role="assistant", content="\n".join(rest))
            messages = [*messages[:at], aside, *messages[at:]]
    return messages


def _is_among(text: str, others: Sequence[str]) -> bool:
    letters = skeleton(text)
    return any(letters in skeleton(each) or letters in skeleton(unescape(each)) for each in others)


def _model_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a model, though a framework and its client both report it."""
    models = [span for span in by_id.values() if kind_of(span) == "model"]
    replies = {span.id: model_output(span) for span in models}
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
    asked = [_gist(model_input(span)[-1:]) for span in spans]
    said = [_gist(model_output(span)) for span in spans]
    return not _differ(*asked) and not _differ(*said) and (all(said) or (any(said) and all(asked)))


def _differ(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _gist(messages: Sequence[Message]) -> list[object]:
    return [((m.content or "").strip(), list(map(signature, m.tool_calls))) for m in messages]


def _ids(span: Span) -> list[str]:
    """Those that the server gave its calls, without the ones made up in reading them."""
    recorded = str(span.attributes)
    calls = (call for message in model_output(span) for call in message.tool_calls)
    return [call.id for call in calls if call.id in recorded]


def _detail(span: Span) -> int:
    has_tokens = None not in tokens(span)
    return 4 * bool(model_output(span)) + 2 * bool(_ids(span)) + has_tokens


def _is_one_run(one: Span, other: Span) -> bool:
    """Only an id tells two reports of a call from two calls that are alike."""
    first, second = map(tool_call, (one, other))
    is_alike = None in (first.arguments, second.arguments) or signature(first) == signature(second)
    return (first.id, first.name) == (second.id, second.name) and is_alike


def _tool_calls(by_id: dict[str, Span]) -> list[Span]:
    """One span for each call of a tool, though a framework and an MCP client both report it."""
    tools = {s.id: tool_call(s) for s in by_id.values() if kind_of(s) == "tool"}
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
    own_kind = kind_of(span)
    for outer in _ancestors(span, by_id):
        kind = kind_of(outer)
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
    asked = asked_for_tools(silent)
    if asked is None:
        return bool(tools)
    return not asked or any(tool.start >= silent.start for tool in tools)


def _total(counts: Sequence[int | None]) -> int | None:
    known = [int(count) for count in counts if count is not None]
    return sum(known) if counts and len(known) == len(counts) else None
