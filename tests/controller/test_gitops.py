"""Argo CD's health checks and actions, and kstatus, on the statuses of the real decisions."""

import pytest

from goldgate.api.rollout import Action, Phase
from goldgate.controller.decide.observed import Verification
from goldgate.gate.decision import Verdict
from tests.support import world as worlds
from tests.support.gitops import LuaError, as_seen, health, offered, run_action, run_lua
from tests.support.world import World, promoted, state

PROGRESSING = ("Progressing", "InProgress")
SUSPENDED = ("Suspended", "InProgress")
HEALTHY = ("Healthy", "Current")
DEGRADED = ("Degraded", "Failed")


def rollout(world):
    metadata = world.metadata | {"resourceVersion": str(next(world.uids))}
    return {"kind": "AdapterRollout", "metadata": metadata, "status": world.status}


def released(model, **policy):
    world = World(**policy)
    world.release(model)
    return world


def reaching(phase, spec=None, runs_ahead=0, **circumstances):
    world = World()
    vars(world).update(circumstances)
    world.fill_the_queue(runs_ahead)
    world.edit(**spec or {})
    world.propose("better-1")
    world.until(phase)
    return world


def verifying():
    world = reaching("Promoting", {"verify": {"service": "support", "model": "support"}})
    world.verification = Verification()
    world.roll_out()
    world.reconcile()
    return world


def paused():
    world = reaching("Evaluating")
    world.deployment["spec"]["paused"] = True
    world.until("Promoting")
    return world


def rolled_back():
    world = reaching("Promoting")
    world.roll_out(fails=True)
    world.settle()
    return world


def erring(attempts):
    world = reaching("Evaluating")
    for _ in range(attempts):
        world.wait(hours=1)
        world.reconcile()
        world.jobs.clear()
        world.reconcile()
    return world


def then(world, change):
    change(world)
    world.reconcile()
    return world


def suspended_while_serving():
    return then(promoted("better-1"), lambda world: world.edit(suspend=True))


def measuring():
    return then(promoted("better-1"), lambda w: setattr(w, "suite", worlds.SuiteInfo("2", 3, 50)))


def changed_by_others():
    return then(promoted("better-1"), lambda world: world.set_value("by-hand"))


def waiting(reason):
    return reaching("Pending", missing="suite", why_missing=reason)


# How to get there, its phase and reason, what the two tools see, and Argo CD's menu.
SITUATIONS = [
    (lambda: waiting("SuiteLoading"), "Pending SuiteLoading", PROGRESSING, []),
    (lambda: waiting("InvalidCases"), "Pending InvalidCases", PROGRESSING, []),
    (lambda: reaching("Pending", runs_ahead=9), "Pending Queued", PROGRESSING, []),
    (lambda: reaching("Pending", {"suspend": True}), "Pending Suspended", SUSPENDED, []),
    (lambda: reaching("Evaluating"), "Evaluating Starting", PROGRESSING, ["abort"]),
    (
        lambda: released("better-1", approval="Always"),
        *("AwaitingApproval AwaitingApproval", SUSPENDED, ["abort"]),
    ),
    (lambda: reaching("Promoting"), "Promoting RollingOut", PROGRESSING, ["abort"]),
    (paused, "Promoting WorkloadPaused", SUSPENDED, ["abort"]),
    (verifying, "Verifying Verifying", PROGRESSING, ["abort"]),
    (lambda: released("better-1"), "Promoted Promoted", HEALTHY, []),
    (measuring, "Promoted Measuring", HEALTHY, []),
    (suspended_while_serving, "Promoted Suspended", ("Suspended", "Current"), []),
    (lambda: released("better-1", mode="DryRun"), "Passed DryRun", HEALTHY, []),
    (lambda: released("worse-1", mode="DryRun"), "Rejected Regression", DEGRADED, []),
    (lambda: released("reckless-1"), "Rejected SecurityViolation", DEGRADED, []),
    (lambda: released("unclear-1"), "Inconclusive TrialsExhausted", DEGRADED, ["retry"]),
    (lambda: erring(1), "Error JobFailed", PROGRESSING, ["retry"]),
    (lambda: erring(12), "Error JobFailed", DEGRADED, ["retry"]),
    (changed_by_others, "Error ChangedByOthers", DEGRADED, []),
    (rolled_back, "RolledBack RolloutFailed", DEGRADED, []),
]


def test_every_phase_is_among_the_situations():
    assert {situation[1].split()[0] for situation in SITUATIONS} == set(Phase)


@pytest.mark.parametrize(
    ("reach", "named", "seen", "menu"), SITUATIONS, ids=[each[1] for each in SITUATIONS]
)
def test_health_and_menu(reach, named, seen, menu):
    world = reach()
    assert " ".join(state(world)) == named
    assert (as_seen(rollout(world)), offered(rollout(world))) == (seen, menu)
    assert world.status["message"] in health(rollout(world))["message"]

    for name in {"abort", "retry"} - set(menu):
        with pytest.raises(LuaError, match=r"nothing is under way|use goldgate retry"):
            run_action(name, rollout(world))

    world.propose("better-2")
    assert (as_seen(rollout(world)), offered(rollout(world))) == (PROGRESSING, [])


@pytest.mark.parametrize(
    ("reach", "name"), [(reach, name) for reach, _, _, menu in SITUATIONS for name in menu]
)
def test_an_offered_action_is_accepted_and_changes_only_its_annotations(reach, name):
    world = reach()
    before = rollout(world)
    left_over = Action("pin", data="{}").annotations()
    before["metadata"]["annotations"] = {"note": "شكرا"} | {k: v for k, v in left_over.items() if v}
    after = run_action(name, before)
    annotations = after["metadata"].pop("annotations")
    del before["metadata"]["annotations"]
    assert (after, annotations["note"]) == (before, "شكرا")

    world.action = Action.read(annotations)
    answer = world.reconcile()["lastAction"]
    assert (answer["action"], answer["accepted"], world.action.data) == (name, True, "")


def test_a_pass_that_waits_for_labels_is_suspended(monkeypatch):
    monkeypatch.setitem(worlds.FINDINGS, "unlabelled", (Verdict.INCONCLUSIVE, "TooFewLabels"))
    finding = worlds.Finding(outcome=Verdict.INCONCLUSIVE, reason="TooFewLabels", message="0 of 50")
    monkeypatch.setattr("goldgate.controller.decide.outcome.judge_findings", lambda *_: [finding])
    world = released("unlabelled-1")
    assert (state(world), as_seen(rollout(world))) == (("Inconclusive", "TooFewLabels"), SUSPENDED)


def test_warnings_about_what_is_serving_are_shown_and_fail_no_sync():
    failing = World(initial="reckless-0")
    failing.release("reckless-0")
    drifted = World(weights=False)
    drifted.edit(drift={"schedule": "0 3 * * 1"})
    drifted.release("better-1")
    assert health(rollout(drifted))["message"] == "better-1 is serving"
    drifted.live = "worse"
    drifted.wait(days=7)
    drifted.settle()
    for world, warning in ((failing, "ServingFailsSuite: reckless"), (drifted, "Drifted: worse")):
        assert as_seen(rollout(world)) == HEALTHY
        assert health(rollout(world))["message"].endswith(f"is serving; {warning}")


@pytest.mark.parametrize("call", ["string.len('a')", "('a'):len()", "math.abs(1)", "io.type(1)"])
def test_the_scripts_are_run_without_the_libraries_that_argo_cd_leaves_out(call):
    with pytest.raises(LuaError, match="attempt to index"):
        run_lua(f"return {call}", {})
