import pytest

from goldgate.api.models import Side
from goldgate.gate.evidence import CaseInfo, ScoredTrial, TrialKey
from goldgate.report.data import MOST_EXAMPLES, CaseResult, case_result, worth_showing
from goldgate.report.steps import IN_A_REPORT, TrialRecord, side_by_side
from goldgate_scorers.cases import Case
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory


@pytest.mark.parametrize(
    ("scores", "baseline", "must_pass", "status"),
    [
        ([1, 1, 1], [1, 1, 1], False, "Passing"),
        ([1, 0, 1], [1, 1, 1], False, "Flaky"),
        ([1, 0, 1], [1, 1, 1], True, "Flaky"),
        ([0], [], True, "Failing"),
        ([0, 0], [0, 0], True, "MustPassFailed"),
        ([0, 0, 1], [1, 1, 1], False, "Broke"),
        ([0.5, 0.5], [1, 1], False, "Failing"),
        ([1, 1, 1], [0, 0, 1], False, "Mended"),
        ([None], [1], True, "Unscored"),
    ],
)
def test_a_case_is_classed_by_its_trials(scores, baseline, must_pass, status):
    trials = [
        ScoredTrial(
            TrialKey(Side.CANDIDATE, "a", n), score or 0, lost="gone" if score is None else None
        )
        for n, score in enumerate(scores, 1)
    ]
    assert case_result(CaseInfo("a", must_pass=must_pass), trials, baseline, 3).status == status


def test_a_rare_kind_of_trouble_is_shown_beside_a_common_one():
    common = [CaseResult(id=str(n), status="Broke", capability=str(n % 20)) for n in range(500)]
    rare = CaseResult(id="rare", status="Flaky")
    shown = worth_showing([*common, rare])
    assert (len(shown), shown[-1]) == (MOST_EXAMPLES, rare)


def said(text):
    return Message(role="assistant", content=text)


def called(arguments, id="1"):
    return Message(role="assistant", tool_calls=[ToolCall(id=id, name="f", arguments=arguments)])


def compared(before, after):
    sides = (TrialRecord(trajectory=Trajectory(messages=each)) for each in (before, after))
    return side_by_side(CaseResult(id="a", status="Broke"), Case(id="a", input="Hi"), *sides, str)


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        ([called('{"a": 1, "b": 2}')], [called('{"b":2,"a":1}', id="2")], None),
        ([said("x"), called('{"a": 1}')], [said("x"), called('{"a": 2}')], 1),
        ([said("x"), said("y")], [said("x")], 1),
        ([called("{")], [called("[")], 0),
    ],
)
def test_only_a_difference_in_meaning_is_marked(before, after, place):
    assert compared(before, after).first_difference == place


def test_a_long_trajectory_is_cut_around_its_difference():
    before = [said(str(n)) for n in range(100)]
    example = compared(before, [*before[:60], said("other"), *before[61:]])
    side = example.candidate
    assert side.steps[example.first_difference].text == "other"
    assert len(side.steps) == IN_A_REPORT.steps == 100 - example.steps_before - side.steps_after


def test_a_long_answer_is_cut_around_its_difference():
    same = "word " * 5000
    [step] = compared([said(f"{same}yes {same}")], [said(f"{same}no {same}")]).candidate.steps
    assert " no " in step.text
    assert len(step.text) <= IN_A_REPORT.text
