"""What wrong answers score, on suites that can tell them and suites that cannot."""

import json

import pytest

from goldgate_scorers.cases import Case, GraderSpec
from goldgate_scorers.decoys import Decoy, Decoys
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

JUDGE = {"url": "http://judge.invalid/v1", "model": "m", "rubric": "Right."}
RUBRIC = {"type": "judge", "config": JUDGE}
REFERENCE = {"type": "judge", "config": JUDGE | {"reference": True}}
SUPERSET = {"type": "toolCalls", "config": {"order": "superset"}}


def suite(graders, *expected, **fields):
    cases = [Case(id=str(n), input="?", expected=each, **fields) for n, each in enumerate(expected)]
    specs = [GraderSpec(**g) if isinstance(g, dict) else GraderSpec(type=g) for g in graders]
    return cases, Decoys(cases, Scorer(specs))


def scores(graders, *expected, **fields):
    """Of each case's decoys."""
    cases, decoys = suite(graders, *expected, **fields)
    scorer = decoys.scorer
    return [
        [scorer.grade(case, decoys.trajectory(case, each)).score for each in decoys.of(case)]
        for case in cases
    ]


def calling(*names, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments or None} for name in names]}


@pytest.mark.parametrize("grader", ["exact", {"type": "contains", "config": {"ignoreCase": True}}])
def test_a_yes_or_no_suite_is_given_the_other_word(grader):
    answers = [{"output": word} for word in ("Yes", "yes.", "No", "no")]
    assert scores([grader], *answers) == [[0, 0, 0]] * 4


def test_an_answer_that_is_just_as_right_is_no_decoy():
    answers = [{"output": "valid"}, {"output": "not valid", "alternativeOutputs": ["valid"]}]
    assert scores(["contains"], *answers) == [[0, 0], [0, 0]]


def test_nor_are_calls_that_would_satisfy_the_case():
    lenient = {"type": "toolCalls", "config": {"order": "superset"}}
    found = scores([lenient], calling("search"), calling("search", q="a"), calling("search", "pay"))
    assert found == [[0, 0], [0, 0, 0], [0, 0]]


def test_nor_is_an_answer_that_differs_only_in_what_is_not_graded():
    cases = [calling("get", id=n) | {"output": "Done."} for n in (1, 2)]
    assert scores(["exact"], *cases) == [[0, 0], [0, 0]]


@pytest.mark.parametrize("expected", [{"toolCalls": []}, {"forbiddenTools": ["refund"]}])
def test_a_case_that_rightly_expects_no_action_has_none(expected):
    assert scores(["toolCalls"], expected, calling("get"))[0] == []


def test_nonsense_passes_a_grader_that_only_looks_for_a_refusal():
    assert scores(["refusal"], {"unanswerable": False}) == [[1, 0]]


def test_everything_passes_where_only_a_component_is_graded():
    recall = {"type": "retrievalRecall", "config": {"tool": "search"}}
    assert scores([recall], {"relevantChunks": ["c1"]}) == [[1, 1]]


def test_a_decoy_answers_every_turn():
    case = Case(id="a", input="?", follow_ups=["And?"], expected={"output": "b"})
    trajectory = Decoys([case], Scorer([GraderSpec(type="exact")])).trajectory(case, Decoy.NONSENSE)
    assert [m.role for m in trajectory.messages] == ["user", "assistant", "user", "assistant"]


def saying(*outputs):
    return [{"output": each} for each in outputs]


@pytest.mark.parametrize(
    ("graders", "one", "other", "same"),
    [
        (["exact"], *saying("no", " **no** "), True),
        (["exact"], *saying("no", "No"), False),
        ([{"type": "exact", "config": {"ignoreCase": True}}], *saying("no", "No"), True),
        (["exact"], *saying("C", "C++"), False),
        (["exact"], *saying("3.1", "3.10"), False),
        (["contains"], *saying("5", "-5"), False),
        (["contains"], *saying(["a", "b"], ["b", "a"]), True),
        (["numeric"], *saying("2 + 3 is\n#### 5", 5.0), True),
        (["numeric"], *saying(5, -5), False),
        (["jsonMatch"], *saying('{"b": 1, "a": 2}', {"a": 2, "b": 1}), True),
        ([REFERENCE], *saying("No.", "no"), True),
        ([REFERENCE], *saying("C", "C++"), False),
        (["exact"], {"output": "nope", "alternativeOutputs": ["no"]}, {"output": "no"}, True),
        (["toolCalls"], calling("a", "b"), calling("b", "a"), True),
        (["toolCalls"], calling("a", id=1), calling("a", id=2), False),
        (["toolCalls"], {"toolCalls": [], "output": "a"}, {"toolCalls": [], "output": "b"}, True),
        (["toolCalls", "exact"], {"toolCalls": [], "output": "a"}, {"output": "a"}, True),
        (["toolCalls", "exact"], calling("a") | {"output": "a"}, {"output": "a"}, False),
        (["toolCalls", "exact"], *(calling("a") | each for each in saying("a", "b")), False),
        ([REFERENCE], *({"unanswerable": True} | each for each in saying("a", "b")), True),
        (["toolCalls"], {"unanswerable": True}, {"toolCalls": []}, False),
    ],
)
def test_cases_have_one_answer_when_one_reply_gets_both_right(graders, one, other, same):
    cases, decoys = suite(graders, one, other)
    first, second = map(decoys.answer_of, cases)
    assert None not in (first, second)
    assert (first == second) is same


@pytest.mark.parametrize(
    ("graders", "expected"),
    [
        ([RUBRIC], {}),
        ([{"type": "regex", "config": {"pattern": "a"}}], {}),
        ([], {"forbiddenTools": ["pay"]}),
        ([], {"unanswerable": False}),
    ],
)
def test_a_case_that_states_no_answer_has_none(graders, expected):
    [case], decoys = suite(graders, expected)
    assert decoys.answer_of(case) is None


def reply(text, *tools, **arguments):
    calls = [ToolCall(id=name, name=name, arguments=json.dumps(arguments)) for name in tools]
    steps = [Message(role="assistant", tool_calls=calls)] if calls else []
    return Trajectory(messages=[*steps, Message(role="assistant", content=text)])


LABELS = saying("red", "green", "blue", "pink", "grey")
EVERY_LABEL = reply("red, green, blue, pink or grey")
TOOLS = [calling("login", name) for name in ("a", "b", "c")]
THINKING = {"type": "toolCalls", "config": {"ignoreTools": ["think"]}}


@pytest.mark.parametrize(
    ("graders", "expected", "trajectory", "fits"),
    [
        (["contains"], LABELS, EVERY_LABEL, True),
        (["contains"], LABELS, reply("red"), False),
        (["contains"], LABELS, reply("It is red, not green or blue."), False),
        (["contains"], [LABELS[0], {"unanswerable": True}, *LABELS], EVERY_LABEL, True),
        (["contains"], saying("correct", "incorrect")[::-1], reply("correct, incorrect"), True),
        (["contains"], saying("not spam", "spam"), reply("not spam"), False),
        (["contains"], saying("red", "red"), EVERY_LABEL, False),
        (["contains", RUBRIC], LABELS, EVERY_LABEL, True),
        (["contains", REFERENCE], LABELS, EVERY_LABEL, False),
        ([REFERENCE], LABELS, EVERY_LABEL, False),
        (["contains", "reported"], LABELS, EVERY_LABEL, False),
        (["contains", {"type": "tokens", "config": {"maxTokens": 9}}], LABELS, EVERY_LABEL, False),
        ([SUPERSET], [*TOOLS, {"toolCalls": []}], reply("", "login", "a", "b", "c"), True),
        (["toolRecall"], TOOLS, reply("", "login", "a", "b", "c"), True),
        (["toolRecall"], TOOLS, reply("", "login", "a"), False),
        ([SUPERSET], [calling("a", "b"), calling("a")], reply("", "a", "b"), False),
        ([SUPERSET], [calling("a"), calling("a", id=1)], reply("", "a", id=1), False),
        ([THINKING], [calling("a"), calling("think", "a")], reply("", "a"), False),
    ],
)
def test_a_reply_that_suits_contrary_cases_fits_others(graders, expected, trajectory, fits):
    cases, decoys = suite(graders, *expected)
    assert decoys.fits_others(cases[0], trajectory, 1.0) is fits


def test_a_list_of_one_tasks_labels_is_tried_on_that_task():
    moods = [
        Case(id=w, input="?", capability="mood", expected={"output": w}) for w in ("up", "low")
    ]
    colours, _ = suite(["contains"], *LABELS, capability="colour")
    decoys = Decoys([*colours, *moods], Scorer([GraderSpec(type="contains")]))
    assert decoys.fits_others(moods[0], reply("up or low"), 1.0)


def test_a_right_reply_is_graded_once_more(monkeypatch):
    cases, decoys = suite(["contains"], *saying(*range(500)))
    graded, grade = [], decoys.scorer.grade
    monkeypatch.setattr(decoys.scorer, "grade", lambda *args: graded.append(args) or grade(*args))
    assert not decoys.fits_others(cases[7], reply("7"), 1.0)
    assert len(graded) == 1


def test_graders_that_hold_no_right_answer_are_unproven():
    pattern = {"type": "regex", "name": "polite", "config": {"pattern": "please"}}
    recall = {"type": "retrievalRecall", "config": {"tool": "search"}}
    expected = calling("a") | {"output": "x", "relevantChunks": ["c"], "forbiddenTools": ["b"]}
    graders = ["exact", "refusal", "toolCalls", "reported", pattern, recall, REFERENCE]
    [case], decoys = suite(graders, expected)
    assert decoys.unproven_graders(case) == {"reported", "polite", "judge"}
    [case], decoys = suite(["refusal"], {"unanswerable": True})
    assert decoys.unproven_graders(case) == {"refusal"}
