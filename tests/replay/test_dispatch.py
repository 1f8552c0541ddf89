import asyncio
from contextlib import suppress

import pytest

from goldgate.api.models import Side
from goldgate.api.reasons import Problem, Reason
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.replay.dispatch import dispatch
from goldgate.replay.protocol import Assignment, Result, WorkResponse


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def assert_ends_with_the_error(*trials):
    """Time is counted in turns of the event loop, so every machine sees the same order."""
    left = [Assignment(key=TrialKey(Side.CANDIDATE, "a", n), seed=n) for n in range(len(trials))]

    async def exchange(request):
        given, left[:] = left[:], []
        return WorkResponse(assignments=given)

    async def run(assignment):
        await trials[assignment.seed]()
        return Result(trial=ScoredTrial(assignment.key, 1.0))

    job = asyncio.create_task(dispatch(exchange, [run], run, 2, queued=30))
    await turns(100)
    assert job.done()
    assert job.exception().reason is Reason.WRONG_MODEL_ANSWERED


async def fail():
    await turns(10)
    raise Problem(Reason.WRONG_MODEL_ANSWERED, "the baseline answered")


@pytest.mark.parametrize("after", range(20))
async def test_an_error_ends_the_job_whenever_another_trial_comes_in(after):
    await assert_ends_with_the_error(fail, lambda: turns(after))


async def test_an_error_ends_the_job_though_a_library_swallows_the_cancellation():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    await assert_ends_with_the_error(fail, stubborn)
