"""Golden cases drafted from recorded runs: what was done is expected, until a person says not."""

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import is_not
from typing import Any

from goldgate_scorers.cases import Case, Expected, GraderSpec
from goldgate_scorers.chat import write_messages
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.golden.fields import structured
from goldgate_scorers.golden.foreign import literal
from goldgate_scorers.personal import parts_of, personal_in, without_personal, words_of
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.text import normalise
from goldgate_scorers.traces.recording import (
    DRAFTED_FROM,
    Recording,
    typed_in,
    with_distinct_stand_ins,
)
from goldgate_scorers.traces.vendors import Json
from goldgate_scorers.trajectory import Message, Trajectory
from goldgate_scorers.trial import Call, Trial
from goldgate_scorers.values import as_text, walk

_SAMPLING = "sampling"
_DERIVED = "it repeats a part of personal data that has a stand-in"
_GRADERS = {"the answer": "exact", "the calls": "toolCalls"}


@dataclass
class Drafts:
    cases: list[Case] = field(default_factory=list)
    duplicates: int = 0
    left_out: list[str] = field(default_factory=list)
    """Where each run is that gave no case, and why."""
    system: str | None = None
    """The system prompt that all the runs share. It is the suite's to set, so no case has it."""
    with_stand_ins: int = 0
    """How many runs had personal data replaced."""


def draft_cases(
    runs: Sequence[Recording],
    *,
    keep_personal_data: bool = False,
    requests_only: bool = False,
    sample: int | None = None,
) -> Drafts:
    """With `requests_only`, a case is one request of a conversation, and expects nothing."""
    logged, runs = len(runs), _whole_conversations(runs) if requests_only else runs
    recordings = runs if keep_personal_data else list(with_distinct_stand_ins(runs))
    systems = {_system_of(each) for each in recordings} - {""}
    drafts = Drafts(system=next(iter(systems)) if len(systems) == 1 else None)
    drafts.duplicates = logged - len(runs)
    drafts.with_stand_ins = sum(map(is_not, runs, recordings))
    has_tools = any(r.tools or any(m.tool_calls for m in r.trajectory.messages) for r in recordings)
    alike: dict[str, list[Case]] = {}
    for run, recording in zip(runs, recordings, strict=True):
        keeps_system = drafts.system is None
        try:
            if requests_only:
                case = _one_request(recording, keeps_system=keeps_system)
            else:
                lost = set() if run is recording else _lost_words(run, recording)
                case = _draft(recording, lost, keeps_system=keeps_system, has_tools=has_tools)
        except InputError as error:
            drafts.left_out.append(f"{recording.source}: {error}")
        else:
            alike.setdefault(_request(case), []).append(case)
    taken: Counter[str] = Counter()
    chosen = set(heapq.nsmallest(sample or len(alike), alike, key=_lot))
    for case, *others in (cases for request, cases in alike.items() if request in chosen):
        drafts.duplicates += len(others)
        merged = {"id": _free(case.id, taken), "metadata": _merged(case, others)}
        drafts.cases.append(case.model_copy(update=merged))
    return drafts


def _lot(text: str) -> int:
    """For a fair choice that is the same each time."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest())


def _whole_conversations(runs: Sequence[Recording]) -> list[Recording]:
    """A log may have a row for each turn. Requests of one conversation are not independent."""
    begun, ends = set[int](), []
    for run in runs:
        so_far = 0
        for message in run.trajectory.messages:
            begun.add(so_far)
            calls = [call.name for call in message.tool_calls]
            so_far = _lot(f"{so_far} {message.role} {(message.content or '').strip()} {calls}")
        ends.append(so_far)
    return [run for run, end in zip(runs, ends, strict=True) if end not in begun]


def _one_request(recording: Recording, *, keeps_system: bool) -> Case:
    """One of the run's requests to its model, with the history that was recorded."""
    said = [message for message in recording.trajectory.messages if message.role != "system"]
    asked = next((n for n, m in enumerate(said) if m.role == "user" and m.content), None)
    if asked is None:
        raise InputError("it records no words of a user")
    ends = [
        end
        for end in range(asked + 1, len(said) + 1)
        if said[end - 1].role != "assistant" and (end == len(said) or said[end].role == "assistant")
    ]
    answered = [end for end in ends if end < len(said)] or ends
    # A history with gaps is not what the model was sent.
    usable = answered if recording.trajectory.text_recorded else answered[:1]
    prompt = said[: usable[_lot(recording.fingerprint) % len(usable)]]
    case = _asking(recording, prompt, keeps_system=keeps_system)
    return case.model_copy(update={"one_reply": True, "metadata": _about(recording)})


def _asking(recording: Recording, prompt: list[Message], *, keeps_system: bool) -> Case:
    if keeps_system and (system := _system_of(recording)):
        prompt = [Message(role="system", content=system), *prompt]
    question = next(m.content or "" for m in reversed(prompt) if m.role == "user")
    return Case(
        id=_id(recording.case, question),
        input=question if len(prompt) == 1 else None,
        messages=None if len(prompt) == 1 else write_messages(prompt),
        tools=recording.tools or None,
    )


def _about(recording: Recording) -> Json:
    about = {
        "source": without_personal(recording.source),
        DRAFTED_FROM: recording.fingerprint,
        **recording.notes,
    }
    if recording.sampling:
        about[_SAMPLING] = json.dumps(recording.sampling, sort_keys=True)
    return about


def _lost_words(run: Recording, swapped: Recording) -> set[str]:
    """Parts of the user's own data, which a model that is told the stand-ins cannot know."""
    parts = {part for found in personal_in(typed_in(run)) for part in parts_of(found)}
    told = (m.content or "" for m in swapped.trajectory.messages if m.role != "assistant")
    return parts - words_of(" ".join([*told, swapped.system or "", as_text(swapped.tools)]))


def _draft(recording: Recording, lost: set[str], *, keeps_system: bool, has_tools: bool) -> Case:
    trajectory = _from_first_question(recording.trajectory)
    if trajectory.stop == "length":
        raise InputError("its last reply was cut off")
    if not trajectory.text_recorded:
        raise InputError("its replies were not all recorded whole")
    opening = trajectory.messages[: trajectory.prompt_length]
    prompt = [message for message in opening if message.role != "system"]
    follow_ups = list(_follow_ups(trajectory.messages[trajectory.prompt_length :]))
    case = _asking(recording, prompt, keeps_system=keeps_system)
    case = case.model_copy(update={"follow_ups": follow_ups})
    trial = Trial(case, trajectory)
    wanted = {"the answer": _answer(trial), "the calls": _calls(trial) if has_tools else {}}
    expected: Json = {}
    doubts = []
    for what, fields in wanted.items():
        said = (as_text(v) for v in walk(fields) if not isinstance(v, dict | list))
        if lost and not lost.isdisjoint(words_of(" ".join(said))):
            doubts.append(f"Nothing is expected of {what}: {_DERIVED}.")
        elif doubt := fields and _unmet(trial, fields, _GRADERS[what]):
            doubts.append(f"Nothing is expected of {what}: {doubt}.")
        else:
            expected |= fields
    if not expected:
        raise InputError(" ".join(["it shows no answer or call to expect.", *doubts]))
    return Case.model_validate(
        dict(case)
        | {"tool_results": list(_results(trial.calls)), "expected": expected}
        | {"metadata": _about(recording) | ({"notes": " ".join(doubts)} if doubts else {})}
    )


def _from_first_question(trajectory: Trajectory) -> Trajectory:
    """A greeting before the user has spoken is part of the prompt."""
    messages = trajectory.messages
    asked = next((n for n, m in enumerate(messages) if m.role == "user" and m.content), None)
    if asked is None:
        raise InputError("it records no words of a user")
    later = range(max(asked, trajectory.prompt_length), len(messages))
    length = next((n for n in later if messages[n].role == "assistant"), None)
    if length is None:
        raise InputError("it records no reply to the user")
    return trajectory.model_copy(update={"prompt_length": length})


def _system_of(recording: Recording) -> str:
    opening = recording.trajectory.messages[: recording.trajectory.prompt_length]
    said = "\n\n".join(m.content or "" for m in opening if m.role == "system")
    return said or recording.system or ""


def _follow_ups(messages: Sequence[Message]) -> Iterator[str]:
    for role, turn in groupby(messages, lambda message: message.role):
        if role == "user":
            yield "\n\n".join(message.content or "" for message in turn)


def _answer(trial: Trial) -> Json:
    if trial.trajectory.messages[-1].role == "user":
        # The user's last words, such as thanks, went unanswered.
        *before, last = [answer.text for answer in trial.earlier_answers]
        return {"earlier_outputs": [*[None] * len(before), last.strip()]} if last else {}
    reply = trial.replies.get(trial.last_step or 0)
    is_answer = reply and reply.words and not trial.trajectory.messages[-1].tool_calls
    return {"output": (reply.words or "").strip()} if reply and is_answer else {}


def _calls(trial: Trial) -> Json:
    """Not an attempt that failed and was made again, which a better run would not need."""
    named = (call for call in trial.settled_calls if call.name)
    return {"tool_calls": [{"name": c.name, "arguments": _arguments(c)} for c in named]}


def _arguments(call: Call) -> Any:
    return None if call.text is None else literal(call.arguments)


def _unmet(trial: Trial, fields: Json, grader: str) -> str | None:
    """Why the run itself would not meet this expectation, as where a call is malformed."""
    try:
        case = trial.case.model_copy(update={"expected": Expected.model_validate(fields)})
        grade = Scorer([GraderSpec(type=grader)]).grade(case, trial.trajectory)
    except (GraderError, InputError, ValueError) as error:
        return str(error)
    return None if grade.score == 1 else grade.grades[0].explanation


def _results(calls: Sequence[Call]) -> Iterator[Json]:
    times = Counter(call.name for call in calls)
    for call in calls:
        if call.name and call.result and (call.text is None or call.arguments is not None):
            # Calls of one tool may be replayed in any order.
            which = {
                "name": call.name,
                "arguments": _arguments(call) if times[call.name] > 1 else None,
            }
            text = call.result.content or ""
            yield which | (
                {"error": text.removeprefix("Error: ")} if call.failed else _result(text)
            )


def _result(text: str) -> Json:
    """As an object, which is easier to edit, if replay would write that as the same text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        is_same = json.dumps(value, ensure_ascii=False, allow_nan=False) == text
        if is_same and isinstance(value, dict | list):
            return {"result": value}
    return {"result": text}


def _request(case: Case) -> str:
    """Equal for two cases in which a model is told the same."""
    said = [normalise(text, ignore_case=True) for text in (case.input or "", *case.follow_ups)]
    rest = case.model_dump(mode="json", include={"messages", "tools", "tool_results"})
    return json.dumps([said, rest], sort_keys=True)


def _merged(case: Case, others: Sequence[Case]) -> Json:
    about = case.metadata | ({"runs": str(1 + len(others))} if others else {})
    if differing := next((other for other in others if other.expected != case.expected), None):
        note = f"The run at {differing.metadata['source']} was asked the same, and did otherwise."
        about["notes"] = f"{about.get('notes', '')} {note}".strip()
    return about


def _id(named: str | None, question: str) -> str:
    """An id goes into audit rows for good, so it has no words of a user."""
    if named and not personal_in(named):
        return named[:200]
    asked = normalise(question, ignore_case=True).encode(errors="replace")
    return f"case-{hashlib.sha256(asked).hexdigest()[:8]}"


def _free(wanted: str, taken: Counter[str]) -> str:
    id = wanted
    while id in taken:
        taken[wanted] += 1
        id = f"{wanted}-{taken[wanted]}"
    taken[id] = 1
    return id


def drafted_agent(cases: Sequence[Case]) -> Json:
    """How the runs that these cases were drafted from were most often asked, as a suite's agent."""
    drafted = (case.metadata for case in cases if DRAFTED_FROM in case.metadata)
    settings = Counter(as_text(about[_SAMPLING]) for about in drafted if _SAMPLING in about)
    commonest = structured(max(settings, key=settings.__getitem__, default=None))
    sampling = dict(commonest) if isinstance(commonest, dict) else {}
    agent = {"stream": sampling.pop("stream", False), "sampling": sampling}
    return {key: value for key, value in agent.items() if value}


def without_shared_tools(drafts: Drafts) -> tuple[Drafts, list[Json]]:
    """The commonest list of tools is taken out of the cases that have it."""
    lists = Counter(json.dumps(case.tools) for case in drafts.cases if case.tools)
    shared: list[Json] = json.loads(max(lists, key=lists.__getitem__, default="[]"))
    cases = [c.model_copy(update={"tools": None}) if c.tools == shared else c for c in drafts.cases]
    return replace(drafts, cases=cases), shared
