"""The engine that calls a copy of the workload's pod, once the operator has started one."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import Engine
from goldgate.replay.engines import agent, endpoint
from goldgate.replay.engines.server import connect, describe_listing
from goldgate_scorers.client import ENDPOINT_KEY, ApiKey, Response

_POLL_SECONDS = 0.5


@asynccontextmanager
async def open_engine(
    spec: EngineSpec,
    models: Mapping[str, ModelIdentity],
    credentials: Mapping[str, str],
    key: ApiKey | None = None,
) -> AsyncIterator[Engine]:
    """`key` is for another provider. Every copy takes the key of the workload."""
    if spec.url is None:
        raise Problem(Reason.PREVIEW_FAILED, "no copy of the pod is running for this trial")
    served, is_agent = spec.at(spec.url), spec.api == "agent"
    has_its_own = is_agent and agent.AGENT_KEY in credentials
    key = ApiKey.find(credentials, agent.AGENT_KEY if has_its_own else ENDPOINT_KEY)
    async with connect(served, key) as server:
        place = server.url if is_agent else server.route("models")
        # A pod with no readiness probe is called ready while its server is still loading.
        deadline, listing = time.monotonic() + spec.startup_seconds, None
        while not _is_up(listing):
            if time.monotonic() > deadline:
                raise Problem(
                    Reason.PREVIEW_FAILED,
                    f"the copy at {spec.url} does not answer: check replay.engine.preview.port,"
                    " and that no NetworkPolicy keeps Ray from it",
                )
            with suppress(Problem):
                listing = await server.probe(place)
            await asyncio.sleep(0 if _is_up(listing) else _POLL_SECONDS)
        assert listing
        listed = server.listed(listing, "root")

    def named(side: str, model: ModelIdentity) -> ModelIdentity:
        name = model.model or (side if is_agent and listed is None else _only(listed or {}))
        return ModelIdentity(model=name, system=model.system)

    own = {side: named(side, model) for side, model in models.items()}
    opening = (agent if is_agent else endpoint).open_engine
    async with opening(served, own, credentials, key) as engine:
        yield engine


def _is_up(listing: Response | None) -> bool:
    return listing is not None and listing.status not in (502, 503, 504)


def _only(roots: Mapping[str, str | None]) -> str:
    """The one model that a server lists, which may go by several names."""
    if len({root or name for name, root in roots.items()}) != 1:
        raise Problem(
            Reason.MODEL_NOT_SERVED,
            f"which model to ask the copy for is not known, as {describe_listing(roots)}: give"
            " replay.engine.preview.model, or verify.model in a rollout that shares the server",
        )
    return next(iter(roots))
