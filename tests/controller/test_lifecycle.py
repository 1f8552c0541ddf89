"""A rollout's life, one story each, on the pure step function."""

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.decide.observed import SuiteInfo, Verification
from goldgate.controller.jobs.backend import JobPhase, JobState
from tests.support.world import BASE, World, baseline, digest, pinned, promoted, state


class TestNoPassWithoutEvidence:
    @pytest.mark.parametrize(
        ("job", "reason"),
        [
            (JobState(JobPhase.SUCCEEDED), "JobFailed"),
            (JobState(JobPhase.STOPPED), "JobFailed"),
            (JobState(JobPhase.FAILED, "ImagePullBackOff"), "JobFailed"),
            (None, "JobFailed"),
        ],
    )
    def test_a_job_that_ends_without_trials_is_an_error_even_if_it_succeeded(self, job, reason):
        world = World()
        world.propose("better-1")
        world.until("Evaluating")
        world.jobs[world.run.id] = job
        world.reconcile()
        assert (state(world), world.status["verdict"], world.patches) == (
            ("Error", reason),
            "Error",
            [],
        )

    @pytest.mark.parametrize(
        ("phase", "hours", "reason"),
        [(JobPhase.PENDING, 1, "StartTimeout"), (JobPhase.RUNNING, 7, "RunTimeout")],
    )
    def test_starting_and_running_each_have_a_deadline(self, phase, hours, reason):
        world = World()
        world.propose("better-1")
        world.until("Evaluating")
        world.jobs[world.run.id] = JobState(phase)
        world.wait(hours=hours)
        world.reconcile()
        assert state(world) == ("Error", reason)

    def test_errors_are_retried_with_growing_waits_and_then_left_to_a_person(self):
        world = World()
        world.propose("better-1")
        waits = []
        for _ in range(world.settings.max_attempts):
            world.until("Evaluating")
            world.jobs.clear()
            world.reconcile()
            waits.append(world.step().requeue_after)
            assert bool(world.condition("Stalled")) == (waits[-1] is None)
            world.wait(seconds=waits[-1] or 0)
        assert waits == [5, 10, 20, 40, 80, 160, 320, 640, 1280, 1800, 1800, None]
        world.ask("retry")
        assert world.settle()["phase"] == "Promoted"


class TestTheBaseline:
    def test_it_moves_on_an_improvement_and_leaves_the_winning_scores_behind(self):
        world = promoted("better-1")
        assert baseline(world) == "/adapters/better-1"
        assert world.target_state.history.baseline.run is None
        world.release("same-1")
        assert world.target_state.history.baseline.run == world.run.id

    def test_releases_that_are_only_no_worse_all_face_the_first_baseline(self):
        world = promoted("same-1", "same-2", "same-3")
        assert {run.models.baseline.name for run in world.runs.values()} == {"/adapters/same-0"}

    def test_with_no_adapter_serving_it_is_the_base_model(self):
        assert baseline(promoted("same-1", initial=None)) == BASE

    def test_spec_baseline_counts_only_until_one_is_pinned(self):
        world = World()
        world.edit(baseline={"uri": "/adapters/same-7"})
        world.release("same-1")
        world.edit(baseline={"uri": "/adapters/worse-1"})
        world.release("same-2")
        assert world.run.models.baseline.name == "/adapters/same-7"

    def test_it_outlives_the_rollout(self):
        world = promoted("same-1")
        world.create_rollout()
        world.settle()
        assert (state(world), len(world.replayed)) == (("Promoted", "Promoted"), 1)
        world.release("same-2")
        assert world.run.models.baseline.name == "/adapters/same-0"

    def test_it_outlives_the_database(self):
        world = promoted("same-1")
        world.lose_the_database()
        world.release("same-2")
        assert world.run.models.baseline.name == "/adapters/same-0"
        assert world.rows("Pin")[0].reason == "BaselineRecovered"

    def test_an_import_brings_back_what_served_and_what_is_blocked(self):
        old = promoted("same-1", "same-2")
        old.ask("rollback")
        old.settle()
        history = old.target_state.history
        file = BaselineFile(
            baseline=history.baseline.model, served=history.served.model, refused=history.refused
        )
        world = World()
        world.propose("same-2")
        world.ask("pin", data=file.model_dump_json())
        world.settle()
        assert (state(world), world.value) == (("RolledBack", "Blocked"), pinned("same-1"))
        assert world.replayed == []

    def test_a_file_never_replaces_what_the_gate_itself_promoted(self):
        world = promoted("same-1")
        other = ModelIdentity(uri="/adapters/worse-1", sha256=digest("worse-1"))
        world.ask("pin", data=BaselineFile(baseline=other, served=other).model_dump_json())
        world.settle()
        assert (baseline(world), world.value) == ("/adapters/worse-1", pinned("same-1"))


class TestWhatIsServingAlready:
    def test_adoption_measures_without_a_patch(self):
        world = promoted("same-0")
        assert (world.patches, world.status["integrity"]) == ([], "NameOnly")
        assert not world.run.models.compare

    def test_if_it_falls_short_the_rollout_stays_ready_with_a_warning(self):
        world = promoted("reckless-1", initial="reckless-1")
        assert world.condition("Ready")["status"] == "True"
        assert world.condition("ServingFailsSuite")["reason"] == "SecurityViolation"

    def test_a_changed_suite_measures_it_again_while_it_stays_ready(self):
        world = promoted("better-1")
        world.suite = SuiteInfo("suite-2", 3)
        world.reconcile()
        assert (state(world), world.condition("Ready")["status"]) == (
            ("Promoted", "Measuring"),
            "True",
        )
        world.settle()
        assert (len(world.replayed), len(world.patches)) == (2, 1)

    def test_an_edit_that_cannot_change_the_verdict_costs_nothing(self):
        world = promoted("better-1")
        world.edit(replay={"workers": 4})
        world.settle()
        assert (state(world), len(world.jobs)) == (("Promoted", "Promoted"), 1)


class TestSuperseding:
    @pytest.mark.parametrize("change", ["candidate", "suite", "policy"])
    def test_a_change_ends_the_run_and_begins_another(self, change):
        world = World()
        world.propose("better-1")
        first = world.until("Evaluating")["run"]
        if change == "candidate":
            world.propose("better-2")
        elif change == "suite":
            world.suite = SuiteInfo("suite-2", 3)
        else:
            world.policy = GatePolicySpec(regression=0.02)
        assert world.reconcile()["run"] != first
        assert [row.run for row in world.rows("Supersede")] == [first]

    def test_an_approval_does_not_carry_over_to_another_candidate(self):
        world = World(approval="Always")
        first = world.release("better-1")["run"]
        world.propose("better-2")
        world.ask("approve", run=first)
        world.settle()
        assert (world.status["phase"], world.patches) == ("AwaitingApproval", [])
        assert world.rows("Deny")[0].reason == "StaleAction"

    def test_a_pass_is_dropped_if_the_candidate_changes_before_the_patch(self):
        world = World()
        world.propose("better-1")
        while not world.target_state.change:
            world.step()
            world.work()
        world.release("worse-1")
        assert (world.status["phase"], world.patches) == ("Rejected", [])

    def test_suspending_stops_the_run_and_resuming_starts_another(self):
        world = World()
        world.propose("better-1")
        world.until("Evaluating")
        world.edit(suspend=True)
        world.settle()
        assert (state(world), world.replayed) == (("Pending", "Suspended"), [])
        world.edit(suspend=False)
        assert world.settle()["phase"] == "Promoted"

    def test_a_rejected_digest_is_refused_again_without_a_job(self):
        world = World()
        world.release("worse-1", sha256=digest("worse-1"))
        world.edit()
        world.settle()
        assert (state(world), len(world.jobs)) == (("Rejected", "AlreadyRejected"), 1)

    def test_a_rejected_path_is_hashed_again_and_replayed_only_if_its_bytes_changed(self):
        world = World()
        world.release("worse-1")
        world.release("worse-1")
        assert (world.status["reason"], len(world.replayed)) == ("AlreadyRejected", 1)
        world.files["worse-1"] = "better-1"
        world.release("worse-1")
        assert world.value == f"/adapters/worse-1#sha256={digest('better-1')}"

    def test_a_full_profile_shows_the_place_in_the_queue_which_an_override_jumps(self):
        world = World()
        world.fill_the_queue(5)
        assert "place 1 in the queue" in world.release("worse-1")["message"]
        world.ask("override", reason="an outage")
        assert world.settle()["phase"] == "Promoted"


class TestGoingBack:
    def test_a_rollout_that_fails_restores_exactly_what_was_there(self):
        world = World()
        world.propose("better-1")
        world.until("Promoting")
        world.roll_out(fails=True)
        world.settle()
        assert (state(world), world.patches) == (
            ("RolledBack", "RolloutFailed"),
            [pinned("better-1"), None],
        )
        assert world.target_state.history.baseline is None

    def test_an_old_failure_of_the_deployment_is_not_held_against_the_candidate(self):
        world = World()
        world.roll_out(fails=True)
        world.propose("better-1")
        world.until("Promoting")
        world.deployment["status"]["observedGeneration"] += 1
        assert world.reconcile()["phase"] == "Promoting"
        world.wait(hours=2)
        world.reconcile()
        assert state(world) == ("RolledBack", "RolloutTimedOut")

    def test_a_failed_verification_rolls_back(self):
        world = promoted("same-1")
        world.edit(verify={"service": "support", "model": "support"})
        world.propose("better-1")
        world.until("Promoting")
        world.roll_out()
        assert world.reconcile()["phase"] == "Verifying"
        world.verification = Verification(True, Problem(Reason.VERIFY_FAILED, "wrong answers"))
        world.settle()
        assert (state(world), world.value) == (("RolledBack", "VerifyFailed"), pinned("same-1"))

    def test_a_revert_needs_no_replay_and_brings_back_the_baseline_of_its_time(self):
        world = promoted("same-1", "better-1")
        world.release("same-1")
        assert (state(world), world.value) == (("Promoted", "Promoted"), pinned("same-1"))
        assert (baseline(world), len(world.replayed)) == ("/adapters/same-0", 2)
        assert world.rows("RollBack")[0].reason == "Reverted"

    def test_a_revert_to_a_stated_digest_needs_no_job_at_all(self):
        world = World()
        world.release("same-1", sha256=digest("same-1"))
        world.release("same-2")
        world.release("same-1", sha256=digest("same-1"))
        assert (world.value, len(world.jobs)) == (pinned("same-1"), 2)

    def test_an_old_path_with_new_bytes_is_no_revert(self):
        world = promoted("same-1", "same-2")
        world.files["same-1"] = "worse-1"
        assert world.release("same-1")["phase"] == "Rejected"

    def test_a_revert_does_not_wait_for_a_rollout_that_is_stuck(self):
        world = promoted("same-1")
        world.propose("better-1")
        world.until("Promoting")
        world.propose("same-1")
        world.reconcile()
        assert (world.value, world.status["phase"]) == (pinned("same-1"), "Promoted")

    def test_a_rolled_back_digest_stays_blocked_however_git_reapplies_it_until_retry(self):
        world = promoted("same-1", "better-1")
        world.ask("rollback")
        assert world.settle()["phase"] == "RolledBack"
        world.create_rollout()
        world.files["renamed-1"] = "better-1"
        world.release("renamed-1")
        assert (state(world), world.value) == (("RolledBack", "Blocked"), pinned("same-1"))
        world.ask("retry")
        assert world.settle()["phase"] == "Promoted"


class TestOthersAndTheDeployment:
    def test_a_recreated_deployment_gets_its_value_back(self):
        world = promoted("better-1")
        assert pinned("better-1") in world.condition("InitialValueStale")["message"]
        world.create_deployment()
        world.settle()
        assert (world.value, len(world.rows("Restore"))) == (pinned("better-1"), 1)

    def test_a_change_by_someone_else_is_reported_once_and_not_fought(self):
        world = promoted("better-1")
        world.set_value("/adapters/by-hand")
        for _ in range(3):
            world.settle()
        assert state(world) == ("Error", "ChangedByOthers")
        assert (world.value, len(world.rows("Notice"))) == ("/adapters/by-hand", 1)
        world.ask("retry")
        world.settle()
        assert (world.value, world.condition("ServingChanged")) == (pinned("better-1"), None)

    def test_a_sync_that_undoes_the_patch_mid_rollout_ends_the_promotion(self):
        world = World()
        world.propose("better-1")
        world.until("Promoting")
        world.set_value("/adapters/from-git")
        world.settle()
        assert (state(world), len(world.patches)) == (("Error", "ChangedByOthers"), 1)

    def test_a_sync_that_undoes_each_patch_before_it_is_seen_starts_no_war(self):
        world = World()
        world.propose("better-1")
        for _ in range(40):
            world.step()
            world.work()
            world.set_value(None)
        assert world.status["reason"] == "ChangedByOthers"
        assert len(world.patches) == 1

    def test_it_waits_its_turn_and_for_a_paused_deployment(self):
        world = World()
        world.add_busy_sibling("billing")
        assert world.release("better-1")["reason"] == "WaitingForTurn"
        world.siblings, world.deployment["spec"]["paused"] = [], True
        assert (world.settle()["reason"], world.patches) == ("WorkloadPaused", [])

    def test_another_base_model_is_refused_before_any_trial_until_it_is_mended(self):
        world = World()
        world.container["args"][1] = "acme/other"
        world.release("better-1")
        assert (state(world), world.replayed) == (("Error", "ServingMismatch"), [])
        world.container["args"][1] = "acme/base"
        assert world.settle()["phase"] == "Promoted"

    def test_a_dry_run_decides_and_never_patches(self):
        world = World(mode="DryRun")
        world.release("better-1")
        assert (state(world), world.patches) == (("Passed", "DryRun"), [])
        assert world.condition("Ready")["status"] == "True"
