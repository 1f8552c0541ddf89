"""What each release stored, read by this one. releases/write.py made the files."""

import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from goldgate.evaluation.tally import tally_of
from goldgate.manifests.outputs import read_baseline_file
from goldgate.manifests.reading import read_suite
from goldgate.release.runs import suite_digest
from goldgate.store.forms import load_run
from goldgate.store.store import Store
from tests.support import cli
from tests.support.in_process import goldgate, goldgate_json

FOLDER = Path(__file__).with_name("releases")
RELEASES = sorted(file.parent.name for file in FOLDER.glob("*/database.sql.gz"))
FIRST = "b00d096"


@pytest.fixture(scope="module", params=RELEASES)
def kept(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("kept") / "goldgate.db"
    script = gzip.decompress((FOLDER / request.param / "database.sql.gz").read_bytes()).decode()
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)
        ids = [id for [id] in database.execute("SELECT id FROM runs ORDER BY sequence")]
        [[verdicts]] = database.execute("SELECT count(verdict) FROM audit")
    backup = shutil.copy(file, file.with_name("backup.db"))
    store = Store.open(f"sqlite:///{file}")
    return SimpleNamespace(
        release=request.param,
        store=store,
        runs=[store.run(id) for id in ids],
        verdicts=verdicts,
        where=("--database-url", f"sqlite:///{file}"),
        backup=("--database-url", f"sqlite:///{backup}"),
    )


def decided(kept):
    found = [run for run in kept.runs if run.status.decision]
    assert len(found) > 30
    return found


def gist(decision):
    """Not the messages, whose wording may change."""
    findings = [(finding.outcome, finding.reason) for finding in decision.findings]
    return decision.verdict, decision.improved, decision.rounds, findings


@pytest.mark.parametrize("copy", ["where", "backup"], ids=["migrated", "as it was"])
def test_the_audit_table_verifies(kept, copy):
    verified = goldgate_json("audit", "verify", *getattr(kept, copy))
    assert (verified["faults"], verified["decisions"]) == ([], kept.verdicts)


@pytest.mark.slow
def test_it_still_verifies_once_checks_are_added_and_defaults_change(kept, tmp_path):
    edits = {
        "gate/evidence.py": ("    rules: int", "    added: bool = False\n    rules: int"),
        "api/policy.py": ("Field(default=0.005", "Field(default=0.01"),
        "api/suite.py": ("Field(default=1024", "Field(default=2048"),
    }
    later = shutil.copytree(Path(__file__).parents[2] / "operator", tmp_path / "later")
    for name, (old, new) in edits.items():
        text = (later / "goldgate" / name).read_text()
        assert old in text
        (later / "goldgate" / name).write_text(text.replace(old, new))
    path = os.pathsep.join([str(later), os.environ.get("PYTHONPATH", "")])
    verified = cli.goldgate_json(
        "audit", "verify", *kept.where, env=os.environ | {"PYTHONPATH": path}
    )
    assert (verified["faults"], verified["decisions"]) == ([], kept.verdicts)


def test_every_verdict_comes_out_as_it_was_stored(kept):
    def by_run(decision_of):
        return {(run.owner.namespace, run.id): gist(decision_of(run)) for run in decided(kept)}

    recomputed = by_run(lambda run: tally_of(kept.store.evidence, run).decision)
    assert recomputed == by_run(lambda run: run.status.decision)


def test_every_run_is_explained_and_reported(kept, tmp_path):
    for run in decided(kept):
        reason = run.status.decision.findings[0].reason
        explained = goldgate("explain", "--run", run.id, *kept.where)
        assert (explained.returncode, explained.stderr) == (0, ""), run.id
        files = [tmp_path / f"{run.id}.{ending}" for ending in ("md", "xml")]
        if run.owner.namespace == "shop":
            files.append(tmp_path / f"{run.id}.html")
        if run.kind.name == "SCORE":
            files = [tmp_path / f"{run.id}.html"]
        options = [part for file in files for part in ("--file", file)]
        report = goldgate_json("report", "--run", run.id, *options, *kept.where)
        assert report["decision"]["findings"][0]["reason"] == reason


def test_a_target_keeps_its_history_its_pin_and_its_refusals(kept):
    served = goldgate_json("history", "support", "-n", "shop", *kept.where)
    assert [each["model"] for each in served][-1] == "banana"
    assert {"current", "good", "good-too"} <= {each["model"] for each in served}
    history = kept.store.target_state("shop/support/env:ADAPTER").history
    assert history.baseline.model.name == "good"
    refused = {each.model.name: (each.reason, each.vetoed) for each in history.refused}
    assert refused["reckless"] == ("SecurityViolation", True)
    assert refused["same"] == ("Regression", False)


def test_a_finding_from_before_sides_were_stored_gets_its_side(kept):
    with closing(sqlite3.connect(kept.where[1].removeprefix("sqlite:///"))) as database:
        [[text]] = database.execute("SELECT run FROM runs WHERE id = ?", [decided(kept)[0].id])
    old, finding = json.loads(text), {"outcome": "Fail", "reason": "Regression"}
    messages = ("against what is serving, the score changed", "the score changed")
    old["decision"]["findings"] = [finding | {"message": each} for each in messages]
    findings = load_run(json.dumps(old), 1, 1).status.decision.findings
    assert [each.side for each in findings] == ["serving", None]


def test_a_run_that_was_left_open_does_not_go_on_under_the_old_rules(kept):
    [run] = (run for run in kept.runs if run.owner.namespace == "open")
    assert (run.stage, kept.store.open_runs()) == ("Superseded", [])


@pytest.mark.parametrize("release", RELEASES)
def test_a_baseline_file_is_read_and_its_scores_are_still_of_its_suite(release):
    file = read_baseline_file(FOLDER / release / "baseline.json")
    assert file.baseline.name == "current"
    assert file.scores.suite == suite_digest(read_suite(FOLDER / release / "suite.json"))
    assert {id: set(scores) for id, scores in file.scores.cases.items()} == {
        f"order-{n}": {float(n >= 3)} for n in range(8)
    }
