"""Preference by a pairwise judge, the timing of two servers, and saying less."""

import numpy as np
import pytest

from benchmarks.verdict import too_often
from benchmarks.verdict_unlabelled import BLIND, JUDGES, outcomes, timed
from goldgate.api.models import Side
from goldgate.gate.evidence import Turn
from goldgate.gate.gate import restored
from tests.gate.driving import (
    ALL_CHECKS,
    by_side,
    decided,
    drive,
    message,
    outcome,
    question,
    suite,
)

TIMED = ALL_CHECKS.model_copy(update={"timed": True, "min_signal": 0})


def requests(size=200, **options):
    return question(suite(size, is_compared=lambda _: True), trials=1, checks=ALL_CHECKS, **options)


def judging(score, serving=0.5):
    """A judge that sees through every spoilt reply. `score` is a function of the case."""

    def answer(key):
        if key.is_pair and key.side is not Side.DECOY:
            return score(int(key.case)) if key.side is Side.BASELINE else serving
        return 1

    return answer


@pytest.mark.parametrize(
    ("score", "expected", "improved"),
    [
        (lambda n: 0.5, ("Pass", "PreferenceHeld"), False),
        (lambda n: 1 if n % 4 == 0 else 0.5, ("Pass", "Preferred"), True),
        (lambda n: 0 if n % 4 == 0 else 0.5, ("Fail", "NotPreferred"), False),
        # Each case always goes the same way, so other requests might go otherwise.
        (lambda n: n % 2, ("Inconclusive", "PreferenceInDoubt"), False),
        (lambda n: {"lost": "down"} if n % 9 == 0 else 1, ("Error", "TooManyLostTrials"), False),
    ],
)
def test_the_verdict_of_a_pairwise_judge(score, expected, improved):
    decision, rounds, trials = drive(requests(), judging(score))
    assert (outcome(decision), decision.improved, decision.signal) == (expected, improved, None)
    assert restored(requests(), rounds, trials[::-1]).decision() == decision
    assert decision.trials == 400 * decision.rounds


def test_a_pass_says_what_it_is_a_claim_about():
    decision = decided(requests(), judging(lambda n: 0.5))
    said = message(decision, "PreferenceHeld")
    assert "on requests like these 200, in that judge's opinion" in said
    assert (decision.preference.ties, decision.rounds) == (200, 1)


def test_a_few_requests_that_tie_say_little_of_others():
    assert outcome(decided(requests(10), judging(lambda n: 0.5)))[1] == "PreferenceInDoubt"


def test_it_must_also_hold_against_what_is_serving():
    decision = decided(requests(serving=True), judging(lambda n: 1, serving=0))
    assert (outcome(decision), decision.findings[0].side) == (("Fail", "NotPreferred"), "serving")


def test_stored_scores_cannot_stand_in_for_replies():
    stored = {str(n): [1.0] * 30 for n in range(200)}
    decision = decided(requests(reference=stored), judging(lambda n: 1))
    assert outcome(decision) == ("Inconclusive", "SuiteCannotTell")


@pytest.mark.parametrize("judge", BLIND)
def test_a_judge_that_cannot_tell_gives_no_verdict(judge):
    assert outcomes(200, 0.0, BLIND[judge], 4)[0] == {"Inconclusive": 4}
    assert outcomes(200, 0.5, BLIND[judge], 2)[0] == {"Inconclusive": 2}


@pytest.mark.slow
def test_the_error_rates_of_preference_hold_with_a_biased_judge():
    judge = JUDGES["for the first, 20%"]
    assert not too_often(outcomes(500, 0.12 / judge.keenness, judge, 30)[0]["Pass"], 30, 0.05)
    assert not too_often(outcomes(500, 0.02 / judge.keenness, judge, 30)[0]["Fail"], 30, 0.05)


def test_the_error_rates_of_time_hold_under_a_wandering_load():
    rng = np.random.default_rng(0)
    at_limit, triple = ([timed(rng, r, 0.15, 0.1)[0] for _ in range(200)] for r in (2, 3))
    assert not too_often(sum(at_limit), 200, 0.05)
    assert not too_often(200 - sum(triple), 200, 0.05)


def timing(*turns):
    return lambda key: {"turns": turns} if key.is_timing else 1


@pytest.mark.parametrize(
    ("turn", "reasons"),
    [
        (Turn((1, 1.5), (0.2, 0.3)), ["NoRegression"]),
        (Turn((0.002, 0.02)), ["NoRegression"]),
        (Turn((1, 3)), ["TooSlow"]),
        (Turn((10, 11), (0.2, 1.2)), ["TooSlow"]),
    ],
)
def test_a_candidate_that_is_shown_to_be_too_slow_fails_before_any_trial(turn, reasons):
    decision, _, trials = drive(question(checks=TIMED), timing(*[turn] * 4))
    assert [finding.reason for finding in decision.findings][:1] == reasons
    assert decision.latency.candidate_seconds == turn.whole[1]
    assert restored(question(checks=TIMED), _[:1], trials[:1]).verdict() == (
        "Fail" if reasons == ["TooSlow"] else None
    )


def test_where_time_cannot_be_measured_fairly_nothing_is_decided():
    assert "could not be timed" in message(
        decided(question(checks=TIMED), timing()), "WeakEvidence"
    )
    untimed = question(
        policy={"maxLatencyRatio": 1.2}, checks=TIMED.model_copy(update={"timed": False})
    )
    assert "is not judged" in message(decided(untimed, timing()), "WeakEvidence")
    assert decided(question(policy={"maxLatencyRatio": 0}, checks=TIMED), timing()).latency is None


@pytest.mark.parametrize(
    ("characters", "expected"),
    [
        (400, ("Pass", "Improved")),
        (360, ("Pass", "NoRegression")),
        (200, ("Inconclusive", "SuiteCannotTell")),
    ],
)
def test_saying_less_does_not_win_where_no_grader_would_notice(characters, expected):
    cases = suite(decoys=lambda _: 1, misses_omissions=lambda _: True)
    answer = by_side(
        baseline=lambda case, _: {"score": float(case % 3 > 0), "characters": 400},
        candidate=lambda *_: {"score": 1.0, "characters": characters},
    )
    assert outcome(decided(question(cases, checks=ALL_CHECKS), answer)) == expected
