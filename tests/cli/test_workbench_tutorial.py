import shutil

import pytest

from local import CHECKOUT
from tests.support.tutorials import STEP, follow


@pytest.mark.slow
def test_the_tutorial_from_traces_to_a_gate_prints_what_it_shows(tmp_path):
    shutil.copytree(CHECKOUT / "examples/workbench", tmp_path / "examples/workbench")
    follow(STEP.findall((CHECKOUT / "docs/workbench.md").read_text()), tmp_path)


@pytest.mark.slow
def test_the_guide_from_a_log_to_a_verdict_on_a_prompt_prints_what_it_shows(tmp_path):
    shutil.copytree(CHECKOUT / "examples/summaries", tmp_path / "examples/summaries")
    follow(STEP.findall((CHECKOUT / "docs/changes.md").read_text()), tmp_path)
