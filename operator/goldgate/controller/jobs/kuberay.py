"""Jobs as KubeRay RayJobs: each gets a cluster of its own, which goes when the job does."""

import contextlib
import copy
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from importlib.metadata import version

from goldgate.api.meta import Json, Kind
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.jobs.backend import ENTRYPOINT, JobPhase, JobRequest, JobState, summarize
from goldgate.controller.settings import KubeRay
from goldgate.kube.client import ApiError, Kube

RAY_JOB = Kind("ray.io/v1", "RayJob", "rayjobs")

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_AUTOSCALING = "enableInTreeAutoscaling"
_NEWEST_FIELD = "preRunningDeadlineSeconds"
_WAITING = {
    "Initializing": "KubeRay is starting the Ray cluster",
    "Waiting": "KubeRay is waiting for the job to be submitted",
    "Retrying": "KubeRay is building a new cluster to try again",
    "Suspending": "the RayJob is being suspended",
    "Suspended": "the RayJob is suspended, perhaps in a queue for GPUs",
}
_ENDED = ("Complete", "Failed", "ValidationFailed")
_REMEDIES = {
    "PreRunningDeadlineExceeded": "the Ray cluster did not start in time; check that its pods "
    "can be scheduled and their image pulled",
    "DeadlineExceeded": "the job ran past its deadline; give it more workers or more time",
}
_REMEDIES_BY_STATUS = {
    400: "fix the profile's cluster template",
    403: "let the operator create, get and delete rayjobs.ray.io",
    404: "install KubeRay 1.6 or newer, or pick a profile that does not need it",
    422: "fix the profile's cluster template",
}


class KubeRayJobs:
    def __init__(self, kube: Kube, template: KubeRay) -> None:
        self._kube = kube
        self._template = template

    async def submit(self, request: JobRequest) -> None:
        with _explained(request.namespace):
            try:
                await self._create(request, self._template)
            except ApiError as error:
                if not ("kueue" in error.message and _AUTOSCALING in error.message):
                    raise
                # Kueue reserves all of a job's GPUs at once. A namespace may have a default queue.
                fixed = {"cluster": self._template.cluster | {_AUTOSCALING: False}}
                await self._create(request, self._template.model_copy(update=fixed))

    async def _create(self, request: JobRequest, template: KubeRay) -> None:
        body = ray_job(request, template)
        # Strict, or a misspelt field of the template would be dropped without a word.
        query = {"fieldManager": "goldgate", "fieldValidation": "Strict"}
        try:
            await self._kube.request("POST", RAY_JOB.path(request.namespace), body, query=query)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    async def state(self, namespace: str, id: str) -> JobState | None:
        with _explained(namespace):
            found = await self._kube.get(RAY_JOB, namespace, id)
        return None if found is None else job_state(found, datetime.now(UTC))

    async def stop(self, namespace: str, id: str) -> None:
        # The cluster belongs to the RayJob, and is collected with it.
        with _explained(namespace):
            await self._kube.delete(RAY_JOB, namespace, id)

    async def close(self) -> None:
        """Nothing to release: the client is the controller's."""


def ray_job(request: JobRequest, template: KubeRay) -> Json:
    queue = {_QUEUE_LABEL: template.queue} if template.queue else {}
    return {
        "apiVersion": RAY_JOB.api_version,
        "kind": RAY_JOB.name,
        "metadata": {
            "name": request.id,
            "labels": {"app.kubernetes.io/managed-by": "goldgate", **queue},
            "ownerReferences": [dict(request.owner)],
        },
        "spec": {
            "jobId": request.id,
            "entrypoint": ENTRYPOINT,
            "runtimeEnvYAML": json.dumps({"env_vars": dict(request.env)}),
            # The other modes add a container that the template's security settings do not reach.
            "submissionMode": "HTTPMode",
            "shutdownAfterJobFinishes": True,
            "preRunningDeadlineSeconds": math.ceil(request.startup_seconds),
            "activeDeadlineSeconds": math.ceil(request.startup_seconds + request.run_seconds),
            "rayClusterSpec": _cluster(request, template),
        },
    }


def job_state(job: Json, now: datetime) -> JobState:
    state, status = _reported(job, now), job.get("status", {})
    # KubeRay sets this anew when a suspended job goes on, and counts its deadlines from it.
    started = datetime.fromisoformat(status["startTime"]) if status.get("startTime") else None
    deployment = status.get("jobDeploymentStatus", "")
    is_held = job["spec"].get("suspend") or deployment.startswith("Suspend")
    is_resuming = started is not None and not deployment
    if (
        (is_held or is_resuming)
        and deployment not in _ENDED
        and state.phase is not JobPhase.STOPPED
    ):
        queue = job["metadata"].get("labels", {}).get(_QUEUE_LABEL)
        waiting = f"the RayJob waits in Kueue's queue {queue}" if queue else None
        message = waiting or _WAITING.get(deployment, _WAITING["Suspended"])
        return JobState(JobPhase.PENDING, message, is_queued=True)
    return replace(state, admitted_at=started)


def _reported(job: Json, now: datetime) -> JobState:
    status = job.get("status", {})
    deployment, ray = status.get("jobDeploymentStatus", ""), status.get("jobStatus", "")
    message = summarize(status.get("message", ""))
    if "deletionTimestamp" in job["metadata"]:
        return JobState(JobPhase.STOPPED, "the RayJob is being deleted")
    if deployment in ("Failed", "ValidationFailed"):
        reason = status.get("reason") or deployment
        return JobState(JobPhase.FAILED, f"{reason}: {_REMEDIES.get(reason, message)}")
    if deployment == "Complete" and ray not in ("SUCCEEDED", "STOPPED"):
        return JobState(JobPhase.FAILED, message or "the RayJob ended without succeeding")
    if deployment in ("Running", "Complete"):
        return JobState(JobPhase.__members__.get(ray, JobPhase.PENDING), message)
    if deployment:
        return JobState(JobPhase.PENDING, _WAITING.get(deployment, f"the RayJob is {deployment}"))
    # KubeRay keeps the deadlines, so without KubeRay nobody else would.
    age = now - datetime.fromisoformat(job["metadata"]["creationTimestamp"])
    late = age.total_seconds() > job["spec"].get("preRunningDeadlineSeconds", math.inf)
    return JobState(
        JobPhase.FAILED if late else JobPhase.PENDING,
        "KubeRay has not taken up the RayJob; check that its operator watches this namespace",
    )


def _cluster(request: JobRequest, template: KubeRay) -> Json:
    spec = copy.deepcopy(template.cluster)
    head, workers = spec["headGroupSpec"], spec["workerGroupSpecs"][0]
    # Keeps replay off the head, which is sized for the driver alone.
    head["rayStartParams"] = {"num-cpus": "0", "num-gpus": "0"} | head.get("rayStartParams", {})
    # Ray asks for a token by default, which KubeRay hands out only with both of these.
    spec.setdefault("rayVersion", version("ray"))
    spec.setdefault("authOptions", {"mode": "token"})

    gpus = request.gpus_per_worker
    workers_per_pod = math.floor(1 / gpus) if 0 < gpus < 1 else 1
    pods = math.ceil(request.workers / workers_per_pod)
    # With Ray's autoscaler, no GPU is asked for until a trial needs one.
    at_first = 0 if spec.get(_AUTOSCALING) else pods
    workers |= {"replicas": at_first, "minReplicas": at_first, "maxReplicas": pods}
    # Copied again, as a YAML anchor may have given head and workers the same pod template.
    workers["template"] = copy.deepcopy(workers["template"])
    resources = workers["template"]["spec"]["containers"][0].setdefault("resources", {})
    for amounts in ("limits", "requests"):
        resources.get(amounts, {}).pop(template.gpu_resource, None)
    if gpus:
        resources.setdefault("limits", {})[template.gpu_resource] = math.ceil(gpus)
    for group in (head, workers):
        _hide_gpus_unless_given(group["template"]["spec"]["containers"][0], template.gpu_resource)

    if template.service_account:
        for group in (head, *spec["workerGroupSpecs"]):
            group["template"]["spec"]["serviceAccountName"] = template.service_account
    return spec


def _hide_gpus_unless_given(container: Json, resource: str) -> None:
    """On a GPU node, a CUDA image sees every GPU, even those that other pods were given."""
    env, name = container.get("env", []), "NVIDIA_VISIBLE_DEVICES"
    is_given = resource in container.get("resources", {}).get("limits", {})
    if not (is_given or any(each.get("name") == name for each in env)):
        container["env"] = [*env, {"name": name, "value": "void"}]


@contextlib.contextmanager
def _explained(namespace: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        reason = Reason.RAY_UNAUTHORIZED if error.status == 403 else Reason.RAY_UNAVAILABLE
        remedy = _REMEDIES_BY_STATUS.get(error.status, "check the API server and KubeRay's webhook")
        if error.status == HTTPStatus.BAD_REQUEST and _NEWEST_FIELD in error.message:
            remedy = "install KubeRay 1.6 or newer, with its CRDs"
        refusal = f"RayJobs in {namespace}: {summarize(error.message)}"
        raise Problem(reason, f"{refusal}; {remedy}") from error
