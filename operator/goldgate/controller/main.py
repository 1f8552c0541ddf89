"""Puts the operator together and runs it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from goldgate.api.reasons import Problem, Reason
from goldgate.controller.context import Context
from goldgate.controller.copies import CopyKeeper
from goldgate.controller.git.committer import Committer
from goldgate.controller.housekeeping import Housekeeper
from goldgate.controller.jobs.launcher import JobLauncher
from goldgate.controller.loop.lease import LeadershipLost, Lease
from goldgate.controller.loop.watches import WorkloadWatches, watch
from goldgate.controller.loop.work_queue import BEAT_SECONDS, Key, Uptime, WorkQueue
from goldgate.controller.metrics import Metrics
from goldgate.controller.notifications import Notifier
from goldgate.controller.policies import reconcile_policy
from goldgate.controller.rollouts import reconcile_rollout, unfinished
from goldgate.controller.servers.port import serve
from goldgate.controller.servers.run_api import RunApi
from goldgate.controller.servers.tokens import AccessTokens
from goldgate.controller.settings import Settings
from goldgate.controller.sources import SourceWatcher
from goldgate.controller.suites.reconcile import reconcile_suite
from goldgate.controller.trail import Anchor, Announcer
from goldgate.controller.verify import Verifier
from goldgate.kube.client import NAMESPACE, POLICY, ROLLOUT, SUITE, UNREACHABLE, ApiError, Kube
from goldgate.release.audit import AuditRow
from goldgate.release.runs import Stage
from goldgate.replay.dispatch import until_one_ends
from goldgate.store.database import Conflict
from goldgate.store.store import Store

log = logging.getLogger(__name__)

_THREADS = 64
_RECONCILERS = {ROLLOUT: reconcile_rollout, SUITE: reconcile_suite, POLICY: reconcile_policy}


async def run_operator(
    settings: Settings, store: Store, listen: tuple[str, int], own_url: str
) -> None:
    """Run the operator until SIGINT or SIGTERM."""
    # The default is six on two cores, which a few busy runs would take from every reconcile.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    async with AsyncExitStack() as stack:
        kube = await Kube.connect()
        stack.push_async_callback(kube.close)
        await _require_resources(kube, settings)
        context = _assemble(settings, kube, store, own_url)
        stack.push_async_callback(context.jobs.close)
        await context.jobs.open()
        tokens = AccessTokens(kube, store, own_url)
        await tokens.refresh()
        server = await serve(context, listen, tokens)
        stack.push_async_callback(server.cleanup)
        # SQLite has one operator by its nature, which should not wait out its own old Lease.
        lease = Lease(kube) if store.database.is_shared else None
        if lease:
            stack.push_async_callback(lease.release)
        # A standby watches too, so its queue is full and current when it takes over.
        await until_one_ends(
            watch(kube, context.queue, settings.namespaces),
            _lead(context, lease, tokens),
            _every(30, tokens.refresh),
        )


def _assemble(settings: Settings, kube: Kube, store: Store, own_url: str) -> Context:
    queue, metrics, announcer = WorkQueue(), Metrics(store), Announcer(kube, store)

    def follow_tenant(row: AuditRow) -> None:
        if row.kind == NAMESPACE.name:
            queue.changed(Key(NAMESPACE, row.namespace, row.name))

    announcer.listeners += [metrics.count_row, follow_tenant]
    return Context(
        settings=settings,
        kube=kube,
        store=store,
        queue=queue,
        jobs=JobLauncher(kube, store, settings, own_url),
        copies=CopyKeeper(kube, store, settings),
        run_api=RunApi(kube, store, settings, queue),
        verifier=Verifier(kube, store, settings, queue),
        committer=Committer(kube, settings, queue),
        sources=SourceWatcher(kube, settings, queue),
        workloads=WorkloadWatches(kube, queue, settings.namespaces),
        uptime=Uptime(),
        anchor=Anchor(kube, store),
        announcer=announcer,
        metrics=metrics,
        notifier=Notifier(kube, settings, store, metrics.registry),
    )


async def _require_resources(kube: Kube, settings: Settings) -> None:
    for kind in _RECONCILERS:
        try:
            await kube.request("GET", kind.path(settings.scopes[0]), query={"limit": "1"})
        except ApiError as error:
            is_missing = error.status == 404
            remedy = "kubectl apply -f crds/" if is_missing else "check the operator's RBAC"
            message = f"cannot list {kind.plural} ({error}): {remedy}"
            raise Problem(Reason.RESOURCE_UNAVAILABLE, message) from None
        except UNREACHABLE as error:
            message = f"the API server does not answer: {error}"
            raise Problem(Reason.CLUSTER_UNREACHABLE, message) from None


async def _lead(context: Context, lease: Lease | None, tokens: AccessTokens) -> None:
    if lease:
        await lease.acquire()
    context.uptime.beat()
    context.run_api.is_leader = lambda: lease is None or lease.is_held
    anchor, store = context.anchor, context.store
    housekeeper = Housekeeper(store, context.settings)
    for collector in (anchor, housekeeper):
        context.metrics.registry.register(collector)
    tenants: set[str] = set()
    open_runs: set[str] = set()
    is_first_look = True

    async def reconcile(key: Key) -> float | None:
        tenants.add(key.namespace)
        context.queue.depends_on(key, Key(NAMESPACE, key.namespace, key.namespace))
        try:
            return await _RECONCILERS[key.kind](context, key)
        except (Conflict, ApiError) as error:
            if isinstance(error, ApiError) and error.status != 409:
                raise
            return 0.05

    async def follow_ended_runs() -> None:
        """Free what ended runs held in memory, and wake the runs that wait for their slots."""
        nonlocal open_runs
        before, open_runs = open_runs, await asyncio.to_thread(store.open_run_ids)
        context.run_api.keep_only(open_runs)
        for run in await asyncio.to_thread(store.open_runs) if before - open_runs else ():
            if run.stage is Stage.QUEUED:
                context.queue.add(Key.of(run))

    async def look_at_open_runs() -> None:
        nonlocal is_first_look
        # Evidence outlives its rollouts.
        past = await asyncio.to_thread(store.namespaces)
        tenants.update(filter(context.settings.watches, past))
        # Their rollouts may have been deleted while no operator was watching.
        for run in await asyncio.to_thread(store.open_runs):
            context.queue.add(Key.of(run), routine=True)
        for key in await asyncio.to_thread(unfinished, store):
            context.queue.add(key, routine=True)
        for seen in await asyncio.to_thread(store.statuses) if is_first_look else ():
            key = Key(ROLLOUT, seen.metadata.namespace, seen.metadata.name)
            if context.settings.watches(key.namespace):
                context.queue.add(key, routine=True)
        is_first_look = False

    async def hand_out_tokens() -> None:
        await tokens.hand_out(tenants)

    async def heartbeat() -> None:
        await context.kube.request("GET", "/version")
        await asyncio.to_thread(store.chain_head)
        context.uptime.beat()

    tasks = [
        _every(BEAT_SECONDS, heartbeat),
        _every(1, context.jobs.stop_ended),
        _every(1, context.copies.sweep),
        _every(1, anchor.advance),
        _every(5, context.announcer.drain),
        _every(0.5, follow_ended_runs),
        _every(30, tokens.advertise),
        _every(1, hand_out_tokens),
        _every(60, look_at_open_runs),
        _every(60, context.notifier.find_stuck_rollouts),
        _every(1, housekeeper.tidy_if_due),
        *(_every(1, sender.notify) for sender in context.notifier.senders),
    ]
    try:
        work = context.queue.run(reconcile, context.metrics.count_error)
        await until_one_ends(work, *tasks, *([lease.keep()] if lease else []))
    except LeadershipLost:
        raise Problem(
            Reason.LEADERSHIP_LOST, "the Lease was not renewed in time, so this replica stops"
        ) from None


async def _every(seconds: float, task: Callable[[], Awaitable[None]]) -> None:
    failing = False
    while True:
        try:
            await task()
            failing = False
        except Exception as error:
            if not failing:
                log.warning("%s failed, and will be tried again: %r", task.__name__, error)
            failing = True
        await asyncio.sleep(seconds)
