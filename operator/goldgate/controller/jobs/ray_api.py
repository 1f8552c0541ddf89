"""Jobs on a Ray cluster that exists, through its Jobs API. The operator never imports ray."""

from typing import Any

import httpx

from goldgate.api.reasons import Problem, Reason
from goldgate.controller.jobs.backend import ENTRYPOINT, JobPhase, JobRequest, JobState, summarize


class RayJobs:
    def __init__(
        self, address: str, token: str | None = None, *, entrypoint: str = ENTRYPOINT
    ) -> None:
        self._address = address.rstrip("/")
        self._entrypoint = entrypoint
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=httpx.Timeout(30, connect=5),
            # Loopback never goes through the environment's proxy.
            mounts={"all://127.0.0.1": None, "all://localhost": None},
        )

    async def submit(self, request: JobRequest) -> None:
        job = {
            "submission_id": request.id,
            "entrypoint": self._entrypoint,
            "runtime_env": {"env_vars": dict(request.env)},
            "metadata": {"rollout": f"{request.namespace}/{request.owner.get('name', '')}"},
        }
        response = await self._call("POST", "", job)
        # A duplicate id is a 500 like any other, so only a second look can tell.
        if not response.is_success and await self.state(request.namespace, request.id) is None:
            raise self._refusal(response)

    async def state(self, namespace: str, id: str) -> JobState | None:
        response = await self._call("GET", id)
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        try:
            job = response.json()
            return JobState(JobPhase[job["status"]], summarize(job.get("message") or ""))
        except (ValueError, KeyError, TypeError):
            raise self._refusal(response) from None

    async def stop(self, namespace: str, id: str) -> None:
        """The job stays on Ray's list, for the sake of its log."""
        response = await self._call("POST", f"{id}/stop")
        if not response.is_success and response.status_code != httpx.codes.NOT_FOUND:
            raise self._refusal(response)

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(self, method: str, path: str, body: Any = None) -> httpx.Response:
        try:
            url = f"{self._address}/api/jobs/{path}"
            response = await self._http.request(method, url, json=body)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise Problem(
                Reason.RAY_UNAVAILABLE,
                f"cannot reach Ray at {self._address} ({str(error) or type(error).__name__}); "
                "check that its head is up and that this is its dashboard, such as "
                "http://ray-head:8265",
            ) from error
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            sent = "refused the token" if "Authorization" in self._http.headers else "wants a token"
            raise Problem(
                Reason.RAY_UNAUTHORIZED,
                f"Ray at {self._address} {sent}; give the operator the cluster's RAY_AUTH_TOKEN",
            )
        return response

    def _refusal(self, response: httpx.Response) -> Problem:
        return Problem(
            Reason.RAY_UNAVAILABLE,
            f"Ray at {self._address} answered {response.status_code}: {summarize(response.text)}; "
            "check that this is the dashboard of a healthy Ray head",
        )
