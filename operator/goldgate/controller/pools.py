"""Asks the sidecars of a pool what their servers have loaded."""

import asyncio
from contextlib import suppress

import aiohttp

from goldgate.api.meta import Json
from goldgate.api.pool import REPORT_PATH, PodReport
from goldgate.targets.pool import PoolPod
from goldgate.targets.workload import at, is_ready

_SECONDS = 2
_LARGEST_REPORT = 2**20


async def ask_pods(pods: list[Json], port: int) -> list[PoolPod]:
    """Of those that have an address, and are not on their way out."""
    running = [
        pod
        for pod in pods
        if at(pod, "status.podIP")
        and at(pod, "status.phase") not in ("Failed", "Succeeded")
        and "deletionTimestamp" not in pod["metadata"]
    ]
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(_SECONDS)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as web:
        return await asyncio.gather(*(_ask(web, pod, port) for pod in running))


async def _ask(web: aiohttp.ClientSession, pod: Json, port: int) -> PoolPod:
    ip, report = pod["status"]["podIP"], None
    url = f"http://{f'[{ip}]' if ':' in ip else ip}:{port}{REPORT_PATH}"
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with web.get(url, allow_redirects=False, auto_decompress=False) as answer:
            if answer.status == 200 and 0 < (answer.content_length or 0) <= _LARGEST_REPORT:
                report = PodReport.model_validate_json(await answer.read())
    return PoolPod(pod["metadata"]["name"], is_ready(pod), report)
