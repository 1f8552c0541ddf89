import json
from xml.etree.ElementTree import parse

import pytest

from goldgate.cli.report_files import report_outputs
from goldgate.manifests.outputs import check_outputs
from goldgate_scorers.errors import InputError
from tests.report.runs import judged
from tests.support.endpoint import FakeEndpoint
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import support_cases, support_model, support_suite


@pytest.fixture
def endpoint():
    with FakeEndpoint({"old": support_model(), "new": support_model(wrong=range(30))}) as endpoint:
        yield endpoint


@pytest.fixture
def database(tmp_path):
    return ["--database-url", f"sqlite:///{tmp_path}/goldgate.db"]


@pytest.fixture
def check(tmp_path, endpoint, database):
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps(support_suite()))
    return ["check", "--suite", suite, "--endpoint", endpoint.url, "--baseline", "old", *database]


def test_check_writes_each_format_and_report_writes_the_same_later(tmp_path, check, database):
    reports = ["--report=r.html", "--report=r.MD", "--report=r.xml"]
    checked = goldgate_json(*check, "--candidate", "new", *reports, code=1, cwd=tmp_path)
    assert "Fail: The candidate is worse" in (tmp_path / "r.MD").read_text()
    assert int(parse(tmp_path / "r.xml").getroot().get("failures")) > 0

    result = goldgate("report", "--run", checked["run"], *database, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "goldgate-report.html").read_text() == (tmp_path / "r.html").read_text()


def test_a_rollout_is_reported_by_its_latest_run(tmp_path, store, database):
    models = support_model(), support_model(wrong=range(4))
    runs = [
        judged(store, support_cases(4), *models, namespace="shop", rollout="support")
        for _ in range(2)
    ]
    data = goldgate_json("report", "support", *database, cwd=tmp_path)
    assert (data["run"]["id"], data["decision"]["verdict"]) == (runs[1].id, "Fail")
    assert not list(tmp_path.glob("*.html"))


def test_an_error_before_any_trial_is_an_error_in_junit(tmp_path, check):
    goldgate_json(*check, "--candidate", "unknown", "--report=r.xml", code=4, cwd=tmp_path)
    assert "unknown" in parse(tmp_path / "r.xml").find(".//error").get("message")


def test_an_unwritable_report_is_refused_before_any_model_is_called(tmp_path, check, endpoint):
    result = goldgate(*check, "--candidate", "new", "--report", tmp_path / "missing" / "r.html")
    assert (result.returncode, endpoint.requests) == (2, {})
    assert "cannot be written" in result.stderr


@pytest.mark.parametrize(
    ("name", "cause"), [("r.pdf", "ends in .html"), ("folder.html", "Is a directory")]
)
def test_checking_paths_names_the_cause_and_changes_nothing(tmp_path, name, cause):
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "old.md").write_text("<!-- goldgate-report -->kept")
    with pytest.raises(InputError, match=cause):
        check_outputs(report_outputs([tmp_path / "new.xml", tmp_path / "old.md", tmp_path / name]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.html", "old.md"]
    assert (tmp_path / "old.md").read_text() == "<!-- goldgate-report -->kept"
