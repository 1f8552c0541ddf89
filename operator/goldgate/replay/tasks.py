"""Coroutines that stand and fall together."""

import asyncio
from collections.abc import Awaitable


async def until_one_ends(*work: Awaitable[None]) -> None:
    """Then the others are cancelled. Unlike a TaskGroup, it raises that one's error as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
