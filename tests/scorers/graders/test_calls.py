import json
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldgate_scorers import ExpectedCall, GraderError, InputError, Message, ToolCall
from goldgate_scorers.graders import calls
from goldgate_scorers.matching import Matcher, maximum_matching
from goldgate_scorers.trial import Call
from tests.scorers.trials import call, case, full_case, judge, run, scorer, tool, unrecorded, user

ORDERS = ("strict", "any", "subsequence", "superset")


def expecting(names):
    return case(toolCalls=[{"name": name} for name in names])


def calling(names):
    return run(*map(call, names), "Done.")


@pytest.mark.parametrize(
    ("wanted", "made", "passes"),
    [
        ("ab", "ab", ORDERS),
        ("ab", "ba", ("any", "superset")),
        ("ab", "axb", ("subsequence", "superset")),
        ("ab", "bxa", ("superset",)),
        ("ab", "a", ()),
        ("aa", "aa", ORDERS),
        ("aa", "a", ()),
        ("a", "aa", ("subsequence", "superset")),
        ("", "", ORDERS),
        ("", "a", ()),
    ],
)
@pytest.mark.parametrize("order", ORDERS)
def test_each_order_accepts_what_it_says(order, wanted, made, passes):
    grade = judge("toolCalls", {"order": order}, expecting(wanted), calling(made))
    assert grade.score == (order in passes)


@pytest.mark.parametrize(
    ("expected", "written", "score"),
    [
        ({"n": 1}, '{"n": 1.0}', 1),
        ({"n": 1}, '{"n": true}', 0),
        ({"n": [0]}, '{"n": [false]}', 0),
        ({"n": 1}, '{"n": "1"}', 0),
        ({"n": 1}, '{"n": 1, "m": 2}', 0),
        ({"n": None}, "{}", 0),
        ({"s": "é"}, '{"s": "e\\u0301"}', 1),
        ({"s": "NY"}, '{"s": "ny"}', 0),
        ({"n": {"$oneOf": [1, 2]}}, '{"n": 2}', 1),
        ({"n": {"$oneOf": [1, 2]}}, "{}", 0),
        ({"n": {"$oneOf": [1], "$optional": True}}, "{}", 1),
        ({"n": {"$oneOf": [1], "$optional": True}}, '{"n": 3}', 0),
        ({"n": {"$oneOf": [], "$optional": True}}, '{"n": 3}', 0),
        ({"n": {"$ignore": True}}, '{"n": [3]}', 1),
        ({"n": {"$ignore": True}}, "{}", 1),
        ({"n": {"$oneOf": [[{"m": {"$oneOf": [1, 2]}}]]}}, '{"n": [{"m": 2}]}', 1),
        ({"filter": {"$literal": {"$gt": 1}}}, '{"filter": {"$gt": 1}}', 1),
        ({}, "", 1),
        (None, " ", 1),
        (None, '{"n": 1', 0),
        ({"n": 1}, '{"n": 1', 0),
        ({"n": 1}, '{"n": 2, "n": 1}', 0),
        ({}, "[]", 0),
        ({"s": "x"}, '{"s": "\\ud800"}', 0),
    ],
)
def test_arguments_are_matched_and_malformed_ones_fail_the_model(expected, written, score):
    golden = case(toolCalls=[{"name": "a", "arguments": expected}])
    assert judge("toolCalls", {}, golden, run(call("a", written))).score == score


def test_loose_strings_ignore_case_spaces_and_some_punctuation():
    loose = Matcher("loose")
    assert loose.mismatch({"q": ["New York, 'N.Y.'"]}, {"q": ['new_york"ny"']}) is None
    assert loose.mismatch({"q": ["a+b"]}, {"q": ["ab"]}) == "q[0] has the wrong value"


@pytest.mark.parametrize(
    "matcher",
    [
        {"$oneof": [1]},
        {"$oneOf": 1},
        {"$oneOf": []},
        {"$optional": True},
        {"$ignore": True, "x": 1},
    ],
)
def test_a_misspelt_matcher_is_refused(matcher):
    with pytest.raises(InputError, match=r"case c1.*matcher"):
        scorer("toolCalls").metrics(case(toolCalls=[{"name": "a", "arguments": {"n": [matcher]}}]))


@pytest.mark.parametrize("kind", ["toolCalls", "toolPrecision", "toolRecall"])
def test_two_correct_identical_calls_score_in_full(kind):
    golden = case(toolCalls=[{"name": "roll", "arguments": {"sides": 6}}] * 2)
    assert judge(kind, {}, golden, run(*[call("roll", {"sides": 6})] * 2)).score == 1


def test_a_lenient_expectation_does_not_use_up_the_call_that_a_strict_one_needs():
    golden = case(toolCalls=[{"name": "a"}, {"name": "a", "arguments": {"n": 1}}])
    trajectory = run(call("a", {"n": 1}), call("a", {"n": 2}))
    assert judge("toolCalls", {"order": "any"}, golden, trajectory).score == 1


@pytest.mark.parametrize(
    ("wanted", "steps"),
    [
        ("ab", [call("a", failed=True), call("a"), call("b")]),
        ("ab", [call("a", failed=True), call("b"), call("a")]),
        ("ba", [call("a", failed=True), call("b"), call("a")]),
        ("aa", [call("a", failed=True), call("a")]),
        ("a", [call("a", failed=True), call("a", failed=True)]),
    ],
)
def test_trying_again_after_a_failure_is_not_an_extra_call(wanted, steps):
    assert scorer("toolCalls", "stepEfficiency").grade(expecting(wanted), run(*steps)).score == 1


def test_results_reach_calls_that_share_an_id():
    calls = [ToolCall(id="0", name=name, arguments="{}") for name in "ab"]
    results = [Message(role="tool", tool_call_id="0", content="", failed=f) for f in (False, True)]
    trajectory = run([Message(role="assistant", tool_calls=calls), *results])
    scores = [judge("toolSuccess", {"tool": name}, case(), trajectory).score for name in "ab"]
    assert scores == [1, 0]


@pytest.mark.parametrize(
    ("wanted", "made", "precision", "recall", "efficiency"),
    [("ab", "axyz", 0.25, 0.5, 0.5), ("ab", "", 0, 0, 1), ("", "", 1, 1, 1), ("", "a", 0, 0, 0)],
)
def test_partial_credit(wanted, made, precision, recall, efficiency):
    graders = scorer("toolPrecision", "toolRecall", "stepEfficiency")
    grades = graders.grade(expecting(wanted), calling(made)).grades
    assert [grade.score for grade in grades] == [precision, recall, efficiency]


def test_tools_and_extra_arguments_can_be_left_out_of_the_comparison():
    config = {"ignoreTools": ["think"], "extraArguments": True}
    golden = case(toolCalls=[{"name": "a", "arguments": {"n": 1}}])
    trajectory = run(call("think"), call("a", {"n": 1, "m": 2}))
    assert judge("toolCalls", config, golden, trajectory).score == 1


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (call("get", {"id": 1}), "every call fits"),
        (call("get", {"id": "x"}), "at $.id: 'x' is not of type 'integer'"),
        (call("get"), "'id' is a required property"),
        (call("get", "{"), "not a JSON object"),
        (call("put"), "not one of its tools"),
    ],
)
def test_arguments_are_held_to_the_tools_schema(made, why):
    grade = judge("toolSchema", {}, case(), run(made), [tool("get", id={"type": "integer"})])
    assert why in grade.explanation
    assert grade.score == (why == "every call fits")


@pytest.mark.parametrize(
    ("steps", "step"),
    [
        ([call("a"), call("a")], None),
        ([call("a"), call("a"), call("a")], 5),
        (
            [
                call("a", '{"x":1,"y":2}'),
                call("a", '{"y": 2, "x": 1}'),
                call("a", {"x": 1, "y": 2}),
            ],
            5,
        ),
        ([call("a", {"n": n}) for n in range(3)], None),
        ([call("a", {"n": n}, failed=True) for n in range(3)], 5),
        ([call("a"), call("a"), "Done.", user("Again"), call("a")], None),
    ],
)
def test_max_retries_points_at_the_retry_too_many(steps, step):
    (grade,) = scorer().grade(case(maxRetries=1), run(*steps)).grades
    assert (grade.score, grade.step) == (step is None, step)


def test_a_suites_retry_limit_leaves_room_for_scripted_failures():
    golden = full_case(toolResults=[{"name": "a", "error": "Busy"}, {"name": "a", "result": "ok"}])
    retried = run(call("a", failed=True), call("a"))
    assert judge("maxRetries", {"limit": 0}, golden, retried).score == 1
    assert judge("maxRetries", {"limit": 0}, case(), retried).score == 0


@pytest.mark.parametrize(
    ("kind", "config", "score"),
    [
        ("latency", {"maxSeconds": 2}, 1),
        ("latency", {"maxSeconds": 1.9}, 0),
        ("tokens", {"maxTokens": 109}, 0),
        ("tokens", {"maxTokens": 10, "count": "output"}, 1),
    ],
)
def test_a_budget_needs_a_measurement_within_it(kind, config, score):
    measured = run("Hi", seconds=2, input_tokens=100, output_tokens=10)
    assert judge(kind, config, case(), measured).score == score
    with pytest.raises(GraderError, match="does not record"):
        judge(kind, config, case(), run("Hi"))


def test_unrecorded_arguments_are_an_error_only_where_they_matter():
    assert judge("toolCalls", {}, expecting("a"), run(unrecorded("a"))).score == 1
    with pytest.raises(GraderError, match="arguments of step 1"):
        judge(
            "toolCalls", {}, case(toolCalls=[{"name": "a", "arguments": {}}]), run(unrecorded("a"))
        )


@given(st.lists(st.lists(st.integers(0, 4), unique=True), max_size=5))
def test_the_matching_is_one_to_one_and_as_large_as_any(options):
    pairs = maximum_matching(options)
    assert all(option in options[row] for row, option in pairs.items())
    best = max(
        sum(o in row for o, row in zip(p, options, strict=False)) for p in permutations(range(5))
    )
    assert len(set(pairs.values())) == len(pairs) == best


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, unique=True), min_size=1, max_size=3),
    st.lists(st.integers(0, 2), max_size=4),
    st.sampled_from(ORDERS),
)
def test_every_order_agrees_with_trying_all_assignments(accepted, made, order):
    fits = any(
        all(made[index] in options for index, options in zip(picks, accepted, strict=True))
        and (order in ("any", "superset") or list(picks) == sorted(picks))
        and (order in ("subsequence", "superset") or len(picks) == len(made))
        for picks in permutations(range(len(made)), len(accepted))
    )
    golden = case(toolCalls=[{"name": "a", "arguments": {"n": {"$oneOf": o}}} for o in accepted])
    trajectory = run(*(call("a", {"n": n}) for n in made), "Done.")
    assert judge("toolCalls", {"order": order}, golden, trajectory).score == fits


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text("ab", max_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@given(JSON, JSON)
def test_without_matchers_a_value_matches_just_its_own_json(first, second):
    assert Matcher().mismatch(first, first) is None
    assert Matcher().mismatch({"$oneOf": [first, second]}, second) is None
    same = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (Matcher().mismatch(first, second) is None) == same


@pytest.mark.parametrize(
    ("order", "made", "score"),
    [
        ("strict", range(200), 1),
        ("any", range(200)[::-1], 1),
        ("subsequence", [199, *range(200)], 1),
        ("superset", range(250)[::-1], 1),
        ("any", range(100, 300), 0),
        ("strict", range(200)[::-1], 0),
    ],
)
def test_a_run_is_not_compared_each_with_each(order, made, score, monkeypatch):
    compared, mismatch = [], calls.CallGrader.mismatch
    monkeypatch.setattr(
        calls.CallGrader, "mismatch", lambda *given: compared.append(1) or mismatch(*given)
    )
    wanted = case(toolCalls=[{"name": "get", "arguments": {"n": n}} for n in range(200)])
    trajectory = run(*(call("get", {"n": n}) for n in made), "Done.")
    assert judge("toolCalls", {"order": order}, wanted, trajectory).score == score
    assert len(compared) < 6 * 200


@given(
    st.lists(st.sampled_from([None, {"n": 1}, {"n": 2}, {"n": {"$oneOf": [1, 2]}}]), max_size=5),
    st.lists(st.integers(1, 3), max_size=6),
    st.sampled_from(ORDERS),
)
def test_the_quick_pairing_changes_no_score(arguments, made, order):
    wanted = case(toolCalls=[{"name": "get", "arguments": each} for each in arguments])
    trajectory = run(*(call("get", {"n": n}) for n in made), "Done.")
    quick = judge("toolCalls", {"order": order}, wanted, trajectory).score
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "evident_pairings", lambda *_: iter(()))
        assert judge("toolCalls", {"order": order}, wanted, trajectory).score == quick


ALIKE = [
    1,
    1.0,
    True,
    None,
    "a-b",
    "A b",
    "é",
    "e\u0301",
    [1],
    [1.0, 2],
    {"k": 1},
    {"$ignore": True},
]
MATCHERS = [{"$oneOf": [1, "a-b"]}, {"$literal": {"k": 1}}, {"$contains": [1], "$optional": True}]


@pytest.mark.parametrize("strings", ["exact", "loose"])
@pytest.mark.parametrize("extra", [False, True])
def test_the_index_of_calls_misses_none_that_fits(strings, extra):
    grader = calls.ToolCalls(strings=strings, extra_arguments=extra)
    given = [{}, *({"a": value, **more} for value in ALIKE for more in ({}, {"b": None}, {"b": 2}))]
    made = [Call(0, "get", text) for text in (*map(json.dumps, given), "not JSON")]
    asked = [None, *given, *({"a": matcher} for matcher in MATCHERS)]
    wanted = [ExpectedCall(name=name, arguments=each) for each in asked for name in ("get", "put")]
    assert grader.options(wanted, made) == [
        [index for index, each in enumerate(made) if grader.satisfies(expected, each)]
        for expected in wanted
    ]
