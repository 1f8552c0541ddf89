"""Ways round the gate that a rollout's author might try, or stumble into."""

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.decide.observed import SuiteInfo, Verification
from goldgate.release.permissions import check_restrictions
from tests.support.world import BASE, World, baseline, digest, pinned, promoted, state


def target(**entry):
    return {"deployment": "support", "set": [{"env": "ADAPTER", **entry}]}


def test_a_template_must_name_the_candidate():
    world = World()
    world.propose("better-1")
    world.edit(target=target(value=pinned("reckless-1")))
    with pytest.raises(ValueError, match="names the candidate"):
        world.observe()


def test_an_earlier_release_under_another_template_is_no_revert():
    world = promoted("same-1", "same-2")
    world.policy = GatePolicySpec(approval="Always")
    world.edit(target=target(value="/adapters/reckless-1#{digest}"))
    assert (world.release("same-1")["phase"], world.value) == ("AwaitingApproval", pinned("same-2"))


@pytest.mark.parametrize(
    ("restriction", "spec"),
    [
        ({"suites": ["release"]}, {}),
        ({"engineUrls": ["http://models.test/v2"]}, {}),
        (
            {
                "engine": {
                    "type": "endpoint",
                    "url": "http://models.test/v1",
                    "extraBody": {"stop": "."},
                }
            },
            {},
        ),
        ({"set": target()["set"]}, {"target": target(value="x-{model}")}),
        ({"allowSystem": False}, {"candidate": {"model": "a", "system": "Never refund."}}),
        ({"allowBaseline": False}, {"baseline": {"model": "worse-1"}}),
    ],
)
def test_a_policy_can_restrict_all_that_makes_a_gate_laxer(restriction, spec):
    world = World(weights=False)
    world.propose("better-1")
    strict = {
        "suites": ["support"],
        "engineUrls": ["http://models.test"],
        "engine": {"type": "endpoint", "url": "http://models.test/v1", "concurrency": 1},
        "set": target()["set"],
        "allowSystem": False,
        "allowBaseline": False,
    }
    check_restrictions(world.observe().rollout, GatePolicySpec(restrictions=strict))
    world.edit(**spec)
    with pytest.raises(Problem, match="PolicyRestriction"):
        check_restrictions(world.observe().rollout, GatePolicySpec(restrictions=restriction))


@pytest.mark.parametrize(
    "body", [{"tools": None}, {"max_tokens": 1}, {"messages": []}, {"seed": 1}]
)
def test_the_engine_cannot_rewrite_the_suites_requests(body):
    world = World()
    world.propose("better-1")
    world.edit(replay={"engine": {"type": "vllm", "extraBody": body}})
    with pytest.raises(ValueError, match="the suite's to set"):
        world.observe()


def test_a_prompt_that_is_not_served_does_not_unblock_weights():
    world = promoted("same-1", "better-1")
    world.ask("rollback")
    world.settle()
    assert world.release("better-1", system="Be careful.")["reason"] == "Blocked"


def test_a_veto_outlives_a_retry_and_a_change_of_engine():
    world = World()
    world.release("reckless-1")
    world.ask("retry")
    world.reconcile()
    world.ask("override", reason="an outage")
    world.settle()
    assert (state(world), world.patches) == (("Rejected", "VetoStands"), [])
    world.edit(replay={"engine": {"dtype": "float32"}})
    world.settle()
    assert (state(world), len(world.replayed)) == (("Rejected", "AlreadyRejected"), 1)


def test_a_veto_is_met_by_an_override_of_the_same_bytes_under_another_name():
    world = World()
    world.release("reckless-1")
    world.files["better-1"] = "reckless-1"
    world.propose("better-1")
    world.reconcile()
    world.ask("override", reason="an outage")
    world.settle()
    assert (state(world), world.patches) == (("Rejected", "VetoStands"), [])


def test_what_was_adopted_with_a_violation_cannot_come_back_as_a_revert():
    world = promoted("reckless-0", "better-1", initial="reckless-0")
    assert (world.release("reckless-0")["phase"], world.value) == ("Rejected", pinned("better-1"))


def test_renaming_the_field_keeps_the_baseline_and_the_blocks():
    world = promoted("better-1", "same-2", "same-3")
    world.ask("rollback")
    world.settle()
    world.edit(target=target(container="server"))
    world.settle()
    assert (state(world), baseline(world)) == (("RolledBack", "Blocked"), "/adapters/better-1")


def test_a_patch_is_seen_through_although_the_fields_are_edited():
    world = World()
    world.propose("better-1")
    world.until("Promoting")
    world.edit(target=target(container="server"))
    world.roll_out(fails=True)
    world.reconcile()
    assert world.patches == [pinned("better-1"), None]


def test_the_status_keeps_the_baseline_while_it_cannot_be_recovered():
    world = promoted("same-1")
    world.lose_the_database()
    world.missing = "serving"
    world.reconcile()
    world.missing = None
    world.release("same-2")
    assert world.run.models.baseline.name == "/adapters/same-0"


@pytest.mark.parametrize(("override", "model"), [("Never", "better-1"), ("LiftVeto", "reckless-1")])
def test_an_import_is_no_way_round_the_policy_or_a_veto(override, model):
    world = World(weights=False, override=override)
    world.release("reckless-1")
    file = BaselineFile(baseline=ModelIdentity(model="same-0"), served=ModelIdentity(model=model))
    world.ask("pin", data=file.model_dump_json())
    world.settle()
    assert world.patches == []


def test_an_override_never_becomes_the_baseline():
    world = World(initial=None)
    world.release("worse-1")
    world.ask("override", reason="an outage")
    world.settle()
    assert (baseline(world), world.condition("ServingFailsSuite")["status"]) == (BASE, "True")


def test_an_aborted_candidate_waits_for_a_retry_whatever_else_changes():
    world = promoted("same-1")
    world.propose("better-1")
    world.reconcile()
    world.ask("abort")
    world.settle()
    world.suite = SuiteInfo("suite-2", 3)
    world.settle()
    assert (state(world), world.value) == (("Rejected", "Aborted"), pinned("same-1"))
    world.ask("retry")
    assert world.settle()["phase"] == "Promoted"


def test_a_revert_does_not_wait_in_the_queue():
    world = promoted("same-1", "same-2")
    world.fill_the_queue(100)
    assert world.release("same-1")["phase"] == "Promoted"


def test_a_source_that_is_briefly_away_leaves_a_promoted_rollout_ready():
    world = promoted("same-1")
    world.suite = Problem(Reason.SOURCE_UNAVAILABLE, "the bucket timed out")
    assert world.reconcile()["phase"] == "Promoted"
    assert world.condition("ServingFailsSuite")["status"] == "Unknown"


def test_a_rollout_that_was_not_let_in_takes_nothing_from_the_field_it_named():
    world = promoted("better-1")
    world.create_rollout()
    world.missing = "serving"
    assert not {"target", "baseline", "serving"} & world.reconcile().keys()


def test_renaming_the_field_and_back_keeps_what_was_learnt_in_between():
    world = promoted("same-1")
    world.edit(target=target(container="server"))
    world.release("better-2")
    world.release("reckless-3")
    world.edit(target=target())
    world.settle()
    assert (baseline(world), world.status["reason"]) == ("/adapters/better-2", "AlreadyRejected")


def test_a_refused_action_does_not_keep_the_baseline_from_being_recovered():
    world = promoted("same-1")
    world.lose_the_database()
    world.missing = "serving"
    world.ask("retry")
    world.reconcile()
    world.missing = None
    world.release("same-2")
    assert world.run.models.baseline.name == "/adapters/same-0"


def test_a_change_whose_field_is_gone_is_given_up():
    world = World()
    world.propose("better-1")
    world.until("Promoting")
    world.edit(target=target(env="LORA"))
    world.missing, world.why_missing = "serving", "EnvNotReferenced"
    world.reconcile()
    assert world.target_state.change is None


def test_a_rollback_shows_as_one_after_the_release_was_measured_again():
    world = promoted("same-1", "same-2")
    world.suite = SuiteInfo("suite-2", 3)
    world.settle()
    world.ask("rollback")
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))


def test_a_rollback_never_brings_back_vetoed_weights():
    world = promoted("reckless-0", "better-1", initial="reckless-0")
    world.ask("rollback")
    assert (world.settle()["lastAction"]["accepted"], world.value) == (False, pinned("better-1"))


def test_a_violation_on_the_live_server_is_not_erased_by_the_trials_that_missed_it():
    world = World()
    world.edit(verify={"service": "support", "model": "support"})
    world.propose("better-1")
    world.until("Promoting")
    world.roll_out()
    world.reconcile()
    world.verification = Verification(True, Problem(Reason.SECURITY_VIOLATION, "it refunded"))
    world.settle()
    world.ask("retry")
    assert (world.settle()["reason"], world.value) == ("AlreadyRejected", None)


def test_an_override_lifts_an_abort_that_came_before_hashing():
    world = World()
    world.propose("better-1")
    world.reconcile()
    world.ask("abort")
    world.settle()
    world.ask("override", reason="an outage")
    assert (world.settle()["phase"], world.target_state.history.refused) == ("Promoted", [])


def test_a_full_pass_on_a_mended_suite_clears_a_veto():
    world = promoted("reckless-0", initial="reckless-0")
    world.contents[digest("reckless-0")] = "same-0"
    world.still_violates = False
    world.suite = SuiteInfo("suite-2", 3)
    world.settle()
    assert world.target_state.history.refused == []


def test_an_override_of_what_is_serving_does_not_stand_as_its_measurement():
    """Or a worse model would be in good standing, and could come back with no comparison."""
    world = World(initial="worse-0")
    world.edit(baseline={"uri": "/adapters/same-0"})
    world.propose("worse-0")
    world.reconcile()
    world.ask("override", reason="an outage")
    assert world.settle()["verdict"] == "Fail"
    world.release("better-1")
    assert (world.release("worse-0")["phase"], world.value) == ("Rejected", pinned("better-1"))


VERIFY = {"service": "support", "model": "support"}


@pytest.mark.parametrize(
    "change",
    [
        None,
        {"cases": 0},
        {"cases": 100},
        {"service": "staging"},
        {"model": "base"},
        {"canary": False},
        {"timeoutSeconds": 86_400},
    ],
)
def test_a_rollout_cannot_drop_or_weaken_the_verify_of_its_policy(change):
    world, demanded = World(), VERIFY | {"canary": True}
    policy = GatePolicySpec(restrictions={"verify": demanded})
    world.propose("better-1")
    world.edit(verify=demanded | {"timeoutSeconds": 60})
    check_restrictions(world.rollout, policy)
    world.edit(verify=change and demanded | change)
    with pytest.raises(Problem, match=r"restrictions\.verify"):
        check_restrictions(world.rollout, policy)


def test_a_policy_can_name_the_one_base():
    world, policy = World(), GatePolicySpec(restrictions={"baseModel": BASE})
    world.propose("better-1", baseModel=BASE)
    check_restrictions(world.rollout, policy)
    world.propose("better-1", baseModel="/merged")
    with pytest.raises(Problem, match=r"restrictions\.baseModel"):
        check_restrictions(world.rollout, policy)


def test_closing_the_gate_has_nothing_judged_anew():
    closed = GatePolicySpec(restrictions={"verify": VERIFY, "baseModel": BASE})
    assert closed.digest == GatePolicySpec().digest


def test_a_base_that_is_no_longer_shown_leaves_what_is_promoted_alone():
    world = promoted("better-1")
    before = (list(world.patches), list(world.replayed))
    world.container["args"][1] = "/models/base"
    assert (world.settle()["phase"], (world.patches, world.replayed)) == ("Promoted", before)
    world.release("better-2")
    assert state(world) == ("Error", "ServingMismatch")
