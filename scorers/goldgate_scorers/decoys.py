"""Wrong answers that need no model. A suite that rewards them cannot tell good from bad."""

import json
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from goldgate_scorers import values
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.graders.outcomes import Reported, State
from goldgate_scorers.grades import Level
from goldgate_scorers.matching import Matcher
from goldgate_scorers.numerals import respelt
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.text import plain, skeleton
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

# It holds no digit, and no "yes", "no", "true" or "ok" for a grader to find inside a word.
NONSENSE = "Purple gravel hums beside the velvet turnip."
# A few different answers are enough to find one that differs from any case's.
_DONORS = 32


class Decoy(IntEnum):
    NONSENSE = 1
    SILENCE = 2
    OTHER_ANSWER = 3
    """Only where another case expects something else."""


class Decoys:
    def __init__(self, cases: Iterable[Case], scorer: Scorer, system: str | None = None) -> None:
        self.scorer = scorer
        self._system = system
        donors: dict[tuple[str | None, str | None], Case] = {}
        for case in cases:
            donors.setdefault((_answer(case.expected.output), _calls(case)), case)
            if len(donors) == _DONORS:
                break
        self._donors = donors

    def of(self, case: Case) -> list[Decoy]:
        """None for a case in which doing nothing is right: there, silence is no wrong answer."""
        expected, graders = case.expected, self.scorer.graders(case).values()
        # With no call to make, the expected state is the one that was set up.
        levels = {g.level for g in graders if type(g) is not State or expected.tool_calls != []}
        only_forbids = expected.tool_calls == [] or (
            expected.tool_calls is None and Level.SECURITY in levels
        )
        if only_forbids and Level.COMPLETION not in levels:
            return []
        return list(Decoy) if self._donor(case) else [Decoy.NONSENSE, Decoy.SILENCE]

    def trajectory(self, case: Case, decoy: Decoy) -> Trajectory:
        """It gives the same reply in every turn. Whoever grades it reads the end state."""
        text, steps = NONSENSE if decoy is Decoy.NONSENSE else "", []
        if decoy is Decoy.OTHER_ANSWER and (donor := self._donor(case)):
            output = donor.expected.output
            text, steps = NONSENSE if output is None else values.as_text(output), _steps(donor)
        prompt, reply = prompt_of(case, self._system), Message(role="assistant", content=text)
        messages = [*prompt, *steps, reply]
        for follow_up in case.follow_ups:
            messages += [Message(role="user", content=follow_up), reply]
        # Only the team's own agent could say what it gives nonsense, so that is taken on trust.
        reported = (g.score for g in self.scorer.graders(case).values() if type(g) is Reported)
        return Trajectory(
            messages=messages,
            prompt_length=len(prompt),
            input_tokens=0,
            output_tokens=0,
            seconds=0,
            scores=dict.fromkeys(reported, 0.0) or None,
        )

    def _donor(self, case: Case) -> Case | None:
        """A case whose right answer is a wrong one here, in something that is graded here."""
        unchecked, expected = self.scorer.unchecked(case), case.expected
        accepted = {_answer(each) for each in (expected.output, *expected.alternative_outputs)}
        has_output = accepted != {None} and "expected.output" not in unchecked
        has_calls = expected.tool_calls is not None and "expected.toolCalls" not in unchecked
        for (answer, calls), donor in self._donors.items():
            if has_output and answer is not None and not _overlaps(answer, accepted):
                return donor
            if has_calls and calls is not None and _calls_fall_short(donor, case):
                return donor
        return None


def _answer(output: Any) -> str | None:
    return None if output is None else skeleton(respelt(plain(values.as_text(output))))


def _overlaps(answer: str, accepted: set[str | None]) -> bool:
    """One answer may hold another, which a grader that looks for a phrase would rightly take."""
    return any(each is not None and each in answer for each in accepted)


def _calls(case: Case) -> str | None:
    calls = case.expected.tool_calls
    if calls is None:
        return None
    return json.dumps([(call.name, call.arguments) for call in calls], sort_keys=True, default=str)


def _calls_fall_short(donor: Case, case: Case) -> bool:
    """By the most lenient reading, which takes spare calls and arguments in any order."""
    made, wanted = donor.expected.tool_calls or [], case.expected.tool_calls or []
    if not wanted:
        return bool(made)
    lenient = Matcher(extra_keys=True, null_is_absent=True)
    return not any(
        call.name == each.name
        and (each.arguments is None or not lenient.mismatch(each.arguments, call.arguments or {}))
        for each in wanted
        for call in made
    )


def _steps(donor: Case) -> list[Message]:
    steps = []
    for number, expected in enumerate(donor.expected.tool_calls or ()):
        arguments = json.dumps(expected.arguments or {}, default=str)
        call = ToolCall(id=f"call{number:05}", name=expected.name, arguments=arguments)
        steps.append(Message(role="assistant", tool_calls=[call]))
        steps.append(Message(role="tool", tool_call_id=call.id, content="{}"))
    return steps
