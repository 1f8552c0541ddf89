"""A system prompt reaches the Deployment, and neither status nor audit rows."""

import json

from goldgate.api.models import prompt_digest, without_prompts
from goldgate.api.target import TargetEntry
from tests.support.world import World, baseline, state

FIRST, SECOND = "The discount code is PLUM-$41.", "The discount code is FIG-77."


def with_two_prompts():
    world = World(restrictions={"allowSystem": True})
    assert world.release("better-1", system=FIRST)["phase"] == "Promoted"
    assert world.release("same-2", system=SECOND)["phase"] == "Promoted"
    return world


def test_status_and_rows_have_the_digest_of_a_prompt():
    world = with_two_prompts()
    said = json.dumps([world.status, *(row.to_json() for row in world.store.audit_rows())])
    assert "discount" not in said
    assert world.status["serving"]["system"] == prompt_digest(SECOND)
    decided = list(world.store.audit_rows(action="Decide"))[-1]
    assert decided.details["models"]["baseline"]["system"] == prompt_digest(FIRST)


def test_a_value_is_shown_only_if_no_entry_writes_a_prompt_there():
    entries = [TargetEntry(env="ADAPTER"), TargetEntry(env="PROMPT", value="{system}")]
    values = {"env:ADAPTER": "a", "env:PROMPT": FIRST, "env:FORMER": SECOND, "env:UNSET": None}
    hidden = {"env:PROMPT": prompt_digest(FIRST), "env:FORMER": prompt_digest(SECOND)}
    assert without_prompts(values, entries) == values | hidden


def test_a_lost_baseline_gets_its_prompt_back_from_the_spec():
    world = World(restrictions={"allowSystem": True})
    world.release("better-1", system=FIRST)
    world.lose_the_database()
    assert world.settle()["phase"] == "Promoted"
    assert world.target_state.history.baseline.model.system == FIRST


def test_a_lost_baseline_whose_prompt_is_gone_does_not_slide_to_what_serves():
    world = with_two_prompts()
    world.lose_the_database()
    for _ in range(2):
        world.settle()
        assert state(world) == ("Pending", "BaselineLost")
    world.edit(baseline={"uri": world.name("better-1"), "system": FIRST})
    assert world.settle()["phase"] == "Promoted"
    assert baseline(world) == world.name("better-1")
