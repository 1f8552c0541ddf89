"""A World whose rollout loads into a pool, and tells clients the name through a ConfigMap."""

import copy
import json
from dataclasses import dataclass, field

from goldgate.api.pool import PodReport, mark_of_versions, read_versions
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.kinds.names import NamesConfigMap
from goldgate.targets.pool import Pool, PoolPod
from tests.support.pools import pool_deployment
from tests.support.world import BASE, World, digest
from tests.support.world_parts import FakeSurroundings

STATIC = "tickets"


def loaded_name(model):
    return f"tickets-{digest(model)[:12]}"


@dataclass
class Pod:
    """Follows the rules of the sidecar, which tests/sidecar shows the real one to keep."""

    name: str
    text: str | None = None
    loaded: set = field(default_factory=set)
    failed: dict = field(default_factory=dict)
    is_ready: bool = False
    answers: bool = True

    def work(self, text, unloadable=()):
        self.text, versions = text, read_versions(text or "[]")
        names = {each.name for each in versions}
        self.failed = dict.fromkeys((names - self.loaded) & set(unloadable), "it is too wide")
        self.loaded = names - self.failed.keys()
        needed = {each.name for each in versions if each.role == "Serving"}
        self.is_ready = self.is_ready or needed <= self.loaded

    @property
    def seen(self):
        marks = {"tickets": mark_of_versions(self.text)} if self.text else {}
        state = {"is_ready": self.is_ready, "loaded": list(self.loaded), "failed": self.failed}
        return PoolPod(
            self.name, self.is_ready, PodReport(seen=marks, **state) if self.answers else None
        )


class PoolSurroundings(FakeSurroundings):
    async def workload(self):
        return NamesConfigMap(copy.deepcopy(self._world.names))

    async def pool(self, load_into):
        listing = {"metadata": {"name": "vllm-goldgate", "resourceVersion": "1"}}
        listing["data"] = dict(self._world.listing)
        return Pool(Deployment(self._world.pool), load_into, {}, listing)

    async def pool_pods(self, pool):
        return [pod.seen for pod in self._world.pods]


class PoolWorld(World):
    surroundings = PoolSurroundings

    def __init__(self, *, room=8, **options):
        self.listing, self.unloadable = {}, set()
        self.pool = pool_deployment(BASE.removeprefix("hf://").partition("@")[0], room=room)
        self.pods = [Pod("a", is_ready=True), Pod("b", is_ready=True)]
        super().__init__(**options)
        self.repository.value = STATIC
        self.set_value(STATIC)
        target = {"configMap": "names", "loadInto": {"deployment": "vllm", "name": "tickets"}}
        target |= {"git": self.spec["target"]["git"]} if self.git else {}
        self.edit(target=target, baseline={"uri": "/adapters/same-0"})

    def create_deployment(self):
        metadata = {"name": "names", "uid": f"n{next(self.uids)}", "resourceVersion": "1"}
        self.deployment = self.names = {"metadata": metadata, "data": {"tickets": STATIC}}
        self.sync()

    @property
    def value(self):
        return self.names["data"].get("tickets")

    def set_value(self, value):
        self.names["data"] = {"tickets": value} if value else {}

    def roll_out(self, *, fails=False):
        """It has no pods."""

    def patch(self, body):
        self.set_value(body["data"]["tickets"])

    def list_versions(self, step):
        self.listing |= step.patch["data"]

    def work(self):
        before = copy.deepcopy(self.pods)
        for pod in self.pods:
            self.load(pod)
        return super().work() or before != self.pods

    def load(self, pod):
        pod.work(self.listing.get("tickets"), self.unloadable)

    @property
    def roles(self):
        """By the content of each listed version."""
        listed = json.loads(self.listing.get("tickets", "[]"))
        return {self.contents[e["source"].partition("#sha256=")[2]]: e["role"] for e in listed}

    def until_reason(self, reason):
        """Jobs go well, but no pod loads anything."""
        for _ in range(10):
            if self.reconcile()["reason"] == reason:
                return self.status
            World.work(self)
        raise AssertionError(f"never {reason}: {self.status}")
