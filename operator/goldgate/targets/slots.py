"""Finds the places in a pod spec that a target entry names."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from goldgate.api.meta import Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry

CONTAINER_LISTS = ("initContainers", "containers")

_SHELL = re.compile(r"(^|/)(ba|da|a|z|k)?sh$")
_JSON_PATH = re.compile(r'"(?:lora_)?path"\s*:\s*"((?:[^"\\]|\\.)*)"')


class Slot(Protocol):
    def read(self) -> str | None: ...
    def write(self, value: str | None) -> None: ...


@dataclass
class Variable:
    """An env entry, which may be absent."""

    container: Json
    name: str

    def read(self) -> str | None:
        entry = env_entry(self.container, self.name)
        return entry.get("value", "") if entry else None

    def write(self, value: str | None) -> None:
        entry = env_entry(self.container, self.name)
        if value is None:
            if entry:
                self.container["env"].remove(entry)
        elif entry:
            entry["value"] = value
        else:
            self.container.setdefault("env", []).append({"name": self.name, "value": value})


@dataclass
class Substring:
    """Part of a string. What is around it stays byte for byte."""

    holder: Any
    key: str | int
    start: int = 0
    end: int | None = None
    in_json: bool = False

    def read(self) -> str:
        text: str = self.holder[self.key][self.start : self.end]
        return json.loads(f'"{text}"') if self.in_json else text

    def write(self, value: str | None) -> None:
        text = self.holder[self.key]
        value = json.dumps(value, ensure_ascii=False)[1:-1] if self.in_json else value
        after = "" if self.end is None else text[self.end :]
        self.holder[self.key] = f"{text[: self.start]}{value or ''}{after}"


def containers(pod: Json) -> list[Json]:
    return [container for kind in CONTAINER_LISTS for container in pod.get(kind, [])]


def words(container: Json) -> list[str]:
    return [*container.get("command", []), *container.get("args", [])]


def env_entry(container: Json, name: str) -> Json | None:
    return next((e for e in reversed(container.get("env", [])) if e["name"] == name), None)


def refers_to(text: str, name: str) -> bool:
    """Whether Kubernetes would expand the variable here. $$ is an escaped dollar sign."""
    return f"$({name})" in text.replace("$$", "")


def runs_a_shell(container: Json) -> bool:
    line = words(container)
    return any(_SHELL.search(w) for w in line) and any(re.fullmatch(r"-\w*c", w) for w in line)


def find_slots(pod: Json, entry: TargetEntry) -> list[Slot]:
    """The places that an entry names. Raises a Problem, with the remedy, if there is none."""
    if entry.is_kserve_uri:
        raise _not_found(f"has no field for {entry.field}, which is KServe's")
    named = entry.image or entry.container
    chosen = [c for c in containers(pod) if named in (None, c["name"])]
    if not chosen:
        raise _not_found(f"has no container {named}")
    if entry.env and entry.item is None:
        return _variables(chosen, entry.env, anywhere=named is not None)
    if entry.env:
        return _list_items(chosen, entry.env, entry.item or "")
    if entry.flag:
        return _flag_values(chosen, entry.flag, entry.item)
    if entry.image:
        if not all("image" in container for container in chosen):
            raise _not_found(f"names no image for the container {named}")
        return [Substring(container, "image") for container in chosen]
    if entry.image_volume:
        volumes = [v for v in pod.get("volumes", []) if v["name"] == entry.image_volume]
        if images := [v["image"] for v in volumes if "reference" in v.get("image", {})]:
            return [Substring(image, "reference") for image in images]
        raise _not_found(f"has no image volume {entry.image_volume}")
    mounts = [m for c in chosen for m in c.get("volumeMounts", []) if "subPath" in m]
    if mounts := [mount for mount in mounts if mount["mountPath"] == entry.sub_path]:
        return [Substring(mount, "subPath") for mount in mounts]
    raise _not_found(f"mounts nothing with a subPath at {entry.sub_path}")


def _not_found(cause: str) -> Problem:
    return Problem(Reason.TARGET_NOT_FOUND, f"{cause}: correct target.set, or the workload")


def _variables(chosen: list[Json], name: str, *, anywhere: bool) -> list[Slot]:
    for container in chosen:
        for other in container.get("env", []):
            if other["name"] != name and refers_to(other.get("value", ""), name):
                raise Problem(
                    Reason.INDIRECT_REFERENCE,
                    f"refers to $({name}) inside the variable {other['name']}, which could silently"
                    f" keep the old value: refer to $({name}) in command or args instead",
                )
    users = [c for c in chosen if anywhere or any(refers_to(w, name) for w in words(c))]
    if not users:
        raise Problem(
            Reason.ENV_NOT_REFERENCED,
            f"never refers to $({name}) in command or args, so setting it would change nothing:"
            " refer to it there, or name the container that reads it in target.set[].container",
        )
    for container in users:
        _literal(container, name)
    return [Variable(container, name) for container in users]


def _literal(container: Json, name: str) -> Json | None:
    entry = env_entry(container, name)
    if entry and "valueFrom" in entry:
        raise Problem(
            Reason.INDIRECT_REFERENCE,
            f"takes {name} from valueFrom, which goldgate cannot gate: remove the entry, and give"
            " its first value through envFrom",
        )
    return entry


def _list_items(chosen: list[Json], name: str, item: str) -> list[Slot]:
    """An item in a variable's list: the path of name=path, or all of repo@revision."""
    pattern = re.compile(rf"(?:^|,)\s*(?:{re.escape(item)}=([^,]*)|({re.escape(item)}(?:@[^,]*)?))")
    slots: list[Slot] = []
    for container in chosen:
        entry = _literal(container, name) or {}
        text = entry.get("value", "")
        for match in pattern.finditer(text):
            if text[match.end() :].lstrip()[:1] in ("", ","):
                slots.append(Substring(entry, "value", *match.span(match.lastindex or 0)))
    if not slots:
        raise _not_found(f"lists no {item} in the variable {name}")
    return slots


def _flag_values(chosen: list[Json], flag: str, item: str | None) -> list[Slot]:
    slots: list[Slot] = []
    for container in chosen:
        values = list(values_after(container, flag))
        if item is None and len(values) > 1:
            raise Problem(
                Reason.TARGET_AMBIGUOUS, f"gives {flag} several values: name one with item"
            )
        for value in values:
            if span := value if item is None else _path_of(value, item):
                slots.append(span)
    if slots:
        return slots
    if any(re.search(rf"\s{flag}(\s|=|$)", word) for c in chosen for word in words(c)):
        raise Problem(
            Reason.SHELL_STRING,
            f"has {flag} inside a shell string, which cannot be edited safely: write command and"
            " args as a list of words, or use $(VARIABLE) in the string and an env entry",
        )
    raise _not_found(f"has no {flag}{f' entry {item}' if item else ''} in command or args")


def values_after(container: Json, flag: str) -> Iterator[Substring]:
    places = [
        (container[k], i) for k in ("command", "args") for i in range(len(container.get(k, [])))
    ]
    inside = False
    for line, index in places:
        word = line[index]
        if word.startswith(f"{flag}="):
            yield Substring(line, index, len(flag) + 1)
        elif inside and not word.startswith("-"):
            yield Substring(line, index)
            continue
        inside = word == flag


def _path_of(value: Substring, item: str) -> Substring | None:
    """The path in name=path, or in {"name": ..., "path": ...}."""
    text = value.read()
    if text.startswith(f"{item}="):
        return Substring(value.holder, value.key, value.start + len(item) + 1)
    try:
        fields = json.loads(text)
    except ValueError:
        return None
    named = isinstance(fields, dict) and item in (fields.get("name"), fields.get("lora_name"))
    if named and (match := _JSON_PATH.search(text)):
        start, end = (value.start + offset for offset in match.span(1))
        return Substring(value.holder, value.key, start, end, in_json=True)
    return None
