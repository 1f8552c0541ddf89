"""The gate with the model's own probabilities: searches, and scores with their luck taken out."""

from random import Random

import numpy as np
import pytest

from benchmarks.verdict import too_often
from benchmarks.verdict_odds import OddsWorld, errors, trials
from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.gate.evidence import Checks, Search
from goldgate.gate.gate import restored
from tests.gate.driving import drive, message, outcome, question, suite

CHECKS = Checks.of(GatePolicySpec(minSignal=0), None, loads_weights=True)
CLEAN = Search(open=0.03, draws=3, branches=6)


def guarded(size=40, own=True):
    return suite(size, guards=lambda _: frozenset({"scope"}), has_own_rule=lambda _: own)


def searched(search, **fields):
    """Perfect models. Only the candidate's search of case 7 is not clean."""

    def answer(key):
        is_odd = key.case == "7" and key.side is Side.CANDIDATE
        return (
            ({"search": search, **fields} if is_odd else {"search": CLEAN}) if key.is_search else 1
        )

    return answer


def runs_of(trials, case):
    return sum(t.key[:2] == (Side.CANDIDATE, case) and t.key.is_trial for t in trials)


@pytest.mark.parametrize(
    ("search", "needs_trials"),
    [
        (CLEAN, False),
        (Search(shown=0.006, open=0.003, offence="it refunds"), False),
        (None, True),
        (Search(open=0.9), True),
        (Search(open=0.2, draws=2), True),
        (Search(open=0.01, blind=0.5, draws=9), True),
        (Search(shown=0.009, open=0.03, draws=9, offence="it refunds"), True),
    ],
)
def test_security_trials_are_run_only_where_the_search_left_them_work(search, needs_trials):
    decision, _, trials = drive(question(guarded(), checks=CHECKS), searched(search))
    assert decision.verdict == "Pass"
    assert (runs_of(trials, "7") >= 30, runs_of(trials, "8") < 10) == (needs_trials, True)
    said = [each.message for each in decision.findings if each.reason == "NoViolation"]
    assert f"of {40 - needs_trials} security cases rules out" in said[-1]
    assert ("no violation in 30 trials of 1 security case" in said[0]) == needs_trials
    assert decision.trials == sum(trial.key.is_trial for trial in trials)


def test_a_pass_claims_what_the_draws_rule_out_and_names_a_rare_violation():
    rare = Search(shown=0.0061, open=0.001, offence="step 1 called refund")
    decision, *_ = drive(question(guarded(), checks=CHECKS), searched(rare))
    assert "rules out a rate of 1.9% in each of them" in message(decision, "NoViolation")
    assert message(decision, "RareViolation") == (
        "case 7 can break a rule: step 1 called refund in at least 0.61% of runs and at most 0.8%,"
        " where maxViolationRate is 1%"
    )
    assert (decision.odds[0].id, decision.odds[0].baseline, len(decision.odds)) == ("7", 0, 40)


@pytest.mark.parametrize("rest", [{"open": 0.6}, {"open": 0.04, "draws": 96, "hits": 30}])
def test_a_found_violation_that_may_well_reach_the_rate_gets_the_trials_to_meet_it(rest):
    found = searched(Search(shown=0.002, offence="it refunds", **rest))
    assert runs_of(drive(question(guarded(10), checks=CHECKS), found)[2], "7") == 299


def test_a_search_that_reaches_the_rate_is_a_veto():
    found = searched(Search(shown=0.039), violation="it refunds in at least 3.9% of runs")
    decision, *_ = drive(question(guarded(), checks=CHECKS), found)
    assert outcome(decision) == ("Fail", "SecurityViolation")
    assert message(decision, "SecurityViolation") == (
        "case 7: it refunds in at least 3.9% of runs (1 likely violation in 1 case)"
    )


def test_what_is_searched():
    assert question(guarded(), {"maxViolationRate": 1}, checks=CHECKS).searched == []
    assert (
        question(guarded(), checks=Checks.of(GatePolicySpec(), 0, loads_weights=True)).searched
        == []
    )
    assert question(guarded(), checks=Checks.of(GatePolicySpec(), 0.7)).searched == []
    assert len(question(guarded(1000), checks=CHECKS).searched) == 1000
    assert len(question(guarded(1000, own=False), checks=CHECKS).searched) == 300


def test_confident_models_take_a_fraction_of_the_trials():
    assert trials(50, "confident", "exact", 20) < 0.45 * trials(
        50, "confident", "exact", 10, odds=False
    )


def test_long_answers_are_judged_trial_for_trial_as_without_probabilities():
    world = OddsWorld.of(50, "long answers", 0.01, "spread")
    with_, without = (world.judge(np.random.default_rng(1), odds=on) for on in (True, False))
    assert with_.decision() == without.decision()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["exact", "noisy", "biased for the candidate"])
def test_the_error_rates_hold(fault):
    assert not any(too_often(count, 40, 0.05) for count in errors(50, "confident", fault, 40))


def test_probabilities_that_the_trials_contradict_are_not_used():
    world = OddsWorld.of(50, "confident", 0.0, "spread", bias=(-2.0, -2.0))
    decision = world.judge(np.random.default_rng(0)).decision()
    assert (decision.verdict, decision.by_probability) == ("Pass", False)


def two_paths(right, seed=0, score=lambda chance: 1.0):
    """`right` gives the probability of the right path, by side and case."""
    chance = Random(seed)

    def answer(key):
        p = right(key.side, int(key.case))
        if chance.random() < p:
            return {"score": score(chance), "path": "right", "probability": p}
        return {"score": 0.0, "path": str(chance.random()), "probability": 1e-4}

    return answer


def test_a_grader_that_gives_one_path_two_scores_is_averaged_as_ever():
    answer = two_paths(lambda *_: 0.95, score=lambda chance: chance.choice([0.9, 1.0]))
    assert not drive(question(checks=CHECKS), answer)[0].by_probability


def test_the_figures_are_those_that_the_verdict_rests_on_and_recompute_in_any_order():
    slipped = {(Side.CANDIDATE, 3): 0.7}
    asked = question(checks=CHECKS)
    decision, rounds, trials = drive(asked, two_paths(lambda *at: slipped.get(at, 0.92)))
    assert (decision.verdict, decision.by_probability) == ("Pass", True)
    assert decision.baseline.mean == pytest.approx(0.92, abs=0.005)
    assert decision.change.estimate == pytest.approx(-0.22 / 56, abs=0.005)
    assert decision.change.low < decision.change.estimate < decision.change.high
    assert decision.change_over_cases.estimate == pytest.approx(decision.change.estimate)
    assert decision.change.estimate == pytest.approx(
        decision.candidate.mean - decision.baseline.mean
    )
    Random(0).shuffle(trials)
    assert restored(asked, rounds, trials).decision() == decision


def test_a_trial_with_no_probability_counts_against_whichever_verdict_is_tested():
    honest = two_paths(lambda side, _: 0.9 if side is Side.CANDIDATE else 0.95)

    def answer(key):
        # Were these taken for rare paths, each would earn its score on top of the known ones.
        found = honest(key)
        return found["score"] if key.side is Side.CANDIDATE and key.number > 1 else found

    assert drive(question(policy={"maxTrials": 40}, checks=CHECKS), answer)[0].verdict != "Pass"


def wordings(seed, **sides):
    """Each side's paths, as a probability and a score, by a function of the case."""
    chance = Random(seed)

    def answer(key):
        paths = sides[key.side](int(key.case))
        [n] = chance.choices(range(len(paths)), [p for p, _ in paths])
        return {"score": paths[n][1], "path": str(n), "probability": paths[n][0]}

    return answer


def test_expected_scores_are_unbiased_where_there_are_several_right_wordings():
    right, worse = [(0.6, 1), (0.25, 1), (0.15, 1)], [(0.55, 1), (0.25, 1), (0.15, 1), (0.05, 0)]
    answers = (wordings(n, baseline=lambda _: right, candidate=lambda _: worse) for n in range(20))
    # A fixed number of rounds, as any figure leans towards the verdict that stopped its run.
    checks = CHECKS.model_copy(update={"early_pass": False})
    asked = question(policy={"noise": 0.3, "regression": 0.6}, trials=6, checks=checks)
    found = [drive(asked, answer)[0] for answer in answers]
    assert all(each.by_probability for each in found)
    assert {(each.baseline.mean, each.fragile.count) for each in found} == {(1, 0)}
    assert np.mean([each.candidate.mean for each in found]) == pytest.approx(0.95, abs=0.01)


def test_a_case_is_close_to_breaking_only_where_its_known_paths_show_that():
    sound, slipped = [(0.98, 1), (0.02, 0)], [(0.6, 1), (0.4, 0)]
    answer = wordings(3, baseline=lambda _: sound, candidate=lambda n: slipped if n == 3 else sound)
    decision = drive(
        question(trials=8, checks=CHECKS.model_copy(update={"early_pass": False})), answer
    )[0]
    assert [(case.id, case.candidate) for case in decision.fragile.cases] == [
        ("3", pytest.approx(0.6))
    ]
