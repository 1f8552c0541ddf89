"""Keeps the store's tenants in step with the cluster's namespaces, and within their shares."""

import asyncio
import math

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.settings import Settings
from goldgate.kube.client import NAMESPACE, ApiError, Kube
from goldgate.store.database import full_problem
from goldgate.store.store import Store

_SHARE_OF_THE_VOLUME = 0.2


def allowance(store: Store, gigabytes: float) -> float:
    """In bytes. A setting is no bound on a volume that is smaller than it."""
    volume = store.database.volume
    return min(gigabytes * 1e9, volume.size * _SHARE_OF_THE_VOLUME if volume else math.inf)


def lack_of_room(store: Store, settings: Settings, namespace: str) -> Problem | None:
    """Why the namespace may have nothing more stored than what a way back needs."""
    if store.tenants.held(namespace) > (limit := allowance(store, settings.record_gigabytes)):
        return Problem(
            Reason.RECORD_QUOTA_EXCEEDED,
            f"this namespace's runs, scores and audit rows take over {limit / 1e9:.3g} GB, so only"
            " a rollback can begin: have the operator's recordGigabytes raised, or its volume"
            " enlarged",
        )
    return None if store.database.has_room() else full_problem()


async def identify(kube: Kube, store: Store, namespace: str) -> bool:
    """Have the name stand for the namespace that has it now. True if it stood for another."""
    known = await asyncio.to_thread(store.tenants.uid, namespace)
    try:
        body = await kube.get(NAMESPACE, "", namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        message = f"the operator may not get the namespace {namespace}: give it the chart's rights"
        raise Problem(Reason.RESOURCE_UNAVAILABLE, message) from None
    if body is None:
        await asyncio.to_thread(store.tenants.end, namespace, known)
        return False
    uid, created = body["metadata"]["uid"], body["metadata"]["creationTimestamp"]
    if uid == known:
        return False
    return await asyncio.to_thread(store.admit, namespace, uid, created)
