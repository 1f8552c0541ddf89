"""Counts and caps the requests that are made of models and judges, wherever they are sent from."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Callee = Literal["model", "judge"]
"""A simulated user is a model."""

_meters: ContextVar[tuple[Counter[Callee], ...]] = ContextVar("meters", default=())


@contextmanager
def metered() -> Iterator[Counter[Callee]]:
    """The calls of this task, and of the tasks that it starts."""
    calls: Counter[Callee] = Counter()
    token = _meters.set((*_meters.get(), calls))
    try:
        yield calls
    finally:
        _meters.reset(token)


@contextmanager
def unmetered() -> Iterator[None]:
    """For requests that make no model write anything of a trial."""
    token, cap = _meters.set(()), _cap.set(None)
    try:
        yield
    finally:
        _cap.reset(cap)
        _meters.reset(token)


class CallsSpent(Exception):
    """A request was not made, as it would have been past the cap."""


@dataclass
class CallCap:
    most: int | None = None
    made: int = 0
    has_refused: bool = False
    ask_for_more: Callable[[], Awaitable[int]] | None = None
    """Where processes share a limit, it gives the next part of it. 0 once none is left."""
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def take(self) -> None:
        if self.ask_for_more and self.made == self.most:
            async with self._asking:
                if self.made == self.most and not self.has_refused:
                    self.most += await self.ask_for_more()
                self._count()
        else:
            self._count()

    def _count(self) -> None:
        if self.most is not None and self.made >= self.most:
            self.has_refused = True
            raise CallsSpent
        self.made += 1


_cap: ContextVar[CallCap | None] = ContextVar("cap", default=None)


@contextmanager
def capped(cap: CallCap) -> Iterator[None]:
    token = _cap.set(cap)
    try:
        yield
    finally:
        _cap.reset(token)


def are_calls_spent() -> bool:
    cap = _cap.get()
    return cap is not None and cap.has_refused


async def count_call(callee: Callee) -> None:
    """Call it just before each request. Raises CallsSpent."""
    if cap := _cap.get():
        await cap.take()
    for calls in _meters.get():
        calls[callee] += 1
