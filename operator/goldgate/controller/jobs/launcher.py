"""Starts and stops the jobs of runs, each on the Ray that its profile names."""

import asyncio
import logging
import os
import secrets
from datetime import UTC, datetime

from goldgate.api.meta import API_VERSION
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.jobs.backend import JobBackend, JobRequest, JobState
from goldgate.controller.jobs.kuberay import KubeRayJobs
from goldgate.controller.jobs.local_ray import EmbeddedRay
from goldgate.controller.jobs.ray_api import RayJobs
from goldgate.controller.servers.run_api import token_hash
from goldgate.controller.settings import Profile, Settings
from goldgate.kube.client import ROLLOUT, ApiError, Kube, token_secret
from goldgate.release.runs import Run
from goldgate.replay.protocol import TOKEN_VARIABLE, URL_VARIABLE
from goldgate.store.database import full_problem
from goldgate.store.store import Store

log = logging.getLogger(__name__)

# A job that has delivered its verdict shuts its engines down by itself.
_GRACE_SECONDS = 10


class JobLauncher:
    def __init__(self, kube: Kube, store: Store, settings: Settings, own_url: str) -> None:
        self._kube = kube
        self._store = store
        self._profiles = settings.profiles
        self._own_url = own_url.rstrip("/")
        self._embedded = EmbeddedRay()
        self._backends: dict[str, JobBackend] = {}

    async def open(self) -> None:
        for name, profile in self._profiles.items():
            self._backends[name] = await self._backend(profile)

    async def _backend(self, profile: Profile) -> JobBackend:
        if profile.kube_ray:
            return KubeRayJobs(self._kube, profile.kube_ray)
        if profile.address:
            return RayJobs(profile.address, await self._token(profile))
        return self._embedded

    async def _token(self, profile: Profile) -> str | None:
        if not profile.token_secret:
            return os.environ.get(profile.token_env)
        try:
            return (await token_secret(self._kube, profile.token_secret)).get("token")
        except ApiError as error:
            raise Problem(
                Reason.SECRET_NOT_READABLE,
                f"cannot read or make the Secret {profile.token_secret} ({error}): check the"
                " operator's RBAC",
            ) from None

    async def close(self) -> None:
        for backend in {self._embedded, *self._backends.values()}:
            await backend.close()

    async def start(self, run: Run) -> None:
        token, profile = secrets.token_urlsafe(32), self._profiles[run.asked.replay.profile]
        await asyncio.to_thread(self._store.issue_start_token, run.id, token_hash(token))
        owner = {
            "apiVersion": API_VERSION,
            "kind": ROLLOUT.name,
            "name": run.owner.rollout,
            "uid": run.owner.uid,
        }
        request = JobRequest(
            id=run.id,
            env={URL_VARIABLE: f"{self._own_url}/runs/{run.id}/", TOKEN_VARIABLE: token},
            namespace=run.owner.namespace,
            owner=owner,
            workers=run.asked.replay.workers,
            gpus_per_worker=run.asked.replay.gpus_per_worker,
            startup_seconds=profile.startup_seconds,
            run_seconds=profile.run_seconds,
        )
        await self._backends[run.asked.replay.profile].submit(request)

    async def state(self, run: Run) -> JobState | Problem | None:
        if self._store.database.is_full:
            # Whatever the job is doing, its trials have nowhere to go.
            return full_problem()
        backend = self._backends.get(run.asked.replay.profile)
        try:
            return await backend.state(run.owner.namespace, run.id) if backend else None
        except Problem as problem:
            return problem

    async def stop_ended(self) -> None:
        """Stop ended runs' jobs. It is a task of its own, so a Ray that is down delays nothing."""
        for run in await asyncio.to_thread(self._store.ended_runs_with_jobs):
            is_recent = (datetime.now(UTC) - run.status.since).total_seconds() < _GRACE_SECONDS
            if run.status.delivered and is_recent:
                continue
            try:
                if backend := self._backends.get(run.asked.replay.profile):
                    await backend.stop(run.owner.namespace, run.id)
            except Problem as problem:
                log.warning("could not stop the job %s yet: %s", run.id, problem)
            else:
                await asyncio.to_thread(self._store.forget_job, run.id)
