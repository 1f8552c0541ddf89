"""What is serving, what served, and where a rollback goes."""

import pytest

from goldgate.api.rollout import EarlierRelease, SeenRollout
from goldgate.cli.commands.actions import choose
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.controller.trail import events_for
from goldgate.release.change import edit_of
from goldgate.report.status import status_text
from goldgate.targets.serving import short_name
from goldgate_scorers.errors import InputError
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.world import World, digest, pinned, promoted

COMMIT = "3f9c2e1" + "0" * 33


def ask(world, *arguments):
    return goldgate_json(*arguments, "--database-url", str(world.store.database.engine.url))


def shown(world):
    return status_text(SeenRollout.model_validate(world.rollout.to_json()))


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (f"hf://acme/support-lora@{COMMIT}#sha256={'a' * 64}", "hf://acme/support-lora@3f9c2e1"),
        (f"hf://a-long-organisation/support-lora@{COMMIT}/v2", "support-lora@3f9c2e1/v2"),
        ("s3://acme-models-production/adapters/support/2030-01-07/", "adapters/support/2030-01-07"),
        ("https://ada:pw@host/v2?key=1", "https://host/v2"),
        ("x" * 40 + "-v2", "…" + "x" * 28 + "-v2"),
    ],
)
def test_a_short_name_keeps_what_tells_releases_apart(name, short):
    assert short_name(name) == short


def test_the_status_names_what_is_serving_whoever_put_it_there():
    world = World()
    assert world.release("worse-1")["short"] == {
        "candidate": "/adapters/worse-1",
        "serving": "/adapters/same-0",
    }
    world.propose("same-2")
    assert world.until("Promoting")["short"]["serving"] == "/adapters/same-0"
    assert world.settle()["short"]["serving"] == "/adapters/same-2"
    world.set_value("/adapters/theirs")
    world.settle()
    assert "/adapters/theirs (set by someone else)" in shown(world)


def test_the_last_request_has_its_time_and_stays_with_its_candidate():
    world = World()
    world.release("worse-1")
    world.ask("override", reason="an outage")
    world.settle()
    assert "override by ada: an outage (2030-01-07T12:00:00Z)" in shown(world)
    world.release("same-2")
    assert "Last request" not in shown(world)


def test_a_rollback_goes_to_the_release_that_it_names_or_nowhere():
    world = promoted("same-1", "same-2", "same-3")
    earlier = [EarlierRelease.model_validate(each) for each in world.status["earlier"]]
    assert [each.model for each in earlier] == [f"/adapters/same-{n}" for n in (2, 1, 0)]
    chosen = choose(earlier, "/adapters/same-1/")
    assert chosen == choose(earlier, digest("same-1")[:12]) == choose(earlier, pinned("same-1"))
    with pytest.raises(InputError, match="no release to go back to"):
        choose(earlier, "/adapters/same-3")
    world.ask("rollback", data=chosen.id)
    assert (world.settle()["phase"], world.value) == ("RolledBack", pinned("same-1"))
    # As when two people ask at once.
    world.ask("rollback", data=chosen.id)
    assert (world.settle()["lastAction"]["accepted"], world.value) == (False, pinned("same-1"))


@pytest.fixture(scope="module")
def eventful():
    world = promoted("same-1", "same-2")
    world.release("same-1")
    world.propose("same-3")
    world.until("Promoting")
    world.roll_out(fails=True)
    world.settle()
    world.release("worse-4")
    world.ask("override", reason="an outage")
    world.settle()
    world.release("reckless-5")
    world.ask("rollback")
    world.settle()
    world.set_value("/adapters/theirs")
    world.settle()
    return world


def test_history_tells_what_served_when_and_who_let_it_in(eventful):
    releases = ask(eventful, "history", "support")
    assert [(r["model"][10:], r["outcome"], r["by"], r["verdict"]) for r in releases] == [
        ("same-0", "Found", None, None),
        ("same-1", "Promoted", "goldgate", "Pass"),
        ("same-2", "RolledBack", "goldgate", "Pass"),
        ("same-1", "Restored", "goldgate", "Pass"),
        ("same-3", "RolledBack", "goldgate", "Pass"),
        ("same-1", "Restored", "goldgate", "Pass"),
        ("worse-4", "RolledBack", "ada", "Overridden"),
        ("same-1", "Restored", "ada", "Pass"),
        ("theirs", "ChangedByOthers", "someone else", None),
    ]
    assert [each["until"] for each in releases] == [*(each["from"] for each in releases[1:]), None]
    assert releases[1]["run"] == releases[3]["run"] == eventful.rows("Patch")[0].run
    url = str(eventful.store.database.engine.url)
    assert "ChangedByOthers" in goldgate("history", "support", "--database-url", url).stdout
    assert "no run of a rollout" in error_of(
        "history", "support", "-n", "x", "--database-url", url, code=2
    )


def test_history_after_an_older_backup_has_a_gap_and_then_what_serves():
    world = promoted("same-1")
    backup = world.back_up()
    world.release("better-2")
    world.restore(backup)
    world.anchor = None
    world.settle()
    world.release("better-3")
    assert [(each.model, each.outcome) for each in world.periods] == [
        ("/adapters/same-0", "Found"),
        ("/adapters/same-1", "Promoted"),
        (None, "Gap"),
        ("/adapters/better-2", "Recovered"),
        ("/adapters/better-3", "Promoted"),
    ]
    # Nobody knows when same-1 stopped serving.
    assert (world.periods[1].until, world.periods[3].digest) == (None, digest("better-2"))


def test_a_namespace_lists_no_row_of_an_earlier_one_of_its_name():
    world = promoted("same-1")
    world.create_namespace()
    world.release("better-2")

    def patched(*scope):
        rows = ask(world, "audit", "list", "--action", "Patch", *scope)
        return [row["candidate"] for row in rows]

    assert patched("-n", "team") == ["/adapters/better-2"]
    assert patched("-A") == ["/adapters/same-1", "/adapters/better-2"]
    assert {row["tenant"] for row in ask(world, "audit", "export", "-n", "team")} == {
        f"team~{world.namespace_uid}"
    }
    served = [each["model"] for each in ask(world, "history", "support")]
    assert served == ["/adapters/same-0", "/adapters/better-2"]


def test_the_status_counts_the_tries_since_the_last_promotion():
    world = promoted("same-1")
    assert "tries" not in world.status
    assert [world.release(model)["tries"] for model in ("worse-2", "unclear-3")] == [1, 2]
    assert "2 since the last promotion" in shown(world)
    world.propose("better-4")
    assert world.until("Promoting")["tries"] == 3
    assert "tries" not in world.settle()


def test_a_rollback_rows_candidate_is_always_the_model_that_leaves(eventful):
    rows = [
        (r.candidate, r.details["weights"], r.details["arriving"])
        for r in eventful.rows("RollBack")
    ]
    leaving = ("same-2", "same-3", "worse-4")
    assert rows == [(f"/adapters/{n}", digest(n), "/adapters/same-1") for n in leaving]


def test_audit_list_filters_by_candidate_and_time(eventful):
    rows = ask(eventful, "audit", "list", "--candidate", "SAME-3")
    assert [row["action"] for row in rows] == ["Decide", "Patch", "RollBack"]
    assert ask(eventful, "audit", "list", "--candidate", "%") == []
    day = eventful.store.audit_rows().__next__().time[:10]
    assert ask(eventful, "audit", "list", "--until", day)[0]["sequence"] == 1
    assert ask(eventful, "audit", "list", "--until", "1d") == []


def test_a_serving_model_that_fails_its_suite_is_not_said_to_be_rejected():
    world = World(initial="reckless-0")
    world.release("reckless-0")
    world.suite = SuiteInfo("suite-2", 3, 50)
    world.release("worse-1")
    reasons = [events_for(row)[0]["reason"] for row in world.store.audit_rows(action="Decide")]
    assert reasons == ["ServingFailsSuite", "Rejected"]


def test_an_edit_is_put_down_to_the_last_manager_of_the_spec():
    def managed(manager, minute, part, **more):
        return {
            "manager": manager,
            "time": f"2030-01-07T12:0{minute}:00Z",
            "fieldsV1": {part: {}},
            **more,
        }

    fields = [
        managed("argocd-controller", 2, "f:spec"),
        managed("kubectl-edit", 1, "f:spec"),
        managed("goldgate-cli", 3, "f:metadata"),
        managed("hpa", 4, "f:spec", subresource="scale"),
    ]
    metadata = {"managedFields": fields, "annotations": {"goldgate.dev/commit": COMMIT}}
    assert edit_of(metadata) == {"fieldManager": "argocd-controller", "commit": COMMIT}
    assert edit_of({}) == {}
    for doubt in (managed("helm", 2, "f:spec"), managed("kubectl-patch", 5, "f:metadata")):
        assert edit_of({"managedFields": [*fields, doubt]}) == {}
