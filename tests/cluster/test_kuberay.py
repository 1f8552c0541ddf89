"""KubeRay's own CRD on the real API server. Its controller is absent: tests write the status."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
import yaml

from goldgate.api.reasons import Problem
from goldgate.controller.jobs.backend import JobPhase, JobRequest
from goldgate.controller.jobs.kuberay import KubeRayJobs, job_state, ray_job
from goldgate.controller.settings import KubeRay, Settings
from goldgate.kube.client import ApiError, Kube
from local import CHECKOUT
from local.cluster import running_cluster
from tests.support.world import World

TEMPLATE = KubeRay(
    cluster=yaml.safe_load("""
        headGroupSpec:
          template: &pod
            spec:
              containers:
                - {name: ray, image: goldgate:1, resources: {limits: {memory: 8Gi}}}
        workerGroupSpecs:
          - {groupName: replay, template: *pod}
    """),
    service_account="replay",
)
TRACEBACK = "Job entrypoint command failed with exit code 1, last available logs:\nOSError: full\n"


@pytest.fixture
async def kube(cluster):
    kube = await Kube.connect(str(cluster.kubeconfig))
    yield kube
    await kube.close()


@pytest.fixture(scope="module")
def kuberay_crd(cluster, public_data):
    crd = yaml.load((public_data / "crds/ray.io_rayjobs.yaml").read_text(), yaml.CSafeLoader)
    cluster.install([crd])


@pytest.fixture
def jobs(kube, kuberay_crd):
    return KubeRayJobs(kube, TEMPLATE)


@pytest.fixture
def job(cluster, namespace):
    # The owner must exist, or the garbage collector would take the job away.
    stored = cluster.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "support"}}, namespace
    )
    owner = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "support",
        "uid": stored["metadata"]["uid"],
    }
    deadlines = {"startup_seconds": 600, "run_seconds": 3600}
    return JobRequest(
        "run-1", {"TOKEN": "a: b\n"}, namespace, owner, workers=2, gpus_per_worker=1, **deadlines
    )


async def test_without_a_recent_kuberay_the_remedy_is_to_install_it(job, tmp_path):
    # Other tests install the CRD in the shared cluster.
    with running_cluster(tmp_path / "bare", []) as bare:
        kube = await Kube.connect(str(bare.kubeconfig))
        with pytest.raises(Problem, match=r"RayUnavailable.*install KubeRay"):
            await KubeRayJobs(kube, TEMPLATE).submit(job)
        known = ray_job(job, TEMPLATE)["spec"].keys() - {"preRunningDeadlineSeconds"}
        fields = {key: {"x-kubernetes-preserve-unknown-fields": True} for key in known}
        schema = {
            "type": "object",
            "properties": {"spec": {"type": "object", "properties": fields}},
        }
        served = {"name": "v1", "served": True, "storage": True}
        older = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "rayjobs.ray.io"},
            "spec": {
                "group": "ray.io",
                "scope": "Namespaced",
                "names": {"kind": "RayJob", "plural": "rayjobs"},
                "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
        bare.install([older])
        with pytest.raises(Problem, match=r"unknown field.*install KubeRay 1\.6 or newer, with"):
            await KubeRayJobs(kube, TEMPLATE).submit(replace(job, namespace="default"))
        await kube.close()


async def test_a_job_is_created_once_from_the_template(cluster, jobs, job):
    assert await jobs.state(job.namespace, job.id) is None
    await jobs.submit(job)
    await jobs.submit(replace(job, workers=9))

    (stored,) = cluster.list("RayJob", job.namespace)
    spec = stored["spec"]
    assert stored["metadata"]["ownerReferences"] == [job.owner]
    assert spec["entrypoint"] == "python -m goldgate.replay.job"
    assert yaml.safe_load(spec["runtimeEnvYAML"]) == {"env_vars": job.env}
    assert (spec["preRunningDeadlineSeconds"], spec["activeDeadlineSeconds"]) == (600, 4200)
    assert spec["shutdownAfterJobFinishes"]
    head, (workers,) = (spec["rayClusterSpec"][k] for k in ("headGroupSpec", "workerGroupSpecs"))
    assert workers["replicas"] == 2
    pods = [group["template"]["spec"] for group in (head, workers)]
    assert [pod["serviceAccountName"] for pod in pods] == ["replay", "replay"]
    assert [pod["containers"][0]["resources"]["limits"] for pod in pods] == [
        {"memory": "8Gi"},
        {"memory": "8Gi", "nvidia.com/gpu": 1},
    ]


@pytest.mark.parametrize(
    ("workers", "gpus", "pods", "gpus_per_pod"),
    [(3, 0, 3, None), (3, 2, 3, 2), (3, 0.5, 2, 1), (3, 0.33, 1, 1), (3, 0.6, 3, 1)],
)
def test_the_worker_group_holds_just_the_workers_asked_for(workers, gpus, pods, gpus_per_pod):
    request = JobRequest("run-1", {}, "default", {}, workers, gpus)
    (group,) = ray_job(request, TEMPLATE)["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert (group["minReplicas"], group["replicas"], group["maxReplicas"]) == (pods,) * 3
    assert limits.get("nvidia.com/gpu") == gpus_per_pod


async def test_every_status_of_a_rayjob_has_its_phase(cluster, jobs, job):
    table = [
        # jobDeploymentStatus, jobStatus, reason, message -> phase, part of the message
        ("", "", "", "", "Pending", "has not taken up"),
        ("Initializing", "", "", "", "Pending", "starting the Ray cluster"),
        ("Waiting", "", "", "", "Pending", "waiting"),
        ("Suspending", "RUNNING", "", "", "Pending", "being suspended"),
        ("Suspended", "", "", "", "Pending", "is suspended"),
        ("Retrying", "FAILED", "AppFailed", "", "Pending", "try again"),
        ("Hibernating", "", "", "", "Pending", "Hibernating"),
        ("Running", "", "", "", "Pending", ""),
        ("Running", "PENDING", "", "", "Pending", ""),
        ("Running", "RUNNING", "", "", "Running", ""),
        ("Running", "SUCCEEDED", "", "", "Succeeded", ""),
        ("Running", "FAILED", "", TRACEBACK, "Failed", "exit code 1: OSError: full"),
        ("Complete", "SUCCEEDED", "", "", "Succeeded", ""),
        ("Complete", "STOPPED", "", "", "Stopped", ""),
        ("Complete", "", "", "", "Failed", "without succeeding"),
        ("Failed", "FAILED", "AppFailed", TRACEBACK, "Failed", "exit code 1: OSError: full"),
        ("Failed", "", "SubmissionFailed", "no head", "Failed", "SubmissionFailed: no head"),
        ("Failed", "RUNNING", "DeadlineExceeded", "", "Failed", "more time"),
        ("Failed", "", "PreRunningDeadlineExceeded", "", "Failed", "can be scheduled"),
        ("Failed", "RUNNING", "JobStatusCheckTimeoutExceeded", "", "Failed", "CheckTimeout"),
        ("Failed", "SUCCEEDED", "JobDeploymentStatusTransitionGracePeriodExceeded", "",
         "Failed", "GracePeriod"),
        ("ValidationFailed", "", "ValidationFailed", "bad name", "Failed", "bad name"),
    ]  # fmt: skip
    await jobs.submit(job)
    for *values, phase, words in table:
        status = dict(
            zip(("jobDeploymentStatus", "jobStatus", "reason", "message"), values, strict=True)
        )
        cluster.patch("RayJob", job.id, job.namespace, {"status": status}, subresource="status")
        state = await jobs.state(job.namespace, job.id)
        assert (state.phase, words in state.message) == (phase, True), (status, state)


async def test_a_job_that_kuberay_never_takes_up_fails_at_the_startup_deadline(cluster, jobs, job):
    await jobs.submit(job)
    stored = cluster.get("RayJob", job.id, job.namespace)
    later = datetime.now(UTC) + timedelta(seconds=job.startup_seconds + 1)
    assert job_state(stored, later).phase is JobPhase.FAILED


async def test_stopping_deletes_the_job_and_can_be_repeated(cluster, jobs, job):
    def set_finalizers(finalizers):
        cluster.patch("RayJob", job.id, job.namespace, {"metadata": {"finalizers": finalizers}})

    await jobs.submit(job)
    set_finalizers(["ray.io/rayjob-finalizer"])
    await jobs.stop(job.namespace, job.id)
    assert (await jobs.state(job.namespace, job.id)).phase is JobPhase.STOPPED
    set_finalizers([])
    await jobs.stop(job.namespace, job.id)
    assert await jobs.state(job.namespace, job.id) is None


async def test_a_misspelt_template_is_refused_by_field(kube, kuberay_crd, job):
    misspelt = json.loads(json.dumps(TEMPLATE.cluster).replace("resources", "resouces"))
    with pytest.raises(Problem, match=r"resouces.*fix the profile's cluster template"):
        await KubeRayJobs(kube, KubeRay(cluster=misspelt)).submit(job)


def test_a_template_without_workers_is_refused():
    with pytest.raises(ValueError, match="workerGroupSpecs"):
        KubeRay(cluster={"headGroupSpec": TEMPLATE.cluster["headGroupSpec"]})


async def test_an_operator_without_rights_is_told_which_it_needs(cluster, kuberay_crd, job):
    kube = await Kube.connect(str(cluster.kubeconfig_for("nobody")))
    with pytest.raises(Problem, match=r"RayUnauthorized.*rayjobs\.ray\.io"):
        await KubeRayJobs(kube, TEMPLATE).submit(job)
    await kube.close()


def test_the_profile_in_the_docs_has_a_token_and_keeps_its_head_off_trials_and_gpus(job):
    page = (CHECKOUT / "docs/install.md").read_text().partition("## Settings")[2]
    values = yaml.safe_load(page.split("```yaml\n")[1].split("```")[0])
    settings = Settings.model_validate(values["settings"])
    spec = ray_job(job, settings.profiles["gpu"].kube_ray)["spec"]["rayClusterSpec"]
    assert (spec["authOptions"], spec["rayVersion"]) == ({"mode": "token"}, version("ray"))
    head, workers = spec["headGroupSpec"], spec["workerGroupSpecs"][0]
    assert head["rayStartParams"] == {"num-cpus": "0", "num-gpus": "0"}
    seen = [group["template"]["spec"]["containers"][0].get("env") for group in (head, workers)]
    assert seen == [[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}], None]


async def test_time_in_kueues_queue_does_not_count(cluster, kube, kuberay_crd, job):
    jobs = KubeRayJobs(kube, TEMPLATE.model_copy(update={"queue": "gpus"}))
    await jobs.submit(job)
    world = World()
    world.propose("same-1")
    world.reconcile()
    [run] = world.jobs

    async def after(hours, deployment, *, suspend, is_new=False):
        world.wait(hours=hours)
        status = {"jobDeploymentStatus": deployment}
        status |= {"startTime": world.now.isoformat()} if is_new else {}
        cluster.patch("RayJob", job.id, job.namespace, {"spec": {"suspend": suspend}})
        cluster.patch("RayJob", job.id, job.namespace, {"status": status}, subresource="status")
        world.jobs[run] = job_state(cluster.get("RayJob", job.id, job.namespace), world.now)
        return world.reconcile()

    await after(0, "Initializing", suspend=True, is_new=True)
    assert "Kueue's queue gpus" in (await after(7, "Suspended", suspend=True))["message"]
    assert (await after(0, "", suspend=False))["reason"] == "Starting"
    assert (await after(0, "Initializing", suspend=False, is_new=True))["reason"] == "Starting"
    assert (await after(1, "Initializing", suspend=False))["reason"] == "StartTimeout"


async def test_a_job_that_kueue_will_not_autoscale_gets_all_its_workers(
    cluster, kube, kuberay_crd, job
):
    class WithKueue:
        async def request(self, method, path, body, **more):
            if body["spec"]["rayClusterSpec"]["enableInTreeAutoscaling"]:
                field = "spec.rayClusterSpec.enableInTreeAutoscaling"
                raise ApiError(403, f'webhook "vrayjob.kb.io": {field}: not for a kueue job')
            return await kube.request(method, path, body, **more)

    template = KubeRay(cluster={**TEMPLATE.cluster, "enableInTreeAutoscaling": True})
    await KubeRayJobs(WithKueue(), template).submit(job)
    spec = cluster.get("RayJob", job.id, job.namespace)["spec"]["rayClusterSpec"]
    assert spec["workerGroupSpecs"][0]["replicas"] == 2
