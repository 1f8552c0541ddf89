"""The operator, `explain` and `check` give one answer to the same history."""

from dataclasses import replace

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.suite import LoadedSuite
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.release.history import ReleaseHistory
from goldgate.release.runs import suite_digest
from goldgate.store.store import Store
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import goldgate_json
from tests.support.operator import support_cases, support_model, support_suite
from tests.support.world import World

pytestmark = pytest.mark.slow

SUITE = support_suite()
LOADED = LoadedSuite.model_validate(SUITE["spec"] | {"cases": support_cases()})
VETO = {"outcome": "Rejected", "vetoed": True}


@pytest.mark.parametrize(
    ("remembered", "phase", "reason"),
    [
        ({"refused": {"outcome": "RolledBack"}}, "RolledBack", "Blocked"),
        ({"refused": {"outcome": "Aborted"}}, "Rejected", "Aborted"),
        ({"refused": VETO | {"vetoSuite": suite_digest(LOADED)}}, "Rejected", "AlreadyRejected"),
        ({"refused": VETO | {"vetoSuite": "another"}}, "Rejected", "VetoStands"),
        ({"refused": {"outcome": "Rejected"}}, "AwaitingApproval", "RejectedBefore"),
        ({"served": {"model": "same-9"}}, "Promoted", "NoRegression"),
        ({"served": {"model": "same-9"}, "compareServed": False}, "Promoted", "NoRegression"),
    ],
)
def test_the_same_history_gives_the_same_outcome(tmp_path, remembered, phase, reason):
    about = {"model": {"model": "same-1"}, "reason": "Earlier", "message": "it was so"}
    refused = [about | remembered["refused"]] if "refused" in remembered else []
    file = BaselineFile.model_validate(
        {"baseline": {"model": "same-0"}, **remembered, "refused": refused}
    )
    url = f"sqlite:///{tmp_path}/runs.db"
    store = Store.open(url)

    world = World(weights=False)
    world.suite = SuiteInfo(store.evidence.save_suite(LOADED), 3)
    world.propose("same-1")
    world.store.record(state=replace(world.target_state, history=ReleaseHistory.of_file(file)))
    assert world.settle()["phase"] == phase
    run = world.run
    found = run.status.decision.findings if run.status.decision else [run.finding]
    assert reason in [each.reason for each in found]

    store.record(None, replace(run, revision=0))
    assert goldgate_json("explain", "support", "--database-url", url)["phase"] == phase

    (tmp_path / "baseline.json").write_text(file.model_dump_json())
    with FakeEndpoint({f"same-{n}": support_model() for n in (0, 1, 9)}) as endpoint:
        checked = goldgate_json(
            *("check", "--suite", save(tmp_path / "suite.yaml", SUITE), "--database-url", url),
            *("--baseline-file", tmp_path / "baseline.json"),
            *("--endpoint", endpoint.url, "--candidate", "same-1"),
            code={"Promoted": 0, "AwaitingApproval": 3}.get(phase, 1),
        )
    assert reason in [each["reason"] for each in checked["findings"]]
    rivals = [checked["models"][side] for side in ("baseline", "serving")]
    assert [each and each["model"] for each in rivals] == [
        each and each.model for each in (run.models.baseline, run.models.serving)
    ]
