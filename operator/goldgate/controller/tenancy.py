"""Keeps the store's tenants in step with the cluster's namespaces."""

import asyncio

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.kube.client import NAMESPACE, ApiError, Kube
from goldgate.store.store import Store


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
