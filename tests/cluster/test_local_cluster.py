import pytest

from tests.support.cluster import NEVER_READY, deployment, rolled_out, wait_for


def test_a_deployment_rolls_out_unless_its_new_pods_carry_the_marker(cluster, namespace):
    def read():
        return cluster.get("Deployment", "web", namespace)

    cluster.apply(deployment("web"), namespace)
    wait_for(read, rolled_out)

    broken = {"env": [{"name": "ADAPTER", "value": f"{NEVER_READY}-v2"}]}
    cluster.apply(deployment("web", container=broken, progressDeadlineSeconds=1), namespace)
    stuck = wait_for(read, lambda seen: "ProgressDeadlineExceeded" in str(seen["status"]))
    assert (stuck["status"]["replicas"], stuck["status"]["availableReplicas"]) == (2, 1)


def test_a_named_user_may_do_only_what_rbac_grants(cluster, namespace):
    as_reader = ("--kubeconfig", cluster.kubeconfig_for("reader"), "-n", namespace)
    with pytest.raises(RuntimeError, match='User "reader" cannot list'):
        cluster.kubectl(*as_reader, "get", "serviceaccounts")

    cluster.kubectl(
        "-n", namespace, "create", "rolebinding", "r", "--clusterrole=view", "--user=reader"
    )
    assert "default" in cluster.kubectl(*as_reader, "get", "serviceaccounts")
