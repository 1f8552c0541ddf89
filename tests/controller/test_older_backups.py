"""A database that is behind the cluster."""

import pytest

from goldgate.controller.decide.observed import Verification
from tests.controller.test_verify import verifying
from tests.support.world import World, baseline, pinned, promoted, state

BEHIND = ("Pending", "DatabaseBehind")


def rolled_back_since(phase):
    """The backup is from when better-2 had reached the phase."""
    world = promoted("same-1")
    world.propose("better-2")
    if phase == "Recorded":
        while not world.target_state.change:
            world.step()
            world.work()
    elif phase == "Promoted":
        world.settle()
    elif phase:
        world.until(phase)
    backup = world.back_up()
    world.settle()
    world.ask("rollback")
    world.settle()
    world.restore(backup)
    world.patches.clear()
    return world


@pytest.mark.parametrize("phase", [None, "Evaluating", "Recorded", "Promoting", "Promoted"])
@pytest.mark.parametrize("is_held", [True, False])
def test_a_rollback_outlasts_the_backup_and_the_hold(phase, is_held):
    world = rolled_back_since(phase)
    if is_held:
        world.settle()
        assert state(world) == BEHIND
    world.anchor = None
    world.settle()
    assert (state(world), world.patches) == (("RolledBack", "Blocked"), [])
    # The request is still on the rollout, and is not carried out a second time.
    assert (world.value, baseline(world)) == (pinned("same-1"), "/adapters/same-0")


def test_a_new_deployment_is_not_given_what_the_backup_thinks_is_serving():
    world = rolled_back_since("Promoted")
    world.create_deployment()
    world.settle()
    assert (state(world), world.patches) == (BEHIND, [])
    world.anchor = None
    world.settle()
    assert world.patches == [pinned("same-1")]


def test_a_veto_outlasts_the_backup():
    world = promoted("same-1")
    backup = world.back_up()
    world.release("reckless-2")
    world.release("same-3")
    world.restore(backup)
    world.anchor = None
    world.replayed.clear()
    assert (world.release("reckless-2")["reason"], world.replayed) == ("AlreadyRejected", [])


def test_what_was_promoted_since_can_be_rolled_back_and_nothing_else_goes_in():
    world = promoted("same-1")
    backup = world.back_up()
    world.release("better-2")
    world.restore(backup)
    world.release("better-3")
    assert (state(world), baseline(world)) == (BEHIND, "/adapters/better-2")
    world.ask("override", reason="an outage")
    assert world.settle()["lastAction"]["accepted"] is False
    world.ask("rollback")
    world.settle()
    assert (state(world), world.value) == (BEHIND, pinned("same-1"))
    world.anchor = None
    assert world.settle()["phase"] == "Promoted"


def test_a_stale_change_is_dropped_even_if_no_status_remembers_anything():
    world = rolled_back_since("Recorded")
    world.create_rollout()
    world.settle()
    assert (state(world), world.patches) == (BEHIND, [])


def test_a_rollout_that_has_lost_nothing_stays_as_it_is():
    world = World()
    before = world.release("same-1")
    world.anchor = "99:elsewhere"
    assert world.settle() == before


def lost_while(phase, *, git=False, first=True):
    """The backup is from before better-2, and even from before same-1 if that is not `first`."""
    world = World(git=git)
    backup = world.back_up()
    world.release("same-1")
    backup = world.back_up() if first else backup
    world.repository.is_protected = True
    world.propose("better-2")
    while world.reconcile()["reason"] != phase:
        assert world.work()
    return world, backup


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("aborts", [True, False])
def test_a_patch_that_the_backup_lacks_is_taken_back_and_can_be_aborted(aborts, first):
    world, backup = lost_while("RollingOut", first=first)
    world.restore(backup)
    world.settle()
    assert (state(world), world.value) == (BEHIND, pinned("same-1"))
    assert not [row for row in world.audit if row.reason == "ChangedByOthers"]
    if aborts:
        world.ask("abort")
        assert world.settle()["lastAction"]["accepted"]
    world.anchor = None
    world.settle()
    assert world.value == pinned("same-1" if aborts else "better-2")


def test_an_abort_that_names_a_lost_run_counts():
    world, backup = lost_while("RollingOut")
    world.restore(backup)
    world.ask("abort")
    assert world.settle()["lastAction"]["accepted"]
    world.anchor = None
    assert (world.settle()["reason"], world.value) == ("Blocked", pinned("same-1"))


@pytest.mark.parametrize("is_merged", [True, False])
def test_a_proposal_that_the_backup_lacks_is_withdrawn(is_merged):
    world, backup = lost_while("AwaitingMerge", git=True)
    world.restore(backup)
    world.repository.is_protected, world.repository.job = False, None
    if is_merged:
        world.repository.merge()
    world.settle()
    assert (world.repository.branches, world.repository.value) == ({}, pinned("same-1"))
    assert state(world) == BEHIND


def test_a_proposed_rollback_that_the_backup_lacks_is_finished():
    world = World(git=True)
    backup = world.back_up()
    world.release("same-1")
    world.release("better-2")
    world.repository.is_protected = True
    world.ask("rollback")
    world.settle()
    [branch] = world.repository.branches
    world.restore(backup)
    assert (world.settle()["reason"], [*world.repository.branches]) == ("AwaitingMerge", [branch])
    world.repository.merge()
    world.wait(minutes=1)
    world.anchor = None
    world.settle()
    assert (state(world), world.value) == (("RolledBack", "Blocked"), pinned("same-1"))
    assert not world.condition("ServingChanged")


def test_unverified_outlasts_the_backup():
    world = promoted("same-1")
    backup = world.back_up()
    verifying(world, "same-2").verification = Verification(True, unverified="no case tells")
    world.settle()
    said = world.condition("Unverified")["message"]
    world.restore(backup)
    world.settle()
    world.anchor = None
    world.settle()
    assert world.condition("Unverified")["message"] == said


@pytest.mark.parametrize("earlier", [(), ("same-1",)])
def test_each_release_since_the_backup_can_be_rolled_back_under_no_other_runs_id(earlier):
    world = promoted(*earlier)
    backup = world.back_up()
    world.release("same-2")
    world.release("same-3")
    world.restore(backup)
    for value in (pinned("same-2"), pinned("same-1") if earlier else "/adapters/same-0"):
        world.settle()
        world.ask("rollback")
        assert (world.settle()["lastAction"]["accepted"], world.value) == (True, value)
    assert [(row.candidate, row.run) for row in world.rows("RollBack")] == [
        ("/adapters/same-3", None),
        ("/adapters/same-2", None),
    ]
