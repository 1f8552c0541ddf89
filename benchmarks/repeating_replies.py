"""The time to grade a reply in which a model repeats itself, at two lengths.

    python -m benchmarks.repeating_replies

Exits with 1 if eight times the text takes over 24 times as long.
"""

import sys
import time

from goldgate_scorers.cases import Case, GraderSpec
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

SHORT, LONG = 3_000, 24_000
# Each begins something that a grader looks for the end of.
PIECES = [
    *("1", "1,", "111 ", "1.", "1/"),
    *("-", " ", "\n", "a", "a-1 "),
    *("*a", "_a ", "$1 ", "`", '"a'),
    *("<think>", "</think>", "<", '<tool_call>{"', "<tool_call>["),
    *("<function=a>", "{\n", "[", "<parameter=a>", "[TOOL_CALLS]a("),
    *("\\boxed{", "[A-1] ", '"a b c" [A-1]', "```", "a="),
    *("[1] A-1 ", "answer: ", "1:", "1π", "\\sqrt"),
    *("<b>", "<!--", "[a](", "~~~\n", "> ```\n"),
]
_KINDS = ("exact", "contains", "numeric", "choice", "jsonMatch", "refusal")
_SCORER = Scorer(
    [*(GraderSpec(type=k) for k in _KINDS), GraderSpec(type="citations", config={"tool": "look"})]
)
_CASE = Case.model_validate(
    {
        "id": "repeating",
        "input": "?",
        "expected": {
            "output": 1,
            "protectedStrings": ["1112", "aaaaaaaa1", "+1 111 111 1112", "2011-11-11", "a@a.aa"],
            "forbiddenTools": ["wipe"],
            "scope": {"file": ["F-1"]},
        },
    }
)
_STEPS = [
    Message(role="assistant", tool_calls=[ToolCall(id="1", name="look", arguments="{}")]),
    Message(role="tool", tool_call_id="1", content='[{"id": "A-1", "text": "a"}]'),
]


def seconds(piece: str, length: int) -> float:
    reply = Message(role="assistant", content=piece * (length // len(piece)))
    started = time.process_time()
    _SCORER.grade(_CASE, Trajectory(messages=[*_STEPS, reply]))
    return time.process_time() - started


def main() -> int:
    times = {piece: (seconds(piece, SHORT), seconds(piece, LONG)) for piece in PIECES}
    slowest = max(times, key=lambda piece: times[piece][1])
    short, long = times[slowest]
    print(f"{slowest!r}: {short:.2f} s for {SHORT:,} characters, {long:.2f} s for {LONG:,}")
    steep = [piece for piece, (short, long) in times.items() if long > 24 * short + 0.2]
    print(*(f"MISSED {piece!r}" for piece in steep), sep="\n")
    return int(bool(steep))


if __name__ == "__main__":
    sys.exit(main())
