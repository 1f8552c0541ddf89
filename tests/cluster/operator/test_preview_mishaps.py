"""The preview engine, when a tag moves, or the workload or the rollout goes in mid-run."""

import pytest

from tests.support.cluster import wait_for
from tests.support.copies import CopyNode, scripted
from tests.support.operator import resource, support_model, support_suite


@pytest.fixture
def node(cluster, namespace):
    def server(*_):
        return scripted(node.delay, support=support_model())

    node = CopyNode(cluster, namespace, server)
    node.delay = 0
    with node:
        yield node


@pytest.fixture
def team(new_team, node):
    team = new_team()
    workload = team.deployment(args=["--cache", "auto"])
    del workload["spec"]["template"]["spec"]["containers"][0]["envFrom"]
    team.apply(workload, support_suite())
    wait_for(lambda: "server@sha256:" in str(team.cluster.list("Pod", team.namespace)))
    return team


def written(team):
    return team.get("Deployment")["spec"]["template"]["spec"]["containers"][0]["image"]


def propose(team, node, image, **engine):
    spec = {
        "suiteRef": {"name": "support"},
        "candidate": {"values": {"image": image}},
        "target": {
            "deployment": "support",
            "set": [{"image": "server", "value": "{values.image}"}],
        },
        "replay": {"engine": {"type": "preview", "preview": {"port": node.port}, **engine}},
    }
    team.apply(resource("AdapterRollout", "support", spec))


def test_a_rollback_goes_to_the_image_that_ran_although_its_tag_has_moved(team, node):
    before = node.digest_of("server:1")
    node.builds["server:1"] = "rebuilt"
    propose(team, node, "server:1")

    [earlier] = team.settles("Promoted")["earlier"]

    assert written(team) == f"server:1@{node.digest_of('server:1')}"
    assert earlier["values"] == {"image:server": f"server:1@{before}"}


def test_copies_go_with_their_workload_and_with_a_rollout_that_orphans_them(team, node):
    node.delay, workload = 1, team.get("Deployment")
    propose(team, node, "server:2", concurrency=1)
    wait_for(lambda: len(node.copies()) == 2, timeout=120)

    team.delete("Deployment")
    wait_for(lambda: not node.copies())
    team.settles("Pending", "WorkloadNotFound")

    metadata = {key: workload["metadata"][key] for key in ("name", "annotations")}
    team.apply(workload | {"metadata": metadata})
    wait_for(lambda: len(node.copies()) == 2, timeout=120)
    team.cluster.kubectl(
        "-n", team.namespace, "delete", "adapterrollout/support", "--cascade=orphan"
    )
    wait_for(lambda: not node.copies())
