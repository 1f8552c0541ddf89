"""The error rates of the tests of preference and of time, and what they cost.

    python -m benchmarks.verdict_unlabelled [--runs 400]

Prints the tables in benchmarks/README.md, and exits with 1 if an error rate is too high.
"""

import argparse
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from benchmarks.verdict import too_often
from benchmarks.verdict_worlds import CHECKS, POLICY
from goldgate.api.models import Side
from goldgate.gate.decision import Decision, Verdict
from goldgate.gate.evidence import CaseInfo, GateInput, ScoredTrial, TrialKey, Turn
from goldgate.gate.gate import Gate
from goldgate.gate.latency import MOST_TURNS, is_settled, latency_findings
from goldgate_scorers.graders.pairwise import Spoiling, preference


@dataclass(frozen=True)
class SimulatedJudge:
    """Each time that it is asked, it goes by one thing, or else by which reply is better."""

    by_place: float = 0.0
    by_length: float = 0.0
    by_chance: float = 0.0
    ties: float = 0.0

    def score(self, rng: np.random.Generator, better: int, longer: int) -> float:
        """`better` and `longer` are 1 for the candidate's, -1 for the other, 0 for neither."""
        shares, verdicts = np.cumsum([self.by_place, self.by_length, self.by_chance, self.ties]), []
        for order, (way, coin) in zip((1, -1), rng.random((2, 2)).tolist(), strict=True):
            picks = 1, order * longer, 1 if coin < 0.5 else -1, 0, order * better
            verdicts.append(("tie", "first", "second")[picks[int(shares.searchsorted(way))]])
        return preference(*verdicts)

    @property
    def keenness(self) -> float:
        """Its net preference for each point of true one, where length says nothing."""
        return 1 - self.by_place - self.by_length - self.by_chance - self.ties


JUDGES = {
    "perfect": SimulatedJudge(),
    "careless, 20%": SimulatedJudge(by_chance=0.2),
    "for the first, 20%": SimulatedJudge(by_place=0.2),
    "for the longer, 20%": SimulatedJudge(by_length=0.2),
}
BLIND = {
    "always ties": SimulatedJudge(ties=1),
    "always the first": SimulatedJudge(by_place=1),
    "always the longer": SimulatedJudge(by_length=1),
    "tosses a coin": SimulatedJudge(by_chance=1),
}
_ALIKE = 0.2
"""The share of pairs in which neither reply is better."""


def judged(rng: np.random.Generator, size: int, loss: float, judge: SimulatedJudge) -> Decision:
    """On a fresh sample of requests. On a fifth of them, the same side is better every time."""
    cases = [CaseInfo(str(n), is_compared=True) for n in range(size)]
    gate = Gate(GateInput(cases, POLICY, 1, int(rng.integers(2**32)), checks=CHECKS))
    chances = [(1 - _ALIKE + loss) / 2, _ALIKE, (1 - _ALIKE - loss) / 2]
    lasting, is_lasting = rng.choice([-1, 0, 1], size, p=chances), rng.random(size) < 0.2

    def score(key: TrialKey) -> float:
        if key.side is Side.DECOY:
            return judge.score(rng, 1, 1 if -key.number == Spoiling.SHORTER else -1)
        return judge.score(rng, better[int(key.case)], longer[int(key.case)])

    while round_ := gate.plan_round():
        better = np.where(is_lasting, lasting, rng.choice([-1, 0, 1], size, p=chances)).tolist()
        longer = rng.choice([-1, 1], size).tolist()
        for key in gate.add_round(round_):
            gate.add(ScoredTrial(key, score(key) if key.is_pair else 1.0))
    decision = gate.decision()
    assert decision
    return decision


def _rng(*cell: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(cell).encode()))


def outcomes(
    size: int, loss: float, judge: SimulatedJudge, runs: int
) -> tuple[Counter[str], float]:
    """The verdicts, and the mean number of pairs."""
    rng = _rng(size, loss, judge)
    found = [judged(rng, size, loss, judge) for _ in range(runs)]
    pairs = (
        d.preference.wins + d.preference.ties + d.preference.losses for d in found if d.preference
    )
    return Counter(each.verdict for each in found), fmean(pairs)


def timed(rng: np.random.Generator, ratio: float, noise: float, drift: float) -> tuple[bool, int]:
    """Whether it fails, and its turns. A block's requests share its luck, and the load wanders."""
    turns, load, limit = list[Turn](), 0.0, POLICY.max_latency_ratio
    while len(turns) < MOST_TURNS and not is_settled(turns, limit):
        seconds = [0.0, 0.0]
        for side in (0, 1) if len(turns) % 2 else (1, 0):
            load = 0.9 * load + drift * rng.standard_normal()
            stall = 3 if rng.random() < noise / 5 else 1
            seconds[side] = 5 * ratio**side * stall * np.exp(load + noise * rng.standard_normal())
        turns.append(Turn((seconds[0], seconds[1])))
    question = GateInput([], POLICY, 1, 0, checks=CHECKS.model_copy(update={"timed": True}))
    return any(f.outcome is Verdict.FAIL for f in latency_findings(question, turns)), len(turns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, missed = parser.parse_args().runs, False
    print("| Requests | Judge | Equal: Pass | Pairs | Pass at 12 points | Fail at 2 |")
    cells = [(size, "perfect") for size in (50, 200, 1000)] + [(500, name) for name in JUDGES]
    for size, name in cells:
        judge = JUDGES[name]
        equal, pairs = outcomes(size, 0.0, judge, runs // 2)
        passed, failed = (
            outcomes(size, line / judge.keenness, judge, runs)[0][error]
            for line, error in (
                (POLICY.preference_regression, "Pass"),
                (POLICY.preference_noise, "Fail"),
            )
        )
        missed |= too_often(passed, runs, 0.05) or too_often(failed, runs, 0.05)
        rates = f"{100 * passed / runs:.1f} | {100 * failed / runs:.1f}"
        print(
            f"| {size} | {name} | {200 * equal['Pass'] / runs:.0f} | {pairs:,.0f} | {rates} |",
            flush=True,
        )
    for name, judge in BLIND.items():
        passed = outcomes(200, 0.0, judge, runs // 4)[0]["Pass"]
        print(f"A judge that {name}: {passed} of {runs // 4} runs pass.")
    print("| Noise | Drift | Fail at 1 | At 2 | At 2.5 | At 3 | Turns at 1 |")
    for noise, drift in ((0.05, 0.02), (0.15, 0.1), (0.3, 0.2)):
        rng = _rng(noise, drift)
        found = [
            [timed(rng, ratio, noise, drift) for _ in range(5 * runs)] for ratio in (1, 2, 2.5, 3)
        ]
        fails = [sum(failed for failed, _ in each) for each in found]
        missed |= too_often(fails[1], 5 * runs, 0.05)
        rates = " | ".join(f"{20 * count / runs:.1f}" for count in fails)
        print(f"| {noise:.0%} | {drift:.0%} | {rates} | {fmean(n for _, n in found[0]):.1f} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
