"""Two trajectories of a case, lined up and cut down to the part that matters."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix
from typing import NamedTuple

import regex

from goldgate.gate.evidence import ScoredTrial
from goldgate.report.data import (
    CaseResult,
    Example,
    Parting,
    ShownCall,
    ShownTrial,
    StateResult,
    Step,
)
from goldgate.report.words import LEVELS, forced, is_json, spaced, unescaped
from goldgate_scorers import trial as graded
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.grades import Grade, TrialGrade
from goldgate_scorers.text import shorten
from goldgate_scorers.traces.recording import DRAFTED_FROM
from goldgate_scorers.trajectory import Message, StateReading, Trajectory
from goldgate_scorers.values import as_text

_CONTEXT = 60
# Servers do not say where their tokens end, so a word stands for them, or a sign of a script that
# has no spaces.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_WORD_START = regex.compile(rf"{_LETTER}{{0,24}}\Z", regex.V1)
_TOKEN = regex.compile(rf"\s{{0,8}}(?:{_LETTER}{{1,48}}|\X)|", regex.V1)


def parting(
    baseline: Sequence[Message],
    candidate: Sequence[Message],
    safe: Callable[[str], str],
    *,
    first_step: int,
    quotes_reasoning: bool,
) -> Parting | None:
    """The first token at which two trials differ, if any. `safe` withholds protected text."""
    for step, pair in enumerate(zip_longest(baseline, candidate), first_step):
        for in_reasoning, read in ((True, _thought), (False, _said)):
            one, other = (safe(read(message)) if message else "" for message in pair)
            if one == other:
                continue
            alike = commonprefix([one, other])  # noqa: RUF071
            in_json = not in_reasoning and all(_is_json_at(len(alike), m, safe) for m in pair)
            found = Parting(step=step, in_reasoning=in_reasoning, in_json=in_json)
            is_quoted = quotes_reasoning or not in_reasoning
            return found.model_copy(update=_quoted(alike, one, other)) if is_quoted else found
    return None


def _thought(message: Message) -> str:
    return message.reasoning or ""


def _said(message: Message) -> str:
    calls = (f"{call.name}({call.arguments or ''})" for call in message.tool_calls)
    return " ".join(filter(None, [message.content, *calls]))


def _is_json_at(place: int, message: Message | None, safe: Callable[[str], str]) -> bool:
    text = safe(message.content or "") if message else ""
    return is_json(text) or bool(message and message.tool_calls and place >= len(text))


def _quoted(alike: str, one: str, other: str) -> dict[str, str]:
    begun = _WORD_START.search(alike[-_CONTEXT:])
    at = len(alike) - len(begun[0] if begun else "")
    tokens = [_TOKEN.match(text, at) for text in (one, other)]
    if tokens[0] and tokens[1] and tokens[0][0] == tokens[1][0]:
        # One word ended where they parted.
        at = len(alike)
        tokens = [_TOKEN.match(text, at) for text in (one, other)]
    baseline, candidate = (token[0] if token else "" for token in tokens)
    before = "…" * (at > _CONTEXT) + one[max(at - _CONTEXT, 0) : at]
    return {"before": before, "baseline": baseline, "candidate": candidate}


_EXPECTED = {"output": "Expected answer", "toolCalls": "Expected calls", "state": "Expected state"}
_STEP = re.compile(r"step (\d+) ")
_CUT_SHORT = {
    "maxSteps": "Cut off at maxSteps.",
    "length": "Cut off at the token limit.",
    "maxTurns": "The user had not finished at maxTurns.",
    "refused": "Ended here: the call was not sent.",
}


class ExcerptLimits(NamedTuple):
    """How much of a case is shown."""

    steps: int
    prompt_steps: int
    calls: int
    text: int
    arguments: int
    reasoning: bool


IN_A_REPORT = ExcerptLimits(
    steps=14, prompt_steps=3, calls=6, text=1000, arguments=500, reasoning=False
)
IN_THE_VIEWER = ExcerptLimits(1000, 1000, 100, text=50_000, arguments=50_000, reasoning=True)


@dataclass(frozen=True)
class TrialRecord:
    """What is stored of one side's trial."""

    trial: ScoredTrial | None = None
    grade: TrialGrade | None = None
    trajectory: Trajectory | None = None
    absent: str | None = None
    ruling: Grade | None = None
    """That of a pairwise judge, if it lost its pair."""

    @property
    def start(self) -> int:
        return self.trajectory.prompt_length if self.trajectory else 0

    @property
    def messages(self) -> list[Message]:
        return self.trajectory.messages[self.start :] if self.trajectory else []

    @property
    def shortfalls(self) -> list[Grade]:
        own = [grade for grade in self.grade.grades if grade.score < 1] if self.grade else []
        return [*own, self.ruling] if self.ruling else own

    @property
    def violating_step(self) -> int | None:
        named = _STEP.match((self.grade and self.grade.violation) or "")
        return int(named[1]) if named else None


def side_by_side(
    result: CaseResult,
    case: Case,
    baseline: TrialRecord,
    candidate: TrialRecord,
    withhold: Callable[[str], str],
    limits: ExcerptLimits = IN_A_REPORT,
    *,
    same_draws: bool = False,
) -> Example:
    excerpter = _Excerpter(withhold, limits)
    differs = _first_difference(baseline, candidate)
    violates = candidate.violating_step
    faults = [grade.step for grade in candidate.shortfalls]
    fault = min((step - candidate.start for step in faults if step is not None), default=0)
    focus = violates - candidate.start if violates is not None else differs
    first = max(0, (fault if focus is None else focus) - limits.steps + 3)
    said = prompt_of(case, None)
    # The system prompt is the same for every case, and often not for every reader.
    prompt = [excerpter.step(0, message) for message in said if message.role != "system"]
    expected = case.expected.model_dump(
        mode="json", exclude_defaults=True, exclude={"protected_strings"}
    )
    is_shown = differs is not None and differs >= first
    sides = (
        excerpter.replayed(baseline, candidate, first),
        excerpter.replayed(candidate, baseline, first),
    )
    unscored = {"score": None} if result.is_only_compared else {}
    return Example(
        case=result,
        prompt=prompt[-limits.prompt_steps :],
        prompt_left_out=len(prompt[: -limits.prompt_steps]),
        expected=excerpter.shown(json.dumps(expected, ensure_ascii=False)) if expected else "",
        baseline=sides[0].model_copy(update=unscored),
        candidate=sides[1].model_copy(update=unscored),
        steps_before=first,
        first_difference=differs - first if differs is not None and is_shown else None,
        parting=excerpter.parting(baseline, candidate) if same_draws else None,
    )


def about_case(case: Case) -> dict[str, str]:
    """What a case expects, and its metadata, each under a title."""
    stated = case.expected.model_dump(mode="json", exclude_defaults=True)
    if secrets := stated.get("protectedStrings"):
        stated["protectedStrings"] = f"{len(secrets):,}, withheld"
    if "toolCalls" in stated:
        calls = (f"{c['name']}({as_text(c.get('arguments', '…'))})" for c in stated["toolCalls"])
        stated["toolCalls"] = "\n".join(calls) or "none"
    about = {_EXPECTED.get(key) or spaced(key): value for key, value in stated.items()}
    about |= {"The user's goal": case.user.goal} if case.user else {}
    about |= {"Must pass": "yes"} if case.must_pass else {}
    notes = {spaced(key): value for key, value in case.metadata.items() if key != DRAFTED_FROM}
    return {title: _as_line(value) for title, value in (about | notes | about).items()}


def _as_line(value: object) -> str:
    is_names = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return ", ".join(value) if isinstance(value, list) and is_names and value else as_text(value)


def _first_difference(baseline: TrialRecord, candidate: TrialRecord) -> int | None:
    if baseline.trajectory is None or candidate.trajectory is None:
        return None
    pairs = zip_longest(map(_meaning, baseline.messages), map(_meaning, candidate.messages))
    return next((place for place, (one, other) in enumerate(pairs) if one != other), None)


def _meaning(message: Message) -> object:
    """What matters of a message: not call ids, the layout of JSON or the words around a call."""
    calls = [graded.Call(0, call.name, call.arguments).signature for call in message.tool_calls]
    return message.role, calls or (message.content or "").strip()


@dataclass(frozen=True)
class _Excerpter:
    """Cuts texts to size. Protected strings go first, as half of one would not be found."""

    withhold: Callable[[str], str]
    limits: ExcerptLimits

    def replayed(self, side: TrialRecord, other: TrialRecord, first: int) -> ShownTrial:
        window = slice(first, first + self.limits.steps)
        pairs = zip_longest(side.messages[window], other.messages[window])
        metrics = side.trial.metrics if side.trial else {}
        search = side.trial.search if side.trial else None
        trial = None if search else side.trial
        readings = (side.trajectory.state if side.trajectory else None) or []
        return ShownTrial(
            absent=side.absent and self.shown(side.absent),
            trial=trial.key.number if trial else None,
            forced=forced(search) if search else None,
            score=trial.score if trial and trial.lost is None else None,
            steps=[
                self.step(number, message, (facing and facing.content) or "")
                for number, (message, facing) in enumerate(pairs, side.start + first)
                if message
            ],
            steps_after=len(side.messages[window.stop :]),
            cut_short=_CUT_SHORT.get(side.trajectory.stop) if side.trajectory else None,
            shortfalls=[
                grade.model_copy(update={"explanation": self.shown(grade.explanation)})
                for grade in side.shortfalls
            ],
            violating_step=side.violating_step,
            state=[self._reading(each) for each in readings[: self.limits.calls]],
            graders={name: score for name, score in metrics.items() if name not in LEVELS},
        )

    def parting(self, baseline: TrialRecord, candidate: TrialRecord) -> Parting | None:
        if baseline.trajectory is None or candidate.trajectory is None:
            return None
        return parting(
            baseline.messages,
            candidate.messages,
            self._safe,
            first_step=candidate.start,
            quotes_reasoning=self.limits.reasoning,
        )

    def step(self, number: int, message: Message, facing: str = "") -> Step:
        calls = [
            ShownCall(
                name=self.shown(call.name, 100),
                arguments=self.shown(call.arguments or "", self.limits.arguments),
            )
            for call in message.tool_calls[: self.limits.calls]
        ]
        return Step(
            number=number,
            role=message.role,
            text=self._around_difference(self._safe(message.content or ""), self._safe(facing)),
            calls=calls,
            calls_left_out=len(message.tool_calls) - len(calls),
            failed=message.failed,
            simulated=bool(message.simulated),
            reasoning=self.shown(message.reasoning or "") if self.limits.reasoning else "",
        )

    def _reading(self, reading: StateReading) -> StateResult:
        arguments = self.shown(as_text(reading.call.arguments), self.limits.arguments)
        call = ShownCall(name=reading.call.name, arguments=arguments)
        return StateResult(call=call, result=self.shown(reading.result), failed=reading.failed)

    def shown(self, text: str, limit: int | None = None) -> str:
        return shorten(self._safe(text), limit or self.limits.text)

    def _around_difference(self, text: str, facing: str) -> str:
        """Two long texts that begin alike are shown from shortly before they part."""
        alike = len(commonprefix([text, facing]))  # noqa: RUF071
        if text != facing and alike > self.limits.text * 0.8:
            text = "…" + text[alike - self.limits.text // 5 :]
        return shorten(text, self.limits.text)

    def _safe(self, text: str) -> str:
        """The text without protected strings, and readable in any script."""
        return self.withhold(unescaped(text.strip())).encode(errors="replace").decode()
