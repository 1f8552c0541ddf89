"""Parts of Ray and the operator are killed mid-run, on two real nodes with logical GPUs."""

import asyncio
import os
import signal
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.cluster import start_ray_worker, wait_for
from tests.support.operator import (
    assert_audit_holds,
    config_map,
    resource,
    support_cases,
    support_suite,
)

WORKERS, CONCURRENCY = 2, 2
# The trials that the job may hold at one time: running, queued or not yet reported.
HELD = 3 * WORKERS * CONCURRENCY


@pytest.fixture
def gpu_node(ray_head):
    nodes = [start_ray_worker(ray_head, gpus=WORKERS)]
    yield nodes
    for node in nodes:
        node.kill()


def count_trials_begun(endpoint):
    begun = Counter()

    def counting(model):
        def reply(request):
            if len(request["messages"]) == 1:
                begun[request["model"], request["messages"][0]["content"], request["seed"]] += 1
            return model(request)

        return reply

    endpoint.models = {name: counting(model) for name, model in endpoint.models.items()}
    return begun


def test_a_run_survives_the_death_of_an_actor_the_operator_the_driver_and_the_head(
    new_team, ray_head, gpu_node
):
    team = new_team(retrySeconds=2)
    team.apply(config_map("initial", {"ADAPTER": "current"}), team.deployment())
    team.apply(support_suite([{"inline": support_cases(100)}]))
    begun = count_trials_begun(team.endpoint)
    team.apply(team.slowly("good", workers=WORKERS, gpusPerWorker=1))

    def goes_on():
        """Returns how many trials have been begun twice so far."""
        target = len(begun) + 2 * HELD
        wait_for(lambda: len(begun) > target, timeout=240)
        return begun.total() - len(begun)

    def processes(title, *nodes):
        return [process for line, process in team.ray_processes(*nodes) if title in line]

    assert goes_on() == 0
    actors = processes("ray::_Actor", gpu_node[0])
    assert len(actors) == WORKERS
    actors[0].kill()
    wait_for(
        lambda: len({a.pid for a in processes("ray::_Actor", gpu_node[0])} - {actors[0].pid}) == 2
    )
    repeats = [0, goes_on()]

    team.operator.stop()
    team.operator.start()
    repeats.append(goes_on())
    assert team.audit() == []

    run = team.settles("Evaluating")["run"]
    driver = int(team.ray_job(ray_head, run)["driver_info"]["pid"])
    assert driver in [process.pid for process in processes("replay.job", ray_head.process)]
    os.kill(driver, signal.SIGKILL)
    assert run in team.settles("Error", "JobFailed")["message"]
    assert team.events("JobFailed")
    repeats.append(goes_on())

    ray_head.kill()
    gpu_node[0].kill()
    ray_head.start()
    gpu_node.append(start_ray_worker(ray_head, gpus=WORKERS))
    repeats.append(goes_on())
    assert team.served() is None

    team.endpoint.delay = 0
    status = team.settles("Promoted")
    decisions = team.audit(action="Decide")
    assert [row.reason for row in decisions] == ["JobFailed", "JobFailed", "Improved"]
    stored = [
        each.trial.key
        for each in team.operator.store.evidence.trials(team.operator.store.run(status["run"]))
    ]
    assert len(stored) == len(set(stored)) == decisions[-1].details["decision"]["trials"]
    lost_work = [after - before for before, after in pairwise(repeats)]
    assert lost_work[1] == 0, "the job outlives the operator, and reports what it holds"
    assert max(lost_work) <= HELD
    wait_for(lambda: not processes("ray::_Actor", gpu_node[1]))


def test_workers_that_ray_cannot_place_are_an_error_with_a_remedy(new_team):
    team = new_team(profiles={"default": {"startupSeconds": 20}}, retrySeconds=600)
    team.set_up()
    team.apply(team.slowly("good", gpusPerWorker=8))
    assert "gpusPerWorker" in team.settles("Error", "WorkersUnavailable")["message"]


def test_max_calls_holds_over_workers_and_deaths_and_is_continued_by_raising_it(team, ray_head):
    def limit(most):
        team.apply(resource("GatePolicy", "capped", {"maxCalls": most}))

    def pausing(model):
        async def reply(request):
            while team.endpoint.requests.total() > pauses[0]:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            return model(request)

        return reply

    def kill_at_the_pause(title):
        wait_for(lambda: team.endpoint.requests.total() > pauses[0], timeout=240)
        wait_for(lambda: team.get("AdapterRollout")["status"].get("progress", {}).get("expected"))
        next(p for line, p in team.ray_processes(ray_head.process) if title in line).kill()
        pauses.pop(0)

    pauses = [30, 70, float("inf")]
    team.endpoint.models = {name: pausing(model) for name, model in team.endpoint.models.items()}
    limit(150)
    rollout = team.slowly("good", workers=WORKERS)
    rollout["spec"]["policyRef"], team.endpoint.delay = {"name": "capped"}, 0
    team.apply(rollout)
    kill_at_the_pause("ray::_Actor")
    kill_at_the_pause("goldgate.replay.job")
    status = team.settles("Inconclusive", "CallsExhausted")
    assert 125 < team.endpoint.requests.total() <= 150
    stopped = team.operator.store.run(status["run"])
    assert stopped.attempt > 1
    assert stopped.status.decision.trials > 0

    team.endpoint.count_afresh()
    limit(100_000)
    ended = team.operator.store.run(team.settles("Promoted")["run"])
    assert ended.status.evidence == stopped.status.evidence
    assert_audit_holds(team)
