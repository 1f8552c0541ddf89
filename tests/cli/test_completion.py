"""Tab in bash. tests/cluster/test_first_hour.py has the names that come from a cluster."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.in_process import goldgate
from tests.support.shell import completions


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("goldgate ra", ["ray-head"]),
        ("goldgate baseline e", ["export"]),
        ("goldgate init --ca", ["--cases"]),
        ("goldgate status -o ", ["text", "json"]),
        # With no cluster there are no names, and no error either.
        ("goldgate approve ", []),
    ],
)
def test_tab_completes(line, offered):
    assert completions(line) == offered


def test_help_loads_none_of_the_slow_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "goldgate", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", log))
    assert "typer" in loaded
    assert not loaded & {"aiohttp", "asyncio", "kubernetes", "numpy", "pydantic", "sqlalchemy"}


def test_every_command_is_in_the_manual():
    listing = goldgate("--help").stdout.partition("Write a golden set:")[2]
    commands = set(re.findall(r"^  ([-\w]+)", listing, re.MULTILINE))
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    assert "init" in commands
    assert commands - set(re.findall(r"`(?:goldgate )?([-\w]+)", page)) == set()
