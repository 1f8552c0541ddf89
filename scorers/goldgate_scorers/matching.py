"""Matching values to expectations, and expected calls to the calls that were made."""

import unicodedata
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from goldgate_scorers.errors import InputError
from goldgate_scorers.text import normalise
from goldgate_scorers.values import children

Strings = Literal["exact", "loose"]

_OPERATORS = frozenset({"$oneOf", "$optional", "$ignore"})
_LOOSE = str.maketrans("'", '"', " ,./-_*^")


@dataclass(frozen=True)
class Matcher:
    strings: Strings = "exact"
    extra_keys: bool = False

    def mismatch(self, expected: Any, actual: Any, path: str = "") -> str | None:
        """Where the first difference is and what kind it is, or None. It quotes no value."""
        wrong = f"{path or 'the value'} has the wrong value"
        if _is_matcher(expected):
            accepted = expected.get("$ignore") or any(
                self.mismatch(option, actual) is None for option in expected["$oneOf"]
            )
            return None if accepted else wrong
        if isinstance(expected, dict) and isinstance(actual, dict):
            return self._object_mismatch(expected, actual, f"{path}." if path else "")
        if isinstance(expected, list) and isinstance(actual, list):
            if len(expected) != len(actual):
                return f"{path or 'the list'} has {len(actual)} items, not {len(expected)}"
            for index, (wanted, item) in enumerate(zip(expected, actual, strict=True)):
                if found := self.mismatch(wanted, item, f"{path}[{index}]"):
                    return found
            return None
        if isinstance(expected, str) and isinstance(actual, str):
            return None if self._spelling(expected) == self._spelling(actual) else wrong
        same = expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
        return None if same else wrong

    def _object_mismatch(
        self, expected: dict[str, Any], actual: dict[str, Any], prefix: str
    ) -> str | None:
        for key, wanted in expected.items():
            if key in actual:
                if found := self.mismatch(wanted, actual[key], prefix + key):
                    return found
            elif not (_is_matcher(wanted) and (wanted.get("$optional") or wanted.get("$ignore"))):
                return f"{prefix}{key} is missing"
        extra = [] if self.extra_keys else [key for key in actual if key not in expected]
        return f"{prefix}{extra[0]} is not expected" if extra else None

    def _spelling(self, text: str) -> str:
        if self.strings == "loose":
            return normalise(text, ignore_case=True).translate(_LOOSE)
        return text if text.isascii() else unicodedata.normalize("NFC", text)


def check_matchers(expected: Any) -> None:
    """Refuse a misspelt matcher, which would otherwise be a value that nothing equals."""
    if isinstance(expected, dict):
        for key in expected.keys() - _OPERATORS:
            if str(key).startswith("$") and get_close_matches(key.lower(), _OPERATORS, cutoff=0.8):
                raise InputError(f"{key} is not a matcher; use $oneOf, $optional or $ignore")
    if _is_matcher(expected):
        options = expected.get("$oneOf")
        has_options = isinstance(options, list) and (options or expected.get("$optional"))
        flags = [expected.get(flag, False) for flag in ("$optional", "$ignore")]
        if (
            expected.keys() - _OPERATORS
            or not all(isinstance(flag, bool) for flag in flags)
            or not (has_options or expected.get("$ignore"))
        ):
            raise InputError(
                "a matcher is {$oneOf: [...]}, with $optional: true if the value may be absent, "
                "or {$ignore: true}"
            )
    for child in children(expected):
        check_matchers(child)


def maximum_matching(options: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give as many rows as possible one of their options each, with no option used twice.

    Taking the first that fits would let a lenient expectation use up the only call that a stricter
    one accepts, so earlier choices are revised along augmenting paths.
    """
    chosen: dict[int, int] = {}
    owner: dict[int, int] = {}
    for start in range(len(options)):
        reached_from: dict[int, int] = {}
        queue = deque([start])
        free = None
        while queue and free is None:
            row = queue.popleft()
            for option in options[row]:
                if option not in reached_from:
                    reached_from[option] = row
                    if option not in owner:
                        free = option
                        break
                    queue.append(owner[option])
        while free is not None:
            row = owner[free] = reached_from[free]
            chosen[row], free = free, chosen.get(row)
    return chosen


def first_out_of_order(options: Sequence[Sequence[int]]) -> int | None:
    """The first row that cannot take a later option than the rows before it did."""
    last = -1
    for row, choices in enumerate(options):
        later = [option for option in choices if option > last]
        if not later:
            return row
        last = min(later)
    return None


def _is_matcher(value: Any) -> bool:
    return isinstance(value, dict) and not _OPERATORS.isdisjoint(value)
