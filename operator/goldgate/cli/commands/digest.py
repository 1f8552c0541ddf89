import os
from typing import Annotated

import typer

from goldgate.api.uris import check_typed
from goldgate.cli.output import Format, OutputOption
from goldgate.replay.weights import identify


def digest(
    uri: Annotated[
        str, typer.Argument(metavar="URI", help="hf://, s3://, gs://, https:// or a path.")
    ],
    output: OutputOption = Format.TEXT,
) -> None:
    check_typed(uri)
    model = identify(uri, os.environ)
    output.show({**model.to_json(), "value": model.value}, str(model.sha256))
