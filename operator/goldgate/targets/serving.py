"""A workload, seen through the fields that one rollout gates."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from goldgate.api.meta import Json
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.problem import Problem
from goldgate.api.prompts import without_prompts
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.target import TargetEntry, Values
from goldgate.targets.servers import settings_config_maps
from goldgate.targets.slots import (
    CONTAINER_LISTS,
    Variable,
    containers,
    runs_a_shell,
)
from goldgate.targets.values import escape, parse, render
from goldgate.targets.workload import Workload

_SAFE_IN_A_SHELL = re.compile(r"[\w@%+=:,./-][\w@%+=:,./#-]*", re.ASCII)
_CHANGE_CAUSE = "kubernetes.io/change-cause"
_OWN_CAUSE = "goldgate: "


@dataclass(frozen=True)
class Patch:
    body: Json
    server_side: bool


@dataclass(frozen=True)
class Serving:
    """Its properties raise a Problem if the fields cannot be found or make no sense."""

    workload: Workload
    entries: Sequence[TargetEntry]
    config_maps: Mapping[str, Mapping[str, str]]
    """The data of the ConfigMaps of `config_map_names` that exist."""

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
        values: Values = {}
        for entry, variable in self._variables(self.workload):
            for source in variable.container.get("envFrom", []):
                data = self.config_maps.get(source.get("configMapRef", {}).get("name"), {})
                for key, value in data.items():
                    if source.get("prefix", "") + key == variable.name:
                        values[entry.field] = escape(value)
        return values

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
        entry = self.entries[0]
        value = self.effective[entry.field]
        return parse(entry, value, loads_weights=engine.loads_weights) if value else None

    def names(self, values: Values, model: ModelIdentity, asked: ModelRef | None = None) -> bool:
        """Whether the values would have pods load the model, pinned or as it was `asked` for."""
        values = self.with_initial(values)
        with suppress(Problem):
            if render(self.entries, model) == values:
                return True
        entry, *others = self.entries
        value = None if others else values.get(entry.field)
        named = parse(entry, value, loads_weights=model.uri is not None) if value else None
        names = (model.name, asked and asked.name)
        return named is not None and named.name in names and named.sha256 in (None, model.sha256)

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
        """Fails on the API server if the workload has changed since it was seen."""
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
        lists = {
            kind: [
                {"name": c["name"], "env": env[c["name"]]} for c in pod[kind] if c["name"] in env
            ]
            for kind in CONTAINER_LISTS
        }
        return {kind: members for kind, members in lists.items() if members}

    def _variables(self, workload: Workload) -> list[tuple[TargetEntry, Variable]]:
        return [
            (entry, slot)
            for entry in self.entries
            for slot in workload.slots(entry)
            if isinstance(slot, Variable)
        ]


def config_map_names(workload: Workload) -> set[str]:
    """Those that give variables their first values, and those that set a server up."""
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
