"""What holds when the world changes between two steps, or a request comes at the wrong time."""

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.policy import GatePolicySpec
from goldgate.controller.decide.observed import SuiteInfo
from tests.support.world import World, baseline, pinned, promoted, state


def at(phase, world=None, model="better-1"):
    world = world or World()
    world.propose(model)
    world.until(phase)
    return world


def until(world, is_there):
    for _ in range(30):
        if is_there():
            return
        world.step()
        world.work()
    raise AssertionError(f"it never gets there: {world.run}")


def in_a_dry_run():
    world = promoted("same-1", "same-2")
    world.policy = GatePolicySpec(mode="DryRun")
    world.settle()
    return world


@pytest.mark.parametrize(
    ("reach", "verb", "reason"),
    [
        (lambda: promoted("same-1"), "promote", "InvalidAction"),
        (lambda: promoted("same-1"), "abort", "NotApplicable"),
        (lambda: promoted("same-1"), "retry", "NotApplicable"),
        (lambda: promoted("same-1"), "override", "NotApplicable"),
        (lambda: promoted("same-1"), "pin", "InvalidAction"),
        (lambda: at("Evaluating"), "retry", "NotApplicable"),
        (lambda: at("Promoting"), "override", "NotApplicable"),
        (in_a_dry_run, "rollback", "NotApplicable"),
    ],
)
def test_a_request_that_does_not_apply_is_denied_and_changes_nothing(reach, verb, reason):
    world = reach()
    before = (world.run, world.value, world.target_state.history)
    world.ask(verb, reason="an outage")
    world.reconcile()
    assert [row.reason for row in world.rows("Deny")] == [reason]
    assert (world.run, world.value, world.target_state.history) == before


def test_a_baseline_that_the_engine_cannot_replay_is_not_pinned():
    world = promoted("same-1")
    world.ask("pin", data=BaselineFile(baseline={"model": "by-name"}).model_dump_json())
    world.reconcile()
    assert (world.audit[-1].reason, baseline(world)) == ("InvalidAction", "/adapters/same-0")


def test_a_rollback_during_a_rollout_undoes_the_patch():
    world = at("Promoting", promoted("same-1"), "better-2")
    world.ask("rollback")
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))


def test_a_rollback_starts_afresh_what_is_being_judged():
    world = at("Evaluating", promoted("same-1", "better-2"), "same-3")
    assert world.run.models.baseline.name == "/adapters/better-2"
    world.ask("rollback")
    world.settle()
    assert world.patches[-2:] == [pinned("same-1"), pinned("same-3")]
    assert world.run.models.baseline.name == "/adapters/same-0"


@pytest.mark.parametrize("model", ["better-3", "same-1"], ids=["new", "earlier"])
def test_a_container_that_comes_to_differ_after_the_verdict_is_not_patched(model):
    world = promoted("same-1", "same-2")
    world.suite = SuiteInfo("suite-2", 3, 50)
    world.propose(model)
    until(world, lambda: world.run.stage == "Decided")
    world.container["args"][1] = "acme/other"
    world.settle()
    assert (state(world), world.value) == (("Error", "ServingMismatch"), pinned("same-2"))


def test_a_crash_after_the_patch_does_not_patch_again():
    world = World()
    world.crashes_after_patching = True
    assert (world.release("better-1")["phase"], world.patches) == ("Promoted", [pinned("better-1")])


def test_an_override_outlasts_a_lost_job():
    world = World()
    world.release("worse-1")
    world.ask("override", reason="an outage")
    world.reconcile()
    world.jobs.clear()
    world.reconcile()
    assert state(world) == ("Error", "JobFailed")
    world.wait(minutes=1)
    assert (world.settle()["phase"], world.value) == ("Promoted", pinned("worse-1"))


def test_a_queued_run_gives_up_its_place_while_its_suite_is_missing():
    world = World()
    world.fill_the_queue(10)
    world.release("better-1")
    world.missing = "suite"
    world.reconcile()
    assert world.run.stage == "Superseded"


def test_a_lost_job_is_noticed_while_its_suite_is_missing():
    world = at("Evaluating")
    world.missing, world.jobs = "suite", {}
    world.reconcile()
    assert (world.run.stage, world.run.finding.reason) == ("Concluded", "JobFailed")
