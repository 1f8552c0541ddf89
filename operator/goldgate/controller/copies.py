"""Starts the preview engine's pods, and removes any that no run needs."""

import asyncio
import math
import time

from goldgate.api.meta import POD, Json
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.settings import Settings
from goldgate.kube.client import ROLLOUT, ApiError, Kube
from goldgate.store.store import Store
from goldgate.targets.copies import COPY_LABEL, RUN_ANNOTATION

_SECONDS_BETWEEN_SEARCHES = 300


def owner_of(pod: Json) -> str | None:
    """The UID of the rollout whose copy it is."""
    owners = pod["metadata"].get("ownerReferences", [])
    return next((each["uid"] for each in owners if each["kind"] == ROLLOUT.name), None)


def _is_ours(pod: Json) -> bool:
    """A copy loses its owner if the rollout is deleted with --cascade=orphan."""
    meta = pod["metadata"]
    is_orphan = RUN_ANNOTATION in meta.get("annotations", {}) and not meta.get("ownerReferences")
    return is_orphan or owner_of(pod) is not None


class CopyKeeper:
    def __init__(self, kube: Kube, store: Store, settings: Settings) -> None:
        self._kube = kube
        self._store = store
        self._settings = settings
        self._search_due = -math.inf
        self._namespaces: set[str] = set()
        """Those that may have copies."""
        self._spare: set[str] = set()

    async def start(self, namespace: str, pod: Json) -> None:
        """Raises a Problem if the API server refuses: NoRoom, if a quota does."""
        try:
            if not await self._kube.create(POD, namespace, pod):
                raise Problem(Reason.NO_ROOM, f"there is a pod {pod['metadata']['name']} already")
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            is_full = error.status == 403 and "exceeded quota" in error.message
            reason = Reason.NO_ROOM if is_full else Reason.PREVIEW_FAILED
            raise Problem(reason, error.message) from None
        finally:
            self._namespaces.add(namespace)

    async def sweep(self) -> None:
        """It goes by the cluster and the store alone, so it also clears up after a crash."""
        is_search = time.monotonic() >= self._search_due
        asked, self._namespaces = self._namespaces, set()
        try:
            pods = [
                pod
                for scope in (self._settings.scopes if is_search else asked)
                for pod in await self._kube.list(POD, scope, labelSelector=COPY_LABEL)
                if _is_ours(pod) and "deletionTimestamp" not in pod["metadata"]
            ]
        except BaseException:
            self._namespaces |= asked
            raise
        if is_search:
            self._search_due = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
        self._namespaces |= {pod["metadata"]["namespace"] for pod in pods}
        runs = await asyncio.to_thread(self._store.open_runs) if pods else []
        busy = {run.owner.uid for run in runs if run.asked.replay.engine.is_preview}
        spare = {
            pod["metadata"]["uid"]: pod["metadata"] for pod in pods if owner_of(pod) not in busy
        }
        # Seen twice, as a run that follows at once can use the same copies.
        due, self._spare = self._spare & spare.keys(), set(spare)
        for uid in due:
            await self._kube.delete(POD, spare[uid]["namespace"], spare[uid]["name"])
