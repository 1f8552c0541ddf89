"""What the readers of other tools' layouts share."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic.alias_generators import to_snake

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import Document


@contextmanager
def understood(record: Document, layout: str) -> Iterator[None]:
    """Give the record's line to a ValueError, and to whatever a wrong shape raises."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise record.error(error) from None
    except KeyError as error:
        raise record.error(f"read as {layout}, it lacks the key {error}") from None
    except (TypeError, AttributeError) as error:
        raise record.error(f"read as {layout}, a value has the wrong type: {error}") from None


def refuse_others(record: dict[str, Any], known: Collection[str]) -> None:
    """An unknown key may be an expectation, and dropping it would let a bad model pass."""
    if others := [k for k, v in record.items() if k not in known and v not in (None, "", [], {})]:
        raise ValueError(f"cannot honour {', '.join(others)}; remove or correct it")


def snake_keys(record: dict[str, Any]) -> dict[str, Any]:
    """The keys that have a value. ADK and DeepEval write both snake_case and camelCase."""
    return {to_snake(key): value for key, value in record.items() if value is not None}
