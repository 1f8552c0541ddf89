"""KServe's InferenceService and LLMInferenceService."""

import copy
import json
import re
from dataclasses import dataclass, replace

from goldgate.api.meta import DEPLOYMENT, INFERENCE_SERVICE, LLM_INFERENCE_SERVICE, Json, Kind
from goldgate.api.models import hub_place_in
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry
from goldgate.targets.commands import tokens
from goldgate.targets.kinds.apps import Deployment, LeaderWorkerSet, slowest
from goldgate.targets.slots import Slot, containers, env_entry, words
from goldgate.targets.workload import (
    UNSEEN,
    Neighbours,
    RolloutFailure,
    RolloutProgress,
    Workload,
    at,
    carries,
    unsupported,
)

_STOP = "serving.kserve.io/stop"
READ_BY_BOTH = ("hf://", "s3://", "gs://")
"""The sources of weights that KServe and goldgate read alike."""


def to_kserve(uri: str) -> str:
    """The URI as KServe writes it, with a revision after a colon."""
    if not (uri.startswith("hf://") and (place := hub_place_in(uri))):
        return uri
    if place.folder:
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"KServe loads a whole repository, and {uri} is a folder in one: publish it by itself",
        )
    return f"hf://{place.repo}:{place.revision}" if place.revision else place.uri


def from_kserve(uri: str) -> str:
    return re.sub(r"^(hf://[^:@]+):", r"\1@", uri)


def _model_words(uri: str) -> list[str]:
    """The weights at a URI, as a server's command line would name them."""
    if not (place := hub_place_in(from_kserve(uri))):
        return [uri]
    return [place.repo, *([f"--revision={place.revision}"] if place.revision else [])]


def _partial_if(has_unread_flags: object) -> list[str]:
    """A variable that nothing defines marks a command as known only in part."""
    return ["$(RUNTIME_ARGS)"] if has_unread_flags else []


class _KServeWorkload(Workload):
    def pause(self) -> str | None:
        is_stopped = self.body["metadata"].get("annotations", {}).get(_STOP, "").lower() == "true"
        return f"is stopped, so no pod could take a change: remove {_STOP}" if is_stopped else None


@dataclass
class _OptionalField:
    """A field that may be absent."""

    holder: Json
    key: str

    def read(self) -> str | None:
        return self.holder.get(self.key)

    def write(self, value: str | None) -> None:
        if value is None:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


# KServe's InferenceService.
#
# Its Ready stays true during an update, and its observed generation is a child's, so only the
# predictor's own Deployment or Knative revision can say how far a change has come.

KNATIVE_REVISION = Kind("serving.knative.dev/v1", "Revision", "revisions")
_CONTAINER = "kserve-container"
_SOURCE = "internal.serving.kserve.io/storage-initializer-sourceuri"
_MODE = "serving.kserve.io/deploymentMode"


class InferenceService(_KServeWorkload):
    kind = INFERENCE_SERVICE
    pod_paths = ("spec.predictor",)

    def __init__(self, body: Json) -> None:
        super().__init__(copy.deepcopy(body))
        # KServe gives it this name, whatever the manifest says.
        if self._model:
            self._model["name"] = _CONTAINER

    @property
    def _model(self) -> Json:
        return at(self.body, "spec.predictor.model") or {}

    @property
    def pod(self) -> Json:
        pod = super().pod
        return pod | {"containers": [*filter(None, [self._model]), *pod["containers"]]}

    @property
    def server_pod(self) -> Json:
        model, pod = self._model, self.pod
        if not model or "command" in model:
            return pod
        uri, line = model.get("storageUri"), " ".join(words(model)).replace("=", " ")
        weights = _model_words(uri) if uri else []
        is_vllm = str(at(model, "modelFormat.name")).lower() in ("huggingface", "vllm")
        if is_vllm and "--backend huggingface" not in line:
            command = ["vllm", "serve", *weights, *_partial_if(uri and model.get("runtime"))]
        else:
            command = ["kserve", *(["--model", *weights] if uri else [])]
        return pod | {"containers": [model | {"command": command}, *pod["containers"][1:]]}

    def slots(self, entry: TargetEntry) -> list[Slot]:
        if entry.model_uri and self._model:
            return [_OptionalField(self._model, "storageUri")]
        return super().slots(entry)

    def check(self) -> None:
        annotations = self.body["metadata"].get("annotations", {})
        if "ModelMesh" in (annotations.get(_MODE), self.status.get("deploymentMode")):
            raise unsupported("runs on ModelMesh, which does not say when a change has loaded")

    def why_unsupported(self, entry: TargetEntry, value: str) -> str | None:
        is_retagged = self._model.get("runtimeVersion") and "@sha256:" not in value
        if entry.image == _CONTAINER and is_retagged:
            return "has a runtimeVersion, which KServe puts in place of an image's tag: remove it"
        return None

    async def headway(self, around: Neighbours) -> RolloutProgress:
        if name := at(self.status, "components.predictor.latestCreatedRevision"):
            template = await around.get(KNATIVE_REVISION, name)
            progress = self._under_knative(name, template or {})
        else:
            children = [Deployment(each) for each in await self._deployments(around)]
            template = children[0].spec["template"] if children else None
            progress = slowest([each.own_progress() for each in children] or [RolloutProgress()])
        if not (template and self._is_made_from_it(template)):
            return RolloutProgress(UNSEEN, self._failure("InvalidSpec"))
        failure = self._failure("InvalidSpec", "BlockedByFailedLoad")
        return replace(progress, failure=progress.failure or failure)

    async def _deployments(self, around: Neighbours) -> list[Json]:
        predictor = self.spec["predictor"]
        names = ["-".join(filter(None, [self.name, predictor.get("name"), "predictor"]))]
        names += [f"{self.name}-predictor-worker"] * ("workerSpec" in predictor)
        found = [child for name in names if (child := await around.get(DEPLOYMENT, name))]
        return found if len(found) == len(names) else []

    def _is_made_from_it(self, template: Json) -> bool:
        source = (at(template, "metadata.annotations") or {}).get(_SOURCE)
        return self._model.get("storageUri") in (None, source) and any(
            carries(template["spec"], pod) for pod in self._as_kserve_may_run_it()
        )

    def _as_kserve_may_run_it(self) -> list[Json]:
        """The pod with each build of the image that KServe may pick, by version or for a GPU."""
        pod, image = self.pod, self._model.get("image")
        if not image or "@sha256:" in image:
            return [pod]
        name = re.sub(r":[\w.-]*$", "", image)
        builds = [image, f"{image}-gpu", f"{name}-cpu{image.removeprefix(name)}"]
        if version := self._model.get("runtimeVersion"):
            builds = [f"{name}:{version}"]
        others = pod["containers"][1:]
        return [pod | {"containers": [self._model | {"image": each}, *others]} for each in builds]

    def _under_knative(self, revision: str, body: Json) -> RolloutProgress:
        """A revision that has been ready may scale to zero, and a request wakes it."""
        component = self.status["components"]["predictor"]
        if component.get("latestReadyRevision") != revision:
            reasons = [each.get("reason") for each in at(body, "status.conditions") or []]
            is_late = "ProgressDeadlineExceeded" in reasons
            failure = RolloutFailure(revision, "passed its progress deadline") if is_late else None
            return RolloutProgress(f"the revision {revision} is not ready", failure)
        if component.get("latestRolledoutRevision") == revision:
            return RolloutProgress()
        share = self.spec["predictor"].get("canaryTrafficPercent", 100)
        if share < 100:
            waiting = f"canaryTrafficPercent gives the revision {revision} {share}%: raise it"
            return RolloutProgress(waiting, is_paused=True)
        return RolloutProgress(f"the revision {revision} does not have all the traffic yet")

    def _failure(self, *transitions: str) -> RolloutFailure | None:
        model = self.status.get("modelStatus", {})
        if (transition := model.get("transitionStatus")) not in transitions:
            return None
        return RolloutFailure(
            f"{transition} {model.get('lastFailureInfo')}", f"reports {transition}"
        )


# KServe's LLMInferenceService, which runs vLLM in Deployments or LeaderWorkerSets.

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
        own = (each for each in _adapters(self.model) if each.get("name") == self.name)
        return next(own, {}).get("uri")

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


class LlmInferenceService(_KServeWorkload):
    kind = LLM_INFERENCE_SERVICE
    pod_paths = tuple(f"{p}.{key}" for p in _PARTS.values() for key in ("template", "worker"))
    feeds_a_shell = True

    @property
    def _model(self) -> Json:
        return self.spec.get("model") or {}

    @property
    def _is_fetched(self) -> bool:
        """Whether the storage initializer is on. If not, KServe attaches not even a claim."""
        return at(self.spec, "storageInitializer.enabled") is not False

    @property
    def _passes_uri_on(self) -> bool:
        return _URI_IN_A_TEMPLATE in json.dumps(self.pod)

    def why_unsupported(self, entry: TargetEntry, value: str) -> str | None:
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
            return [_OptionalField(self._model, "uri")]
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
        """The command that KServe's presets run."""
        model, more = self._model, env_entry(container, _MORE_FLAGS) or {}
        uri = model.get("uri") if self._is_fetched or self._passes_uri_on else None
        command = ["vllm", "serve", *_model_words(uri or "/mnt/models")]
        command += _partial_if(self.spec.get("baseRefs") or "valueFrom" in more)
        command.append(f"--served-model-name={model.get('name') or self.name}")
        if size := at(self.spec, "parallelism.tensor"):
            command.append(f"--tensor-parallel-size={size}")
        if adapters := _adapters(model):
            command += ["--lora-modules", *(f"{a.get('name')}={a.get('uri')}" for a in adapters)]
            command.append("--enable-lora")
        if rank := at(model, "lora.maxRank"):
            command.append(f"--max-lora-rank={rank}")
        return command + tokens(more.get("value", ""))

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
        return (
            child.own_progress() if isinstance(child, Deployment) else await child.headway(around)
        )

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
