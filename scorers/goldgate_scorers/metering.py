"""Counts the requests that are made of models and judges, wherever they are sent from."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
    token = _meters.set(())
    try:
        yield
    finally:
        _meters.reset(token)


def count_call(callee: Callee) -> None:
    for calls in _meters.get():
        calls[callee] += 1
