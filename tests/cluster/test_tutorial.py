"""docs/tutorial.md in one shell, from an empty cluster to a gated release."""

import shutil

from local import CHECKOUT
from local.cluster import running_cluster
from tests.support.tutorials import STEP, follow


def test_the_tutorial_prints_what_it_shows(tmp_path):
    (install, _), *steps = STEP.findall((CHECKOUT / "docs/tutorial.md").read_text())
    assert "pip install ." in install
    clone = tmp_path / "clone"
    shutil.copytree(CHECKOUT / "crds", clone / "crds")
    shutil.copytree(CHECKOUT / "examples/tutorial", clone / "examples/tutorial")

    # Not the shared cluster: the reader installs the CRDs, and the operator watches everything.
    with running_cluster(tmp_path / "cluster", []) as cluster:
        follow(steps, clone, programs=[cluster.programs], environment=cluster.environment)
