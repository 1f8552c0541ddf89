import json
import os
import tomllib
from pathlib import Path

import pytest

from goldgate_scorers import Grader, GraderError, InputError, Judgement, Level
from tests.scorers.trials import case, run, scorer
from tests.support import in_process
from tests.support.cli import goldgate_json

EXAMPLE = Path(__file__).parents[3] / "examples/custom-grader"


class Careless(Grader):
    level = Level.COMPLETION

    score: str

    def grade(self, trial):
        return Judgement(float(self.score), f"saw {trial.answer.text}")


def install(folder, entry_points):
    """What pip leaves behind for importlib.metadata to find."""
    metadata = folder / "plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in entry_points.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[goldgate.graders]", *lines]))


@pytest.fixture(autouse=True)
def plugins(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    broken = {"careless": f"{__name__}:Careless", "absent": "nowhere:Grader", "odd": "json:loads"}
    install(tmp_path, project["entry-points"]["goldgate.graders"] | broken)
    monkeypatch.syspath_prepend(tmp_path)


def test_the_example_gives_the_result_that_its_readme_shows(tmp_path):
    result = goldgate_json(
        *("grade", "--suite", EXAMPLE / "suite.yaml", "--trajectories", EXAMPLE / "runs.jsonl"),
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{EXAMPLE}"},
    )
    assert [trial["score"] for trial in result["trials"]] == [1, 0]
    assert result["trials"][1]["violationDetail"] in (EXAMPLE / "README.md").read_text()


@pytest.mark.parametrize("score", ["nan", "inf", "-0.1", "1.5", "not a number"])
def test_a_plugin_that_misbehaves_is_an_error_and_not_a_score(score):
    with pytest.raises(GraderError, match="grader careless could not judge"):
        scorer({"type": "careless", "config": {"score": score}}).grade(case(), run("Hi"))


@pytest.mark.parametrize(("score", "cause"), [("a", "could not convert"), ("7", "between 0 and 1")])
def test_validate_shows_a_plugins_crash_and_not_credit_for_nonsense(tmp_path, score, cause):
    graders = [{"type": "careless", "config": {"score": score}}]
    spec = {"graders": graders, "cases": [{"inline": [{"id": "a", "input": "Hi"}]}]}
    suite = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite", "metadata": {"name": "s"}}
    (tmp_path / "suite.json").write_text(json.dumps(suite | {"spec": spec}))
    result = in_process.goldgate_json("validate", tmp_path / "suite.json", code=2)
    [error] = result["errors"]
    assert "grader careless crashes" in error
    assert cause in error
    assert "nonsense" not in json.dumps(result["resources"])


def test_a_plugin_cannot_repeat_a_protected_string():
    graders = scorer({"type": "careless", "config": {"score": "1"}})
    graded = graders.grade(case(protectedStrings=["hunter2"]), run("hunter2"))
    assert "hunter2" not in graded.model_dump_json()


@pytest.mark.parametrize(
    ("kind", "cause"), [("absent", "cannot load"), ("odd", "must be a Grader")]
)
def test_a_plugin_that_cannot_be_used_is_refused(kind, cause):
    with pytest.raises(InputError, match=cause):
        scorer(kind)
