"""Puts the sidecar together and runs it."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from goldgate.api.meta import CONFIG_MAP
from goldgate.api.pool import READY_PATH, REPORT_PATH, SERVER_KEY
from goldgate.api.reasons import Problem, Reason
from goldgate.kube.client import UNREACHABLE, ApiError, Kube
from goldgate.replay.dispatch import until_one_ends
from goldgate.sidecar.loader import Loader, ReadListing
from goldgate.sidecar.relay import LARGEST_BODY, Relay
from goldgate.sidecar.server import ModelServer

# Less than the five seconds after which the server closes an idle connection.
_IDLE_SECONDS = 2
_REWATCH_SECONDS = 1
_RESYNC_SECONDS = 30


class Ports(NamedTuple):
    host: str | None
    clients: int
    server: int
    status: int


@asynccontextmanager
async def serving(
    read: ReadListing, folder: Path, ports: Ports, environment: Mapping[str, str]
) -> AsyncIterator[Loader]:
    """A loader that does not run yet, behind its two ports."""
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        )
        key = environment.get(SERVER_KEY, "").strip()
        server = ModelServer(client, f"http://127.0.0.1:{ports.server}", key)
        loader = Loader(server, read, folder, environment)

        async def ready(_: web.Request) -> web.Response:
            return web.Response(status=503 if loader.lack else 200, text=loader.lack or "ready")

        async def report(_: web.Request) -> web.Response:
            return web.json_response(loader.report.to_json())

        relay, status = web.Application(client_max_size=LARGEST_BODY), web.Application()
        relay.router.add_route("*", "/{path:.*}", Relay(client, server, loader).handle)
        status.add_routes([web.get(READY_PATH, ready), web.get(REPORT_PATH, report)])
        for application, port in ((relay, ports.clients), (status, ports.status)):
            # A client that leaves must end its generation.
            runner = web.AppRunner(
                application, access_log=None, handler_cancellation=True, auto_decompress=False
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            try:
                await web.TCPSite(runner, ports.host, port, backlog=2048).start()
            except OSError as error:
                message = (
                    f"cannot listen on port {port} ({error.strerror}): give the server another"
                )
                raise Problem(Reason.CANNOT_LISTEN, message) from None
        yield loader


async def run_sidecar(config_map: str, folder: Path, ports: Ports) -> None:
    """Run until SIGINT or SIGTERM."""
    stop, kube = asyncio.Event(), await Kube.connect()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def read() -> Mapping[str, str]:
        about = f"the ConfigMap {kube.namespace}/{config_map}"
        try:
            found = await kube.get(CONFIG_MAP, kube.namespace, config_map)
        except (ApiError, *UNREACHABLE) as error:
            message = f"cannot read {about} ({error}): check the pod's Role"
            raise Problem(Reason.CLUSTER_UNREACHABLE, message) from None
        if found is None:
            raise Problem(Reason.WORKLOAD_NOT_FOUND, f"{about} does not exist: create it, empty")
        return dict(found.get("data", {}))

    async def watch() -> None:
        while True:
            with suppress(ApiError, ValueError, *UNREACHABLE):
                async for _ in kube.watch(CONFIG_MAP, kube.namespace, config_map):
                    await loader.refresh()
            await asyncio.sleep(_REWATCH_SECONDS)

    async def resync() -> None:
        # A watch can die without a word.
        while True:
            await loader.refresh()
            await asyncio.sleep(_RESYNC_SECONDS)

    async def stopped() -> None:
        await stop.wait()

    try:
        async with serving(read, folder, ports, os.environ) as loader:
            await until_one_ends(loader.run(), watch(), resync(), stopped())
    finally:
        await kube.close()
