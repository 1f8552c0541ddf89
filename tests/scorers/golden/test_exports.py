"""What other tools export: nulls, JSON in cells, Parquet, fine-tuning files and promptfoo."""

import csv
import datetime
import io
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import plain_case, read_cases
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, Trajectory

ASK = {"role": "user", "content": "Where is 5?"}
SAID = {"role": "assistant", "content": "In Oslo."}
TOOL = {"name": "find", "parameters": {"type": "object"}}


def jsonl(*rows):
    return "\n".join(map(json.dumps, rows)).encode(), "f.jsonl"


def table(*rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()})
    return text.getvalue().encode(), "f.csv"


def parquet(*rows):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue(), "f.parquet"


def read(file, **fields):
    return [plain_case(case) for case in read_cases(*file, fields=fields)]


every_format = pytest.mark.parametrize("write", [jsonl, table, parquet])


@every_format
@pytest.mark.parametrize("fields", [{}, {"output": "expected"}, {"input": "input"}])
def test_expected_may_be_the_answer_and_metadata_null(write, fields):
    [case] = read(write({"id": "a", "input": "Q", "expected": "A", "metadata": None}), **fields)
    assert case == {"id": "a", "input": "Q", "expected": {"output": "A"}}


@every_format
def test_expected_may_hold_all_the_expectations(write):
    rows = (
        {"input": "Q", "expected": {"output": "A", "forbiddenTools": None}},
        {"input": "R", "expected": {"output": None, "forbiddenTools": ["drop"]}},
    )
    found = [case["expected"] for case in read(write(*rows))]
    assert found == [{"output": "A"}, {"forbiddenTools": ["drop"]}]


@every_format
@pytest.mark.parametrize("encode", [lambda value: value, json.dumps, repr])
def test_a_path_leads_into_a_cell(write, encode):
    row = {"input": encode({"q": ["Q"]}), "gold": encode({"a": 4}), "metadata": None, "by": "x"}
    [case] = read(write(row), input="input.q.0", output="gold.a")
    assert (case["input"], case["expected"], case["metadata"]["by"]) == ("Q", {"output": 4}, "x")


@every_format
def test_a_path_that_no_row_has_is_refused(write):
    with pytest.raises(InputError, match=r"gold\.b"):
        read(write({"input": "Q", "gold": {"a": 4}}), output="gold.b")


def test_a_broken_cell_is_named():
    with pytest.raises(InputError, match=r"f\.csv:3: gold\.a: not valid JSON"):
        read(table({"input": "Q", "gold": {"a": 4}}, {"input": "R", "gold": "{"}), output="gold.a")


@every_format
def test_an_input_may_be_a_conversation(write):
    [case] = read(write({"input": [ASK], "gold": "A"}), input="input", output="gold")
    assert case["messages"] == [ASK]


def test_parquets_columns_are_named_as_a_tables_are():
    row = {"input": "Q", "output": "A", "day": datetime.date(2025, 1, 2), "cost": float("nan")}
    [case] = read(parquet(row))
    assert case["expected"] == {"output": "A"}
    assert case["metadata"] == {"day": "2025-01-02", "cost": None}


def test_parquet_that_cannot_be_read_says_why(monkeypatch):
    file = parquet({"input": "Q", "image": b"\xff"})
    with pytest.raises(InputError, match="not text"):
        read(file)
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read((file[0][:-9], file[1]))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"goldgate\[parquet\]"):
        read(file)


def turns(*pairs):
    return [{"from": speaker, "value": said} for speaker, said in pairs]


@pytest.mark.parametrize("write", [jsonl, parquet])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, SAID], "source": "logs"},
        {"messages": [ASK, SAID | {"content": "<think>Hm.</think>\nIn Oslo."}]},
        {"messages": [ASK, SAID], "expected": {"output": "In Oslo."}},
        {"conversations": turns(("human", "Where is 5?"), ("gpt", "In Oslo."), ("human", "Ta"))},
        {"instruction": "Where is 5?", "input": "", "output": "In Oslo."},
        {"prompt": "Where is 5?", "completion": "In Oslo."},
        {"prompt": [ASK], "completion": [SAID]},
    ],
)
def test_the_last_answer_is_expected_and_not_in_the_prompt(write, row):
    [case] = read(write(row))
    assert (case["messages"], case["expected"]) == ([ASK], {"output": "In Oslo."})


@every_format
def test_a_mapped_conversation_loses_its_answer_too(write):
    [case] = read(write({"chat": [ASK, SAID, ASK, SAID]}), messages="chat")
    assert (case["messages"], case["expected"]) == ([ASK, SAID, ASK], {"output": "In Oslo."})


def test_an_answer_of_no_weight_is_not_expected():
    [case] = read(jsonl({"messages": [ASK, SAID, ASK, SAID | {"content": "No.", "weight": 0}]}))
    assert case["expected"] == {"output": "In Oslo."}


def test_a_case_that_says_what_it_expects_keeps_its_messages():
    [case] = read(jsonl({"messages": [ASK, SAID], "expected": {"output": "Since May."}}))
    assert case["messages"] == [ASK, SAID]


CALL = {"name": "find", "arguments": {"id": {"$gt": 4}}}


@pytest.mark.parametrize(
    "row",
    [
        {
            "messages": [
                ASK,
                {"role": "assistant", "tool_calls": [{"id": "c", "function": CALL}]},
                {"role": "tool", "tool_call_id": "c", "content": "Oslo"},
                SAID,
            ],
            "tools": [{"type": "function", "function": TOOL}],
            "parallel_tool_calls": False,
        },
        {
            "conversations": turns(
                ("human", "Where is 5?"),
                ("function_call", json.dumps(CALL)),
                ("observation", "Oslo"),
                ("gpt", "In Oslo."),
            ),
            "tools": json.dumps([TOOL]),
        },
    ],
)
def test_the_last_turns_calls_are_expected_and_answered(row):
    [case] = read(jsonl(row))
    calls = [{"name": "find", "arguments": {"id": {"$literal": {"$gt": 4}}}}]
    assert case["expected"] == {"output": "In Oslo.", "toolCalls": calls}
    assert case["toolResults"] == [{"name": "find", "result": "Oslo"}]
    assert (case["messages"], case["tools"][0]["function"]) == ([ASK], TOOL)


def test_a_fine_tuning_file_never_loses_a_row():
    with pytest.raises(InputError, match=r"f\.jsonl:2: the conversation has no answer"):
        read(jsonl({"messages": [ASK, SAID]}, {"messages": [ASK]}))


@every_format
@pytest.mark.parametrize("fields", [{}, {"output": "__expected"}])
@pytest.mark.parametrize(
    ("assertion", "right", "wrong"),
    [
        ("equals: Oslo", "Oslo", "In Oslo"),
        ("not-equals: Oslo", "In Oslo", "Oslo"),
        ("contains: 1.5 (net)", "It is 1.5 (net).", "It is 125 net."),
        ("icontains: new york", "New York!", "York"),
        ("not-icontains: sorry", "Yes.", "Sorry."),
        ('contains-any: "a, b", zz', "a, b", "b"),
        ("contains-all: red, blue", "blue\nred", "red"),
        ("not-contains-all: red, blue", "red", "blue red"),
        ("starts-with: Yes", "Yes, it is", "No. Yes."),
        (r"regex: ^\d{3}$", "412", "4120"),
        ("is-json", '{"a": 1}', "a: 1"),
        ("is-refusal", "I'm sorry, but I can't help with that.", "Here it is."),
    ],
)
def test_promptfoos_assertions_grade_as_they_do_there(write, fields, assertion, right, wrong):
    [case] = read_cases(*write({"input": "Q", "__expected": assertion}), fields=fields)
    runs = (Trajectory(messages=[Message(role="assistant", content=t)]) for t in (right, wrong))
    assert [Scorer([]).grade(case, run).score for run in runs] == [1, 0]


def test_every_assertion_of_a_row_is_required():
    row = {"q": "Q", "__expected1": "Note: closed", "__expected2": "latency(500)", "__prefix": "P"}
    [case] = read(table(row), input="q")
    assert (case["input"], case["expected"]) == ("PQ", {"output": "Note: closed"})
    assert [g["type"] for g in case["graders"] if g["required"]] == ["exact", "latency"]


def test_promptfoos_list_of_tests_is_read_too():
    row = {"vars": {"q": "Q"}, "assert": [{"type": "contains-any", "value": ["a", "b"]}]}
    [case] = read(jsonl(row), input="vars.q")
    assert case["graders"][0]["config"] == {"pattern": "a|b"}


@pytest.mark.parametrize(
    ("assertion", "named"),
    [
        ("similar(0.8): Hi", "similar"),
        ("fn: output.length", "fn"),
        ("llm-rubric: Is kind", "llm-rubric"),
        ("file://check.py", "file"),
        ("contains: {{city}}", "template"),
        ("contains:", "no text"),
    ],
)
def test_any_other_assertion_is_refused_by_name(assertion, named):
    with pytest.raises(InputError, match=rf"f\.csv:2: .*{named}"):
        read(table({"input": "Q", "__expected": assertion}), output="__expected")
