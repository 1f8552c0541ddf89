"""Promotion by a commit. The repository is a stand-in here, and real in test_repository.py."""

from dataclasses import replace

import pytest

from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import EarlierRelease, SeenRollout
from goldgate.cli.commands.actions import route_to
from goldgate.gate.decision import Finding, Verdict
from goldgate.release.permissions import check_restrictions
from goldgate.report.status import status_text
from tests.support.world import GIT, World, digest, pinned, promoted, state


def without_syncing(world):
    while world.reconcile() and world.work():
        pass
    return state(world)


def subjects(world):
    return [each.message.partition("\n")[0] for each in world.repository.commits]


def served(world):
    return [(each.model, each.outcome) for each in world.periods]


def shown(world):
    return status_text(SeenRollout.model_validate(world.rollout.to_json()))


def test_a_pass_is_committed_and_promoted_only_once_it_is_synced():
    world = World(git=True)
    world.propose("better-1")
    assert without_syncing(world) == ("Promoting", "AwaitingSync")
    assert world.status["short"]["serving"] == "/adapters/same-0"
    assert world.settle()["phase"] == "Promoted"
    assert [row.action for row in world.audit] == ["Decide", "Patch", "Commit", "Notice", "Promote"]
    assert world.rows("Notice")[0].reason == "Synced"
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
    assert "`goldgate rollback` asks again" in owed.status["message"]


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


V0, V1, V2 = (f"/adapters/same-{n}" for n in range(3))


def answer_to(world, verb):
    world.ask(verb)
    return world.reconcile()["lastAction"]


def later(world):
    world.wait(minutes=1)
    return without_syncing(world)


def test_history_starts_with_what_was_there_and_goes_on_with_what_is_adopted():
    world = World(git=True)
    world.propose("same-1")
    world.until("Promoting")
    world.ask("rollback")
    without_syncing(world)
    world.settle()
    assert served(world) == [(V0, "Found")]
    world.repository.value = V2
    world.sync()
    world.release("same-2")
    assert served(world) == [(V0, "Found"), (V2, "Found")]


def test_a_measurement_gives_its_models_name_to_no_other_value():
    world = World(git=True)
    world.propose("same-0")
    while not world.replayed:
        world.step()
        world.work()
    world.repository.value = V2
    world.sync()
    world.settle()
    assert (state(world), world.status["short"]["serving"]) == (("Error", "ChangedByOthers"), V2)
    assert served(world) == [(V0, "Found"), (V2, "ChangedByOthers")]


def test_a_value_that_is_set_during_the_first_run_does_not_get_the_baselines_name():
    world = World(git=True)
    world.propose("same-1")
    world.until("Evaluating")
    world.repository.value = V2
    world.sync()
    assert world.settle()["phase"] == "Promoted"
    world.ask("rollback")
    world.settle()
    assert (world.value, world.rows("RollBack")[-1].details["arriving"]) == (V2, None)
    assert (world.status["short"]["serving"], served(world)[-1]) == (V2, (V2, "Restored"))


def overtaken(world):
    world.repository.value = "/adapters/theirs"
    world.ask("rollback")
    assert without_syncing(world) == ("Pending", "GitValueDiffers")
    world.sync()


def declined(world):
    world.repository.is_protected = True
    world.ask("rollback")
    assert without_syncing(world) == ("Promoting", "AwaitingMerge")
    world.repository.branches.clear()
    world.repository.is_protected = False


def pushed_away(world):
    world.ask("rollback")
    assert without_syncing(world) == ("Promoting", "AwaitingSync")
    world.repository.value = world.value


def never_synced(world):
    world.ask("rollback")
    without_syncing(world)
    world.wait(hours=1)


@pytest.mark.parametrize("fail", [overtaken, declined, pushed_away])
def test_after_a_failed_rollback_the_advice_goes_back_and_a_retry_ships_nothing(fail):
    world = promoted("same-1", "same-2", git=True)
    fail(world)
    assert later(world)[0] == "Error"
    assert ("goldgate retry" in shown(world), "goldgate rollback" in shown(world)) == (False, True)
    assert not answer_to(world, "retry")["accepted"]
    world.ask("rollback")
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))
    assert answer_to(world, "retry")["accepted"]


@pytest.mark.parametrize("fail", [declined, pushed_away, never_synced])
def test_a_rollback_that_never_arrives_is_put_down_to_nobody_and_is_not_in_history(fail):
    world = promoted("same-1", "same-2", git=True)
    before = world.periods
    fail(world)
    later(world)
    assert world.condition("ServingChanged")["reason"] == "NotRolledBack"
    assert "someone else" not in shown(world) + str([row.message for row in world.audit])
    assert (world.periods, world.status["short"]["serving"]) == (before, V2)


def test_a_rollback_that_is_synced_late_is_still_its_askers():
    world = promoted("same-1", "same-2", git=True)
    never_synced(world)
    later(world)
    world.settle()
    assert (served(world)[2:], world.periods[-1].by) == (
        [(V2, "RolledBack"), (V1, "Restored")],
        "ada",
    )


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("by_hand", ["/adapters/worse-1", "/adapters/theirs"])
def test_an_undo_goes_to_what_was_promoted_and_not_to_an_edit_by_hand(git, by_hand):
    world = promoted("same-1", git=git)
    world.release("worse-1")
    world.repository.value = by_hand
    world.set_value(by_hand)
    world.settle()
    world.propose("same-2")
    without_syncing(world)
    assert world.rows("Patch")[-1].details["leaving"] == by_hand
    world.ask("rollback")
    without_syncing(world)
    world.settle()
    assert (world.value, world.rows("RollBack")[-1].details["arriving"]) == (pinned("same-1"), V1)
    assert served(world)[-1] == (V1, "Restored")


def test_an_undo_ends_once_someone_elses_commit_is_synced(proposed):
    proposed.repository.value = "/adapters/theirs"
    proposed.ask("abort")
    assert without_syncing(proposed) == ("Pending", "GitValueDiffers")
    assert proposed.settle()["reason"] == "ChangedByOthers"
    assert (proposed.repository.branches, proposed.target_state.change) == ({}, None)


def test_an_undo_keeps_and_names_an_earlier_release_that_someone_went_back_to():
    world = promoted("same-1", "same-2", git=True)
    world.repository.value = pinned("same-1")
    world.settle()
    world.propose("same-3")
    without_syncing(world)
    world.ask("abort")
    without_syncing(world)
    assert world.repository.value == pinned("same-1")
    assert subjects(world)[-1] == f"Roll Deployment support back to {V1}"


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("is_declined", [False, True])
def test_a_merge_that_comes_before_its_undo_is_told_as_it_was(is_restored, is_declined):
    world = promoted("same-1", git=True)
    backup, world.repository.is_protected = world.back_up(), True
    world.release("same-2")
    world.repository.merge()
    if is_restored:
        world.restore(backup)
    else:
        world.ask("abort")
    assert without_syncing(world) == ("Promoting", "AwaitingMerge")
    assert world.condition("RollingBack") is None
    world.settle()
    assert (world.audit[-1].reason, world.audit[-1].details["arriving"]) == ("Synced", V2)
    assert ["Serving:", V2] in [line.split() for line in shown(world).splitlines()]
    assert V2 in world.condition("RollingBack")["message"]
    (world.repository.branches.clear if is_declined else world.repository.merge)()
    later(world)
    world.settle()
    if is_declined:
        assert served(world)[-1] == (V2, "Interrupted")
    else:
        assert served(world)[-2:] == [(V2, "RolledBack"), (V1, "Restored")]
    assert "ChangedByOthers" not in [row.reason for row in world.audit]


def test_a_value_that_is_only_found_in_git_is_no_commit_and_ends_no_release(owed):
    before, rows = owed.periods, len(owed.audit)
    owed.edit(target=owed.spec["target"] | {"git": GIT | {"path": "other"}})
    owed.repository.is_down, owed.repository.value = False, pinned("same-1")
    assert later(owed) == ("Promoting", "AwaitingSync")
    assert [row.reason for row in owed.audit[rows:]] == ["RolledBack", "AwaitingSync"]
    assert (owed.periods, "commit" in owed.audit[-1].details) == (before, False)
    owed.edit(target=owed.spec["target"] | {"git": GIT})
    owed.repository.value = owed.value
    later(owed)
    owed.settle()
    assert served(owed)[1:] == [(V1, "Promoted"), (V2, "RolledBack"), (V1, "Restored")]


def test_the_pull_request_of_a_deleted_namespace_is_anyone_elses_change(proposed):
    repository = proposed.repository
    proposed.propose("same-1")
    proposed.create_namespace()
    proposed.repository, repository.job = repository, None
    proposed.sync()
    assert proposed.settle()["phase"] == "Promoted"
    repository.merge()
    assert proposed.settle()["reason"] == "ChangedByOthers"
    assert [outcome for _, outcome in served(proposed)] == ["Found", "ChangedByOthers"]
    assert proposed.status["serving"]["uri"] == V1


@pytest.mark.parametrize("verb", ["rollback", "retry", "abort"])
def test_every_request_during_a_rollback_gets_the_same_answer(owed, verb):
    assert "on its way back, which cannot be aborted" in answer_to(owed, verb)["message"]


def test_a_rollback_after_a_revert_does_not_go_from_a_model_to_itself():
    world = promoted("same-1", "same-2", git=True)
    world.repository.value = pinned("same-1")
    status = world.settle()
    route = route_to(
        EarlierRelease.model_validate(status["earlier"][0]), status["short"]["serving"]
    )
    assert route == f"to {V1}, which the workload has already"


def undo_is_declined(world):
    world.propose("same-3")
    assert without_syncing(world) == ("Promoting", "AwaitingSync")
    world.repository.is_protected = True
    world.ask("abort")
    assert without_syncing(world) == ("Promoting", "AwaitingMerge")
    world.repository.branches.clear()
    assert later(world) == ("Error", "NotMerged")
    world.repository.is_protected = False


@pytest.mark.parametrize("past", [(), ("same-1", "same-2")])
def test_a_rollback_after_a_declined_undo_makes_that_undo_and_blocks_nothing_else(past):
    world = promoted(*past, git=True) if past else World(git=True)
    value, periods = world.value, world.periods
    undo_is_declined(world)
    assert answer_to(world, "rollback")["accepted"]
    without_syncing(world)
    assert world.repository.value == value
    assert (world.settle()["phase"], world.value) == ("RolledBack", value)
    assert [each.model.name for each in world.target_state.history.refused] == ["/adapters/same-3"]
    assert (world.condition("RollingBack"), world.periods[1:]) == (None, periods[1:])


def test_what_a_declined_undo_left_in_git_is_told_whatever_the_candidate_is():
    world = promoted("same-1", git=True)
    undo_is_declined(world)
    world.propose("same-1")
    assert later(world)[0] == "Promoted"
    assert "same-3" in world.condition("RollingBack")["message"]
    assert "goldgate rollback" in shown(world)


@pytest.mark.parametrize("git", [True, False])
def test_a_rollback_confirms_an_earlier_release_that_someone_went_back_to(git):
    world = promoted("same-1", "same-2", "same-3", git=git)
    world.repository.value = pinned("same-1")
    world.set_value(pinned("same-1"))
    assert [each["model"][-1] for each in world.settle()["earlier"]] == ["1", "3", "2", "0"]
    world.ask("rollback")
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))
    assert [each.model.name for each in world.target_state.history.refused] == ["/adapters/same-3"]
    assert served(world)[-1][0] == V1
