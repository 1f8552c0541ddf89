"""Serves the viewer on loopback, to whoever has the token that its addresses start with."""

import asyncio
import hmac
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.typedefs import Handler

from goldgate.api.problem import Problem
from goldgate.cli.viewer.site import Fields, Redirect, Routes
from goldgate.report.viewer.pages import ASSETS, asset
from goldgate_scorers.errors import InputError

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    # The token is in every address. A cookie would also go to every other port of this host.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}: choose another --port") from None


async def serve(site: Routes, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Until Ctrl-C."""
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()
    for each in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(each, stopped.set)
    # One thread, as a connection to a cluster has an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        runner = web.AppRunner(_application(site, thread), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            on_ready()
            await stopped.wait()
        finally:
            await runner.cleanup()


def _application(site: Routes, thread: ThreadPoolExecutor) -> web.Application:
    root = site.pages.links.root

    def page_of(text: str, status: int = 200) -> web.Response:
        body = text.encode(errors="replace")
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any port, which a tunnel may change. Another name is a web page that poses as this host.
        is_local = request.headers.get("Host", "").partition(":")[0] in (LOOPBACK, "localhost")
        start = request.raw_path[: len(root)].encode(errors="replace")
        response: web.StreamResponse
        if not (is_local and hmac.compare_digest(start, root.encode())):
            response = web.Response(
                status=403, text="Open the address that `goldgate view` printed."
            )
        else:
            try:
                response = await handler(request)
            except web.HTTPNotFound:
                response = page_of(site.pages.render("trouble", said="There is no such page."), 404)
            except (InputError, Problem) as error:
                status = 404 if isinstance(error, InputError) else 502
                response = page_of(site.pages.render("trouble", said=str(error)), status)
        response.headers.update(_HEADERS)
        return response

    def showing(page: Callable[[Fields], str | Redirect]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            form = {key: str(value) for key, value in (await request.post()).items()}
            language = {"lang": request.headers.get("Accept-Language", "")[:2]}
            fields = {**language, **request.query, **form, **request.match_info}
            shown = await asyncio.get_running_loop().run_in_executor(thread, page, fields)
            if isinstance(shown, Redirect):
                return web.Response(status=303, headers={"Location": shown.to})
            return page_of(shown)

        return handle

    async def static(request: web.Request) -> web.Response:
        name = request.path.removeprefix(root)
        return web.Response(text=asset(name), content_type=ASSETS[name][0])

    application = web.Application(middlewares=[guard])
    application.add_routes(
        [
            web.get(root, showing(site.home)),
            web.get(root + "rollouts/{namespace}/{rollout}", showing(site.rollout)),
            web.get(root + "runs/{run}", showing(site.run)),
            web.get(root + "runs/{run}/trials", showing(site.case)),
            web.get(root + "label", showing(site.label)),
            web.post(root + "label", showing(site.store_label)),
            *(web.get(root + name, static) for name in ASSETS),
        ]
    )
    return application
