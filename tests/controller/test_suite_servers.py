"""Which of a suite's servers a job, and the operator itself, may call. None is called here."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from goldgate.api.models import ModelRef
from goldgate.api.reasons import Problem
from goldgate.api.replay import Replay
from goldgate.api.suite import Agent
from goldgate.controller.decide.holds import check_suite_servers
from goldgate.controller.settings import Settings
from goldgate.controller.verify import check_callable

SERVICES = {
    "shop": {"spec": {"selector": {"app": "shop"}, "ports": [{"port": 80}]}},
    "pointer": {"spec": {"ports": [{"port": 80}]}},
}
PARTS = pytest.mark.parametrize(
    "agent_at",
    [
        lambda url: Agent(tool_servers=[{"name": "shop", "url": url}]),
        lambda url: Agent(user={"url": url, "model": "customer"}),
    ],
)


def refused(reason):
    return pytest.raises(Problem, match=reason) if reason else nullcontext()


@PARTS
@pytest.mark.parametrize(
    ("url", "reason"), [("http://a.test/mcp", None), ("http://b.test/mcp", "URLNotAllowed")]
)
def test_a_job_keeps_to_its_profile(agent_at, url, reason):
    spec = SimpleNamespace(candidate=ModelRef(model="m"), replay=Replay())
    settings = Settings(profiles={"default": {"allowedUrls": ["http://a.test"]}})
    with refused(reason):
        check_suite_servers(spec, settings, agent_at(url))


@PARTS
@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://a.test/mcp", None),
        ("http://shop.team.svc:80/mcp", None),
        ("http://shop.team.svc.cluster.local/mcp", None),
        ("http://shop.other.svc/mcp", "URLNotAllowed"),
        ("http://shop.team.svc.b.test/mcp", "URLNotAllowed"),
        ("http://shop/mcp", "URLNotAllowed"),
        ("http://pointer.team.svc/mcp", "ServiceNotFound"),
    ],
)
async def test_the_operator_keeps_to_its_own_list_and_the_teams_services(agent_at, url, reason):
    async def get(_, namespace, name):
        return SERVICES.get(name) if namespace == "team" else None

    settings = Settings(allowed_urls=["http://a.test"])
    with refused(reason):
        await check_callable(SimpleNamespace(get=get), settings, "team", agent_at(url))
