import pytest

from tests.support.endpoint import FakeEndpoint
from tests.support.operator import Operator, Team, support_models


@pytest.fixture
def endpoint():
    """Scripted models behind a real HTTP server. test_promotion.py also runs real adapters."""
    with FakeEndpoint(support_models()) as endpoint:
        yield endpoint


@pytest.fixture
def new_operator(cluster, namespace, tmp_path):
    """Makes operators that are not yet started. Each keeps its Lease and anchor in `namespace`."""
    made = []

    def make(ray=None, **settings):
        kubeconfig = tmp_path / "kubeconfig"
        text = cluster.kubeconfig.read_text()
        kubeconfig.write_text(text.replace("namespace: default", f"namespace: {namespace}"))
        folder = tmp_path / f"operator-{len(made)}"
        made.append(Operator(folder, namespace, kubeconfig, ray, **settings))
        return made[-1]

    yield make
    for operator in made:
        operator.stop()
        operator.stop_jobs()
        if operator.log.exists():
            print(operator.log.read_text())


@pytest.fixture
def new_team(cluster, namespace, new_operator, endpoint, ray_head):
    def make(ray=ray_head, **settings):
        return Team(cluster, namespace, new_operator(ray, **settings).start(), endpoint)

    return make


@pytest.fixture
def team(new_team):
    team = new_team()
    team.set_up()
    return team
