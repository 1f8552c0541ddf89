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

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import SeenRollout
from goldgate.cli.cluster import Connection
from goldgate.kube.client import ROLLOUT
from goldgate.queries import P, Query, R, labels
from goldgate.queries.pages import case_page, run_page
from goldgate.queries.rollouts import overview, rollout_page
from goldgate.report.labelling import LANGUAGES
from goldgate.report.viewer import Overview, RolloutLine, RolloutPage
from goldgate.report.viewer_html import ASSETS, Pages, asset
from goldgate_scorers.errors import InputError

Fields = Mapping[str, str]
"""The fields of the path, the query string and the form."""


def _named(lines: list[RolloutLine], rollout: str | None) -> RolloutLine | None:
    return next((line for line in lines if line.rollout == rollout), None)


def _without_the_operator(problem: Problem, *, has_statuses: bool = True) -> str:
    """The notice for a page of statuses alone. Raises the problem if there can be no such page."""
    if problem.reason is not Reason.OPERATOR_UNREACHABLE or not has_statuses:
        raise problem
    return f"This shows only the last status, with no runs or releases: {problem.message}"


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
        if run:
            self._ask(run_page, {"run": run, "rollout": rollout})
            return self.pages.to("runs", run)
        line = self._rollout({"rollout": rollout})[0].standing
        return self.pages.to("rollouts", line.namespace, line.rollout)

    def home(self, fields: Fields) -> str:
        params = overview.parse({**fields, "namespace": self.namespace})
        try:
            page, away = self.connection.ask(overview, params), None
            queues = self._ask(labels.queues, {})[1]
        except Problem as problem:
            page, queues, away = Overview(rollouts=[], runs=[], has_more=False), [], problem
        lines, lack = self._live(page.rollouts, self.namespace)
        if away:
            lack = _without_the_operator(away, has_statuses=not lack)
        page = page.model_copy(update={"rollouts": lines})
        return self.pages.render("home", page=page, number=params.page, queues=queues, lack=lack)

    def rollout(self, fields: Fields) -> str:
        page, lack = self._rollout(fields)
        number = rollout_page.parse(fields).page
        return self.pages.render("rollout", page=page, number=number, lack=lack)

    def _rollout(self, fields: Mapping[str, object]) -> tuple[RolloutPage, str | None]:
        params = rollout_page.parse({"namespace": self.namespace, **fields})
        try:
            page = self.connection.ask(rollout_page, params)
        except (InputError, Problem) as error:
            # The cluster has its status even if the store does not, or cannot be asked.
            if (own := _named(self._live([], params.namespace)[0], params.rollout)) is None:
                raise
            lack = _without_the_operator(error) if isinstance(error, Problem) else None
            return RolloutPage(standing=own), lack
        lines, lack = self._live([page.standing], page.standing.namespace)
        if own := _named(lines, page.standing.rollout):
            return page.model_copy(update={"standing": own}), lack
        return page, "This rollout has been deleted."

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
        kept, who = self._kept(fields), self.connection.labeller(self.by)
        params, answer = self._ask(labels.next_item, {**fields, "by": who})
        kept |= {"again": "1"} if answer.again else {}
        if answer.item and not params.item:
            # An address of its own, so that going back shows the item again.
            return Redirect(self.pages.to("label", item=answer.item.id, **kept))
        return self.pages.render("label", **dict(answer), kept=kept, who=who)

    def own_labels(self, fields: Fields) -> str:
        kept, who = self._kept(fields), self.connection.labeller(self.by)
        params, page = self._ask(labels.own, {**fields, "by": who})
        return self.pages.render("labels", page=page, number=params.page, kept=kept, who=who)

    def store_label(self, fields: Fields) -> Redirect:
        if fields.get("label") not in ("pass", "fail"):
            raise InputError("a label is pass or fail")
        item, kept = fields.get("item", ""), self._kept(fields)
        given = {item: fields["label"] == "pass"}
        self._ask(labels.add, {**fields, "by": self.connection.labeller(self.by), "labels": given})
        if kept.pop("listed", None):
            return Redirect(self.pages.to("labels", **kept))
        return Redirect(self.pages.to("label", after=item, **kept))

    def _kept(self, fields: Fields) -> dict[str, str]:
        """What stays the same from one item to the next."""
        keys = "namespace", "grader", "again", "listed"
        kept = {key: fields[key] for key in keys if key in fields}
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
                label = (await request.post()).get("label")
                about = {"label": label, "may_pass": status == 502}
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
            web.get(root + "labels", showing(site.own_labels)),
            web.post(root + "label", showing(site.store_label)),
            *(web.get(root + name, static) for name in ASSETS),
        ]
    )
    return application
