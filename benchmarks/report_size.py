"""Size of each report, and the time to gather, write and load it, by size of suite.

    python -m benchmarks.report_size

Trials are graded and stored by the real worker, without a model: three rounds a side, with a fifth
of the cases broken and answers of 2,000 characters. Times are CPU seconds, except for loading.
Exits with 1 if a page takes 1 MB, or a comment is past its limit.
"""

import asyncio
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import EngineSpec, Replay
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.session import Session
from goldgate.gate.evidence import NO_CHECKS
from goldgate.queries.report import run_report
from goldgate.release.runs import Run, RunModels, RunSpec, RunStatus
from goldgate.replay.protocol import Assignment, Result, WorkRequest
from goldgate.replay.worker import Worker
from goldgate.report.html import html
from goldgate.report.junit import junit
from goldgate.report.markdown import MOST_BYTES, markdown
from goldgate.store.store import Store
from goldgate_scorers.trajectory import Message, Trajectory
from tests.report.browser import Browser, find_chromium

SIZES = (100, 10_000)
RIGHT, WRONG = "It has shipped. " * 125, "لم يتم شحن الطلب 412. " * 90


def suite_of(size: int, right: str = RIGHT) -> LoadedSuite:
    cases = [
        {"id": str(n), "capability": f"skill-{n % 47}", "input": "?", "expected": {"output": right}}
        for n in range(size)
    ]
    return LoadedSuite.model_validate({"cases": cases, "graders": [{"type": "exact"}]})


async def replayed(worker: Worker, suite: LoadedSuite, orders: list[Assignment]) -> list[Result]:
    """All cases expect the same, so each of the two answers is graded once."""
    graded = []
    for said in (suite.cases[0].expected.output, WRONG):
        text = Trajectory(messages=[Message(role="assistant", content=said)]).model_dump_json()
        result = await worker.run(orders[0].model_copy(update={"trajectory": text}))
        graded.append(result.model_copy(update={"trajectory": text}))
    keys = (each.key for each in orders)
    results = ((k, graded[k.side is Side.CANDIDATE and int(k.case) % 5 == 0]) for k in keys)
    return [r.model_copy(update={"trial": replace(r.trial, key=key)}) for key, r in results]


async def judged(store: Store, suite: LoadedSuite) -> Run:
    engine, now = EngineSpec(type="endpoint", url="http://127.0.0.1/v1"), datetime.now(UTC)
    model = ModelIdentity(model="new")
    run = Run(
        id="run",
        series="run",
        asked=RunSpec(
            suite=store.evidence.save_suite(suite),
            trials=suite.trials,
            policy=GatePolicySpec(),
            checks=NO_CHECKS,
            replay=Replay(engine=engine),
        ),
        models=RunModels(
            requested=model.as_ref(), candidate=model, baseline=ModelIdentity(model="old")
        ),
        status=RunStatus(since=now, evidence="run"),
    )
    store.record(None, run)
    run = store.open_runs()[0]
    session, worker = Session(store.evidence, run, suite), Worker(suite, engine, {}, {})
    # All at once, so that an early Fail does not make the run smaller.
    orders = session.exchange(WorkRequest(room=2 * suite.trials * len(suite.cases)))
    session.exchange(WorkRequest(results=await replayed(worker, suite, orders.assignments)))
    return run.decided(now, session.decision())


def measure(size: int, folder: Path, browser: Browser) -> bool:
    store = Store.open(f"sqlite:///{folder}/{size}.db")
    run = asyncio.run(judged(store, suite_of(size)))
    start = time.process_time()
    report = run_report(store, run)
    print(f"{size:,} cases, {report.decision.trials:,} trials")
    print(f"  gather   {time.process_time() - start:8.2f} s")
    sizes = {}
    for render in (html, markdown, junit):
        start = time.process_time()
        sizes[render] = (folder / f"report.{render.__name__}").write_bytes(render(report).encode())
        seconds = time.process_time() - start
        print(f"  {render.__name__:9}{seconds:8.2f} s {sizes[render] / 1000:8,.0f} kB")
    loads = []
    for _ in range(5):
        browser.open(folder / "report.html")
        loads.append(browser.evaluate("performance.timing.domComplete - performance.timeOrigin"))
    print(f"  load     {sorted(loads)[2] / 1000:8.2f} s, the median of 5")
    return sizes[html] < 1_000_000 and sizes[markdown] <= MOST_BYTES


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        browser = Browser(find_chromium() or sys.exit("install Chromium"), f"{folder}/profile")
        try:
            fits = [measure(size, Path(folder), browser) for size in SIZES]
        finally:
            browser.close()
    return 0 if all(fits) else 1


if __name__ == "__main__":
    sys.exit(main())
