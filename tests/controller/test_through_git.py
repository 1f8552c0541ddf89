"""Promotion by a commit. The repository is a stand-in here, and real in test_repository.py."""

from dataclasses import replace

import pytest

from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.gate.decision import Finding, Verdict
from goldgate.release.permissions import check_restrictions
from tests.support.world import GIT, World, digest, pinned, promoted, state


def without_syncing(world):
    while world.reconcile() and world.work():
        pass
    return state(world)


def subjects(world):
    return [each.message.partition("\n")[0] for each in world.repository.commits]


def served(world):
    return [(each.model, each.outcome) for each in world.periods]


def test_a_pass_is_committed_and_promoted_only_once_it_is_synced():
    world = World(git=True)
    world.propose("better-1")
    assert without_syncing(world) == ("Promoting", "AwaitingSync")
    assert world.status["short"]["serving"] == "/adapters/same-0"
    assert world.settle()["phase"] == "Promoted"
    assert [row.action for row in world.audit] == ["Decide", "Patch", "Commit", "Promote"]
    assert (world.patches, world.condition("InitialValueStale")) == ([], None)
    [commit] = world.repository.commits
    for fact in ("Verdict: Pass", f"Weights: {digest('better-1')}", f"Run: {world.run.id}"):
        assert f"\nGoldgate-{fact}\n" in commit.message


def test_pods_that_fail_are_rolled_back_by_another_commit():
    world = promoted("same-1", git=True)
    world.propose("same-2")
    without_syncing(world)
    world.sync()
    world.roll_out(fails=True)
    assert without_syncing(world) == ("Promoting", "AwaitingSync")
    world.settle()
    assert (state(world), world.value) == (("RolledBack", "RolloutFailed"), pinned("same-1"))
    assert subjects(world)[-1] == "Roll Deployment support back to /adapters/same-1"


def test_a_commit_that_is_never_synced_is_taken_back_and_blocks_nothing():
    world = promoted("same-1", git=True)
    world.propose("same-2")
    without_syncing(world)
    world.wait(hours=1)
    assert without_syncing(world) == ("Error", "RolloutTimedOut")
    assert world.target_state.history.refused == []
    assert world.repository.value == pinned("same-1")
    assert served(world)[1:] == [("/adapters/same-1", "Promoted")]


@pytest.fixture
def proposed():
    world = promoted("same-1", git=True)
    world.repository.is_protected = True
    assert world.release("same-2")["reason"] == "AwaitingMerge"
    return world


def test_a_merge_has_no_deadline(proposed):
    proposed.wait(days=9)
    assert proposed.settle()["reason"] == "AwaitingMerge"
    proposed.repository.merge()
    proposed.wait(minutes=1)
    assert (proposed.settle()["phase"], len(proposed.repository.commits)) == ("Promoted", 2)


def test_a_pull_request_says_no_more_than_the_status_would(proposed):
    run, decision = proposed.run, proposed.run.status.decision
    aside = Finding(outcome=Verdict.PASS, reason=Reason.NO_REGRESSION, message="only for readers")
    fuller = decision.model_copy(update={"findings": [*decision.findings, aside]})
    proposed.save(replace(run, status=replace(run.status, decision=fuller)))
    proposed.settle()
    report = proposed.repository.job.request.report
    assert ("(NoRegression): same" in report, aside.message in report) == (True, False)


def test_a_deleted_branch_is_a_no_until_someone_retries(proposed):
    proposed.repository.branches.clear()
    proposed.wait(minutes=1)
    assert (proposed.settle()["reason"], proposed.repository.branches) == ("NotMerged", {})
    proposed.ask("retry")
    assert proposed.settle()["reason"] == "AwaitingMerge"


@pytest.mark.parametrize(
    "withdraw",
    [
        lambda world: world.propose("worse-3"),
        lambda world: world.propose("same-1"),
        lambda world: world.edit(suspend=True),
        lambda world: world.ask("abort"),
        lambda world: world.ask("rollback"),
        lambda world: world.metadata.update(deletionTimestamp="now"),
    ],
)
def test_a_proposal_that_is_no_longer_wanted_is_deleted(proposed, withdraw):
    withdraw(proposed)
    for _ in range(12):
        if proposed.target_state.change:
            proposed.step()
            proposed.work()
    assert (proposed.repository.branches, proposed.target_state.change) == ({}, None)
    assert (proposed.value, served(proposed)[-1][1]) == (pinned("same-1"), "Promoted")


def test_a_commit_from_before_a_crash_is_seen_through_though_the_candidate_has_changed():
    world = World(git=True)
    world.propose("same-1")
    while not world.repository.commits:
        world.step()
        world.work()
    world.repository.job = None
    world.release("worse-2")
    assert (world.status["serving"]["uri"], len(world.repository.commits)) == (
        "/adapters/same-1",
        1,
    )


def test_someone_elses_commit_is_neither_overwritten_nor_restored_over():
    world = promoted("same-1", git=True)
    world.repository.value = "/adapters/theirs"
    world.propose("same-2")
    assert without_syncing(world) == ("Pending", "GitValueDiffers")
    world.create_deployment()
    world.settle()
    assert (state(world)[1], world.value) == ("ChangedByOthers", "/adapters/theirs")
    assert len(world.repository.commits) == 1


def test_correcting_a_repository_that_never_answered_lets_the_release_go_on():
    world = World(git=True)
    world.repository.is_down = True
    assert world.release("same-1")["reason"] == "GitUnavailable"
    world.edit(target=world.spec["target"] | {"git": GIT | {"url": "https://git.test/right.git"}})
    world.settle()
    world.repository.is_down = False
    world.wait(minutes=1)
    assert world.settle()["phase"] == "Promoted"
    assert world.repository.commits[0].place.url == "https://git.test/right.git"


@pytest.fixture
def owed():
    """A rollback that cannot be committed."""
    world = promoted("same-1", "same-2", git=True)
    world.repository.is_down = True
    world.ask("rollback")
    assert without_syncing(world) == ("Pending", "GitUnavailable")
    return world


@pytest.mark.parametrize(
    "other", [{"url": "https://git.test/new.git"}, {"branch": "b"}, {"file": "f"}, {"path": "p"}]
)
def test_a_rollback_follows_any_correction_of_the_place_once_the_policy_allows_it(owed, other):
    owed.edit(target=owed.spec["target"] | {"git": GIT | other})
    policy, owed.policy = owed.policy, Problem(Reason.POLICY_RESTRICTION, "not there")
    assert without_syncing(owed) == ("Pending", "PolicyRestriction")
    owed.policy = policy
    assert without_syncing(owed) == ("Pending", "GitUnavailable")
    owed.repository.is_down = False
    owed.wait(minutes=1)
    owed.settle()
    assert owed.repository.commits[-1].place == owed.rollout.spec.target.git
    assert (owed.status["phase"], owed.value) == ("RolledBack", pinned("same-1"))


def test_a_rollback_becomes_a_patch_if_the_rollout_leaves_git(owed):
    owed.git = False
    owed.edit(target={k: v for k, v in owed.spec["target"].items() if k != "git"})
    owed.settle()
    assert owed.patches == [pinned("same-1")]


def test_a_deleted_rollouts_rollback_outlasts_an_outage_until_its_deadline(owed):
    owed.metadata["deletionTimestamp"] = "now"
    owed.wait(minutes=59)
    assert without_syncing(owed) == ("Pending", "GitUnavailable")
    owed.wait(minutes=1)
    owed.step()
    assert (owed.target_state.change, owed.audit[-1].action) == (None, "Refuse")


def test_a_rollback_that_is_declined_is_not_called_rolled_back(owed):
    owed.repository.is_down, owed.repository.is_protected = False, True
    owed.wait(minutes=1)
    assert without_syncing(owed) == ("Promoting", "AwaitingMerge")
    owed.repository.branches.clear()
    owed.wait(minutes=1)
    assert without_syncing(owed) == ("Error", "NotMerged")
    assert "Git still has what it was to replace" in owed.status["message"]


def test_a_proposal_is_not_pushed_past_its_review_during_a_freeze():
    world = World(git=True, windows=[{"kind": "deny", "schedule": "0 13 * * *", "duration": "1h"}])
    world.repository.is_protected = True
    world.release("same-1")
    tried = []
    for _ in range(2):
        world.wait(hours=1)
        assert without_syncing(world) == ("Promoting", "AwaitingMerge")
        tried.append(world.repository.job.request.may_land)
    assert tried == [False, True]


def test_a_rollback_commits_nowhere_that_the_policy_has_refused():
    world = promoted("same-1", git=True)
    world.edit(target=world.spec["target"] | {"git": GIT | {"file": "production.yaml"}})
    world.policy = Problem(Reason.POLICY_RESTRICTION, "not there")
    world.ask("rollback")
    assert not world.settle()["lastAction"]["accepted"]


@pytest.mark.parametrize(
    ("git", "restrictions", "is_allowed"),
    [
        (True, {}, True),
        (True, {"git": GIT}, True),
        (False, {"git": GIT}, False),
        (True, {"set": [{"env": "ADAPTER"}]}, False),
        (True, {"git": GIT | {"url": "https://git.test/other.git"}}, False),
        *((True, {"git": GIT | {key: "other"}}, False) for key in ("branch", "file", "path")),
    ],
)
def test_restrictions_cover_the_repository_the_file_and_the_path(git, restrictions, is_allowed):
    world = World(git=git)
    world.propose("same-1")
    policy = GatePolicySpec(restrictions=restrictions)
    if is_allowed:
        check_restrictions(world.rollout, policy)
    else:
        with pytest.raises(Problem, match=r"restrictions\.git"):
            check_restrictions(world.rollout, policy)


@pytest.mark.parametrize("by_hand", [pinned("same-1"), "/adapters/theirs"])
def test_a_rollback_after_an_edit_by_hand_still_takes_the_model_out_of_git(by_hand):
    world = promoted("same-1", "same-2", git=True)
    world.set_value(by_hand)
    world.roll_out()
    without_syncing(world)
    [to] = [each for each in world.status["earlier"] if each["model"] == "/adapters/same-1"]
    world.ask("rollback", data=to["id"])
    without_syncing(world)
    assert world.repository.value == pinned("same-1")
    world.sync()
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))
