"""A model in the part of the user."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import groupby

from goldgate.api.meta import digest_of
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import USER_BRIEF, USER_IS_DONE, USER_KEY, Sampling, SimulatedUser
from goldgate.replay.agent import ChatRequest, Complete, TrialLost
from goldgate.replay.engines.endpoint import Endpoint
from goldgate.replay.engines.server import connect
from goldgate_scorers.cases import UserGoal
from goldgate_scorers.client import ApiKey
from goldgate_scorers.replies import split_reasoning
from goldgate_scorers.trajectory import Message, Stop

_OPENING = "(The assistant is waiting for your message.)"
_SILENCE = "(The assistant says nothing.)"
_WHO = "the simulated user"


@dataclass(frozen=True)
class Simulator:
    spec: SimulatedUser
    complete: Complete

    def play(self, part: UserGoal, seed: int) -> "_Player":
        return _Player(self, part, seed)


class _Player:
    def __init__(self, simulator: Simulator, part: UserGoal, seed: int) -> None:
        self._simulator, self._part, self._seed = simulator, part, seed
        self._turns = 1
        self._has_left = False
        self.seconds = 0.0

    async def reply(self, conversation: Sequence[Message]) -> Message | Stop:
        if self._has_left:
            return "answered"
        started = time.perf_counter()
        said = await self._ask(conversation)
        self.seconds += time.perf_counter() - started
        # "Yes, go ahead" often comes with the sign, and the agent must get to act on it.
        words, sign, _ = said.partition(USER_IS_DONE)
        self._has_left = bool(sign)
        if self._has_left and not any(map(str.isalnum, words)):
            return "answered"
        if self._turns == self._part.max_turns:
            return "answered" if self._has_left else "maxTurns"
        self._turns += 1
        return Message(
            role="user", content=words.strip(), simulated=True, leaving=bool(sign) or None
        )

    async def _ask(self, conversation: Sequence[Message]) -> str:
        spec = self._simulator.spec
        brief = USER_BRIEF.format(goal=self._part.goal)
        system = Message(role="system", content=f"{brief}\n\n{spec.instructions or ''}".strip())
        request = ChatRequest(
            _WHO,
            [system, *as_the_user_sees(conversation)],
            tools=(),
            sampling=Sampling(temperature=spec.temperature, max_tokens=spec.max_tokens),
            # From the trial's seed alone, and not the numbers that the model itself draws.
            seed=int(digest_of([_WHO, self._seed, self._turns])[:7], 16),
            expects_calls=False,
        )
        # Nothing here may pass for the model's: not a full context, and not a retry.
        try:
            reply = await self._simulator.complete(request)
        except TrialLost as lost:
            raise TrialLost(f"{_WHO}: {lost.public}", quoting=lost.quoting) from None
        except Problem as problem:
            raise TrialLost(f"{_WHO}: {problem}") from None
        if reply.fault:
            raise TrialLost(f"{_WHO}: {reply.fault}")
        if reply.truncated:
            raise TrialLost(f"{_WHO} ran into agent.user.maxTokens")
        if not (said := split_reasoning(reply.content or "")[0].strip()):
            raise TrialLost(f"{_WHO} said nothing")
        return said


def as_the_user_sees(conversation: Sequence[Message]) -> list[Message]:
    """Words alone, with the roles swapped and in the strict turns that some templates need."""
    spoken = (each for each in conversation if each.role in ("user", "assistant"))
    seen = []
    for role, turn in groupby(spoken, key=lambda message: message.role):
        texts = [each.content or "" for each in turn]
        if role == "user":
            seen.append(Message(role="assistant", content="\n\n".join(texts)))
        else:
            words = filter(None, (split_reasoning(text)[0].strip() for text in texts))
            seen.append(Message(role="user", content="\n\n".join(words) or _SILENCE))
    return seen if seen[0].role == "user" else [Message(role="user", content=_OPENING), *seen]


@asynccontextmanager
async def open_simulator(
    spec: SimulatedUser, engine: EngineSpec, keys: Mapping[str, str]
) -> AsyncIterator[Simulator]:
    server = EngineSpec(
        type="endpoint",
        url=spec.url,
        concurrency=engine.concurrency,
        timeout_seconds=spec.timeout_seconds,
        retries=spec.retries,
    )
    key = ApiKey.find(keys, USER_KEY, spec.url, engine.url if engine.type == "endpoint" else None)
    async with AsyncExitStack() as stack:
        try:
            opened = await stack.enter_async_context(connect(server, key))
            endpoint = Endpoint(opened, {_WHO: spec.model}, spec.extra_body)
            await endpoint.check_models()
        except Problem as problem:
            raise Problem(problem.reason, f"{_WHO}: {problem.message}") from None
        yield Simulator(spec, endpoint.complete)
