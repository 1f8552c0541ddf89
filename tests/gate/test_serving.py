import pytest

from goldgate.gate.evidence import Round
from goldgate.gate.gate import Gate
from goldgate_scorers.errors import InputError
from tests.gate.driving import by_side, decided, drive, message, only, outcome, question, suite


def right_from(first):
    return lambda case, _: case >= first


@pytest.mark.parametrize("stored", [False, True])
def test_a_gain_cannot_be_given_back(stored):
    cases = suite(12)
    reference = {case.id: [1.0] * 30 for case in cases} if stored else None
    answer = by_side(baseline=right_from(3), candidate=right_from(3))
    assert decided(question(cases), answer).verdict == "Pass"
    decision, _, trials = drive(question(cases, serving=True, serving_reference=reference), answer)
    assert outcome(decision) == ("Fail", "Regression")
    assert decision.findings[0].message.startswith("against what is serving, the score changed")
    assert decision.findings[0].side == "serving"
    assert (decision.serving.mean, decision.serving_change.estimate) == (1, pytest.approx(-0.25))
    assert [case.id for case in decision.given_back.cases] == ["0", "1", "2"]
    assert any(trial.key.side == "serving" for trial in trials) != stored


def test_the_pin_still_fails_a_candidate_that_holds_what_is_serving():
    answer = by_side(serving=right_from(9), candidate=right_from(9))
    decision = decided(question(serving=True), answer)
    assert outcome(decision) == ("Fail", "Regression")
    assert "serving" not in decision.findings[0].message


def test_a_side_is_run_no_more_once_its_comparison_is_cleared():
    decision, rounds, _ = drive(question(suite(12), serving=True), by_side(baseline=0))
    assert (decision.verdict, decision.baseline.trials) == ("Pass", 36)
    assert decision.serving.trials == decision.candidate.trials > 36
    assert [round_.sides for round_ in rounds[2:4]] == [None, ["serving", "candidate"]]


@pytest.mark.parametrize(("first", "improved"), [(0, True), (2, False)])
def test_the_pin_moves_only_to_a_candidate_that_is_no_worse_than_what_serves(first, improved):
    answer = by_side(baseline=right_from(100), candidate=right_from(first))
    decision = decided(question(suite(200), serving=True), answer)
    assert (decision.verdict, decision.improved) == ("Pass", improved)


def test_capabilities_and_components_are_held_to_what_is_serving():
    cases = suite(
        400,
        capability=lambda n: "refunds" if n < 2 else "orders",
        components=lambda n: frozenset({"citations"} if n < 2 else ()),
    )
    asked = question(cases, serving=True, checks=only(components=True))
    decision = decided(asked, by_side(baseline=right_from(2), candidate=right_from(2)))
    assert "against what is serving" in message(decision, "CapabilityRegression")

    def citing(key):
        return {"score": 1, "metrics": {"citations": key.side == "serving"}}

    assert "against what is serving" in message(decided(asked, citing), "ComponentRegression")


def test_a_violation_of_what_is_serving_is_counted_and_is_no_veto():
    answer = by_side(serving=lambda case, _: 1 if case else {"violation": "x"})
    decision = decided(question(serving=True), answer)
    assert (decision.verdict, decision.serving.violations) == ("Pass", 3)


@pytest.mark.parametrize("sides", [["baseline", "serving"], ["baseline", "candidate"]])
def test_an_opening_round_must_run_every_side(sides):
    with pytest.raises(InputError, match="round 1 must run"):
        Gate(question(suite(1), serving=True)).add_round(Round(1, [1.0], [0], sides))
