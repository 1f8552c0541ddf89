"""The parts of a running operator."""

from dataclasses import dataclass

from goldgate.api.meta import Json, Kind
from goldgate.controller.copies import CopyKeeper
from goldgate.controller.git.committer import Committer
from goldgate.controller.jobs.launcher import JobLauncher
from goldgate.controller.loop.watches import WorkloadWatches
from goldgate.controller.loop.work_queue import Key, Uptime, WorkQueue
from goldgate.controller.metrics import Metrics
from goldgate.controller.notifications import Notifier
from goldgate.controller.servers.run_api import RunApi
from goldgate.controller.settings import Settings
from goldgate.controller.sources import SourceWatcher
from goldgate.controller.trail import Anchor, Announcer
from goldgate.controller.verify import Verifier
from goldgate.kube.client import Kube
from goldgate.store.store import Store


@dataclass(frozen=True)
class Context:
    settings: Settings
    kube: Kube
    store: Store
    queue: WorkQueue
    jobs: JobLauncher
    copies: CopyKeeper
    run_api: RunApi
    verifier: Verifier
    committer: Committer
    sources: SourceWatcher
    workloads: WorkloadWatches
    uptime: Uptime
    anchor: Anchor
    announcer: Announcer
    metrics: Metrics
    notifier: Notifier

    async def read(self, key: Key, kind: Kind, name: str) -> Json | None:
        """Get an object beside `key`, which is looked at again whenever that object changes."""
        self.queue.depends_on(key, Key(kind, key.namespace, name))
        return await self.kube.get(kind, key.namespace, name)
