"""Following a source: which version is the candidate when, and what the source is told."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from goldgate.api.models import Candidate
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Verb
from goldgate.release.following import SourceNews
from tests.support.world import World, digest, pinned, promoted, state
from tests.support.world_pool import STATIC, PoolWorld

SOURCE = "models:/tickets@challenger"
DOWN = Problem(Reason.WEIGHTS_UNREACHABLE, "it is down")


def following(*models, is_folder=False, **policy):
    world = World(**policy)
    for model in models:
        world.publish(model, is_folder=is_folder)
        world.settle()
    return world


def register(world, version, model):
    world.files[uri := f"models:/tickets/{version}"] = model
    world.publish(uri, SOURCE)


def told(world, key):
    tags = world.source_request.write_back.tags
    return {version: each[f"goldgate.team.support.{key}"] for version, each in tags.items()}


def test_each_new_version_is_released_with_no_edit():
    world = following("same-1", "better-1")

    assert (world.value, world.metadata["generation"]) == (pinned("better-1"), 2)
    assert world.status["followed"]["uri"] == world.status["candidate"] == "/adapters/better-1"
    assert [r.reason for r in world.rows("Notice")] == ["NewVersion"] * 2


def test_the_run_under_way_is_finished_and_then_the_newest_version_is_taken():
    world = World()
    world.publish("same-1")
    world.until("Evaluating")
    for model in ("same-2", "same-3"):
        world.publish(model)
        world.reconcile()
    world.settle()

    assert world.patches == [pinned("same-1"), pinned("same-3")]
    assert not world.rows("Supersede")


def test_a_pass_that_waits_for_its_window_is_not_overtaken():
    world = following(
        "same-1", windows=[{"kind": "deny", "schedule": "0 12 * * *", "duration": "1h"}]
    )
    world.publish("worse-1")
    assert world.settle()["reason"] == "WindowClosed"
    world.wait(hours=1)

    assert (world.settle()["phase"], world.value) == ("Rejected", pinned("same-1"))


def test_a_refused_version_is_not_tried_again_and_tries_add_up():
    world = following("worse-1", "worse-2")
    assert world.status["tries"] == 2
    for model in ("better-1", "worse-1"):
        world.publish(model)
        world.settle()

    assert world.replayed.count("/adapters/worse-1") == 1
    assert world.status["candidate"] == "/adapters/better-1"
    assert "not tried again" in world.condition("VersionPassedOver")["message"]


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_rollback_is_not_undone_by_a_poll_nor_by_the_same_weights_under_a_new_name(is_folder):
    world = following("same-1", "same-2", is_folder=is_folder)
    world.ask(Verb.ROLLBACK)
    world.settle()
    world.files["copy"] = "same-2"
    for model in ("same-2", "copy"):
        world.publish(model, is_folder=is_folder)
        assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))

    world.publish("same-3", is_folder=is_folder)
    assert (world.settle()["phase"], world.value) == ("Promoted", pinned("same-3"))


def test_neither_deleting_a_folder_nor_touching_one_brings_back_an_older_release():
    world = following("same-1", is_folder=True)
    older = world.news
    world.publish("same-2", is_folder=True)
    world.settle()

    world.news = older
    world.settle()
    world.publish("same-1", is_folder=True)
    world.settle()

    assert world.patches == [pinned("same-1"), pinned("same-2")]


def test_a_rejected_folder_that_is_written_again_is_judged_for_its_new_bytes():
    world = following("worse-1", is_folder=True)
    world.files["worse-1"] = "better-1"
    world.publish("worse-1", is_folder=True)

    assert world.settle()["digest"] == digest("better-1")
    assert world.status["phase"] == "Promoted"


def test_a_source_that_is_down_is_a_condition_and_no_change():
    world = following("same-1")
    rows, world.news = len(world.audit), SourceNews(DOWN)
    world.settle()

    assert (state(world), len(world.audit)) == (("Promoted", "Promoted"), rows)
    assert world.condition("SourceUnavailable")["message"] == "it is down"


def test_with_no_version_yet_it_waits():
    world = World()
    world.edit(candidate={"follow": SOURCE})
    assert world.settle()["reason"] == "AwaitingVersion"
    world.news = SourceNews(DOWN)
    assert (world.settle()["reason"], world.runs) == ("WeightsUnreachable", {})


def test_an_old_version_does_not_come_back_with_the_source_or_with_a_backup():
    world = following("same-1")
    backup = world.back_up()
    world.publish("same-2")
    world.settle()
    world.restore(backup)
    world.anchor, world.news = None, SourceNews(DOWN)
    assert world.settle()["candidate"] == "/adapters/same-2"

    world.release("same-3")
    world.edit(candidate={"follow": "/adapters/*"})
    world.settle()
    assert world.patches == [pinned(f"same-{n}") for n in (1, 2, 3)]


def test_mlflow_is_told_each_verdict_and_has_the_alias_only_on_what_has_rolled_out():
    world = World()
    for version, model in enumerate(["same-1", "worse-1", "unclear-1"], 1):
        register(world, version, model)
        world.settle()
    register(world, 4, "better-1")
    world.until("Promoting")
    assert world.source_request.write_back.serving == "1"
    world.settle()
    assert told(world, "verdict") == {"1": "Pass", "2": "Fail", "3": "Inconclusive", "4": "Pass"}
    assert world.source_request.write_back.serving == "4"

    register(world, 5, "worse-2")
    world.settle()
    world.ask(Verb.ROLLBACK)
    world.settle()
    assert (told(world, "phase")["4"], told(world, "verdict")["5"]) == ("RolledBack", "Fail")
    wanted = world.source_request.write_back
    assert (wanted.alias, wanted.serving) == ("serving-team-support", "1")


def test_an_edit_of_the_rollout_leaves_a_verdicts_tags():
    world = World()
    register(world, 1, "worse-1")
    world.settle()
    world.edit(verify={"service": "support", "model": "support"})
    world.settle()
    assert (world.status["reason"], told(world, "verdict")) == ("AlreadyRejected", {"1": "Fail"})


def test_the_alias_goes_back_to_the_baseline_with_a_pools_first_release():
    world = PoolWorld()
    world.files["models:/tickets/1"] = "same-0"
    world.edit(baseline={"uri": "models:/tickets/1"})
    register(world, 2, "better-1")
    world.settle()
    assert world.source_request.write_back.serving == "2"
    released = world.value
    for by_hand, version in ((STATIC, "1"), ("other", None), (released, "2")):
        world.set_value(by_hand)
        world.settle()
        assert world.source_request.write_back.serving == version
    world.ask(Verb.ROLLBACK)
    world.settle()
    assert (world.value, world.source_request.write_back.serving) == (STATIC, "1")


def test_a_rollout_that_is_not_let_in_polls_nothing():
    world = following("same-1")
    world.missing = "serving"
    world.reconcile()
    assert world.source_request is None


def test_an_overwritten_folder_is_reported_once_until_it_is_restored_or_replaced():
    world = promoted("same-1")
    assert world.source_request.served == "/adapters/same-1"

    def finds(content):
        found = {"/adapters/same-1": digest(content)} if content else {}
        world.news = replace(world.news, digests=found)
        world.settle()
        return bool(world.condition("WeightsOverwritten"))

    seen = [finds(each) for each in ("same-1", "other", None, "other", "same-1", "other")]
    assert seen == [False, True, True, True, False, True]
    assert [r.reason for r in world.rows("Notice")] == ["WeightsOverwritten"] * 2
    world.release("same-2")
    assert not world.condition("WeightsOverwritten")


@pytest.mark.parametrize(
    "fields",
    [
        {"follow": "s3://bucket/tickets"},
        {"follow": "models:/tickets/3"},
        {"follow": "oci://host"},
        {"follow": "s3://key:secret@bucket/a/*"},
        {"follow": SOURCE, "uri": "/a"},
        {"follow": SOURCE, "sha256": "a" * 64},
        {"follow": SOURCE, "servingAlias": "challenger"},
        {"uri": "/a", "servingAlias": "champion"},
    ],
)
def test_what_cannot_be_followed_is_refused(fields):
    with pytest.raises(ValidationError):
        Candidate(**fields)
