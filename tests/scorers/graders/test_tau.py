"""The recipe in docs/grading.md for agents that change state, against tau-bench's own rewards."""

import json
import re
from collections import Counter
from pathlib import Path

import yaml

from goldgate_scorers import Trajectory, read_messages
from tests.scorers.trials import case, scorer

DOCS = Path(__file__).parents[3] / "docs/grading.md"


def recipe():
    section = DOCS.read_text().partition("## Agents that change state")[2]
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])["graders"]


def test_cases_built_from_the_expected_writes_agree_with_the_final_state(public_data):
    graders, outcomes = scorer(*recipe()), Counter()
    for file in sorted((public_data / "tau").glob("*.json")):
        for each in filter(lambda each: each["traj"], json.loads(file.read_bytes())):
            task = each["info"]["task"]
            calls = [{"name": a["name"], "arguments": a["kwargs"]} for a in task["actions"]]
            golden = case(toolCalls=calls, output=task["outputs"] or None)
            trajectory = Trajectory(messages=read_messages(each["traj"]))
            outcomes[each["reward"] == 1, graders.grade(golden, trajectory).score == 1] += 1
    successful, failed = (outcomes[truth, True] + outcomes[truth, False] for truth in (True, False))
    print(f"failed {outcomes[True, False]} of {successful} successful runs")
    print(f"passed {outcomes[False, True]} of {failed} failed runs")
    assert successful + failed == 399
    assert outcomes[True, False] <= 0.02 * successful
    assert outcomes[False, True] <= 0.04 * failed
