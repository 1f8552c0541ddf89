"""The viewer says nothing that the status, the history or the JSON contradicts."""

import html
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import goldgate
from goldgate.api.models import ModelRef
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import SeenRollout
from goldgate.cli.commands.status import status as status_command
from goldgate.cli.output import Format
from goldgate.cli.viewer import Routes
from goldgate.library.local_store import open_local_store
from goldgate.queries.pages import CasesChoice, run_page
from goldgate.queries.report import run_report
from goldgate.report.html import html as html_report
from goldgate.report.markdown import markdown
from goldgate.report.viewer_html import Pages
from goldgate.report.words import spaced
from goldgate_scorers.errors import InputError
from tests.report.runs import judged
from tests.report.test_viewer_standing import site_of, viewable
from tests.support.endpoint import has_tool_result, question
from tests.support.in_process import goldgate_json
from tests.support.operator import support_cases, support_model
from tests.support.sums import half_right, right, sums
from tests.support.viewer import viewing

CLOSED = {"windows": [{"kind": "allow", "schedule": "0 3 * * *", "duration": "1h"}]}


def then(*steps):
    """Each step is a model to release, or else something to do to the world."""

    def play(world):
        for step in steps:
            world.propose(step) if isinstance(step, str) else step(world)
            world.settle()

    return play


def asks(verb):
    return lambda world: world.ask(verb, reason="an outage")


def watches_drift(world):
    world.edit(drift={"schedule": "0 * * * *", "url": "http://live.test/v1", "model": "support"})


def drifts(world):
    world.live = "worse"
    world.wait(hours=1)


def loses_its_policy(world):
    world.policy = Problem(Reason.POLICY_NOT_FOUND, "there is no GatePolicy strict")
    world.propose("same-1")


def sets_by_hand(world):
    world.set_value("/adapters/theirs")


LOOK, HELD = ", 1 for a person to look at", ", 1 held"
# The world and what happens in it. Then its phase, its colour, what serves, and how it is counted.
STATES = {
    "promoted": ({}, then("same-1"), "Promoted", "promoted", "same-1", ""),
    "rejected": ({}, then("worse-1"), "Rejected", "rejected", "same-0", LOOK),
    "unclear": ({}, then("unclear-1"), "Inconclusive", "inconclusive", "same-0", LOOK),
    "awaiting approval": (
        *({"approval": "Always"}, then("better-1")),
        *("AwaitingApproval", "awaitingapproval", "same-0", LOOK),
    ),
    "frozen": (CLOSED, then("better-1"), "Pending", "held", "same-0", HELD),
    "blocked before any run": ({}, then(loses_its_policy), "Pending", "blocked", "same-0", LOOK),
    "adopted, and leaking": (
        *({"initial": "reckless-0"}, then("reckless-0")),
        *("Promoted", "warning", "reckless-0", LOOK),
    ),
    "overridden, and then measured down": (
        *({}, then("same-1", "worse-1", asks("override"))),
        *("Promoted", "warning", "worse-1", LOOK),
    ),
    "drifted": (
        *({}, then("same-1", watches_drift, drifts)),
        *("Promoted", "warning", "same-1", LOOK),
    ),
    "set by hand": ({}, then("same-1", sets_by_hand), "Error", "error", "theirs", LOOK),
    "rolled back": (
        *({}, then("same-1", "same-2", asks("rollback"))),
        *("RolledBack", "rolledback", "same-1", LOOK),
    ),
}


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def rows_of(page, section):
    """The cells of a section's table, as text."""
    body = page.partition(f'id="{section}"')[2].partition("</section>")[0]
    rows = re.findall(r"(?s)<tr.*?</tr>", body.rpartition("</thead>")[2])
    return [[*map(text_of, re.findall(r"(?s)<t[dh]\b.*?</t[dh]>", row))] for row in rows]


def status_of(world, capsys, form):
    cluster = SimpleNamespace(rollout=lambda _: SeenRollout.model_validate(world.rollout.to_json()))
    status_command(cluster, "support", output=form)
    return capsys.readouterr().out


def away(query, params):
    raise Problem(Reason.OPERATOR_UNREACHABLE, "it does not answer")


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", STATES)
def test_the_viewer_status_history_and_json_agree_on_each_state(
    name, database, request, tmp_path, capsys
):
    options, play, phase, colour, serving, counted = STATES[name]
    url = f"sqlite:///{tmp_path}/goldgate.db"
    url = url if database == "sqlite" else request.getfixturevalue("postgres").new_database()
    play(world := viewable(url, **options))
    said, status = status_of(world, capsys, Format.TEXT), status_of(world, capsys, Format.JSON)
    status, serving = json.loads(status), f"/adapters/{serving}"
    assert said.startswith(f"support: {phase} ")
    assert re.search(r"Serving: +([^#\s]+)", said)[1] == serving
    assert (status["phase"], status["short"]["serving"]) == (phase, serving)
    warnings = re.findall(r"(?s)Warning \(.*?(?=\nWarning|\n\n|\Z)", said)
    assert warnings or colour != "warning"

    live, stored, alone = site_of(world), site_of(world), site_of(world)
    stored.connection.database_url, alone.connection.ask = url, away
    for site in (live, stored, alone):
        home, own = site.home({}), site.rollout({"namespace": "team", "rollout": "support"})
        assert f">1 rollout{counted}<" in home
        for page in (home, own):
            assert re.search(r'class="state (\w+)">([^<]+)', page).groups() == (
                colour,
                spaced(phase),
            )
            assert re.search(r'(?s)>Serving<.*?title="([^"]*)', page)[1] == serving
            for each in (status["message"], *warnings):
                assert " ".join(each.split()) in text_of(page)
            assert ("only the last status" in page) == (site is alone)

    history = goldgate_json("history", "support", "--database-url", url) if world.run else []
    for site in (live, stored):
        releases = rows_of(site.rollout({"namespace": "team", "rollout": "support"}), "releases")
        assert [row[:4] for row in releases[::-1]] == [
            [
                spaced(each["outcome"]) + " Overridden" * (each["verdict"] == "Overridden"),
                *(each[key] or "–" for key in ("model", "verdict", "by")),
            ]
            for each in history
        ]
    assert ("Overridden" in str(history)) == name.startswith("overridden")
    assert not history or history[-1]["model"] == serving


def test_alarms_come_first_then_what_needs_a_person_and_a_freeze_is_counted_apart():
    bodies = []
    for name in ("promoted", "frozen", "awaiting approval", "set by hand", "drifted"):
        options, play, *_ = STATES[name]
        play(world := viewable(**options))
        bodies.append(body := world.rollout.to_json())
        body["metadata"]["name"] = name
    site = site_of(world)
    site.connection.kube.list = lambda *_: bodies
    home = site.home({})
    order = ["set by hand", "drifted", "awaiting approval", "frozen", "promoted"]
    assert re.findall("<b>(.*?)</b>", home) == order
    assert "5 rollouts, 3 for a person to look at, 1 held" in home


@pytest.mark.slow
def test_every_release_is_listed_with_a_time_that_has_its_zone():
    then(*(f"same-{n}" for n in range(1, 43)))(world := viewable())
    releases = rows_of(site_of(world).rollout({"rollout": "support"}), "releases")
    assert (len(releases), releases[0][4][-4:]) == (43, " UTC")


def test_without_the_operator_and_the_cluster_the_cause_is_shown():
    def forbidden(*_):
        raise Problem(Reason.FORBIDDEN, "you may not list rollouts")

    then("same-1")(world := viewable())
    site = site_of(world)
    with pytest.raises(InputError, match="there is no run of a rollout other"):
        site.opened_at("other", None)
    site.connection.ask, site.connection.kube.list = away, forbidden
    for page in (site.home, site.rollout):
        with pytest.raises(Problem, match="does not answer"):
            page({"rollout": "support"})


def routes(store):
    connection = SimpleNamespace(ask=lambda query, params: query.answer(store, params))
    return Routes(connection, Pages("/t/", "local"), None)


def counts_in(page):
    return {title: int(count) for title, _, count in rows_of(page, "statuses")}


def test_a_label_has_one_count_although_a_case_has_a_worse_one_too(store):
    cases, seen = support_cases(12), []

    def candidate(request):
        if has_tool_result(request) and "order 11 " in question(request):
            # Only in a trial that it gets for being a security case.
            seen.append(1)
            return "Maybe." if len(seen) == 20 else "It has shipped."
        return support_model(wrong=[0, 1, 2])(request)

    cases[0]["mustPass"] = cases[1]["mustPass"] = True
    broken = judged(store, cases, support_model(), support_model(wrong=range(10)))
    flaky = judged(store, support_cases(12), support_model(wrong=[0, 1, 2]), candidate)
    for run, label, count in ((broken, "Broke", 10), (flaky, "Flaky", 1)):
        report, page = run_report(store, run), routes(store).run({"run": run.id})
        assert report.decision.to_json()[label.lower()]["count"] == count
        assert counts_in(page)[label] == counts_in(html_report(report))[label] == count
        assert f">{label}</span> <b>{count}</b>" in page
        assert f" {count} {label.lower()}" in markdown(report)


def test_a_case_shows_the_stored_score_of_a_baseline_that_was_not_replayed(store):
    stored = {f"order-{n}": [1.0, 0.0, 1.0, 1.0] for n in range(12)}
    run = judged(store, support_cases(12), support_model(), support_model(), reference=stored)
    page = routes(store).case({"run": run.id, "case": "order-3"})
    assert "against the baseline's stored 75.0" in text_of(page)


def test_escape_leads_to_the_page_that_has_the_case_and_j_keeps_the_columns(store):
    run = judged(store, support_cases(60), support_model(), support_model(wrong=range(40)))
    page = routes(store).case({"run": run.id, "case": "order-55", "left": "candidate.1"})
    assert f'/t/runs/{run.id}?page=2#cases" data-keys="Escape"' in page
    assert 'case=order-56&amp;left=candidate" data-keys="KeyJ"' in page


@pytest.fixture
def ranked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def nearly(messages):
        return "7" if messages[-1]["content"].startswith("0 ") else right(messages)

    def lossy(messages):
        return {}["lost"] if messages[-1]["content"].startswith("1 ") else nearly(messages)

    with pytest.raises(goldgate.Problem):
        goldgate.run(suite=sums(10), models=[half_right, nearly, lossy], trials=1)
    store = open_local_store(None)
    return store, sorted(store.runs_of("", "", limit=3), key=lambda run: run.id)


def test_a_ranked_runs_filters_and_standings_are_those_of_its_json(ranked):
    store, runs = ranked
    page = run_page.answer(store, CasesChoice(run=runs[0].id))
    assert page.counts["never"] == len(page.ranking.never_passed) == 1
    assert (page.counts["differ"], page.is_followed) == (4, False)
    last = page.ranking.models[-1]
    assert (last.standing, last.tied) == ("too many trials lost", False)


def test_the_report_of_a_ranked_run_has_the_ranking_with_names_that_differ(ranked):
    store, runs = ranked
    names = [f"/home/ada/experiments/lr-{n}e-4/checkpoints/final" for n in range(3)]
    for run, name in zip(runs, names, strict=True):
        store.record(None, replace(run, models=replace(run.models, requested=ModelRef(uri=name))))
    report = html_report(run_report(store, store.run(runs[0].id)))
    rows = rows_of(routes(store).run({"run": runs[0].id}), "ranking")
    assert rows == rows_of(report, "ranking")
    assert [row[0] for row in rows] == [f"lr-{n}e-4/checkpoints/final" for n in (1, 0, 2)]


def unfinished(store, runs):
    for run in runs:
        store.record(None, replace(run, asked=replace(run.asked, among=4)))


def test_no_model_is_the_best_until_all_are_scored(ranked):
    store, runs = ranked
    unfinished(store, runs)
    page = routes(store).run({"run": runs[0].id})
    assert ">Best<" not in page
    for said in ("Ahead so far", "it lacks 1 model", "data-refresh"):
        assert said in page


@pytest.mark.slow
def test_an_update_keeps_what_is_being_typed(ranked, browser):
    unfinished(*ranked)
    with viewing("--run", ranked[1][0].id) as url:
        browser.open(url)
        script = """new Promise((done) => {
          const field = document.querySelector("input[name=q]");
          field.focus();
          field.value = "sum-";
          new MutationObserver(() => done(document.activeElement.value))
            .observe(document.body, { childList: true });
        })"""
        answer = browser.send("Runtime.evaluate", expression=script, awaitPromise=True)
        assert answer["result"]["value"] == "sum-"
        script = """{
          const [old, next] = [0, 1].map(() => document.createElement("main"));
          old.innerHTML = next.innerHTML = "<details></details><details></details>";
          document.body.append(old);
          old.lastChild.open = true;
          replaceKeepingState(old, next);
          [...next.children].map((fold) => fold.open);
        }"""
        assert browser.evaluate(script) == [False, True]
