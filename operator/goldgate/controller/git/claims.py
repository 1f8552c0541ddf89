"""Whether another rollout commits to the same value.

Anyone can name a place. So across namespaces it counts only between two rollouts that may both
push there, and neither learns the other's name.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from goldgate.api.git import GitTarget
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import AdapterRollout
from goldgate.controller.git.repository import may_push
from goldgate.controller.settings import Settings
from goldgate.kube.client import ROLLOUT, Kube
from goldgate.kube.secrets import read_secrets
from goldgate.release.commits import CommitRequest
from goldgate.release.permissions import check_repository, rivals_in_git
from goldgate.targets.yaml_value import is_one_value

_CLAIM_SECONDS = 30
# Or a namespace could hold up another's commit with a thousand rollouts.
_TRIED_PER_NAMESPACE = 3


class Claims:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings

    async def check(
        self, namespace: str, request: CommitRequest, secret: Mapping[str, str], text: str
    ) -> None:
        """`text` is the file's, in which two paths may lead to one value."""
        named = rivals_in_git(namespace, request, await self._rollouts())
        paths = {place.path for _, place in named}
        same = await asyncio.to_thread(
            lambda: {path for path in paths if is_one_value(text, path, request.place.path)}
        )
        elsewhere = defaultdict[str, list[GitTarget]](list)
        for rival, place in named:
            if place.path not in same:
                continue
            if rival.metadata.namespace == namespace:
                raise _taken(f"the rollout {rival.metadata.name}", request)
            if place not in (places := elsewhere[rival.metadata.namespace]):
                places.append(place)
        if not (elsewhere and await may_push(request.place, secret, self._settings.allowed_urls)):
            return
        if any(await asyncio.gather(*(self._may_push(*each) for each in elsewhere.items()))):
            raise _taken("a rollout of another namespace", request)

    async def _rollouts(self) -> list[AdapterRollout]:
        found = []
        watched: list[str | None] = [*(self._settings.namespaces or [])]
        for namespace in watched or [None]:
            for body in await self._kube.list(ROLLOUT, namespace):
                if body["spec"]["target"].get("git"):
                    with suppress(ValidationError):
                        found.append(AdapterRollout.model_validate(body))
        return found

    async def _may_push(self, namespace: str, places: list[GitTarget]) -> bool:
        allowed = self._settings.allowed_urls
        for place in places[:_TRIED_PER_NAMESPACE]:
            with suppress(Problem, TimeoutError):
                check_repository(place, allowed)
                secret = await read_secrets(self._kube, namespace, filter(None, [place.secret_ref]))
                async with asyncio.timeout(_CLAIM_SECONDS):
                    if await may_push(place, secret, allowed):
                        return True
        return False


def _taken(rival: str, request: CommitRequest) -> Problem:
    message = (
        f"{rival} also names {request.place.path}: give each workload a value of its own, and"
        " correct target.git in the rollout that was copied"
    )
    return Problem(Reason.FIELD_TAKEN, f"{request.place.file}: {message}")
