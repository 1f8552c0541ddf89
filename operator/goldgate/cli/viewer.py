"""The web server of `goldgate view`: on loopback, for whoever has the token in its address."""

import asyncio
import hmac
import signal
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from goldgate.api.reasons import Problem
from goldgate.api.rollout import SeenRollout
from goldgate.cli.cluster import Connection
from goldgate.kube.client import ROLLOUT
from goldgate.queries import P, Query, R, labels
from goldgate.queries.pages import case_page, run_page
from goldgate.queries.rollouts import overview, rollout_page
from goldgate.report.labelling import LANGUAGES
from goldgate.report.viewer import RolloutLine
from goldgate.report.viewer_html import ASSETS, Pages, asset
from goldgate_scorers.errors import InputError

Fields = Mapping[str, str]
"""The fields of the path, the query string and the form."""


class Redirect(NamedTuple):
    to: str


@dataclass(frozen=True)
class Routes:
    connection: Connection
    pages: Pages
    namespace: str | None
    """None: all that the user may see."""
    by: str | None = None

    def opened_at(self, rollout: str | None, run: str | None) -> str:
        """The first page's path. It is made once now, so that a fault shows in the terminal."""
        self.pages.prepare()
        if not (rollout or run):
            self.home({})
            return self.pages.to()
        line = self._ask(run_page, {"run": run, "rollout": rollout})[1].line
        path = ("runs", run) if run else ("rollouts", line.namespace, line.rollout)
        return self.pages.to(*path)

    def home(self, fields: Fields) -> str:
        params, page = self._ask(overview, {**fields, "namespace": self.namespace})
        queues = self._ask(labels.queues, {})[1]
        lines, lack = self._live(page.rollouts, self.namespace)
        page = page.model_copy(update={"rollouts": lines})
        return self.pages.render("home", page=page, number=params.page, queues=queues, lack=lack)

    def rollout(self, fields: Fields) -> str:
        params, page = self._ask(rollout_page, fields)
        lines, lack = self._live([page.standing], page.standing.namespace)
        if own := [line for line in lines if line.rollout == page.standing.rollout]:
            page = page.model_copy(update={"standing": own[0]})
        else:
            lack = "This rollout has been deleted."
        return self.pages.render("rollout", page=page, number=params.page, lack=lack)

    def _live(
        self, stored: list[RolloutLine], namespace: str | None
    ) -> tuple[list[RolloutLine], str | None]:
        """The rollouts as the cluster has them now. Failing that, as they are stored, and why."""
        if self.connection.database_url:
            return stored, None
        try:
            found = self.connection.call(self.connection.kube.list(ROLLOUT, namespace))
        except Problem as problem:
            return stored, f"This shows what is stored, not the live status: {problem.message}"
        known = {(line.namespace, line.rollout): line for line in stored if line.has_runs}
        return [
            RolloutLine.of(each, known.get((each.metadata.namespace, each.metadata.name)))
            for each in map(SeenRollout.model_validate, found)
        ], None

    def run(self, fields: Fields) -> str:
        params, page = self._ask(run_page, fields)
        return self.pages.render("run", page=page, asked=params)

    def case(self, fields: Fields) -> str:
        params, page = self._ask(case_page, fields)
        return self.pages.render("case", page=page, asked=params)

    def label(self, fields: Fields) -> str | Redirect:
        params, answer = self._ask(labels.next_item, fields)
        kept, who = self._kept(fields), self.connection.labeller(self.by)
        if answer.item and not params.item:
            # An address of its own, so that going back shows the item again.
            return Redirect(self.pages.to("label", item=answer.item.id, **kept))
        return self.pages.render("label", **dict(answer), kept=kept, skip=params.skip, who=who)

    def store_label(self, fields: Fields) -> Redirect:
        if fields.get("label") not in ("pass", "fail"):
            raise InputError("a label is pass or fail")
        given = {fields.get("item", ""): fields["label"] == "pass"}
        self._ask(labels.add, {**fields, "by": self.connection.labeller(self.by), "labels": given})
        return Redirect(self.pages.to("label", **self._kept(fields)))

    def _kept(self, fields: Fields) -> dict[str, str]:
        """What stays the same from one item to the next."""
        kept = {key: fields[key] for key in ("namespace", "grader", "skip") if key in fields}
        return kept | {"lang": fields["lang"] if fields.get("lang") in LANGUAGES else "en"}

    def _ask(self, query: Query[P, R], fields: Mapping[str, object]) -> tuple[P, R]:
        params = query.parse({"namespace": self.namespace, **fields})
        return params, self.connection.ask(query, params)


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
    """Serve the viewer until Ctrl-C."""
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
    root = site.pages.root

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
                was_label = request.method == "POST"
                about = {"was_label": was_label, "may_pass": status == 502 and not was_label}
                response = page_of(site.pages.render("trouble", said=str(error), **about), status)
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
