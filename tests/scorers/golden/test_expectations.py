"""What another tool's file says is right is expected, and what it says is wrong is not."""

import json

import pytest

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import plain_case, read_cases
from goldgate_scorers.golden.documents import yaml_documents

ASK = {"role": "user", "content": "Sky?"}
BLUE, GREEN = ({"role": "assistant", "content": word} for word in ("Blue", "Green"))
EARLIER = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def read(*rows, **options):
    data = "\n".join(map(json.dumps, rows)).encode()
    return [plain_case(case) for case in read_cases(data, "f.jsonl", **options)]


@pytest.mark.parametrize(
    "row",
    [
        lambda said, good: {"prompt": [ASK], "completion": [said], "label": good},
        lambda said, good: {"messages": [ASK, said], "label": str(good)},
        lambda said, good: {"instruction": "Sky?", "output": said["content"], "kto_tag": good},
        lambda said, good: {"conversations": [ASK, said], "kto_tag": good},
    ],
)
def test_an_answer_labelled_bad_is_left_out_with_a_warning(row, caplog):
    [case] = read(row(GREEN, False), row(BLUE, True))
    assert case["expected"] == {"output": "Blue"}
    assert "f.jsonl:1: rows whose answer is labelled bad are left out: 1" in caplog.text


def test_a_mapped_table_loses_its_bad_answers_too():
    data = b"prompt,completion,label\nSky?,Green,FALSE\nSea?,Blue,TRUE\n"
    fields = {"input": "prompt", "expected.output": "completion"}
    cases = read_cases(data, "f.csv", fields=fields)
    assert [case.expected.output for case in cases] == ["Blue"]


def test_a_label_of_zero_is_refused_unless_it_is_the_answer():
    with pytest.raises(InputError, match="label is 0"):
        read({"prompt": "Sky?", "completion": "Green", "label": 0})
    assert len(read({"prompt": "Spam?", "completion": "0", "label": 0})) == 1


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [*EARLIER, ASK], "chosen": [BLUE]},
        {"messages": [*EARLIER, ASK], "chosen": BLUE},
        {"messages": [*EARLIER, ASK, GREEN], "chosen": "Blue"},
        {"chosen": [*EARLIER, ASK, BLUE]},
        {"prompt": "Hi", "chosen": [*EARLIER, ASK, BLUE]},
        {"instruction": "Sky?", "history": [["Hi", "Hello"]], "chosen": "Blue"},
    ],
)
def test_a_preference_row_keeps_its_question_and_expects_the_chosen(row):
    [case] = read(row | {"rejected": "Green"})
    assert (case["messages"], case["expected"]) == ([*EARLIER, ASK], {"output": "Blue"})


@pytest.mark.parametrize(
    "calls",
    [
        {"reference_trajectory": [{"tool_name": "dim", "tool_input": {"level": 2}}]},
        {"reference_trajectory": '[{"tool_name": "dim", "tool_input": {"level": 2}}]'},
        {"reference_tool_calls": [{"name": "dim", "args": {"level": 2}}]},
    ],
)
def test_reference_calls_are_expected(calls):
    [case] = read({"q": "Dim it.", **calls}, fields={"input": "q"})
    assert case["expected"] == {"toolCalls": [{"name": "dim", "arguments": {"level": 2}}]}


@pytest.mark.parametrize("key", ["reference", "ground_truth", "gold_actions", "reference_topics"])
def test_an_expectation_does_not_become_a_note_unasked(key):
    with pytest.raises(InputError, match=f"{key}' would not be graded"):
        read({"q": "Sky?", key: "Blue"}, fields={"input": "q"})
    [case] = read({"q": "Sky?", key: "Blue"}, fields={"input": "q", f"metadata.{key}": key})
    assert case["metadata"] == {key: "Blue"}


@pytest.mark.parametrize("setting", [{"provider": "echo"}, {"options": {"prefix": "Hi. "}}])
def test_promptfoos_settings_are_refused_by_name(setting):
    test = {"vars": {"q": "Sky?"}, "assert": [{"type": "equals", "value": "Blue"}]}
    with pytest.raises(InputError, match=f"promptfoo's {next(iter(setting))}"):
        read(test | setting, fields={"input": "vars.q"})


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_with_an_escaped_emoji_is_read_where_yaml_is(indent):
    value = {"input": "Thanks \N{GRINNING FACE}"}
    [document] = yaml_documents(json.dumps(value, indent=indent).encode(), "stdin")
    assert document.value == value


def test_an_escaped_emoji_in_a_stream_of_documents_is_read_only_in_double_quotes():
    data = b"""---\n{"a": "\\ud83d\\ude00"}\n---\nb: '\\ud83d'\n"""
    values = [document.value for document in yaml_documents(data, "f.yaml")]
    assert values == [{"a": "\N{GRINNING FACE}"}, {"b": "\\ud83d"}]
    with pytest.raises(InputError, match="half of a character"):
        list(yaml_documents(b'a: "\\ud83d"', "f.yaml"))


def test_a_tables_reference_calls_may_have_any_spelling():
    data = b'q,Reference Trajectory\nDim it.,"[{""tool_name"": ""dim""}]"\n'
    [case] = read_cases(data, "f.csv", fields={"input": "q"})
    assert [call.name for call in case.expected.tool_calls] == ["dim"]
