"""The check that repeats of a request are fresh answers, which every error rate rests on."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.decision import Finding, Verdict
from goldgate.gate.distributions import binomial_tail
from goldgate.gate.evidence import CaseInfo
from goldgate.gate.findings import counted, listed
from goldgate.gate.ledger import Sheet

_CACHE_FALSE_ALARMS = 1e-6


class _Pairs:
    """Counts the pairs of replies that have one key."""

    def __init__(self) -> None:
        self.pairs = 0
        self._seen: Counter[object] = Counter()

    def add(self, key: object) -> bool:
        earlier = self._seen[key]
        self.pairs += earlier
        self._seen[key] += 1
        return earlier > 0


class _Replies:
    """Those that must not share an id."""

    def __init__(self) -> None:
        self.repeated: set[int] = set()
        """The cases that got an id twice."""
        self._all, self._case, self._id, self._both = _Pairs(), _Pairs(), _Pairs(), _Pairs()

    def add(self, position: int, completion: str) -> None:
        self._all.add(None)
        self._case.add(position)
        self._id.add(completion)
        if self._both.add((position, completion)):
            self.repeated.add(position)

    def recur_only_in_a_case(self) -> bool:
        return 2 <= self._both.pairs == self._id.pairs and self._case.pairs < self._all.pairs

    def are_cached(self) -> bool:
        repeats = self._both.pairs
        if repeats < 2 or self._case.pairs == self._all.pairs:
            return False
        if self.recur_only_in_a_case():
            return True
        # Some servers have one id, or a few hundred. Theirs recur across cases just as often.
        by_chance = self._case.pairs / self._all.pairs
        return binomial_tail(repeats, self._id.pairs, by_chance) < _CACHE_FALSE_ALARMS


class CachingTest:
    def __init__(self, cases: Sequence[CaseInfo], *, paired: bool) -> None:
        """A `paired` request differs from its partner only in the model, which a cache may miss."""
        self._cases, self._paired = cases, paired
        self._sides: dict[Side, _Replies] = defaultdict(_Replies)
        self._together = _Replies()

    def observe(self, sheet: Sheet) -> None:
        for side, position, completion in sheet.completions:
            self._sides[side].add(position, completion)
            if self._paired:
                self._together.add(position, completion)

    def findings(self) -> list[Finding]:
        cached = [replies.repeated for replies in self._sides.values() if replies.are_cached()]
        # A pair is sent at one time, so an id from a clock or a counter is often the same for both.
        if self._together.recur_only_in_a_case():
            cached.append(self._together.repeated)
        if not cached:
            return []
        ids = [self._cases[position].id for position in sorted(set().union(*cached))]
        message = (
            f"repeats of {counted(len(ids), 'case')} ({listed(ids)}) came back with the id of an "
            "earlier reply, so they are not fresh trials; turn off the endpoint's response cache"
        )
        return [Finding(outcome=Verdict.ERROR, reason=Reason.ENDPOINT_CACHES, message=message)]
