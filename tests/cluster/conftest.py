import itertools
import re
from pathlib import Path

import pytest

from goldgate.api.crds import definitions
from goldgate.controller.jobs.local_ray import LocalRay
from local.cluster import running_cluster
from tests.support.cluster import wait_for

_numbers = itertools.count(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(autouse=True)
def _away_from_the_users_cluster(monkeypatch, request, tmp_path):
    """Whatever a test starts finds the test cluster, or none."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    if "cluster" in request.fixturenames:
        for name, value in request.getfixturevalue("cluster").environment.items():
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A real control plane with goldgate's CRDs, as the models define them now."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), definitions()) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster, request):
    """The name of a new namespace, which is deleted after the test."""
    words = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    name = f"{words[:40].strip('-')}-{next(_numbers)}"
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    wait_for(lambda: cluster.get("ServiceAccount", "default", name))
    yield name
    cluster.delete("Namespace", name)


@pytest.fixture(scope="session")
def ray_head():
    """A real Ray head. After `.kill()`, `.start()` brings it back at the same address."""
    # Logical CPUs, so that several jobs fit at once on a small machine.
    head = LocalRay(cpus=8, gpus=0)
    try:
        head.start()
        yield head
    finally:
        head.kill()
