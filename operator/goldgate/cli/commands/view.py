"""`goldgate view`."""

import asyncio
import secrets
import sys
import threading
import webbrowser
from typing import Annotated

import typer

from goldgate.cli.cluster import Connection
from goldgate.cli.local_store import use_local_if_meant
from goldgate.cli.options import rollout_argument
from goldgate.cli.output import Format, OutputOption, progress
from goldgate.cli.viewer import LOOPBACK, Routes, listen, serve
from goldgate.report.viewer_html import Pages


def view(
    connection: Connection,
    rollout: Annotated[str | None, rollout_argument("Open at this rollout.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Open at this run.")] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Show every namespace of the cluster.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any that is free.")] = 0,
    browser: Annotated[
        bool, typer.Option("--open/--no-open", help="On a terminal, open the page in a browser.")
    ] = True,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who gives the labels, if not you.")
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    source = "database" if connection.database_url else ""
    if not all_namespaces:
        use_local_if_meant(connection, rollout, run)
    namespace = None if all_namespaces else connection.scope
    source = source or ("this machine" if connection.database_url else "cluster")
    source = f"{source} · {namespace}" if namespace else source
    site = Routes(connection, Pages(f"/{secrets.token_urlsafe(24)}/", source), namespace, by)
    start = site.opened_at(rollout, run)
    listener = connection.opened.enter_context(listen(port))
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}{start}"

    def ready() -> None:
        output.show({"url": url}, url)
        sys.stdout.flush()
        progress("The address holds a token, and works until you press Ctrl-C.")
        if browser and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    asyncio.run(serve(site, listener, ready))
