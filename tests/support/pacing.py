"""Scripted models whose replies wait for an event, so that no test rests on a machine's speed."""

import asyncio

from tests.support.endpoint import question


def silent_on(orders, model):
    """Never answers about these, so a veto comes before them."""

    def reply(request):
        is_held = any(f"order {n} " in question(request) for n in orders)
        return asyncio.Event().wait() if is_held else model(request)

    return reply


def in_company(count, model):
    """Holds its first replies until `count` requests are in flight together."""
    arrived, is_full = [], asyncio.Event()

    async def reply(request):
        arrived.append(request)
        if len(arrived) >= count:
            is_full.set()
        # A client that asks one at a time gets an error, and does not hang the test.
        async with asyncio.timeout(60):
            await is_full.wait()
        return model(request)

    return reply
