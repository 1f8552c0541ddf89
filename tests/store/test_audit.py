"""`audit verify` against someone who can write to the database."""

import zlib

import pytest
from sqlalchemy import select, update

from goldgate.api.reasons import Reason
from goldgate.queries.audit import Clearances
from goldgate.release.audit import AuditAction, AuditEntry, AuditRow
from goldgate.store.schema import texts, timelines
from goldgate.store.store import Store
from tests.support.history import filled_once
from tests.support.in_process import goldgate, goldgate_json

WORSE = "(SELECT run FROM audit WHERE sequence = 3)"


@pytest.fixture
def history(tmp_path_factory, tmp_path):
    return filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")


def verify(history, *arguments, code):
    return goldgate_json("audit", "verify", "--database-url", history.url, *arguments, code=code)


def edit_run(path, value):
    return f"UPDATE runs SET run = json_set(run, '{path}', {value}) WHERE id = {WORSE}"


def test_an_untouched_table_has_every_verdict_borne_out(history):
    head = history.store.chain_head()
    assert [row.verdict for row in history.store.audit_rows()] == [
        *("Error", "Fail", "Fail", "Pass", None)
    ]
    assert verify(history, "--anchor", f"5:{head.hash}", code=0) == {
        "ok": True,
        "rows": 5,
        "decisions": 4,
        "head": f"5:{head.hash}",
        "anchored": True,
        "faults": [],
    }


def test_a_timeline_is_charged_for_and_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr("goldgate.release.history.PERIODS_KEPT", 5)
    store = Store.open(f"sqlite:///{tmp_path}/goldgate.db")
    sizes, charges = [], []
    for n in range(100, 120):
        values = {"before": {"ADAPTER": f"v{n - 1}"}, "after": {"ADAPTER": f"v{n}"}}
        about = {"namespace": "prod", "name": "support", "message": "", "candidate": f"v{n}"}
        held = store.tenants.held("prod")
        store.record(AuditEntry(action="Patch", reason=Reason.PASSED, details=values, **about))
        sizes.append(len(store.database.scalar(select(timelines.c.document))))
        charges.append(store.tenants.held("prod") - held)

    assert [p.model for p in store.periods("prod", "support")] == [f"v{n}" for n in range(115, 120)]
    assert len(set(sizes[10:])) == 1
    # The audit rows are of one size, so the rest of a charge is what the timeline grew by.
    assert charges[2] - charges[8] == sizes[2] - sizes[1] > 0


def test_expired_trajectories_are_no_fault(history):
    history.store.retention.expire(days=-1)
    assert verify(history, code=0)["decisions"] == 4


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("UPDATE audit SET actor = 'nobody' WHERE sequence = 2", "row 2 was edited"),
        ("UPDATE audit SET action = 'Oops' WHERE sequence = 2", "row 2 was edited"),
        ("UPDATE audit SET details = '{' WHERE sequence = 2", "row 2 was edited"),
        ("UPDATE audit SET details = '{}' WHERE sequence = 2", "row 2 was edited"),
        ("UPDATE audit SET verdict = 'Pass' WHERE sequence = 3", "comes out as Fail"),
        ("UPDATE audit SET verdict = 'Pass' WHERE sequence = 1", "comes out as Error"),
        ("DELETE FROM audit WHERE sequence = 1", "rows 1 to 1 were removed"),
        ("DELETE FROM audit WHERE sequence = 4", "row 5 patches prod/support/ADAPTER with no"),
        (f"DELETE FROM runs WHERE id = {WORSE}", "is gone"),
        ("DELETE FROM suites", "missing or cannot be read"),
        ("DELETE FROM rounds", "missing or cannot be read"),
        ("UPDATE trials SET trial = 'x' WHERE position = 0", "missing or cannot be read"),
        ("DELETE FROM trials WHERE position = 9 AND number = 1", "has other trials"),
        ("UPDATE trials SET trial = json_set(trial, '$.score', 1.0)", "has other trials"),
        ("UPDATE trials SET trial = json_remove(trial, '$.violation')", "has other trials"),
        ("DELETE FROM texts WHERE permanent", "missing or cannot be read"),
        ("UPDATE texts SET data = x'00' WHERE permanent", "missing or cannot be read"),
        (edit_run("$.run.asked.policy.regression", 0.9), "has another policy"),
        (edit_run("$.run.models.candidate.model", "'good'"), "has other models"),
        (
            edit_run("$.run.status.decision.verdict", "'Pass'"),
            "is stored as Pass, and the row says Fail",
        ),
        (
            "UPDATE audit SET details = replace(details, '\"Regression\"', '\"Other\"')",
            "other findings",
        ),
    ],
)
def test_tampering_is_found(history, script, fault):
    history.sql(script)
    faults = verify(history, code=1)["faults"]
    assert any(fault in each for each in faults), faults


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [(b"has shipped", b"is lost", "another suite"), (b"order-status", b"x", "has other trials")],
)
def test_an_edit_of_a_suites_stored_text_is_found(history, old, new, fault):
    with history.store.database.writing() as connection:
        for digest, data in connection.execute(select(texts.c.digest, texts.c.data)).all():
            edited = zlib.compress(zlib.decompress(data).replace(old, new))
            connection.execute(update(texts).filter_by(digest=digest).values(data=edited))
    faults = verify(history, code=1)["faults"]
    assert any(fault in each for each in faults), faults


def test_truncation_shows_only_against_an_anchor_and_verify_says_so(history):
    anchor = verify(history, code=0)["head"]
    history.sql("DELETE FROM audit WHERE sequence > 3")
    unanchored = goldgate("audit", "verify", "--database-url", history.url)
    assert unanchored.returncode == 0
    assert "Truncation was not checked" in unanchored.stderr
    [fault] = verify(history, "--anchor", anchor, code=1)["faults"]
    assert fault.startswith("the table ends at row 3")


def test_a_well_chained_patch_of_a_failed_candidate_is_found(history):
    run = history.run_of("worse")
    history.note(AuditAction.PATCH, "Passed", run)
    assert verify(history, code=1)["faults"] == [
        f"row 6 patches prod/support/ADAPTER with no Pass for run {run.id}"
    ]


def test_a_table_of_many_pages_is_checked_to_its_end(history, monkeypatch):
    monkeypatch.setattr("goldgate.store.browsing.PAGE", 2)
    monkeypatch.setattr("goldgate.cli.commands.audit.PAGE", 2)
    monkeypatch.setattr("goldgate.queries.audit._SECONDS_PER_ANSWER", 0)
    result = verify(history, code=0)
    assert (result["rows"], result["decisions"]) == (5, 4)


def row(action, word="", run="a-1", **details):
    return AuditRow(
        action=action,
        reason=word,
        verdict=word if action == "Decide" else None,
        run=run,
        details=details,
        **dict.fromkeys(("message", "namespace", "name", "time", "previous_hash", "hash"), ""),
        sequence=1,
    )


PASS, FAIL, HELD = (row("Decide", verdict) for verdict in ("Pass", "Fail", "Inconclusive"))
PATCH = row("Patch", "Passed", after="new")


@pytest.mark.parametrize(
    ("rows", "faults"),
    [
        ([PASS, PATCH], 0),
        ([PATCH, PASS], 1),
        ([HELD, PATCH], 1),
        ([row("Decide", "Pass", "b-1"), PATCH], 1),
        ([row("Decide", "Pass", weights="other bytes"), PATCH], 1),
        ([FAIL, PASS, PATCH], 1),
        ([HELD, row("Approve"), row("Patch", "Approved")], 0),
        ([PASS, row("Patch", "Approved")], 1),
        ([FAIL, row("Approve"), row("Patch", "Approved")], 1),
        ([HELD, row("Approve", run="a-2"), row("Patch", "Approved")], 1),
        ([row("Override"), FAIL, row("Patch", "Overridden")], 0),
        ([row("Override"), row("Decide", "Fail", "a-2"), row("Patch", "Overridden", "a-2")], 0),
        ([row("Override"), row("Patch", "Overridden")], 1),
        ([PASS, row("Patch", "Overridden")], 1),
        ([PASS, PATCH, row("Patch", "WorkloadRecreated", None, after="new")], 0),
        ([PASS, PATCH, row("Patch", "WorkloadRecreated", None, after="other")], 1),
    ],
)
def test_a_patch_needs_the_pass_approval_or_override_that_it_names(rows, faults):
    clearances = Clearances()
    for each in rows:
        clearances.take(each)
    assert len(clearances.faults) == faults
