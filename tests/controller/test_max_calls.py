"""What the operator makes of a run whose calls are spent, and of an edit of maxCalls."""

import pytest

from goldgate.api.reasons import Reason
from goldgate.evaluation.bill import allow_calls
from goldgate.release.runs import Note, Tally
from goldgate.store.database import Conflict
from tests.support.world import World, state

SPENT = "Inconclusive", "CallsExhausted"


def until_trials(world):
    world.reconcile()
    world.work()
    world.reconcile()
    assert world.run.status.evidence
    return world.run


def spend_all(world):
    run = until_trials(world)
    allowed = sum(iter(lambda: allow_calls(world.store, run), 0))
    world.tallies[run.id] = Tally(None, "evidence")
    world.save(run.as_delivered(world.now, Note(reason=Reason.CALLS_EXHAUSTED, message="")))
    world.reconcile()
    return allowed


def limit(world, most):
    world.policy = world.policy.model_copy(update={"max_calls": most})


@pytest.mark.parametrize("model", ["better-1", "same-0"], ids=["a candidate", "what is serving"])
def test_raising_the_limit_goes_on_with_the_same_trials_and_the_same_count(model):
    world = World(max_calls=500, approval="OnInconclusive")
    world.propose(model)
    assert (spend_all(world), state(world)) == (500, SPENT)
    first = world.run
    for verb in ("approve", "retry"):
        world.ask(verb)
        assert not world.reconcile()["lastAction"]["accepted"]
    limit(world, 400)
    assert world.settle()["run"] == first.id
    limit(world, 700)
    assert (spend_all(world), state(world), world.patches) == (200, SPENT, [])
    limit(world, None)
    assert world.settle()["phase"] == "Promoted"
    assert world.run.status.evidence == first.status.evidence


def test_a_limit_holds_from_when_it_is_set():
    world = World()
    world.propose("better-1")
    first = until_trials(world)
    limit(world, 30)
    assert (spend_all(world), world.run.status.evidence) == (30, first.status.evidence)


def test_an_override_has_calls_of_its_own_and_needs_its_security_round():
    world = World(max_calls=50)
    world.propose("better-1")
    spend_all(world)
    world.ask("override", reason="an outage")
    assert (spend_all(world), state(world), world.patches) == (50, SPENT, [])
    limit(world, 500)
    assert world.settle()["phase"] == "Promoted"
    assert world.store.run(world.periods[-1].run).override.by == "ada"


def test_two_leaders_cannot_allow_the_same_calls():
    world = World(max_calls=50)
    world.propose("better-1")
    run = until_trials(world)
    allow_calls(world.store, run)
    with pytest.raises(Conflict):
        world.store.spend_calls(run.id, 0, 1)
