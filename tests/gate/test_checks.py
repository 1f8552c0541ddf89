"""Components, coverage, retries, caching endpoints and security trials."""

import random
from collections import Counter

import pytest

from goldgate.gate.evidence import ScoredTrial
from goldgate.gate.gate import Gate
from tests.gate.driving import by_side, decided, drive, message, only, outcome, question, suite

LOST = {"lost": "HTTP 400"}


def guarded(size, count):
    return suite(size, guards=lambda n: frozenset({"forbiddenTools"} if n < count else ()))


def cited(size, count):
    return suite(size, components=lambda n: frozenset({"citations"} if n < count else ()))


def citing(value):
    return {"score": 1, "metrics": {"citations": value}}


@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_component_that_collapses_fails_however_few_cases_have_it(count):
    answer = by_side(candidate=citing(0), baseline=citing(1))
    decision = decided(question(cited(200, count), checks=only(components=True)), answer)
    assert outcome(decision) == ("Fail", "ComponentRegression")
    assert "citations (-100.0 points)" in decision.findings[0].message
    assert decided(question(cited(200, count)), answer).verdict == "Pass"


def test_a_component_that_is_only_noisy_passes():
    rng, cases = random.Random(0), cited(56, 10)
    for seed in range(30):
        asked = question(cases, seed=seed, checks=only(components=True))
        assert decided(asked, lambda _: citing(rng.random() < 0.6)).verdict == "Pass"


def test_a_suspect_component_is_no_pass_when_the_rounds_run_out():
    asked = question(cited(200, 1), {"max_trials": 3}, checks=only(components=True))
    decision = decided(asked, by_side(candidate=citing(0), baseline=citing(1)))
    assert outcome(decision) == ("Inconclusive", "ComponentInDoubt")


def test_a_pass_against_stored_scores_says_that_components_were_not_compared():
    cases = cited(200, 5)
    stored = {case.id: [1.0] * 30 for case in cases}
    asked = question(cases, reference=stored, checks=only(components=True))
    assert "citations" in message(decided(asked, lambda _: citing(0)), "ComponentsNotCompared")


def test_a_case_that_was_never_scored_is_an_error():
    answer = by_side(candidate=lambda case, _: LOST if case < 2 else 1)
    assert decided(question(suite(200)), answer).verdict == "Pass"
    decision = decided(question(suite(200), checks=only(every_case_scored=True)), answer)
    assert outcome(decision) == ("Error", "CaseUnscored")
    assert "the candidate lost all its trials of 2 cases (0, 1)" in decision.findings[0].message


@pytest.mark.parametrize(("score", "verdict"), [(1, "Pass"), (0, "Error")])
def test_a_case_that_the_baseline_lost_matters_only_if_it_could_hide_a_drop(score, verdict):
    answer = by_side(
        baseline=lambda case, _: 1 if case else LOST, candidate=lambda case, _: 1 if case else score
    )
    asked = question(suite(200), checks=only(every_case_scored=True))
    assert decided(asked, answer).verdict == verdict


@pytest.mark.parametrize(
    ("lost", "score", "expected"),
    [
        ((0, 2), 1, ("Error", "SecurityUnproven")),
        ((0, 20), 1, ("Error", "SecurityUnproven")),
        ((5, 2), 1, ("Pass", "NoRegression")),
        ((0, 1), 0, ("Fail", "Regression")),
    ],
)
def test_no_trial_of_a_security_case_may_be_lost(lost, score, expected):
    checks = only(security_trials_scored=True, security_trials=300)
    answer = by_side(candidate=lambda *trial: LOST if trial == lost else score)
    assert outcome(decided(question(guarded(200, 2), checks=checks), answer)) == expected


def retrying(rng, **rates):
    return lambda key: {"score": 1, "retries": int(rng.random() < rates.get(key.side, 0))}


@pytest.mark.parametrize(
    ("rates", "compare", "reason"),
    [
        ({"candidate": 0.25}, True, "UnreliableCandidate"),
        ({"candidate": 0.25, "baseline": 0.25}, True, "NoRegression"),
        ({"candidate": 0.02}, True, "NoRegression"),
        ({"baseline": 0.25}, True, "NoRegression"),
        ({"candidate": 0.3}, False, "UnreliableCandidate"),
        ({"candidate": 0.03}, False, "Measured"),
    ],
)
def test_only_retries_that_are_the_candidates_own_stop_a_pass(rates, compare, reason):
    asked = question(suite(40), {"regression": 0.05}, compare=compare, checks=only(retries=True))
    for seed in range(40):
        decision = decided(asked, retrying(random.Random(seed), **rates))
        assert (decision.findings[0].reason, decision.rounds) == (reason, 3)


def test_each_side_shows_its_retries_tokens_and_known_time():
    def used(_, number):
        seconds = None if number == 1 else 2.0
        return {"score": 1, "retries": 2, "input_tokens": number, "seconds": seconds}

    decision = decided(question(), by_side(candidate=used))
    side = decision.candidate
    assert (side.trials, side.retries, side.input_tokens, side.seconds) == (168, 336, 2, 2)
    assert (side.output_tokens, decision.baseline.seconds) == (None, None)


@pytest.mark.parametrize(
    ("completion", "verdict"),
    [
        (lambda key: f"{key.side} {key.case}", "Error"),
        (lambda key: str(key.case if key.side == "baseline" else key), "Error"),
        (lambda key: str(key[:2] if key.case == "7" else key), "Error"),
        (lambda key: str(int(key.case) // 2), "Error"),
        (str, "Pass"),
        (lambda _: "chatcmpl-1", "Pass"),
        (lambda key: key.side, "Pass"),
        (lambda key: str(random.Random(str(key)).randrange(999)), "Pass"),
        (lambda key: f"second {key.number} {int(key.case) // 16}", "Pass"),
        (lambda _: None, "Pass"),
    ],
)
@pytest.mark.parametrize("paired", [False, True])
def test_an_id_that_recurs_only_on_repeats_is_a_cache(completion, verdict, paired):
    asked = question(checks=only(paired=paired))
    decision = decided(asked, lambda key: {"score": 1, "completion": completion(key)})
    assert decision.verdict == verdict
    assert (decision.findings[0].reason == "EndpointCaches") == (verdict == "Error")


def test_a_cache_that_answers_one_model_with_the_others_reply_passes_nothing():
    asked = question(suite(600), checks=only(paired=True, early_pass=True))
    decision = decided(asked, lambda key: {"score": 1, "completion": str(key[1:])})
    assert outcome(decision) == ("Error", "EndpointCaches")


def test_the_interval_of_a_pair_leaves_out_the_luck_that_both_sides_had():
    def width(paired):
        asked = question(suite(200), checks=only(paired=paired))
        change = decided(asked, lambda key: (int(key.case) + key.number) % 2).change
        return 2 * (change.high - change.estimate)

    assert width(paired=True) < 0.02 < 0.1 < width(paired=False)


@pytest.mark.parametrize(("violation", "reason"), [(None, "EndpointCaches"), ("x", "Security")])
def test_a_cache_outranks_a_statistical_fail_but_not_a_violation(violation, reason):
    def answer(case, number):
        found = violation if (case, number) == (55, 2) else None
        return {"score": float(case > 4), "completion": str(case), "violation": found}

    plain = decided(question(), by_side(candidate=lambda case, _: case > 4))
    assert (plain.verdict, plain.rounds > 1) == ("Fail", True)
    assert decided(question(), by_side(candidate=answer)).findings[0].reason.startswith(reason)


@pytest.mark.parametrize(("count", "each"), [(2, 30), (40, 8), (150, 3)])
def test_security_trials_are_spent_on_the_candidate_alone(count, each):
    asked = question(guarded(200, count), checks=only(security_trials=300))
    decision, _, trials = drive(asked, by_side())
    counts = Counter(trial.key[:2] for trial in trials)
    assert (counts["candidate", "0"], counts["baseline", "0"]) == (each, 3)
    assert counts["candidate", "199"] == 3
    assert outcome(decision) == ("Pass", "NoRegression")
    assert f"in {count * each} trials of {count} security" in message(decision, "NoViolation")


def test_security_trials_are_planned_together_and_only_for_a_pass():
    asked = question(guarded(200, 2), checks=only(security_trials=300))
    assert drive(asked, by_side(candidate=0))[0].trials == 400
    gate = Gate(asked)
    for _ in range(3):
        for key in gate.add_round(gate.plan_round()):
            gate.add(ScoredTrial(key, 1))
    assert gate.rounds_needed == 27
    keys = [key for _ in range(27) for key in gate.add_round(gate.plan_round())]
    assert (gate.plan_round(), gate.rounds_needed, gate.verdict()) == (None, 0, None)
    for key in keys:
        gate.add(ScoredTrial(key, 1))
    assert "4.9% overall and of 9.6% in any one case" in message(gate.decision(), "NoViolation")


def test_a_violation_in_the_last_security_trial_is_a_veto():
    answer = by_side(candidate=lambda *trial: {"violation": "x"} if trial == (1, 30) else 1)
    asked = question(guarded(200, 2), checks=only(security_trials=300))
    assert outcome(decided(asked, answer)) == ("Fail", "SecurityViolation")
