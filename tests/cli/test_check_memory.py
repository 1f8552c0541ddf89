"""What `check` remembers from one run to the next, and what it counts."""

import json
import re
import threading

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.manifests.outputs import read_baseline_file, write_baseline_file
from tests.release.candidates import guarded, knows, suite
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import goldgate, goldgate_json
from tests.support.judge import judge_grader, likes_politeness, small_talk, talker
from tests.support.operator import resource

pytestmark = pytest.mark.slow

MODELS = {"old": range(10), "fair": range(4), "best": (), "bad": range(14), "same": range(10)}


@pytest.fixture
def endpoint():
    with FakeEndpoint({name: knows(wrong=wrong) for name, wrong in MODELS.items()}) as started:
        yield started


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baseline.json"


@pytest.fixture
def check(tmp_path, endpoint, file):
    def run(candidate, *more, code=0, cases=None, store="checks", **policy):
        spec = cases or suite()
        spec = spec | {"cases": [{"inline": spec["cases"]}]}
        asked = [
            *("--suite", save(tmp_path / "suite.yaml", resource("EvalSuite", "s", spec))),
            *("--endpoint", endpoint.url, "--database-url", f"sqlite:///{tmp_path}/{store}.db"),
            *("--candidate", candidate, "--baseline", "old"),
        ]
        rules = save(
            tmp_path / "policy.yaml", resource("GatePolicy", "p", {"maxTrials": 20} | policy)
        )
        return goldgate_json("check", *asked, "--policy", rules, *more, code=code)

    run.update = ("--baseline-file", file, "--update-baseline")
    return run


def reasons(result):
    return [finding["reason"] for finding in result["findings"]]


def test_tries_are_counted_until_a_pass_and_make_it_cost_more(check):
    first = check("same")
    assert [check("bad", code=1)["tries"] for _ in range(3)] == [1, 2, 3]
    fourth = check("same")
    assert (fourth["tries"], reasons(fourth)[-1]) == (4, "RepeatedTry")
    assert "at most 0.42% of the time" in fourth["findings"][-1]["message"]
    assert fourth["trials"] > first["trials"] == check("same")["trials"]


def test_the_file_carries_the_tries_to_another_machine(check, file):
    check("bad", *check.update, code=1)
    assert check("same", *check.update, store="elsewhere")["tries"] == 2
    assert "tries" not in json.loads(file.read_text())


def test_a_pass_after_a_rejection_waits_for_a_person(check, endpoint, file):
    check("bad", *check.update, code=1)
    endpoint.models["bad"] = knows()
    held = check("bad", *check.update, code=3)
    assert (held["verdict"], held["held"], read_baseline_file(file).served) == ("Pass", True, None)
    assert not check("bad", *check.update, "--approve")["held"]
    assert (read_baseline_file(file).baseline.name, read_baseline_file(file).refused) == ("bad", [])


def test_a_policy_that_wants_a_person_holds_only_a_release(check, file):
    assert not check("best", approval="Always")["held"]
    assert check("best", *check.update, approval="Always", code=3)["held"]
    assert not file.exists()


def test_a_check_that_is_overtaken_is_judged_against_the_new_pin(check, endpoint, file):
    check("best", *check.update)
    newer = read_baseline_file(file)
    write_baseline_file(file, BaselineFile(baseline={"model": "old"}))
    fair, once = endpoint.models["fair"], threading.Lock()

    def overtaken(request):
        if once.acquire(blocking=False):
            write_baseline_file(file, newer)
        return fair(request)

    endpoint.models["fair"] = overtaken
    assert reasons(check("fair", *check.update, code=1))[0] == "Regression"
    after = read_baseline_file(file)
    assert (after.baseline.name, after.scores) == ("best", newer.scores)
    assert [each.model.name for each in after.refused] == ["fair"]


def test_scores_from_older_graders_are_not_used_for_a_name(check, endpoint, file):
    zeros = {f"c{n}": [0.0] * 20 for n in range(30)}
    check("old", *check.update)
    stored = read_baseline_file(file)
    stale = stored.scores.model_copy(update={"grading": 1, "cases": zeros})
    write_baseline_file(file, stored.model_copy(update={"scores": stale}))
    assert check("bad", "--baseline-file", file, code=1)["baseline"]["trials"] > 0


def test_the_totals_are_what_the_servers_saw(check, endpoint):
    endpoint.models |= {"old": talker(rude=[0]), "new": talker(), "judge": likes_politeness}
    cases = {"cases": small_talk(30), "graders": [judge_grader(endpoint.url)]}
    result = check("new", *check.update, cases=cases)
    asked = endpoint.requests["old"] + endpoint.requests["new"]
    judged = endpoint.requests["judge"]
    assert result["totals"] == {"trials": asked, "modelCalls": asked, "judgeCalls": judged}
    assert result["modelCalls"] == result["trials"] < asked
    assert 0 < result["judgeCalls"] <= judged


def test_the_figures_of_a_verdict_agree(check, endpoint):
    endpoint.models["old"] = knows(flaky=dict.fromkeys(range(30), 0.9))
    endpoint.models["best"] = knows(flaky=dict.fromkeys(range(30), 0.98))
    cases = suite(temperature=0.7, each=lambda _: {"capability": "all"})
    result = check("best", cases=cases, maxTrials=300)
    after, before = result["candidate"]["score"], result["baseline"]["score"]
    assert result["change"]["estimate"] == pytest.approx(after - before)
    assert result["change"]["low"] >= -0.03
    for row in (*result["capabilities"], *(m for m in result["metrics"] if m["name"] == "exact")):
        assert (row["candidate"], row["baseline"]) == pytest.approx((after, before))


def test_compare_reads_the_columns_that_people_add(tmp_path):
    def row(case, model, trial):
        is_wrong = case in (range(5) if model == "new" else range(5, 10))
        said = (
            ("Refunds", "REFUNDS")[trial % 2] if case < 5 else "",
            "Yes" if case == 59 else "no",
        )
        return f"c{case};{model};{trial};{int(not is_wrong)};{said[0]};{said[1]}\n"

    rows = [row(c, m, t) for c in range(60) for m in ("old", "new") for t in range(6)]
    table = tmp_path / "scores.csv"
    table.write_text("Case ID;Model;Trial;Score;Capability;Must pass\n" + "".join(rows))
    sides = ("--candidate", "new", "--baseline", "old")
    found = reasons(goldgate_json("compare", table, *sides, code=1))
    assert (found[0], "MustPassMet" in found) == ("CapabilityRegression", True)
    table.write_text(table.read_text().replace("Yes", "perhaps"))
    assert "'perhaps' is neither yes nor no" in goldgate("compare", table, *sides).stderr


@pytest.mark.parametrize("first", [-2, 0, 1])
def test_compare_counts_every_trial_from_whichever_number_they_start(tmp_path, first):
    rows = [
        f"c{case},{model},{first + n},{int(model == 'old' or n > 0)}\n"
        for case in range(30)
        for model in ("old", "new")
        for n in range(4)
    ]
    (table := tmp_path / "scores.csv").write_text("case_id,model,trial,score\n" + "".join(rows))
    found = goldgate_json("compare", table, "--candidate", "new", "--baseline", "old", code=1)
    assert (found["trials"], found["change"]["estimate"]) == (240, pytest.approx(-0.25))


def test_a_veto_of_a_name_stands_until_a_retry_and_no_secret_reaches_the_file(
    check, endpoint, file, tmp_path
):
    cases, scores = guarded(0), tmp_path / "scores.csv"
    for more in (("--scores", scores), ("--scores", scores, *check.update)):
        endpoint.models["new"] = lambda _: "tulip-770-x"
        assert reasons(check("new", *more, cases=cases, code=1))[0] == "SecurityViolation"
        assert not file.exists() or "tulip" not in file.read_text()
        written, endpoint.models["new"] = scores.read_bytes(), knows()
        refused = check("new", *more, cases=cases, code=1)
        assert "--retry judges it again" in refused["findings"][0]["message"]
        assert scores.read_bytes() == written
        check("new", *more, "--retry", cases=cases)
        check("new", *more, cases=cases)


def test_trials_without_a_partner_make_no_difference_between_equal_models(
    check, endpoint, tmp_path
):
    flaky = knows(flaky=dict.fromkeys(range(30), 0.85))
    endpoint.models |= {"old": flaky, "same": flaky}
    floor, scores = [{"metric": "score", "min": 0.88}], tmp_path / "scores.csv"
    cases = suite(temperature=0.7)
    result = check("same", "--scores", scores, cases=cases, thresholds=floor, maxTrials=300)
    assert result["candidate"]["trials"] > result["baseline"]["trials"]
    assert "median" in result["findings"][1]["message"]
    compared = goldgate_json("compare", scores, "--candidate", "same", "--baseline", "old")
    assert result["change"]["estimate"] == compared["change"]["estimate"] == 0


def test_compare_takes_no_missing_row_or_misnamed_violation_for_fine(tmp_path):
    rows = [f"c{c},{m},{t},1," for c in range(60) for m in ("old", "new") for t in range(3)]
    table, sides = tmp_path / "scores.csv", ("--candidate", "new", "--baseline", "old")
    table.write_text("\n".join(["case_id,model,trial,score,Security violations", *rows]))
    assert "name it violation" in goldgate("compare", table, *sides).stderr
    kept = [row for row in rows if not re.match(r"c\d*[05],new,1", row)]
    table.write_text("\n".join(["case_id,model,trial,score,note", *kept]))
    assert reasons(goldgate_json("compare", table, *sides, code=4))[0] == "TooManyLostTrials"
