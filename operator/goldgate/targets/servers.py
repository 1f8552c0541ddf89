"""The containers that answer with the gated model, and how they are set up."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from posixpath import normpath
from typing import Any, NamedTuple

import yaml

from goldgate.api.meta import Json
from goldgate.api.models import base_uri, has_scheme, hub_place_in
from goldgate.api.reasons import Problem
from goldgate.api.target import TargetEntry
from goldgate.targets.commands import (
    UNREAD,
    Command,
    ConfigMaps,
    Flags,
    commands_in,
    config_maps_on,
    is_shared,
    mounted_text,
    on_volume,
    volumes_of,
)
from goldgate.targets.slots import containers, find_slots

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
        base = _model_of(server, commands)
        adapters = [replace(_through_fetch(a, fetches), base=base) for a in _adapters_of(server)]
        found += adapters or filter(None, [base])
    found = [each for each in found if each.is_adapter] or found
    if any(each.is_fetched for each in found) or (found and not fetches):
        return found
    # Something is fetched that no server is seen to load, so the server is configured elsewhere.
    servers = [command for command in commands if command.is_vllm]
    unseen = [replace(each, server=next(iter(servers), None)) for each in fetches.values()]
    return unseen or list({each.name: each for c in commands for each in _variables(c)}.values())


def _model_of(server: Command, commands: Sequence[Command]) -> Served | None:
    """The whole model that a command loads, followed back to the command that fetched it."""
    model = _model(server)
    return model and _through_fetch(model, dict(filter(None, map(_fetch, commands))))


def _fetch(command: Command) -> tuple[tuple[str, str], Served] | None:
    arguments = command.after("goldgate", "fetch") or []
    pairs = pairwise(["", *arguments])
    given = [word for before, word in pairs if word[:1] != "-" and before not in ("-o", "--output")]
    if len(given) != 2:
        return None
    source, folder = given
    served = Served(command.variable(source) or source, source, command, None, is_fetched=True)
    return on_volume(command.container, command.expanded(folder) or folder), served


def fetched_to(commands: Sequence[Command]) -> list[str]:
    """The volumes that `goldgate fetch` writes to."""
    return [volume for (volume, _), _ in filter(None, map(_fetch, commands))]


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


def _adapters_of(server: Command) -> Iterator[Served]:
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


_FILE_FLAGS = ("--chat-template", "--config")


class Weights(NamedTuple):
    """The whole model that a server loads. What the pod does not show is None."""

    repo: str | None = None
    revision: str | None = None
    digest: str | None = None
    place: str | None = None
    """Its URI or absolute path, as a replay would name it."""
    is_private: bool = False
    """A path in the pod's image, or on a volume of its own."""

    @property
    def uri(self) -> str | None:
        return f"{self.place}#sha256={self.digest}" if self.place and self.digest else self.place

    def is_at(self, uri: str) -> bool:
        """Whether they lie at this URI, and on the Hub at the same revision."""
        return self.place is not None and _plain(self.place) == _plain(uri)


@dataclass(frozen=True)
class Server:
    command: Command
    pod: Json
    commands: Sequence[Command]
    config_maps: ConfigMaps

    @cached_property
    def flags(self) -> Flags:
        given = self.command.flags()
        if not (self.command.is_vllm and given.has("--config")):
            return given
        # vLLM puts the file's settings before those of the command line.
        return self.command.flags(_config_words(self.file(given.value("--config"))))

    def file(self, path: str) -> str | None:
        return mounted_text(self.pod, self.command.container, path, self.config_maps)

    @cached_property
    def weights(self) -> Weights:
        model = _model_of(self.command, self.commands)
        text = model.command.expanded(model.text) if model else self.flags.value("--model")
        uri, _, digest = (text or "").partition("#sha256=")
        is_fetched = bool(model and model.is_fetched)
        # Only a known server is sure to take a name with no slash, such as gpt2, from the Hub.
        is_name = HUB_NAME.fullmatch(uri) or (
            self.command.is_server and re.fullmatch(r"\w[\w.-]*", uri)
        )
        if is_name and not is_fetched:
            revision = self.flags.value("--revision", self.command.environment.get("REVISION", ""))
            known = None if revision in ("", UNREAD) else revision
            return Weights(uri, known, place=base_uri(uri, known))
        place = hub_place_in(base_uri(uri)) if uri.startswith(("hf://", "/")) else None
        found = Weights(place and place.repo, place and place.revision, digest.lower() or None)
        if uri.startswith("/"):
            volume, _ = on_volume((model.command if model else self.command).container, uri)
            return found._replace(place=uri, is_private=not (place or is_shared(self.pod, volume)))
        # Ray's workers mount KServe's claim under its own name.
        return found._replace(place=re.sub("^pvc://", "/", uri)) if has_scheme(uri) else found

    @property
    def takes_adapters(self) -> bool:
        return self.flags.has("--enable-lora") or any(_adapters_of(self.command))


def _plain(uri: str) -> str:
    uri = base_uri(uri.partition("#sha256=")[0].removeprefix("file://"))
    return normpath(uri) if uri.startswith("/") else uri.rstrip("/")


def servers_in(pod: Json, entries: Sequence[TargetEntry], config_maps: ConfigMaps) -> list[Server]:
    """The servers that are given the gated fields, or else that can load what was fetched."""
    commands = list(commands_in(pod, config_maps))
    main = [
        Server(c, pod, commands, config_maps) for c in commands if c.container in pod["containers"]
    ]
    named = [each for each in main if each.command.is_server or any(each.weights)]
    takers = [c for c in containers(pod) if any(_takes(pod, c, entry) for entry in entries)]
    if direct := [each for each in named if each.command.container in takers]:
        return direct
    shared = {volume for container in takers for volume in volumes_of(container)}
    if sharing := [each for each in named if shared & volumes_of(each.command.container)]:
        # A second model may share the download cache.
        return [each for each in sharing if _loads_from(each, takers, commands)] or sharing
    is_elsewhere = any(container in pod["containers"] for container in takers)
    return named if len(named) == 1 and not is_elsewhere else []


def settings_config_maps(pod: Json) -> set[str]:
    """The ConfigMaps, besides those of envFrom, that a server's flags may lead to."""
    names: set[str] = set()
    for command in commands_in(pod, {}):
        if not command.is_server:
            continue
        container, flags = command.container, command.flags()
        references = (
            e.get("valueFrom", {}).get("configMapKeyRef") for e in container.get("env", [])
        )
        names |= {reference["name"] for reference in references if reference}
        paths = [flags.value(flag) for flag in _FILE_FLAGS if not flags.lacks(flag)]
        volumes = {on_volume(container, path)[0] for path in paths}
        if UNREAD in paths or flags.has("--config"):
            # The path is itself in a ConfigMap.
            volumes = volumes_of(container)
        names |= {source["name"] for volume in volumes for source in config_maps_on(pod, volume)}
    return names


def _takes(pod: Json, container: Json, entry: TargetEntry) -> bool:
    if entry.is_kserve_uri:
        return container in pod["containers"]
    if entry.image_volume:
        return entry.image_volume in volumes_of(container)
    try:
        return bool(find_slots({**pod, "initContainers": [], "containers": [container]}, entry))
    except Problem:
        return False


def _loads_from(server: Server, takers: Sequence[Json], commands: Sequence[Command]) -> bool:
    model = _model_of(server.command, commands)
    return server.flags.has("--lora-modules") or bool(model and model.command.container in takers)


def _config_words(text: str | None) -> list[str] | None:
    try:
        settings = yaml.safe_load(text or "")
        return list(_as_flags(settings)) if isinstance(settings, dict) else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def _as_flags(settings: Json) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            for inner, each in value.items():
                yield f"--{key}.{inner}={_word(each)}"
        elif isinstance(value, list):
            yield from (f"--{key}", *map(_word, value))
        elif value is not False and value is not None:
            yield f"--{key}" if value is True else f"--{key}={value}"


def _word(value: object) -> str:
    # YAML's aliases can make a nested value of any size, so none is written out.
    if isinstance(value, dict | list):
        return UNREAD
    return str(value).lower() if isinstance(value, bool) else str(value)
