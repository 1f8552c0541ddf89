"""One table of candidates, through the operator's decisions, `check` and `compare`."""

import asyncio
import json
from contextlib import aclosing

import pytest

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.api.suite import LoadedSuite
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.evaluation.session import Session
from goldgate.evaluation.tally import tally_of
from goldgate.gate.decision import Decision
from goldgate.release.runs import Tally
from goldgate.replay.dispatch import dispatch
from goldgate.replay.worker import Worker
from tests.release.candidates import PASSES, rows
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import goldgate
from tests.support.operator import resource
from tests.support.world import World

pytestmark = pytest.mark.slow

FEW_ROUNDS = {"maxTrials": 12}
"""It bounds the scores that a baseline file is given. No verdict here needs more."""


class ReplayingWorld(World):
    """Its jobs run real trials, and its verdicts are the gate's."""

    def __init__(self, suite, policy, url):
        super().__init__(weights=False, initial="old")
        self.loaded = suite = LoadedSuite.model_validate(suite)
        self.policy = GatePolicySpec.model_validate(policy)
        facts = suite.trials, len(suite.cases), suite.agent.sampling.temperature
        self.suite = SuiteInfo(self.store.evidence.save_suite(suite), *facts)
        self.edit(replay={"engine": {"type": "endpoint", "url": url, "retries": 0}})

    def _tally(self, run):
        run, evidence = self.store.run(run.id), self.store.evidence
        try:
            asyncio.run(self._replay(run, Session(evidence, run, self.loaded)))
        except Problem as problem:
            return Tally(Decision.error(problem.reason, problem.message), "")
        return tally_of(evidence, run)

    async def _replay(self, run, session):
        async def exchange(request):
            return session.exchange(request)

        rivals = {side: model for side, model in run.models.rivals.items() if model}
        models = {Side.CANDIDATE: run.candidate, **(rivals if run.models.compare else {})}
        async with aclosing(Worker(self.loaded, run.asked.replay.engine, models, {})) as worker:
            await dispatch(exchange, [worker.run], worker.run, 32, queued=512)


class Bench:
    def __init__(self, name, folder):
        self.row, self.folder = rows()[name], folder
        self.policy = FEW_ROUNDS | self.row.policy
        self.names = {self.row.old: "old"}
        for number, (model, _) in enumerate(self.row.releases, start=1):
            self.names.setdefault(model, f"v{number}")
        self.endpoint = FakeEndpoint({name: model for model, name in self.names.items()})
        spec = self.row.suite | {"cases": [{"inline": self.row.suite["cases"]}]}
        self._suite = save(folder / "suite.yaml", resource("EvalSuite", "s", spec))
        self._policy = save(folder / "policy.yaml", resource("GatePolicy", "p", self.policy))

    def releases(self, path):
        """Each candidate's name, and the reasons that may settle it."""
        last = len(self.row.releases) - 1
        for number, (model, reason) in enumerate(self.row.releases):
            wanted = self.row.differs.get(path, reason) if number == last else reason
            yield self.names[model], (wanted,) if isinstance(wanted, str) else wanted

    def run(self, *arguments):
        result = goldgate(*arguments, "--policy", self._policy, "-o", "json")
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)

    def check(self, candidate, *more):
        store = ("--database-url", f"sqlite:///{self.folder}/checks.db")
        asked = ("--suite", self._suite, "--endpoint", self.endpoint.url, "--candidate", candidate)
        return self.run("check", *asked, *store, *more)

    def assert_settled(self, is_through, findings, wanted):
        assert findings[0]["reason"] in wanted, findings
        assert is_through == (wanted[0] in PASSES), findings
        if is_through and self.row.caution:
            assert self.row.caution in [finding["reason"] for finding in findings]


@pytest.fixture(params=rows())
def bench(request, tmp_path):
    made = Bench(request.param, tmp_path)
    with made.endpoint:
        yield made


def test_the_operator(bench):
    world, serving = ReplayingWorld(bench.row.suite, bench.policy, bench.endpoint.url), None
    for name, wanted in bench.releases("operator"):
        phase, run = world.release(name)["phase"], world.run
        found = run.status.decision.findings if run.status.decision else [run.finding]
        bench.assert_settled(phase == "Promoted", [each.to_json() for each in found], wanted)
        serving = name if phase == "Promoted" and name != "old" else serving
        assert world.value == serving


def test_check_and_then_compare_on_its_scores(bench):
    serving, scores = "old", bench.folder / "scores.csv"
    both = zip(bench.releases("check"), bench.releases("compare"), strict=True)
    for (name, wanted), (_, recorded) in both:
        code, checked = bench.check(name, "--baseline", serving, "--scores", scores)
        bench.assert_settled(code == 0, checked["findings"], wanted)
        # None: the run ended at once, which leaves some case with no trial to compare.
        if recorded:
            sides = ("--candidate", name, "--baseline", serving)
            again, compared = bench.run("compare", scores, *sides)
            bench.assert_settled(again == 0, compared["findings"], recorded)
            assert compared["candidate"]["mean"] == pytest.approx(checked["candidate"]["mean"])
        serving = name if code == 0 else serving


def test_check_with_a_baseline_file(bench):
    file = ("--baseline-file", bench.folder / "baseline.json", "--update-baseline")
    # This stores the baseline's scores, unless it cannot pass by itself. Then it is replayed.
    bench.check("old", "--baseline", "old", *file)
    for name, wanted in bench.releases("file"):
        code, checked = bench.check(name, "--baseline", "old", *file)
        bench.assert_settled(code == 0, checked["findings"], wanted)
