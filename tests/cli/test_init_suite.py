"""`goldgate init` with no workload, and with the agent's own files."""

import json
from pathlib import Path

import pytest
import yaml

from goldgate.manifests.reading import read_suite
from goldgate.replay.agent import tools_of
from tests.support.in_process import error_of, goldgate_json

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
NESTED = {"type": "function", "function": {"name": "get_order", "parameters": SCHEMA}}
SERVING = Path(__file__).parents[2] / "examples/support/deployment.yaml"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_with_no_workload_it_writes_a_suite_that_is_valid():
    assert goldgate_json("init")["files"] == ["suite.yaml", "cases.jsonl"]
    assert goldgate_json("validate", "suite.yaml")["resources"][0]["cases"] == 5


@pytest.mark.parametrize(("cases", "reserve"), [(199, 0), (200, 0.5)])
@pytest.mark.parametrize("workload", [(), ("-f", SERVING)])
def test_cases_are_reserved_where_there_are_enough(cases, reserve, workload):
    rows = (f"What is {n} + 1?,{n + 1}\n" for n in range(cases))
    Path("golden.csv").write_text("input,expected\n" + "".join(rows))
    goldgate_json("init", *workload, "--cases", "golden.csv", "--dir", "out")
    assert read_suite(Path("out")).reserve == reserve


def test_a_golden_set_is_read_where_it_lies():
    Path("golden.csv").write_text("input,expected\nHi?,yes\n")
    goldgate_json("init", "--cases", "golden.csv", "--dir", "evals/support")
    Path("golden.csv").write_text("input,expected\nHi?,no\n")
    assert read_suite(Path("evals/support/suite.yaml")).cases[0].expected.output == "no"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tools.json", json.dumps([NESTED], indent=2)),
        ("request.json", json.dumps({"model": "m", "tools": [NESTED]})),
        ("tools.yaml", yaml.safe_dump([{"name": "get_order", "input_schema": SCHEMA}])),
        (
            "mcp.json",
            json.dumps({"result": {"tools": [{"name": "get_order", "inputSchema": SCHEMA}]}}),
        ),
    ],
)
@pytest.mark.parametrize("workload", [(), ("-f", SERVING)])
def test_the_prompt_and_the_tools_come_from_files(name, text, workload):
    Path(name).write_text(text)
    Path("prompt.txt").write_bytes("Be brief.\r\nأجب: no\r\n".encode("utf-8-sig"))
    goldgate_json("init", *workload, "--tools", name, "--system", "prompt.txt", "--dir", "out")
    suite = read_suite(Path("out"))
    assert suite.agent.system == "Be brief.\nأجب: no"
    assert tools_of(suite.cases[0], suite.agent) == [NESTED]


@pytest.mark.parametrize(
    ("tools", "cause"),
    [([], "no tool in it"), ([NESTED, NESTED], "twice"), ([{"id": 1}], "t.json:1: a tool has")],
)
def test_a_bad_file_of_tools_writes_nothing(tools, cause):
    Path("t.json").write_text(json.dumps(tools))
    assert cause in error_of("init", "--tools", "t.json", code=2)
    assert not Path("suite.yaml").exists()
