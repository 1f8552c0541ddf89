"""Counts and caps the requests that are made of models and judges, wherever they are sent from."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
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


_cap: ContextVar[CallCap | None] = ContextVar("cap", default=None)


@contextmanager
def capped(cap: CallCap) -> Iterator[None]:
    token = _cap.set(cap)
    try:
        yield
    finally:
        _cap.reset(token)


def count_call(callee: Callee) -> None:
    """Call it just before each request. Raises CallsSpent."""
    if cap := _cap.get():
        if cap.most is not None and cap.made >= cap.most:
            cap.has_refused = True
            raise CallsSpent
        cap.made += 1
    for calls in _meters.get():
        calls[callee] += 1
