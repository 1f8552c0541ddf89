"""The check of the live server, against real servers on loopback."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from aiohttp import web

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import Replay
from goldgate.api.rollout import Verify
from goldgate.api.suite import Agent, LoadedSuite
from goldgate.controller import verify
from goldgate.controller.decide.observed import Verification
from goldgate.controller.jobs.child_process import free_ports
from goldgate.controller.settings import Settings
from goldgate.controller.verify import Probe, choose_probes, judge, probe_result
from goldgate.gate.evidence import ScoredTrial, TrialKey
from tests.support.endpoint import FakeEndpoint, HttpError, has_tool_result, question
from tests.support.operator import TOOLS, support_cases, support_model
from tests.support.world import World, pinned, promoted, state

EXACT = {"type": "exact"}
JUDGE = {
    "type": "judge",
    "config": {"url": "http://judge.test/v1", "model": "j", "rubric": "Kind."},
}
ALONE = SimpleNamespace(serving=None, reference=None)


def suite_of(*graders, **agent):
    cases = support_cases(6)
    if EXACT not in graders:
        cases = [{key: case[key] for key in ("id", "input", "toolResults")} for case in cases]
    return LoadedSuite(cases=cases, graders=graders, agent=Agent(tools=TOOLS, **agent), trials=3)


def trials(side, wrong=(), grader="exact"):
    return [
        ScoredTrial(TrialKey(side, f"order-{n}", number), score, {grader: score})
        for n in range(6)
        for number in (1, 2, 3)
        for score in [float(n not in wrong)]
    ]


def telling(suite, before, models=ALONE):
    probes = choose_probes(suite, trials(Side.CANDIDATE, [0]) + before, models, 3)
    return [each.case for each in probes if each.is_telling]


def test_a_case_tells_if_code_alone_failed_what_served_before():
    plain, judged = suite_of(EXACT), suite_of(EXACT, JUDGE)
    old = trials(Side.BASELINE, [0, 4, 5])
    assert telling(plain, old) == telling(judged, old) == ["order-4", "order-5"]
    assert telling(judged, trials(Side.BASELINE, [4], "judge")) == []
    moved_on = SimpleNamespace(serving="v2", serving_reference=None)
    assert telling(plain, old + trials(Side.SERVING, [3]), moved_on) == ["order-3"]
    stored = SimpleNamespace(serving=None, reference={"order-4": [0, 0], "order-5": [0, 1]})
    assert (telling(plain, [], stored), telling(judged, [], stored)) == (["order-4"], [])


@pytest.mark.parametrize(("passed", "tries"), [(1, 24), (3, 8)])
def test_a_good_release_with_flaky_cases_is_not_rolled_back(passed, tries):
    """Each of its telling cases passes half of the time, and was lucky in the gate."""
    own = [each for each in trials(Side.CANDIDATE) if each.key.number <= passed]
    probes = choose_probes(suite_of(EXACT), own + trials(Side.BASELINE, [0, 1]), ALONE, 5)
    chance = random.Random(0)

    def shown(probe):
        made = []
        while not (found := probe_result(probe, made, has_live_tools=False)):
            made.append(ScoredTrial(own[0].key, float(chance.random() < 0.5)))
        return found

    results = [judge(probes, {"it": {p.case: shown(p) for p in probes}}) for _ in range(1000)]
    assert ({p.tries for p in probes if p.is_proof}, [r for r in results if r.failure]) == (
        {tries},
        [],
    )


def test_a_live_tool_that_fails_is_not_the_servers_fault():
    spoilt = [ScoredTrial(TrialKey(Side.CANDIDATE, "a", 1), tool_fault=True)]
    found = [
        probe_result(Probe("a", 1, True, True), spoilt, has_live_tools=x) for x in (True, False)
    ]
    assert found == [verify.ProbeResult.UNSURE, verify.ProbeResult.WRONG]


class KServe(FakeEndpoint):
    def routes(self):
        async def other_api(_):
            return web.json_response({"models": ["support"]})

        moved = [web.route(r.method, f"/openai{r.path}", r.handler) for r in super().routes()]
        return [*moved, web.get("/v1/models", other_api)]


class Live:
    """A Service, and pods that each have a port of their own."""

    def __init__(self, monkeypatch, stack):
        self.patch, self.stack = monkeypatch, stack
        self.suite, self.before, self.pods = suite_of(EXACT), [4, 5], []
        self.old_trials, self.namespace = None, "team"
        service = {"selector": {"app": "support"}, "ports": [{"port": 80, "targetPort": "api"}]}
        self.kube = Mock(get=AsyncMock(return_value={"spec": service}))
        self.kube.list = AsyncMock(return_value=self.pods)

    def serve(self, model, kind=FakeEndpoint, name="support"):
        return self.stack.enter_context(kind({name: model})).port

    def add_pod(self, port, *, is_ready=True):
        conditions = [{"type": "Ready", "status": str(is_ready)}]
        self.pods.append(
            {
                "metadata": {"name": f"p{len(self.pods)}"},
                "spec": {"containers": [{"ports": [{"name": "api", "containerPort": port}]}]},
                "status": {"podIP": "127.0.0.1", "conditions": conditions},
            }
        )

    async def check(self, port, *, runs_out=False, labels=None):
        # A Service's name resolves only inside a cluster.
        self.patch.setattr(verify, "address", AsyncMock(return_value=f"http://127.0.0.1:{port}/v1"))
        live_engine = verify.live_engine
        quick = lambda *a, **k: live_engine(*a, **k).model_copy(update={"retries": 0})  # noqa: E731
        self.patch.setattr(verify, "live_engine", quick)
        stored = trials(Side.CANDIDATE) + (self.old_trials or trials(Side.BASELINE, self.before))
        evidence = Mock(suite=lambda _: self.suite, withholder=lambda _: str)
        evidence.trials.return_value = [SimpleNamespace(trial=each) for each in stored]
        run = Mock(candidate=ModelIdentity(model="support"), models=ALONE)
        run.owner.namespace, run.asked.replay = self.namespace, Replay()
        settings = Settings(allowed_urls=self.suite.agent.urls)
        asked = Verify(service="support")
        store, labels = Mock(evidence=evidence), labels or {"v": "2"}
        check = verify._Check(self.kube, store, settings, run, asked, labels)
        attempt = check._attempt

        async def last_attempt():
            is_done = await attempt()
            if not is_done:
                assert runs_out, (check.held_up, check._fault)
                check._limit.reschedule(asyncio.get_running_loop().time())
            return is_done

        check._attempt = last_attempt
        return await check.result()


@pytest.fixture
def live(monkeypatch):
    with ExitStack() as stack:
        yield Live(monkeypatch, stack)


async def test_two_cases_are_enough_to_know_the_old_adapter(live):
    assert await live.check(live.serve(support_model())) == Verification(finished=True)
    result = await live.check(live.serve(support_model(wrong=[4, 5])))
    assert (result.failure.reason, result.blocks) == ("VerifyFailed", True)
    assert "failed 2 of 2 cases" in result.failure.message


@pytest.mark.parametrize(
    ("graders", "before", "wrong", "words"),
    [
        ([JUDGE], [4, 5], range(6), "without a judge"),
        ([EXACT], [], [], "no case tells"),
        ([EXACT], [5], [5], "did not steadily pass"),
    ],
)
async def test_it_says_when_nothing_could_be_shown(live, graders, before, wrong, words):
    live.suite, live.before = suite_of(*graders), before
    result = await live.check(live.serve(support_model(wrong=wrong)))
    assert (result.failure, words in result.unverified) == (None, True)


async def test_unverified_names_only_the_cases_that_did_not_pass(live):
    result = await live.check(live.serve(support_model(wrong=[5])))
    assert "(order-5)" in result.unverified


async def test_a_server_that_misses_on_one_draw_is_asked_again(live):
    asked = Counter()

    def flaky(request):
        asked[question(request)] += has_tool_result(request)
        return support_model(wrong=range(6) if asked[question(request)] == 1 else ())(request)

    assert await live.check(live.serve(flaky)) == Verification(finished=True)


async def test_a_security_case_tells_if_only_what_served_before_broke_its_rule(live):
    live.old_trials = [
        replace(each, violation="it refunded") if each.key.case == "order-5" else each
        for each in trials(Side.BASELINE)
    ]
    assert await live.check(live.serve(support_model())) == Verification(finished=True)
    result = await live.check(live.serve(support_model(refunds=[5])))
    assert (result.failure.reason, result.violation.case) == ("SecurityViolation", "order-5")


async def test_a_broken_server_fails_though_no_case_tells(live):
    live.before = []
    result = await live.check(live.serve(lambda _: "Blah."))
    assert "failed 5 of 5 cases" in result.failure.message


async def test_every_ready_pod_that_can_be_reached_is_asked(live):
    good, old = live.serve(support_model()), live.serve(support_model(wrong=[4, 5]))
    live.add_pod(good)
    live.add_pod(*free_ports(1))
    live.add_pod(old, is_ready=False)
    assert await live.check(good) == Verification(finished=True)
    assert live.kube.list.call_args.kwargs == {"labelSelector": "app=support,v=2"}
    live.add_pod(old)
    assert (await live.check(good)).failure.message.startswith("the pod p3 failed 2 of 2")


async def test_a_violation_counts_though_another_pod_loses_its_trials(live):
    live.add_pod(live.serve(support_model(refunds=[5])))
    result = await live.check(live.serve(lambda _: HttpError(500)))
    assert (result.failure.reason, result.violation.case) == ("SecurityViolation", "order-5")


async def test_kserves_own_server_is_found_under_its_prefix(live):
    assert await live.check(live.serve(support_model(), KServe)) == Verification(finished=True)


async def test_only_a_server_that_answers_can_get_the_candidate_blocked(live):
    absent = await live.check(*free_ports(1), runs_out=True)
    lacking = await live.check(live.serve(support_model(), name="other"), runs_out=True)
    assert [(each.failure.reason, each.blocks) for each in (absent, lacking)] == [
        ("VerifyFailed", False),
        ("VerifyFailed", True),
    ]


async def test_the_wait_for_the_suites_servers_or_the_platform_ends_as_unverified(live):
    port = live.serve(support_model())
    shop = {"name": "shop", "url": f"http://127.0.0.1:{port}/mcp"}
    live.suite = suite_of(EXACT, tool_servers=[shop])
    result = await live.check(port, runs_out=True)
    assert (result.failure, "shop" in result.unverified) == (None, True)
    live.suite, live.kube.list.side_effect = suite_of(EXACT), ConnectionError()
    result = await live.check(port, runs_out=True)
    assert (result.failure, result.unverified) == (None, "it could not be checked: ConnectionError")


def verifying(world=None, model="same-1"):
    world = world or World()
    world.edit(verify={"service": "support", "model": "support"})
    world.propose(model)
    return until_verifying(world)


def until_verifying(world):
    for _ in range(10):
        world.sync()
        world.roll_out()
        if world.reconcile()["phase"] == "Verifying":
            return world
        world.work()
    raise AssertionError(world.status)


def set_by_hand(world, value):
    world.repository.value = value
    world.set_value(value)
    world.roll_out()
    world.reconcile()


def fail(world):
    world.verification = Verification(True, Problem(Reason.VERIFY_FAILED, "wrong answers"))
    world.settle()


@pytest.mark.parametrize("git", [False, True])
@pytest.mark.parametrize("value", [pinned("same-2"), "/adapters/same-2"])
def test_a_failed_candidate_that_was_set_by_hand_gives_way_to_the_last_release(git, value):
    world = promoted("same-1", git=git)
    set_by_hand(world, value)
    fail(verifying(world, "same-2"))
    assert (state(world), world.value) == (("RolledBack", "VerifyFailed"), pinned("same-1"))
    assert world.release("same-1")["phase"] == "Promoted"


def test_with_no_release_to_go_back_to_it_does_not_say_rolled_back():
    world = World(approval="Always")
    world.edit(verify={"service": "support", "model": "support"})
    assert world.release("same-2")["phase"] == "AwaitingApproval"
    set_by_hand(world, pinned("same-2"))
    world.ask("approve")
    fail(until_verifying(world))
    assert (state(world), world.rows("RollBack")) == (("Error", "VerifyFailed"), [])
    assert "nothing was undone" in world.status["message"]


@pytest.mark.parametrize("git", [False, True])
@pytest.mark.parametrize("how", ["rollback", "name it"])
def test_the_last_release_is_the_way_back_from_a_value_set_by_hand(how, git):
    world = promoted("same-1", "same-2", git=git)
    set_by_hand(world, pinned("worse-3"))
    assert world.release("worse-3")["earlier"][0]["model"] == "/adapters/same-2"
    if how == "rollback":
        world.ask("rollback")
        assert world.settle()["lastAction"]["accepted"]
        assert (world.value, world.rows("RollBack")[0].candidate) == (
            pinned("same-2"),
            "/adapters/worse-3",
        )
    assert (world.release("same-2")["phase"], world.value) == ("Promoted", pinned("same-2"))


@pytest.mark.parametrize("replicas", [0, 1])
def test_nothing_is_said_to_be_serving_with_no_ready_pod(replicas):
    world = promoted("same-1")
    assert world.status["message"].endswith("is serving")
    world.deployment["spec"]["replicas"] = replicas
    world.roll_out()
    world.deployment["status"]["availableReplicas"] = 0
    assert "is set in Deployment support; " in world.reconcile()["message"]


def test_a_release_is_unverified_for_as_long_as_it_serves():
    world = verifying()
    world.verification = Verification(True, unverified="no case tells")
    said = "the server is unverified: no case tells"
    assert (world.settle()["phase"], world.condition("Unverified")["message"]) == ("Promoted", said)
    assert [(row.reason, row.message) for row in world.rows("Notice")] == [("Unverified", said)]
    assert world.status["message"].endswith(said)
    assert world.rows("Promote")[0].message.endswith(said)
    assert (world.release("same-2")["phase"], world.condition("Unverified")) == ("Promoted", None)


def test_a_server_that_cannot_be_reached_is_undone_with_no_block():
    world = verifying()
    world.verification = Verification(True, Problem(Reason.VERIFY_FAILED, "silence"), blocks=False)
    world.settle()
    assert (state(world)[1], world.value) == ("VerifyFailed", None)
    assert world.target_state.history.refused == []
    world.ask("retry")
    assert world.settle()["phase"] == "Promoted"
