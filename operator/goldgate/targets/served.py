"""What a pod serves, as its commands say it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from goldgate.api.meta import Json
from goldgate.targets.commands import Command
from goldgate.targets.mounts import on_volume

MODEL_FLAGS = ("--model", "--model-path", "--model-id")
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")

_ADAPTER_FLAGS = ("--lora-modules", "--lora-paths", "--lora-adapters")
_ADAPTERS_VARIABLE = "LORA_ADAPTERS"
_MODEL_VARIABLE = "MODEL_ID"


@dataclass(frozen=True)
class Served:
    """An adapter or model, where it is written."""

    name: str
    text: str
    """Its location, which may hold variables."""
    command: Command
    field: dict[str, Any] | None
    """The target entry that would write this text, if one can."""
    server: Command | None = None
    base: "Served | None" = None
    is_adapter: bool = False
    is_fetched: bool = False
    """By `goldgate fetch`, whose source `text` then is."""
    is_loaded: bool = False
    """Whether the server is seen to load what was fetched."""
    takes_revision: bool = False
    """Whether the server reads repo@revision here."""


def served_by(pod: Json, commands: Sequence[Command]) -> list[Served]:
    """The adapters, or without any the models, or else the variables that might name one."""
    fetches = dict(filter(None, map(_fetch, commands)))
    found: list[Served] = []
    for server in (c for c in commands if c.container in pod["containers"]):
        base = model_of(server, commands)
        adapters = [replace(_through_fetch(a, fetches), base=base) for a in adapters_of(server)]
        found += adapters or filter(None, [base])
    found = [each for each in found if each.is_adapter] or found
    if any(each.is_fetched for each in found) or (found and not fetches):
        return found
    # Something is fetched that no server is seen to load, so the server is configured elsewhere.
    servers = [command for command in commands if command.is_vllm]
    unseen = [replace(each, server=next(iter(servers), None)) for each in fetches.values()]
    return unseen or list({each.name: each for c in commands for each in _variables(c)}.values())


def model_of(server: Command, commands: Sequence[Command]) -> Served | None:
    """The whole model that a command loads, followed back to the command that fetched it."""
    model = _model(server)
    return model and _through_fetch(model, dict(filter(None, map(_fetch, commands))))


def _fetch(command: Command) -> tuple[tuple[str, str], Served] | None:
    arguments = command.after("goldgate", "fetch") or []
    options = ("-o", "--output")
    before = ["", *arguments]
    given = [
        a for a, b in zip(arguments, before, strict=False) if a[:1] != "-" and b not in options
    ]
    if len(given) != 2:
        return None
    source, folder = given
    served = Served(command.variable(source) or source, source, command, None, is_fetched=True)
    return on_volume(command.container, command.expanded(folder) or folder), served


def _through_fetch(served: Served, fetches: dict[tuple[str, str], Served]) -> Served:
    path = served.command.expanded(served.text) or served.text
    if not (fetch := fetches.get(on_volume(served.command.container, path))):
        return served
    return replace(
        served, text=fetch.text, command=fetch.command, field=None, is_fetched=True, is_loaded=True
    )


def _model(server: Command) -> Served | None:
    field: dict[str, Any] | None = None
    positional = [word for word in (server.after("vllm", "serve") or [])[:1] if word[:1] != "-"]
    if flag := next((flag for flag in MODEL_FLAGS if server.values(flag)), None):
        text, field = server.values(flag)[0], {"flag": server.spelling(flag)}
    elif positional:
        text = positional[0]
    elif _MODEL_VARIABLE in server.environment:
        text = f"$({_MODEL_VARIABLE})"
    else:
        return None
    names = [*server.values("--served-model-name"), text]
    return Served(server.expanded(names[0]) or names[0], text, server, field, server)


def adapters_of(server: Command) -> Iterator[Served]:
    def adapter(item: str, field: dict[str, Any], *, takes_revision: bool) -> Served:
        name, text = _name_and_place(item)
        shown, field = server.expanded(name) or name, field | {"item": name}
        pins = takes_revision and "=" not in item
        return Served(shown, text, server, field, server, is_adapter=True, takes_revision=pins)

    for flag in _ADAPTER_FLAGS:
        for item in server.values(flag):
            yield adapter(item, {"flag": server.spelling(flag)}, takes_revision=False)
    for item in server.environment.get(_ADAPTERS_VARIABLE, "").split(","):
        if item.strip():
            yield adapter(item.strip(), {"env": _ADAPTERS_VARIABLE}, takes_revision=True)


def _name_and_place(item: str) -> tuple[str, str]:
    if item.lstrip().startswith("{"):
        try:
            fields = {key.removeprefix("lora_"): text for key, text in json.loads(item).items()}
            return str(fields["name"]), str(fields["path"])
        except (ValueError, KeyError):
            return item, item
    name, equals, place = item.partition("=")
    return (name, place) if equals else (item.partition("@")[0], item)


def _variables(command: Command) -> Iterator[Served]:
    for word in command.words:
        text = re.sub(r"^--?[-\w]+=", "", word)
        if name := command.variable(text):
            yield Served(name, text, command, None)
