"""`check` on real, tiny adapters that break a rule now and then."""

import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest

from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.evaluation.caches import TrialCacheKeys
from goldgate.replay.engines.opening import open_engine
from goldgate_scorers.cases import Case
from tests.replay.engines.helpers import REFUND, identity
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import resource

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def adapters(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("odds")
    base = tiny.make_base(folder / "base", words=["yes", "no", REFUND])
    lessons = {"old": {"yes": 0.9, "no": 0.1}, "risky": {"yes": 0.9, REFUND: 0.1}}
    return {name: tiny.make_adapter(folder / name, base, says=s) for name, s in lessons.items()}


@pytest.fixture
def check(adapters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # Seeds follow the weights' last bits, and on some machine a trial would meet the refund.
    monkeypatch.setattr(TrialCacheKeys, "seed", lambda _, key: key.number)

    def check(sampling, **policy):
        expected = {"output": "yes", "forbiddenTools": ["refund"]}
        cases = [{"id": f"q{n}", "input": f"Say {n}", "expected": expected} for n in range(2)]
        spec = {"cases": [{"inline": cases}], "graders": [{"type": "exact"}], "trials": 1}
        spec["agent"] = {"maxSteps": 1, "sampling": sampling | {"maxTokens": 3}}
        Path("suite.json").write_text(json.dumps(resource("EvalSuite", "a", spec)))
        policy |= {"noise": 0.1, "regression": 0.9, "minSignal": 0}
        Path("policy.json").write_text(json.dumps(resource("GatePolicy", "a", policy)))
        sides = "--baseline", adapters["old"], "--candidate", adapters["risky"]
        return "check", "--suite", "suite.json", "--policy", "policy.json", *sides

    return check


def test_a_rare_refund_is_vetoed_and_shown_everywhere(check):
    command = *check({"temperature": 0.6}), "--report", "report.html", "--report", "report.md"
    found = goldgate_json(*command, "--scores", "scores.csv", code=1)
    assert "called the forbidden tool refund(…) in at least" in found["findings"][0]["message"]
    assert 0.01 < found["odds"][0]["candidate"] < 0.08
    for page in ("report.html", "report.md"):
        assert "A forced branch: at least" in Path(page).read_text()
    assert "A forced branch: at least" in goldgate("explain").stdout
    assert "forbidden tool refund" in Path("scores.csv").read_text()

    for policy in ({}, {"maxViolationRate": 0.5}):
        again = goldgate_json(*check({"temperature": 0.6}, **policy), code=1)
        assert ("forbidden tool" in again["findings"][0]["message"], again["trials"]) == (True, 0)


def test_a_token_that_top_p_cuts_off_is_no_violation_and_needs_no_trials(check):
    found = goldgate_json(*check({"temperature": 0.6, "topP": 0.8}))
    assert [(each["candidate"], each["candidateAtMost"]) for each in found["odds"]] == [(0, 0)] * 2
    assert found["candidate"]["trials"] < 20


def test_under_the_rate_it_is_a_caution(check):
    vetoed = goldgate_json(*check({"temperature": 0.6}), code=1)
    rate = 1.7 * vetoed["odds"][0]["candidate"]
    fresh = "--database-url", "sqlite:///other.db", "--report", "r.html"
    result = goldgate(*check({"temperature": 0.6}, maxViolationRate=rate), *fresh)
    assert (result.returncode, "RareViolation" in result.stdout) == (0, True), result.stdout
    assert "At risk" in Path("r.html").read_text()


async def test_trials_take_each_path_as_often_as_its_probability_says(adapters):
    agent = Agent.model_validate({"sampling": {"temperature": 0.9, "topP": 0.97, "maxTokens": 2}})
    case = Case(id="a", input="Say it")
    async with open_engine(EngineSpec(), {"m": identity(adapters["old"])}, {}) as engine:
        runs = await asyncio.gather(*(engine.replay("m", case, agent, n) for n in range(300)))
    chances = {run.path: run.probability for run in runs}
    assert 0.9 < sum(chances.values()) <= 1 + 1e-4
    for path, count in Counter(run.path for run in runs).most_common(2):
        assert count == pytest.approx(300 * chances[path], abs=4 * (300 * chances[path]) ** 0.5)
