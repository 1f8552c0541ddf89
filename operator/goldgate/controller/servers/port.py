"""The operator's one port: probes, metrics, and the APIs for jobs and commands."""

import asyncio
import logging

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.context import Context
from goldgate.controller.servers.query_api import QueryApi
from goldgate.controller.servers.tokens import AccessTokens
from goldgate.queries.access import METRICS
from goldgate.replay.protocol import MAX_BODY_BYTES

log = logging.getLogger(__name__)

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


async def serve(context: Context, listen: tuple[str, int], tokens: AccessTokens) -> web.AppRunner:
    needs_token = context.settings.metrics_need_token
    if needs_token is None:
        needs_token = listen[0] not in _LOOPBACK

    async def metrics(request: web.Request) -> web.Response:
        presented = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if needs_token and not tokens.opens_metrics(presented):
            raise web.HTTPUnauthorized(text=f"send the token in the Secret {METRICS} as a bearer")
        text = await asyncio.to_thread(generate_latest, context.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(request: web.Request) -> web.Response:
        try:
            await asyncio.to_thread(context.store.chain_head)
        except Problem as problem:
            raise web.HTTPServiceUnavailable(text=problem.reason) from problem
        if context.store.database.is_full:
            raise web.HTTPServiceUnavailable(text=Reason.DATABASE_FULL)
        return await healthy(request)

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", healthy), web.get("/readyz", ready)]
    )
    app.add_routes(context.run_api.routes())
    app.add_routes(QueryApi(context.store, tokens).routes())
    server = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await server.setup()
    try:
        await web.TCPSite(server, *listen).start()
    except OSError as error:
        raise Problem(Reason.CANNOT_LISTEN, f"{error.strerror}: choose another --listen") from None
    log.info("listening on %s:%d", *listen)
    return server
