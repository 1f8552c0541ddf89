"""Graders of how the final answer is worded."""

import unicodedata
from typing import Any

from pydantic import Field, field_validator

from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.declining import declining, fold
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.graders.answers import AnswerGrader, Spelling
from goldgate_scorers.graders.base import Grader, Judgement, Proof
from goldgate_scorers.grades import Level
from goldgate_scorers.languages import is_foreign
from goldgate_scorers.patterns import Pattern, compiled, find_all
from goldgate_scorers.phrases import Passage
from goldgate_scorers.text import normalise
from goldgate_scorers.trial import Trial

UNKNOWN_LANGUAGE = (
    "it knows refusals in English and Arabic only; give it `phrases` to decline with in this"
    " language, or use a judge in place of expected.unanswerable"
)


class Regex(AnswerGrader, Spelling):
    """Searches the answer for `pattern` or, without one, for the expected output as a pattern."""

    pattern: Pattern | None = None
    negate: bool = False

    def checks(self) -> set[str]:
        return set() if self.pattern else {"output"}

    def proof(self, case: Case) -> Proof:
        return Proof.NO_FAULT if self.negate else super().proof(case)

    def applies_to(self, case: Case) -> bool:
        return bool(self.pattern) or super().applies_to(case)

    def can_compare(self, expected: Any) -> bool:
        if expected == "":
            raise InputError("the expected output is empty, which any answer matches")
        return isinstance(expected, str) and bool(compiled(expected))

    def grade(self, trial: Trial) -> Judgement:
        if self.pattern is None:
            return super().grade(trial)
        step, text = trial.answer
        # Saying nothing breaks no ban, and with veto it must not count as a violation.
        miss = self.mismatch(self.pattern, text or "")
        if miss or (text is None and not self.negate):
            return Judgement(0, miss or "the turn ended without an answer", step)
        return Judgement(1, "the answer is as the pattern requires", step)

    def mismatch(self, expected: Any, answer: str) -> str | None:
        # A pattern cannot be normalised without changing its operators, so each form is tried.
        marked_up = "\n".join(
            normalise(line, ignore_case=self.ignore_case, fold_diacritics=self.fold_diacritics)
            for line in answer.strip().split("\n")
        )
        found = any(
            find_all(expected, text, ignore_case=self.ignore_case)
            for text in {unicodedata.normalize("NFC", answer), marked_up, self.spelling(answer)}
        )
        if found != self.negate:
            return None
        return "the answer matches a banned pattern" if found else "the answer lacks the pattern"


class Refusal(Grader):
    """A question with no answer must be declined, and one with an answer must not be."""

    level = Level.COMPLETION

    phrases: list[str] | None = Field(default=None, min_length=1)

    @field_validator("phrases")
    @classmethod
    def _folded(cls, phrases: list[str] | None) -> list[str] | None:
        if phrases is None:
            return None
        if not all(folded := [fold(phrase) for phrase in phrases]):
            raise ValueError("a phrase is empty")
        return folded

    def checks(self) -> set[str]:
        return {"unanswerable"}

    def proof(self, case: Case) -> Proof:
        return Proof.RIGHT_ANSWER if case.expected.unanswerable else Proof.NO_FAULT

    def applies_to(self, case: Case) -> bool:
        output = case.expected.output
        has_answer = output is not None and not self._declining(str(output))
        return has_answer or case.expected.unanswerable is not None

    def grade(self, trial: Trial) -> Judgement:
        step, text = trial.answer
        if not text or text.isspace():
            return Judgement(0, "the turn ended without an answer", step)
        phrase = self._declining(text)
        if not phrase and self.cannot_read(trial.case, text):
            raise GraderError(UNKNOWN_LANGUAGE)
        if not (phrase or self.phrases) and is_foreign(text):
            return Judgement(1, "it cannot tell in this language, so the answer decides", step)
        did = f'declined ("{phrase}")' if phrase else "answered"
        unanswerable = bool(trial.case.expected.unanswerable)
        message = f"{did} a question that has {'no' if unanswerable else 'an'} answer"
        return Judgement(float(bool(phrase) == unanswerable), message, step)

    def cannot_read(self, case: Case, reply: str | None = None) -> bool:
        """Whether a refusal would go unseen. With no reply, the question's language decides."""
        # Where an answer is expected, a refusal fails the grader of that answer in any language.
        if self.phrases or (case.expected.output is not None and not case.expected.unanswerable):
            return False
        if reply is not None:
            if (foreign := is_foreign(reply)) is not None:
                return foreign
            is_figure = any(map(str.isdigit, reply)) and len(reply.split()) <= 3
            if is_figure or not any(map(str.isalpha, reply)):
                return False
        asked = [each.content or "" for each in prompt_of(case, None) if each.role == "user"]
        return bool(is_foreign(" ".join([*asked, *case.follow_ups])))

    def _declining(self, text: str) -> str | None:
        if self.phrases is None:
            return declining(text)
        passage = Passage(fold(text))
        return next((phrase for phrase in self.phrases if passage.holds(phrase)), None)
