"""The engine that runs the weights in this process. Only its submodules import torch."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import AgentLoop, Engine
from goldgate.replay.engines.settings import local_body
from goldgate.replay.weights.models import files_of

if TYPE_CHECKING:
    from goldgate.replay.engines.transformers.chat import LocalChat


@asynccontextmanager
async def open_engine(
    spec: EngineSpec, models: Mapping[str, ModelIdentity], credentials: Mapping[str, str]
) -> AsyncIterator[Engine]:
    chat = await asyncio.to_thread(_load, spec, models, credentials)
    try:
        yield AgentLoop(chat.complete, models)
    finally:
        await asyncio.to_thread(chat.close)


def check_installed() -> None:
    for library in ("torch", "transformers", "peft"):
        if find_spec(library) is None:
            raise _missing(library)


def runtime(spec: EngineSpec) -> dict[str, str]:
    with _installed():
        from goldgate.replay.engines.transformers.network import describe_runtime
    return describe_runtime(spec.dtype)


def _load(
    spec: EngineSpec, models: Mapping[str, ModelIdentity], credentials: Mapping[str, str]
) -> "LocalChat":
    with _installed():
        from goldgate.replay.engines.transformers.chat import LocalChat
        from goldgate.replay.engines.transformers.network import load_sides
    files = {side: files_of(model, credentials) for side, model in models.items()}
    sides = load_sides(models, files, spec.dtype, spec.chat_template)
    return LocalChat(sides, spec.concurrency, local_body(spec))


@contextmanager
def _installed() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise _missing(error.name) from error


def _missing(name: str | None) -> Problem:
    return Problem(
        Reason.ENGINE_NOT_INSTALLED,
        f"The transformers engine needs {name}: install goldgate[transformers], or for a model "
        "on a server give its endpoint.",
    )
