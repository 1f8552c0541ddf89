"""What every command's output has in common."""

import json
import os
from importlib.metadata import version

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
