"""Reconciles an AdapterRollout: observe, choose the next step, act, until it has to wait."""

import asyncio
import logging
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from pydantic import ValidationError

from goldgate.api.meta import CONFIG_MAP, POD, Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import (
    CANARY_VERIFIED,
    AdapterRollout,
    AdapterRolloutStatus,
    Phase,
    SeenRollout,
    ShortNames,
)
from goldgate.controller.context import Context
from goldgate.controller.decide import preview, steps
from goldgate.controller.decide.next_step import next_step
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.status import phase_since, status_of
from goldgate.controller.decide.steps import Claim, Wait, conditions, kstatus, shorten
from goldgate.controller.housekeeping import identify, lack_of_room
from goldgate.controller.loop.lease import LeadershipLost
from goldgate.controller.loop.work_queue import Key
from goldgate.controller.observe import observe
from goldgate.controller.surroundings import ClusterReader, StoredScores
from goldgate.kube.client import ROLLOUT, ApiError
from goldgate.release.audit import AuditAction, AuditEntry
from goldgate.release.runs import Stage
from goldgate.store.database import Conflict
from goldgate.store.store import Store
from goldgate_scorers.errors import describe

log = logging.getLogger(__name__)

_turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


async def reconcile_rollout(context: Context, key: Key) -> float | None:
    while True:
        body = await context.kube.get(ROLLOUT, key.namespace, key.name)
        if body is None or "deletionTimestamp" in body["metadata"]:
            context.metrics.forget(key)
            context.sources.news(key, None)
            await _store_status(context, key, None)
            await _end_runs(context, key, Reason.DELETED, "the rollout was deleted")
            return await _see_through(context, key)
        context.queue.concerns(key, body["status"].get("run"))
        try:
            rollout = AdapterRollout.model_validate(body)
            wait = await _finish_elsewhere(context, key, body, rollout)
            wait = wait or await _advance(context, key, body, rollout)
        except ValidationError as error:
            if error.title != AdapterRollout.__name__:
                raise
            context.sources.news(key, None)
            await _end_runs(context, key, Reason.SUPERSEDED, "the rollout has changed")
            wait = Wait(Phase.ERROR, Reason.INVALID_SPEC, describe(error))
            await _publish_without_observing(context, key, body, wait)
        except Problem as problem:
            wait = Wait(Phase.PENDING, problem.reason, problem.message, requeue_after=2)
            if _is_settled(body):
                status = AdapterRolloutStatus.model_validate(body["status"])
                await context.metrics.observe(key, status, None)
            else:
                await _publish_without_observing(context, key, body, wait)
        if wait:
            waits = (wait.requeue_after, wait.due_after, context.settings.resync_seconds)
            return min(each for each in waits if each is not None)


async def _see_through(context: Context, key: Key) -> float | None:
    """A deleted rollout's patch is still verified and, if it fails, rolled back."""
    while rollout := (await asyncio.to_thread(unfinished, context.store)).get(key):
        if wait := await _advance(context, key, None, rollout):
            return wait.requeue_after or context.settings.resync_seconds
    context.verifier.state(key, None)
    context.committer.job(key, is_wanted=False)
    return None


async def _finish_elsewhere(
    context: Context, key: Key, body: Json, rollout: AdapterRollout
) -> Wait | None:
    """A change to the workload that it named before is seen through first."""
    workload = rollout.spec.target.workload
    if not rollout.status.target or rollout.status.target.split("/")[1] == workload:
        return None
    while former := (await asyncio.to_thread(unfinished, context.store)).get(key):
        if former.spec.target.workload == workload:
            break
        if wait := await _advance(context, key, None, former):
            await _publish_without_observing(context, key, body, wait)
            return wait
    return None


def unfinished(store: Store) -> dict[Key, AdapterRollout]:
    """The rollouts that have a patch under way, each as if it had been deleted."""
    found = {}
    for state in store.changing():
        if body := state.change and state.change.rollout:
            metadata = body["metadata"] | {"deletionTimestamp": ""}
            rollout = AdapterRollout.model_validate(body | {"metadata": metadata})
            found[Key(ROLLOUT, rollout.metadata.namespace, rollout.metadata.name)] = rollout
    return found


async def _advance(
    context: Context, key: Key, body: Json | None, rollout: AdapterRollout
) -> Wait | None:
    """Take one step. Rollouts that share a workload do so in turn."""
    async with _turns.setdefault((key.namespace, rollout.spec.target.workload), asyncio.Lock()):
        seen = await observe(
            context.store,
            context.settings,
            rollout,
            ClusterReader(context, key, rollout),
            StoredScores(context.store),
        )
        context.queue.concerns(key, seen.gate.run.id if seen.gate.run else None)
        if seen.is_deleted and not seen.state.change:
            return Wait(Phase.PENDING, Reason.DELETED, "", requeue_after=1)
        step = next_step(seen)
        if not context.run_api.is_leader():
            raise LeadershipLost
        if isinstance(step, steps.StartCopy):
            try:
                await context.copies.start(key.namespace, step.pod)
                return None
            except Problem as problem:
                step = preview.after_refusal(seen, step, problem)
        match step:
            case steps.Record():
                await _record(context, step)
                return None
            case steps.StartVerifying():
                context.verifier.start(step.check, step.run, step.verify, step.pod_labels)
                return None
            case steps.StartCommit():
                context.committer.start(key, step.request, context.run_api.is_leader)
                return None
            case steps.DeletePods():
                await _delete_pods(context, key, step)
                return None
            case steps.ListVersions():
                refusal = await _list_versions(context, key, step)
                if refusal is None:
                    return None
                step = refusal
            case steps.PatchWorkload():
                refusal = await _patch(context, seen, step)
                if refusal is None:
                    await _record(context, step.then)
                    return None
                step = refusal
    if body is None:
        return step if isinstance(step, Wait) else None
    if isinstance(step, steps.StartJob):
        return await _start(context, key, body, seen, step)
    assert isinstance(step, Wait)
    await _publish(context, key, body, seen, step)
    return step


async def _record(context: Context, record: steps.Record) -> None:
    await asyncio.to_thread(context.store.record, record.entry, *record.runs, state=record.state)
    if record.entry:
        await context.announcer.drain()


async def _start(
    context: Context, key: Key, body: Json, seen: Observed, step: steps.StartJob
) -> Wait | None:
    """Start a run's job, which the next reconcile finds."""
    is_gate = not step.run.kind.is_drift
    # Said first, as an embedded Ray takes a while to start.
    if is_gate and seen.rollout.status.reason != Reason.RAY_UNAVAILABLE:
        starting = Wait(
            Phase.EVALUATING, Reason.STARTING, f"{step.run.candidate.name}: starting the job"
        )
        body = await _publish(context, key, body, seen, starting)
    try:
        await context.jobs.start(step.run)
    except Problem as problem:
        wait = Wait.pending(problem)
        if is_gate:
            await _publish(context, key, body, seen, wait)
        return wait
    return None


async def _patch(context: Context, seen: Observed, step: steps.PatchWorkload) -> Wait | None:
    meta, target, patch = seen.rollout.metadata, seen.spec.target, step.patch
    manager = f"goldgate-{meta.name}"
    try:
        if patch.server_side:
            await context.kube.apply(target.kind, meta.namespace, patch.body, manager=manager)
        else:
            await context.kube.merge(
                target.kind, meta.namespace, target.name, patch.body, fieldManager=manager
            )
    except ApiError as error:
        return _refused(target.title, error)
    return None


async def _list_versions(context: Context, key: Key, step: steps.ListVersions) -> Wait | None:
    try:
        await context.kube.merge(
            CONFIG_MAP,
            key.namespace,
            step.config_map,
            step.patch,
            fieldManager=f"goldgate-{key.name}",
        )
    except ApiError as error:
        return _refused(f"ConfigMap {step.config_map}", error)
    return None


def _refused(title: str, error: ApiError) -> Wait:
    if error.status not in (400, 403, 422):
        raise error
    message = f"the API server refused to patch {title}: {error.message}"
    return Wait.pending(Problem(Reason.PATCH_REFUSED, message))


async def _delete_pods(context: Context, key: Key, step: steps.DeletePods) -> None:
    for name in step.names:
        try:
            await context.kube.delete(POD, key.namespace, name)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            log.warning("%s: the API server refused to delete the pod %s: %s", key, name, error)
    await _record(context, step.then)


async def _publish(context: Context, key: Key, body: Json, seen: Observed, wait: Wait) -> Json:
    status = status_of(seen, wait)
    await context.metrics.observe(key, status, seen)
    return await _write(context, key, body, status)


async def _publish_without_observing(context: Context, key: Key, body: Json, wait: Wait) -> None:
    old = AdapterRolloutStatus.model_validate(body["status"])
    generation = body["metadata"]["generation"]
    claims = kstatus(wait.reason, wait.message, ready=False, stalled=wait.requeue_after is None)
    # Its absence would let a canary through.
    if canary := old.condition(CANARY_VERIFIED):
        claims.append(Claim(canary.type, canary.status, Reason(canary.reason), canary.message))
    now = datetime.now(UTC)
    status = AdapterRolloutStatus(
        observed_generation=generation,
        conditions=conditions(old, claims, generation, now),
        phase=wait.phase,
        phase_since=phase_since(old, wait.phase, generation, now),
        reason=wait.reason,
        message=shorten(wait.message),
        followed=old.followed,
        target=old.target,
        baseline=old.baseline,
        serving=old.serving,
        refused=old.refused,
        change=old.change,
        audit_row=old.audit_row,
        short=ShortNames(serving=old.short.serving) if old.short else None,
        last_action=old.last_action,
    )
    await context.metrics.observe(key, status, None)
    await _write(context, key, body, status)


async def _write(context: Context, key: Key, body: Json, status: AdapterRolloutStatus) -> Json:
    old = AdapterRolloutStatus.model_validate(body["status"])
    # First, so that whoever has waited for this status finds it in `explain` too.
    if status.reason != Reason.DATABASE_UNAVAILABLE:
        await _store_status(context, key, SeenRollout.of(body["metadata"], status))
    if status == old:
        return body
    reason = Reason(status.reason or "")
    is_stuck = status.phase is Phase.PENDING and not reason.is_ordinary_wait
    # Every other cause has an audit row, and so an Event already.
    if (is_stuck or reason is Reason.INVALID_SPEC) and reason != old.reason:
        await context.announcer.warn(body, reason, status.message or "")
    written = await context.kube.write_status(ROLLOUT, body, status.to_json())
    if (status.phase, status.reason) != (old.phase, old.reason):
        fields = key.log_fields(status.run) | {"phase": status.phase, "reason": status.reason}
        log.info("%s is %s: %s", key, status.phase, status.reason, extra=fields)
    return written


async def _store_status(context: Context, key: Key, seen: SeenRollout | None) -> None:
    """Copy the status to the store, for `explain` and the viewer. A failure is retried later."""
    store = context.store
    try:
        stored = await asyncio.to_thread(store.status, key.namespace, key.name)
        if seen == stored:
            return
        # An invalid rollout is never observed, and may be the first of a namespace made anew.
        await identify(context.kube, store, key.namespace)
        # Over its quota, a team must not fill the store by making rollouts.
        if stored or not await asyncio.to_thread(
            lack_of_room, store, context.settings, key.namespace
        ):
            await asyncio.to_thread(store.set_status, key.namespace, key.name, seen)
    except (Problem, Conflict) as error:
        log.debug("%s: its status was not stored: %s", key, error)


def _is_settled(body: Json) -> bool:
    """Whether the status is final, and so still holds while the database is away."""
    status = AdapterRolloutStatus.model_validate(body["status"])
    is_current = status.observed_generation == body["metadata"]["generation"]
    return is_current and status.condition("Reconciling") is None


async def _end_runs(context: Context, key: Key, reason: Reason, message: str) -> None:
    for run in await asyncio.to_thread(context.store.open_runs):
        if Key.of(run) != key:
            continue
        entry = AuditEntry(
            action=AuditAction.SUPERSEDE,
            reason=reason,
            message=message,
            namespace=key.namespace,
            name=key.name,
            uid=run.owner.uid,
            target=run.owner.target,
            run=run.id,
            candidate=run.candidate.name,
        )
        ended = run.moved_to(Stage.SUPERSEDED, datetime.now(UTC))
        await asyncio.to_thread(context.store.record, entry, ended)
