"""user, setup and state are fields of a case, and columns of many files that mean other things."""

import json

import pytest

from goldgate_scorers.golden.reading import read_cases

FIELDS = {"input": "question", "expected.output": "answer"}
NOTES = {"user": "ann", "setup": "none", "state": "CA", "stage": "2"}
ROW = {"question": "Where?", "answer": "Here", **NOTES}
LIVE = {"user": {"goal": "Pay"}, "setup": [{"name": "load"}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.jsonl", json.dumps(ROW)), ("a.csv", f"{','.join(ROW)}\n{','.join(ROW.values())}\n")],
)
def test_in_another_layout_they_stay_notes(name, text):
    [case] = read_cases(text.encode(), name, fields=FIELDS)
    assert (case.metadata, case.user, case.setup, case.expected.state) == (NOTES, None, [], [])


def test_in_the_fields_own_shape_they_count():
    [case] = read_cases(json.dumps(ROW | LIVE).encode(), "a.jsonl", fields=FIELDS)
    assert (case.user.goal, case.setup[0].name) == ("Pay", "load")


def test_a_table_in_goldgates_layout_has_them_as_json():
    text = 'Input,User,State\nHi,"{""goal"": ""Pay""}","[{""name"": ""get"", ""result"": 1}]"\n'
    [case] = read_cases(text.encode(), "a.csv")
    assert (case.user.goal, case.expected.state[0].result) == ("Pay", 1)
