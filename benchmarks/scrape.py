"""What the operator's /metrics costs to write, with 1,000 rollouts.

python -m benchmarks.scrape
"""

import asyncio
import statistics
import tempfile
import timeit

from prometheus_client import generate_latest

from goldgate.api.rollout import AdapterRolloutStatus
from goldgate.controller.loop.work_queue import Key
from goldgate.controller.metrics import Metrics
from goldgate.gate.decision import Breakdown
from goldgate.kube.client import ROLLOUT
from goldgate.release.audit import AuditEntry
from goldgate.release.runs import Stage
from goldgate.store.store import Store
from tests.support.runs import changed
from tests.support.world import World

ROLLOUTS = 1000
DECISIONS = [("Pass", "Improved"), ("Fail", "Regression"), ("Fail", "BelowThreshold")]


def promoted_with(names: int) -> World:
    """A rollout whose decision has this many capabilities, and as many thresholds."""
    world = World(thresholds=[{"metric": f"grader-{n}", "min": 0.5} for n in range(names)])
    world.release("better-1")
    capabilities = [
        Breakdown(name=f"capability-{n}", cases=1, candidate=0.9, baseline=0.8)
        for n in range(names)
    ]
    decision = world.run.status.decision.model_copy(update={"capabilities": capabilities})
    world.save(changed(world.run, decision=decision, threshold_scores=[0.9] * names))
    return world


def add_history(store: Store, world: World, key: Key) -> None:
    about = {"namespace": key.namespace, "name": key.name, "message": ""}
    for verdict, reason in DECISIONS:
        own = {"id": f"{key.name}-{reason}", "rollout": key.name, "revision": 0}
        run = changed(world.run, **own).moved_to(Stage.RUNNING, world.run.status.since)
        entry = AuditEntry(action="Decide", verdict=verdict, reason=reason, **about)
        store.record(entry, run.moved_to(Stage.DECIDED, run.status.since))


async def observe_all(metrics: Metrics, world: World, keys: list[Key]) -> None:
    status, seen = AdapterRolloutStatus.model_validate(world.status), world.observe()
    for key in keys:
        await metrics.observe(key, status, seen)


def measure(store: Store, keys: list[Key], names: int) -> str:
    metrics = Metrics(store)
    asyncio.run(observe_all(metrics, promoted_with(names), keys))
    text = generate_latest(metrics.registry)
    series = sum(not line.startswith(b"#") for line in text.splitlines())
    seconds = timeit.repeat(lambda: generate_latest(metrics.registry), number=1, repeat=9)
    return (
        f"| {names} | {series:,} | {len(text) / 1e6:.1f} MB | {statistics.median(seconds):.2f} s |"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store, world = (
            Store.open(f"sqlite:///{folder}/goldgate.db", is_cache=True),
            promoted_with(0),
        )
        keys = [Key(ROLLOUT, world.run.owner.namespace, f"rollout-{n}") for n in range(ROLLOUTS)]
        for key in keys:
            add_history(store, world, key)
        print("| Capabilities, and thresholds | Series | Size | A scrape |\n|--:|--:|--:|--:|")
        for names in (3, 10):
            print(measure(store, keys, names), flush=True)


if __name__ == "__main__":
    main()
