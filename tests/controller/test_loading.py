"""Releases into a pool: what is listed when, and when the name moves."""

import json

import pytest

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Verb
from goldgate.controller.decide.observed import Verification
from tests.support.world import state
from tests.support.world_pool import STATIC, Pod, PoolWorld, loaded_name


def serving(*models, **options):
    world = PoolWorld(**options)
    for model in models:
        assert world.release(model)["phase"] == "Promoted", world.status
        world.wait(minutes=3)
        world.settle()
    return world


@pytest.mark.parametrize("git", [False, True])
def test_the_name_moves_only_once_every_pod_has_the_version(git):
    world = PoolWorld(git=git)
    world.propose("better-1")
    world.until("Evaluating")
    assert world.listing == {}

    world.until_reason("Loading")
    assert (world.roles, len(world.rows("Patch"))) == ({"better-1": "Incoming"}, 1)
    world.load(world.pods[0])
    assert "1 of 2 pods" in world.reconcile()["message"]
    assert (world.value, world.repository.commits) == (STATIC, [])

    status = world.settle()
    assert (world.value, world.roles) == (loaded_name("better-1"), {"better-1": "Serving"})
    assert (status["phase"], status["short"]["serving"]) == ("Promoted", "/adapters/better-1")
    assert [each.outcome for each in world.periods] == ["Found", "Promoted"]


def test_the_first_release_may_be_what_the_server_was_started_with():
    assert serving("same-0").value == loaded_name("same-0")


@pytest.mark.parametrize("model", ["worse-1", "reckless-1", "unclear-1"])
def test_what_has_not_passed_is_never_listed_even_if_someone_writes_its_name(model):
    world = PoolWorld()
    world.set_value(loaded_name(model))
    world.release(model)
    assert world.listing == {}


def test_a_dry_run_loads_nothing():
    world = PoolWorld(mode="DryRun")
    assert (world.release("better-1")["phase"], world.listing) == ("Passed", {})


def test_the_last_release_stays_loaded_and_older_ones_go_after_a_while():
    world = serving("same-1", "same-2")
    world.release("same-3")
    assert world.roles == {"same-3": "Serving", "same-2": "Spare"}

    world.release("same-4")
    assert world.roles == {"same-4": "Serving", "same-3": "Spare", "same-2": "Leaving"}
    assert world.step().due_after == 120
    world.wait(seconds=120)
    world.settle()
    assert world.roles == {"same-4": "Serving", "same-3": "Spare"}


def test_a_rollback_waits_for_no_pod():
    world = serving("same-1", "same-2")
    world.ask(Verb.ROLLBACK)
    world.reconcile()

    assert (world.value, world.status["phase"]) == (loaded_name("same-1"), "RolledBack")
    assert world.roles == {"same-1": "Serving", "same-2": "Leaving"}


def test_a_rollback_further_back_loads_first_and_is_given_up_if_it_cannot():
    world = serving("same-1", "same-2", "same-3")
    world.unloadable = {loaded_name("same-1")}
    world.ask(Verb.ROLLBACK, data=world.status["earlier"][1]["id"])
    assert world.reconcile()["reason"] == "Loading"

    world.settle()
    assert (world.value, world.roles["same-3"]) == (loaded_name("same-3"), "Serving")
    assert world.condition("ServingChanged")["reason"] == "NotRolledBack"


def test_a_candidate_that_a_pod_cannot_load_changes_nothing_until_a_retry():
    world = serving("same-1", "same-2")
    before, periods = (dict(world.listing), world.value), world.periods
    world.unloadable = {loaded_name("better-1")}

    status = world.release("better-1")
    assert (state(world), "too wide" in status["message"]) == (("Error", "LoadFailed"), True)
    assert ((world.listing, world.value), world.periods) == (before, periods)

    world.unloadable = set()
    world.ask(Verb.RETRY)
    assert (world.settle()["phase"], world.value) == ("Promoted", loaded_name("better-1"))


@pytest.mark.parametrize("how", ["deleted", "renamed"])
def test_a_version_that_no_rollout_will_see_to_is_withdrawn(how):
    world = serving("same-1")
    world.propose("same-2")
    world.until_reason("Loading")
    if how == "deleted":
        world.metadata["deletionTimestamp"] = ""
    else:
        other = {"loadInto": {"deployment": "vllm", "name": "other"}}
        world.edit(target=world.spec["target"] | other, suspend=True)
    while world.observe().state.change:
        world.step()
    assert (world.roles, world.value) == ({"same-1": "Serving"}, loaded_name("same-1"))


def test_a_pod_that_turned_ready_between_the_two_looks_holds_the_name_back():
    world = serving("same-1")
    world.propose("same-2")
    world.until_reason("Loading")
    world.work()
    world.step()
    world.pods.append(Pod("late", loaded={loaded_name("same-1")}, is_ready=True))

    assert (world.reconcile()["reason"], world.value) == ("Loading", loaded_name("same-1"))
    assert world.roles["same-2"] == "Serving"


def test_a_ready_pod_that_does_not_answer_is_not_taken_to_have_it():
    world = serving("same-1")
    world.pods[1].answers = False
    assert "the sidecar of b does not answer" in world.release("same-2")["message"]
    world.wait(hours=1)
    assert (world.settle()["reason"], world.roles) == ("LoadFailed", {"same-1": "Serving"})


def test_a_pool_at_zero_waits_for_a_pod_to_show_that_it_loads():
    world = serving("same-1")
    world.pods, world.pool["spec"]["replicas"] = [], 0
    world.release("same-2")
    world.wait(days=1)
    assert world.settle()["reason"] == "Loading"
    world.pods, world.pool["spec"]["replicas"] = [Pod("new")], 1
    assert world.settle()["phase"] == "Promoted"


def test_with_no_room_it_is_held_before_any_trial_and_goes_on_once_there_is():
    world = serving("same-1", "same-2", room=3)
    world.listing["other"] = json.dumps(json.loads(world.listing["tickets"])[:1])
    assert "raise its --max-cpu-loras" in world.release("same-3")["message"]
    assert "/adapters/same-3" not in world.replayed

    del world.listing["other"]
    assert world.settle()["phase"] == "Promoted"
    assert "waiting for room" not in world.release("same-4")["message"]
    assert "waiting for room" in world.release("same-5")["message"]
    world.wait(minutes=2)
    assert world.settle()["phase"] == "Promoted"


def test_the_pods_are_verified_by_the_versions_own_name_before_clients_get_it():
    world = serving("same-1")
    world.edit(verify={"service": "vllm"})
    world.propose("same-2")
    world.until_reason("Loading")
    world.work()
    assert world.reconcile()["phase"] == "Verifying"
    assert world.verified_at.model == "tickets-{shortDigest}"

    world.verification = Verification(True, Problem(Reason.VERIFY_FAILED, "wrong answers"))
    world.settle()
    assert (state(world), world.roles) == (("RolledBack", "VerifyFailed"), {"same-1": "Serving"})
    assert world.patches == [loaded_name("same-1")]


@pytest.mark.parametrize("loss", ["listing", "database", "both"])
def test_what_serves_stays_listed_when_a_record_is_lost(loss):
    world = serving("same-1", "same-2")
    if loss != "database":
        world.listing = {}
    if loss != "listing":
        world.lose_the_database()
    world.settle()
    assert (world.roles["same-2"], world.status["phase"]) == ("Serving", "Promoted")


def test_clients_of_a_former_target_keep_their_version_until_the_new_one_has_a_release():
    world = serving("same-1")
    world.edit(target=world.spec["target"] | {"set": [{"key": "MODEL"}]}, suspend=True)
    world.settle()
    world.wait(hours=1)
    world.settle()
    assert world.roles == {"same-1": "Serving"}


def test_no_rollback_leaves_clients_with_no_name():
    world = PoolWorld()
    world.set_value(None)
    world.release("same-1")
    world.ask(Verb.ROLLBACK)
    world.settle()
    assert (world.value, world.roles) == (loaded_name("same-1"), {"same-1": "Serving"})
    assert not world.status.get("earlier")
