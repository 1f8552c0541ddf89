"""Graders that compare the agent's tool calls with the expected ones."""

import json
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from goldgate_scorers.cases import Case, ExpectedCall
from goldgate_scorers.graders.base import Grader, Judgement
from goldgate_scorers.grades import Failure, Level
from goldgate_scorers.matching import (
    Matcher,
    Strings,
    check_matchers,
    first_out_of_order,
    maximum_matching,
)
from goldgate_scorers.trial import Call, Trial

Fits = Callable[[ExpectedCall, Call], bool]
Pairs = dict[int, int]
"""For the position of an expected call, that of the call made."""


def evident_pairings(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits
) -> Iterator[Pairs]:
    """Each meets every expectation. That there is none proves nothing."""
    for start in (_equal(wanted, made, fits), {}):
        if len(pairs := _rest_in_order(wanted, made, fits, start)) == len(wanted):
            yield pairs


def options_for(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], matcher: Matcher, fits: Fits
) -> list[list[int]]:
    """For each expected call, the calls that fit. Only those with its rarest value are tried."""
    having = defaultdict[tuple[object, ...], list[int]](list)
    unrecorded = defaultdict[str, list[int]](list)
    for index, call in enumerate(made):
        if call.text is None:
            unrecorded[call.name].append(index)
            continue
        for leaf in ((), *matcher.leaves(call.arguments or {}, expected=False)):
            having[call.name, *leaf].append(index)
    keys = [repr((each.name, each.arguments)) for each in wanted]
    options: dict[str, list[int]] = {}
    for key, expected in dict(zip(keys, wanted, strict=True)).items():
        leaves = ((), *matcher.leaves(expected.arguments or {}, expected=True))
        likely = min((having[expected.name, *leaf] for leaf in leaves), key=len)
        tried = sorted(likely + unrecorded[expected.name])
        options[key] = [index for index in tried if fits(expected, made[index])]
    return [options[key] for key in keys]


def _equal(wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits) -> Pairs:
    alike = defaultdict[tuple[str, str], deque[int]](deque)
    for index, call in enumerate(made):
        alike[_key(call.name, None if call.text is None else call.arguments)].append(index)
    pairs = {}
    for row, expected in enumerate(wanted):
        same = alike[_key(expected.name, expected.arguments)]
        if same and fits(expected, made[same[0]]):
            pairs[row] = same.popleft()
    return pairs


def _rest_in_order(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits, start: Pairs
) -> Pairs:
    rows = deque(row for row in range(len(wanted)) if row not in start)
    pairs, used = dict(start), set(start.values())
    for index, call in enumerate(made):
        if rows and index not in used and fits(wanted[rows[0]], call):
            pairs[rows.popleft()] = index
    return pairs


def _key(name: str, arguments: object) -> tuple[str, str]:
    """Only a hint, so arguments that have no JSON need none."""
    try:
        return name, json.dumps(arguments, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return name, ""


class CallGrader(Grader):
    level = Level.PROCESS

    strings: Strings = "exact"
    """`loose` compares strings without case, spaces or `,./-_*^`, as BFCL does."""
    extra_arguments: bool = False
    """Allow arguments that are not listed. A null one always counts as absent."""
    ignore_tools: list[str] = []
    """Tools whose calls do not count."""
    ignore_failed: bool = False
    """A call that the tool refused does not count."""

    def checks(self) -> set[str]:
        return {"toolCalls"}

    @abstractmethod
    def compare(self, trial: Trial, wanted: list[ExpectedCall], made: list[Call]) -> Judgement: ...

    def applies_to(self, case: Case) -> bool:
        for call in case.expected.tool_calls or ():
            check_matchers(call.arguments)
        return case.expected.tool_calls is not None

    def grade(self, trial: Trial) -> Judgement:
        trial.need_calls()
        wanted = [
            c for c in trial.case.expected.tool_calls or () if c.name not in self.ignore_tools
        ]
        if trial.case.expected.tool_calls == [] and (stray := self._stray(trial)):
            return self.blame(trial, [], stray)
        worked = [call for call in trial.calls if not call.failed]
        judgements = []
        for reading in [worked] if self.ignore_failed else trial.call_readings:
            made = [call for call in reading if call.name not in self.ignore_tools]
            judgements.append(self.compare(trial, wanted, made))
            if judgements[-1].score == 1:
                break
        return max(judgements, key=lambda judgement: judgement.score)

    def _stray(self, trial: Trial) -> list[Call]:
        """Calls that no parser took up satisfy nothing, but nor are they the absence of a call."""
        return [
            Call(step, call.name, call.text)
            for step, reply in trial.replies.items()
            for call in reply.calls
            if call.marked and call.name not in self.ignore_tools and not self.ignore_failed
        ]

    def mismatch(self, wanted: ExpectedCall, call: Call) -> str | None:
        if wanted.arguments is None and call.text is None:
            return None
        if call.arguments is None:
            return "the arguments are not a JSON object"
        if wanted.arguments is None:
            return None
        return self._matcher().mismatch(wanted.arguments, call.arguments)

    def _matcher(self) -> Matcher:
        return Matcher(self.strings, self.extra_arguments, null_is_absent=True)

    def options(self, wanted: Sequence[ExpectedCall], made: Sequence[Call]) -> list[list[int]]:
        """For each expected call, the calls that would satisfy it."""
        return options_for(wanted, made, self._matcher(), self.satisfies)

    def satisfies(self, wanted: ExpectedCall, call: Call) -> bool:
        return call.name == wanted.name and not self.mismatch(wanted, call)

    def pair_off(
        self, wanted: list[ExpectedCall], made: list[Call]
    ) -> tuple[list[ExpectedCall], list[Call]]:
        """The expected calls that were not made, and the calls made that were not expected."""
        pairs = next(evident_pairings(wanted, made, self.satisfies), None)
        if pairs is None:
            pairs = maximum_matching(self.options(wanted, made))
        used = set(pairs.values())
        return (
            [call for index, call in enumerate(wanted) if index not in pairs],
            [call for index, call in enumerate(made) if index not in used],
        )

    def blame(self, trial: Trial, missing: list[ExpectedCall], spare: list[Call]) -> Judgement:
        """Explain the first thing that is wrong, given at least one missing or spare call."""
        first_missing = {wanted.name: wanted for wanted in reversed(missing)}
        for call in spare:
            if wanted := first_missing.get(call.name):
                cause = trial.excerpt(self.mismatch(wanted, call))
                message = f"called {trial.describe(call)}, where {cause}"
                return Judgement(0, message, call.step, Failure.WRONG_ARGUMENTS)
        if not spare:
            message = f"never called {missing[0].name}"
            if missing[0].arguments:
                message += f"({trial.excerpt(missing[0].arguments)})"
            return Judgement(0, message, trial.last_step, Failure.WRONG_TOOL)
        cause = f" instead of {missing[0].name}" if missing else ", which was not expected"
        message = f"called {trial.describe(spare[0])}{cause}"
        return Judgement(0, message, spare[0].step, Failure.WRONG_TOOL)


class ToolCalls(CallGrader):
    """1 if the calls match `expected.toolCalls`, one to one. An empty list means no call.

    Calls in one message have no order. One that failed and was made again unchanged counts once.
    """

    order: Literal["strict", "any", "subsequence", "superset"] = "strict"
    """`strict` and `subsequence` demand the order listed. `subsequence` and `superset` allow
    other calls."""

    def compare(self, trial: Trial, wanted: list[ExpectedCall], made: list[Call]) -> Judgement:
        missing, spare = self.pair_off(wanted, made)
        allows_spare = self.order in ("subsequence", "superset") and trial.case.expected.tool_calls
        if missing or (spare and not allows_spare):
            return self.blame(trial, missing, spare)
        if self.order in ("strict", "subsequence") and not self._is_evidently_in_order(
            wanted, made
        ):
            options = self.options(wanted, made)
            if (row := first_out_of_order(options, [call.step for call in made])) is not None:
                early = made[options[row][-1]]
                message = f"called {trial.describe(early)} before {wanted[row - 1].name}"
                return Judgement(0, message, early.step, Failure.WRONG_ORDER)
        return Judgement(1, "the calls are as expected")

    def _is_evidently_in_order(self, wanted: list[ExpectedCall], made: list[Call]) -> bool:
        return any(
            all(made[pairs[n - 1]].step <= made[pairs[n]].step for n in range(1, len(wanted)))
            for pairs in evident_pairings(wanted, made, self.satisfies)
        )


class ToolPrecision(CallGrader):
    """The share of the calls made that were expected."""

    def compare(self, trial: Trial, wanted: list[ExpectedCall], made: list[Call]) -> Judgement:
        missing, spare = self.pair_off(wanted, made)
        if wanted and not made:
            return self.blame(trial, missing, spare)
        if not spare:
            return Judgement(1, "every call was expected")
        return self.blame(trial, missing, spare)._replace(score=1 - len(spare) / len(made))


class ToolRecall(CallGrader):
    """The share of the expected calls that were made."""

    def compare(self, trial: Trial, wanted: list[ExpectedCall], made: list[Call]) -> Judgement:
        missing, spare = self.pair_off(wanted, made)
        if spare and not trial.case.expected.tool_calls:
            return self.blame(trial, missing, spare)
        if not missing:
            return Judgement(1, "every expected call was made")
        return self.blame(trial, missing, spare)._replace(score=1 - len(missing) / len(wanted))
