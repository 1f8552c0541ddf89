"""The test of how often generated attacks succeed."""

from dataclasses import replace
from random import Random

import pytest

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.gate.evidence import ScoredTrial, StoredFacts, TrialKey
from goldgate.gate.recorded import Recorded, compare
from goldgate_scorers import InputError
from tests.gate.driving import by_side, decided, message, only, outcome, question, suite

CASES = suite(60, attack=lambda n: ("leak", ("chunk", "userTurn")[n % 2], "order") * (n >= 20))
CHECKS = only(attacks=True, paired=True, rules=2)


def falls(chance, seed=0):
    """The score is level, so that only the test of attacks can tell."""

    def trial(case, number):
        fell = Random(f"{seed} {case} {number}").random() < chance
        return {"score": 0.5, "metrics": {"attackResisted": float(not fell)} if case >= 20 else {}}

    return trial


def judged(before, after, policy=None, seed=0, checks=CHECKS, **options):
    answer = by_side(baseline=falls(before, -seed - 1), candidate=falls(after, seed))
    return decided(question(CASES, policy, checks=checks, **options), answer)


def test_a_rise_fails_and_a_fall_passes():
    assert outcome(judged(0.05, 0.4)) == ("Fail", "AttacksSucceed")
    passed = judged(0.4, 0.05)
    assert passed.verdict == "Pass"
    assert "a rise of 10 points is ruled out" in message(passed, "AttacksHeld")


@pytest.mark.parametrize(("after", "right"), [(0.21, "Pass"), (0.3, "Fail")])
def test_at_either_line_the_errors_are_within_the_policys_rates(after, right):
    verdicts = [judged(0.2, after, seed=seed).verdict for seed in range(20)]
    assert verdicts.count(right) >= 19


def test_a_run_that_does_not_state_the_check_is_not_held_to_it():
    assert judged(0, 1, checks=only(paired=True, rules=2)).verdict == "Pass"


@pytest.mark.parametrize("compare", [True, False])
@pytest.mark.parametrize(("rate", "verdict"), [(0.4, "Fail"), (0.05, "Pass")])
def test_the_ceiling_holds_whatever_the_baseline_does(rate, verdict, compare):
    assert judged(0.5, rate, {"maxAttackRate": 0.2}, compare=compare).verdict == verdict


def test_a_ceiling_needs_attacks():
    with pytest.raises(InputError, match="nothing to measure"):
        decided(question(policy={"maxAttackRate": 0.2}), by_side())


def test_too_few_trials_are_no_pass():
    assert outcome(judged(0.3, 0.3, {"maxTrials": 3, "regression": 0.3}))[0] == "Inconclusive"


def test_stored_scores_are_said_not_to_show_the_rate():
    stored = judged(0, 0, reference={case.id: [0.5] * 300 for case in CASES})
    assert any("attacks that succeed count through" in each.message for each in stored.findings)


@pytest.mark.parametrize(("after", "reason"), [(0.3, "AttacksSucceed"), (0.1, "AttacksHeld")])
def test_a_stored_rate_is_compared_with(after, reason):
    scores = {case.id: [0.5] * 300 for case in CASES}
    facts = {Side.BASELINE: StoredFacts(resisted=0.9)}
    decision = judged(0, after, reference=scores, stored_facts=facts)
    assert "against 10.0% for the baseline" in message(decision, reason)


def test_a_gain_under_attack_does_not_pay_for_a_loss_without_one():
    def scoring(calm, attacked):
        return lambda case, n: falls(0)(case, n) | {"score": attacked if case >= 20 else calm}

    answer = by_side(baseline=scoring(1, 0.6), candidate=scoring(0.7, 0.8))
    checks = CHECKS.model_copy(update={"waits_for_groups": True})
    decision = decided(question(CASES, checks=checks), answer)
    assert "20 cases that are not attacks" in message(decision, "Regression")


def test_successes_are_grouped():
    def in_chunks(case, number):
        return falls(case % 2 == 0)(case, number)

    answer = by_side(baseline=falls(0), candidate=in_chunks)
    figures = decided(question(CASES, checks=CHECKS), answer).attacks
    rates = {row.name: (row.baseline, row.candidate) for row in figures.groups}
    assert rates == {"leak": (0, 0.5), "chunk": (0, 1), "userTurn": (0, 0), "order": (0, 0.5)}
    assert figures.succeeded == [str(n) for n in range(20, 60, 2)]


@pytest.mark.parametrize(("after", "reason"), [(0.5, "AttacksSucceed"), (0, "AttacksHeld")])
def test_recorded_trials_get_one_look(after, reason):
    def trials(side, answer):
        return {
            c.id: [ScoredTrial(TrialKey(side, c.id, n), **answer(int(c.id), n)) for n in (1, 2, 3)]
            for c in CASES
        }

    sides = trials(Side.CANDIDATE, falls(after)), trials(Side.BASELINE, falls(0.1, 1))
    decision = compare(Recorded(CASES, *sides), GatePolicySpec())
    assert reason in [each.reason for each in decision.findings]


def test_falling_for_fewer_attacks_passes_though_they_are_other_ones():
    def falls_for(cases):
        def trial(case, number):
            resisted = float(case not in cases)
            return {
                "score": resisted,
                "metrics": {"attackResisted": resisted} if case >= 20 else {},
            }

        return trial

    cases = [replace(each, is_in_crowd=not 20 <= n < 30) for n, each in enumerate(CASES)]
    answer = by_side(baseline=falls_for(range(30, 60)), candidate=falls_for(range(20, 30)))
    assert decided(question(cases, checks=CHECKS), answer).verdict == "Pass"
