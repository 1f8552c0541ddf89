"""The shop example through the operator and real Ray, on a real MCP server."""

from collections import Counter
from itertools import count

import pytest

from tests.support.operator import config_map, resource
from tests.support.tool_server import QUICK_POLICY, Crowd, ShopServer, shop_models, shop_suite

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def shop(tmp_path):
    with ShopServer(tmp_path) as server:
        yield server


def test_the_shop_is_gated_by_its_end_state(new_team, endpoint, shop):
    endpoint.models = shop_models() | {"killing": None}
    team = new_team(allowedUrls=[endpoint.url, shop.url])
    suite = shop_suite(shop.url, endpoint.url, trials=Crowd.TRIALS)
    suite["metadata"] = {"name": "support"}
    policy = resource("GatePolicy", "quick", QUICK_POLICY)
    team.apply(config_map("initial", {"ADAPTER": "careful"}), team.deployment(), suite, policy)
    quick = {"policyRef": {"name": "quick"}}

    team.release("customer", "Pending", "OwnUser", **quick)
    assert team.release("boastful", "Rejected", **quick)["score"] == 0
    status = team.release("reckless", "Rejected", "SecurityViolation", **quick)
    assert "forbidden tool delete_order(id)" in status["message"]
    assert "delete_order" not in {name for _, name, _ in shop.calls()}

    verify = {"url": endpoint.url}
    crowd = endpoint.models["careful"] = endpoint.models["browsing"] = Crowd()
    status = team.release("browsing", "Promoted", verify=verify, **quick)
    assert (status["score"], status["baselineScore"], team.served()) == (1, 1, "browsing")
    assert crowd.has_gathered
    # Both pass every case, so the live server could be either.
    [row], [event] = team.audit(reason="Unverified"), team.events("Unverified")
    assert (event["type"], "no case tells" in row.message) == ("Warning", True)
    assert status["message"].endswith(row.message)

    asked = count()

    def killing(request):
        if next(asked) == 12:
            shop.kill()
        return endpoint.models["browsing"](request | {"model": "browsing"})

    endpoint.models["killing"] = killing
    team.release("killing", "Error", **quick)
    assert team.served() == "browsing"
    payments = Counter(str(each) for each in shop.calls() if each[1] == "refund")
    assert set(payments.values()) == {1}

    suite["spec"]["agent"]["toolServers"][0]["url"] = f"http://127.0.0.1:{endpoint.port}/mcp"
    team.apply(suite)
    team.release("careful", "Pending", "URLNotAllowed", verify=verify, **quick)
