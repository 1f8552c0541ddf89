"""What commands ask of the store, whether they open it themselves or go through the operator.

Add a query in any module of this package:

    @query()
    def count_rows(store: Store, params: RowFilter) -> int: ...

It answers in under 20 s with any type that pydantic can write as JSON, and raises InputError or
Problem. The store that it is given shows only what the asker may see.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, get_type_hints

from pydantic import TypeAdapter, ValidationError

from goldgate.queries.withholding import withheld
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.model import Model

P = TypeVar("P", bound=Model)
R = TypeVar("R")


@dataclass(frozen=True)
class Query(Generic[P, R]):
    name: str
    read: Callable[[Store, P], R]
    writes: bool = False
    verbatim: bool = False
    """The answer is for a program. Any other goes out without secrets or personal data."""

    @cached_property
    def params(self) -> type[P]:
        return cast(type[P], get_type_hints(self.read)["params"])

    @cached_property
    def wire(self) -> TypeAdapter[R]:
        """Writes and reads the answer as JSON."""
        return TypeAdapter(get_type_hints(self.read)["return"])

    def parse(self, fields: Mapping[str, object]) -> P:
        """Build the query's parameters from the fields that it knows, and ignore the others."""
        known = {key: value for key, value in fields.items() if key in self.params.model_fields}
        try:
            return self.params.model_validate(known)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    def answer(self, store: Store, params: P) -> R:
        view = store.within(store.tenant)
        found = self.read(view, params)
        if self.verbatim or not view.suites_read:
            return found
        digests = {each for read in view.suites_read for each in view.guarding(*read)}
        return cast(R, withheld(found, (store.evidence.withholder(d).protected for d in digests)))


def query(**traits: bool) -> Callable[[Callable[[Store, P], R]], Query[P, R]]:
    return lambda read: Query(f"{read.__module__.split('.')[-1]}.{read.__name__}", read, **traits)


def all_queries() -> dict[str, Query[Any, Any]]:
    modules = (
        importlib.import_module(f"{__name__}.{each.name}")
        for each in pkgutil.iter_modules(__path__)
    )
    return {q.name: q for module in modules for q in vars(module).values() if isinstance(q, Query)}
