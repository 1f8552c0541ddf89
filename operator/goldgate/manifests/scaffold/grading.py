"""The graders that suit a golden set, and what only its owner can add."""

import re
from collections import Counter
from dataclasses import dataclass, field

from goldgate.api.meta import Json
from goldgate.api.suite import LoadedSuite
from goldgate.gate.findings import counted, listed
from goldgate.release.suites import offers_tools
from goldgate.replay.suites import without_tools
from goldgate_scorers.cases import Case
from goldgate_scorers.graders.answers import JsonMatch
from goldgate_scorers.graders.registry import build
from goldgate_scorers.marked import label_of

_SENTENCE = re.compile(r"(\S+\s+){4}\S|\w\s+\w.*[.!?؟]$|\w[。！？]|\S{65}", re.DOTALL)
_WORKED_SUM = re.compile(r"####\s*-?[\d.,]+$")
_STRUCTURED = re.compile(r"\{.*\}|\[.*\]", re.DOTALL)
# An answer that comes this often is a label, however many words it has.
_LABEL_USES = 3
_TOLERATED_SHARE = 0.1
_OPTIONS = frozenset("ABCDEFGHIJ")
_JUDGE = """\
# The expected answers are free text, and nothing grades them yet. Add a judge to spec.graders:
#   - type: judge
#     config:
#       url: http://HOST/v1
#       model: MODEL
#       reference: true
#       rubric: The answer says what the reference says, and nothing that contradicts it.
"""


@dataclass
class Grading:
    graders: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    to_do: str = ""
    """A comment for the suite's file. With one, no grader checks expected.output."""


def grading_for(cases: list[Case]) -> Grading:
    grading = _of_answers(cases)
    if any(case.expected.tool_calls is not None for case in cases):
        grading.graders.append({"type": "toolCalls"})
    if retrieving := [case for case in cases if case.expected.relevant_chunks]:
        tool = next((result.name for case in retrieving for result in case.tool_results), "search")
        grading.graders.append({"type": "retrievalRecall", "config": {"tool": tool}})
        grading.notes.append(f"retrievalRecall takes {tool} for the tool that retrieves.")
    return grading


def agent_note(suite: LoadedSuite) -> str:
    if not (cases := without_tools(suite)):
        has = {"system prompt, ": suite.agent.system, "tools, ": offers_tools(suite)}
        lacking = "".join(part for part, given in has.items() if not given)
        parts = lacking.removesuffix(", ") + " and sampling" if lacking else "sampling"
        return f"Put production's {parts} under spec.agent in suite.yaml."
    names = sorted({call.name for case in cases for call in case.expected.tool_calls or ()})
    return (
        f"No tools are offered, yet the cases expect calls to {listed(names)}, which a server never"
        " makes unasked. Before you apply the suite, put production's tool schemas in"
        " spec.agent.tools in suite.yaml, with its system prompt and sampling."
    )


def _of_answers(cases: list[Case]) -> Grading:
    asked = [case for case in cases if case.expected.output is not None and not _has_own(case)]
    outputs = (case.expected.output for case in asked)
    texts = [output.strip() if isinstance(output, str) else "" for output in outputs]
    if not asked:
        return Grading()
    if all(map(_WORKED_SUM.search, texts)):
        return Grading([{"type": "numeric"}], ["Answers are compared by their last number."])
    if all(map(_STRUCTURED.fullmatch, texts)) and all(map(_suits_json, asked)):
        return Grading([{"type": "jsonMatch"}], ["Answers are compared as JSON."])
    labels = {(label_of(text) or "?").upper() for text in texts}
    if labels <= _OPTIONS and len(labels) > 1:
        return Grading([{"type": "choice"}], ["Answers are compared by the option they choose."])
    uses = Counter(texts)
    free = [
        case.id
        for case, text in zip(asked, texts, strict=True)
        if uses[text] < _LABEL_USES and _SENTENCE.search(text)
    ]
    which = f"{counted(len(free), 'case')} ({listed(free)})"
    if len(free) > _TOLERATED_SHARE * len(asked):
        note = (
            f"The expected answer is free text in {which}, which no model repeats word for word."
            " The suite is refused until you choose how to grade it in suite.yaml: with a judge"
            " (docs/judge.md), or with contains, once each answer is cut to its key phrase."
        )
        return Grading(notes=[note], to_do=_JUDGE)
    notes = ["Answers are compared exactly. If the model may say more, use contains."]
    if free:
        notes.append(f"The expected answer is free text in {which}, where exact will give 0.")
    return Grading([{"type": "exact"}], notes)


def _has_own(case: Case) -> bool:
    return any("output" in build(spec).checks() for spec in case.graders)


def _suits_json(case: Case) -> bool:
    return JsonMatch().applies_to(case)
