"""Graders that compare the agent's answers with the expected ones."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from goldgate_scorers import values
from goldgate_scorers.cases import Case, Expected
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.base import Grader, Judgement
from goldgate_scorers.grades import Level
from goldgate_scorers.matching import Matcher, Strings, check_matchers
from goldgate_scorers.numerals import Separator, numbers_in, respelt, sole_number
from goldgate_scorers.phrases import Passage
from goldgate_scorers.text import plain
from goldgate_scorers.trial import Answer, Trial

_GROUPING = re.compile(r"(?<=\d)[,' ](?=\d{3})")
_FENCE = re.compile(r"`{3,}(?:json[c5]?)?", re.IGNORECASE)


class Spelling(Grader):
    """Settings shared by graders that read text."""

    ignore_case: bool = False
    fold_diacritics: bool = False

    def spelling(self, text: str) -> str:
        return plain(text, ignore_case=self.ignore_case, fold_diacritics=self.fold_diacritics)


class AnswerGrader(Grader):
    """Passes when every turn that has an expected answer ends on an accepted one."""

    level = Level.COMPLETION

    def checks(self) -> set[str]:
        return {"output"}

    @abstractmethod
    def mismatch(self, expected: Any, answer: str) -> str | None:
        """How the answer falls short of the expected one, or None if it does not."""

    def can_compare(self, expected: Any) -> bool:
        return True

    def gist(self, expected: Any) -> str:
        """Equal for expected outputs that ask for the same answer."""
        return expected if isinstance(expected, str) else _sorted_json(expected)

    def final_answer(self, trial: Trial) -> Answer:
        return trial.answer

    def applies_to(self, case: Case) -> bool:
        outputs = [*final_outputs(case.expected), *case.expected.earlier_outputs]
        stated = [output for output in outputs if output is not None]
        return bool(stated) and all(self.can_compare(output) for output in stated)

    def grade(self, trial: Trial) -> Judgement:
        for accepted, (step, text) in _turns(trial, self.final_answer):
            if text is None:
                return Judgement(0, "the turn ended without an answer", step)
            if all(misses := [self.mismatch(expected, text) for expected in accepted]):
                got, wanted = trial.excerpt(text), trial.excerpt(accepted[0])
                return Judgement(0, f'{misses[0]}: expected "{wanted}", got "{got}"', step)
        return Judgement(1, "the answer is as expected", trial.last_step)


class Exact(AnswerGrader, Spelling):
    def mismatch(self, expected: Any, answer: str) -> str | None:
        if isinstance(expected, str):
            same = answer == expected or self._words(answer) == self._words(expected)
        elif type(expected) in (int, float):
            same = sole_number(self.spelling(answer)) == Decimal(str(expected))
        else:
            written = self.spelling(answer).lower() if isinstance(expected, bool) else answer
            try:
                same = Matcher().mismatch(expected, values.parse(written)) is None
            except ValueError:
                same = False
        return None if same else "the answer differs"

    def can_compare(self, expected: Any) -> bool:
        check_matchers(expected)
        return True

    def gist(self, expected: Any) -> str:
        if isinstance(expected, str):
            return " ".join(self._words(expected))
        return respelt(_sorted_json(expected))

    def _words(self, text: str) -> list[str]:
        return _ungrouped(self.spelling(text))


class Contains(AnswerGrader, Spelling):
    """An expected list means all of its phrases."""

    whole_words: bool | None = None
    """By default whole words, which may carry an affix. True allows none, and false any part."""
    turns: Literal["last", "all"] = "last"
    decimal_separator: Separator = "."

    def final_answer(self, trial: Trial) -> Answer:
        step, text = trial.answer
        if self.turns == "all":
            said = [reply.words for reply in trial.replies.values() if reply.words]
            # No phrase or number may run from one message into the next.
            text = "\n¶\n".join(said) or None
        return Answer(step, text)

    def can_compare(self, expected: Any) -> bool:
        phrases = self._phrases(expected)
        if not phrases or not all(phrases):
            raise InputError("the expected output is empty, which any answer contains")
        return not isinstance(expected, dict)

    def mismatch(self, expected: Any, answer: str) -> str | None:
        text = Passage(self.spelling(answer), self.decimal_separator)
        found = all(text.holds(p, whole_words=self.whole_words) for p in self._phrases(expected))
        return None if found else "the answer lacks the expected text"

    def gist(self, expected: Any) -> str:
        phrases = {respelt(each, self.decimal_separator) for each in self._phrases(expected)}
        return "\n".join(sorted(phrase.rstrip(".!") for phrase in phrases))

    def _phrases(self, expected: Any) -> list[str]:
        phrases = expected if isinstance(expected, list) else [expected]
        return [self.spelling(values.as_text(phrase)) for phrase in phrases]


class Numeric(AnswerGrader):
    """Compares the last number of the answer, or the first."""

    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=0, ge=0)
    pick: Literal["last", "first"] = "last"
    decimal_separator: Separator = "."

    def can_compare(self, expected: Any) -> bool:
        return self._expected(expected) is not None

    def mismatch(self, expected: Any, answer: str) -> str | None:
        wanted, numbers = self._expected(expected), self._numbers(answer)
        if wanted is None or not numbers:
            return "the answer has no number"
        got = numbers[-1 if self.pick == "last" else 0]
        relative = abs(wanted) * Decimal(str(self.relative_tolerance))
        margin = max(Decimal(str(self.tolerance)), relative)
        close = wanted - margin <= got <= wanted + margin if margin else got == wanted
        return None if close else f"its {self.pick} number differs"

    def gist(self, expected: Any) -> str:
        return respelt(f"{self._expected(expected):f}")

    def _expected(self, expected: Any) -> Decimal | None:
        if isinstance(expected, int | float) and not isinstance(expected, bool):
            number = Decimal(str(expected))
            return number if number.is_finite() else None
        if not isinstance(expected, str):
            return None
        # A worked solution marks its result, as in GSM8K. Other text must hold just one number.
        numbers = self._numbers(expected.rpartition("####")[2])
        return numbers[0] if len(numbers) == 1 else None

    def _numbers(self, text: str) -> list[Decimal]:
        numbers = numbers_in(plain(text), self.decimal_separator)
        return [number.value for number in numbers if number.value is not None]


class JsonMatch(AnswerGrader):
    strings: Strings = "exact"
    extra_keys: bool = False

    def can_compare(self, expected: Any) -> bool:
        try:
            value = _expected_json(expected)
        except ValueError:
            return False
        check_matchers(value)
        return True

    def mismatch(self, expected: Any, answer: str) -> str | None:
        try:
            value = json_in(answer)
        except ValueError:
            return "the answer is not JSON"
        return Matcher(self.strings, self.extra_keys).mismatch(_expected_json(expected), value)

    def gist(self, expected: Any) -> str:
        text = _sorted_json(_expected_json(expected))
        return text.casefold() if self.strings == "loose" else text


def json_in(answer: str) -> Any:
    """The answer as JSON, or else its only fenced block."""
    try:
        return values.parse(answer)
    except ValueError:
        # The value is read first, as a string in it may hold a fence of its own.
        if opening := _FENCE.search(answer):
            value, end = values.json_at(answer, opening.end())
            rest = answer[end:].lstrip()
            if end > opening.end() and rest.startswith("```") and "```" not in rest.lstrip("`"):
                return value
        raise


def _ungrouped(text: str) -> list[str]:
    """As text, 1,250 is 1250, but 3.10 is not 3.1, nor 007 7."""
    is_grouped = _GROUPING.search(text) and sole_number(text) is not None
    return (_GROUPING.sub("", text) if is_grouped else text).split()


def _sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def _expected_json(expected: Any) -> Any:
    return values.parse(expected) if isinstance(expected, str) else expected


def final_outputs(expected: Expected) -> list[Any]:
    return [o for o in (expected.output, *expected.alternative_outputs) if o is not None]


def _turns(trial: Trial, final: Callable[[Trial], Answer]) -> Iterator[tuple[list[Any], Answer]]:
    expected = trial.case.expected
    if expected.earlier_outputs:
        answers = trial.earlier_answers
        for turn, output in enumerate(expected.earlier_outputs):
            if output is not None:
                yield [output], answers[turn] if turn < len(answers) else Answer(None, None)
    if accepted := final_outputs(expected):
        yield accepted, final(trial)
