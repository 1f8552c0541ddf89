"""`goldgate sidecar`."""

import asyncio
import logging
from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.pool import PORT, SERVER_PORT, STATUS_PORT
from goldgate.sidecar.main import Ports, run_sidecar


def sidecar(
    config_map: Annotated[
        str, typer.Argument(metavar="CONFIG_MAP", help="The pool's name, and then -goldgate.")
    ],
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A volume that the server mounts at this path too."),
    ],
    port: Annotated[int, typer.Option(min=1, max=65535, help="Where clients call.")] = PORT,
    server_port: Annotated[
        int, typer.Option(min=1, max=65535, help="Where the server listens, on 127.0.0.1.")
    ] = SERVER_PORT,
    status_port: Annotated[
        int, typer.Option(min=1, max=65535, help="For the readiness probe and the operator.")
    ] = STATUS_PORT,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: all.")
    ] = None,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("goldgate").setLevel(logging.INFO)
    ports = Ports(host, port, server_port, status_port)
    asyncio.run(run_sidecar(config_map, folder.absolute(), ports))
