"""Python functions as models. They keep the agent engine's contract, with no socket."""

import asyncio
import dis
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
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
_DEPTH = 5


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
        name = f"{title}@{_digest(function)[:8]}"
        while self._named.setdefault(name, function) != function:
            name += "'"
        return name

    @asynccontextmanager
    async def open(
        self, spec: EngineSpec, models: Mapping[Any, ModelIdentity], _: Mapping[str, str]
    ) -> AsyncIterator[Engine]:
        # One for each trial in flight, or the wait for a thread would count as the function's time.
        threads = ThreadPoolExecutor(spec.concurrency)
        try:
            async with aclosing(_Caller(spec, self._named, threads)) as caller:
                yield RemoteAgent(caller, models, spec.extra_body)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _wanted(function: AgentFunction) -> list[str]:
    return [name for name in [*inspect.signature(function).parameters][1:] if name in _OFFERED]


def _digest(function: AgentFunction) -> str:
    """Of what it is made of, as far as that stays the same from one call or process to the next."""
    codes = [each for each in _reached(function, _DEPTH) if isinstance(each, CodeType)]
    # What it assigns itself, such as a count of calls, is no mending.
    state = [name for code in codes for name in _named_by(code, "STORE_GLOBAL", "STORE_DEREF")]
    parts = _reached(function, _DEPTH, frozenset(state))
    return digest_of([repr(each) for each in parts if isinstance(each, str | bytes | int | float)])


def _named_by(code: CodeType, *steps: str) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname in steps]


def _reached(value: object, depth: int, state: frozenset[str] = frozenset()) -> Iterator[object]:
    yield value
    for part in _parts(value, state) if depth else ():
        yield from _reached(part, depth - 1, state)


def _parts(value: object, state: frozenset[str]) -> Sequence[object]:
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if inspect.isfunction(value):
        code, module = value.__code__, value.__globals__
        outer = {name: module[name] for name in _named_by(code, "LOAD_GLOBAL") if name in module}
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            # It may not have been assigned yet.
            with suppress(ValueError):
                outer[name] = cell.cell_contents
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [code, *defaults, *(outer[name] for name in sorted(outer.keys() - state))]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, type(value.__self__).__name__]
    if inspect.isclass(value) or not callable(value):
        return []
    # An object that is called, or one that wraps a function, as a cache does.
    inner = [inspect.getattr_static(value, name, None) for name in ("__call__", "__wrapped__")]
    return [type(value).__name__, *filter(inspect.isfunction, inner)]


def _called(function: AgentFunction, messages: object, extras: Mapping[str, Any]) -> object:
    try:
        return function(messages, **extras)
    except StopIteration as error:
        # No future can carry it, so the trial would wait until it timed out.
        raise RuntimeError(repr(error)) from error


class _Caller(ModelServer):
    def __init__(
        self, spec: EngineSpec, functions: Mapping[str, AgentFunction], threads: Executor
    ) -> None:
        limits = {"concurrency": spec.concurrency, "retries": spec.retries}
        super().__init__(spec.url or "", ApiKey("", None), timeout_seconds=1, **limits)
        self.name, self._functions, self._seconds = "the function", functions, spec.timeout_seconds
        self._threads = threads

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
                call = self._threads.submit(copy_context().run, _called, function, given, extras)
                answer = await asyncio.wrap_future(call)
                answer = await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A function that exits must not end the caller's script, perhaps with a code of 0.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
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
