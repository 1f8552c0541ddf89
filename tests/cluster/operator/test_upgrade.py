"""What earlier releases stored, opened by this one. They run from Git's history."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from goldgate.api.crds import definitions
from goldgate.store.store import Store, copy_migrated
from local.cluster import running_cluster
from tests.support.cli import goldgate_json
from tests.support.cluster import wait_for
from tests.support.files import save
from tests.support.operator import (
    Operator,
    Team,
    assert_audit_holds,
    condition,
    resource,
    support_cases,
    support_suite,
)

FIRST = "b00d096"
RELEASES = [FIRST, "5a3b80d"]
CHECKOUT = Path(__file__).parents[3]
SUITE = support_suite(agent={"sampling": {}})


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(commit := request.param, numbered=False)
    command = ["git", "-C", CHECKOUT, "archive", commit, "operator", "scorers", "crds"]
    archive = subprocess.run(command, capture_output=True, check=False)
    assert archive.returncode == 0, f"this needs {commit}: run `git fetch --unshallow`"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def running(release):
    return {"PYTHONPATH": os.pathsep.join(str(release / part) for part in ("operator", "scorers"))}


def test_a_cluster_and_its_database_carry_on(release, endpoint, postgres, ray_head, tmp_path):
    crds = [yaml.safe_load(file.read_text()) for file in (release / "crds").glob("*.yaml")]
    with running_cluster(tmp_path / "cluster", [c for c in crds if "spec" in c]) as cluster:
        database = {"database_url": postgres.new_database()}
        old = Operator(tmp_path / "old", "default", cluster.kubeconfig, **database)
        old.environment |= running(release)
        new = Operator(tmp_path / "new", "default", cluster.kubeconfig, ray_head, **database)
        try:
            team = Team(cluster, "default", old.start(), endpoint)
            _release_with_the_old_operator(team)
            # Only the release's own model of a policy lacks the field.
            assert "maxBrokenCases" not in team.get("GatePolicy", "production")["spec"]
            old.stop(signal.SIGTERM)
            # As with a backup: it can be read, and is left as it was.
            revision = old.store.database.revision
            assert_audit_holds(team)
            assert old.store.database.revision == revision
            for definition in definitions():
                cluster.apply(definition)
            team.operator = new
            _upgrade(team, release.name)
            _carry_on(team)
        finally:
            for operator in (old, new):
                operator.stop()
                operator.stop_jobs()
                print(operator.log.read_text() if operator.log.exists() else "")


POLICY = {"policyRef": {"name": "production"}}


def _release_with_the_old_operator(team):
    team.set_up()
    team.apply(SUITE, resource("GatePolicy", "production", {"maxTrials": 100}))
    team.release("reckless", "Rejected", **POLICY)
    team.release("same", "Promoted", **POLICY)


def _upgrade(team, release):
    before = (
        team.get("AdapterRollout")["status"],
        team.get("Deployment")["metadata"]["generation"],
    )
    copy = Store(f"sqlite:///{team.operator.log.with_name('migrated.db')}")
    copy_migrated(team.operator.store.database, copy.database)
    rows = list(copy.audit_rows(kind="AdapterRollout"))
    team.endpoint.count_afresh()
    # A status that the new operator has to write again shows that it has been through.
    stale = {"status": {"message": "from before the upgrade"}}
    patch = ("patch", "adapterrollout/support", "--subresource=status", "--type=merge")
    team.cluster.kubectl(*patch, "-n", team.namespace, "-p", json.dumps(stale))
    team.operator.start()
    wait_for(lambda: team.get("AdapterRollout")["status"]["message"] == before[0]["message"])
    assert team.get("GatePolicy", "production")["spec"]["maxBrokenCases"] == 0.1
    after = (team.get("AdapterRollout")["status"], team.get("Deployment")["metadata"]["generation"])
    # All that the status gains is read from what the old release stored.
    assert after[0].pop("auditRow") == f"{rows[-1].sequence}:{rows[-1].hash}"
    assert [each["model"]["model"] for each in after[0].pop("refused")] == ["reckless"]
    for each in after[0]["earlier"]:
        assert each.pop("identity") == {"model": each["model"]}
        assert each.pop("values") == {"env:ADAPTER": each["model"]}
    if release == FIRST:
        assert after[0].pop("short") == {"candidate": "same", "serving": "same"}
        assert [each["model"] for each in after[0].pop("earlier")] == ["current"]
    assert (after, team.audit(), team.endpoint.requests) == (before, rows, {})
    assert_audit_holds(team)


def _carry_on(team):
    """The stored suite gets the new checks, and the stored veto outlives an edit of it."""
    team.release("good", "Promoted", **POLICY)
    decision = team.audit(action="Decide")[-1].details["decision"]
    assert (decision["signal"], decision["serving"]["mean"]) == (1, pytest.approx(0.8))
    assert "NoViolation" in [finding["reason"] for finding in decision["findings"]]
    team.release("reckless", "Rejected", "AlreadyRejected", **POLICY)
    team.apply(support_suite([{"inline": support_cases(39)}]))
    team.settles("Rejected", "VetoStands")
    assert condition(team.get("AdapterRollout"), "Stalled")["status"] == "True"
    assert_audit_holds(team)


def test_a_baseline_file_and_the_local_store_carry_on(release, endpoint, tmp_path):
    file, store = tmp_path / "baseline.json", ("--database-url", f"sqlite:///{tmp_path}/checks.db")
    suite = save(tmp_path / "suite.yaml", SUITE)
    check = ("check", "--suite", suite, "--endpoint", endpoint.url, "--baseline-file", file, *store)
    first = ("--candidate", "same", "--baseline", "current", "--update-baseline")
    old = goldgate_json(*check, *first, env=os.environ | running(release))
    assert ("signal" in old) is (release.name != FIRST)
    written = file.read_bytes()

    explained = goldgate_json("explain", "--run", old["run"], *store)
    assert explained["decision"]["findings"] == old["findings"]

    good = goldgate_json(*check, "--candidate", "good")
    # Each release's graders were others, so its scores cannot stand for the baseline.
    assert (good["verdict"], good["baseline"]["trials"] > 0) == ("Pass", True)
    assert goldgate_json(*check, "--candidate", "worse", code=1)["verdict"] == "Fail"
    assert goldgate_json("explain", "--run", old["run"], *store) == explained
    assert file.read_bytes() == written
