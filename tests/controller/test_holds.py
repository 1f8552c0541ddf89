"""`windows` and `requires`."""

import pytest

from goldgate.api.policy import GatePolicySpec
from goldgate.controller.decide.steps import Wait
from tests.support.world import World, pinned, promoted, state

# A World begins on a Monday at noon.
FROZEN = [{"kind": "deny", "schedule": "0 11 * * 1", "duration": "3h"}]
LATER = [{"kind": "deny", "schedule": "0 13 * * 1", "duration": "3h"}]
REQUIRES = [{"namespace": "staging", "rollout": "support", "soak": "24h"}]
HELD = ("Pending", "AwaitingEnvironment")


def test_a_window_holds_the_patch_and_not_the_evaluation():
    world = World(windows=FROZEN)
    status = world.release("better-1")
    assert (state(world), status["verdict"], world.value) == (
        ("Pending", "WindowClosed"),
        "Pass",
        None,
    )
    assert "closed until 2030-01-07T14:00:00Z" in status["message"]
    assert world.step().requeue_after == 7200
    world.wait(hours=2)
    assert (world.settle()["phase"], len(world.replayed)) == ("Promoted", 1)


def test_lifting_a_freeze_promotes_on_the_same_verdict():
    world = World(windows=FROZEN)
    run = world.release("better-1")["run"]
    world.policy = GatePolicySpec()
    assert (world.settle()["run"], world.value) == (run, pinned("better-1"))


@pytest.mark.parametrize("git", [False, True])
def test_a_window_that_closes_after_the_audit_row_still_holds(git):
    world = World(windows=LATER, git=git)
    world.propose("better-1")
    while not world.target_state.change:
        world.step()
        world.work()
    world.wait(hours=1)
    world.settle()
    assert (state(world), world.patches, world.repository.commits) == (
        ("Pending", "WindowClosed"),
        [],
        [],
    )
    world.wait(hours=3)
    assert world.settle()["phase"] == "Promoted"
    assert [each.outcome for each in world.periods] == ["Found", "Promoted"]


def test_a_window_never_holds_a_way_back_or_an_override():
    world = promoted("same-1", "same-2", "same-3", windows=LATER)
    world.propose("same-4")
    world.until("Promoting")
    world.wait(hours=1)
    assert (world.reconcile()["phase"], world.value) == ("RolledBack", pinned("same-3"))
    assert (world.release("same-2")["phase"], world.value) == ("Promoted", pinned("same-2"))
    world.ask("rollback")
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))
    assert world.release("same-5")["reason"] == "WindowClosed"
    world.ask("override", reason="an outage")
    assert (world.settle()["phase"], world.value) == ("Promoted", pinned("same-5"))


class Stages:
    def __init__(self, **policy):
        self.production, self.staging = (
            World(requires=REQUIRES, **policy),
            World(namespace="staging"),
        )
        self.staging.store = self.production.store
        self.staging.metadata["annotations"] = {"goldgate.dev/promotes-to": "other, team"}
        self.production.environments["staging"] = self.staging
        self.staging.release("same-1")

    def wait(self, **span):
        for world in (self.staging, self.production):
            world.wait(**span)
            world.settle()
        return state(self.production)


def test_a_candidate_waits_without_trials_until_it_has_soaked():
    stages = Stages()
    production = stages.production
    assert "must first be promoted in staging/support" in production.release("better-2")["message"]
    stages.staging.release("better-2")
    assert (stages.wait(hours=23), production.replayed, len(production.runs)) == (HELD, [], 1)
    assert "until 2030-01-08T12:00:01Z" in production.status["message"]
    assert stages.wait(hours=1) == ("Promoted", "Promoted")
    assert production.run.asked.lenders == ["staging"]


def test_it_is_the_bytes_that_must_have_soaked_and_not_the_name():
    stages = Stages()
    stages.production.files |= {"same-1": "same-9", "same-copy": "same-1"}
    stages.production.release("same-1")
    assert stages.wait(hours=25) == HELD
    assert stages.production.release("same-copy")["phase"] == "Promoted"


@pytest.mark.parametrize(("hours", "expected"), [(24, "Promoted"), (23, "Pending")])
def test_staging_may_move_on_once_it_has_soaked(hours, expected):
    stages = Stages()
    stages.staging.wait(hours=hours)
    stages.staging.settle()
    stages.staging.release("same-2")
    stages.production.release("same-1")
    assert stages.wait(hours=48)[0] == expected


def test_a_later_candidate_that_fails_in_staging_costs_no_soak():
    stages = Stages()
    stages.staging.wait(hours=24)
    stages.staging.settle()
    stages.staging.release("same-2")
    stages.staging.ask("rollback")
    stages.staging.settle()
    stages.production.wait(hours=24)
    assert stages.production.release("same-1")["phase"] == "Promoted"


def lose_the_workload(staging):
    staging.missing, staging.why_missing = "serving", "WorkloadNotFound"
    staging.reconcile()
    staging.missing = None


def lose_the_pods(staging):
    staging.deployment["status"]["availableReplicas"] = 0
    staging.reconcile()


def scale_to_zero(staging):
    staging.deployment["spec"]["replicas"] = 0
    staging.settle()
    staging.deployment["spec"]["replicas"] = 1


def lose_the_rollout(staging):
    annotations = staging.metadata["annotations"]
    staging.create_rollout()
    staging.metadata["annotations"] = annotations


def stop_the_operator(staging):
    staging.watched_since += 1


@pytest.mark.parametrize(
    "gap", [lose_the_workload, lose_the_pods, scale_to_zero, lose_the_rollout, stop_the_operator]
)
def test_only_time_in_which_it_was_seen_serving_counts(gap):
    stages = Stages()
    stages.production.release("same-1")
    assert stages.wait(hours=20) == HELD
    gap(stages.staging)
    assert [stages.wait(hours=hours) for hours in (100, 3)] == [HELD, HELD]
    assert stages.wait(hours=1)[0] == "Promoted"


def test_a_staging_that_nobody_looks_at_gains_nothing():
    stages = Stages()
    stages.production.wait(hours=25)
    assert stages.production.release("same-1")["reason"] == "AwaitingEnvironment"


def test_another_rollout_that_names_the_target_cannot_stop_its_soak():
    stages, other = Stages(), World(namespace="staging")
    other.store, other.missing = stages.staging.store, "serving"
    other.metadata |= {"name": "other", "uid": "other"}
    other.release("same-2")
    stages.production.release("same-1")
    assert stages.wait(hours=24)[0] == "Promoted"


def roll_back(staging):
    staging.ask("rollback")


def roll_back_and_unblock(staging):
    roll_back(staging)
    staging.settle()
    staging.policy = GatePolicySpec(approval="Always")
    staging.settle()
    staging.ask("retry")


def drift(staging):
    staging.edit(drift={"schedule": "@daily", "url": "http://live.test/v1", "model": "support"})
    staging.settle()
    staging.live = "worse"
    staging.wait(days=1)


def meddle(staging):
    staging.set_value("/adapters/other")


def meddle_without_a_policy(staging):
    staging.missing = "policy"
    meddle(staging)


@pytest.mark.parametrize(
    "mishap", [roll_back, roll_back_and_unblock, drift, meddle, meddle_without_a_policy]
)
def test_what_went_wrong_in_staging_stops_even_a_pass(mishap):
    stages = Stages(approval="Always")
    stages.production.propose("same-1")
    assert stages.wait(hours=25)[0] == "AwaitingApproval"
    mishap(stages.staging)
    stages.staging.settle()
    stages.production.ask("approve")
    assert (stages.wait(hours=25), stages.production.patches) == (HELD, [])


def test_an_override_in_staging_or_no_pod_there_is_no_soak():
    stages = Stages()
    staging = stages.staging
    staging.release("worse-2")
    staging.ask("override", reason="to look at it")
    assert staging.settle()["phase"] == "Promoted"
    stages.production.release("worse-2")
    assert stages.wait(hours=25) == HELD
    staging.deployment["spec"]["replicas"] = 0
    assert staging.release("same-3")["phase"] == "Promoted"
    stages.production.release("same-3")
    assert stages.wait(hours=25) == HELD


def test_a_namespace_that_does_not_agree_looks_like_none():
    stages = Stages()
    stages.staging.metadata["annotations"] = {"goldgate.dev/promotes-to": "team-b"}
    stages.production.release("same-1")
    assert stages.wait(hours=25) == ("Pending", "NotAskable")
    unwilling = stages.production.step()
    del stages.production.environments["staging"]
    assert isinstance(unwilling, Wait)
    assert stages.production.step() == unwilling


def test_trials_from_another_profile_are_not_borrowed():
    stages = Stages()
    stages.staging.edit(replay={"profile": "their-own"})
    stages.staging.wait(minutes=1)
    stages.staging.settle()
    stages.production.release("same-1")
    assert (stages.wait(hours=25)[0], stages.production.run.asked.lenders) == ("Promoted", [])


def test_an_override_and_a_way_back_need_no_other_environment():
    world = promoted("same-1")
    world.policy = GatePolicySpec(requires=REQUIRES)
    assert world.release("same-2")["reason"] == "NotAskable"
    world.ask("override", reason="an outage")
    assert world.settle()["phase"] == "Promoted"
    assert (world.release("same-1")["phase"], world.value) == ("Promoted", pinned("same-1"))


def test_a_held_candidate_can_be_turned_down():
    world = World(requires=REQUIRES)
    world.release("same-1")
    world.ask("abort")
    assert world.settle()["reason"] == "Aborted"
