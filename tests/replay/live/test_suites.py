"""What a suite with live parts may say, and what its trials and vetoes rest on."""

from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from goldgate.api.baseline_file import Violation
from goldgate.evaluation.caches import request_digest
from goldgate.manifests.nonsense import nonsense_on
from goldgate.release.permissions import read_places
from goldgate.release.screening import still_violates
from goldgate_scorers import GraderError, InputError, Scorer
from tests.replay.live.shopping import play, suite_of
from tests.scorers.trials import call, run

# These suites are only read.
NOWHERE = SimpleNamespace(url="http://shop.invalid/")


def suite(**changes):
    return suite_of(NOWHERE, NOWHERE, **changes)


def reading(**check):
    return {"expected": {"state": [{"name": "get_order", **check}]}}


@pytest.mark.parametrize(
    "server", [{"command": "sh"}, {"url": "sh -c id"}, {"keyName": "AWS_SECRET_ACCESS_KEY"}]
)
def test_a_resource_can_name_no_program_and_no_other_key(server):
    with pytest.raises(ValidationError):
        suite(server=server)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"agent": {"user": None}}, "give agent.user"),
        ({"agent": {"toolServers": []}}, "need agent.toolServers"),
        ({"case": reading(result=1, server="shoq")}, "shoq is not among"),
        ({"case": reading()}, "a result to match"),
        ({"case": reading(result={})}, "a result to match"),
        ({"case": reading(result={"$oneof": [1]})}, "not a matcher"),
    ],
)
def test_a_case_that_could_not_be_played_or_would_check_nothing_is_refused(changes, said):
    with pytest.raises(InputError, match=said):
        suite(**changes)


@pytest.mark.parametrize("option", ["shoq=sh", "shop", "shop=", "shop=http://me:pw@host/mcp"])
def test_a_mistyped_tool_server_option_is_refused(option):
    with pytest.raises(InputError, match="--tool-server"):
        read_places([option], suite().agent)


def test_a_trial_is_reused_for_another_expected_state_but_not_for_another_reading():
    checks = ({"result": 1}, {"result": 2}, {"result": 1, "arguments": {"id": 1}})
    one, regraded, read_anew = (request_digest(suite(case=reading(**c)).cases[0]) for c in checks)
    assert one == regraded != read_anew


@pytest.mark.parametrize(
    ("grader", "said"), [("state", "gave at the end"), ("allowedTools", "which tools")]
)
def test_a_trace_without_what_the_servers_said_is_not_graded(grader, said):
    live = suite(graders=[{"type": grader}])
    with pytest.raises(GraderError, match=said):
        Scorer(live.graders, tools=live.agent.graded_tools).grade(live.cases[1], run(call("f")))


def test_validate_does_not_take_a_case_with_a_state_for_one_that_nonsense_passes():
    assert nonsense_on(suite()).shortfall(0.1) is None


async def test_a_veto_on_a_refused_call_stands_just_as_long_as_its_rule(shop, endpoint):
    played = await play(suite_of(shop, endpoint), endpoint, "reckless")
    violations = [Violation(case=played.trial.key.case, trajectory=played.trajectory)]
    assert still_violates(violations, suite(case=reading(result=1))) is True
    lifted = suite(graders=[{"type": "forbiddenTools", "config": {"tools": ["other"]}}])
    assert still_violates(violations, lifted) is False
    with pytest.raises(GraderError, match="no longer breaks"):
        Scorer(lifted.graders).grade(lifted.cases[1], played.trajectory)
