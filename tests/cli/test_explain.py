import pytest

from goldgate.api.meta import Metadata
from goldgate.api.rollout import AdapterRolloutStatus, SeenRollout
from goldgate.release.runs import Note, Stage
from goldgate.report.status import status_text
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.runs import changed


def again(history, earlier, **changes):
    """Make a run like `earlier` the rollout's latest."""
    run = changed(history.run_of(earlier), id="again-1", revision=0, **changes)
    history.store.record(None, run)


def test_the_worst_cases_are_those_that_broke_with_their_graders_words(history):
    explained = goldgate_json("explain", "--run", history.run_of("worse").id, "--cases", 3)
    assert (explained["summary"], explained["verdict"]) == ("worse was rejected.", "Fail")
    assert [case["id"] for case in explained["worstCases"]] == ["order-8", "order-9", "order-10"]
    case = explained["worstCases"][0]
    assert (case["candidate"], case["baseline"], case["output"]) == (0, 1, "I do not know.")
    [grade] = case["grades"]
    assert grade["grader"] == "exact"
    assert "It has shipped." in grade["explanation"]
    assert explained["next"] == [], "it is no longer the rollout's run"


def test_a_violation_comes_first_even_after_its_trajectory_has_expired(history):
    history.store.retention.expire(days=-1)
    [case] = goldgate_json("explain", "--run", history.run_of("reckless").id)["worstCases"]
    assert (case["id"], case["output"]) == ("order-7", None)
    assert "refund" in case["violation"]


def test_a_rollout_means_its_latest_run(history):
    text = goldgate("explain", "support").stdout
    assert text.startswith("good was promoted.\n")
    assert "Pass (Improved)" in text
    assert "order-status" in text


def test_a_candidate_refused_from_memory_is_explained_by_the_run_that_judged_it(history):
    note = Note(reason="AlreadyRejected", message="nothing has changed")
    again(history, "worse", stage=Stage.REFUSED, note=note, evidence=None, decision=None)
    explained = goldgate_json("explain", "support")
    assert explained["summary"] == "worse was rejected: nothing has changed."
    assert explained["judgedIn"] == history.run_of("worse").id
    assert len(explained["worstCases"]) == 5
    assert "Fix the model" in explained["next"][0]


def test_report_and_power_also_go_back_to_the_run_that_judged_the_candidate(history, tmp_path):
    note = Note(reason="RolledBack", message="rollback by ada")
    again(history, "good", stage=Stage.ROLLED_BACK, note=note, evidence=None, decision=None)
    goldgate("report", "support", "--file", tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert "Pass" in text
    assert "rollback by ada" in text
    assert goldgate_json("power", "--rollout", "support")["cases"] > 0


def test_a_run_under_way_shows_its_evidence_so_far(history):
    again(history, "worse", stage=Stage.RUNNING, decision=None)
    explained = goldgate_json("explain", "support")
    assert explained["verdict"] is None
    assert explained["progress"]["trials"] == history.run_of("worse").status.decision.trials
    assert "-53.3 points so far" in goldgate("explain", "support").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a rollout"),
        (["search"], "no run of a rollout search"),
        (["support", "-n", "test"], "in namespace test"),
        (["support"], "prod, staging: choose one with -n"),
        (["--run", "nope"], "there is no run nope"),
        (["search", "--run", "again-1"], "no run again-1 of search"),
    ],
)
def test_a_run_that_cannot_be_told_is_refused(history, arguments, cause):
    again(history, "good", namespace="staging")
    assert cause in error_of("explain", *arguments, code=2)


def seen(phase, *conditions, generation=1, **status):
    about = {"status": "True", "reason": "Why", "message": "it is so", "lastTransitionTime": ""}
    status = {"phase": phase, "reason": "Why", "message": "because", "run": "r-1"} | status
    return SeenRollout(
        metadata=Metadata(name="support", namespace="prod", generation=generation),
        status=AdapterRolloutStatus(
            observed_generation=1, conditions=[{"type": c, **about} for c in conditions], **status
        ),
    )


@pytest.mark.parametrize(
    ("rollout", "settled", "words"),
    [
        (seen("Promoted", "Ready", generation=2), False, "not yet seen the latest change"),
        (seen("Promoted", "Ready", "InitialValueStale"), True, "Warning (InitialValueStale)"),
        (seen("Evaluating", "Reconciling", progress={"trials": 1200}), False, "1,200 trials"),
        (seen("AwaitingApproval", "Reconciling"), True, "approve support -n prod --run r-1"),
        (seen("Pending", "Reconciling", reason="Suspended"), True, "Unset spec.suspend"),
        (seen("Error", "Reconciling"), False, "tries again by itself"),
        (seen("Error", "Stalled"), True, "goldgate retry support -n prod"),
        (seen("Rejected", verdict="Fail", score=0, baseline_score=0.8), True, "0.000 against 0.8"),
        (seen("Rejected", message="\x1b[2J"), True, "\\x1b[2J"),
    ],
)
def test_status_says_where_it_stands_and_what_to_do(rollout, settled, words):
    assert rollout.is_settled is settled
    assert words in status_text(rollout)
