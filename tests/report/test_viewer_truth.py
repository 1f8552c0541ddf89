"""The viewer says nothing that the status, the history or the JSON contradicts."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import goldgate
from goldgate.api.rollout import SeenRollout
from goldgate.cli.viewer import Routes
from goldgate.library.local_store import open_local_store
from goldgate.queries.pages import CasesChoice, run_page
from goldgate.report.status import status_warnings
from goldgate.report.viewer import RolloutLine
from goldgate.report.viewer_html import Pages
from tests.report.browser import chromium
from tests.report.test_viewer_standing import site_of, viewable
from tests.support.sums import half_right, right, sums
from tests.support.viewer import viewing

CLOSED = {"windows": [{"kind": "allow", "schedule": "0 3 * * *", "duration": "1h"}]}
ALARM = {"type": "Drifted", "status": "True", "reason": "Drifted", "message": "95 points down"}


@pytest.mark.parametrize(
    ("policy", "candidate", "conditions", "colour", "counted"),
    [
        ({}, "same-1", [], "promoted", ""),
        ({}, "same-1", [ALARM], "warning", ", 1 for a person to look at"),
        ({}, "worse-1", [], "rejected", ", 1 for a person to look at"),
        ({"approval": "Always"}, "better-1", [], "awaitingapproval", ", 1 for a person to look at"),
        (CLOSED, "better-1", [], "held", ", 1 held"),
    ],
)
def test_each_state_reads_as_its_status(policy, candidate, conditions, colour, counted):
    world = viewable(**policy)
    world.release(candidate)
    body = world.rollout.to_json()
    body["status"]["conditions"] += [body["status"]["conditions"][0] | c for c in conditions]
    site, status = site_of(world), SeenRollout.model_validate(body).status
    site.connection.kube.list = lambda *_: [body]
    home = site.home({})
    assert f">1 rollout{counted}<" in home
    for page in (home, site.rollout({"namespace": "team", "rollout": "support"})):
        tone, word = re.search(r'class="state (\w+)">([^<]+)', page).groups()
        assert (tone, word.replace(" ", "").lower()) == (colour, status.phase.lower())
        assert [each for each in status_warnings(status) if each not in page] == []


def test_a_freeze_needs_no_person():
    line = RolloutLine(namespace="n", rollout="r", state="Pending", tone="Held", why="")
    assert not line.needs_a_person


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


def unfinished(store, runs):
    for run in runs:
        store.record(None, replace(run, asked=replace(run.asked, among=4)))


def test_no_model_is_the_best_until_all_are_scored(ranked):
    store, runs = ranked
    unfinished(store, runs)
    connection = SimpleNamespace(ask=lambda query, params: query.answer(store, params))
    page = Routes(connection, Pages("/t/", "local"), None).run({"run": runs[0].id})
    assert ">Best<" not in page
    for said in ("Ahead so far", "it lacks 1 model", "data-refresh"):
        assert said in page


def test_an_update_keeps_what_is_being_typed(ranked, tmp_path):
    unfinished(*ranked)
    with viewing("--run", ranked[1][0].id) as url, chromium(tmp_path / "profile") as browser:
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
