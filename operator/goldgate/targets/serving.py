"""A workload, seen through the fields that one rollout gates."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

from goldgate.api.meta import Json, digest_of
from goldgate.api.models import (
    MOST_WRITTEN,
    ModelIdentity,
    ModelRef,
    hub_place_in,
    names_commit,
    without_prompts,
)
from goldgate.api.pool import DIGEST_LENGTH
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.target import TargetEntry, Values
from goldgate.targets.commands import ConfigMaps, from_config_maps
from goldgate.targets.kinds.kserve import READ_BY_BOTH, from_kserve, to_kserve
from goldgate.targets.pool import Pool
from goldgate.targets.servers import Server, servers_in, settings_config_maps
from goldgate.targets.slots import CONTAINER_LISTS, Variable, containers, runs_a_shell
from goldgate.targets.workload import Workload

_SCHEME_AND_HOST = re.compile(r"^(?:\w+://[^/]*/|file://|models:/)")
_LONGEST_SHORT_NAME = 32
REVERSIBLE = (None, "{uri}", "{model}", "{repo}@{revision}")
"""The templates that say which model they were filled with, and nothing else."""


def placeholders(model: ModelRef) -> dict[str, str | None]:
    """The value of each placeholder, or None where the model has no such thing."""
    place = hub_place_in(model.uri)
    return {
        "uri": model.uri,
        "digest": model.sha256,
        "shortDigest": model.sha256 and model.sha256[:DIGEST_LENGTH],
        "repo": place and place.repo,
        "revision": place and place.revision,
        "path": place.folder if place else model.uri and _SCHEME_AND_HOST.sub("", model.uri),
        "baseModel": model.base_model,
        "system": model.system,
        "model": model.model,
    }


def fill(template: str, model: ModelIdentity) -> str:
    known = {name: text for name, text in placeholders(model).items() if text is not None}
    try:
        return template.format(**known, values=SimpleNamespace(**model.values or {}))
    except (KeyError, AttributeError) as error:
        name = f"values.{error.name}" if isinstance(error, AttributeError) else error.args[0]
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"the template {template!r} needs {{{name}}}, and {model.name} has none: use another"
            " placeholder, or give the candidate one",
        ) from None


def render(entries: Sequence[TargetEntry], model: ModelIdentity) -> Values:
    values: Values = {}
    for entry in entries:
        if model.written and entry.field in model.written:
            values[entry.field] = model.written[entry.field] or None
            continue
        text = fill(entry.value, model) if entry.value else model.value or fill("{model}", model)
        if entry.is_kserve_uri:
            text = to_kserve(text if entry.value else _downloadable(model))
        values[entry.field] = escape(text) if entry.env or entry.flag else text
    return values


def _downloadable(model: ModelIdentity) -> str:
    if not model.name.startswith(READ_BY_BOTH):
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"KServe cannot load {model.name}: use hf:// or s3://, or say in"
            " target.set[].value where it finds the model, such as pvc://models/{path}",
        )
    return model.name


def escape(text: str) -> str:
    """Kubernetes expands $(NAME) in env, command and args, which could expose a Secret."""
    return text.replace("$", "$$")


def unescape(text: str) -> str:
    return text.replace("$$", "$")


def parse(entry: TargetEntry, value: str, *, loads_weights: bool) -> ModelRef | None:
    """The model that a value names, where the entry's template can be read backwards."""
    text = unescape(value)
    if entry.value == "{repo}@{revision}":
        text = f"hf://{text}"
    if entry.value not in REVERSIBLE or not (entry.env or entry.flag or entry.is_kserve_uri):
        return None
    if entry.is_kserve_uri:
        text = from_kserve(text)
    if not loads_weights:
        return ModelRef(model=text) if len(text) <= 512 else None
    match = re.fullmatch(r"(.{1,2048}?)(?:#sha256=([0-9a-f]{64}))?", text)
    return ModelRef(uri=match[1], sha256=match[2]) if match else None


def always_means(ref: ModelRef, model: ModelIdentity) -> bool:
    """Whether resolving the reference again could give nothing but this identity."""
    if any(has_digest(v) and v not in (ref.values or {}).values() for v in _written(model)):
        return False
    if ref.uri is None or ref.sha256 or "#sha256=" in ref.uri:
        return True
    if ref.uri.startswith("oci://"):
        return ref.uri == model.uri
    return names_commit(placeholders(ref)["revision"], placeholders(model)["revision"])


def _written(model: ModelIdentity) -> Iterable[str]:
    return (model.written or {}).values()


def has_digest(image: str) -> bool:
    return "@sha256:" in image


def describe(values: Values) -> str:
    return ", ".join(f"{field}={'(unset)' if v is None else v}" for field, v in values.items())


_BEFORE_A_VALUE = re.compile(r"(?:, | with )(?=[-\w]+=)")


def has_parts(name: str) -> bool:
    """Whether it lists several values, or weights and a value."""
    return bool(_BEFORE_A_VALUE.search(name))


def is_part_of(text: str, name: str) -> bool:
    """Whether the text is some of a name's parts, in full or as a table shows them."""
    parts = _BEFORE_A_VALUE.split(name) if has_parts(name) else []
    return {*_BEFORE_A_VALUE.split(text)} <= {*parts, *map(_short_part, parts)}


def short_name(name: str) -> str:
    """What tells one release from the next. With several values, that may be any of them."""
    if len(name) > _LONGEST_SHORT_NAME and has_parts(name):
        first = _end_of(_BEFORE_A_VALUE.split(name)[0]).rpartition("/")[2]
        return f"{first[8 - _LONGEST_SHORT_NAME :]}+{digest_of(name)[:7]}"
    return _end_of(name)


def short_names(names: Iterable[str | None]) -> dict[str | None, str]:
    """For the rows of one table, where a model with values shows those that differ."""
    parts = {name: _BEFORE_A_VALUE.split(name) for name in names if name}
    several = [each for each in parts.values() if len(each) > 1]

    def shown(name: str) -> str:
        own = [part for part in parts[name] if not all(part in each for each in several)]
        return ", ".join(map(_short_part, own or parts[name]))

    return {name: shown(name) if has_parts(name) else short_name(name) for name in parts}


def _short_part(part: str) -> str:
    key = re.match(r"([-\w]+=)?", part)
    assert key
    return key[0] + _end_of(part[key.end() :])


def _end_of(name: str) -> str:
    name = name.partition("#sha256=")[0].partition("?")[0].rstrip("/")
    name = re.sub(r"(?<=[@:])([0-9a-f]{7})[0-9a-f]{33}\b", r"\1", name)
    name = re.sub(r"@sha256:([0-9a-f]{7})[0-9a-f]{57}$", r"@\1", name)
    # A password can only come before the host.
    name = re.sub(r"^(?!hf:)(\w+://)[^/]*@", r"\1", name)
    while len(name) > _LONGEST_SHORT_NAME and "/" in name:
        name = name.partition("/")[2].lstrip("/")
    return name if len(name) <= _LONGEST_SHORT_NAME else f"…{name[1 - _LONGEST_SHORT_NAME :]}"


_SAFE_IN_A_SHELL = re.compile(r"[\w@%+=:,./-][\w@%+=:,./#-]*", re.ASCII)
_CHANGE_CAUSE = "kubernetes.io/change-cause"
_OWN_CAUSE = "goldgate: "


@dataclass(frozen=True)
class Patch:
    body: Json
    server_side: bool


@dataclass(frozen=True)
class Serving:
    """The gated fields of a workload. Its properties raise Problem if those make no sense."""

    workload: Workload
    entries: Sequence[TargetEntry]
    config_maps: ConfigMaps
    """The data of the ConfigMaps of `config_map_names` that exist."""
    pool: Pool | None = None
    """The servers that load the model, where the workload only names it."""

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def title(self) -> str:
        return self.workload.title

    @property
    def uid(self) -> str:
        return str(self.workload.body["metadata"]["uid"])

    @cached_property
    def explicit(self) -> Values:
        """What the workload itself says."""
        values: Values = {}
        for entry in self.entries:
            found = {slot.read() for slot in self.workload.slots(entry)} - {None}
            if len(found) > 1:
                raise Problem(
                    Reason.TARGET_AMBIGUOUS,
                    f"has different values for {entry.field}: make them the same, or name one"
                    " container in target.set[].container",
                )
            values[entry.field] = next(iter(found), None)
        return values

    @cached_property
    def initial(self) -> Values:
        """What envFrom gives each variable, and so what a new cluster would start on."""
        return {
            entry.field: escape(given[variable.name])
            for entry, variable in self._variables(self.workload)
            if variable.name in (given := from_config_maps(variable.container, self.config_maps))
        }

    @property
    def effective(self) -> Values:
        """What a new pod gets."""
        return self.with_initial(self.explicit)

    def with_initial(self, values: Values) -> Values:
        return {f: self.initial.get(f) if v is None else v for f, v in values.items()}

    @property
    def has_unread_sources(self) -> bool:
        """Whether a value could come from a Secret, or from a ConfigMap that is not there yet."""
        return any(
            source.get("configMapRef", {}).get("name") not in self.config_maps
            for _, variable in self._variables(self.workload)
            for source in variable.container.get("envFrom", [])
        )

    def named(self, engine: EngineSpec) -> ModelRef | None:
        """The model that the first field names, where that can be told."""
        if engine.is_preview:
            return ModelRef(values=self.as_values(self.entries))
        entry = self.entries[0]
        value = self.effective[entry.field]
        return parse(entry, value, loads_weights=engine.loads_weights) if value else None

    def as_values(self, entries: Sequence[TargetEntry]) -> dict[str, str]:
        """What these fields hold, each under the name that a candidate's values would give it."""
        found = {}
        for entry in entries:
            names = [name for name in entry.value_names if entry.value == f"{{values.{name}}}"]
            held = unescape(self.effective[entry.field] or "")
            found[names[0] if names else entry.field] = held[:MOST_WRITTEN]
        return found

    def names(self, values: Values, model: ModelIdentity, asked: ModelRef | None = None) -> bool:
        """Whether the values would have pods load the model, pinned or as it was `asked` for."""
        values = self.with_initial(values)
        if self.pool and not self.pool.lists(model):
            # Anyone can write a name. It means these weights only once they have been let in.
            return False
        with suppress(Problem):
            if render(self.entries, model) == values:
                return True
        entry, *others = self.entries
        value = None if others else values.get(entry.field)
        named = parse(entry, value, loads_weights=model.uri is not None) if value else None
        names = (model.name, asked and asked.name)
        return named is not None and named.name in names and named.sha256 in (None, model.sha256)

    def servers(self, values: Values | None = None) -> list[Server]:
        """Those that answer with the gated model, with any `values` written."""
        if self.pool:
            return self.pool.servers
        workload = self.workload if values is None else self.patched(values)
        return servers_in(workload.server_pod, self.entries, self.config_maps)

    def holds(self, values: Values) -> bool:
        return _holds(self.workload, self.entries, values)

    def check(self, *, through_git: bool) -> None:
        """Raises a Problem, which follows the workload's name, if it cannot be gated so."""
        self.workload.check()
        unset = [field for field, value in self.explicit.items() if not value]
        if through_git and unset:
            raise Problem(
                Reason.TARGET_NOT_FOUND,
                f"does not itself give {unset[0]} a value, which target.git needs: have Git declare"
                " it there, as a change to an envFrom ConfigMap restarts no pod",
            )

    def patched(self, values: Values) -> Workload:
        workload = self.workload.copy()
        for entry in self.entries:
            for slot in reversed(workload.slots(entry)):
                slot.write(values[entry.field])
        self._check_written(workload, values)
        return workload

    def patch(self, values: Values, cause: str = "") -> Patch:
        """The patch that writes the values. It fails if the workload has changed since."""
        after, before = self.patched(values), self.workload.body
        metadata = {"name": self.name, "resourceVersion": before["metadata"]["resourceVersion"]}
        # A cause that someone else gave may be declared in Git.
        standing = before["metadata"].get("annotations", {}).get(_CHANGE_CAUSE, _OWN_CAUSE)
        if cause and standing.startswith(_OWN_CAUSE):
            metadata["annotations"] = {_CHANGE_CAUSE: _OWN_CAUSE + cause}
        # Applying would make us the owner of whole lists, such as args, that Git declares.
        if not (after.is_built_in and all(entry.is_own_variable for entry in self.entries)):
            return Patch({**_merge_patch(before, after.body), "metadata": metadata}, False)
        changed = self._only_variables(after)
        spec = {"spec": {"template": {"spec": changed}}} if changed else {}
        return Patch({"metadata": metadata, **spec}, True)

    def _check_written(self, workload: Workload, values: Values) -> None:
        try:
            fits = _holds(workload, self.entries, values)
        except Problem:
            fits = False
        if not fits:
            raise Problem(
                Reason.UNWRITABLE_VALUE,
                "the new value would not read back as one entry (it has a comma, starts with a"
                " dash, or drops the entry's name): correct target.set[].value",
            )
        remedies = {
            entry.field: f"write the command of container {v.container['name']} as a list of words"
            for entry, v in self._variables(workload)
            if runs_a_shell(v.container)
        }
        if workload.feeds_a_shell:
            in_script = (entry.field for entry in self.entries if entry.env or entry.flag)
            remedies |= dict.fromkeys(in_script, "use modelUri or adapterUri")
        for field, remedy in remedies.items():
            if (value := values[field]) and not _SAFE_IN_A_SHELL.fullmatch(value):
                [shown] = without_prompts({field: value}, self.entries).values()
                message = f"a shell would read {field}={shown!r} as code: {remedy}"
                raise Problem(Reason.UNWRITABLE_VALUE, message)

    def _only_variables(self, workload: Workload) -> Json:
        env: dict[str, list[Json]] = {}
        for _, variable in self._variables(workload):
            if (value := variable.read()) is not None:
                own = env.setdefault(variable.container["name"], [])
                own.append({"name": variable.name, "value": value})
        pod = workload.pod
        return {
            kind: [{"name": name, "env": env[name]} for name in names]
            for kind in CONTAINER_LISTS
            if (names := [each["name"] for each in pod[kind] if each["name"] in env])
        }

    def _variables(self, workload: Workload) -> list[tuple[TargetEntry, Variable]]:
        return [
            (entry, slot)
            for entry in self.entries
            for slot in workload.slots(entry)
            if isinstance(slot, Variable)
        ]


def config_map_names(workload: Workload) -> set[str]:
    """The ConfigMaps that give variables their first values, or that set a server up."""
    return settings_config_maps(workload.server_pod) | {
        source["configMapRef"]["name"]
        for container in containers(workload.pod)
        for source in container.get("envFrom", [])
        if "configMapRef" in source
    }


def _holds(workload: Workload, entries: Sequence[TargetEntry], values: Values) -> bool:
    return all(slot.read() == values.get(e.field) for e in entries for slot in workload.slots(e))


def _merge_patch(before: Json, after: Json) -> Json:
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if value != (old := before.get(key)):
            are_objects = isinstance(old, dict) and isinstance(value, dict)
            patch[key] = _merge_patch(before[key], value) if are_objects else value
    return patch
