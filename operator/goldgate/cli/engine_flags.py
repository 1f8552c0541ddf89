"""The engine that a command's flags ask for."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from goldgate.api.replay import EngineSpec
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.golden.cells import json_cell
from goldgate_scorers.golden.documents import read_file
from goldgate_scorers.golden.text import decode

_LOAD_WEIGHTS = ("transformers", "vllm")


@dataclass(frozen=True)
class EngineFlags:
    """Each field is an option."""

    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The OpenAI-compatible server, or your own agent, that runs the models.",
        ),
    ] = None
    engine: Annotated[
        str | None, typer.Option(metavar="TYPE", help="transformers, vllm, endpoint or agent.")
    ] = None
    engine_args: Annotated[
        list[str] | None,
        typer.Option(metavar="FLAGS", help="Flags for `vllm serve`, in quotes. May be repeated."),
    ] = None
    extra_body: Annotated[
        str | None, typer.Option(metavar="JSON", help="More keys for each request, as an object.")
    ] = None
    chat_template: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A Jinja template in place of the model's own."),
    ] = None
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="auto, bfloat16, float16 or float32.")
    ] = None
    concurrency: Annotated[
        int | None, typer.Option(help="How many trials to run at once. Default: 32.")
    ] = None

    def over(self, given: EngineSpec | None) -> EngineSpec:
        """A flag takes the place of what a rollout says."""
        fields = given.model_dump(exclude_defaults=True) if given else {}
        kind = self.engine
        if self.endpoint and not kind and not (given and given.url):
            kind = "endpoint"
        if given and kind not in (None, given.type):
            # What shapes the prompt goes along, as far as the other engine can apply it.
            kept = ["extraBody", *(["chatTemplate", "dtype"] if kind in _LOAD_WEIGHTS else [])]
            fields = {key: fields[key] for key in kept if key in fields}
        template = self.chat_template
        chosen = {
            "type": kind,
            "url": self.endpoint,
            "concurrency": self.concurrency,
            "args": self._args(),
            "extraBody": self._extra_body(),
            "chatTemplate": template and decode(read_file(template), str(template)),
            "dtype": self.dtype,
        }
        try:
            return EngineSpec.model_validate(
                fields | {key: value for key, value in chosen.items() if value is not None}
            )
        except ValidationError as error:
            raise InputError(f"the engine: {describe(error)}") from None

    def _args(self) -> list[str] | None:
        try:
            return (
                [word for text in self.engine_args for word in shlex.split(text)]
                if self.engine_args
                else None
            )
        except ValueError as error:
            raise InputError(f"--engine-args: {error}") from None

    def _extra_body(self) -> Any:
        try:
            return None if self.extra_body is None else json_cell(self.extra_body)
        except ValueError as error:
            raise InputError(f"--extra-body: {error}") from None
