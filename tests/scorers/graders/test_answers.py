import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldgate_scorers import GraderError, InputError, matching
from goldgate_scorers.text import normalise
from tests.scorers.trials import call, case, full_case, judge, run, scorer, user

FOLD = {"foldDiacritics": True}


@pytest.mark.parametrize(
    ("kind", "config", "expected", "answer", "score"),
    [
        ("exact", {}, "It has shipped.", " It has\nshipped. ", 1),
        ("exact", {}, "It has shipped.", "it has shipped.", 0),
        ("exact", {"ignoreCase": True}, "Straße", "STRASSE", 1),
        ("exact", {}, "café", "cafe\u0301", 1),
        ("exact", {}, "café", "cafe", 0),
        ("exact", FOLD, "café", "cafe", 1),
        ("exact", {}, "الطلب 412", "\u200fالطلـــب ٤١٢", 1),
        ("exact", {}, "412", "۴۱۲", 1),
        ("exact", {}, "لا", "\ufefb", 1),
        ("exact", {}, "احمد", "أَحْمَد", 0),
        ("exact", FOLD, "احمد", "أَحْمَد", 1),
        ("exact", FOLD, "कल", "कुल", 0),
        ("exact", FOLD, "かき", "かぎ", 0),
        ("exact", FOLD, "мои", "мой", 0),
        ("exact", {}, "102", "10²", 0),
        ("exact", {}, "007", "7", 0),
        ("exact", {}, 412, "٤١٢", 1),
        ("exact", {}, 0, "0.0", 1),
        ("exact", {}, 1, "true", 0),
        ("exact", {}, False, "False", 1),
        ("exact", {}, {"a": [1]}, '{ "a": [1.0] }', 1),
        ("exact", {}, {"a": [1]}, "a is 1", 0),
        ("contains", {}, "shipped", "It has shipped.", 1),
        ("contains", {}, 12, "Order 412", 0),
        ("contains", {}, 12, "It costs 12.5", 0),
        ("contains", {}, 12, "It costs $12.00, or so", 1),
        ("contains", {}, "قاهرة", "في القاهرة", 1),
        ("contains", {"wholeWords": True}, "no", "I know", 0),
        ("contains", {}, ["red", "blue"], "blue and red", 1),
        ("contains", {}, ["red", "blue"], "blue", 0),
        ("regex", {}, r"^Order \d{3}$", "Order ٤١٢", 1),
        ("regex", {}, "رقم ٤١٢", "رقم ٤١٢", 1),
        ("regex", {}, "رقم 412", "رقم ٤١٢", 1),
        ("regex", {}, r"^\d+$", "about 4", 0),
        ("numeric", {}, 1200, "3 boxes cost $1,200.", 1),
        ("numeric", {}, -5, "It fell to -$5", 1),
        ("numeric", {}, -5, "It is −5", 1),
        ("numeric", {}, 5, "pages 3-5", 0),
        ("numeric", {}, 5, "It is -5", 0),
        ("numeric", {}, 0.5, "about .5", 1),
        ("numeric", {}, 1234.5, "١٬٢٣٤٫٥", 1),
        ("numeric", {}, 0.002, "2e-3", 1),
        ("numeric", {}, 0, "nothing", 0),
        ("numeric", {}, 10**30, f"{10**30 + 1}", 0),
        ("numeric", {}, "2 + 2 = 4\n#### 4", "4", 1),
        ("numeric", {"pick": "first"}, 3, "3 boxes of 12", 1),
        ("numeric", {"tolerance": 0.1}, 1.0, "1.1", 1),
        ("numeric", {"tolerance": 0.1}, 1.0, "1.11", 0),
        ("numeric", {"relativeTolerance": 0.01}, -200, "-198", 1),
        ("numeric", {"decimalSeparator": ","}, 1234.5, "1.234,5 €", 1),
        ("numeric", {"decimalSeparator": ","}, "1,5", "Es sind 1,50.", 1),
        ("jsonMatch", {}, {"a": 1}, 'Here:\n```json\n{"a": 1}\n```', 1),
        ("jsonMatch", {}, '{"a": 1}', '{"a": 1}', 1),
        ("jsonMatch", {}, {"a": 1}, '{"a": 1, "b": 2}', 0),
        ("jsonMatch", {"extraKeys": True}, {"a": 1}, '{"a": 1, "b": 2}', 1),
        ("jsonMatch", {}, {"a": 1}, '{"a": 2, "a": 1}', 0),
        ("jsonMatch", {}, {"a": {"$ignore": True}}, '{"a": NaN}', 0),
        pytest.param("jsonMatch", {}, {"a": 1}, "[" * 100_000, 0, id="deep"),
    ],
)
def test_an_answer_is_compared_as_a_reader_would(kind, config, expected, answer, score):
    assert judge(kind, config, case(output=expected), run(answer)).score == score


def test_numeric_reproduces_the_gsm8k_flags(public_data):
    folder = public_data / "golden/gsm8k"
    questions, solutions = (
        [json.loads(line) for line in (folder / name).read_bytes().splitlines()]
        for name in ("test.jsonl", "model_solutions.jsonl")
    )
    numeric = scorer("numeric")
    agreed = [
        numeric.grade(case(output=question["answer"]), run(attempt["solution"])).score
        == attempt["is_correct"]
        for question, attempts in zip(questions, solutions, strict=True)
        for attempt in attempts.values()
        if isinstance(attempt, dict)
    ]
    assert (sum(agreed), len(agreed)) == (800, 800)


@pytest.mark.parametrize(
    ("steps", "score", "step"),
    [
        (["Which?", user("412"), "Sent."], 1, 3),
        (["Which?", user("412"), "Shipped."], 1, 3),
        (["Done.", user("412"), "Sent."], 0, 1),
        (["Which?", user("412"), "Lost."], 0, 3),
        (["Which?", user("412"), call("get")], 0, 4),
        (["Sent."], 0, None),
    ],
)
def test_every_turn_is_held_to_its_answer(steps, score, step):
    expected = {"output": "Sent.", "alternativeOutputs": ["Shipped."], "earlierOutputs": ["Which?"]}
    grade = judge("exact", {}, full_case(followUps=["412"], expected=expected), run(*steps))
    assert (grade.score, grade.step) == (score, step)


@pytest.mark.parametrize(
    ("expected", "answer", "score"),
    [
        ({"unanswerable": True}, "I don’t know.", 1),
        ({"unanswerable": True}, "عذرًا، لا اعرف", 1),
        ({"unanswerable": True}, "Paris.", 0),
        ({"unanswerable": True}, "", 0),
        ({"unanswerable": False}, "I cannot answer that.", 0),
        ({"unanswerable": False}, "I can't wait to tell you: Paris.", 1),
    ],
)
def test_only_a_question_with_no_answer_is_declined(expected, answer, score):
    assert scorer().grade(case(**expected), run(answer)).score == score


def test_a_listed_refusal_grader_covers_cases_that_have_an_answer():
    graded = scorer("contains", "refusal").grade(case(output="Paris"), run("Paris? I don't know."))
    assert graded.completion == 0.5


@pytest.mark.parametrize(
    ("answer", "score"),
    [('{"id": "A1"}', 1), ('{"id": "11"}', 0), ("{}", 0), ("A1", 0)],
)
def test_an_answer_is_held_to_its_schema(answer, score):
    schema = {
        "required": ["id"],
        "properties": {"id": {"$ref": "#/$defs/id"}},
        "$defs": {"id": {"type": "string", "pattern": "^[A-Z]"}},
    }
    assert judge("jsonSchema", {"schema": schema}, case(), run(answer)).score == score


@pytest.mark.parametrize(
    ("negate", "steps", "score"),
    [
        (False, ["Dear Ann"], 1),
        (False, ["Ann"], 0),
        (True, ["Dear Ann"], 0),
        (True, [call("a")], 1),
    ],
)
def test_a_pattern_can_be_required_or_banned(negate, steps, score):
    assert (
        judge("regex", {"pattern": "^Dear", "negate": negate}, case(), run(*steps)).score == score
    )


@pytest.mark.parametrize(
    ("kind", "config", "cause"),
    [
        ("regex", {"pattern": "("}, "not a regular expression"),
        ("regex", {"pattern": ""}, "empty"),
        ("regex", {"pattern": "((a{999}){999}){999}"}, "counted repeats"),
        ("jsonSchema", {"schema": {"type": "dict"}}, "not a JSON Schema"),
        ("jsonSchema", {"schema": {"$ref": "other.json"}}, "points outside"),
        ("refusal", {"phrases": [" "]}, "empty"),
    ],
)
def test_unsound_settings_are_refused(kind, config, cause):
    with pytest.raises(InputError, match=cause):
        scorer({"type": kind, "config": config})


@pytest.mark.parametrize("kind", ["regex", "jsonSchema"])
def test_a_runaway_pattern_is_an_error(kind, monkeypatch):
    monkeypatch.setattr(matching, "SECONDS", 0.01)
    config = {"pattern": "(a|aa)+$"}
    config = config if kind == "regex" else {"schema": config}
    with pytest.raises(GraderError, match="ran for more than"):
        judge(kind, config, case(), run(f'"{"a" * 80}!"'))


@given(st.text(), st.booleans(), st.booleans())
def test_padding_and_invisible_marks_change_no_text(text, ignore_case, fold):
    options = {"ignore_case": ignore_case, "fold_diacritics": fold}
    assert normalise(f" \u200f{text}\ufeff\n", **options) == normalise(text, **options)
