import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldgate.release.holds import Entrant, Queue


def queue(text):
    """A run's letter is its namespace, and a capital has a job."""
    return Queue([Entrant(id, id[0].lower(), id[0].isupper()) for id in text.split()])


@pytest.mark.parametrize(
    ("runs", "slots", "places"),
    [
        ("A1 A2 A3 C4 a5 a6 b1", 4, {"b1": 1, "a5": 2, "a6": 3}),
        ("A1 A2 A3 a4 a5 b1", 4, {"b1": 0, "a4": 1, "a5": 2}),
        ("A1 A2 A3 a4", 4, {"a4": 1}),
        ("a1 a2 a3 b1 b2 c1", 4, {"a1": 0, "b1": 0, "c1": 0, "a2": 0, "b2": 1, "a3": 2}),
        ("A1 A2 A3 A4 A5 a6 b1 b2", 4, {"b1": 0, "b2": 1, "a6": 2}),
        ("a1 a2 b1", 1, {"a1": 0, "b1": 1, "a2": 2}),
    ],
)
def test_namespaces_take_turns_and_none_holds_every_slot(runs, slots, places):
    assert {id: queue(runs).place(id, slots) for id in places} == places


def test_a_namespace_that_has_a_profile_to_itself_has_every_slot():
    alone = queue("A1 A2 A3 a4 a5")
    assert [alone.place(id, 4, is_shared=False) for id in ("a4", "a5")] == [0, 1]


def test_an_urgent_run_skips_the_queue_unless_its_team_is_over_the_limit_already():
    assert queue("B1 B2 A1 A2 b3 a3").place("a3", 2, is_urgent=True) == 0
    assert queue("A1 A2 A3 a4").place("a4", 2, is_urgent=True) == 1


@settings(derandomize=True)
@given(st.lists(st.sampled_from("abcABC"), max_size=12), st.integers(1, 5))
def test_no_more_start_than_there_are_free_slots(letters, slots):
    ids = [f"{letter}{n}" for n, letter in enumerate(letters)]
    waiting = [id for id in ids if id.islower()]
    starting = [id for id in waiting if queue(" ".join(ids)).place(id, slots) == 0]
    # What a team runs beyond its share was urgent, and takes no slot.
    taken = sum(min(letters.count(team), max(slots - 1, 1)) for team in "ABC")
    assert len(starting) <= max(slots - taken, 0)
    assert starting or not waiting or len(waiting) < len(ids)
