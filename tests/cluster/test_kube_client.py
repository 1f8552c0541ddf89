"""The operator's client, against the real API server."""

import pytest

from goldgate.api.meta import CONFIG_MAP
from goldgate.kube.client import POLICY, ApiError, Kube
from tests.support.operator import config_map, resource


async def test_a_status_for_what_was_just_deleted_is_a_conflict_and_no_fault(cluster, namespace):
    gone = cluster.apply(resource("GatePolicy", "gone", {}), namespace)
    cluster.delete("GatePolicy", "gone", namespace)
    without_status = cluster.apply(config_map("stays", {}), namespace)
    kube = await Kube.connect(str(cluster.kubeconfig))
    try:
        with pytest.raises(ApiError, match=r"^409"):
            await kube.write_status(POLICY, gone, {})
        # The operator looks again at once after a conflict, so this must not be one.
        with pytest.raises(ApiError, match=r"^404"):
            await kube.write_status(CONFIG_MAP, without_status, {})
    finally:
        await kube.close()
