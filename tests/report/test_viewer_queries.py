"""What the viewer asks of the store, on SQLite and on PostgreSQL."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from goldgate.api.rollout import AdapterRolloutStatus, SeenRollout
from goldgate.api.suite import LoadedSuite
from goldgate.queries.pages import CaseChoice, CasesChoice, case_page, run_page
from goldgate.queries.rollouts import OverviewChoice, PageOfRollout, overview, rollout_page
from goldgate.release.history import Release
from goldgate.release.runs import Note, Owner, RunStatus, Stage
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from tests.report.runs import judged
from tests.support.operator import support_cases, support_model


def released(store, namespace, **models):
    names = {"namespace": namespace, "rollout": "support", "target": f"{namespace}/support/A"}
    pair = support_model(wrong=[0]), support_model(**models)
    return judged(store, support_cases(12), *pair, **names)


@pytest.mark.slow
def test_postgresql_gives_the_same_pages(store, postgres):
    def pages(store):
        run = released(store, "shop", wrong=range(1, 10))
        cases = run_page.answer(store, CasesChoice(run=run.id, show="broke", q="order-3")).cases
        trials = case_page.answer(store, CaseChoice(run=run.id, case="order-3")).example
        [rollout] = overview.answer(store, OverviewChoice()).rollouts
        return [c.id for c in cases], trials.first_difference, rollout.state

    assert pages(Store.open(postgres.new_database())) == pages(store) == (["order-3"], 2, "Fail")


def test_a_team_sees_nothing_of_anothers(store):
    theirs, _ = released(store, "legal"), released(store, "shop")
    ours = store.within("shop")
    assert [each.namespace for each in overview.answer(ours, OverviewChoice()).rollouts] == ["shop"]
    for query, params in (
        (rollout_page, PageOfRollout(rollout="support", namespace="legal")),
        (run_page, CasesChoice(run=theirs.id)),
        (case_page, CaseChoice(run=theirs.id, case="order-0")),
    ):
        with pytest.raises(InputError, match="there is no run"):
            query.answer(ours, params)


def test_a_pass_that_is_kept_from_its_workload_says_why(store):
    released(store, "shop")
    status = AdapterRolloutStatus(
        observed_generation=1,
        phase="Pending",
        reason="ServingMismatch",
        message="the base models differ",
    )
    names = {"name": "support", "namespace": "shop", "generation": 1}
    store.set_status("shop", "support", SeenRollout.of(names, status))
    [rollout] = overview.answer(store, OverviewChoice()).rollouts
    assert (rollout.state, rollout.tone, rollout.why) == ("Pending", "Blocked", status.message)


def test_the_first_page_reads_each_suite_once_and_withholds_its_strings(store, monkeypatch):
    done = released(store, "shop")
    for number in range(20):
        case = {"id": "a", "input": "?", "expected": {"protectedStrings": [f"ZEBRA-{number}-Q"]}}
        suite = store.evidence.save_suite(LoadedSuite(cases=[case], graders=[]))
        note = Note(reason="Regression", message=f"it said ZEBRA-{number}-Q")
        run = replace(
            done,
            id=f"run-{number}",
            revision=0,
            owner=replace(done.owner, namespace="zoo", rollout=f"r{number}"),
            asked=replace(done.asked, suite=suite),
            status=replace(done.status, stage=Stage.REFUSED, note=note),
        )
        store.record(None, run)
    page = overview.answer(store, OverviewChoice(namespace="zoo"))
    assert [each.why.rpartition(": ")[2] for each in page.rollouts] == ["it said [withheld]"] * 20
    monkeypatch.setattr(store.evidence, "cases_as_json", pytest.fail)
    assert overview.answer(store, OverviewChoice(namespace="zoo")) == page


def test_what_serves_is_never_shown_by_the_workloads_own_values(store):
    run = released(store, "shop")
    state = store.target_state(run.owner.target)
    served = Release(values={"env[ADAPTER]": "/v1", "env[SYSTEM]": "You are a secret agent"})
    store.record(None, state=replace(state, history=replace(state.history, served=served)))
    pages = [
        overview.answer(store, OverviewChoice()),
        rollout_page.answer(store, PageOfRollout(rollout="support")),
    ]
    assert "secret agent" not in str(pages)


@pytest.mark.parametrize(
    ("seconds", "is_local", "state"),
    [(5, True, "Running"), (90, True, "Error"), (90, False, "Running")],
)
def test_a_check_that_was_killed_does_not_stay_running(store, seconds, is_local, state):
    done, since = released(store, "shop"), datetime.now(UTC) - timedelta(seconds=seconds)
    status = RunStatus(stage=Stage.RUNNING, since=since, evidence=done.status.evidence)
    owner = Owner() if is_local else done.owner
    store.record(None, replace(done, id="other", revision=0, owner=owner, status=status))
    page = run_page.answer(store, CasesChoice(run="other"))
    assert (page.line.state, len(page.cases)) == (state, 12)
    assert ("killed" in str(page.report)) == (state == "Error")
    assert page.is_followed
    if state == "Error":
        assert page.report.decision.trials == done.status.decision.trials > 0
    else:
        assert "is being" in page.summary
    listed = overview.answer(store, OverviewChoice()).runs
    assert [each.state for each in listed] == [state] * is_local
