"""KServe's LLMInferenceService, which runs vLLM in Deployments or LeaderWorkerSets."""

import json
import re
from dataclasses import dataclass

from goldgate.api.kinds import LLM_INFERENCE_SERVICE
from goldgate.api.meta import Json
from goldgate.api.target import TargetEntry
from goldgate.targets.commands import tokens
from goldgate.targets.kinds.deployment import Deployment, slowest
from goldgate.targets.kinds.leader_worker_set import LeaderWorkerSet
from goldgate.targets.kserve import OptionalField, model_words, partial_if, stop_of
from goldgate.targets.slots import Slot, containers, env_entry, words
from goldgate.targets.workload import UNSEEN, Neighbours, RolloutProgress, Workload, at, carries

_SERVER = "main"
_MORE_FLAGS = "VLLM_ADDITIONAL_ARGS"
_CACHED = "internal.serving.kserve.io/localmodel-sourceuri"
_PARTS = {"primary": "spec", "prefill": "spec.prefill"}
_ADAPTER_SCHEMES = ("hf://", "s3://", "pvc://")
_MODEL_SCHEMES = (*_ADAPTER_SCHEMES, "oci://", "oci+native://")
_URI_IN_A_TEMPLATE = ".Spec.Model.URI"


@dataclass
class _AdapterUri:
    """An adapter that is not listed is added. The others stay as they are."""

    model: Json
    name: str

    def read(self) -> str | None:
        return next(
            (at(a, "uri") for a in _adapters(self.model) if a.get("name") == self.name), None
        )

    def write(self, value: str | None) -> None:
        adapters = self.model.setdefault("lora", {}).setdefault("adapters", [])
        own = next((each for each in adapters if each.get("name") == self.name), None)
        if own and value is None:
            adapters.remove(own)
        elif own:
            own["uri"] = value
        elif value is not None:
            adapters.append({"name": self.name, "uri": value})
        if not adapters:
            del self.model["lora"]["adapters"]


def _adapters(model: Json) -> list[Json]:
    return at(model, "lora.adapters") or []


class LlmInferenceService(Workload):
    kind = LLM_INFERENCE_SERVICE
    pod_paths = tuple(f"{p}.{key}" for p in _PARTS.values() for key in ("template", "worker"))
    feeds_a_shell = True

    @property
    def _model(self) -> Json:
        return self.spec.get("model") or {}

    @property
    def _is_fetched(self) -> bool:
        """If not, KServe attaches nothing for any URI, not even a claim."""
        return at(self.spec, "storageInitializer.enabled") is not False

    @property
    def _passes_uri_on(self) -> bool:
        return _URI_IN_A_TEMPLATE in json.dumps(self.pod)

    def inability(self, entry: TargetEntry, value: str) -> str | None:
        # A manifest has no status, and a stopped service has no workloads.
        if self.status and not (self.status.get("workloads") or self.pause()):
            return (
                "has no status.workloads, by which a change is followed: use KServe 0.19 or newer,"
                " and see that it has made the service's pods"
            )
        if not entry.is_kserve_uri:
            return None
        if not self._is_fetched:
            if entry.model_uri and self._passes_uri_on:
                return None
            return (
                f"has its storage initializer off, so KServe loads nothing from {entry.field}: turn"
                " it on, or gate the variable or flag that the server reads"
            )
        schemes = _MODEL_SCHEMES if entry.model_uri else _ADAPTER_SCHEMES
        if not value.startswith(schemes):
            return (
                f"reads {entry.field} only from {', '.join(schemes)}: publish the candidate there,"
                " or say in target.set[].value where KServe finds it"
            )
        return None

    def slots(self, entry: TargetEntry) -> list[Slot]:
        if entry.model_uri and self._model:
            return [OptionalField(self._model, "uri")]
        if entry.adapter_uri and self._model:
            return [_AdapterUri(self._model, entry.adapter_uri)]
        return super().slots(entry)

    @property
    def server_pod(self) -> Json:
        servers = []
        for part in filter(None, (at(self.body, path) for path in _PARTS.values())):
            given = at(part, "template.containers") or []
            own = next((each for each in given if each["name"] == _SERVER), {"name": _SERVER})
            servers.append(own if "command" in own else own | {"command": self._command(own)})
        return self.pod | {"containers": servers}

    def _command(self, container: Json) -> list[str]:
        """That of KServe's presets."""
        model, more = self._model, env_entry(container, _MORE_FLAGS) or {}
        uri = model.get("uri") if self._is_fetched or self._passes_uri_on else None
        command = ["vllm", "serve", *model_words(uri or "/mnt/models")]
        command += partial_if(self.spec.get("baseRefs") or "valueFrom" in more)
        command.append(f"--served-model-name={model.get('name') or self.name}")
        if size := at(self.spec, "parallelism.tensor"):
            command.append(f"--tensor-parallel-size={size}")
        if adapters := _adapters(model):
            command += ["--lora-modules", *(f"{a.get('name')}={a.get('uri')}" for a in adapters)]
            command.append("--enable-lora")
        if rank := at(model, "lora.maxRank"):
            command.append(f"--max-lora-rank={rank}")
        return command + tokens(more.get("value", ""))

    def pause(self) -> str | None:
        return stop_of(self.body)

    async def headway(self, around: Neighbours) -> RolloutProgress:
        parts = []
        for role, path in _PARTS.items():
            if reference := at(self.status, f"workloads.{role}"):
                parts.append(await self._of_child(around, reference, at(self.body, path) or {}))
        return slowest(parts) if parts and self.is_seen else RolloutProgress(UNSEEN)

    async def _of_child(self, around: Neighbours, reference: Json, part: Json) -> RolloutProgress:
        kind = LeaderWorkerSet if reference.get("kind") == "LeaderWorkerSet" else Deployment
        found = await around.get(kind.kind, reference["name"])
        # The generation counts as observed even if the controller failed before it got this far.
        if not (found and self._is_handed_to(child := kind(found), part)):
            return RolloutProgress(f"KServe has not handed the change to {reference['name']} yet")
        return child.own_headway() if isinstance(child, Deployment) else await child.headway(around)

    def _is_handed_to(self, child: Workload, part: Json) -> bool:
        if not all(carries(child.pod, part.get(key) or {}) for key in ("template", "worker")):
            return False
        if not self._is_fetched:
            is_passed_on = _URI_IN_A_TEMPLATE in json.dumps(
                [part.get("template"), part.get("worker")]
            )
            # Not as the start of a longer one.
            uri = re.escape(self._model.get("uri", "")) + r"(?![\w.:/-])"
            return not is_passed_on or bool(re.search(uri, json.dumps(child.pod)))
        sources = [each.get("uri") for each in _adapters(self._model)]
        if _CACHED not in self.body["metadata"].get("annotations", {}):
            sources.append(self._model.get("uri"))
        return all(_loads(child.pod, uri) for uri in sources if uri)


def _loads(pod: Json, uri: str) -> bool:
    scheme, _, place = uri.partition("://")
    if scheme == "pvc":
        mounts = (m for each in containers(pod) for m in each.get("volumeMounts", []))
        return place.partition("/")[2].strip("/") in (
            m.get("subPath", "").strip("/") for m in mounts
        )
    if scheme.startswith("oci"):
        images = [at(each, "image.reference") for each in pod["volumes"]]
        return place in images + [each.get("image") for each in containers(pod)]
    return any(uri in words(each) for each in containers(pod))
