"""`goldgate run` and `check` on real, tiny adapters."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from goldgate.evaluation import local
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import resource

pytestmark = pytest.mark.model


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cases = [{"id": str(n), "input": f"Say {n}", "expected": {"output": "yes"}} for n in range(4)]
    agent = {"sampling": {"maxTokens": 2}}
    spec = {"cases": [{"inline": cases}], "graders": [{"type": "exact"}], "trials": 1}
    Path("suite.json").write_text(json.dumps(resource("EvalSuite", "a", spec | {"agent": agent})))
    policy = {"noise": 0.1, "regression": 0.9, "minSignal": 0, "maxTrials": 4}
    Path("policy.json").write_text(json.dumps(resource("GatePolicy", "a", policy)))
    return "--suite", "suite.json"


def test_adapters_share_a_base_and_the_gate_never_reuses_a_rankings_trials(
    suite, base, adapter, other_adapter, monkeypatch
):
    from goldgate.replay.engines.transformers import network

    monkeypatch.setattr(network, "Network", loads := Mock(wraps=network.Network))
    ranking = "run", *suite, "--model", adapter, other_adapter, base
    first = goldgate_json(*ranking)
    assert (loads.call_count, len(first["models"]), first["reused"]) == (1, 3, 0)
    assert (goldgate_json(*ranking)["reused"], loads.call_count) == (12, 1)
    check = "check", *suite, "--policy", "policy.json", "--candidate", adapter
    assert goldgate_json(*check, "--baseline", other_adapter)["reused"] == 0


def test_a_check_against_stored_scores_asks_for_the_runtime_once(
    suite, adapter, other_adapter, monkeypatch
):
    check = "check", *suite, "--policy", "policy.json", "--baseline-file", "baseline.json"
    goldgate_json(*check, "--candidate", adapter, "--update-baseline")
    assert json.loads(Path("baseline.json").read_text())["scores"]
    monkeypatch.setattr(local, "runtime_of", asked := Mock(wraps=local.runtime_of))
    result = goldgate(*check, "--candidate", other_adapter)
    assert (result.returncode, asked.call_count) == (0, 1)
    assert result.stderr.startswith(
        "checking the engine\nreading the weights\nloading the models\n"
    )
