"""The job's side of the run API."""

import asyncio
import io
import secrets
import time

import httpx

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.protocol import (
    PLAN_END,
    JobFailure,
    Models,
    Plan,
    Runtime,
    TokenTrade,
    WorkRequest,
    WorkResponse,
)
from goldgate_scorers.cases import Case
from goldgate_scorers.model import Model
from goldgate_scorers.retries import Retries, doubling, is_transient

# Long enough for the operator's pod to be replaced.
_PATIENCE_SECONDS = 600
_WAITS = doubling(_PATIENCE_SECONDS, first=0.05, longest=2)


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
        await self._post("token", trade)
        self._token = trade.token
        lines = io.BytesIO(await self._post("plan"))
        plan = Plan.model_validate_json(lines.readline())
        cases = [Case.model_validate_json(line) for line in iter(lines.readline, PLAN_END)]
        return plan.model_copy(update={"suite": plan.suite.model_copy(update={"cases": cases})})

    async def resolved(self, models: Models) -> None:
        await self._post("models", models)

    async def runs_on(self, runtime: Runtime) -> None:
        await self._post("runtime", runtime)

    async def exchange(self, request: WorkRequest) -> WorkResponse:
        return WorkResponse.model_validate_json(await self._post("trials", request))

    async def failed(self, failure: JobFailure) -> None:
        await self._post("failure", failure)

    async def _post(self, path: str, body: Model | None = None) -> bytes:
        content = body.model_dump_json() if body else None
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        deadline = time.monotonic() + _PATIENCE_SECONDS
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
