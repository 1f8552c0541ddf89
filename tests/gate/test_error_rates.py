"""The benchmarks, with fewer runs. All of it is seeded."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from benchmarks import verdict, verdict_checks, verdict_draws, verdict_safeguards
from benchmarks.verdict import Cell, too_often
from benchmarks.verdict_worlds import CHECKS, OUTCOMES, POLICY, SHAPES, TRIALS, World
from goldgate.gate.evidence import GateInput
from goldgate.gate.power import simulate
from goldgate.gate.sequential import Drops, SequentialTest, reference_trials

pytestmark = pytest.mark.slow

RUNS = {10: 6, 50: 30, 200: 60, 1000: 30}


def test_the_quick_table_meets_every_target():
    results = {cell: verdict.measure(cell, RUNS[cell.size]) for cell in verdict.cells()}
    assert list(verdict.misses(results)) == []
    # One cell has too few runs to show a small excess, but all of them together have enough.
    for drop, error, rate in [(0, "Fail", 0.02), (0.005, "Fail", 0.05), (0.03, "Pass", 0.05)]:
        pooled = sum((counts for cell, counts in results.items() if cell.drop == drop), Counter())
        assert pooled[error] <= rate * pooled["runs"]
    assert len(list(verdict.table(results))) > 20


def test_shared_draws_save_trials_and_keep_the_error_rates():
    apart, shared = (verdict_draws.trials_per_case(50, "20% flaky", s, 300) for s in (0, 0.9))
    assert shared < apart / 2
    errors = verdict_draws.errors(200, "20% flaky", 0.9, 0.05, runs=100)
    assert not any(too_often(count, 100, 0.05) for count in errors.values())


def test_the_benchmark_notices_a_missed_target():
    results = {Cell(50, "20% flaky", 0.03): Counter(runs=2000, Pass=140, Fail=1860)}
    assert "Pass in 140 of 2000" in next(verdict.misses(results))


@pytest.mark.parametrize("outcomes", OUTCOMES)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_worlds_drop_by_what_they_claim(outcomes, shape):
    candidate, baseline = World.of(10, outcomes, 0.03, shape).means
    assert (baseline - candidate).mean() == pytest.approx(0.03)


def test_a_bet_against_a_true_claim_is_never_better_than_fair():
    """Summed exactly over every choice of cases and every outcome, after a misleading history."""
    means, chances = np.array([0.5, -0.41, 0.0]), np.array([1.0, 0.5, 0.5])
    everything, history = np.ones(3), np.array([-1.0, 1.0, 0.0])
    wealth = estimate = 0.0
    for picks, swings in product(product((0.0, 1.0), repeat=3), product((-1.0, 1.0), repeat=3)):
        chosen, drops = np.array(picks), np.array(swings)
        chance = (np.where(chosen, chances, 1 - chances) * (1 + drops * means) / 2).prod()
        test = SequentialTest(3, POLICY, fail_rate=0.05, reference_error=0)
        for _ in range(3):
            test.observe(Drops(everything, everything, history, history, everything))
        before = test.below_regression.log_wealth
        test.observe(Drops(chances, chosen, drops * chosen, drops * chosen, chosen))
        wealth += chance * np.exp(test.below_regression.log_wealth - before)
        estimate += chance * 4 * test.drop
    assert 0.5 < wealth <= 1
    assert estimate == pytest.approx(POLICY.regression)


def test_an_unchanged_model_is_seldom_called_improved_and_its_interval_holds_zero():
    world, rng = World.of(200, "20% flaky"), np.random.default_rng(0)
    decisions = [
        simulate(GateInput(world.cases(), POLICY, TRIALS, seed), lambda: world.draw(rng)).decision()
        for seed in range(300)
    ]
    assert sum(decision.improved for decision in decisions) <= 15
    assert not too_often(sum(not d.change.low <= 0 <= d.change.high for d in decisions), 300, 0.05)


@pytest.mark.parametrize("shape", SHAPES)
def test_releases_that_each_lose_a_point_are_stopped_before_four(shape):
    worst = verdict_checks.creep(200, "20% flaky", shape, runs=40)
    assert sum(runs for lost, runs in worst.items() if lost >= 4) <= 2
    assert worst[1] > 0


@pytest.mark.parametrize(
    ("gain", "runs"), list(zip(verdict_safeguards.GAINS[::2], (5, 20, 30), strict=True))
)
def test_a_gain_is_seldom_given_back(gain, runs):
    counts = verdict_safeguards.gain_then_loss(*gain, runs)
    assert counts["given back"] <= 1 < counts["pin alone"]


def test_a_violation_in_a_tenth_of_trials_is_seldom_missed():
    assert verdict_safeguards.violations_missed(2, 1, CHECKS, runs=200) <= 16


@pytest.mark.parametrize(
    ("measure", "trials", "decisive"),
    [
        (verdict_checks.against_reference, 2, False),
        (verdict_checks.against_reference, reference_trials(POLICY, 200), True),
        (verdict_checks.on_recorded, 1, False),
        (verdict_checks.on_recorded, 10, True),
    ],
)
@pytest.mark.parametrize(("drop", "error"), [(0.005, "Fail"), (0.03, "Pass")])
def test_stored_scores_keep_the_error_rates(measure, trials, decisive, drop, error):
    verdicts = measure(World.of(200, "20% flaky", drop), trials, runs=80)
    assert not too_often(verdicts[error], 80, 0.05)
    assert (verdicts["Inconclusive"] <= 8) == decisive


@pytest.mark.parametrize("suite", [(1, 0.5, None), (50, 0.8, 0.93), (1, 0.5, 1), (50, 0.9, 1)])
def test_a_floor_that_is_not_met_seldom_passes(suite):
    verdicts = verdict_safeguards.floors(*suite, verdict_safeguards.FLOORS, runs=100)
    assert not too_often(verdicts["Pass"], 100, 0.05)


@pytest.mark.parametrize("suite", [(20, 0.95, None), (50, 0.8, 0.8), (50, 0.99, 1), (3, 1.0, 1)])
def test_a_floor_that_is_met_passes(suite):
    assert verdict_safeguards.floors(*suite, verdict_safeguards.FLOORS, runs=40)["Pass"] >= 39


def test_ten_tries_at_most_double_the_error_rate():
    world = World.of(50, "deterministic", 0.03)
    counted, apart = (
        verdict_safeguards.passes_in_tries(world, 10, runs=60, counted=on) for on in (True, False)
    )
    assert counted <= 6 < apart


def test_flaky_cases_are_not_taken_for_broken_ones():
    world = World(np.full((2, 30), 0.5), continuous=False)
    rng = np.random.default_rng(0)
    findings = [f for _ in range(30) for f in world.judge(rng).decision().findings]
    assert "TooManyBrokenCases" not in [finding.reason for finding in findings]
