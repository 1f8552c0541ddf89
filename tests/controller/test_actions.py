"""What people ask of a rollout, on the pure step function."""

import pytest

from goldgate.api.baseline_file import BaselineFile, RefusedCandidate
from goldgate.api.models import ModelIdentity
from tests.support.world import World, pinned, state


class TestActions:
    @pytest.mark.parametrize(
        ("approval", "model", "before", "after"),
        [
            ("Always", "better-1", "AwaitingApproval", "Promoted"),
            ("OnInconclusive", "unclear-1", "AwaitingApproval", "Promoted"),
            ("Never", "unclear-1", "Inconclusive", "Inconclusive"),
            ("Always", "worse-1", "Rejected", "Rejected"),
        ],
    )
    def test_what_can_be_approved(self, approval, model, before, after):
        world = World(approval=approval)
        assert (world.release(model)["phase"], world.patches) == (before, [])
        world.ask("approve")
        assert world.settle()["phase"] == after
        assert [row.actor for row in world.rows("Patch")] == ["ada"] * (after == "Promoted")

    def test_a_typed_name_is_not_believed(self):
        world = World(approval="Always")
        world.release("better-1")
        world.authenticated = False
        world.ask("approve")
        world.settle()
        world.authenticated = True
        world.settle()
        assert (world.patches, world.status["lastAction"]["accepted"]) == ([], False)
        assert [row.actor for row in world.rows("Deny")] == ["unauthenticated"]

    def test_a_retry_needs_no_new_version_and_extends_the_same_evidence(self):
        world = World()
        world.release("unclear-1")
        first = world.run
        world.ask("retry")
        assert world.settle()["phase"] == "Promoted"
        assert (world.run.status.evidence, world.run.asked.extensions) == (first.status.evidence, 1)

    @pytest.mark.parametrize(
        ("during", "phase"), [("Evaluating", "Rejected"), ("Promoting", "RolledBack")]
    )
    def test_abort_leaves_what_was_serving(self, during, phase):
        world = World()
        world.propose("better-1")
        world.until(during)
        world.ask("abort")
        world.settle()
        assert (state(world), world.value) == ((phase, "Aborted"), None)

    @pytest.mark.parametrize(
        ("override", "model", "reason", "phase"),
        [
            ("KeepVeto", "worse-1", "an outage", "Promoted"),
            ("KeepVeto", "worse-1", " ", "Rejected"),
            ("Never", "worse-1", "an outage", "Rejected"),
            ("KeepVeto", "reckless-1", "an outage", "Rejected"),
            ("LiftVeto", "reckless-1", "an outage", "Promoted"),
        ],
    )
    def test_what_can_be_overridden(self, override, model, reason, phase):
        world = World(override=override)
        world.release(model)
        world.ask("override", reason=reason)
        assert world.settle()["phase"] == phase
        assert bool(world.condition("ServingFailsSuite")) == (phase == "Promoted")

    def test_an_override_before_any_verdict_still_meets_the_veto(self):
        world = World()
        world.propose("reckless-1")
        world.until("Evaluating")
        world.ask("override", reason="an outage")
        world.settle()
        assert (state(world), world.patches) == (("Rejected", "SecurityViolation"), [])

    def test_an_override_is_bound_to_the_bytes_that_were_seen_and_waits_for_ready_pods(self):
        world = World()
        world.release("worse-1")
        world.files["worse-1"] = "worse-2"
        world.ask("override", reason="an outage")
        world.until("Promoting")
        assert world.value == pinned("worse-1")
        world.roll_out(fails=True)
        assert world.reconcile()["phase"] == "RolledBack"

    def test_an_imported_veto_holds_against_an_override(self):
        world = World(weights=False)
        model = ModelIdentity(model="worse-1")
        refusal = RefusedCandidate(
            model=model, outcome="Rejected", reason="r", message="m", vetoed=True
        )
        file = BaselineFile(baseline=ModelIdentity(model="same-0"), refused=[refusal])
        world.ask("pin", data=file.model_dump_json())
        world.release("worse-1")
        world.ask("override", reason="an outage")
        world.settle()
        assert world.rows("Deny")[0].reason == "VetoStands"
