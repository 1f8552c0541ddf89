"""Pairs a run's calls with the expected ones, without comparing each with each."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from goldgate_scorers.cases import ExpectedCall
from goldgate_scorers.matching import Matcher
from goldgate_scorers.trial import Call

Fits = Callable[[ExpectedCall, Call], bool]
Pairs = dict[int, int]
"""For the position of an expected call, that of the call made."""


def evident_pairings(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits
) -> Iterator[Pairs]:
    """Each meets every expectation. That there is none proves nothing."""
    for start in (_equal(wanted, made, fits), {}):
        if len(pairs := _rest_in_order(wanted, made, fits, start)) == len(wanted):
            yield pairs


def options_for(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], matcher: Matcher, fits: Fits
) -> list[list[int]]:
    """For each expected call, the calls that fit. Only those with its rarest value are tried."""
    having = defaultdict[tuple[object, ...], list[int]](list)
    unrecorded = defaultdict[str, list[int]](list)
    for index, call in enumerate(made):
        if call.text is None:
            unrecorded[call.name].append(index)
            continue
        for leaf in ((), *matcher.leaves(call.arguments or {}, expected=False)):
            having[call.name, *leaf].append(index)
    keys = [repr((each.name, each.arguments)) for each in wanted]
    options: dict[str, list[int]] = {}
    for key, expected in dict(zip(keys, wanted, strict=True)).items():
        leaves = ((), *matcher.leaves(expected.arguments or {}, expected=True))
        likely = min((having[expected.name, *leaf] for leaf in leaves), key=len)
        tried = sorted(likely + unrecorded[expected.name])
        options[key] = [index for index in tried if fits(expected, made[index])]
    return [options[key] for key in keys]


def _equal(wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits) -> Pairs:
    alike = defaultdict[tuple[str, str], deque[int]](deque)
    for index, call in enumerate(made):
        alike[_key(call.name, None if call.text is None else call.arguments)].append(index)
    pairs = {}
    for row, expected in enumerate(wanted):
        same = alike[_key(expected.name, expected.arguments)]
        if same and fits(expected, made[same[0]]):
            pairs[row] = same.popleft()
    return pairs


def _rest_in_order(
    wanted: Sequence[ExpectedCall], made: Sequence[Call], fits: Fits, start: Pairs
) -> Pairs:
    rows = deque(row for row in range(len(wanted)) if row not in start)
    pairs, used = dict(start), set(start.values())
    for index, call in enumerate(made):
        if rows and index not in used and fits(wanted[rows[0]], call):
            pairs[rows.popleft()] = index
    return pairs


def _key(name: str, arguments: object) -> tuple[str, str]:
    """Only a hint, so arguments that have no JSON need none."""
    try:
        return name, json.dumps(arguments, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return name, ""
