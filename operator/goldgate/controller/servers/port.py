"""The operator's one port: probes, metrics, and the APIs for jobs and commands."""

import asyncio
import logging
from collections import defaultdict

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError

from goldgate.api.reasons import Problem, Reason
from goldgate.controller.context import Context
from goldgate.controller.servers.tokens import AccessTokens
from goldgate.queries import all_queries
from goldgate.queries.access import (
    BAD_INPUT,
    MAX_PARAMS_BYTES,
    METRICS,
    OF_A_NAMESPACE,
    PROBLEM,
    REVIEWER,
    TOKEN_HEADER,
)
from goldgate.replay.protocol import MAX_BODY_BYTES
from goldgate.store.database import Conflict
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError, describe

log = logging.getLogger(__name__)

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_AT_ONCE = 4
_AT_ONCE_PER_NAMESPACE = 2


class QueryApi:
    def __init__(self, store: Store, tokens: AccessTokens) -> None:
        self._store = store
        self._tokens = tokens
        self._queries = all_queries()
        # Queries share the processor with the reconcilers, which must never wait long for them.
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._own_turns: defaultdict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_AT_ONCE_PER_NAMESPACE)
        )

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/queries/{name}", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        try:
            grant = await self._tokens.grant(request.headers.get(TOKEN_HEADER, ""))
        except Problem as problem:
            # Nobody is known yet, so the database's own words stay here.
            return _refusal(PROBLEM, f"{problem.reason}: the token cannot be checked just now")
        if grant is None:
            return _refusal(401, "the operator does not know that token")
        query = self._queries.get(request.match_info["name"])
        if query is None:
            return _refusal(404, "the operator has no such query: use its version of goldgate")
        if query.writes and not grant.may_write:
            name = OF_A_NAMESPACE[REVIEWER] if grant.namespace else REVIEWER
            return _refusal(403, f"that takes the token in the Secret {name}")
        try:
            body = await request.clone(client_max_size=MAX_PARAMS_BYTES).read()
            params = query.params.model_validate_json(body)
        except web.HTTPRequestEntityTooLarge:
            return _refusal(BAD_INPUT, f"a request may have {MAX_PARAMS_BYTES} bytes at most")
        except ValidationError as error:
            return _refusal(BAD_INPUT, describe(error))
        if grant.namespace and getattr(params, "namespace", None) not in (None, grant.namespace):
            return _refusal(403, f"that token opens only the namespace {grant.namespace}")
        store = self._store.within(grant.namespace)
        try:
            async with self._own_turns[grant.namespace], self._turns:
                return await asyncio.to_thread(
                    lambda: web.json_response(
                        query.wire.dump_python(query.answer(store, params), mode="json")
                    )
                )
        except InputError as error:
            return _refusal(BAD_INPUT, str(error))
        except Problem as problem:
            return _refusal(PROBLEM, str(problem))
        except Conflict:
            return _refusal(PROBLEM, "Conflict: someone else wrote first: try again")


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status)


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
