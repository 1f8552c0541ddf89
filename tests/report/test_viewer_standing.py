"""The viewer's first pages, with the statuses that the operator's own decisions give."""

from dataclasses import replace
from types import SimpleNamespace

from goldgate.api.reasons import Problem, Reason
from goldgate.api.suite import LoadedSuite
from goldgate.cli.viewer import Routes
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.rollouts import OverviewChoice, overview
from goldgate.report.viewer_html import Pages
from goldgate.store.store import Store
from tests.support.world import World


def viewable(database_url=None, **policy):
    """Pages need the run's suite, to withhold its protected strings."""
    case = {"id": "a", "input": "?", "expected": {"protectedStrings": ["ZEBRA-7-Q"]}}
    world, suite = World(**policy), LoadedSuite(cases=[case], graders=[])
    if database_url:
        world.store = Store.open(database_url)
        world.store.admit(world.namespace, world.namespace_uid, "")
    world.suite = replace(world.suite, digest=world.store.evidence.save_suite(suite))
    return world


def site_of(world, *, is_deleted=False):
    rollouts = [] if is_deleted else [world.rollout.to_json()]
    connection = SimpleNamespace(
        database_url=None,
        ask=lambda query, params: query.answer(world.store, params),
        kube=SimpleNamespace(list=lambda *_: rollouts),
        call=lambda answer: answer,
    )
    return Routes(connection, Pages("/t/", "cluster"), "team")


def test_a_pass_that_a_window_holds_says_until_when():
    world = viewable(windows=[{"kind": "allow", "schedule": "0 3 * * *", "duration": "1h"}])
    assert world.release("better-1")["reason"] == "WindowClosed"
    page = site_of(world).home({})
    for said in ('class="state held"', "windows are closed until 2030-", "/adapters/same-0"):
        assert said in page


def test_a_rollout_that_never_had_a_run_is_there_with_its_cause_as_text():
    world = viewable()
    world.policy = Problem(Reason.POLICY_NOT_FOUND, "there is no GatePolicy <b>strict</b>")
    world.release("same-1")
    page = site_of(world).home({})
    assert 'class="state blocked"' in page
    assert "no GatePolicy &lt;b&gt;strict" in page
    site = site_of(world)
    assert site.opened_at("support", None) == "/t/rollouts/team/support"
    assert "/t/rollouts/team/support" in page
    for database_url in (None, "sqlite://"):
        site.connection.database_url = database_url
        assert "no GatePolicy &lt;b&gt;strict" in site.rollout({"rollout": "support"})


def test_what_someone_else_put_in_is_what_is_shown_as_serving():
    world = viewable()
    assert world.release("same-1")["phase"] == "Promoted"
    world.set_value("/adapters/theirs")
    world.settle()
    assert (
        "/adapters/theirs" in site_of(world).home({}).partition("Serving")[2].partition("</div>")[0]
    )


def read_from_the_store(world):
    explained = explanation.answer(world.store, ExplainChoice(rollout="support", cases=0))
    [line] = overview.answer(world.store, OverviewChoice()).rollouts
    assert world.status["message"] == line.why
    assert world.status["message"] in explained.status
    return world.status["phase"], explained.phase, line.state


def test_the_store_alone_agrees_with_the_status_on_a_closed_window():
    world = viewable(windows=[{"kind": "allow", "schedule": "0 3 * * *", "duration": "1h"}])
    world.release("better-1")
    assert read_from_the_store(world) == ("Pending",) * 3


def test_the_store_alone_agrees_with_the_status_on_an_edit_by_hand():
    world = viewable()
    world.release("same-1")
    world.set_value("/adapters/theirs")
    world.settle()
    assert read_from_the_store(world) == ("Error",) * 3


def test_a_status_that_cannot_be_read_is_stored_afresh():
    world = viewable()
    world.release("same-1")
    with world.store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE statuses SET document = 'damaged'")
    assert (world.store.status("team", "support"), world.store.statuses()) == (None, [])
    world.settle()
    assert read_from_the_store(world) == ("Promoted",) * 3


def test_a_deleted_rollout_leaves_the_first_page():
    world = viewable()
    assert world.release("same-1")["phase"] == "Promoted"
    assert "/t/rollouts/team/" in site_of(world).home({})
    assert "/t/rollouts/team/" not in site_of(world, is_deleted=True).home({})
