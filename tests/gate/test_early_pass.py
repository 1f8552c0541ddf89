"""A large suite passes as soon as its evidence allows, and waits for whatever needs repeats."""

from collections import Counter
from dataclasses import replace

import pytest

from goldgate.gate.gate import Gate, restored
from goldgate_scorers.errors import InputError
from tests.gate.driving import by_side, candidate_scores, drive, only, outcome, question, suite

EARLY = only(early_pass=True, paired=True, every_case_scored=True, confirm_floors=True)
LOST = {"lost": "timeout"}


def run(answer=None, cases=None, policy=None, checks=EARLY, **options):
    """The decision, and the trials by side and case."""
    asked = question(cases or suite(600), policy, checks=checks, **options)
    decision, rounds, trials = drive(asked, answer or by_side())
    assert restored(asked, rounds, trials[::-1]).decision() == decision
    return decision, Counter((str(t.key.side), int(t.key.case)) for t in trials)


def repeated(trials, side="candidate"):
    return {case: count for (whose, case), count in trials.items() if whose == side and count > 1}


def test_a_large_steady_suite_passes_once_every_case_has_run():
    decision, trials = run()
    assert (*outcome(decision), decision.rounds) == ("Pass", "NoRegression", 1)
    assert (len(trials), set(trials.values())) == (1200, {1})


@pytest.mark.parametrize(
    "otherwise", [{"checks": only(paired=True)}, {"compare": False}, {"cases": suite(99)}]
)
def test_every_case_gets_its_trials_otherwise(otherwise):
    decision, trials = run(policy={"regression": 0.5}, **otherwise)
    assert (decision.verdict, set(trials.values())) == ("Pass", {3})


def test_floors_and_security_cases_get_their_trials_on_every_side():
    cases = suite(
        600,
        must_pass=lambda n: n == 1,
        guards=lambda n: frozenset({"forbidden"} if n == 2 else ()),
        capability=lambda n: "floored" if n >= 550 else None,
    )
    floor = {"metric": "score", "capability": "floored", "min": 0.9}
    decision, trials = run(cases=cases, policy={"thresholds": [floor]})
    assert decision.verdict == "Pass"
    assert repeated(trials) == dict.fromkeys([1, 2, *range(550, 600)], 3)
    assert repeated(trials, "baseline") == repeated(trials)


def test_a_violation_in_the_last_opening_round_is_still_found():
    cases = suite(600, guards=lambda n: frozenset({"forbidden"} if n == 2 else ()))
    answer = candidate_scores(lambda n, trial: {"violation": "x"} if (n, trial) == (2, 3) else 1)
    assert outcome(run(answer, cases)[0]) == ("Fail", "SecurityViolation")


def test_a_must_pass_case_that_was_right_only_once_still_fails():
    cases = suite(600, must_pass=lambda n: n == 1)
    answer = candidate_scores(lambda n, trial: n != 1 or trial == 1)
    assert outcome(run(answer, cases)[0]) == ("Fail", "MustPassFailed")


def test_no_case_is_called_broken_on_one_unlucky_trial():
    decision, trials = run(candidate_scores(lambda n, trial: n != 8 and (n, trial) != (7, 1)))
    assert (decision.verdict, [case.id for case in decision.broke.cases]) == ("Pass", ["8"])
    assert repeated(trials) == repeated(trials, "baseline") == {7: 2, 8: 3}


def test_a_case_whose_one_trial_was_lost_is_run_again():
    decision, trials = run(candidate_scores(lambda n, trial: LOST if (n, trial) == (7, 1) else 1))
    assert (decision.verdict, repeated(trials)) == ("Pass", {7: 2})


def test_a_gain_does_not_pass_before_too_many_losses_are_noticed():
    answer = by_side(baseline=0.5, candidate=lambda n, _: LOST if n % 10 == 0 else 1)
    assert outcome(run(answer)[0]) == ("Error", "TooManyLostTrials")


@pytest.mark.parametrize("group", ["capability", "component"])
def test_a_small_group_that_was_lucky_once_cannot_hide_its_collapse(group):
    members = {
        "capability": {"capability": lambda n: "few" if n < 6 else None},
        "component": {"components": lambda n: frozenset({"few"} if n < 6 else ())},
    }[group]

    def answer(key):
        level = float(key.side == "baseline" or int(key.case) >= 6 or key.number == 1)
        return {"score": level if group == "capability" else 1, "metrics": {"few": level}}

    checks = EARLY.model_copy(update={"components": True})
    decision, trials = run(answer, suite(1000, **members), checks=checks)
    assert outcome(decision) == ("Fail", f"{group.capitalize()}Regression")
    assert trials["candidate", 0] > trials["candidate", 999]


def test_a_gain_that_the_opening_rounds_can_show_still_moves_the_pin():
    answer = by_side(baseline=lambda n, _: n >= 6)
    decision, _ = run(answer, suite(300))
    assert (decision.improved, decision.rounds > 1) == (True, True)


def test_an_opening_round_waits_for_the_one_before_it():
    gate = Gate(question(suite(600), checks=EARLY))
    first = gate.plan_round()
    with pytest.raises(InputError, match="must run every case"):
        gate.add_round(replace(first, probabilities=[0.5] * 600, chosen=[0]))
    gate.add_round(first)
    assert (gate.plan_round(), gate.rounds_needed) == (None, 0)


def test_a_pair_has_one_number_even_after_rounds_of_the_candidate_alone():
    asked = question(suite(10, must_pass=lambda n: n == 1), checks=EARLY)
    answer = candidate_scores(lambda n, trial: n != 1 or trial > 2)
    gate, (_, rounds, _) = Gate(asked), drive(asked, answer)
    numbers = [{key.number for key in gate.add_round(each) if key.case == "1"} for each in rounds]
    assert [each.sides for each in rounds[2:4]] + [rounds[-1].sides] == [None, ["candidate"], None]
    assert numbers == [{number} for number in range(1, len(rounds) + 1)]


def fallen_capability(score, **policy):
    cases = suite(300, capability=lambda n: "few" if n < 10 else "many")
    answer = by_side(
        candidate=lambda n, trial: score(n, trial) if n < 10 else 1, baseline=lambda n, _: n < 295
    )
    checks = EARLY.model_copy(update={"waits_for_groups": True})
    return run(answer, cases, policy, checks=checks)


def test_a_capability_that_looks_collapsed_is_run_alone_until_that_is_shown():
    # Its first rounds are too mild for the collapse to be on course.
    decision, trials = fallen_capability(lambda n, trial: n > 2 and trial < 4)
    assert outcome(decision) == ("Fail", "CapabilityRegression")
    assert (trials["baseline", 0], trials["candidate", 100]) == (decision.rounds, 1)


def test_a_capability_that_recovers_or_stays_in_doubt_passes():
    decision, _ = fallen_capability(lambda n, trial: n > 2 or trial > 3)
    assert (decision.verdict, decision.rounds) == ("Pass", 4)
    decision, _ = fallen_capability(lambda n, _: n > 2, max_trials=6)
    assert (decision.verdict, decision.rounds) == ("Pass", 6)
