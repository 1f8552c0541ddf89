"""The guides that need no cluster, each in one shell."""

import shutil

import pytest
import yaml

from local import CHECKOUT
from tests.support.cluster import deployment
from tests.support.tutorials import STEP, follow

pytestmark = pytest.mark.slow


def steps(page):
    return STEP.findall((CHECKOUT / "docs" / page).read_text())


@pytest.mark.parametrize(
    ("page", "example"),
    [("traces.md", "workbench"), ("changes.md", "summaries"), ("agents.md", "shop")],
)
def test_a_guide_prints_what_it_shows(page, example, tmp_path):
    shutil.copytree(CHECKOUT / "examples" / example, tmp_path / "examples" / example)
    follow(steps(page), tmp_path)


@pytest.mark.model
def test_the_guide_to_a_pull_request_prints_what_it_shows(tmp_path):
    from tests.support.tiny_models import make_adapter, make_base

    base, adapters = make_base(tmp_path / "base", words=["yes", "no"]), tmp_path / "adapters"
    serving = make_adapter(adapters / "v1", base, says="yes")
    make_adapter(adapters / "v2", base, says="no")
    container = {
        "command": ["goldgate", "fetch", "$(ADAPTER)", "/serving/adapter"],
        "env": [{"name": "ADAPTER", "value": str(serving)}, {"name": "BASE", "value": str(base)}],
        "volumeMounts": [{"name": "adapters", "mountPath": str(adapters)}],
    }
    server = deployment("support", container=container)
    volume = {"name": "adapters", "persistentVolumeClaim": {"claimName": "adapters"}}
    server["spec"]["template"]["spec"]["volumes"] = [volume]
    (tmp_path / "serving.yaml").write_text(yaml.dump(server))
    rows = "".join(f"Question {n}?,yes\n" for n in range(20))
    (tmp_path / "golden.csv").write_text(f"input,output\n{rows}")
    follow(steps("pull-request.md"), tmp_path)
