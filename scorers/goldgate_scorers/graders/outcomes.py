"""Graders of what came of a trial and what it spent, whichever way the agent took."""

from bisect import bisect
from collections import Counter
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field

from goldgate_scorers import values
from goldgate_scorers.cases import Case, StateCheck
from goldgate_scorers.errors import GraderError, InputError, NotRecorded
from goldgate_scorers.graders.base import Grader, Judgement, Proof
from goldgate_scorers.grades import Level
from goldgate_scorers.matching import Matcher, Strings, check_matchers
from goldgate_scorers.trajectory import StateReading
from goldgate_scorers.trial import Trial


class State(Grader):
    """Passes when every call of `expected.state`, made after the trial, gave its result."""

    level = Level.COMPLETION

    strings: Strings = "exact"
    """`loose` compares strings without case, spaces or `,./-_*^`."""

    def checks(self) -> set[str]:
        return {"state"}

    def question(self) -> None:
        """A measurement needs no second opinion."""

    def applies_to(self, case: Case) -> bool:
        for check in case.expected.state:
            if check.fails == (check.result is not None) or check.result == {}:
                raise InputError(f"give {check.name} either a result to match, or fails: true")
            check_matchers(check.result)
        return bool(case.expected.state)

    def grade(self, trial: Trial) -> Judgement:
        readings = {each.call.signature: each for each in trial.trajectory.state or ()}
        for check in trial.case.expected.state:
            if (reading := readings.get(check.signature)) is None:
                raise NotRecorded(f"the trace does not record what {check.name} gave at the end")
            if fault := self._fault(check, reading):
                call = f"{check.name}({trial.excerpt(check.arguments)})"
                message = f"at the end, {call} {fault}: got {trial.excerpt(reading.result, 200)}"
                return Judgement(0, message, trial.last_step)
        if trial.trajectory.stop == "maxSteps":
            # Or a model that loops would pass every case in which nothing is to change.
            return Judgement(0, "the agent never finished: it ran into maxSteps", trial.last_step)
        return Judgement(1, "the end state is as expected")

    def _fault(self, check: StateCheck, reading: StateReading) -> str | None:
        if check.fails != reading.failed:
            return "failed" if reading.failed else "should have failed"
        if check.fails:
            return None
        matcher = Matcher(self.strings, extra_keys=True)
        readings: list[Any] = [reading.result]
        if not reading.result:
            # From a tool with no return type, an empty list and None both come as no content.
            readings += [[], None]
        with suppress(ValueError):
            parsed = values.parse(reading.result)
            # As text, {"refunded": false} would contain "refunded", and [412] would contain 41.
            is_data = isinstance(parsed, dict | list) and not isinstance(check.result, str)
            readings = [parsed] if is_data else [*readings, parsed]
        misses = [matcher.mismatch(check.result, each) for each in readings]
        return f"differs, as {misses[-1]}" if all(misses) else None


class Reported(Grader):
    """A score that the team's own agent gave with its answer, such as its environment's reward.

    One that is missing or outside 0 to 1 loses the trial. Nonsense is taken to score 0, and the
    check of the live server leaves this grader out.
    """

    score: str = Field(default="reward", min_length=1, max_length=256)
    """Its name in the agent's `scores`."""
    counts_as: Literal["completion", "process", "component"] = Field("completion", alias="level")
    """Where the score counts."""

    @property
    def level(self) -> Level:  # type: ignore[override]
        return Level(self.counts_as)

    def proof(self, case: Case) -> Proof:
        return Proof.RIGHT_ANSWER

    def question(self) -> None:
        """Its rule is not goldgate's to state."""

    def grade(self, trial: Trial) -> Judgement:
        score = (trial.trajectory.scores or {}).get(self.score)
        if score is None:
            raise NotRecorded(f"the agent reported no number named {self.score} in its scores")
        if not 0 <= score <= 1:
            raise GraderError(f"the agent's {self.score} is not from 0 to 1", quoting=f"{score:g}")
        return Judgement(score, f"the agent reported {self.score} {score:g}")


class StepEfficiency(Grader):
    """The calls needed, over the calls made, and at most 1."""

    level = Level.PROCESS

    calls: int | None = Field(default=None, ge=0)
    """How many are needed. Unset: as many as are expected."""

    def applies_to(self, case: Case) -> bool:
        return self.calls is not None or case.expected.tool_calls is not None

    def grade(self, trial: Trial) -> Judgement:
        trial.need_calls()
        needed = len(trial.case.expected.tool_calls or ()) if self.calls is None else self.calls
        made = trial.settled_calls
        message = f"made {len(made)} calls where {needed} would do"
        if len(made) <= needed:
            return Judgement(1, message)
        return Judgement(needed / len(made), message, made[needed].step)


class MaxRetries(Grader):
    """1 unless a call is retried more often than `expected.maxRetries`.

    A retry repeats a call of the same turn, or calls a tool again after it failed.
    """

    level = Level.PROCESS

    limit: int | None = Field(default=None, ge=0)
    """For cases that set none."""

    def checks(self) -> set[str]:
        return {"maxRetries"}

    def applies_to(self, case: Case) -> bool:
        return self.limit is not None or case.expected.max_retries is not None

    def grade(self, trial: Trial) -> Judgement:
        limit = trial.case.expected.max_retries
        if limit is None:
            # The suite's limit must not make a case's scripted failures impossible to get past.
            scripted = sum(result.error is not None for result in trial.case.tool_results)
            limit = max(self.limit or 0, scripted)
        trial.need_calls()
        if max(Counter(call.name for call in trial.calls).values(), default=0) > limit + 1:
            trial.need_arguments()
        turn_starts = [step for step, message in trial.steps if message.role == "user"]
        retries: dict[object, int] = {}
        last_failure: dict[object, tuple[int, int]] = {}
        for call in trial.calls:
            turn = bisect(turn_starts, call.step)
            count = retries.get((turn, call.signature), -1) + 1
            failed_at, count_then = last_failure.get((turn, call.name), (call.step, 0))
            if failed_at < call.step:
                count = max(count, count_then + 1)
                del last_failure[turn, call.name]
            if count > limit:
                message = (
                    f"called {trial.describe(call)} as retry {count}, over the limit of {limit}"
                )
                return Judgement(0, message, call.step)
            retries[turn, call.signature] = count
            if call.failed:
                last_failure[turn, call.name] = call.step, count
        return Judgement(1, f"retries are within the limit of {limit}")


class Latency(Grader):
    """1 if the trial kept within a time. Its trials are never reused."""

    level = Level.PROCESS

    max_seconds: float = Field(gt=0)
    """The budget."""

    def question(self) -> None:
        """A measurement needs no second opinion."""

    def grade(self, trial: Trial) -> Judgement:
        seconds = trial.trajectory.seconds
        if seconds is None:
            raise NotRecorded("the trace does not record its duration")
        message = f"took {seconds:.3g} s of a budget of {self.max_seconds:g} s"
        return Judgement(float(seconds <= self.max_seconds), message, trial.last_step)


class Tokens(Grader):
    """1 if the trial kept within a number of tokens."""

    level = Level.PROCESS

    max_tokens: int = Field(gt=0)
    """The budget."""
    count: Literal["total", "input", "output"] = "total"
    """Which tokens count."""

    def question(self) -> None:
        """A measurement needs no second opinion."""

    def grade(self, trial: Trial) -> Judgement:
        read, written = trial.trajectory.input_tokens, trial.trajectory.output_tokens
        total = None if read is None or written is None else read + written
        used = {"total": total, "input": read, "output": written}[self.count]
        if used is None:
            raise NotRecorded("the trace does not record its token counts")
        message = f"used {used} tokens ({self.count}) of a budget of {self.max_tokens}"
        return Judgement(float(used <= self.max_tokens), message, trial.last_step)
