"""A namespace that has the name of an earlier one."""

import pytest

from goldgate.release.audit import chain_faults
from goldgate_scorers.errors import InputError
from tests.support.history import filled_once
from tests.support.world import World, baseline, pinned, promoted, state


def test_it_gets_neither_the_model_nor_the_baseline_nor_the_refusals():
    world = promoted("better-1", "same-2")
    world.ask("rollback")
    world.settle()
    world.create_namespace()
    assert (world.run, world.value) == (None, None)
    world.patches.clear()
    assert (world.settle()["phase"], world.patches) == ("Promoted", [pinned("same-2")])
    assert baseline(world) == "/adapters/same-0"
    assert list(chain_faults(world.store.audit_rows(), None)) == []


def test_the_same_question_gets_evidence_and_a_cache_of_its_own():
    world = promoted("same-1")
    first = world.run
    world.create_namespace()
    world.settle()
    assert world.run.status.evidence != first.status.evidence
    assert (first.owner.scope, world.run.owner.scope) == ("team", f"team~{world.namespace_uid}")
    ours = world.store.within("team")
    assert {row.run for row in ours.audit_rows()} == {None, world.run.id}


def test_what_was_under_way_ends_with_its_namespace():
    changing, running = World(), World()
    for world, phase in ((changing, "Promoting"), (running, "Evaluating")):
        world.propose("better-1")
        world.until(phase)
        world.create_namespace()
        assert (world.store.changing(), world.store.open_run_ids()) == ([], set())


def test_carrying_brings_back_the_last_history_and_never_an_older_one():
    world = promoted("same-1")
    world.create_namespace()
    world.release("better-2")
    world.create_namespace()
    assert [world.carry(), world.carry()] == [True, False]
    world.replayed.clear()
    world.settle()
    assert (state(world)[0], world.value, world.replayed) == ("Promoted", pinned("better-2"), [])


def test_there_must_be_something_to_carry():
    with pytest.raises(InputError, match="no history of an earlier namespace team"):
        World().carry()


@pytest.mark.parametrize(("created", "is_new"), [("2020-01-01T00:00:00Z", False), ("2999", True)])
def test_rows_from_before_uids_are_the_namespaces_own_unless_it_is_younger(
    created, is_new, tmp_path_factory, tmp_path
):
    history = filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")
    store, owner, head = history.store, history.run_of("good").owner, history.store.chain_head()
    assert store.admit(owner.namespace, "uid", created) is is_new
    assert (store.latest_run(owner.namespace, owner.rollout) is None) is is_new
    assert store.chain_head().sequence == head.sequence + is_new
