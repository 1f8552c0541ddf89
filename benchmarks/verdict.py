"""The gate's error rates and cost on simulated suites, with every check on, beside simpler rules.

    python -m benchmarks.verdict [--runs 250] [--results FILE]

Prints the table in benchmarks/README.md, and exits with 1 if a target is missed. Each cell is
seeded on its own, and cells already in the results file are not run again.
"""

import argparse
import json
import math
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from benchmarks.verdict_worlds import (
    OUTCOMES,
    POLICY,
    SHAPES,
    SIZES,
    TRIALS,
    FixedTest,
    World,
    median_rule_passes,
    not_significantly_worse,
)


class Cell(NamedTuple):
    size: int
    outcomes: str
    drop: float
    shape: str = "spread"


Results = Mapping[Cell, Counter[str]]

COLLAPSE = Cell(200, "20% flaky", 0.2)
MOST_CALLS = {50: 0.5, 200: 0.65}
"""As a share of a fixed-size test's, with 20% flaky and no drop."""
_DROPS = [(0.0, "spread"), *product((POLICY.noise, POLICY.regression), SHAPES)]


def cells(sizes: tuple[int, ...] = SIZES) -> list[Cell]:
    grid = [
        Cell(size, outcomes, *drop) for size, outcomes, drop in product(sizes, OUTCOMES, _DROPS)
    ]
    return [*(COLLAPSE._replace(shape=shape) for shape in SHAPES), *grid]


def measure(cell: Cell, runs: int) -> Counter[str]:
    """Counts of the gate's verdicts and trials, and of the other rules' passes."""
    world = World.of(*cell)
    fixed = FixedTest.for_suite(cell.size, cell.outcomes)
    rng = np.random.default_rng(zlib.crc32(repr(tuple(cell)).encode()))
    counts = Counter(runs=runs)
    for _ in range(runs):
        gate = world.judge(rng)
        counts[str(gate.verdict())] += 1
        counts["trials"] += gate.progress().trials
        counts["first round Fail"] += gate.verdict() == "Fail" and gate.progress().rounds == 1
        scores = world.draw(rng, TRIALS)
        counts["median"] += median_rule_passes(scores)
        counts["t-test"] += not_significantly_worse(scores)
        counts["fixed"] += fixed.passes(world, rng)
    return counts


def too_often(count: int, runs: int, rate: float) -> bool:
    """More than Monte Carlo error explains: at this rate, under one cell in 1,000 has as many."""
    return count > 0 and bool(bdtrc(count - 1, runs, rate) < 0.001)


def trials_per_case(cell: Cell, counts: Counter[str]) -> float:
    return counts["trials"] / counts["runs"] / (2 * cell.size)


def least_fixed_rounds(cell: Cell) -> float:
    """For a fixed-size test that ignores the variance a regression adds, and never rounds up."""
    deviation = World.of(*cell).round_deviation()
    return FixedTest.sized(deviation, deviation).rounds


def misses(results: Results) -> Iterator[str]:
    for cell, counts in results.items():
        runs = counts["runs"]
        limits = {"Error": 0.0, "Inconclusive": 0.05 if cell.size >= 50 else 1.0}
        if cell.drop >= POLICY.regression:
            limits["Pass"] = 0.05
        else:
            limits["Fail"] = 0.05 if cell.drop else 0.02
        for verdict, rate in limits.items():
            if too_often(counts[verdict], runs, rate):
                yield f"{cell}: {verdict} in {counts[verdict]} of {runs} runs, over {rate:.0%}"
        if cell.drop == COLLAPSE.drop and too_often(runs - counts["first round Fail"], runs, 0.05):
            yield f"{cell}: only {counts['first round Fail']} of {runs} runs failed in one round"
        if (cell.outcomes, cell.drop) == ("20% flaky", 0) and cell.size in MOST_CALLS:
            share = trials_per_case(cell, counts) / least_fixed_rounds(cell)
            if share > MOST_CALLS[cell.size]:
                yield f"{cell}: {share:.0%} of a fixed-size test's calls"


def table(results: Results) -> Iterator[str]:
    yield (
        "| Cases | Outcomes | Pass at 3 points | Fail at 0.5 | Fail at 0 | Inconclusive "
        "| Trials, no drop | Trials, worst | Fixed size: trials | Fixed size: errors "
        "| Median of 3: errors | Not significantly worse: errors |"
    )
    yield "|--:|---|" + "--:|" * 10
    for size, outcomes in product(SIZES, OUTCOMES):
        row = {cell: results[cell] for cell in (Cell(size, outcomes, *drop) for drop in _DROPS)}
        none, *others = row.values()
        noise, regression = others[:2], others[2:]
        trials = [trials_per_case(*item) for item in row.items()]
        columns = [
            f"{size:,}",
            outcomes,
            " / ".join(_percent(counts, "Pass") for counts in regression),
            " / ".join(_percent(counts, "Fail") for counts in noise),
            _percent(none, "Fail"),
            max((_percent(counts, "Inconclusive") for counts in row.values()), key=float),
            f"{trials[0]:.1f}",
            f"{max(trials):.1f}",
            str(math.ceil(FixedTest.for_suite(size, outcomes).rounds)),
            *(_errors(rule, noise, regression) for rule in ("fixed", "median", "t-test")),
        ]
        yield f"| {' | '.join(columns)} |"
    yield ""
    for size in MOST_CALLS:
        cell = Cell(size, "20% flaky", 0.0)
        used, fixed = trials_per_case(cell, results[cell]), least_fixed_rounds(cell)
        yield f"{size} cases, no drop: {used:.1f} trials against {fixed:.1f} ({used / fixed:.0%})"
    for shape in SHAPES:
        share = _percent(results[COLLAPSE._replace(shape=shape)], "first round Fail")
        yield f"A 20-point drop, {shape}: {share}% fail in one round"


def _percent(counts: Counter[str], key: str) -> str:
    return f"{100 * counts[key] / counts['runs']:.1f}"


def _errors(rule: str, noise: list[Counter[str]], regression: list[Counter[str]]) -> str:
    passed = max(counts[rule] / counts["runs"] for counts in regression)
    blocked = max(1 - counts[rule] / counts["runs"] for counts in noise)
    return f"{100 * passed:.0f}, {100 * blocked:.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=250)
    parser.add_argument("--results", type=Path, help="JSON, to resume from and to add to")
    options = parser.parse_args()
    path: Path | None = options.results
    stored = json.loads(path.read_text()) if path and path.exists() else {}
    results = {}
    for cell in cells():
        key = f"{cell}, {options.runs} runs"
        if key not in stored:
            print(key, file=sys.stderr)
            stored[key] = measure(cell, options.runs)
            if path:
                path.write_text(json.dumps(stored))
        results[cell] = Counter(stored[key])
    missed = [f"MISSED {miss}" for miss in misses(results)]
    print(*table(results), *missed, sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
