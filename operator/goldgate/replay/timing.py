"""Times two sides' servers in turns, while nothing else of the run is sent to them."""

import asyncio
from collections.abc import Sequence
from statistics import fmean

from goldgate.api.models import Side
from goldgate.api.suite import Agent
from goldgate.gate.evidence import Turn
from goldgate.gate.latency import MOST_TURNS, is_settled
from goldgate.replay.agent import Engine, TrialLost
from goldgate_scorers.cases import Case
from goldgate_scorers.metering import metered
from goldgate_scorers.trajectory import Trajectory

REQUESTS_AT_ONCE = 8
_MOST_SPOILT_TURNS = 6


async def time_in_turns(
    engine: Engine, rival: Side, cases: Sequence[Case], agent: Agent, *, at_once: int, limit: float
) -> list[Turn]:
    """Only each case's first reply is asked for, and no tool is called."""
    cases = [
        c.model_copy(update={"one_reply": True, "follow_ups": [], "user": None}) for c in cases
    ]

    async def block(side: Side, number: int, agent: Agent) -> list[Trajectory] | None:
        places = range(number * at_once, (number + 1) * at_once)
        runs = (engine.replay(side, cases[n % len(cases)], agent, seed=n) for n in places)
        with metered() as calls:
            ended = await asyncio.gather(*runs, return_exceptions=True)
        for each in ended:
            if isinstance(each, BaseException) and not isinstance(each, TrialLost):
                raise each
        whole = [each for each in ended if isinstance(each, Trajectory)]
        # A wait before a request is repeated is no time of the model's.
        has_waited = number > 0 and calls["model"] > at_once
        return None if has_waited or len(whole) < at_once else whole

    # The first turn only warms the servers up, and shows whether both can stream.
    sides, streaming = (rival, Side.CANDIDATE), agent.model_copy(update={"stream": True})
    if all([await block(side, 0, streaming) for side in sides]):
        agent = streaming
    turns: list[Turn] = []
    for number in range(1, MOST_TURNS + _MOST_SPOILT_TURNS + 1):
        order = sides if len(turns) % 2 else sides[::-1]
        blocks = {side: await block(side, number, agent) for side in order}
        if (before := blocks[rival]) and (after := blocks[Side.CANDIDATE]):
            turns.append(
                Turn(_means(before, after, "seconds"), _means(before, after, "first_seconds"))
            )
        is_spoilt = number - len(turns) > _MOST_SPOILT_TURNS
        if is_spoilt or len(turns) == MOST_TURNS or is_settled(turns, limit):
            break
    return turns


def _means(
    before: Sequence[Trajectory], after: Sequence[Trajectory], field: str
) -> tuple[float, float] | None:
    rival, own = ([getattr(each, field) for each in side] for side in (before, after))
    return None if None in rival + own else (fmean(rival), fmean(own))
