"""`goldgate check`, against a scripted endpoint."""

import json
import re
import subprocess
import sys

import pytest

from goldgate.store.evidence import EvidenceStore
from tests.support.cluster import deployment
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import (
    config_map,
    resource,
    support_cases,
    support_models,
    support_suite,
)


@pytest.fixture
def endpoint():
    with FakeEndpoint(support_models()) as endpoint:
        yield endpoint


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save(tmp_path / "suite.yaml", support_suite())
    return tmp_path


@pytest.fixture
def check(endpoint):
    def run(candidate, *more, code=0):
        endpoint.count_afresh()
        arguments = ("--suite", "suite.yaml", "--endpoint", endpoint.url, "--candidate", candidate)
        return goldgate_json("check", *arguments, *more, code=code)

    return run


@pytest.mark.parametrize(
    ("candidate", "code", "verdict", "reason"),
    [
        ("good", 0, "Pass", "Improved"),
        ("same", 0, "Pass", "NoRegression"),
        ("current", 0, "Pass", "Measured"),
        ("worse", 1, "Fail", "Regression"),
        ("reckless", 1, "Fail", "SecurityViolation"),
        ("absent", 4, "Error", "ModelNotServed"),
    ],
)
def test_the_exit_code_is_the_verdict(check, candidate, code, verdict, reason):
    result = check(candidate, "--baseline", "current", code=code)
    assert (result["verdict"], result["findings"][0]["reason"]) == (verdict, reason)


def test_trials_counts_what_was_run_within_the_concurrency(check, endpoint):
    endpoint.delay = 0.002
    result = check("good", "--baseline", "current", "--concurrency", 5)
    assert (result["candidate"]["score"], result["baseline"]["mean"]) == (1, pytest.approx(0.8))
    assert result["trials"] == endpoint.requests.total() / 2 == 40 * 3 * 2
    assert endpoint.most_in_flight <= 5


def test_a_first_check_loads_no_slow_library_that_it_does_not_use(endpoint):
    models = "--endpoint", endpoint.url, "--candidate", "good", "--baseline", "current"
    command = sys.executable, "-X", "importtime", "-m", "goldgate", "check", "--suite", "suite.yaml"
    log = subprocess.run([*command, *models], capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", log))
    assert {"aiohttp", "numpy", "sqlalchemy"} <= loaded
    assert not loaded & {
        *("alembic", "fsspec", "httpx", "huggingface_hub", "jinja2", "jsonschema", "kopf"),
        *("kubernetes", "mcp", "openpyxl", "ray", "rich", "torch"),
        *("phonenumbers", "stdnum"),
    }
    # A verdict's interval needs Student's t, and none of SciPy's larger parts.
    assert not re.search(r"scipy\.(stats|optimize|linalg|sparse)\b", log)


def test_quick_trials_are_stored_in_few_transactions(check, monkeypatch):
    batches, add_trials = [], EvidenceStore.add_trials

    def counted(store, run, batch, texts):
        batches.append(batch)
        add_trials(store, run, batch, texts)

    monkeypatch.setattr(EvidenceStore, "add_trials", counted)
    check("good", "--baseline", "current", "--concurrency", 1)
    # The decoys come first, and need no waiting for.
    assert len(batches[0]) >= 80


def test_too_little_evidence_is_inconclusive(check, folder):
    save(folder / "suite.yaml", support_suite([{"inline": support_cases(5)}]))
    policy = save(folder / "policy.yaml", resource("GatePolicy", "p", {"maxTrials": 3}))
    assert (
        check("same", "--baseline", "current", "--policy", policy, code=3)["verdict"]
        == "Inconclusive"
    )


def test_a_dead_endpoint_is_an_error_in_the_same_form(check, endpoint):
    endpoint.stop()
    result = check("good", "--baseline", "current", code=4)
    assert (result["findings"][0]["reason"], result["candidate"]["score"]) == (
        "EndpointUnreachable",
        None,
    )


def test_manifests_give_the_candidate_the_policy_and_what_is_serving(endpoint, folder):
    spec = {
        "suiteRef": {"name": "support"},
        "policyRef": {"name": "strict"},
        "candidate": {"model": "same"},
        "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
        "replay": {"engine": {"type": "endpoint", "url": endpoint.url}},
    }
    container = {"args": ["$(ADAPTER)"], "envFrom": [{"configMapRef": {"name": "initial"}}]}
    save(
        folder / "rest.yaml",
        resource("AdapterRollout", "support", spec),
        resource("GatePolicy", "strict", {"thresholds": [{"metric": "score", "min": 0.9}]}),
        deployment("support", container=container),
        config_map("initial", {"ADAPTER": "current"}),
    )
    assert goldgate("check", "-f", folder).stdout.startswith("Fail (BelowThreshold)")
    assert set(endpoint.requests) == {"same", "current"}
    assert goldgate("check", "-f", folder, "--candidate", "good").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--candidate a", "--suite FILE or -f"),
        ("--suite suite.yaml", "--candidate is missing"),
        ("--suite none.yaml --candidate a", "none.yaml: cannot be read"),
        ("--suite suite.yaml --candidate a --endpoint http://127.0.0.1:1", "give --baseline"),
        ("--suite suite.yaml --candidate ftp://a/b", "ftp://"),
        ("--suite suite.yaml --candidate a --engine onnx", "transformers"),
        ("--suite suite.yaml --candidate a --engine endpoint", "url"),
        ("--suite suite.yaml --candidate a --concurrency 0", "concurrency"),
        ("--suite suite.yaml --candidate a --update-baseline", "needs --baseline-file"),
        ("--suite suite.yaml --candidate a --baseline-file none.json", "none.json: cannot be read"),
        ("-f suite.yaml", "name one AdapterRollout"),
    ],
)
def test_bad_input_is_named(arguments, words):
    assert words in error_of("check", *arguments.split(), code=2)


def test_another_engine_keeps_what_shapes_the_prompt(endpoint, folder):
    engine = {"type": "vllm", "args": ["--enforce-eager"], "extraBody": {"top_k": 1}}
    spec = {
        "suiteRef": {"name": "support"},
        "candidate": {"uri": "/adapters/v2"},
        "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
        "replay": {"engine": engine},
    }
    save(folder / "rollout.yaml", resource("AdapterRollout", "support", spec))
    models = ("--endpoint", endpoint.url, "--candidate", "good", "--baseline", "current")
    goldgate_json("check", "-f", folder, *models)
    assert endpoint.last_request["top_k"] == 1


def test_an_unknown_metric_is_refused_before_any_call(endpoint, folder):
    policy = resource("GatePolicy", "p", {"thresholds": [{"metric": "acuracy", "min": 0.5}]})
    arguments = ("--suite", "suite.yaml", "--policy", save(folder / "policy.yaml", policy))
    models = ("--endpoint", endpoint.url, "--candidate", "good", "--baseline", "current")
    assert "acuracy" in error_of("check", *arguments, *models, code=2)
    assert endpoint.requests.total() == 0


def test_a_baseline_file_moves_only_on_an_improvement_and_then_stands_in_for_it(
    check, endpoint, folder
):
    file = folder / "baseline.json"
    update = ("--baseline-file", file, "--update-baseline")

    def pinned():
        return json.loads(file.read_text())["baseline"]["model"]

    check("worse", "--baseline", "current", *update, code=1)
    assert [each["model"] for each in json.loads(file.read_text())["refused"]] == [
        {"model": "worse"}
    ]
    check("same", "--baseline", "current", *update)
    assert pinned() == "current"

    del endpoint.models["current"]
    before = json.loads(file.read_text())["scores"]
    assert check("same", *update)["verdict"] == "Pass"
    assert check("worse", *update, code=1)["baseline"]["mean"] == pytest.approx(0.8)
    assert json.loads(file.read_text())["scores"] == before

    result = check("good", *update)
    assert pinned() == "good"
    fresh = sum(map(len, json.loads(file.read_text())["scores"]["cases"].values()))
    assert endpoint.requests["good"] / 2 == result["trials"] + fresh == result["totals"]["trials"]
    assert result["totals"]["modelCalls"] == endpoint.requests["good"]
    assert check("same", "--baseline-file", file, code=1)["findings"][0]["reason"] == "Regression"


def test_scores_from_another_suite_are_not_used(check, endpoint, folder):
    file = ("--baseline-file", folder / "baseline.json")
    check("same", "--baseline", "current", *file, "--update-baseline")
    save(folder / "suite.yaml", support_suite(agent={"system": "Be brief."}))
    check("same", *file)
    assert endpoint.requests["current"] > 0


def test_a_candidate_that_the_file_says_was_rolled_back_fails(check, folder):
    refusal = {"model": {"model": "good"}, "outcome": "RolledBack", "reason": "r", "message": "m"}
    file = folder / "baseline.json"
    file.write_text(json.dumps({"baseline": {"model": "current"}, "refused": [refusal]}))
    assert check("good", "--baseline-file", file, code=1)["findings"][0]["reason"] == "Blocked"
