import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldgate.gate.gate import decide
from goldgate.report.text import decision_text
from tests.gate.driving import drive, question, suite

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
    assert decide(asked, rounds, seen[::-1]) == decision
    if decision.verdict == "Pass":
        assert decision.rounds >= trials
        assert decision.candidate.mean is not None
        assert {finding.outcome for finding in decision.findings} == {"Pass"}
