import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import reading
from goldgate_scorers.golden.reading import changes_between, plain_case, read_cases


def read(text, name, **options):
    return [plain_case(case) for case in read_cases(text.encode(), name, **options)]


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def typed(column, text):
    [case] = read(as_csv(["input", column], ["q", text]), "f.csv")
    return case | case.get("expected", {})


@pytest.mark.parametrize("answer", ["007", "no", "1.10", "True", "1e3", "a|b", "2024-01-02"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.jsonl", '\ufeff{"id": 7, "input": "q", "expected": {"output": "ANSWER"}}\r\n\r\n'),
        ("f.json", '{"cases": [\n{"id": 7, "input": "q", "expected": {"output": "ANSWER"}}]}'),
        ("f.YAML", "- id: 7\n  input: q\n  expected:\n    output: ANSWER\n"),
        ("f.csv", "\ufeffID;Input;Expected output\r\n7;q;ANSWER\r\n"),
        ("f.tsv", "id\tinput\texpected.output\n7\tq\tANSWER\n"),
    ],
)
def test_every_format_keeps_an_answer_as_written(name, text, answer):
    case = {"id": "7", "input": "q", "expected": {"output": answer}}
    assert read(text.replace("ANSWER", answer), name) == [case]


def test_a_line_separator_inside_a_string_does_not_split_a_record():
    assert read('{"id": "a", "input": "x\u2028y"}', "f.jsonl") == [{"id": "a", "input": "x\u2028y"}]


def test_a_yaml_argument_is_a_number_however_it_is_spelt():
    text = "input: q\nexpected: {toolCalls: [{name: pay, arguments: {id: 1.10, n: True}}]}"
    [call] = read(text, "f.yaml")[0]["expected"]["toolCalls"]
    assert call["arguments"] == {"id": 1.1, "n": True}


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        ("toolCalls", "None", []),
        ("toolCalls", "a, b.c()", [{"name": "a"}, {"name": "b.c", "arguments": {}}]),
        (
            "toolCalls",
            'fly(from=New York, seat=007, n=2, note="a, b)", x=“é”, ok=True, t=[1])\nb {"k": 1}',
            [
                {
                    "name": "fly",
                    "arguments": {"from": "New York", "seat": "007", "n": 2, "note": "a, b)"}
                    | {"x": "é", "ok": True, "t": [1]},
                },
                {"name": "b", "arguments": {"k": 1}},
            ],
        ),
        ("toolCalls", '{"name": "a"}', [{"name": "a"}]),
        (
            "toolResults",
            'get-order->error: busy\nget(id=1) -> {"a": 1}\nget => x -> y',
            [
                {"name": "get-order", "error": "busy"},
                {"name": "get", "arguments": {"id": 1}, "result": {"a": 1}},
                {"name": "get", "result": "x -> y"},
            ],
        ),
        ("forbiddenTools", "refund(); drop_*،wipe\nb", ["refund", "drop_*", "wipe", "b"]),
        ("allowedTools", "none", []),
        ("scope", "matter: M-17, 007\nget.id = 4", {"matter": ["M-17", "007"], "get.id": [4]}),
        ("protectedStrings", '["a, b"]', ["a, b"]),
        ("alternativeOutputs", "a|b\nc, d", ["a|b", "c, d"]),
        ("followUps", '["a|b", "c\\nd"]', ["a|b", "c\nd"]),
        ("maxRetries", "0", 0),
        ("mustPass", "Yes", True),
        ("unanswerable", "FALSE", False),
        ("graders", "exact, regex", [{"type": "exact"}, {"type": "regex"}]),
    ],
)
def test_what_is_typed_into_a_cell_becomes_its_field(column, text, value):
    assert typed(column, text)[column] == value


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        ("Tool calls", "get(412)", "an argument such as id=412"),
        ("Tool calls", "get(id=1", "a comma or"),
        ("Tool calls", "get(id=1, id=2)", "given twice"),
        ("Tool calls", "call get_order", "one call on each line"),
        ("Tool calls", "-", "a tool's name"),
        ("Tool calls", "N/A", "one call on each line"),
        ("Tool results", "shipped", "-> and the tool's answer"),
        ("Tool results", "get -> {'a': 1}", "not valid JSON"),
        ("Forbidden tools", "delete account", "is not a name"),
        ("Forbidden tools", '"refund"', "is not a name"),
        ("Protected strings", "secret, other", "one entry on each line"),
        ("Must pass", "maybe", "yes or no"),
    ],
)
def test_an_unclear_cell_is_refused_with_its_row_and_column(column, text, cause):
    with pytest.raises(InputError, match=f"f.csv:2: {column}: .*{cause}"):
        typed(column, text)


ASKED = {"input": "q", "expected.output": "a"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.jsonl", '{"id": 1, "q": "Q", "a": "1.10", "input": "x", "level": "easy"}'),
        ("f.yaml", "{id: 1, q: Q, a: 1.10, input: x, level: easy}"),
        ("f.csv", "id,Q,A,input,level\n1,Q,1.10,x,easy"),
    ],
)
def test_with_fields_the_other_columns_are_kept_as_metadata(name, text):
    metadata = {"input": "x", "level": "easy"}
    case = {"id": "1", "input": "Q", "expected": {"output": "1.10"}, "metadata": metadata}
    assert read(text, name, fields=ASKED) == [case]


def test_fields_reach_into_nested_values():
    fields = {"input": "vars.turns.0", "output": "vars.answer"}
    [case] = read('{"vars": {"turns": ["Q"], "answer": 0}}', "f.jsonl", fields=fields)
    assert (case["input"], case["expected"]) == ("Q", {"output": 0})


@pytest.mark.parametrize(
    ("name", "text", "fields", "message"),
    [
        ("f.txt", "", {}, "the ending gives the format"),
        ("f.jsonl", "version https://git-lfs.github.com/spec/v1", {}, "Git LFS pointer"),
        ("f.jsonl", '{"input": "q"}\n"q"', {}, "f.jsonl:2: a case must be a mapping"),
        ("f.jsonl", '{"question": "q"}', {}, "f.jsonl:1: no input .* input=question"),
        ("f.jsonl", '{"input": "q"}\n{"input": "q", "ideal": 1}', {}, ":2: ideal: unknown key"),
        ("f.csv", "id,input\n1,a\n1,b", {}, "f.csv:3: duplicate id '1', first at f.csv:2"),
        ("f.csv", "id,input\n1,", {}, "f.csv:2: the row has no input"),
        ("f.csv", "input,Forbiden tools\nq,a", {}, ":1: .*did you mean expected.forbiddenTools"),
        ("f.csv", "input,output,expected.output\nq,a,b", {}, "both give expected.output"),
        ("f.csv", "q,a,Forbiden tools\nq,a,b", ASKED, "did you mean expected.forbiddenTools"),
        ("f.jsonl", '{"q": "q", "a": 1, "forbiddenTools": []}', ASKED, "would not be graded"),
        ("f.jsonl", '{"q": "q", "answer": 1}', ASKED, "fields names 'a', but the keys are q, ans"),
        ("f.jsonl", '{"q": "q", "a": 1, "expected": {"output": 2}}', ASKED, "given twice"),
        ("f.jsonl", "", {"inptu": "q"}, "no field 'inptu'; did you mean input"),
        ("f.yaml", "cases: []\ngraders: []", {}, "f.yaml:2: graders has no effect"),
        (
            "f.yaml",
            "- input: a\n- input: b\n  expected:\n    forbidenTools: [x]",
            {},
            "f.yaml:4: expected.forbidenTools: unknown key; did you mean forbiddenTools",
        ),
        ("f.json", '[\n{"input": "a"},\n{"input": "b",\n"mustpas": true}]', {}, "f.json:4: mustp"),
    ],
)
def test_a_bad_file_is_refused_with_line_and_cause(name, text, fields, message):
    with pytest.raises(InputError, match=message):
        read(text, name, fields=fields)


def test_reading_stops_at_the_limit_on_cases(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CASES", 2)
    assert len(read("input\na\nb", "f.csv")) == 2
    with pytest.raises(InputError, match=r"f\.csv:4: more than the limit of 2 cases"):
        read("input\na\nb\nc", "f.csv")


def test_made_up_ids_survive_sorting_a_new_answer_and_another_format():
    first = read("input,output\na,1\nb,2\na,3", "f.csv")
    second = read('{"input": "b"}\n{"input": "a"}', "g.jsonl")
    a, b, again = (case["id"] for case in first)
    assert [case["id"] for case in second] == [b, a]
    assert again == f"{a}-2"


def test_changes_are_told_by_id_whatever_the_order():
    def cases(**outputs):
        return [Case(id=k, input="q", expected={"output": v}) for k, v in outputs.items()]

    before = cases(same={"a": 1, "b": 2}, edited=1, gone="x")
    after = cases(new="x", edited=True, same={"b": 2, "a": 1})
    assert changes_between(before, after) == (["new"], ["edited"], ["gone"])


words = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1, max_size=8)
words = words.filter(lambda text: text == text.strip())
arguments = st.dictionaries(st.text("abc_", min_size=1), words | st.integers() | st.booleans())


@given(words, words, st.lists(arguments, max_size=2))
def test_a_case_is_the_same_in_a_table_in_json_and_as_printed(question, answer, calls):
    tool_calls = [{"name": "t", "arguments": given} for given in calls]
    case = {"id": "a", "input": question, "expected": {"output": answer, "toolCalls": tool_calls}}
    cell = "\n".join(
        f"t({', '.join(f'{k}={json.dumps(v)}' for k, v in given.items())})" for given in calls
    )
    table = as_csv(["id", "input", "output", "tool calls"], ["a", question, answer, cell or "none"])
    assert read(table, "f.csv") == read(json.dumps([case]), "f.json") == [case]


KEYS = (
    "id input messages expected output toolCalls metadata ideal question function name data cases "
    "eval_id conversation user_content parts text query reference expected_output expected_tools"
)
anything = st.recursive(
    st.sampled_from([None, True, 1, "", "x"]),
    lambda v: st.lists(v, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), v),
    max_leaves=10,
)


@given(st.dictionaries(st.sampled_from(KEYS.split()), anything), st.booleans())
def test_no_shape_of_record_raises_anything_but_an_input_error(record, mapped):
    fields = {"input": "query", "output": "data.0"} if mapped else {}
    with suppress(InputError):
        assert all(case["id"] for case in read(json.dumps(record), "f.json", fields=fields))


@given(st.text('ab1:,;-[]{}()"&*<=>!\n \t', max_size=30), st.sampled_from(["csv", "json", "yaml"]))
def test_no_text_raises_anything_but_an_input_error(text, ending):
    start = {"csv": "input,toolCalls,scope\nq,", "json": '{"input":', "yaml": "input: q\nid: "}
    with suppress(InputError):
        assert all(case["id"] for case in read(start[ending] + text, f"f.{ending}"))
