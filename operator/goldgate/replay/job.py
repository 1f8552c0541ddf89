"""The Ray job: `python -m goldgate.replay.job`.

It starts with a URL and a single-use token, and holds no cluster or database credentials.
"""

import asyncio
import io
import os
import secrets
import sys
import time
import traceback
from contextlib import AsyncExitStack, suppress
from functools import partial

import httpx

from goldgate.api.models import Side
from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds
from goldgate.replay.actors import ActorPool, job_cap, job_worker
from goldgate.replay.dispatch import dispatch
from goldgate.replay.engines.opening import check_access
from goldgate.replay.preflight import resolve_models, sides
from goldgate.replay.protocol import (
    PLAN_END,
    TOKEN_VARIABLE,
    URL_VARIABLE,
    CallsAllowed,
    JobFailure,
    Plan,
    TokenTrade,
    WorkRequest,
    WorkResponse,
)
from goldgate.replay.worker import redact
from goldgate_scorers.cases import Case
from goldgate_scorers.client import Retries, doubling, is_transient
from goldgate_scorers.errors import InputError
from goldgate_scorers.metering import CallsSpent, capped
from goldgate_scorers.model import Model
from goldgate_scorers.withholding import Withholder

# Long enough for the operator's pod to be replaced.
_RETRY_SECONDS = 600
_WAITS = doubling(_RETRY_SECONDS, first=0.05, longest=2)


class RunOver(Exception):
    """The token no longer works: the run was decided, superseded or deleted."""


class RunClient:
    def __init__(self, url: str, start_token: str) -> None:
        # The operator is inside the cluster: no proxy should see the tokens.
        self._http = httpx.AsyncClient(
            base_url=url, timeout=60, mounts={"all://": httpx.AsyncHTTPTransport()}
        )
        self._token = start_token

    async def close(self) -> None:
        await self._http.aclose()

    async def start(self) -> Plan:
        trade = TokenTrade(token=secrets.token_urlsafe(32))
        await self.post("token", trade)
        self._token = trade.token
        lines = io.BytesIO(await self.post("plan"))
        plan = Plan.model_validate_json(lines.readline())
        cases = [Case.model_validate_json(line) for line in iter(lines.readline, PLAN_END)]
        return plan.model_copy(update={"suite": plan.suite.model_copy(update={"cases": cases})})

    async def ask_for_calls(self) -> int:
        return CallsAllowed.model_validate_json(await self.post("calls")).calls

    async def post(self, path: str, body: Model | None = None) -> bytes:
        content = body.model_dump_json() if body else None
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        deadline = time.monotonic() + _RETRY_SECONDS
        retries = Retries(_WAITS)
        while True:
            try:
                response = await self._http.post(path, content=content, headers=headers)
            except httpx.TransportError as error:
                cause, wait = repr(error), retries.next_wait()
            else:
                if response.is_success:
                    return response.content
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    raise RunOver
                cause = f"{response.status_code} {response.text[:500]}"
                if response.is_client_error and not is_transient(response.status_code):
                    raise Problem(Reason.JOB_FAILED, f"the operator refused {path}: {cause}")
                wait = retries.next_wait(response.status_code, response.headers)
            if wait is None or time.monotonic() > deadline:
                raise Problem(
                    Reason.OPERATOR_UNREACHABLE,
                    f"{self._http.base_url} does not answer ({cause}): set the operator's"
                    " --advertise-url to an address that Ray can reach",
                )
            await asyncio.sleep(wait)


async def replay(client: RunClient, plan: Plan) -> None:
    bounds.limit_to(plan.bounds)
    engine = plan.replay.engine
    credentials = plan.with_ambient(os.environ)
    wanted = (Side.BASELINE, Side.SERVING) if plan.needs_baseline else ()
    models = await resolve_models(plan.models, engine, credentials, wanted)
    await client.post("models", models)
    by_side = sides(models, wanted)
    await check_access(engine, by_side, credentials)
    async with AsyncExitStack() as stack:
        pool = ActorPool(plan, by_side, client.ask_for_calls)
        stack.push_async_callback(pool.close)
        grader = job_worker(plan, by_side)
        stack.push_async_callback(grader.aclose)
        workers = [partial(pool.run, index) for index in range(plan.replay.workers)]

        async def exchange(request: WorkRequest) -> WorkResponse:
            response = WorkResponse.model_validate_json(await client.post("trials", request))
            if response.needs_runtime:
                await client.post("runtime", await pool.runtime())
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
            with capped(job_cap(plan, client.ask_for_calls)):
                await replay(client, plan)
        except RunOver:
            raise
        except CallsSpent:
            await client.post("failure", JobFailure(reason=Reason.CALLS_EXHAUSTED, message=""))
        except Exception as error:
            withhold = Withholder.of(plan.suite.cases)
            print(withhold(redact(traceback.format_exc(), plan.credentials)), file=sys.stderr)
            with suppress(RunOver):
                await client.post("failure", as_failure(error, plan))
            return 1
    except RunOver:
        print("The run is over.")
    finally:
        await client.close()
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
