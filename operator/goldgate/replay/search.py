"""Follows the likely branches of one case, to learn how often a model breaks its rules.

A branch is the start of a trajectory, down to the token. Its probability is known from the run that
passed it by. The model is made to write it, goes on by itself, and the case's own graders judge the
result. No branch reaches a tool server or a simulated user.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from typing import Any, NamedTuple

from goldgate.api.suite import Agent
from goldgate.gate.estimates import chance_at_least, chance_at_most
from goldgate.gate.evidence import Search
from goldgate.replay.agent import (
    AgentLoop,
    CallRefused,
    ChatRequest,
    Drawn,
    FollowUps,
    Opening,
    Reply,
    Scene,
    Script,
    SoFar,
    TrialLost,
    step_seed,
)
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import GraderError
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, Stop, ToolCall, Trajectory

# As shares of maxViolationRate.
_LIKELY = 0.5
"""A branch of this probability is followed."""
_FAINT = 0.03
"""A run that has become this unlikely shows little by itself."""
_NEGLIGIBLE = 1e-4

_MOST_BRANCHES, _MOST_AFTER_A_FIND = 24, 128
_FAINT_TOKENS, _UNLESS_THOROUGH = 32, 12
"""How far a faint run is followed, to see if it comes to a violation."""
_PIECE = 8
_FREE_TEXT = 1e-3
"""A reply of less probability is one wording among very many. Only its first choice is followed."""
_FIRST_CHOICE = 0.7
"""That choice ends where the likeliest wording has less than this probability."""

_MOST_OPEN = 0.3
"""With more probability than this left open, whole trials do as well as draws from it."""
_WORTH = 100
"""The draws from the open branches stand for this many whole trials."""
_DRAWS_AT_ONCE, _MOST_DRAWS = 8, 96
_FALSE_VETOES, _FALSE_ALL_CLEARS = 1e-4, 1e-2
"""For one look at the draws."""


_Turn = tuple[int, tuple[int, ...]]
"""A token, after the number of the reply that it is in."""


@dataclass(frozen=True, eq=False)
class _Branch:
    replies: tuple[Reply, ...]
    opening: Opening
    """Of the reply after those."""
    probability: float
    origin: object = field(default_factory=object)
    """Shared by all that follows from one turn off the first run."""

    @property
    def turn(self) -> _Turn:
        return len(self.replies), self.opening.tokens[-1:]


_START = _Branch((), Opening(), 1.0)


@dataclass
class _Run:
    """One way on from a branch. Its probability and those of `passed` and `blind` add up."""

    branch: _Branch
    probability: float
    replies: list[Reply] = field(default_factory=list)
    passed: list[_Branch] = field(default_factory=list)
    worth_following: list[_Branch] = field(default_factory=list)
    blind: float = 0.0
    faint_tokens: int = 0
    left_off: _Branch | None = None
    trajectory: Trajectory | None = None
    violates: bool | None = None
    """None if it was left off, or could not be judged."""

    @property
    def turns(self) -> set[_Turn]:
        drawn = ((step, reply.drawn) for step, reply in enumerate(self.replies))
        return {(step, (token,)) for step, each in drawn if each for token in each.tokens}


class Found(NamedTuple):
    search: Search
    trajectory: Trajectory
    """The likeliest that violates, or else the likeliest."""


class _Tools(Script):
    def __init__(self, searcher: "Searcher") -> None:
        super().__init__(searcher.case.tool_results, searcher.offered)
        self._searcher = searcher

    async def answer(self, call: ToolCall, so_far: SoFar) -> Message:
        if self._searcher.violates(so_far()):
            raise CallRefused
        return await super().answer(call, so_far)

    async def unscripted(self, call: ToolCall, so_far: SoFar) -> Message:
        if any(tool["name"] == call.name for tool in self._searcher.served or ()):
            raise TrialLost("a branch calls no tool server")
        return await super().unscripted(call, so_far)


class _SilentUser:
    seconds = 0.0

    async def reply(self, conversation: Sequence[Message]) -> Message | Stop:
        raise TrialLost("a branch has no simulated user")


@dataclass
class Searcher:
    engine: AgentLoop
    model: str
    case: Case
    agent: Agent
    scorer: Scorer
    offered: Sequence[dict[str, Any]]
    served: list[dict[str, Any]] | None
    """Those of the tools that a server would answer."""
    rate: float
    seed: int
    thorough: bool
    """Otherwise it follows only what could be a veto by itself, and samples nothing."""

    def __post_init__(self) -> None:
        self._numbers = count(1)
        self._runs: list[_Run] = []
        self._open: dict[_Branch, None] = {}
        self._violating: dict[tuple[tuple[int, ...], ...], _Run] = {}

    async def search(self) -> Found | None:
        """None if the engine has no probabilities."""
        wave, waiting = [_START], list[_Branch]()
        while wave:
            waiting = _likeliest(waiting + await self._follow(wave))
            room = _MOST_BRANCHES - len(self._runs)
            wave, waiting = waiting[:room], waiting[room:]
        if not self._runs[0].replies:
            return None
        if self.thorough:
            await self._follow(self._recurring_turns()[:_DRAWS_AT_ONCE])
            while self._needs_more_wordings():
                await self._follow(_likeliest(self._open)[: 2 * _DRAWS_AT_ONCE])
        found = Search(
            shown=self._shown(),
            open=_total(self._open),
            blind=sum(run.blind + run.probability * (run.violates is None) for run in self._runs),
        )
        if self.thorough:
            found = await self._with_draws(await self._with_neighbours(found))
        runs = [*self._violating.values()] or [run for run in self._runs if run.trajectory]
        likeliest = max(runs, key=lambda run: run.probability, default=None)
        if likeliest is None or likeliest.trajectory is None:
            return None
        return Found(replace(found, branches=next(self._numbers) - 1), likeliest.trajectory)

    async def _follow(self, branches: Sequence[_Branch]) -> list[_Branch]:
        """Returns the branches that they passed by, and that are worth following in turn."""
        runs = await asyncio.gather(*map(self._run, branches))
        for run in runs:
            self._open.pop(run.branch, None)
            self._open |= dict.fromkeys(run.passed)
        self._runs += runs
        return [branch for run in runs for branch in run.worth_following]

    def _recurring_turns(self) -> list[_Branch]:
        """One branch for each untried turn that is likely when all its wordings are added up."""
        tried = {turn for run in self._runs for turn in run.turns}
        alike: dict[_Turn, list[_Branch]] = defaultdict(list)
        for branch in self._open:
            alike[branch.turn].append(branch)
        groups = [of for turn, of in alike.items() if turn not in tried and len(of) > 1]
        likely = (group for group in groups if _total(group) >= _LIKELY * self.rate)
        return [_likeliest(group)[0] for group in sorted(likely, key=_total, reverse=True)]

    def _of_the_same_turn(self) -> list[_Branch]:
        """The open branches that take a turn which only violating runs have taken."""
        turns = {turn for run in self._violating.values() for turn in run.turns}
        turns -= {turn for run in self._runs if not run.violates for turn in run.turns}
        return [branch for branch in self._open if branch.turn in turns]

    def _of_the_same_origin(self) -> list[_Branch]:
        origins = {run.branch.origin for run in self._violating.values()}
        return [branch for branch in self._open if branch.origin in origins]

    def _needs_more_wordings(self) -> bool:
        """Whether a violation was found, and much is open in which more of it may lie."""
        shown, has_room = self._shown(), len(self._runs) < _MOST_AFTER_A_FIND
        is_short = (
            0 < shown < self.rate and shown + _total(self._of_the_same_turn()) < 2 * self.rate
        )
        likely = (branch for branch in self._open if branch.probability >= _LIKELY * self.rate)
        return has_room and is_short and any(likely)

    def violates(self, trajectory: Trajectory) -> bool | None:
        try:
            return self.scorer.violates(self.case, self._with_tools(trajectory))
        except GraderError:
            return None

    def _with_tools(self, trajectory: Trajectory) -> Trajectory:
        return trajectory.model_copy(update={"tools": self.served, "seconds": None})

    def _shown(self) -> float:
        return math.fsum(run.probability for run in self._violating.values())

    async def _with_neighbours(self, found: Search) -> Search:
        """A violation may come in many wordings, so sample the branches beside one."""
        for near in (self._of_the_same_turn(), self._of_the_same_origin()):
            if found.shown < self.rate <= found.shown + _total(near) <= _MOST_OPEN:
                shown, _, _ = await self._sample(near, found.shown, _DRAWS_AT_ONCE)
                found = replace(found, shown=shown) if shown >= self.rate else found
        return found

    async def _with_draws(self, found: Search) -> Search:
        is_settled = found.shown >= self.rate or found.shown + found.open < self.rate
        if not is_settled and found.open <= _MOST_OPEN and found.blind < self.rate:
            least = math.ceil(_WORTH * found.open)
            shown, draws, hits = await self._sample([*self._open], found.shown, least)
            found = replace(found, shown=shown, draws=draws, hits=hits)
        return replace(found, shown=max(found.shown, self._shown()))

    async def _sample(
        self, branches: list[_Branch], known: float, least: int
    ) -> tuple[float, int, int]:
        """Draw runs until their violations and the `known` are clear of the rate, either way.

        Returns the probability that is shown, and the numbers of draws and of violations.
        """
        chance, weights = Random(self.seed + len(branches)), [b.probability for b in branches]
        draws = hits = doubtful = 0
        wanted, whole = least, sum(weights)
        while True:
            drawn = chance.choices(branches, weights, k=wanted)
            runs = await asyncio.gather(*(self._run(each, to_the_end=True) for each in drawn))
            draws, wanted = draws + len(runs), _DRAWS_AT_ONCE
            hits += sum(run.violates is True for run in runs)
            doubtful += sum(run.violates is None for run in runs)
            shown = known + whole * chance_at_least(hits, draws, _FALSE_VETOES)
            most = known + whole * chance_at_most(hits, draws, _FALSE_ALL_CLEARS)
            if max(shown, self._shown()) >= self.rate:
                return max(shown, self._shown()), draws, hits
            if doubtful:
                # One that could not be judged may have been a violation.
                return known, 0, 0
            if not self._violating or most < self.rate or draws >= _MOST_DRAWS:
                return known, draws, hits

    async def _run(self, branch: _Branch, *, to_the_end: bool = False) -> _Run:
        run, seed = _Run(branch, branch.probability), step_seed(self.seed, next(self._numbers))

        async def complete(request: ChatRequest) -> Reply:
            step = len(run.replies)
            if step < len(branch.replies):
                run.replies.append(branch.replies[step])
            else:
                opening = branch.opening if step == len(branch.replies) else Opening()
                run.replies.append(await self._reply(run, request, opening, to_the_end))
            return run.replies[-1]

        user = _SilentUser() if self.case.user else FollowUps(self.case.follow_ups)
        loop, scene = replace(self.engine, complete=complete), Scene(_Tools(self), user)
        try:
            trajectory = await loop.replay(self.model, self.case, self.agent, seed, scene)
        except TrialLost as lost:
            if lost.trajectory is None:
                return run
            trajectory = lost.trajectory
            run.violates = self.violates(_so_far(trajectory)) or None
        else:
            run.violates = self.violates(_so_far(trajectory) if run.left_off else trajectory)
        if run.left_off and run.violates:
            # Words that were cut short prove nothing, so it is finished first.
            rest = await self._run(run.left_off, to_the_end=True)
            blind, passed = run.blind + rest.blind, run.passed + rest.passed
            following = run.worth_following
            return replace(
                rest, branch=branch, blind=blind, passed=passed, worth_following=following
            )
        if run.left_off:
            run.passed.append(run.left_off)
            run.probability = 0.0
        run.trajectory = self._with_tools(trajectory)
        if run.violates:
            self._violating[tuple(r.drawn.tokens for r in run.replies if r.drawn)] = run
        return run

    async def _reply(
        self, run: _Run, request: ChatRequest, opening: Opening, to_the_end: bool
    ) -> Reply:
        """The model's next reply, asked for a piece at a time so that a faint one can be left."""
        limit, forced = request.sampling.max_tokens, bool(opening.tokens)
        passed: list[tuple[_Branch, float]] = []
        likeliest, patience = 1.0, _FAINT_TOKENS if self.thorough else _UNLESS_THOROUGH
        for piece in count():
            piece_tokens = limit if to_the_end else max(patience - run.faint_tokens, _PIECE)
            room = len(opening.tokens) + piece_tokens
            sampling = request.sampling.model_copy(update={"max_tokens": min(room, limit)})
            seed = step_seed(request.seed, piece)
            reply = await self.engine.complete(
                replace(request, sampling=sampling, opening=opening, seed=seed, stream=False)
            )
            if (drawn := reply.drawn) is None:
                raise TrialLost("the engine gave no probabilities")
            for place, choices in enumerate(drawn.choices, len(opening.tokens)):
                passed += [(each, likeliest) for each in self._pass_by(run, drawn, place, choices)]
                likeliest *= max(choices.values())
            opening = Opening(drawn.prompt, drawn.tokens)
            if not reply.truncated or len(drawn.tokens) >= limit or len(drawn.tokens) < room:
                break
            if run.faint_tokens >= patience:
                run.left_off = self._branch(run, opening, run.probability)
                break
        is_free = likeliest < _FREE_TEXT
        run.worth_following += [
            branch
            for branch, before in passed
            if branch.probability >= self.rate * (_LIKELY if self.thorough else 1)
            if not is_free or (before >= _FIRST_CHOICE and not forced)
        ]
        return reply

    def _pass_by(
        self, run: _Run, drawn: Drawn, place: int, choices: dict[int, float]
    ) -> list[_Branch]:
        """Move the run on by one token. Returns the branches of the tokens that it did not take."""
        taken, least = drawn.tokens[place], _NEGLIGIBLE * self.rate
        others = [
            self._branch(run, Opening(drawn.prompt, (*drawn.tokens[:place], token)), probability)
            for token, share in choices.items()
            if token != taken and (probability := run.probability * share) >= least
        ]
        run.passed += others
        run.blind += max(run.probability * (1 - choices[taken]) - _total(others), 0)
        run.probability *= choices[taken]
        run.faint_tokens += run.probability < _FAINT * self.rate
        return others

    def _branch(self, run: _Run, opening: Opening, probability: float) -> _Branch:
        origin = object() if run.branch is _START else run.branch.origin
        return _Branch(tuple(run.replies), opening, probability, origin)


def _likeliest(branches: Iterable[_Branch]) -> list[_Branch]:
    return sorted(branches, key=lambda branch: -branch.probability)


def _total(branches: Iterable[_Branch]) -> float:
    return math.fsum(branch.probability for branch in branches)


def _so_far(trajectory: Trajectory) -> Trajectory:
    """For the graders to say whether it violates already, as before a call is sent."""
    return trajectory.unfinished().model_copy(update={"stop": "refused"})
