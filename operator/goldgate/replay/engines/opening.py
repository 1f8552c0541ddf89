"""Opens the engine that a spec names. Each is the module of its name, imported only then."""

import importlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

from goldgate.api.models import ModelIdentity
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.replay.agent import Engine, Scene
from goldgate.replay.engines.settings import check_settings
from goldgate_scorers.cases import Case
from goldgate_scorers.client import ApiKey
from goldgate_scorers.trajectory import Trajectory

CANDIDATE_KEY = "CANDIDATE_API_KEY"
"""For a side that has a server of its own."""

Name = TypeVar("Name", bound=str)
"""What a model is asked for by: its side, or any name where there are more than a gate has."""

Opener = Callable[
    [EngineSpec, Mapping[Any, ModelIdentity], Mapping[str, str]],
    AbstractAsyncContextManager[Engine],
]
"""`open_engine`, or its like for models that live in this process."""


def open_engine(
    spec: EngineSpec, models: Mapping[Name, ModelIdentity], credentials: Mapping[str, str]
) -> AbstractAsyncContextManager[Engine]:
    """An engine for these models. Leaving the context frees all that it holds."""
    check_settings(spec)
    if any(model.endpoint for model in models.values()):
        return _open_each(spec, models, credentials)
    module = _module(spec)
    opened: AbstractAsyncContextManager[Engine] = module.open_engine(spec, models, credentials)
    return opened


@dataclass(frozen=True)
class _BySide:
    engines: Mapping[str, Engine]

    async def replay(
        self, side: str, case: Case, agent: Agent, seed: int, scene: Scene | None = None
    ) -> Trajectory:
        return await self.engines[side].replay(side, case, agent, seed, scene)


@asynccontextmanager
async def _open_each(
    spec: EngineSpec, models: Mapping[Name, ModelIdentity], credentials: Mapping[str, str]
) -> AsyncIterator[Engine]:
    """An engine for each server. One server's key is never sent to another."""
    engines: dict[str, Engine] = {}
    async with AsyncExitStack() as stack:
        for url in dict.fromkeys(model.endpoint for model in models.values()):
            own = {side: model for side, model in models.items() if model.endpoint == url}
            served = spec.model_copy(update={"url": url or spec.url})
            key = ApiKey.find(credentials, CANDIDATE_KEY, url, spec.url) if url else None
            opened = _module(spec).open_engine(served, own, credentials, key)
            engines |= dict.fromkeys(own, await stack.enter_async_context(opened))
        yield _BySide(engines)


async def check_access(
    spec: EngineSpec, models: Mapping[Name, ModelIdentity], credentials: Mapping[str, str]
) -> None:
    """Raise the Problem that the settings or a server would cause, before a GPU is asked for."""
    check_settings(spec)
    if spec.url:
        async with open_engine(spec, models, credentials):
            pass


def check_installed(spec: EngineSpec) -> None:
    """Raise a Problem if the engine's program or libraries are missing, without loading them."""
    if spec.loads_weights:
        _module(spec).check_installed()


def runtime_of(spec: EngineSpec) -> dict[str, str]:
    """What can change an answer and is not in the spec, such as the engine's version.

    It takes seconds, and loads no weights. A server with a url cannot be seen into, so it has none.
    """
    return dict(_module(spec).runtime(spec)) if spec.loads_weights else {}


def _module(spec: EngineSpec) -> ModuleType:
    return importlib.import_module(f"{__package__}.{spec.type}")
