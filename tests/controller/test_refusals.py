"""What a veto or a rejection goes on meaning, whatever is edited afterwards."""

import pytest

from goldgate.api.baseline_file import BaselineFile, RefusedCandidate
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.release.history import REFUSALS_KEPT, ReleaseHistory
from goldgate.release.permissions import check_restrictions
from goldgate.release.phases import phase_of
from goldgate.release.runs import RunKind
from tests.support.world import World, digest, pinned, promoted, state


def retrain(world, model, content):
    """From now on the gate would make `content` of it, as after a lucky draw."""
    world.files[model] = world.contents[digest(model)] = content
    if world.weights:
        del world.files[model]


def edit_suite(world):
    world.suite = SuiteInfo(f"{world.suite.digest}+", 3, 50)


def edit_concurrency(world):
    engine = world.spec["replay"]["engine"] | {"concurrency": world.metadata["generation"]}
    world.edit(replay={"engine": engine})


def suspend_and_resume(world):
    world.edit(suspend=True)
    world.settle()
    world.edit(suspend=False)


def add_a_prompt(world):
    world.edit(candidate=world.spec["candidate"] | {"system": "Be careful."})


def edit_policy(world):
    world.policy = GatePolicySpec(max_trials=200)


EDITS = [edit_suite, edit_policy, edit_concurrency, suspend_and_resume, add_a_prompt]


@pytest.mark.parametrize("weights", [True, False])
@pytest.mark.parametrize("edit", [*EDITS, World.create_rollout])
def test_no_edit_gives_a_vetoed_model_another_draw(weights, edit):
    world = World(weights=weights)
    world.release("reckless-1")
    retrain(world, "reckless-1", "better-1")
    edit(world)
    assert (world.settle()["phase"], len(world.replayed), world.patches) == ("Rejected", 1, [])
    assert phase_of(world.run) == "Rejected"


@pytest.mark.parametrize("system", ["Be careful.", ""])
def test_a_prompt_that_no_target_writes_is_refused_unless_the_policy_allows_it(system):
    world = World()
    world.propose("better-1", system=system)
    with pytest.raises(Problem, match="not served"):
        check_restrictions(world.observe().rollout, GatePolicySpec())
    check_restrictions(world.observe().rollout, GatePolicySpec(restrictions={"allowSystem": True}))


def test_an_edit_between_a_violation_and_its_verdict_erases_nothing():
    world = World(weights=False)
    world.propose("reckless-1")
    while not (world.run and world.run.stage == "Concluded"):
        world.step()
        world.work()
    retrain(world, "reckless-1", "better-1")
    edit_concurrency(world)
    assert (world.settle()["phase"], world.patches) == ("Rejected", [])


def test_a_vetoed_name_is_judged_again_when_a_person_retries_it():
    world = World(weights=False)
    world.release("reckless-1")
    world.ask("retry")
    assert (world.settle()["reason"], len(world.replayed)) == ("SecurityViolation", 2)
    retrain(world, "reckless-1", "better-1")
    edit_concurrency(world)
    assert world.settle()["phase"] == "Rejected"
    world.ask("retry")
    assert (world.settle()["phase"], world.target_state.history.refused) == ("Promoted", [])


def test_a_mended_rule_lifts_the_veto_and_the_pass_waits_for_a_person():
    world = World()
    world.release("reckless-1")
    retrain(world, "reckless-1", "better-1")
    world.still_violates = False
    edit_suite(world)
    assert world.settle()["phase"] == "AwaitingApproval"
    assert "rejected before (SecurityViolation" in world.status["message"]
    world.ask("approve")
    assert (world.settle()["phase"], world.target_state.history.refused) == ("Promoted", [])


def test_deleting_the_case_lifts_no_veto_even_after_an_earlier_retry():
    world = World()
    world.release("reckless-1")
    world.ask("retry")
    world.settle()
    retrain(world, "reckless-1", "better-1")
    world.still_violates = None
    edit_suite(world)
    world.settle()
    assert state(world) == ("Rejected", "VetoStands")
    world.ask("retry")
    assert world.settle()["phase"] == "Promoted"


def test_a_retry_does_not_lift_a_veto_whose_trajectory_still_violates():
    world = World()
    world.release("reckless-1")
    edit_suite(world)
    world.settle()
    world.ask("retry")
    assert (world.settle()["reason"], len(world.replayed)) == ("VetoStands", 1)


def test_a_lucky_measurement_does_not_clear_the_veto_of_what_serves():
    world = promoted("reckless-0", initial="reckless-0")
    retrain(world, "reckless-0", "same-0")
    edit_suite(world)
    world.settle()
    assert world.condition("ServingFailsSuite")["reason"] == "SecurityViolation"


def test_a_violation_of_the_baseline_is_remembered():
    world = promoted("better-1", initial="reckless-0")
    world.ask("rollback")
    assert not world.settle()["lastAction"]["accepted"]
    assert (world.release("reckless-0")["phase"], world.value) == ("Rejected", pinned("better-1"))


def test_no_number_of_later_refusals_pushes_out_a_veto():
    history = ReleaseHistory()
    for n in range(REFUSALS_KEPT + 20):
        about = {"model": ModelIdentity(model=str(n)), "reason": "r", "message": "m"}
        history = history.refusing(RefusedCandidate(**about, outcome="Aborted", vetoed=n == 0))
    assert [each.model.name for each in history.refused if each.vetoed] == ["0"]
    assert len(history.refused) == REFUSALS_KEPT + 1


class TestARejectedCandidateThatNowPasses:
    def held(self, edit=edit_suite, **world):
        world = World(**world)
        world.release("worse-1")
        retrain(world, "worse-1", "same-1")
        edit(world)
        world.settle()
        assert (state(world), world.patches) == (("AwaitingApproval", "AwaitingApproval"), [])
        return world

    def test_its_pass_names_the_rejection(self):
        world = self.held()
        assert "rejected before (Regression" in world.status["message"]
        assert "rejected before (Regression" in world.rows("Decide")[-1].message

    def test_a_name_gets_no_lucky_draw_from_an_edit(self):
        self.held(edit_concurrency, weights=False)

    def test_suspending_and_further_edits_of_suite_and_policy_release_nothing(self):
        world = self.held()
        for edit in (edit_suite, edit_policy, suspend_and_resume):
            edit(world)
            assert world.settle()["phase"] == "AwaitingApproval"

    def test_an_approval_promotes_it(self):
        world = self.held()
        world.ask("approve")
        assert (world.settle()["phase"], world.rows("Patch")[0].actor) == ("Promoted", "ada")

    def test_so_does_an_edit_of_the_rollout_while_it_is_held(self):
        world = self.held()
        edit_concurrency(world)
        assert (world.settle()["phase"], len(world.rows("Retry"))) == ("Promoted", 1)

    def test_but_not_an_edit_that_names_another_candidate(self):
        world = self.held()
        world.release("unclear-2")
        assert world.release("worse-1")["phase"] == "AwaitingApproval"


class TestGoingBack:
    def with_a_failing_release(self, **policy):
        world = promoted("same-1")
        world.release("worse-2")
        world.ask("override", reason="an outage")
        world.settle()
        assert world.release("same-3")["phase"] == "Promoted"
        world.policy = GatePolicySpec(**policy)
        world.settle()
        return world

    def test_a_rollback_skips_a_release_that_is_known_to_fail(self):
        world = self.with_a_failing_release(approval="Always")
        replayed = len(world.replayed)
        world.ask("rollback")
        world.settle()
        assert (world.value, len(world.replayed)) == (pinned("same-1"), replayed)

    def test_naming_such_a_release_has_it_judged(self):
        world = self.with_a_failing_release()
        assert (world.release("worse-2")["phase"], world.value) == ("Rejected", pinned("same-3"))
        world.ask("override", reason="still the best")
        assert (world.settle()["phase"], world.value) == ("Promoted", pinned("worse-2"))

    def test_an_override_that_was_never_measured_is_no_revert(self):
        world = promoted("same-1")
        world.propose("worse-2")
        world.reconcile()
        world.ask("override", reason="an outage")
        world.until("Promoting")
        world.release("same-3")
        assert pinned("worse-2") in world.patches
        assert (world.release("worse-2")["phase"], world.value) == ("Rejected", pinned("same-3"))

    def test_a_revert_is_immediate_while_the_suite_is_the_same(self):
        world = promoted("same-1", "same-2")
        world.policy = GatePolicySpec(approval="Always")
        world.settle()
        replayed = len(world.replayed)
        world.propose("same-1", sha256=digest("same-1"))
        world.until("Promoting")
        assert (world.value, len(world.replayed)) == (pinned("same-1"), replayed)

    @pytest.mark.parametrize(
        ("content", "served"), [("worse-1", "same-1"), ("reckless-1", "same-2")]
    )
    def test_on_another_suite_it_follows_a_security_round(self, content, served):
        world = promoted("same-1", "same-2")
        edit_suite(world)
        world.settle()
        retrain(world, "same-1", content)
        world.release("same-1")
        rounds = [run for run in world.runs.values() if run.kind is RunKind.REVERT]
        assert ([run.models.compare for run in rounds], world.value) == ([False], pinned(served))
        assert rounds[0].asked.checks.security_trials == 300

    def test_undoing_a_failed_patch_waits_for_nothing(self):
        world = promoted("reckless-0", initial="reckless-0")
        world.propose("better-1")
        world.until("Promoting")
        world.missing = "suite"
        world.add_busy_sibling("other")
        world.roll_out(fails=True)
        world.reconcile()
        assert world.patches == [pinned("better-1"), None]


class TestWhatIsServing:
    def test_it_is_compared_with_while_it_is_not_the_baseline(self):
        world = promoted("same-1")
        world.release("worse-2")
        assert (world.run.models.baseline.name, world.run.models.serving.name) == (
            "/adapters/same-0",
            "/adapters/same-1",
        )
        assert world.rows("Decide")[-1].details["models"]["serving"]["uri"] == "/adapters/same-1"

    def test_it_costs_nothing_once_it_is(self):
        world = promoted("better-1")
        world.release("worse-2")
        assert world.run.models.serving is None

    def test_choosing_a_baseline_waives_it(self):
        world = promoted("better-1", weights=False)
        world.ask("pin", data=BaselineFile(baseline={"model": "same-0"}).model_dump_json())
        world.settle()
        world.release("worse-2")
        assert (world.run.models.baseline.name, world.run.models.serving) == ("same-0", None)

    def test_an_implicit_baseline_takes_the_candidates_base_model(self):
        world = World()
        world.propose("better-1", baseModel="hf://acme/base")
        world.reconcile()
        assert world.run.models.baseline.base_model == "hf://acme/base"

    def test_a_container_that_comes_to_differ_is_a_condition_and_holds_the_next_promotion(self):
        world = promoted("same-1")
        world.container["args"][1] = "acme/other"
        assert world.settle()["phase"] == "Promoted"
        assert "acme/other" in world.condition("ServingMismatch")["message"]
        assert [row.reason for row in world.rows("Notice")] == ["ServingMismatch"]
        world.release("better-2")
        assert (state(world), world.value) == (("Error", "ServingMismatch"), pinned("same-1"))
        world.policy = GatePolicySpec(accept_differences=["baseModel"])
        assert (world.settle()["phase"], world.condition("ServingMismatch")) == ("Promoted", None)
