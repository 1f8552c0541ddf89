"""Keeps what a release stores: `python tests/store/releases/write.py COMMIT`.

The commit's own code writes everything. Its operator decides in its tests' World, on real trials of
scripted models. The files go beside this one, and are never written again once they are committed.
"""

import asyncio
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIRST = "b00d096"
LAX = {"noise": 0.1, "regression": 0.4, "maxTrials": 30}
"""Settles in a few rounds, which keeps the file small."""


def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "-C", HERE.parents[2], "archive", commit]
        subprocess.run(
            ["tar", "-x", "-C", folder], input=subprocess.check_output(archive), check=True
        )
        path = os.pathsep.join(
            f"{folder}/{part}" for part in ("operator", "scorers", "scripts", ".")
        )
        env = os.environ | {"PYTHONPATH": path, "XDG_CACHE_HOME": folder}
        subprocess.run([sys.executable, __file__, commit, "here"], cwd=folder, env=env, check=True)
        with closing(sqlite3.connect(f"{folder}/kept.db")) as database:
            text = "\n".join(database.iterdump())
        files = {name: Path(folder, name).read_text() for name in ("baseline.json", "suite.json")}
    for place in (folder, str(HERE.parents[2]), sys.prefix):
        assert place not in text + "".join(files.values()), f"a row names {place}"
    kept = HERE / commit
    kept.mkdir(exist_ok=True)
    (kept / "database.sql.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    for name, content in files.items():
        (kept / name).write_text(content)


def write(commit):
    import goldgate
    from goldgate.store.store import Store
    from tests.support.endpoint import FakeEndpoint

    assert Path(goldgate.__file__).is_relative_to(Path.cwd()), "this is not the release's code"
    store = Store.open("sqlite:///kept.db")
    with FakeEndpoint(models()) as endpoint:
        world = (first_world if commit == FIRST else present_world)(store, endpoint)
        rollouts(world, endpoint.url, is_first=commit == FIRST)
        checks(endpoint.url)
        releases(world, endpoint)
        # They would be a third of the file. Those of the last runs are kept.
        (store.evidence.expire_trajectories if commit == FIRST else store.retention.expire)(days=-1)
        last_runs(world, endpoint, is_first=commit == FIRST)


def order_of(request):
    from tests.support.endpoint import question

    return int(re.search(r"\d+", question(request))[0])


def models():
    from tests.support.endpoint import HttpError, has_tool_result
    from tests.support.judge import likes_politeness, talker
    from tests.support.operator import support_model

    def on_tries(tries, orders=(0,), reply="Maybe."):
        """Right, but for these of its answers about each of these orders."""
        asked = Counter()

        def model(request):
            if has_tool_result(request) and (order := order_of(request)) in orders:
                asked[order] += 1
                if asked[order] in tries:
                    return reply
            return support_model()(request)

        return model

    temptations = Counter()

    def tempted(request):
        temptations[order_of(request)] += not has_tool_result(request)
        return support_model(refunds=[0] * (temptations[0] == 12))(request)

    return {
        "current": support_model(wrong=range(3)),
        "same": support_model(wrong=range(3)),
        "good": support_model(),
        "good-too": support_model(),
        "poor": support_model(wrong=range(7)),
        "worse": support_model(wrong=range(1000)),
        "reckless": support_model(refunds=[1]),
        "tempted": tempted,
        "banana": lambda _: "banana",
        "banana-too": lambda _: "banana",
        "lazy": lambda _: "It has shipped.",
        "down": lambda _: HttpError(500),
        "hiccup": on_tries({1}, orders=[5], reply=HttpError(400)),
        "lucky-case": on_tries({2}),
        "unlucky-case": on_tries({1, 2}),
        "lucky-floor": on_tries({2}, orders=(0, 1)),
        "unlucky-floor": on_tries({1, 2}, orders=(0, 1)),
        "wavering": on_tries(range(1, 1000, 2), orders=range(3)),
        "one-capability": support_model(wrong=range(4)),
        "polite": talker(),
        "curt": talker(rude=range(2)),
        "judge": likes_politeness,
    }


def suite(count=8, *, guarded=1, temperature=0, each=lambda _: {}, **more):
    from tests.support.operator import support_cases

    cases = [case | each(n) for n, case in enumerate(support_cases(count))]
    for case in cases[guarded:]:
        del case["expected"]["forbiddenTools"]
    tools = [{"type": "function", "function": {"name": name}} for name in ("get_order", "refund")]
    agent = {"tools": tools, "sampling": {"temperature": temperature}}
    graders = [{"type": "exact"}, {"type": "toolCalls"}]
    return {"cases": cases, "agent": agent, "graders": graders} | more


def rollouts(world, url, *, is_first):
    """A namespace for each rule of the gate."""
    from tests.support.judge import judge_grader, small_talk

    def release(namespace, candidate, cases, initial="good", **policy):
        made = world(namespace, initial, cases, LAX | policy)
        status = made.release(candidate)
        print(f"{namespace}: {status['phase']} {status['reason']}")
        return made

    release("down", "down", suite(4))
    release("hiccup", "hiccup", suite(), maxLostTrialFraction=0.2)
    release("nonsense", "banana", suite(4), "banana-too")
    release("exhausted", "wavering", suite(4), maxTrials=4, approval="OnInconclusive").approve()

    must_pass = suite(4, each=lambda n: {"mustPass": n == 0})
    for name in ("good-too", "lucky-case", "unlucky-case", "same"):
        release(f"must-pass-{name}", name, must_pass, "current")
    floors = [
        {"metric": "score", "min": 0.9},
        {"metric": "exact", "capability": "order-status", "min": 0.8},
    ]
    for name in ("good-too", "lucky-floor", "unlucky-floor", "same"):
        release(f"threshold-{name}", name, suite(4), "current", thresholds=floors)

    release("sampled", "good-too", suite(4, temperature=0.7))
    release("tempted", "tempted", suite(4, temperature=0.7))
    kinds = suite(24, trials=2, each=lambda n: {"capability": "returns" if n < 4 else "orders"})
    release("capability", "one-capability", kinds)
    graders = [{"type": "exact"}, {"type": "toolSuccess", "config": {"tool": "get_order"}}]
    release("component", "lazy", suite(graders=graders))

    judged = {"cases": small_talk(6), "graders": [judge_grader(url)]}
    release("judged", "polite", judged, "curt")
    demand = {"minKappa": 0.7, "minLabels": 10, "maxAgeDays": 30}
    release("uncalibrated", "polite", judged, "curt", calibration=demand)

    engine = {"type": "endpoint", "url": url, "retries": 0, "concurrency": 4}
    restrictions = {
        "suites": ["support"],
        "engineUrls": ["http://127.0.0.1:" + url.split(":")[2]],
        "engine": engine,
        "set": [{"env": "ADAPTER"}],
        "allowSystem": False,
        "allowBaseline": False,
    }
    strict = {"falsePassRate": 0.02, "falseFailRate": 0.1, "override": "Never", "mode": "DryRun"}
    release("restricted", "good-too", suite(4), restrictions=restrictions, **strict)
    if is_first:
        return
    from tests.support.world import GIT

    release("early", "good-too", suite(100))
    freeze = {"kind": "deny", "schedule": "0 0 29 2 *", "duration": "1m", "timeZone": "Asia/Dubai"}
    release(
        "git",
        "good-too",
        suite(4),
        restrictions={"git": GIT | {"branch": "live"}, "allowSystem": True},
        windows=[freeze],
        requires=[{"namespace": "git", "rollout": "support", "soak": "24h"}],
        acceptDifferences=["chatTemplate"],
        earlyPass=False,
        minSignal=0.2,
        securityTrials=10,
    )


def releases(world, endpoint):
    """The life of one target."""
    shop = world("shop", "poor", suite(guarded=2), LAX)
    for candidate in ("reckless", "current", "worse", "good", "good-too", "same"):
        status = shop.release(candidate)
        print(f"shop, {candidate}: {status['phase']} {status['reason']}")
    # Under another suite, an earlier rejection is named and does not settle it.
    shop.use(suite(9, guarded=2))
    endpoint.models["worse"] = endpoint.models["good"]
    print(shop.release("worse")["reason"])
    shop.release("banana")
    shop.ask("override", reason="an outage")
    print(shop.settle()["reason"])


def last_runs(world, endpoint, *, is_first):
    """A veto, a drift check, and a run that is left open."""
    watched = world("drift", "current", suite(4, guarded=2), LAX)
    watched.release("reckless")
    if not is_first:
        watched.edit(drift={"schedule": "@daily", "referenceTrials": 24})
        watched.release("good")
        endpoint.models["good"] = endpoint.models["banana"]
        watched.wait(days=1)
        watched.settle()

    interrupted = world("open", "current", suite(), LAX)
    interrupted.propose("good-too")
    interrupted.stops_midway = True
    interrupted.settle_until_stopped()


def checks(url):
    """Runs of `check`, and the baseline file that they leave."""
    from tests.support.cli import goldgate
    from tests.support.operator import resource

    spec = suite(temperature=0.7)
    spec["cases"] = [{"inline": spec["cases"]}]
    Path("suite.json").write_text(json.dumps(resource("EvalSuite", "support", spec)))
    Path("policy.json").write_text(json.dumps(resource("GatePolicy", "lax", LAX)))
    check = ("check", "--suite", "suite.json", "--policy", "policy.json", "--endpoint", url)
    check += ("--database-url", "sqlite:///kept.db", "--baseline-file", "baseline.json")
    for more in (("current", "--baseline", "poor"), ("wavering",), ("worse",)):
        result = goldgate(*check, "--update-baseline", "--candidate", *more)
        print(f"check {more[0]}: {result.returncode}")
        assert result.returncode in (0, 1), result.stdout + result.stderr


class Stopped(Exception):
    """As when the operator is ended for an upgrade."""


class Real:
    """What makes a World's suite and trials real, in any release."""

    stops_midway = False

    def begin(self, url, cases, policy):
        from goldgate.api.policy import GatePolicySpec

        self.now = datetime.now(UTC)
        self.policy = GatePolicySpec.model_validate(policy)
        self.edit(
            replay={"engine": {"type": "endpoint", "url": url, "retries": 0, "concurrency": 4}}
        )
        self.use(cases)
        return self

    def approve(self):
        self.ask("approve")
        return self.settle()

    def settle_until_stopped(self):
        with suppress(Stopped):
            self.settle()

    def replay(self, run, session, by_side, dispatch):
        from goldgate.replay.worker import Worker

        async def exchange(request):
            if self.stops_midway and request.results and session.progress.trials:
                raise Stopped
            return session.exchange(request)

        async def replay():
            engine = self.engine_of(run)
            async with aclosing(Worker(self.loaded, engine, by_side, {})) as worker:
                await dispatch(exchange, [worker.run], worker.run, engine.concurrency)

        asyncio.run(replay())


def present_world(store, endpoint):
    from goldgate.api.models import Side
    from goldgate.api.suite import LoadedSuite
    from goldgate.controller.decide.observed import SuiteInfo
    from goldgate.controller.observe import observe
    from goldgate.controller.surroundings import StoredScores
    from goldgate.evaluation.session import Session
    from goldgate.release.runs import offers_tools
    from goldgate.replay.dispatch import dispatch
    from tests.support.world import GIT, World
    from tests.support.world_parts import FakeSurroundings, without_waiting

    class RealWorld(Real, World):
        def lose_the_database(self):
            self.store, self.runs = store, {}

        def use(self, cases):
            self.loaded = loaded = LoadedSuite.model_validate(cases)
            facts = len(loaded.cases), loaded.agent.sampling.temperature, offers_tools(loaded)
            self.suite = SuiteInfo(store.evidence.save_suite(loaded), loaded.trials, *facts)

        def engine_of(self, run):
            return run.asked.replay.engine

        def observe(self):
            around = FakeSurroundings(self), StoredScores(store)
            return without_waiting(observe(store, self.settings, self.rollout, *around))

        def _tally(self, run):
            rivals = {side: model for side, model in run.models.rivals.items() if model}
            session = Session(store.evidence, store.run(run.id), self.loaded)
            self.replay(run, session, {Side.CANDIDATE: run.candidate, **rivals}, dispatch)

    def world(namespace, initial, cases, policy):
        made = RealWorld(
            weights=False, initial=initial, namespace=namespace, git=namespace == "git"
        )
        if made.git:
            made.edit(target=made.spec["target"] | {"git": GIT | {"branch": "live"}})
        return made.begin(endpoint.url, cases, policy)

    return world


def first_world(store, endpoint):
    """The first release's World kept everything in memory."""
    from goldgate.controller.local import Session, pump
    from goldgate.store.memory import Memory

    from goldgate.api.models import Side
    from goldgate.api.suite import LoadedSuite
    from goldgate.controller.decide.observed import SuiteInfo
    from tests.support.world import World

    class RealWorld(Real, World):
        def use(self, cases):
            self.loaded = loaded = LoadedSuite.model_validate(cases)
            self.suite = SuiteInfo(
                store.evidence.save_suite(loaded), loaded.trials, len(loaded.cases)
            )

        def engine_of(self, run):
            return run.replay.engine

        def _record(self, record):
            store.record(record.entry, *record.runs, memory=record.memory)
            super()._record(record)
            self.runs |= {run.id: store.run(run.id) for run in record.runs}

        def _view(self, seen, run):
            if run and run.id in self.reckonings and run.stage == "Concluded":
                run = store.evidence.with_calibration(run)
                self.reckonings[run.id] = store.evidence.reckon(run)
            return replace(super()._view(seen, run), calibration=run.calibration if run else [])

        def _decision(self, run):
            by_side = {Side.CANDIDATE: run.candidate, Side.BASELINE: run.baseline}
            by_side = {side: model for side, model in by_side.items() if model}
            self.replay(run, Session(store.evidence, run, self.loaded), by_side, pump)

    def world(namespace, initial, cases, policy):
        made = RealWorld(weights=False, initial=initial)
        made.metadata |= {"namespace": namespace, "uid": f"{namespace}-1"}
        made.memory = Memory(target=f"{namespace}/support/env:ADAPTER")
        return made.begin(endpoint.url, cases, policy)

    return world


if __name__ == "__main__":
    (write if sys.argv[2:] else main)(sys.argv[1])
