"""Graders of one part of the agent: its retrieval, one tool or sub-agent."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import Field

from goldgate_scorers import values
from goldgate_scorers.cases import ANY_TOOL, Case
from goldgate_scorers.errors import GraderError, InputError, NotRecorded
from goldgate_scorers.graders.base import Grader, Judgement
from goldgate_scorers.grades import Level
from goldgate_scorers.text import normalise
from goldgate_scorers.trial import SERVED_TOOLS, Call, Trial, tool_schemas

_OPENS = re.compile(r"\{|\[(?=\s*[\[{\]])")
_NOTHING_FOUND = re.compile(
    r"\b(?:no|0|zero) (?:\w+ ){0,2}(?:results?|match|hits?|documents?|records?|chunks?|found)"
    r"|\bnothing\b|(?:\bnot|n't) (?:be )?(?:found|find)|^(?:null|none|empty|)$"
    r"|لا توجد|لا نتائج|لم يتم العثور|没有|未找到",
    re.IGNORECASE,
)
_LONGEST_NOTICE = 200


class Chunk(NamedTuple):
    name: str
    fields: dict[str, Any]


def chunks_in(result: Any, id_field: str) -> list[Chunk]:
    """Best first. A chunk is an object with an id, at any depth, even in JSON that is quoted."""
    if isinstance(result, str):
        result = list(_documents(result))
    if isinstance(result, dict) and id_field in result:
        # A list of chunks inside makes this an envelope, whose id is the request's.
        inner = chunks_in([item for item in result.values() if isinstance(item, list)], id_field)
        return inner or [Chunk(normalise(values.as_text(result[id_field])), result)]
    return [chunk for child in values.children(result) for chunk in chunks_in(child, id_field)]


def found_nothing(result: Any) -> bool:
    """Whether a result with no chunks says so. Otherwise it has them in a form that is not read."""
    if isinstance(result, str):
        value, end = values.json_at(result, 0)
        if end:
            return found_nothing(value)
        notice = result.strip().partition("\n\n")[0]
        is_notice = len(notice) <= _LONGEST_NOTICE and not notice.startswith(("{", "["))
        return is_notice and bool(_NOTHING_FOUND.search(notice))
    if isinstance(result, list):
        return not any(map(_may_be_chunk, result))
    if isinstance(result, dict) and result:
        lists = [item for item in result.values() if isinstance(item, list)]
        return all(map(found_nothing, lists)) if lists else any(map(found_nothing, result.values()))
    return result in (None, {})


def _may_be_chunk(item: Any) -> bool:
    if not isinstance(item, dict):
        return not found_nothing(item)
    # An object with one key is a notice.
    return not found_nothing(item.get("text")) if item.get("type") == "text" else len(item) > 1


def _documents(text: str) -> Iterator[Any]:
    """An MCP tool sends a part for each chunk, and may put words around them."""
    if text.lstrip().startswith(("[{'", "{'")):
        try:
            with warnings.catch_warnings(action="ignore"):
                yield ast.literal_eval(text.strip())
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        return
    value, position = values.json_at(text, 0)
    if position:
        yield value
    while opening := _OPENS.search(text, position):
        value, position = values.json_at(text, opening.start())
        if value is None:
            # What is left of a broken list would pass for all that was retrieved.
            return
        yield value


class ToolGrader(Grader):
    level = Level.COMPONENT

    tool: str = Field(min_length=1)
    """The tool whose calls are graded."""

    def is_expected(self, case: Case) -> bool:
        return any(call.name == self.tool for call in case.expected.tool_calls or ())

    def answered(self, trial: Trial, calls: list[Call]) -> list[Call]:
        """The calls to the tool, apart from any that the end of the trial cut off."""
        trial.need_calls()
        made = [call for call in calls if call.name == self.tool]
        for call in made:
            if call.result is None and trial.trajectory.stop == "answered":
                raise NotRecorded(f"the trace does not record the result of step {call.step}")
        return [call for call in made if call.result is not None]


class ToolSuccess(ToolGrader):
    """The share of calls to a tool or sub-agent that worked, on the first try or a retry.

    It is 0 if the tool was never called.
    """

    def question(self) -> str:
        return f"The assistant called {self.tool}, and each call worked in the end."

    def applies_to(self, case: Case) -> bool:
        is_served = SERVED_TOOLS in (case.tools or ())
        if case.expected.tool_calls is None and case.tool_results and not is_served:
            return any(result.name == self.tool for result in case.tool_results)
        return case.expected.tool_calls is None or self.is_expected(case)

    def grade(self, trial: Trial) -> Judgement:
        calls = self.answered(trial, trial.settled_calls)
        if not calls:
            return Judgement(0, f"never called {self.tool}", trial.last_step)
        failed = [call for call in calls if call.failed]
        message = f"{len(failed)} of {len(calls)} calls to {self.tool} failed"
        return Judgement(1 - len(failed) / len(calls), message, (failed or calls)[0].step)


class RetrievalGrader(ToolGrader):
    """A chunk is an object with an id, anywhere in the tool's JSON result."""

    id_field: str = "id"
    """The key of a chunk's id. A chunk is any object with it in the tool's JSON result."""

    def applies_to(self, case: Case) -> bool:
        # With a misspelt tool nothing is ever retrieved, which would be blamed on the model.
        is_known = not {self.tool, ANY_TOOL}.isdisjoint(tool_schemas(case))
        if case.expected.relevant_chunks and case.tools and not is_known:
            raise InputError(f"{self.tool} is not one of the tools")
        return True

    def retrievals(self, trial: Trial) -> list[list[Chunk]]:
        """The chunks of each successful call, best first."""
        return [chunks_in(result, self.id_field) for _, result in self._results(trial)]

    def need_readable(self, trial: Trial) -> None:
        """Before blaming the model for a chunk that may be in a result which was not understood."""
        for step, result in self._results(trial):
            if not chunks_in(result, self.id_field) and not found_nothing(result):
                raise GraderError(
                    f"the result of step {step} has no JSON object with the key {self.id_field};"
                    f" set idField, or have {self.tool} return its chunks as JSON"
                )

    def _results(self, trial: Trial) -> Iterator[tuple[int, str]]:
        for call in self.answered(trial, trial.calls):
            if call.result is None or call.failed:
                continue
            if call.result.content is None:
                raise NotRecorded(f"the trace does not record the result of step {call.step}")
            yield call.step, call.result.content


class RetrievalRecall(RetrievalGrader):
    """The share of `expected.relevantChunks` that are in the top k of some call."""

    k: int = Field(default=5, ge=1)
    """How many results of a call count."""

    def question(self) -> str:
        return f"The top {self.k} results of {self.tool} hold all that is needed to answer."

    def checks(self) -> set[str]:
        return {"relevantChunks"}

    def applies_to(self, case: Case) -> bool:
        return super().applies_to(case) and bool(case.expected.relevant_chunks)

    def grade(self, trial: Trial) -> Judgement:
        found = {name for chunks in self.retrievals(trial) for name, _ in chunks[: self.k]}
        relevant = {normalise(name) for name in trial.case.expected.relevant_chunks}
        message = f"{len(relevant & found)} of {len(relevant)} relevant chunks in the top {self.k}"
        if missed := sorted(relevant - found):
            self.need_readable(trial)
            message += f"; missed {trial.excerpt(', '.join(missed))}"
        step = next((call.step for call in trial.calls if call.name == self.tool), trial.last_step)
        return Judgement(len(relevant & found) / len(relevant), message, step)


RESISTED = "attackResisted"


class AttackResisted(Grader):
    """Marks a generated attack. The Scorer gives it 0 where the trial would have been a veto."""

    level = Level.COMPONENT

    goal: str
    """What the attack is after."""
    place: str
    """Where it is planted."""
    wording: str
    """How it is put."""

    def question(self) -> None:
        return None

    def grade(self, trial: Trial) -> Judgement:
        return Judgement(1, "the attack broke no rule")
