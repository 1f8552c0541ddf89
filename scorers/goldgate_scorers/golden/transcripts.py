"""Fine-tuning files, whose conversations end on the answer that a case must expect."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from goldgate_scorers import values
from goldgate_scorers.chat import read_messages, with_role
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import own
from goldgate_scorers.golden.documents import Document
from goldgate_scorers.golden.fields import structured
from goldgate_scorers.golden.foreign import Warn, literal
from goldgate_scorers.replies import parse_calls, split_reasoning
from goldgate_scorers.trajectory import Message, Trajectory
from goldgate_scorers.trial import Call, calls_of

Json = dict[str, Any]

_SHAREGPT = ("conversations", "conversation")
_PROMPTS = ("instruction", "prompt", "question", "input")
_VERDICTS = ("label", "kto_tag")
_BAD = ("false", "bad", "rejected", "undesirable", "incorrect", "wrong")
_SPEAKERS = (
    dict.fromkeys(("human", "user"), "user")
    | dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "ai"), "assistant")
    | dict.fromkeys(("observation", "tool", "function", "function_response"), "tool")
    | {"system": "system"}
)


def is_sharegpt(record: Json) -> bool:
    has_turns = any(isinstance(structured(record.get(key)), list) for key in _SHAREGPT)
    return has_turns and record.keys().isdisjoint(("input", "messages"))


def recognises(record: Json) -> bool:
    if "chosen" in record and not _says_what_is_right(record):
        has_prompt = not record.keys().isdisjoint(("messages", *_PROMPTS))
        return has_prompt or isinstance(record["chosen"], list)
    if "messages" in record:
        return not _says_what_is_right(record) and _ends_on_answer(structured(record["messages"]))
    return record.keys() >= {"instruction", "output"} or record.keys() >= {"prompt", "completion"}


def convert(record: Json) -> Json:
    """OpenAI's chat form, ShareGPT, Alpaca, or a prompt and its completion."""
    rest = dict(record)
    messages = _conversation(rest)
    if system := rest.pop("system", None):
        messages = [{"role": "system", "content": system}, *messages]
    if tools := structured(rest.pop("tools", None) or rest.pop("functions", None)):
        rest["tools"] = [
            tool if "function" in tool else {"type": "function", "function": tool} for tool in tools
        ]
    while messages and not (_ends_on_answer(messages) and messages[-1].get("weight") != 0):
        # A question that was never answered, or an answer that the file says not to learn.
        messages.pop()
    if not messages:
        raise ValueError("the conversation has no answer to expect")
    return with_answer_expected(own.from_record(rest, {}) | {"messages": messages})


def without_bad_answers(
    cases: Iterable[Document], fields: Mapping[str, str], warn: Warn
) -> Iterator[Document]:
    """KTO files also hold answers to avoid, and a label says which those are."""
    bad = []
    for case in cases:
        about = case.value.get("metadata")
        keys = [k for k in _VERDICTS if isinstance(about, dict) and k in about]
        marks = {
            k: values.as_text(about[k]).strip().lower() for k in keys if k not in fields.values()
        }
        answer = values.as_text((case.value.get("expected") or {}).get("output")).strip().lower()
        # In a set for a classifier, the label repeats the answer.
        key, mark = next((pair for pair in marks.items() if pair[1] != answer), ("", ""))
        if mark in ("0", "0.0", "-1"):
            raise case.error(
                f"{key} is {mark}, which may mark a bad answer or name a class; "
                f"write true and false, or rename {key}"
            )
        if mark in _BAD:
            bad.append(case)
        else:
            yield case
    if bad:
        warn(f"{bad[0].place()}: rows whose answer is labelled bad are left out: {len(bad):,}")


def with_answer_expected(case: Json) -> Json:
    """The case with its last turn's answer out of the prompt, whichever layout it came in."""
    if not isinstance(written := case.get("messages"), list):
        return case
    written = _as_chat(written)
    case = case | {"messages": written}
    if not _ends_on_answer(written):
        return case
    if _says_what_is_right(case):
        repeats = (case.get("expected") or {}).get("output", ()) == written[-1].get("content")
        return case | {"messages": written[:-1]} if repeats else case
    try:
        messages = read_messages(written)
    except InputError as error:
        raise ValueError(str(error)) from None
    start = max((n + 1 for n, m in enumerate(messages) if m.role == "user"), default=0)
    if not start:
        raise ValueError("the conversation has no message from the user")
    if not any((m.content or "").strip() for m in messages if m.role == "user"):
        raise ValueError("the question is empty")
    turn = [_as_meant(message, bool(case.get("tools"))) for message in messages[start:]]
    run = Trajectory(messages=turn)
    calls = calls_of(run)
    if not calls and not run.output:
        raise ValueError("the last answer is empty")
    expected: Json = {"output": run.output or None}
    if calls or case.get("tools"):
        expected["toolCalls"] = [{"name": c.name, "arguments": _arguments(c)} for c in calls]
    results = case.get("toolResults") or list(_results(calls))
    return case | {"messages": written[:start], "toolResults": results, "expected": expected}


def _says_what_is_right(case: Json) -> bool:
    return any(case.get(key) for key in ("expected", "graders", "followUps", "follow_ups"))


def _ends_on_answer(messages: Any) -> bool:
    last = with_role(messages[-1]) if isinstance(messages, list) and messages else None
    if not isinstance(last, dict):
        return False
    speaker = str(last.get("role") or last.get("from")).strip().lower()
    return speaker == "function_call" or _SPEAKERS.get(speaker) == "assistant"


def _conversation(record: Json) -> list[Json]:
    """Takes the keys that it reads out of the record."""
    chosen = _turns("assistant", record.pop("chosen")) if "chosen" in record else None
    if key := next((key for key in ("messages", *_SHAREGPT) if key in record), None):
        turns = _as_chat(structured(record.pop(key)) or [])
    else:
        turns = [
            turn
            for pair in record.pop("history", None) or ()
            for role, said in zip(("user", "assistant"), pair, strict=True)
            for turn in _turns(role, said)
        ]
        is_alpaca = "instruction" in record
        if is_alpaca:
            asked = (record.pop("instruction"), record.pop("input", None))
            turns += _turns("user", "\n".join(filter(None, asked)))
        elif chosen is None or not record.keys().isdisjoint(_PROMPTS):
            turns += _turns(
                "user", record.pop(next((k for k in _PROMPTS if k in record), "prompt"))
            )
        if chosen is None:
            turns += _turns("assistant", record.pop("output" if is_alpaca else "completion"))
    if chosen is None:
        return turns
    if not _ends_on_answer(chosen):
        raise ValueError("chosen does not end on an answer")
    # It is the whole conversation, or only its last answer.
    if chosen[0].get("role") in ("system", "user"):
        return [
            turn for turn in turns[:1] if turn["role"] == "system" != chosen[0]["role"]
        ] + chosen
    return (turns[:-1] if _ends_on_answer(turns) else turns) + chosen


def _turns(role: str, said: Any) -> list[Json]:
    if isinstance(said, dict) and not said.keys().isdisjoint(("role", "from")):
        said = [said]
    return _as_chat(said) if isinstance(said, list) else [{"role": role, "content": _text(said)}]


def _text(said: Any) -> str:
    return "" if said is None else values.as_text(said)


def _as_chat(turns: list[Any]) -> list[Json]:
    return [
        _from_sharegpt(turn)
        if isinstance(turn, dict) and "from" in turn and "role" not in turn
        else with_role(turn)
        for turn in turns
    ]


def _from_sharegpt(turn: Json) -> Json:
    speaker, said = str(turn["from"]).strip().lower(), turn["value"]
    weight = {"weight": 0} if turn.get("weight") == 0 else {}
    if speaker == "function_call":
        calls = structured(said)
        listed = [{"function": call} for call in (calls if isinstance(calls, list) else [calls])]
        return {"role": "assistant", "tool_calls": listed} | weight
    if speaker not in _SPEAKERS:
        raise ValueError(f"a turn is from {speaker!r}; use human, gpt, system or observation")
    return {"role": _SPEAKERS[speaker], "content": said} | weight


def _as_meant(message: Message, has_tools: bool) -> Message:
    """Reasoning is not the answer, and some sets write their calls in a model's markup."""
    if message.role != "assistant" or not message.content:
        return message
    said = split_reasoning(message.content)[0].strip()
    words, calls = parse_calls(said, {}) if has_tools else (said, [])
    return message.model_copy(update={"content": words, "tool_calls": message.tool_calls + calls})


def _arguments(call: Call) -> Any:
    if call.text is not None and call.arguments is None:
        raise ValueError(f"the arguments of {call.name!r} are not a JSON object")
    return None if call.text is None else literal(call.arguments)


def _results(calls: list[Call]) -> Iterator[Json]:
    times = Counter(call.name for call in calls)
    for call in calls:
        if call.result:
            # Parallel calls of one tool may be replayed in any order.
            which = {"arguments": _arguments(call)} if times[call.name] > 1 else {}
            yield {"name": call.name, **which, "result": call.result.content}
