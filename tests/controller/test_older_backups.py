"""A database that is behind the cluster."""

import pytest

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
