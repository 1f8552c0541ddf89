"""The set of seeds on which each release is judged."""

from dataclasses import replace

from goldgate.api.models import ModelIdentity
from goldgate.release.history import Release, ReleaseHistory, choose_draws
from tests.support.world import World, promoted


def draws(world, model):
    world.release(model)
    return world.run.models.draws


def test_two_sets_take_turns_so_that_what_serves_is_drawn_afresh():
    world = World()
    first, second, third, fourth = (draws(world, f"same-{n}") for n in range(1, 5))
    assert first == third != second == fourth


def test_a_rejection_takes_no_turn():
    world = promoted("same-1")
    assert draws(world, "worse-1") == draws(world, "same-2") != draws(world, "same-3")


def test_what_serves_is_measured_again_on_the_trials_that_it_has():
    world = promoted("same-1", "same-2")
    won = world.run
    world.policy = world.policy.model_copy(update={"regression": 0.04})
    world.settle()
    assert (world.run.kind, world.run.models.draws) == ("Measure", won.models.draws)


def test_a_release_of_unknown_luck_meets_neither_set():
    pin, served, new = (ModelIdentity(model=name) for name in ("v1", "v2", "v3"))
    release = Release(values={}, model=served)
    first = choose_draws(ReleaseHistory(), new, pin)
    second = choose_draws(ReleaseHistory(served=replace(release, draws=first)), new, pin)
    assert choose_draws(ReleaseHistory(served=release), new, pin) not in (first, second)
