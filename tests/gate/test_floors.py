import pytest

from goldgate.gate.floors import check_policy
from goldgate_scorers.errors import InputError
from tests.gate.driving import decided, outcome, question, suite

CASES = suite(
    60,
    capability=lambda n: "refunds" if n < 10 else "orders",
    metrics=lambda n: frozenset({"toolCalls"} if n < 10 else ()),
)


def graded(key):
    """Case 0 fails its tool calls in two trials of three, and case 1 in one."""
    case = int(key.case)
    wrong = (case, key.number) in {(0, 1), (0, 3), (1, 2)}
    return {"score": 1.0, "metrics": {"toolCalls": float(not wrong)} if case < 10 else {}}


@pytest.mark.parametrize("compare", [True, False])
@pytest.mark.parametrize(
    ("threshold", "verdict", "reason", "text"),
    [
        ({"metric": "score", "min": 1}, "Pass", "ThresholdMet", "score is 1,"),
        ({"metric": "toolCalls", "min": 0.9}, "Pass", "ThresholdMet", "toolCalls is 0.9,"),
        (
            {"metric": "toolCalls", "capability": "refunds", "min": 0.91},
            "Fail",
            "BelowThreshold",
            "toolCalls of refunds is 0.9, below the minimum of 0.91",
        ),
        ({"metric": "process", "min": 0.5}, "Error", "ThresholdUnproven", "between 0 and 1"),
    ],
)
def test_a_threshold_is_a_floor_on_the_mean_of_medians(threshold, verdict, reason, text, compare):
    decision = decided(question(CASES, {"thresholds": [threshold]}, compare=compare), graded)
    assert decision.verdict == decision.findings[0].outcome == verdict
    assert text in {finding.reason: finding.message for finding in decision.findings}[reason]


@pytest.mark.parametrize(
    ("scores", "verdict", "reason"),
    [
        ((1, 0, 1), "Pass", "MustPassMet"),
        ((1, None, 1), "Pass", "MustPassMet"),
        ((0, 1, 0), "Fail", "MustPassFailed"),
        ((0, None, 0), "Fail", "MustPassFailed"),
        ((0.9, 0.9, 0.9), "Fail", "MustPassFailed"),
        ((1, None, 0), "Error", "MustPassUnproven"),
    ],
)
def test_a_must_pass_case_needs_a_full_median(scores, verdict, reason):
    def answer(key):
        score = scores[key.number - 1] if key[:2] == ("candidate", "0") else 1
        return {"lost": "timeout"} if score is None else score

    decision = decided(question(suite(400, must_pass=lambda n: n == 0)), answer)
    assert decision.verdict == verdict
    assert reason in [finding.reason for finding in decision.findings]


def test_every_finding_is_listed_with_the_settling_one_first():
    thresholds = [{"metric": "score", "min": 0.1}, {"metric": "score", "min": 0.9}]
    asked = question(suite(must_pass=lambda n: n == 0), {"thresholds": thresholds}, trials=1)
    decision = decided(asked, lambda key: key.side == "baseline" or int(key.case) > 20)
    assert outcome(decision) == ("Fail", "Regression")
    reasons = [finding.reason for finding in decision.findings]
    assert reasons == ["Regression", "MustPassFailed", "BelowThreshold", "ThresholdMet"]


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ({"metric": "toolcalls"}, "unknown metric 'toolcalls'.*toolCalls"),
        ({"metric": "score", "capability": "refund"}, "unknown capability.*orders, refunds"),
        ({"metric": "toolCalls", "capability": "orders"}, "no case of capability 'orders'"),
    ],
)
def test_a_threshold_that_covers_no_case_is_refused(threshold, message):
    policy = question(policy={"thresholds": [{**threshold, "min": 0.5}]}).policy
    with pytest.raises(InputError, match=message):
        check_policy(policy, CASES)
