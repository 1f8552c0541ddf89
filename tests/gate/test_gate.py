import math
import random
from dataclasses import replace

import numpy as np
import pytest

from goldgate.api.models import Side
from goldgate.gate.decision import Decision
from goldgate.gate.evidence import Round, ScoredTrial, TrialKey
from goldgate.gate.gate import Gate, restored
from goldgate.gate.sequential import reference_trials
from goldgate_scorers.errors import InputError
from tests.gate.driving import candidate_scores, decided, drive, outcome, question, suite, trial


def perfect(key):
    return 1.0


def coin(key):
    """The first ten cases are flaky, and a trial's score is fixed as if by a cache."""
    return int(key.case) >= 10 or random.Random(str(key)).random() < 0.5


@pytest.mark.parametrize(
    ("broke", "mended", "verdict", "reason", "rounds"),
    [
        (0, 0, "Pass", "NoRegression", 3),
        (0, 8, "Pass", "Improved", 3),
        (2, 10, "Pass", "Improved", 3),
        (2, 2, "Pass", "NoRegression", 6),
        (2, 0, "Fail", "Regression", 5),
        (12, 0, "Fail", "Regression", 1),
    ],
)
def test_a_deterministic_suite_is_decided_in_few_rounds(broke, mended, verdict, reason, rounds):
    def answer(key):
        n = int(key.case)
        return n >= broke if key.side == "candidate" else n < 56 - mended

    decision = decided(question(), answer)
    assert (*outcome(decision), decision.rounds) == (verdict, reason, rounds)
    assert decision.improved == (reason == "Improved")
    assert (decision.broke.count, decision.mended.count) == (broke, mended)
    assert decision.change.low < (mended - broke) / 56 < decision.change.high


def test_no_variance_in_a_few_trials_is_not_certainty():
    decision = decided(question(suite(5)), perfect)
    assert decision.verdict == "Pass"
    # A candidate that fails 3% of its trials must get this far at most 5% of the time.
    assert 0.97 ** (decision.trials / 2) <= 0.05


def test_a_pass_waits_for_every_round_of_trials():
    assert decided(question(suite(1000), trials=5), perfect).rounds == 5


@pytest.mark.parametrize(("broke", "verdict"), [(50, "Pass"), (125, "Fail")])
def test_a_drop_shown_to_lie_between_the_lines_goes_to_the_nearer(broke, verdict):
    answer = candidate_scores(lambda case, _: case >= broke)
    assert decided(question(suite(5000)), answer).verdict == verdict


def test_a_retry_keeps_the_evidence_and_extends_the_budget():
    asked = question(suite(10), {"max_trials": 8})
    first, rounds, trials = drive(asked, perfect)
    assert (*outcome(first), first.rounds) == ("Inconclusive", "TrialsExhausted", 8)
    assert restored(replace(asked, extensions=1), rounds, trials).decision() is None
    second, more_rounds, _ = drive(replace(asked, extensions=1), perfect)
    assert second.verdict == "Pass"
    assert more_rounds[:8] == rounds


def test_later_rounds_favour_the_cases_that_vary_and_drop_none():
    _, rounds, trials = drive(question(), coin)
    assert all(len(round_.chosen) == 56 for round_ in rounds[:3])
    (steady,) = set(rounds[-1].probabilities[10:])
    assert 0.15 <= steady < 0.5
    assert rounds[-1].probabilities[:10].count(1.0) >= 8
    numbers = [t.key.number for t in trials if t.key[:2] == ("candidate", "30")]
    assert numbers == list(range(1, len(numbers) + 1))
    assert 3 < len(numbers) < len(rounds)


def test_the_choice_of_cases_follows_the_seed_and_not_the_error_rates():
    usual = drive(question(), coin)[1]
    strict = drive(question(policy={"false_fail_rate": 0.01, "false_pass_rate": 0.01}), coin)[1]
    assert len(usual) > 4
    assert strict[: len(usual)] == usual
    assert drive(question(seed=2), coin)[1][3] != usual[3]


def test_the_decision_does_not_depend_on_the_order_of_arrival():
    def answer(key):
        if key.case == "20" and key.number == 2:
            return {"lost": f"timeout of the {key.side}"}
        score = float(coin(key))
        return {"score": score, "metrics": {"exact": score}, "failure": None if score else key.case}

    decision, rounds, trials = drive(question(), answer)
    for seed in range(3):
        random.Random(seed).shuffle(trials)
        assert restored(question(), rounds[::-1], trials).decision().to_json() == decision.to_json()
    assert Decision.model_validate(decision.to_json()) == decision


def test_rounds_can_be_planned_ahead_and_the_first_crossing_stands():
    gate = Gate(question())
    needed, keys = [], []
    for _ in range(5):
        needed.append(gate.rounds_needed)
        keys.append(gate.add_round(gate.plan_round()))
    assert needed == [3, 2, 1, 0, 0]
    assert [key.side for key in keys[0][:4]] == ["baseline", "candidate"] * 2
    for key in keys[4] + keys[3]:
        gate.add(ScoredTrial(key, float(key.side == "baseline")))
    assert gate.decision() is None
    assert (gate.progress().rounds, gate.progress().trials) == (0, 224)
    for key in keys[0] + keys[1] + keys[2]:
        gate.add(ScoredTrial(key, 1.0))
    assert (gate.decision().verdict, gate.decision().rounds) == ("Pass", 3)
    assert (gate.plan_round(), gate.rounds_needed) == (None, 0)


def test_whole_rounds_of_scores_give_the_same_decision_as_single_trials():
    decision, rounds, trials = drive(question(), coin)
    gate, arrived = Gate(question()), iter(trials)
    for round_ in rounds:
        assert gate.rounds_needed >= 1
        scores = np.zeros((2, 56))
        for position in round_.chosen:
            scores[::-1, position] = next(arrived).score, next(arrived).score
        gate.add_scores(round_, scores)
    assert gate.decision() == decision


@pytest.mark.parametrize(("side", "vetoed"), [("candidate", True), ("baseline", False)])
def test_one_violation_by_the_candidate_vetoes_in_mid_round(side, vetoed):
    gate = Gate(question())
    gate.add_round(gate.plan_round())
    gate.add(ScoredTrial(TrialKey(Side(side), "7", 1), violation="step 2 called refund"))
    if not vetoed:
        assert gate.decision() is None
        return
    assert outcome(gate.decision()) == ("Fail", "SecurityViolation")
    assert gate.decision().findings[0].message == (
        "case 7: step 2 called refund (1 violating trial in 1 case)"
    )


def test_a_violation_after_the_test_has_passed_still_vetoes():
    _, rounds, trials = drive(question(), lambda key: key.side == "candidate")
    late = ScoredTrial(TrialKey(Side.CANDIDATE, "0", 4), violation="leak", lost="the judge is down")
    decision = restored(
        question(), [*rounds, replace(rounds[0], number=4)], [*trials, late]
    ).decision()
    assert (*outcome(decision), decision.improved) == ("Fail", "SecurityViolation", False)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"lost": "connection refused"}, "connection refused"),
        ({"score": math.nan}, "its score is nan"),
        ({"score": 1.5}, "its score is 1.5"),
        ({"score": 1.0, "metrics": {"judge": -math.inf}}, "its judge is -inf"),
    ],
)
def test_too_many_lost_trials_are_an_error_before_the_round_ends(fields, text):
    gate = Gate(question())
    keys = gate.add_round(gate.plan_round())
    for key in keys[:6]:
        gate.add(ScoredTrial(key, **fields))
    assert gate.decision() is None
    gate.add(ScoredTrial(keys[6], **fields))
    assert outcome(gate.decision()) == ("Error", "TooManyLostTrials")
    assert text in gate.decision().findings[0].message


def test_an_endpoint_that_dies_late_in_a_run_is_noticed_within_the_round():
    gate = Gate(question(policy={"regression": 0.006}))
    for _ in range(40):
        for key in gate.add_round(gate.plan_round()):
            gate.add(trial(key, coin))
    for key in gate.add_round(gate.plan_round())[:24]:
        assert gate.decision() is None
        gate.add(ScoredTrial(key, lost="connection refused"))
    assert outcome(gate.decision()) == ("Error", "TooManyLostTrials")


@pytest.mark.parametrize("side", ["candidate", "baseline"])
def test_lost_trials_support_neither_a_pass_nor_a_fail(side):
    def answer(key):
        if int(key.case) >= 3:
            return 1
        return {"lost": "timeout"} if key.side == side else key.side == "baseline"

    asked = question(policy={"max_lost_trial_fraction": 0.2, "max_trials": 40})
    decision = decided(asked, answer)
    assert outcome(decision) == ("Inconclusive", "TrialsExhausted")
    assert decision.findings[-1].reason == "LostTrials"


def test_a_candidate_that_was_never_scored_cannot_pass_a_lenient_policy():
    def answer(key):
        return {"lost": "timeout"} if key.side == "candidate" else 0

    decision = decided(question(policy={"max_lost_trial_fraction": 0.9}), answer)
    assert outcome(decision) == ("Error", "TooManyLostTrials")


def test_a_rare_lost_trial_only_delays_a_pass():
    answer = candidate_scores(lambda *trial: {"lost": "timeout"} if trial == (0, 2) else 1)
    decision = decided(question(), answer)
    assert (decision.verdict, decision.candidate.lost, decision.candidate.mean) == ("Pass", 1, 1)
    assert decision.rounds > 3


@pytest.mark.parametrize(
    ("size", "max_trials", "expected"),
    [
        (10, 300, ("Fail", "CapabilityRegression")),
        (2, 300, ("Fail", "CapabilityRegression")),
        (2, 4, ("Inconclusive", "CapabilityInDoubt")),
    ],
)
def test_a_collapsed_capability_cannot_hide_behind_gains_elsewhere(size, max_trials, expected):
    cases = suite(200, capability=lambda n: "refunds" if n < size else f"other-{n % 4}")

    def answer(key):
        return int(key.case) >= size if key.side == "candidate" else int(key.case) < 170

    decision = decided(question(cases, {"max_trials": max_trials}), answer)
    assert outcome(decision) == expected
    assert "refunds (-100.0 points)" in decision.findings[0].message
    assert not decision.improved
    worst = decision.capabilities[0]
    assert (worst.name, worst.cases, worst.baseline, worst.candidate) == ("refunds", size, 1, 0)


def test_measuring_runs_only_the_candidate_for_its_trials():
    decision, _, trials = drive(question(compare=False), coin)
    assert outcome(decision) == ("Pass", "Measured")
    assert [t.key.side for t in trials] == ["candidate"] * 168
    assert (decision.baseline.mean, decision.change, decision.improved) == (None, None, False)


@pytest.mark.parametrize(("broke", "verdict"), [(0, "Pass"), (6, "Fail")])
def test_a_reference_stands_in_for_the_baseline(broke, verdict):
    reference = {case.id: [1.0] * 6 for case in suite()}
    answer = candidate_scores(lambda case, _: case >= broke)
    decision, _, trials = drive(question(reference=reference), answer)
    assert (decision.verdict, decision.baseline.mean) == (verdict, 1)
    assert {t.key.side for t in trials} == {"candidate"}


def test_a_noisy_reference_is_named_long_before_the_budget_is_spent():
    reference = {str(n): [1, 0] if n < 10 else [1, 1] for n in range(56)}
    decision = decided(question(reference=reference), coin)
    assert outcome(decision) == ("Inconclusive", "BaselineTooNoisy")
    assert decision.rounds < 100


def test_a_reference_needs_more_trials_for_fewer_cases_or_a_stricter_policy():
    usual, strict = question().policy, question(policy={"false_fail_rate": 0.005}).policy
    assert [reference_trials(usual, n) for n in (10, 50, 200, 100_000)] == [300, 104, 26, 2]
    assert reference_trials(strict, 200) == 43
    assert reference_trials(usual, 200, variance=0) == 3


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (question([]), "no cases"),
        (question(suite(2) * 2), "2 cases share the id '0'"),
        (question(trials=0), "at least 1"),
        (question(suite(2), reference={"0": [1]}), "for case '1'"),
        (question(suite(1), reference={"0": [math.nan]}), "for case '0'"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        Gate(asked)


@pytest.mark.parametrize("key", [("0", 1), ("0", 2), ("nobody", 1)])
def test_a_repeated_or_unasked_trial_is_refused(key):
    gate = Gate(question())
    gate.add_round(gate.plan_round())
    gate.add(ScoredTrial(TrialKey(Side.CANDIDATE, "0", 1), 1.0))
    with pytest.raises(InputError, match="added before, or no round asked"):
        gate.add(ScoredTrial(TrialKey(Side.CANDIDATE, *key), 1.0))


@pytest.mark.parametrize(
    ("round_", "message"),
    [
        (Round(2, [1, 1], [0, 1]), "out of turn"),
        (Round(1, [1], [0]), "not planned for these 2 cases"),
        (Round(1, [1, 1], [0, 2]), "not planned for these 2 cases"),
        (Round(1, [1, 1], []), "not planned for these 2 cases"),
        (Round(1, [1, 1], [0]), "cannot come from its probabilities"),
        (Round(1, [1, math.nan], [0]), "cannot come from its probabilities"),
        (Round(1, [1, 0.5], [0]), "must run every case"),
    ],
)
def test_a_round_that_the_gate_could_not_have_planned_is_refused(round_, message):
    with pytest.raises(InputError, match=message):
        Gate(question(suite(2))).add_round(round_)


def test_the_figures_describe_both_sides_and_stay_small():
    def score(case, number):
        passed = case >= 150 or (case >= 100 and number < 3)
        failure = None if passed else "WrongTool" if case < 100 else "WrongAnswer"
        return {"score": float(passed), "metrics": {"exact": float(passed)}, "failure": failure}

    asked = question(suite(200, capability=str))
    _, rounds, trials = drive(asked, perfect)
    decision = restored(
        asked, rounds, [trial(t.key, candidate_scores(score)) for t in trials]
    ).decision()
    assert (decision.candidate.score, decision.candidate.median) == (pytest.approx(5 / 12), 0.5)
    assert decision.candidate.pass_k == pytest.approx([5 / 12, 1 / 3, 1 / 4])
    assert decision.candidate.failures == {"WrongTool": 300, "WrongAnswer": 50}
    assert (decision.broke.count, len(decision.broke.cases), decision.flaky.count) == (100, 20, 50)
    assert len(decision.capabilities) == 100
    assert [(m.name, m.cases, m.candidate) for m in decision.metrics] == [
        ("exact", 200, pytest.approx(5 / 12))
    ]


def test_json_has_the_promised_keys_even_without_evidence():
    data = Decision.error("JobFailed", "the job is gone").to_json()
    assert {"verdict", "trials", "findings"} <= data.keys()
    for side in ("candidate", "baseline"):
        assert (data[side]["score"], data[side]["mean"], data[side]["passK"]) == (None, None, [])
