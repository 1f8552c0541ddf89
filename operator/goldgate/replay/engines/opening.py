"""Opens the engine that a spec names. Each is the module of its name, imported only then."""

import importlib
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from types import ModuleType
from typing import TypeVar

from goldgate.api.models import ModelIdentity
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import Engine
from goldgate.replay.engines.settings import check_settings

Name = TypeVar("Name", bound=str)
"""What a model is asked for by: its side, or any name where there are more than a gate has."""


def open_engine(
    spec: EngineSpec, models: Mapping[Name, ModelIdentity], credentials: Mapping[str, str]
) -> AbstractAsyncContextManager[Engine]:
    """An engine for these models. Leaving the context frees all that it holds."""
    check_settings(spec)
    module = _module(spec)
    opened: AbstractAsyncContextManager[Engine] = module.open_engine(spec, models, credentials)
    return opened


async def check_access(
    spec: EngineSpec, models: Mapping[Name, ModelIdentity], credentials: Mapping[str, str]
) -> None:
    """Raise the Problem that the settings or a server would cause, before a GPU is asked for."""
    check_settings(spec)
    if not spec.loads_weights:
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
