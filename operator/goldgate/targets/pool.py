"""The servers that load an adapter while they run: how they are set up, and what they have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from goldgate.api.meta import Json
from goldgate.api.models import ModelIdentity, has_scheme
from goldgate.api.pool import (
    SERVER_KEY,
    SERVER_PORT,
    STATUS_PORT,
    PodReport,
    Role,
    Version,
    config_map_of,
    mark_of_versions,
    read_versions,
)
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import LoadInto
from goldgate.targets.commands import UNREAD, Command, ConfigMaps, commands_in, on_volume
from goldgate.targets.servers import Server
from goldgate.targets.slots import env_entry
from goldgate.targets.workload import RolloutFailure, RolloutProgress, Workload, at, unsupported

LOADING_SWITCH, VLLM_KEY = "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_API_KEY"
_RESOLVERS = "VLLM_LORA_RESOLVER_"
_LOOPBACK = ("127.0.0.1", "localhost")
_SEE_INIT = "`goldgate init --load-into` prints the patch"
_LONGEST_CAUSE = 400


class PoolPod(NamedTuple):
    name: str
    is_ready: bool
    report: PodReport | None
    """None if its sidecar did not answer."""

    @property
    def takes_requests(self) -> bool:
        return self.is_ready or bool(self.report and self.report.is_ready)


@dataclass(frozen=True)
class Pool:
    workload: Workload
    load_into: LoadInto
    config_maps: ConfigMaps
    """Those that set its servers up."""
    listing: Json
    """The ConfigMap that its sidecars read."""

    @cached_property
    def _commands(self) -> list[Command]:
        return list(commands_in(self.workload.pod, self.config_maps))

    @cached_property
    def servers(self) -> list[Server]:
        return pool_servers(self.workload, self.config_maps)

    @cached_property
    def sidecar(self) -> Command:
        found = sidecar_of(self._commands)
        wanted = config_map_of(self.workload.name)
        if found is None or _arguments(found)[:1] != [wanted] or len(_arguments(found)) < 2:
            cause = f"has no container that runs `goldgate sidecar {wanted} DIR`: {_SEE_INIT}"
            raise unsupported(f"{self.workload.title} {cause}")
        return found

    def check(self) -> None:
        """Raises a Problem if its pods could be told nothing."""
        if self.sidecar and not self.listing:
            name = config_map_of(self.workload.name)
            message = f"there is no ConfigMap {name} for the pool's sidecars: create it, empty"
            raise Problem(Reason.WORKLOAD_NOT_FOUND, message)

    @property
    def status_port(self) -> int:
        given = self.sidecar.setting("--status-port") or ""
        return int(given) if given.isdecimal() else STATUS_PORT

    @property
    def selector(self) -> str:
        labels = at(self.workload.spec, "selector.matchLabels") or self.workload.pod_labels
        return ",".join(f"{key}={value}" for key, value in labels.items())

    @property
    def text(self) -> str | None:
        """This adapter's versions, as they are written."""
        text: str | None = self.listing.get("data", {}).get(self.load_into.name)
        return text

    @cached_property
    def versions(self) -> dict[str, list[Version]]:
        """Those of every adapter whose key can be read."""
        found = {}
        for adapter, text in self.listing.get("data", {}).items():
            with suppress(ValueError):
                found[adapter] = read_versions(text)
        return found

    @property
    def own(self) -> dict[str, Version]:
        return {each.name: each for each in self.versions.get(self.load_into.name, [])}

    def lists(self, model: ModelIdentity) -> bool:
        return self.load_into.name_of(model.sha256 or "") in self.own

    def faults(self) -> Iterator[str]:
        """Why a release would not work, or not be safe, as clauses to follow the pool's name."""
        sidecar = self.sidecar
        if "readinessProbe" not in sidecar.container:
            yield "has no readinessProbe on its sidecar, so a new pod would lack adapters"
        if len(self.servers) != 1:
            yield f"runs {len(self.servers)} servers of vLLM or SGLang, and needs one"
            return
        server, flags = self.servers[0].command, self.servers[0].flags
        if flags.value("--host", "" if server.is_vllm else _LOOPBACK[0]) not in _LOOPBACK:
            yield "lets any client load adapters, as its server lacks --host=127.0.0.1"
        port = sidecar.setting("--server-port") or str(SERVER_PORT)
        if flags.value("--port", usual_port(server)) != port:
            yield f"has its sidecar call port {port}, and its server lacks --port={port}"
        switch = server.environment.get(LOADING_SWITCH, "").lower()
        if server.is_vllm and switch not in ("1", "true"):
            yield f"lacks {LOADING_SWITCH}=true"
        if any(name.startswith(_RESOLVERS) for name in server.environment):
            yield "has a LoRA resolver, which loads whatever a client names"
        count = flags.value("--api-server-count", flags.value("--data-parallel-size", "1"))
        if server.is_vllm and count not in ("1", UNREAD):
            yield "has several API servers, and vLLM loads adapters only with --api-server-count=1"
        has_key = flags.has("--api-key") or env_entry(server.container, VLLM_KEY)
        gets_it = env_entry(sidecar.container, SERVER_KEY) or sidecar.container.get("envFrom")
        if has_key and not gets_it:
            yield f"does not give its sidecar the server's API key, as {SERVER_KEY}"
        if flags.lacks("--enable-lora"):
            yield "lacks --enable-lora"
        folder = _arguments(sidecar)[1]
        place = on_volume(sidecar.container, folder)
        if not place[0] or place != on_volume(server.container, folder):
            yield f"does not mount one volume at {folder} in both its sidecar and its server"

    def obstacle(self, model: ModelIdentity) -> Problem | None:
        """Why the model cannot be loaded, as far as that shows without trying."""
        title = self.workload.title
        if faults := "; it ".join(self.faults()):
            return Problem(Reason.PLATFORM_UNSUPPORTED, f"{title} {faults}: {_SEE_INIT}")
        if model.base_sha256 is None:
            message = f"{model.name} is a whole model, and loadInto takes only an adapter"
            return Problem(Reason.UNWRITABLE_VALUE, message)
        if not (has_scheme(model.name) or on_volume(self.sidecar.container, model.name)[0]):
            message = f"the sidecar of {title} mounts nothing at {model.name}: mount that volume"
            return Problem(Reason.UNWRITABLE_VALUE, message)
        # The others leave by themselves.
        lasting = (
            min(2, sum(each.role in (Role.SERVING, Role.SPARE) for each in versions))
            for versions in self.versions.values()
        )
        return None if self.lists(model) else self._lack_of_room(sum(lasting) + 1)

    @property
    def has_room(self) -> bool:
        """Whether one more version would push out no other just now."""
        return self._lack_of_room(sum(map(len, self.versions.values())) + 1) is None

    def _lack_of_room(self, versions: int) -> Problem | None:
        for server in self.servers:
            flags, flag = server.flags, room_flag(server.command)
            usual = flags.value("--max-loras", "1") if server.command.is_vllm else ""
            limit = flags.value(flag, usual)
            needed = versions + len(flags.values("--lora-modules") or flags.values("--lora-paths"))
            if limit.isdecimal() and needed > int(limit):
                return Problem(
                    Reason.NO_ROOM,
                    f"{self.workload.title} keeps {limit} adapters loaded, and would need {needed}:"
                    f" raise its {flag}",
                )
        return None

    def loading(self, name: str, pods: Sequence[PoolPod], *, is_new: bool) -> RolloutProgress:
        """How far the pods have come with a version. One that `is_new` must fail on none."""
        mark, lacking, having = mark_of_versions(self.text or ""), [], 0
        for pod in pods:
            report = pod.report or PodReport()
            is_current = report.seen.get(self.load_into.name) == mark
            cause = report.failed.get(name) if is_current else None
            if name in report.loaded:
                having += 1
            elif cause and (is_new or pod.takes_requests):
                text = f"the pod {pod.name} cannot load {name}: {cause[:_LONGEST_CAUSE]}"
                return RolloutProgress(text, RolloutFailure("", text, Reason.LOAD_FAILED))
            # One that is not ready, and knows of the version, stays so until it has it.
            elif pod.takes_requests or (pod.report and not is_current):
                lacking.append(pod)
        if silent := [pod.name for pod in lacking if pod.report is None]:
            return RolloutProgress(
                f"the sidecar of {silent[0]} does not answer on port {self.status_port}: let the"
                " operator reach it"
            )
        if lacking:
            causes = (pod.report.retried.get(name) for pod in lacking if pod.report)
            cause = next((f": {each[:_LONGEST_CAUSE]}" for each in causes if each), "")
            total = having + len(lacking)
            return RolloutProgress(f"{having} of {total} pods have loaded {name}{cause}")
        if is_new and not having:
            waiting = f"no pod of {self.workload.title} is up to load {name}"
            return RolloutProgress(waiting, is_paused=self.workload.replicas == 0)
        return RolloutProgress()


def pool_servers(workload: Workload, config_maps: ConfigMaps) -> list[Server]:
    pod = workload.pod
    commands = list(commands_in(pod, config_maps))
    loading = (c for c in commands if c.is_vllm or "sglang" in " ".join(c.words[:3]))
    return [Server(each, pod, commands, config_maps) for each in loading if each.is_server]


def sidecar_of(commands: Sequence[Command]) -> Command | None:
    return next((each for each in commands if _arguments(each)), None)


def _arguments(command: Command) -> list[str]:
    return command.after("goldgate", "sidecar") or []


def usual_port(server: Command) -> str:
    return "8000" if server.is_vllm else "30000"


def room_flag(server: Command) -> str:
    return "--max-cpu-loras" if server.is_vllm else "--max-loaded-loras"
