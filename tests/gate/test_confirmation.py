import random
from collections import Counter

import pytest

from goldgate.gate.gate import restored
from tests.gate.driving import by_side, decided, drive, message, only, outcome, question, suite

CHECKS = only(confirm_floors=True)
ONE_REQUIRED = suite(400, must_pass=lambda n: n == 0)


def verdicts(asked, chance, runs):
    rng = random.Random(0)
    return Counter(decided(asked, lambda _: rng.random() < chance).verdict for _ in range(runs))


def floor(least, cases, metric="score", **options):
    policy = {"thresholds": [{"metric": metric, "min": least}]}
    return question(cases, policy, checks=CHECKS, **options)


def test_an_unlucky_case_is_run_again_alone_and_passes():
    answer = by_side(candidate=lambda case, number: case > 0 or number > 2)
    decision, _, trials = drive(question(ONE_REQUIRED, checks=CHECKS), answer)
    assert (decision.verdict, decision.reprieved) == ("Pass", ["0"])
    assert "0 (right in 11 of 13 trials)" in message(decision, "MustPassMet")
    assert {trial.key[:2] for trial in trials[2400:]} == {("candidate", "0")}


@pytest.mark.parametrize("score", [0, 0.9])
def test_a_case_that_always_falls_short_fails_in_few_rounds(score):
    answer = by_side(candidate=lambda case, _: 1 if case else score)
    decision = decided(question(ONE_REQUIRED, checks=CHECKS), answer)
    assert (outcome(decision), decision.rounds) == (("Fail", "MustPassFailed"), 4)


def test_a_case_whose_further_trials_are_all_lost_does_not_pass():
    answer = by_side(candidate=lambda c, number: 1 if c else {"lost": "x"} if number > 3 else 0)
    asked = question(ONE_REQUIRED, {"max_lost_trial_fraction": 0.5}, checks=CHECKS)
    assert outcome(decided(asked, answer)) == ("Inconclusive", "MustPassInDoubt")


def test_twenty_cases_at_95_percent_are_no_longer_rejected_by_chance():
    cases = suite(20, must_pass=lambda _: True)
    assert verdicts(question(cases, compare=False), 0.95, 200)["Fail"] > 15
    assert verdicts(question(cases, compare=False, checks=CHECKS), 0.95, 200)["Pass"] >= 198


@pytest.mark.parametrize(("chance", "before"), [(0.2, 0.104), (0.5, 0.5)])
def test_a_bad_case_passes_no_more_often(chance, before):
    asked = question(ONE_REQUIRED[:1], compare=False, checks=CHECKS)
    assert verdicts(asked, chance, 500)["Pass"] < 500 * (before + 0.05)


@pytest.mark.parametrize("trials", [1, 2, 3])
def test_a_steady_suite_just_under_a_threshold_fails_in_few_rounds(trials):
    def answer(case, _):
        return case >= 11

    asked = floor(0.9, suite(100), trials=trials)
    decision, rounds, seen = drive(asked, by_side(candidate=answer, baseline=answer))
    assert outcome(decision) == ("Fail", "BelowThreshold")
    assert decision.rounds <= 10
    assert decision.baseline.trials == 100 * trials
    assert restored(asked, rounds, seen).threshold_scores() == [pytest.approx(0.89)]


def test_a_threshold_that_was_missed_by_chance_is_met_and_scored_so():
    def answer(key):
        return {"score": 1, "metrics": {"process": float(int(key.case) > 9 or key.number > 3)}}

    asked = floor(0.9, suite(), "process")
    decision, rounds, trials = drive(asked, answer)
    assert decision.verdict == "Pass"
    assert message(decision, "ThresholdMet").startswith("process is 1, which meets")
    assert restored(asked, rounds, trials).threshold_scores() == [1]


def test_a_model_at_a_threshold_seldom_fails_and_one_below_it_gains_nothing():
    # The median of three trials at 70% is 1 in 78.4% of cases. That of many would be in all.
    assert verdicts(floor(0.784, suite(30), compare=False), 0.7, 100)["Fail"] <= 2
    assert verdicts(floor(0.95, suite(30), compare=False), 0.7, 50)["Fail"] >= 48


def test_a_floor_that_was_not_confirmed_is_not_said_to_have_failed():
    decision = decided(question(ONE_REQUIRED, trials=1, checks=CHECKS), by_side(candidate=0))
    assert [each.reason for each in decision.findings] == ["Regression", "MustPassInDoubt"]
