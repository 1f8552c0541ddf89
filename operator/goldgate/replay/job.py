"""The Ray job: `python -m goldgate.replay.job`.

It starts with a URL and a single-use token, and holds no cluster or database credentials.
"""

import asyncio
import os
import sys
import traceback
from contextlib import AsyncExitStack, suppress
from functools import partial

from goldgate.api.models import Side
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay import bounds
from goldgate.replay.actors import ActorPool, job_worker
from goldgate.replay.dispatch import dispatch
from goldgate.replay.engines.opening import check_access
from goldgate.replay.preflight import resolve_models, sides
from goldgate.replay.protocol import (
    TOKEN_VARIABLE,
    URL_VARIABLE,
    JobFailure,
    Plan,
    WorkRequest,
    WorkResponse,
)
from goldgate.replay.run_client import RunClient, RunOver
from goldgate.replay.worker import redact
from goldgate_scorers.errors import InputError
from goldgate_scorers.withholding import Withholder


async def replay(client: RunClient, plan: Plan) -> None:
    bounds.limit_to(plan.bounds)
    engine = plan.replay.engine
    credentials = plan.with_ambient(os.environ)
    wanted = (Side.BASELINE, Side.SERVING) if plan.needs_baseline else ()
    models = await resolve_models(plan.models, engine, credentials, wanted)
    await client.resolved(models)
    by_side = sides(models, wanted)
    await check_access(engine, by_side, credentials)
    async with AsyncExitStack() as stack:
        pool = ActorPool(plan, by_side)
        stack.push_async_callback(pool.close)
        grader = job_worker(plan, by_side)
        stack.push_async_callback(grader.aclose)
        workers = [partial(pool.run, index) for index in range(plan.replay.workers)]

        async def exchange(request: WorkRequest) -> WorkResponse:
            response = await client.exchange(request)
            if response.needs_runtime:
                await client.runs_on(await pool.runtime())
            return response

        await dispatch(exchange, workers, grader.run, engine.concurrency)


def as_failure(error: Exception, plan: Plan) -> JobFailure:
    if isinstance(error, Problem):
        reason, message = error.reason, error.message
    elif isinstance(error, InputError):
        reason, message = Reason.INVALID_INPUT, str(error)
    else:
        reason, message = Reason.JOB_FAILED, f"{error!r}: the Ray job's log has the traceback"
    return JobFailure(reason=reason, message=redact(message, plan.credentials)[:4000])


async def main() -> int:
    client = RunClient(os.environ[URL_VARIABLE], os.environ[TOKEN_VARIABLE])
    try:
        plan = await client.start()
        try:
            await replay(client, plan)
        except RunOver:
            raise
        except Exception as error:
            withhold = Withholder.of(plan.suite.cases)
            print(withhold(redact(traceback.format_exc(), plan.credentials)), file=sys.stderr)
            with suppress(RunOver):
                await client.failed(as_failure(error, plan))
            return 1
    except RunOver:
        print("The run is over.")
    finally:
        await client.close()
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
