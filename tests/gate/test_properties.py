import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldgate.gate.gate import Gate, restored
from goldgate.report.text import decision_text
from tests.gate.driving import ALL_CHECKS, drive, question, suite, trial

pytestmark = pytest.mark.slow

POLICIES = st.fixed_dictionaries(
    {
        "noise": st.sampled_from([0, 0.005]),
        "regression": st.sampled_from([0.006, 0.3, 1]),
        "false_pass_rate": st.sampled_from([1e-9, 0.49]),
        "false_fail_rate": st.sampled_from([1e-9, 0.49]),
        "max_trials": st.integers(1, 12),
        "capability_regression": st.sampled_from([0.001, 1]),
        "max_lost_trial_fraction": st.sampled_from([0, 0.3, 0.99]),
        "thresholds": st.sampled_from([[], [{"metric": "score", "min": 0.4}]]),
    }
)
ANSWERS = st.lists(st.sampled_from([0, 0.3, 1, {"lost": "timeout"}]), min_size=1, max_size=4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=200)
@given(
    policy=POLICIES,
    size=st.integers(1, 12),
    trials=st.integers(1, 4),
    answers=st.fixed_dictionaries({"candidate": ANSWERS, "baseline": ANSWERS}),
    mode=st.sampled_from(["paired", "measured", "stored"]),
)
def test_any_policy_and_scores_end_in_a_decision_that_can_be_recomputed(
    policy, size, trials, answers, mode
):
    cases, rng = suite(size, capability=lambda n: [None, "a", "b"][n % 3]), random.Random(0)
    stored = {case.id: [rng.random()] * rng.randint(1, 3) for case in cases}
    options = {"measured": {"compare": False}, "stored": {"reference": stored}}.get(mode, {})
    asked = question(cases, policy, trials=trials, **options)
    decision, rounds, seen = drive(asked, lambda key: rng.choice(answers[key.side]))

    assert decision.findings[0].outcome == decision.verdict
    assert decision_text(decision).startswith(decision.verdict)
    json.dumps(decision.to_json(), allow_nan=False)
    assert restored(asked, rounds, seen[::-1]).decision() == decision
    if decision.verdict == "Pass":
        assert decision.rounds >= trials
        assert decision.candidate.mean is not None
        assert {finding.outcome for finding in decision.findings} == {"Pass"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(200))
def test_with_every_check_on_neither_order_nor_later_rounds_change_the_verdict(seed):
    rng = random.Random(seed)
    cases = suite(
        rng.choice([1, 4, 12, 100]),
        capability=lambda n: "few" if n == 5 else [None, "a"][n % 2],
        must_pass=lambda n: n < 12 and n % 4 == 1 and seed % 3 > 0,
        metrics=lambda _: frozenset({"exact"}),
        guards=lambda n: frozenset({"forbidden"} if n < 12 and n % 4 == 0 else ()),
        components=lambda n: frozenset({"citations"} if n % 3 == 0 else ()),
        decoys=lambda n: 3 - n % 4,
    )
    stored = {case.id: [1.0, 0.8] * 9 for case in cases}
    thresholds = rng.choice([[], [{"metric": "exact", "min": 0.8}]])
    asked = question(
        cases,
        {"regression": 0.3, "max_trials": rng.choice([2, 20]), "thresholds": thresholds},
        trials=rng.randint(1, 3),
        checks=ALL_CHECKS,
        compare=rng.random() < 0.9,
        serving=rng.random() < 0.5,
        reference=rng.choice([None, None, stored]),
        serving_reference=rng.choice([None, None, stored]),
    )
    right, decoy, lost = rng.choice([0.6, 0.8, 1]), rng.choice([0, 0, 1]), rng.choice([0, 0, 0.02])

    def answer(key):
        score = float(rng.random() < (decoy if key.side == "decoy" else right))
        return {
            "score": score,
            "metrics": {"exact": score, "citations": rng.random()},
            "failure": None if score else rng.choice("AB"),
            "lost": "timeout" if rng.random() < lost else None,
            "seconds": rng.random(),
        }

    gate, rounds, running, seen = Gate(asked), [], [], []
    while gate.verdict() is None:
        if (not running or rng.random() < 0.2) and (round_ := gate.plan_round()):
            rounds.append(round_)
            running += gate.add_round(round_)
        assert running, "an undecided gate always has something to run"
        seen.append(trial(running.pop(rng.randrange(len(running))), answer))
        gate.add(seen[-1])
    decision = gate.decision()
    assert decision.findings[0].outcome == decision.verdict
    json.dumps(decision.to_json(), allow_nan=False)
    assert restored(asked, rounds, seen[::-1]).decision() == decision
    if decision.verdict == "Pass":
        assert {t.key.case for t in seen if t.key.side == "candidate"} == {c.id for c in cases}
    if decision.findings[0].reason != "TooManyLostTrials":
        late = [trial(key, lambda _: {"retries": 1, "completion": "same"}) for key in running]
        assert restored(asked, rounds, late + seen).decision().verdict == decision.verdict
