"""Matching values to expectations, and expected calls to the calls that were made."""

import math
import operator
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from itertools import groupby, product
from typing import Annotated, Any, Literal

import regex
from pydantic import AfterValidator

from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.phrases import ReplyText
from goldgate_scorers.text import normalise
from goldgate_scorers.values import as_text, children

SECONDS = 1.0
_MAX_REPEATS = 1_000_000
_COUNT = regex.compile(r"(\)?)\{(\d+)")


@lru_cache(maxsize=1024)
def compiled(pattern: str, ignore_case: bool = False) -> "regex.Pattern[str]":
    # Compiling unrolls counted repeats, and no timeout covers that.
    counts = [(bool(group), max(int(count), 1)) for group, count in _COUNT.findall(pattern)]
    of_groups = math.prod(count for group, count in counts if group)
    if of_groups * max((count for group, count in counts if not group), default=1) > _MAX_REPEATS:
        raise InputError(f"the pattern's counted repeats multiply to more than {_MAX_REPEATS:,}")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError) as error:
        raise InputError(f"not a regular expression: {error}") from None


def find_all(pattern: str, text: str, *, ignore_case: bool = False) -> "list[regex.Match[str]]":
    try:
        return list(compiled(pattern, ignore_case).finditer(text, timeout=SECONDS))
    except TimeoutError:
        raise GraderError(f"a regular expression ran for more than {SECONDS:g} s") from None


def _checked(pattern: str) -> str:
    if not pattern:
        raise ValueError("the pattern is empty, which any text matches")
    compiled(pattern)
    return pattern


Pattern = Annotated[str, AfterValidator(_checked)]


Strings = Literal["exact", "loose"]
Place = tuple[str | int, ...]

BOUNDS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
TESTS = ("$oneOf", "$contains", "$regex", "$literal", "$not", *BOUNDS)
_FLAGS = ("$optional", "$ignore")
_OPERATORS = frozenset({*TESTS, *_FLAGS})
_LOOSE = str.maketrans("'", '"', " ,./-_*^")


@dataclass(frozen=True)
class Matcher:
    strings: Strings = "exact"
    extra_keys: bool = False
    null_is_absent: bool = False
    """Strict function calling makes a model send null for each argument that it does not use."""
    patterns_ignore_case: bool = False

    def mismatch(self, expected: Any, actual: Any, path: str = "") -> str | None:
        """Where the first difference is and what kind it is, or None. It quotes no value."""
        wrong = f"{path or 'the value'} has the wrong value"
        if is_matcher(expected):
            tests = (self._passes(key, expected[key], actual) for key in TESTS if key in expected)
            return None if expected.get("$ignore") or all(tests) else wrong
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
        return None if _same(expected, actual) else wrong

    def fields(
        self, expected: Any, actual: Any, path: str = ""
    ) -> Iterator[tuple[str, str | None]]:
        """Each field that is expected, by its dotted path, with its mismatch. A list is one field.

        Keys that should not be there come with an empty path.
        """
        given = actual if isinstance(actual, dict) else {}
        prefix = f"{path}." if path else ""
        for key, wanted in expected.items():
            if has_fields(wanted):
                yield from self.fields(wanted, given.get(key), f"{prefix}{key}")
            elif not (is_matcher(wanted) and wanted.get("$ignore")):
                one = {key: given[key]} if key in given else {}
                yield f"{prefix}{key}", self._object_mismatch({key: wanted}, one, prefix)
        for key in () if self.extra_keys else given:
            if key not in expected:
                yield "", f"{prefix}{key} is not expected"

    def leaves(
        self, value: Any, *, expected: bool, path: Place = ()
    ) -> Iterator[tuple[Place, Any]]:
        """Each scalar in it, with its place. What matches has every leaf of what is expected."""
        if isinstance(value, str):
            yield path, self._spelling(value)
        elif value is None or isinstance(value, int | float):
            yield path, value
        elif isinstance(value, dict | list) and not (expected and is_matcher(value)):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.leaves(part, expected=expected, path=(*path, key))

    def _passes(self, test: str, operand: Any, actual: Any) -> bool:
        if test == "$oneOf":
            return any(self.mismatch(option, actual) is None for option in operand)
        if test == "$not":
            return self.mismatch(operand, actual) is not None
        if test in BOUNDS:
            number = self._number(actual)
            return number is not None and BOUNDS[test](number, Decimal(str(operand)))
        if test == "$literal":
            return _same(operand, actual)
        if test == "$regex":
            is_scalar = isinstance(actual, str | int | float) and not isinstance(actual, bool)
            text = as_text(actual) if is_scalar else ""
            found = partial(find_all, operand, ignore_case=self.patterns_ignore_case)
            return is_scalar and any(map(found, {text, normalise(text)}))
        parts = operand if isinstance(operand, list) else [operand]
        if isinstance(actual, list):
            return all(any(not self.mismatch(part, item) for item in actual) for part in parts)
        if not isinstance(actual, str):
            return False
        reply = ReplyText(actual, ignore_case=True)
        return all(reply.holds(as_text(part), whole_words=False) for part in parts)

    def _object_mismatch(
        self, expected: dict[str, Any], actual: dict[str, Any], prefix: str
    ) -> str | None:
        unused = {k for k, value in actual.items() if value is None} if self.null_is_absent else ()
        for key, wanted in expected.items():
            may_be_absent = is_matcher(wanted) and any(wanted.get(flag) for flag in _FLAGS)
            if may_be_absent and (key not in actual or key in unused):
                continue
            if key not in actual:
                return f"{prefix}{key} is missing"
            if found := self.mismatch(wanted, actual[key], prefix + key):
                return found
        extra = [key for key in actual if key not in expected and key not in unused]
        return f"{prefix}{extra[0]} is not expected" if extra and not self.extra_keys else None

    def _number(self, value: Any) -> Decimal | None:
        return Decimal(str(value)) if _is_number(value) else None

    def _spelling(self, text: str) -> str:
        if self.strings == "loose":
            return normalise(text, ignore_case=True).translate(_LOOSE)
        return text if text.isascii() else unicodedata.normalize("NFC", text)


def check_matchers(expected: Any) -> None:
    """Refuse a misspelt matcher, which would otherwise be a value that nothing equals."""
    if isinstance(expected, dict):
        for key in expected:
            if key not in _OPERATORS and re.match(r"\$[A-Za-z]", str(key)):
                raise InputError(
                    f"{key} is not a matcher; use {', '.join((*TESTS, *_FLAGS))}, and put an"
                    " object that really has this key under $literal"
                )
    if is_matcher(expected):
        if not _is_sound(expected):
            raise InputError(
                "a matcher is {$oneOf: [...]}, {$contains: text}, {$regex: pattern}, {$literal:"
                " value}, {$not: matcher} or a bound such as {$gt: number}, with $optional: true if"
                " the value may be absent, or {$ignore: true}"
            )
        for low, high in product(("$gt", "$gte"), ("$lt", "$lte")):
            is_at_most = operator.le if (low, high) == ("$gte", "$lte") else operator.lt
            if not is_at_most(expected.get(low, -math.inf), expected.get(high, math.inf)):
                raise InputError(f"no number is both {low} and {high} these bounds")
        expected = [value for key, value in expected.items() if key != "$literal"]
    for child in children(expected):
        check_matchers(child)


def _is_sound(matcher: dict[str, Any]) -> bool:
    options, pattern = matcher.get("$oneOf", [None]), matcher.get("$regex", ".")
    parts = matcher.get("$contains", ".")
    parts = parts if isinstance(parts, list) else [parts]
    return bool(
        matcher.keys() <= _OPERATORS
        and (matcher.keys() & TESTS or matcher.get("$ignore"))
        and all(isinstance(matcher.get(flag, False), bool) for flag in _FLAGS)
        and all(_is_number(matcher.get(bound, 0)) for bound in BOUNDS)
        and (isinstance(options, list) and (options or any(map(matcher.get, _FLAGS))))
        and (isinstance(pattern, str) and pattern and compiled(pattern))
        and (parts and all(part is not None and normalise(as_text(part)) for part in parts))
    )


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


def first_out_of_order(options: Sequence[Sequence[int]], steps: Sequence[int]) -> int | None:
    """The first row that cannot follow those before it. Options of one step have no order."""
    row = 0
    for _, together in groupby(range(len(steps)), key=steps.__getitem__):
        offered = set(together)
        taken: list[list[int]] = []
        while row < len(options):
            taken.append([option for option in options[row] if option in offered])
            if len(maximum_matching(taken)) < len(taken):
                break
            row += 1
    return row if row < len(options) else None


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _same(expected: Any, actual: Any) -> bool:
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def has_fields(expected: Any) -> bool:
    return isinstance(expected, dict) and bool(expected) and not is_matcher(expected)


def is_matcher(value: Any) -> bool:
    return isinstance(value, dict) and not _OPERATORS.isdisjoint(value)
