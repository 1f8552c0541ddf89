"""When each kind has rolled out. tests/cluster/operator/test_workloads.py has their real CRDs."""

import pytest

from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.target import TargetEntry
from goldgate.targets.fit import mismatch
from goldgate.targets.kinds.apps import LeaderWorkerSet, StatefulSet
from goldgate.targets.kinds.kserve import InferenceService, LlmInferenceService
from goldgate.targets.serving import Serving, render
from goldgate.targets.workload import carries
from tests.support.world_parts import FakeNeighbours, without_waiting
from tests.targets.pods import ADAPTER, COMMIT, OTHER_COMMIT, differs, vllm

SOURCE = "internal.serving.kserve.io/storage-initializer-sourceuri"


def body(kind, name, spec, status, **metadata):
    metadata = {"name": name, "uid": name, "generation": 2, "resourceVersion": "1", **metadata}
    return {"kind": kind, "metadata": metadata, "spec": spec, "status": status}


def template(*args, name="main", **metadata):
    return {"metadata": metadata, "spec": {"containers": [{"name": name, "args": list(args)}]}}


def counts(updated=3, ready=3, **more):
    ready = dict.fromkeys(("readyReplicas", "availableReplicas"), ready)
    return {"observedGeneration": 2, "replicas": 3, "updatedReplicas": updated, **ready, **more}


def child(kind, name, pods, status=None, **metadata):
    return body(kind, name, {"replicas": 3, "template": pods}, status or counts(), **metadata)


def word(workload, *neighbours):
    headway = without_waiting(workload.headway(FakeNeighbours(neighbours)))
    return (
        "failed"
        if headway.failure
        else "paused"
        if headway.is_paused
        else "waits"
        if headway.waiting
        else "done"
    )


@pytest.mark.parametrize(
    ("strategy", "status", "expected"),
    [
        ({}, counts(), "done"),
        ({}, counts(observedGeneration=1), "waits"),
        ({}, counts(updated=2), "waits"),
        ({}, counts(ready=2), "waits"),
        ({"rollingUpdate": {"partition": 2}}, counts(updated=1), "paused"),
        ({"rollingUpdate": {"partition": 2}}, counts(updated=1, ready=2), "waits"),
        ({"rollingUpdate": {"partition": 1}}, counts(updated=1), "waits"),
        ({"type": "OnDelete"}, counts(updated=0), "paused"),
        ({"type": "OnDelete"}, counts(), "done"),
    ],
)
def test_a_stateful_set(strategy, status, expected):
    spec = {"replicas": 3, "updateStrategy": strategy, "template": template()}
    assert word(StatefulSet(body("StatefulSet", "s", spec, status))) == expected


def test_only_its_own_outdated_pods_that_are_not_ready_are_in_the_way():
    def pod(number, revision="old", ready="False", owner="s"):
        labels, owners = (
            {"controller-revision-hash": revision},
            [{"uid": owner, "controller": True}],
        )
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        return body("Pod", f"s-{number}", {}, status, labels=labels, ownerReferences=owners)

    spec = {
        "replicas": 5,
        "updateStrategy": {"rollingUpdate": {"partition": 1}},
        "template": template(),
    }
    workload = StatefulSet(body("StatefulSet", "s", spec, counts(updateRevision="new")))
    pods = [pod(0), pod(1, ready="True"), pod(2, "new"), pod(3, owner="other"), pod(4)]
    assert without_waiting(workload.headway(FakeNeighbours(pods))).stuck_pods == ["s-4"]


@pytest.mark.parametrize(
    ("leader", "worker", "expected"),
    [("v2", "v2", "done"), ("v1", "v2", "waits"), ("v2", "v1", "waits")],
)
def test_a_leader_worker_set_that_reports_no_generation_is_known_by_its_children(
    leader, worker, expected
):
    status = counts(conditions=[{"type": "Available", "status": "True"}])
    del status["observedGeneration"]
    spec = {"replicas": 3, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template("v2")}}
    children = [
        child("StatefulSet", "l", template(leader)),
        child("StatefulSet", "l-2", template(worker)),
    ]
    assert word(LeaderWorkerSet(body("LeaderWorkerSet", "l", spec, status)), *children) == expected


def predictor(status, **more):
    model = {"storageUri": "s3://v2", "args": ["--a", "1", "--b", "2"]}
    return InferenceService(
        body("InferenceService", "i", {"predictor": {"model": model, **more}}, status)
    )


@pytest.mark.parametrize(
    ("source", "args", "transition", "expected"),
    [
        ("s3://v2", "--runtime=x --a 1 --b 2", "UpToDate", "done"),
        ("s3://v1", "--a 1 --b 2", "UpToDate", "waits"),
        ("s3://v2", "--a 2 --b 1", "UpToDate", "waits"),
        ("s3://v2", "--a 1 --b 2", "BlockedByFailedLoad", "failed"),
        ("s3://v1", "--a 1 --b 2", "BlockedByFailedLoad", "waits"),
        ("s3://v1", "--a 1 --b 2", "InvalidSpec", "failed"),
    ],
)
def test_an_inference_service_is_as_far_as_its_deployment(source, args, transition, expected):
    pods = template(*args.split(), name="kserve-container", annotations={SOURCE: source})
    workload = predictor({"modelStatus": {"transitionStatus": transition}})
    assert word(workload, child("Deployment", "i-predictor", pods)) == expected


@pytest.mark.parametrize(
    ("revisions", "share", "expected"),
    [
        ("111", 100, "waits"),
        ("211", 100, "waits"),
        ("221", 100, "waits"),
        ("221", 10, "paused"),
        ("222", 100, "done"),
    ],
)
def test_under_knative_the_new_revision_must_have_all_the_traffic(revisions, share, expected):
    def revision(number):
        pods = template(
            "--a", "1", "--b", "2", name="kserve-container", annotations={SOURCE: f"s3://v{number}"}
        )
        return body("Revision", number, pods["spec"], {}, **pods["metadata"])

    keys = ("latestCreatedRevision", "latestReadyRevision", "latestRolledoutRevision")
    status = {"components": {"predictor": dict(zip(keys, revisions, strict=True))}}
    assert (
        word(predictor(status, canaryTrafficPercent=share), revision("1"), revision("2"))
        == expected
    )


def llm(*args, base=f"hf://acme/base:{COMMIT}", status=None, **lora):
    model = {"uri": base, "lora": {"adapters": [{"name": "a", "uri": "s3://v2"}], **lora}}
    spec = {"model": model, "template": template(*args)["spec"]}
    return LlmInferenceService(body("LLMInferenceService", "m", spec, status or {}))


@pytest.mark.parametrize(
    ("prefill", "status", "expected"),
    [
        ("s3://v2", counts(), "done"),
        ("s3://v1", counts(), "waits"),
        ("s3://v2", counts(ready=2), "waits"),
    ],
)
def test_an_llm_inference_service_waits_for_prefill_too(prefill, status, expected):
    roles = {role: {"kind": "Deployment", "name": role} for role in ("primary", "prefill")}
    workload = llm(base="s3://base", status={"observedGeneration": 2, "workloads": roles})
    children = [
        child("Deployment", "primary", template("s3://base", "s3://v2")),
        child("Deployment", "prefill", template("s3://base", prefill), status),
    ]
    assert word(workload, *children) == expected


@pytest.mark.parametrize(
    ("workload", "names"),
    [
        (llm(), []),
        (llm(base="hf://acme/other"), ["baseModel"]),
        (llm(base=f"hf://acme/base:{OTHER_COMMIT}"), ["revision"]),
        (llm(maxRank=8), ["lora"]),
        (llm("--quantization=fp8"), ["quantization"]),
    ],
)
def test_the_server_that_kserve_would_start_is_compared_with_the_replay(workload, names):
    assert differs(Serving(workload, [TargetEntry(adapter_uri="a")], {}), vllm()) == names


def test_kserve_is_given_a_uri_that_it_can_read():
    entries = [TargetEntry(adapter_uri="a")]
    assert render(entries, ADAPTER) == {"adapterUri:a": f"hf://acme/lora:{'a' * 40}"}
    for uri in ("hf://acme/lora@main/v2", "/adapters/v2"):
        with pytest.raises(Problem, match="KServe"):
            render(entries, ModelIdentity(uri=uri))


def test_no_code_is_written_where_kserves_script_would_run_it():
    serving = Serving(llm("--tokenizer=a"), [TargetEntry(flag="--tokenizer")], {})
    with pytest.raises(Problem, match="as code"):
        serving.patched({"flag:--tokenizer": "a;b"})


def test_a_change_cause_that_is_someone_elses_is_left_alone():
    def written(cause):
        workload = llm()
        workload.body["metadata"]["annotations"] = {"kubernetes.io/change-cause": cause}
        patch = Serving(workload, [TargetEntry(model_uri=True)], {}).patch(
            {"modelUri": "s3://b"}, "new"
        )
        return list(patch.body["metadata"].get("annotations", {}).values())

    assert (written("goldgate: old"), written("release 7")) == (["goldgate: new"], [])


@pytest.mark.parametrize(
    ("asked", "made", "is_carried"),
    [
        ("acme/server:v1", "mirror.test/acme/server:v1@sha256:aa", True),
        ("acme/server:v1", "acme/server:v10", False),
        ("acme/server:v1@sha256:bb", "acme/server:v1@sha256:aa", False),
    ],
)
def test_a_child_may_have_its_image_pinned_or_mirrored(asked, made, is_carried):
    parent, pod = ({"containers": [{"name": "main", "image": image}]} for image in (asked, made))
    assert carries(pod, parent) == is_carried


def test_a_stopped_service_is_not_patched():
    workload = llm()
    assert workload.pause() is None
    workload.body["metadata"]["annotations"] = {"serving.kserve.io/stop": "true"}
    assert "is stopped" in workload.pause()


@pytest.mark.parametrize(
    ("written", "is_carried"),
    [
        ("{{.Name}}", True),
        ("{{ ChildName .ObjectMeta.Name }}", True),
        ("Greet {{user.Name}}", False),
    ],
)
def test_only_kserves_templates_may_differ_in_a_child(written, is_carried):
    def pod(value):
        return {"containers": [{"name": "main", "env": [{"name": "A", "value": value}]}]}

    assert carries(pod("something else"), pod(written)) == is_carried


@pytest.mark.parametrize(
    ("version", "made", "expected"),
    [
        (None, "acme/server:v2-gpu", "done"),
        (None, "acme/server-cpu:v2", "done"),
        (None, "acme/server:v1-gpu", "waits"),
        ("v9", "acme/server:v9", "done"),
        ("v9", "acme/server:v2", "waits"),
    ],
)
def test_kserve_may_run_another_build_of_the_image(version, made, expected):
    workload = predictor({}, model={"image": "acme/server:v2", "runtimeVersion": version})
    pods = {"spec": {"containers": [{"name": "kserve-container", "image": made}]}}
    assert word(workload, child("Deployment", "i-predictor", pods)) == expected


FOLLOWED = {"observedGeneration": 2, "workloads": {"primary": {"name": "primary"}}}
MODEL, LORA = TargetEntry(model_uri=True), TargetEntry(adapter_uri="a")


def unfetched(*args):
    workload = llm(*args, base="s3://v2", status=FOLLOWED)
    workload.spec["storageInitializer"] = {"enabled": False}
    return workload


@pytest.mark.parametrize(
    ("workload", "entry", "value", "words"),
    [
        (llm(status=FOLLOWED), MODEL, "oci://acme/model:2", None),
        (llm(), LORA, "pvc://models/v3", None),
        (llm(), LORA, "oci://acme/model:2", "only from hf://, s3://, pvc://:"),
        (llm(), MODEL, "gs://v3", "only from hf://"),
        (llm(status={"observedGeneration": 2}), MODEL, "s3://v3", "KServe 0.19"),
        (unfetched(), MODEL, "s3://v3", "storage initializer off"),
        (unfetched("{{ .Spec.Model.URI }}"), MODEL, "s3://v3", None),
        (unfetched("{{ .Spec.Model.URI }}"), LORA, "s3://v3", "storage initializer off"),
        (predictor({}), MODEL, "gs://v3", None),
        (
            predictor({}, model={"image": "a:1", "runtimeVersion": "1"}),
            TargetEntry(image="kserve-container"),
            "a:2",
            "runtimeVersion",
        ),
    ],
)
def test_what_kserve_would_not_load_is_refused(workload, entry, value, words):
    engine = EngineSpec(type="endpoint", url="http://models.test/v1")
    found = mismatch(Serving(workload, [entry], {}), ADAPTER, engine, [], {entry.field: value})
    assert (found and (found.reason, words in found.message)) == (
        words and ("PlatformUnsupported", True)
    )


@pytest.mark.parametrize(("held", "expected"), [("s3://v2", "done"), ("s3://v20", "waits")])
def test_a_uri_that_only_a_template_uses_must_reach_the_child(held, expected):
    pods = template(f"--model={held}")
    workload = unfetched("--model={{ .Spec.Model.URI }}")
    assert word(workload, child("Deployment", "primary", pods)) == expected
