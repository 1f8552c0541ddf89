"""Cases that were trained on, or that played a part in choosing the model."""

import json

import pytest

import goldgate
from goldgate.library.calls import suite_of
from goldgate.library.reserve import for_gating, reserved_ids
from goldgate.manifests.overlap import trained_on, training_rows
from goldgate.release.runs import suite_digest
from goldgate_scorers.cases import Case
from tests.support.in_process import goldgate_json
from tests.support.sums import also_right, right, sums

QUESTION = "Could you tell me when my parcel from the Lisbon warehouse will finally arrive?"


def test_run_and_a_reserved_check_share_no_case():
    asked, suite = set(), sums(60, reserve=0.4)

    def noting(messages):
        asked.add(messages[-1]["content"])
        return right(messages)

    goldgate.run(suite=suite, models=[noting], trials=1)
    chosen_on, asked = asked, set()
    goldgate.check(suite=suite, baseline=also_right, candidate=noting, reserved=True)
    assert (len(chosen_on | asked), chosen_on & asked) == (60, set())
    assert 14 < len(asked) < 34


def test_more_cases_move_none_and_a_reserve_starts_no_new_run():
    few, many = (suite_of(sums(count, reserve=0.5)) for count in (20, 60))
    assert reserved_ids(few) == reserved_ids(many) & {case.id for case in few.cases}
    assert suite_digest(few) == suite_digest(suite_of(sums(20)))


def test_a_case_that_blocks_alone_is_always_gated_on():
    suite = sums(reserve=0.2)
    for case in suite["cases"][0]["inline"]:
        case["mustPass"] = True
    assert len(for_gating(suite_of(suite)).cases) == 40


@pytest.mark.parametrize(
    ("question", "row", "is_found"),
    [
        (QUESTION, f"### User\n{QUESTION.upper()}\n### Assistant\nSoon.", True),
        (QUESTION, QUESTION.replace("Lisbon", "Porto"), True),
        (QUESTION, "Could you tell me when the shop opens?", False),
        ("Hi there", "She said hi there and left.", False),
        ("Hi there", "user\nHi there!\nassistant", True),
        ("我的包裹什么时候到", "请问我的包裹什么时候到呢", True),
    ],
)
def test_a_question_is_found_word_for_word_or_nearly(question, row, is_found):
    assert trained_on([Case(id="a", input=question)], [row]) == ["a"] * is_found


def test_a_shared_template_is_no_overlap():
    lead = "Read the ticket below with great care, and then name the team that should take it:"
    cases = [Case(id=str(n), input=f"{lead} item{n} broke{n}") for n in range(20)]
    assert trained_on(cases, [f"{lead} other thing", cases[3].input]) == ["3"]


def test_messages_that_a_row_keeps_as_json_text_are_read(folder):
    question = "متى يصل طردي من مستودع لشبونة إلى البيت؟"
    row = {"messages": json.dumps([{"role": "user", "content": question}])}
    (folder / "train.jsonl").write_text(json.dumps(row))
    rows = training_rows(folder / "train.jsonl")
    assert trained_on([Case(id="a", input=question)], rows) == ["a"]


def test_validate_refuses_a_case_that_was_trained_on(folder):
    (folder / "cases.csv").write_text(f"id,input,output\nparcel,{QUESTION},soon\nhours,Open?,yes\n")
    row = {"messages": [{"role": "user", "content": QUESTION}]}
    (folder / "train.jsonl").write_text(json.dumps(row) + "\n\n")
    result = goldgate_json("validate", "cases.csv", "--training-data", "train.jsonl", code=2)
    assert "train.jsonl holds 1 case (parcel)" in result["errors"][0]


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.jsonl", b"[1, 2]", "has no text"),
        ("a.jsonl", b'{"input_ids": [1], "source": "web"}', "input_ids holds tokens"),
        ("a.jsonl", b'"Hello"\n{"id": "a", "pair": {"chosen_ids": [[1, 2]]}}', "holds tokens"),
        ("a.json", b'{"input_ids": [[1], [2]], "source": ["a", "b"]}', "holds tokens"),
        ("a.csv", b"source,tokens\nweb,[ 1 22]", "holds tokens"),
        ("a.jsonl", b'"a"\n{', "a.jsonl:2"),
        ("a.csv", b"\xff", "not UTF-8"),
        ("a.parquet", b"", "is read from"),
    ],
)
def test_unreadable_training_data_is_never_taken_for_clean(folder, name, data, said):
    (folder / name).write_bytes(data)
    with pytest.raises(goldgate.InputError, match=said):
        list(training_rows(folder / name))


def test_a_count_of_tokens_and_a_list_of_words_are_not_tokens(folder):
    (folder / "a.jsonl").write_text('{"tokens": ["Hi"], "input_tokens": 3, "labels": [0, 1]}')
    assert list(training_rows(folder / "a.jsonl")) == ["Hi"]
