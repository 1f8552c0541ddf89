"""Python functions as models. They keep the agent engine's contract, with no socket."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from types import CodeType
from typing import Any

from pydantic import BaseModel
from yarl import URL

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import Engine
from goldgate.replay.engines.agent import RemoteAgent
from goldgate.replay.engines.server import ModelServer
from goldgate_scorers.client import ApiKey, Response
from goldgate_scorers.errors import InputError

Answer = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
AgentFunction = Callable[..., Answer | Awaitable[Answer]]
"""Takes the messages so far, and returns the answer or the new messages."""

IN_PROCESS = {"type": "agent", "url": "http://python.invalid", "retries": 0}
"""The engine that runs are stored with. Nothing is sent to that address."""
_OFFERED = ("case", "tools", "toolResults", "sampling", "seed", "metadata")


class Functions:
    """The functions of one call, each under a name of its own."""

    def __init__(self) -> None:
        self._named: dict[str, AgentFunction] = {}

    def add(self, function: AgentFunction) -> str:
        title = getattr(function, "__name__", type(function).__name__)
        try:
            inspect.signature(function).bind([], **dict.fromkeys(_wanted(function)))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{title} cannot be called as a model ({error}): it must take the messages, and may"
                f" take {', '.join(_OFFERED)}"
            ) from None
        # A veto is remembered by name, so a function that has been mended needs another.
        name = f"{title}@{digest_of(_contents(function))[:8]}"
        while self._named.setdefault(name, function) != function:
            name += "'"
        return name

    @asynccontextmanager
    async def open(
        self, spec: EngineSpec, models: Mapping[Any, ModelIdentity], _: Mapping[str, str]
    ) -> AsyncIterator[Engine]:
        async with aclosing(_Caller(spec, self._named)) as caller:
            yield RemoteAgent(caller, models, spec.extra_body)


def _wanted(function: AgentFunction) -> list[str]:
    return [name for name in [*inspect.signature(function).parameters][1:] if name in _OFFERED]


def _contents(value: object, depth: int = 4) -> object:
    """What a function is made of, as far as that stays the same from one process to the next."""
    parts: list[object]
    if isinstance(value, str | bytes | int | float):
        return repr(value)
    if isinstance(value, CodeType):
        parts = [value.co_code, *value.co_names, *value.co_consts]
    elif inspect.isfunction(value):
        known = inspect.getclosurevars(value)
        parts = [value.__code__, *(value.__defaults__ or ()), *known.nonlocals.values()]
        parts += [known.globals[name] for name in sorted(known.globals)]
    else:
        return type(value).__name__
    return [_contents(part, depth - 1) for part in parts] if depth else None


class _Caller(ModelServer):
    def __init__(self, spec: EngineSpec, functions: Mapping[str, AgentFunction]) -> None:
        limits = {"concurrency": spec.concurrency, "retries": spec.retries}
        super().__init__(spec.url or "", ApiKey("", None), timeout_seconds=1, **limits)
        self.name, self._functions, self._seconds = "the function", functions, spec.timeout_seconds

    async def _send(
        self,
        method: str,
        url: URL,
        content: bytes | None = None,
        more: Mapping[str, str] | None = None,
    ) -> Response:
        asked = json.loads(content or b"{}")
        function, given = self._functions[asked["model"]], asked["messages"]
        before = json.loads(json.dumps(given))
        try:
            async with asyncio.timeout(self._seconds):
                # In a thread, so that a plain function holds up no other trial.
                extras = {name: asked[name] for name in _wanted(function)}
                answer: object = await asyncio.to_thread(function, given, **extras)
                answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            return Response(200, json.dumps({"messages": [], "error": repr(error)}).encode())
        return Response(200, _turn(asked["model"], answer, before))


def _turn(name: str, answer: object, before: list[Any]) -> bytes:
    def dumped(value: object) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", exclude_none=True)
        raise Problem(
            Reason.INVALID_TRAJECTORY,
            f"{name} returned {type(value).__name__}. Return the answer as text, or the new"
            " messages as a list of dicts.",
        )

    if isinstance(answer, str):
        answer = {"role": "assistant", "content": answer}
    elif not isinstance(answer, dict | list | tuple):
        answer = dumped(answer)
    messages = [answer] if isinstance(answer, dict) else list(answer)  # type: ignore[call-overload]
    # Many agents return the whole conversation.
    new = messages[len(before) :] if messages[: len(before)] == before else messages
    return json.dumps({"messages": new}, default=dumped).encode()
