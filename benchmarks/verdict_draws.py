"""What shared draws save the gate, and its error rates with them, at 5% and at 1%.

    python -m benchmarks.verdict_draws [--runs 400]

Prints the table in benchmarks/README.md, and exits with 1 if a target is missed.
"""

import argparse
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import product
from statistics import fmean

import numpy as np

from benchmarks.verdict import Cell, least_fixed_rounds, too_often
from benchmarks.verdict_worlds import POLICY, SHAPES, World
from goldgate.gate.decision import Verdict

SUITES = tuple(product((50, 200), ("20% flaky", "60% flaky")))
SHARES = (0.0, 0.5, 0.9)
RATES = (0.05, 0.01)
MOST_CALLS = {50: 0.30, 200: 0.45}
"""With half the draws shared, as a share of a fixed-size test's on separate draws."""


def _rng(*cell: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(cell).encode()))


def trials_per_case(size: int, outcomes: str, shared: float, runs: int) -> float:
    """And side, with no drop."""
    world, rng = World.of(size, outcomes, shared=shared), _rng(size, outcomes, shared)
    return fmean(world.judge(rng).progress().trials for _ in range(runs)) / (2 * size)


def errors(size: int, outcomes: str, shared: float, rate: float, runs: int) -> Counter[Verdict]:
    """Of `runs` regressions and as many drops of `noise`, half of them in each shape."""
    policy = POLICY.model_copy(update={"false_pass_rate": rate, "false_fail_rate": rate})
    counts = Counter[Verdict]()
    wrong = {POLICY.regression: Verdict.PASS, POLICY.noise: Verdict.FAIL}
    for (drop, error), shape in product(wrong.items(), SHAPES):
        cell = size, outcomes, drop, shape, shared
        world, rng = World.of(*cell), _rng(*cell, rate)
        for _ in range(runs // len(SHAPES)):
            counts[error] += world.judge(rng, policy=policy).verdict() is error
    return counts


def _rows(runs: int) -> Iterator[tuple[str, bool]]:
    for (size, outcomes), shared in product(SUITES, SHARES):
        trials = trials_per_case(size, outcomes, shared, 4 * runs)
        of_fixed = trials / least_fixed_rounds(Cell(size, outcomes, 0.0))
        missed = shared >= 0.5 and of_fixed > MOST_CALLS[size]
        columns = [str(size), outcomes, f"{shared:.0%}", f"{trials:.1f}", f"{of_fixed:.0%}"]
        for rate in RATES:
            counts = errors(size, outcomes, shared, rate, runs)
            columns.append(" / ".join(f"{100 * n / runs:.1f}" for n in counts.values()))
            missed |= any(too_often(count, runs, rate) for count in counts.values())
        yield f"| {' | '.join(columns)} |", missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    print("| Cases | Outcomes | Shared | Trials | Of fixed size | Errors at 5% | Errors at 1% |")
    failed = False
    for row, missed in _rows(parser.parse_args().runs):
        print("MISSED " * missed + row, flush=True)
        failed |= missed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
