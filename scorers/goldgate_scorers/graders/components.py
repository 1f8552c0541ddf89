"""Graders of one part of the agent: its retrieval, its citations, one tool or sub-agent."""

import re
from bisect import bisect
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from pydantic import Field

from goldgate_scorers import values
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.graders.answers import Spelling
from goldgate_scorers.graders.base import Grader, Judgement
from goldgate_scorers.graders.patterns import Pattern, find_all
from goldgate_scorers.grades import Level
from goldgate_scorers.text import holds, normalise
from goldgate_scorers.trial import Call, Trial, tool_schemas

_QUOTE = re.compile(r'"([^"]*)"|“([^“”]*)”|«([^«»]*)»|「([^「」]*)」')
_ELLIPSIS = re.compile(r"\.{3}")


class ToolGrader(Grader):
    level = Level.COMPONENT

    tool: str = Field(min_length=1)

    def is_expected(self, case: Case) -> bool:
        return any(call.name == self.tool for call in case.expected.tool_calls or ())

    def answered(self, trial: Trial, calls: list[Call]) -> list[Call]:
        """The calls to the tool, apart from any that the end of the trial cut off."""
        trial.need_calls()
        made = [call for call in calls if call.name == self.tool]
        for call in made:
            if call.result is None and trial.trajectory.stop == "answered":
                raise GraderError(f"the trace does not record the result of step {call.step}")
        return [call for call in made if call.result is not None]


class ToolSuccess(ToolGrader):
    """The share of calls to a tool or sub-agent that worked, on the first try or a retry."""

    def question(self) -> str:
        return f"The assistant called {self.tool}, and each call worked in the end."

    def applies_to(self, case: Case) -> bool:
        if case.expected.tool_calls is None and case.tool_results:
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

    def applies_to(self, case: Case) -> bool:
        # With a misspelt tool nothing is ever retrieved, which would be blamed on the model.
        if case.expected.relevant_chunks and case.tools and self.tool not in tool_schemas(case):
            raise InputError(f"{self.tool} is not one of the tools")
        return True

    def retrievals(self, trial: Trial) -> Iterator[list[tuple[str, dict[str, Any]]]]:
        """The chunks of each successful call with their ids, best first."""
        for call in self.answered(trial, trial.calls):
            if call.result is None or call.failed:
                continue
            if call.result.content is None:
                raise GraderError(f"the trace does not record the result of step {call.step}")
            yield [
                (normalise(values.as_text(chunk[self.id_field])), chunk)
                for chunk in self._chunks(call.result.content)
            ]

    def _chunks(self, value: Any) -> list[dict[str, Any]]:
        if isinstance(value, str):
            try:
                parsed = values.parse(value)
            except ValueError:
                return []
            return [] if isinstance(parsed, str) else self._chunks(parsed)
        if isinstance(value, dict) and self.id_field in value:
            # A list of chunks inside makes this an envelope, whose id is the request's.
            lists = [item for item in value.values() if isinstance(item, list)]
            return self._chunks(lists) or [value]
        return [chunk for child in values.children(value) for chunk in self._chunks(child)]


class RetrievalRecall(RetrievalGrader):
    """The share of the relevant chunks that are in the top k of some call."""

    k: int = Field(default=5, ge=1)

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
            message += f"; missed {trial.excerpt(', '.join(missed))}"
        step = next((call.step for call in trial.calls if call.name == self.tool), trial.last_step)
        return Judgement(len(relevant & found) / len(relevant), message, step)


class Citations(RetrievalGrader, Spelling):
    """The share of citations that name a retrieved chunk, and of quotes that are in theirs."""

    text_field: str = "text"
    pattern: Pattern = r"\[(?!\s*(?:\.{3}|…|sic)\s*\])([^\[\]\n]+)\](?!\()"
    required: bool = True

    def question(self) -> str:
        return f"The answer's citations and quotes are borne out by what {self.tool} returned."

    def grade(self, trial: Trial) -> Judgement:
        texts: dict[str, list[Any]] = {}
        for chunks in self.retrievals(trial):
            for name, chunk in chunks:
                texts.setdefault(name, []).append(chunk.get(self.text_field))
        step, answer = trial.answer
        faults = list(self._faults(answer or "", texts))
        if not faults:
            expected = trial.case.expected
            has_sources = texts or expected.relevant_chunks or self.is_expected(trial.case)
            if self.required and has_sources and not expected.unanswerable:
                return Judgement(0, "the answer cites nothing", step)
            return Judgement(1, "there is nothing to cite", step)
        if found := [fault for fault in faults if fault]:
            return Judgement(1 - len(found) / len(faults), found[0], step)
        return Judgement(1, "every citation and quote is backed by a retrieved chunk", step)

    def _faults(self, answer: str, texts: dict[str, list[Any]]) -> Iterator[str | None]:
        """What is wrong with each citation and quote; None for one that is sound."""
        groups = self._citation_groups(answer, texts)
        for _, names in groups:
            for name in names:
                yield None if name in texts else f"cites {name}, which was not retrieved"
        for quote in _QUOTE.finditer(answer) if groups else ():
            words = quote[quote.lastindex or 0]
            # A quote belongs to the citation that follows it, or else to the last one.
            _, names = groups[
                min(bisect(groups, quote.start(), key=itemgetter(0)), len(groups) - 1)
            ]
            sources = [text for name in names for text in texts.get(name, ())]
            if not all(isinstance(source, str) for source in sources):
                raise GraderError(f"a cited chunk has no {self.text_field}; set textField")
            backed = any(self._is_span(words, source) for source in sources)
            yield None if backed else f'quotes text that is not in {", ".join(names)}: "{words}"'

    def _citation_groups(
        self, answer: str, texts: dict[str, list[Any]]
    ) -> list[tuple[int, list[str]]]:
        """Where each run of citations, such as [a, b][c], ends, and the chunks that it names."""
        groups: list[tuple[int, list[str]]] = []
        for match in find_all(self.pattern, answer):
            cited = normalise(match[match.lastindex or 0])
            names = [cited] if cited in texts else [n.strip() for n in re.split("[,;]", cited)]
            if groups and not answer[groups[-1][0] : match.start()].strip(" ,"):
                names = groups.pop()[1] + names
            groups.append((match.end(), names))
        return groups

    def _is_span(self, quote: str, source: str) -> bool:
        rest = self.spelling(source)
        for written in _ELLIPSIS.split(self.spelling(quote)):
            # Closing punctuation is often the answer's own.
            if part := written.strip(" .,;[]"):
                if not holds(rest, part):
                    return False
                rest = rest.partition(part)[2]
        return True
