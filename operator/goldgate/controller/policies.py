"""Reconciles a GatePolicy."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from goldgate.api.meta import Json, Kind, Status, canonical, digest_of
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Course, Problem, Reason
from goldgate.controller.context import Context
from goldgate.controller.decide.steps import conditions, kstatus
from goldgate.controller.housekeeping import identify, lack_of_room
from goldgate.controller.loop.watches import ANY
from goldgate.controller.loop.work_queue import Key
from goldgate.gate.floors import check_policy
from goldgate.kube.client import POLICY, SUITE
from goldgate.release.audit import AuditAction, AuditEntry, without_private_text
from goldgate.release.change import edit_of
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError, describe

_LONGEST_FIELD = 4096
_RETRY_SECONDS = 10


async def publish_readiness(
    context: Context, kind: Kind, body: Json, state: Problem | str, fields: Json | None = None
) -> None:
    """Write a suite's or policy's status. `state` is its problem, or else its ready message."""
    old, generation = Status.model_validate(body["status"]), body["metadata"]["generation"]
    if isinstance(state, Problem):
        # Anything that may yet appear leaves the resource Reconciling.
        stalled = state.reason.course is Course.FINAL
        claims = kstatus(state.reason, state.message, ready=False, stalled=stalled)
    else:
        claims = kstatus(Reason.READY, state, ready=True)
    new = conditions(old, claims, generation, datetime.now(UTC))
    status = Status(observed_generation=generation, conditions=new).to_json() | (fields or {})
    if status == body["status"]:
        return
    before = old.condition("Ready")
    if isinstance(state, Problem) and not (before and before.reason == state.reason):
        await context.announcer.warn(body, state.reason, state.message)
    await context.kube.write_status(kind, body, status)


def parse_policy(body: Json) -> GatePolicySpec:
    try:
        return GatePolicySpec.model_validate(body.get("spec", {}))
    except ValidationError as error:
        raise Problem(
            Reason.INVALID_SPEC, f"GatePolicy {body['metadata']['name']}: {describe(error)}"
        ) from None


async def reconcile_policy(context: Context, key: Key) -> float | None:
    body = await context.kube.get(POLICY, key.namespace, key.name)
    await identify(context.kube, context.store, key.namespace)
    store, settings = context.store, context.settings
    lack = await asyncio.to_thread(lack_of_room, store, settings, key.namespace)
    if entry := await asyncio.to_thread(_entry, store, key, body):
        if lack:
            # Nothing is promoted by it meanwhile. Its row follows once there is room.
            if body:
                await publish_readiness(context, POLICY, body, lack)
            return _RETRY_SECONDS
        await asyncio.to_thread(store.record, entry)
        await context.announcer.drain()
    if body is None:
        return None
    state: Problem | str = "the policy is valid"
    try:
        policy = parse_policy(body)
        if policy.thresholds:
            await _check_thresholds(context, key, policy)
    except Problem as problem:
        state = problem
    await publish_readiness(context, POLICY, body, state)
    return context.settings.resync_seconds


def _entry(store: Store, key: Key, body: Json | None) -> AuditEntry | None:
    """An audit entry for the policy, if it has changed since its last row."""
    last = store.last_row(key.namespace, POLICY.name, key.name)
    before = _bounded(last.details["after"]) if last else None
    after = _bounded(without_private_text(body.get("spec", {}))) if body else None
    meta = body["metadata"] if body else {}
    is_another = bool(body and last and last.uid != meta["uid"])
    if before == after and not is_another:
        return None
    if before is None or after is None or is_another:
        message = "it was deleted" if after is None else "it is new to goldgate"
    else:
        message = f"changed: {', '.join(_differences(before, after))}"
    return AuditEntry(
        action=AuditAction.CHANGE_POLICY,
        reason=Reason.POLICY_CHANGED,
        message=message,
        namespace=key.namespace,
        kind=POLICY.name,
        name=key.name,
        uid=meta.get("uid") or (last.uid if last else ""),
        details={"before": before, "after": after, **edit_of(meta)},
    )


def _bounded(spec: Json | None) -> Json | None:
    """The spec with a digest in place of each long field. A run keeps its whole policy."""
    return spec and {
        key: f"sha256:{digest_of(value)}" if len(canonical(value)) > _LONGEST_FIELD else value
        for key, value in spec.items()
    }


def _differences(before: Json, after: Json) -> Iterator[str]:
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old != new:
            is_plain = not any(isinstance(each, dict | list | None) for each in (old, new))
            yield f"{key} from {old} to {new}" if is_plain else key


async def _check_thresholds(context: Context, key: Key, policy: GatePolicySpec) -> None:
    """A policy names no suite, so it is at fault only if it fits none of those beside it."""
    context.queue.depends_on(key, Key(SUITE, key.namespace, ANY))
    mismatches = []
    for suite in await context.kube.list(SUITE, key.namespace):
        with suppress(KeyError):
            cases = await asyncio.to_thread(context.store.evidence.cases, suite["status"]["digest"])
            try:
                return check_policy(policy, cases)
            except InputError as error:
                mismatches.append(f"for EvalSuite {suite['metadata']['name']}, {error}")
    if mismatches:
        raise Problem(Reason.INVALID_POLICY, f"its thresholds fit no suite here: {mismatches[0]}")
    return None
