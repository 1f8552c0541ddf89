"""`goldgate digest` and `fetch`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.models import check_typed
from goldgate.cli.output import Format, OutputOption, progress
from goldgate.replay import bounds
from goldgate.replay.weights.models import fetch as download
from goldgate.replay.weights.models import identify
from goldgate.report.words import plain


def digest(
    uri: Annotated[
        str,
        typer.Argument(
            metavar="URI", help="hf://, s3://, gs://, https://, oci://, models:/ or a path."
        ),
    ],
    output: OutputOption = Format.TEXT,
) -> None:
    check_typed(uri)
    model = identify(uri, os.environ)
    output.show({**model.to_json(), "value": model.value}, str(model.sha256))


def fetch(
    uri: Annotated[str, typer.Argument(metavar="URI", help="The weights, as URI#sha256=DIGEST.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    pod_identity: Annotated[
        bool,
        typer.Option(
            "--pod-identity",
            envvar="GOLDGATE_POD_IDENTITY",
            help="Read a bucket with the pod's cloud identity, such as IRSA or Workload Identity.",
        ),
    ] = False,
    output: OutputOption = Format.TEXT,
) -> None:
    check_typed(uri)
    if pod_identity:
        bounds.limit_to(bounds.Bounds(pod_identity=True))
    model = download(uri, folder, os.environ)
    verified = "#sha256=" in uri
    if not verified:
        progress("warning: the URI has no #sha256=, so the files were not verified")
    output.show({**model.to_json(), "value": model.value, "verified": verified}, plain(model.value))
