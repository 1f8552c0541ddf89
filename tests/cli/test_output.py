"""What every command's output has in common."""

import json
import os
from importlib.metadata import version

import pytest

from tests.support.cli import goldgate


def test_any_language_is_printed_whatever_the_locale(tmp_path):
    file = tmp_path / "cases.jsonl"
    file.write_text(json.dumps({"input": "سؤال", "expected": {"output": "جواب"}}))
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = goldgate("cases", file, "-o", "json", env=ascii_only, encoding="utf-8")
    assert json.loads(result.stdout)[0]["input"] == "سؤال"


def test_the_program_says_its_version():
    result = goldgate("--version")
    assert (result.returncode, result.stdout) == (0, f"goldgate {version('goldgate')}\n")


@pytest.mark.parametrize(
    ("args", "option"),
    [
        (
            ["check", "--endpoint", "http://127.0.0.1:1", "--endpoint=http://127.0.0.1:2"],
            "endpoint",
        ),
        (["cases", "a.jsonl", "-ojson", "--output", "text"], "output"),
        (["audit", "verify", "--database-url=sqlite:///a", "--database-url=b"], "database-url"),
    ],
)
def test_an_option_that_takes_one_value_is_refused_two(args, option, tmp_path):
    result = goldgate(*args, cwd=tmp_path)
    assert result.returncode == 2
    assert f"--{option} takes one value" in result.stderr


def test_the_same_value_may_be_given_twice(tmp_path):
    file = tmp_path / "cases.jsonl"
    file.write_text(json.dumps({"input": "Hi", "expected": {"output": "Hello"}}))
    assert (
        json.loads(goldgate("cases", file, "-o", "json", "-o", "json").stdout)[0]["input"] == "Hi"
    )
