"""KServe's InferenceService.

Its Ready stays true during an update, and its observed generation is a child's, so only the
predictor's own Deployment or Knative revision can say how far a change has come.
"""

import copy
import re
from dataclasses import replace

from goldgate.api.kinds import DEPLOYMENT, INFERENCE_SERVICE, Kind
from goldgate.api.meta import Json
from goldgate.api.target import TargetEntry
from goldgate.targets.kinds.deployment import Deployment, slowest
from goldgate.targets.kserve import OptionalField, model_words, partial_if, stop_of
from goldgate.targets.slots import Slot, words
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

KNATIVE_REVISION = Kind("serving.knative.dev/v1", "Revision", "revisions")
_CONTAINER = "kserve-container"
_SOURCE = "internal.serving.kserve.io/storage-initializer-sourceuri"
_MODE = "serving.kserve.io/deploymentMode"


class InferenceService(Workload):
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
        weights = model_words(uri) if uri else []
        is_vllm = str(at(model, "modelFormat.name")).lower() in ("huggingface", "vllm")
        if is_vllm and "--backend huggingface" not in line:
            command = ["vllm", "serve", *weights, *partial_if(uri and model.get("runtime"))]
        else:
            command = ["kserve", *(["--model", *weights] if uri else [])]
        return pod | {"containers": [model | {"command": command}, *pod["containers"][1:]]}

    def slots(self, entry: TargetEntry) -> list[Slot]:
        if entry.model_uri and self._model:
            return [OptionalField(self._model, "storageUri")]
        return super().slots(entry)

    def check(self) -> None:
        annotations = self.body["metadata"].get("annotations", {})
        if "ModelMesh" in (annotations.get(_MODE), self.status.get("deploymentMode")):
            raise unsupported("runs on ModelMesh, which does not say when a change has loaded")

    def inability(self, entry: TargetEntry, value: str) -> str | None:
        is_retagged = self._model.get("runtimeVersion") and "@sha256:" not in value
        if entry.image == _CONTAINER and is_retagged:
            return "has a runtimeVersion, which KServe puts in place of an image's tag: remove it"
        return None

    def pause(self) -> str | None:
        return stop_of(self.body)

    async def headway(self, around: Neighbours) -> RolloutProgress:
        if name := at(self.status, "components.predictor.latestCreatedRevision"):
            template = await around.get(KNATIVE_REVISION, name)
            headway = self._under_knative(name, template or {})
        else:
            children = [Deployment(each) for each in await self._deployments(around)]
            template = children[0].spec["template"] if children else None
            headway = slowest([each.own_headway() for each in children] or [RolloutProgress()])
        if not (template and self._is_made_from_it(template)):
            return RolloutProgress(UNSEEN, self._failure("InvalidSpec"))
        failure = self._failure("InvalidSpec", "BlockedByFailedLoad")
        return replace(headway, failure=headway.failure or failure)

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
        """It picks another build of the image, by runtimeVersion or by whether there is a GPU."""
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
