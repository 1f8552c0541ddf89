"""The patch that would let a workload be gated, for one that `goldgate init` has to refuse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from goldgate.api.meta import Json
from goldgate.api.uris import base_uri
from goldgate.manifests.kubectl_yaml import as_yaml
from goldgate.manifests.scaffold.site import WorkloadContext
from goldgate.targets.commands import Command, commands_in
from goldgate.targets.mounts import on_volume
from goldgate.targets.served import HUB_NAME, MODEL_FLAGS, Served
from goldgate.targets.slots import containers
from goldgate.targets.workload import Workload, at
from goldgate_scorers.errors import InputError

IMAGE = "REGISTRY/goldgate"
UNKNOWN_URI = "hf://OWNER/NAME"
_SOURCE = re.compile(r"(hf|s3|gs)://[^\s\"']+")


@dataclass(frozen=True)
class Remedy:
    before: Workload
    after: Workload
    config_map: Json
    chores: list[str]
    """What the patch cannot know."""

    def __str__(self) -> str:
        operations = list(_operations(self.before.body, self.after.body, ""))
        return "\n".join(
            [
                "To make it fit, add this ConfigMap and apply this JSON patch (kustomize's"
                " `patches`, or `kubectl patch --type=json --patch-file`), then run init again.",
                *self.chores,
                f"---\n{as_yaml(self.config_map)}---\n{as_yaml(operations)}".rstrip(),
            ]
        )


class CannotGate(InputError):
    def __init__(self, cause: str, remedy: Remedy | None) -> None:
        general = "Have it read the model from $(MODEL), with a value in an envFrom ConfigMap."
        super().__init__(f"{cause}. {remedy or general}")


def by_variable(site: WorkloadContext, served: Served) -> Remedy | None:
    """A variable takes the place of the location, in each container that names it there."""
    after, variable = site.workload.copy(), _variable(site, served)
    changed = [each for each in containers(after.pod) if _redirect(each, served, f"$({variable})")]
    if not changed:
        return None
    value = served.command.expanded(served.text)
    config_map = _config_map(site, variable, value or UNKNOWN_URI)
    for container in changed:
        container.setdefault("envFrom", []).append(_source(config_map))
    chores = [] if value else [f"Put what is serving in place of {UNKNOWN_URI}."]
    return Remedy(site.workload, after, config_map, chores)


def _redirect(container: Json, served: Served, new: str) -> bool:
    """Only where the text is the location: it may also be the model's name, or a sibling's."""
    leads = "|".join(map(re.escape, (*MODEL_FLAGS, "--model_path", "--model_id", "serve", "fetch")))
    lead = rf"(?:{leads})(?:=|[\s\\]+)"
    if served.is_adapter and not served.is_fetched:
        name = re.escape(served.name)
        lead = rf'(?:{name}=|{name}",\s*"(?:lora_)?path":\s*)'
    place = re.compile(rf"""((?:^|[\s"'=]){lead}["']?){re.escape(served.text)}(?![^\s"';&|,])""")
    earlier, is_changed = "", False
    for line in (container.get(key, []) for key in ("command", "args")):
        for position, word in enumerate(line):
            # Where the location is a word by itself, the word before it says what it is.
            is_alone = word == served.text and (not earlier or place.search(f"{earlier} {word}"))
            line[position] = new if is_alone else place.sub(lambda found: found[1] + new, word)
            earlier, is_changed = word, is_changed or line[position] != word
    return is_changed


def by_fetching(site: WorkloadContext, served: Served | None) -> Remedy | None:
    """`goldgate fetch` brings the weights, in place of an init container that did only that."""
    after, variable = site.workload.copy(), _variable(site, served)
    pods = [pod for path in after.pod_paths if (pod := at(after.body, path))]
    name = served.command.container["name"] if served else None
    servers = [(p, c) for p in pods for c in p.get("containers", []) if name in (None, c["name"])]
    if not servers:
        return None
    pod, server = servers[0]
    path = (served.command.expanded(served.text) or served.text) if served else ""
    chores = [f"Put the image of goldgate's operator in place of {IMAGE}."]
    earlier = pod.setdefault("initContainers", [])
    former, source = _downloader(earlier, on_volume(server, path), site)
    fetch: Json
    if former:
        fetch = {key: former[key] for key in ("name", "env", "envFrom") if key in former}
        earlier[earlier.index(former)] = fetch
    else:
        # A path in the Hub's download cache says where it came from.
        source = base_uri(path) if base_uri(path).startswith("hf://") and path else UNKNOWN_URI
        fetch = {"name": f"fetch-{variable.lower().replace('_', '-')}"}
        earlier.append(fetch)
        path = f"/{fetch['name']}/weights"
        pod.setdefault("volumes", []).append({"name": fetch["name"], "emptyDir": {}})
        mount = {"name": fetch["name"], "mountPath": f"/{fetch['name']}"}
        server.setdefault("volumeMounts", []).append(mount)
        if not (served and _redirect(server, served, path)):
            chores.append(f"Have the container {server['name']} load its weights from {path}.")
    if source == UNKNOWN_URI:
        chores.append(f"Put where the present weights are published in place of {UNKNOWN_URI}.")
    config_map, volume = _config_map(site, variable, source), on_volume(server, path)[0]
    fetch |= {
        "image": IMAGE,
        "command": ["goldgate", "fetch", f"$({variable})", path],
        "envFrom": [*fetch.get("envFrom", []), _source(config_map)],
        "volumeMounts": [
            {key: value for key, value in each.items() if key != "readOnly"}
            for each in server["volumeMounts"]
            if each["name"] == volume
        ],
    }
    return Remedy(site.workload, after, config_map, chores)


def _downloader(
    among: list[Json], place: tuple[str, str], site: WorkloadContext
) -> tuple[Json | None, str]:
    """The container that downloads one thing, to this place on a volume, and from where."""
    for container in among if place[0] else ():
        commands = list(commands_in({"containers": [container]}, site.config_maps))
        found = [(command, uri) for command in commands for uri in _sources(command)]
        if len(found) == 1:
            command, uri = found[0]
            paths = ((command.expanded(word) or word).rpartition("=")[2] for word in command.words)
            if place in (on_volume(container, path) for path in paths):
                return container, uri
    return None, UNKNOWN_URI


def _sources(command: Command) -> Iterator[str]:
    words = [command.expanded(word) or word for word in command.words]
    for earlier, word in pairwise(words):
        if _SOURCE.fullmatch(word):
            yield word
        elif HUB_NAME.fullmatch(word) and earlier == "download":
            revision = next(map(command.expanded, command.values("--revision")), None)
            yield f"hf://{word}@{revision}" if revision else f"hf://{word}"


def _variable(site: WorkloadContext, served: Served | None) -> str:
    """One that the workload does not mention."""
    stem = "MODEL" if served and not served.is_adapter else "ADAPTER"
    used = str([site.workload.spec, site.config_maps])
    names = (stem, f"GATED_{stem}", *(f"GATED_{stem}_{n}" for n in range(2, 100)))
    return next(name for name in names if not re.search(rf"\b{name}\b", used))


def _config_map(site: WorkloadContext, variable: str, value: str) -> Json:
    metadata = {"name": f"{site.workload.name}-{variable.lower().replace('_', '-')}"}
    metadata |= {"namespace": site.namespace} if site.namespace else {}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {variable: value},
    }


def _source(config_map: Json) -> Json:
    return {"configMapRef": {"name": config_map["metadata"]["name"]}}


def _operations(before: Any, after: Any, path: str) -> Iterator[Json]:
    """RFC 6902, which unlike a merge patch can change one item of a custom resource's list."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() <= after.keys():
        for key, value in after.items():
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key in before:
                yield from _operations(before[key], value, inner)
            else:
                yield {"op": "add", "path": inner, "value": value}
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for position, (old, new) in enumerate(zip(before, after, strict=False)):
            yield from _operations(old, new, f"{path}/{position}")
        yield from ({"op": "add", "path": f"{path}/-", "value": v} for v in after[len(before) :])
    elif before != after:
        yield {"op": "replace", "path": path, "value": after}
