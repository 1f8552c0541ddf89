"""The two servers: `goldgate operator` and `goldgate ray-head`."""

import asyncio
import io
import logging
import os
import sys
import threading
from pathlib import Path
from typing import Annotated, TextIO

import typer
from pythonjsonlogger.json import JsonFormatter

from goldgate.cli.output import Format, OutputOption
from goldgate.controller.jobs.local_ray import ServedRay
from goldgate.controller.main import run_operator
from goldgate.controller.settings import Profile, Settings
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import read_file, yaml_documents
from goldgate_scorers.golden.fields import validate

_FIELDS = {
    "timestamp": "time",
    "levelname": "level",
    "name": "logger",
    "exc_info": "traceback",
}
_TRACEBACKS = ("Traceback (", "  + Exception Group Traceback (")


def _json_handler() -> logging.Handler:
    """Log each line as JSON, also sys.stderr, where Python and libraries report crashes."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], rename_fields=_FIELDS, timestamp=True)
    )
    sys.stderr = _AsRecords(handler)
    return handler


class _AsRecords(io.TextIOBase):
    """A line is a record. A traceback comes in pieces, and is one record once it is flushed."""

    def __init__(self, handler: "logging.StreamHandler[TextIO]") -> None:
        self._handler = handler
        self._held = threading.local()

    def write(self, text: str) -> int:
        self._held.text = held = getattr(self._held, "text", "") + text
        if held.endswith("\n") and not held.startswith(_TRACEBACKS):
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._held.text = getattr(self._held, "text", "").rstrip(), ""
        if text:
            record = logging.LogRecord("stderr", logging.ERROR, "", 0, text, None, None)
            # Not through the handler, which reports its own failure on sys.stderr.
            self._handler.stream.write(self._handler.format(record) + "\n")
            self._handler.stream.flush()


def parse_listen(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--listen {text}: write HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


def read_settings(path: Path | None, ray_address: str | None) -> Settings:
    settings = Settings()
    if path:
        documents = list(yaml_documents(read_file(path), str(path)))
        if len(documents) != 1:
            raise InputError(f"{path}: one YAML document is needed, and it has {len(documents)}")
        settings = validate(Settings, documents[0])
    if ray_address is None:
        return settings
    if not ray_address.startswith(("http://", "https://")):
        raise InputError("--ray-address is the URL of Ray's Jobs API, such as http://ray-head:8265")
    default = settings.profiles.get("default", Profile())
    default = default.model_copy(update={"address": ray_address, "kube_ray": None})
    return settings.model_copy(update={"profiles": {**settings.profiles, "default": default}})


def configure_logging(*, as_json: bool) -> None:
    logging.basicConfig(
        level=logging.WARNING,
        format="%(asctime)s %(levelname)s %(name)s %(message)s",
        handlers=[_json_handler() if as_json else logging.StreamHandler()],
    )
    logging.captureWarnings(True)
    logging.getLogger("goldgate").setLevel(logging.INFO)


def operator(
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to serve /metrics, the probes and the API for jobs and commands.",
        ),
    ] = "127.0.0.1:8080",
    database_url: Annotated[
        str,
        typer.Option(
            envvar="GOLDGATE_DATABASE_URL", metavar="URL", help="The SQLite or PostgreSQL database."
        ),
    ] = "sqlite:///goldgate.db",
    ray_address: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The Jobs API for the default profile, with its token in RAY_AUTH_TOKEN."
            " Without one, a local Ray is started when needed.",
        ),
    ] = None,
    advertise_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where Ray jobs reach --listen.")
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file of Ray profiles, allowed URLs and limits."),
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    host, port = parse_listen(listen)
    chosen = read_settings(settings, ray_address)
    configure_logging(as_json=output is Format.JSON)
    reachable = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    own_url = advertise_url or f"http://{reachable}:{port}"
    asyncio.run(run_operator(chosen, Store.open(database_url), (host, port), own_url))


def ray_head(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve Ray's Jobs API.")
    ] = "127.0.0.1:8265",
    cpus: Annotated[int | None, typer.Option(min=1, help="Default: what Ray detects.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Default: what Ray detects.")] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    address = parse_listen(listen)
    if not (token := os.environ.get("RAY_AUTH_TOKEN", "").strip()):
        raise InputError("set RAY_AUTH_TOKEN: whoever can submit a job to Ray can run any code")
    configure_logging(as_json=output is Format.JSON)
    logging.getLogger(__name__).info("starting Ray, with its Jobs API on %s", listen)
    ServedRay(cpus=cpus, gpus=gpus, listen=address, token=token).serve()
