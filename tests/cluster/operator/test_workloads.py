"""Each kind of workload on its real CRD: promotion, failure, and both kinds of sync."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from goldgate.api.target import TargetEntry
from goldgate.controller.decide.observed import Verification
from goldgate.controller.loop.watches import WatchedNeighbours, WorkloadWatches
from goldgate.controller.loop.work_queue import Key
from goldgate.kube.client import ROLLOUT, Kube
from goldgate.targets.kinds.apps import ArgoRollout
from goldgate.targets.kinds.kserve import LlmInferenceService
from goldgate.targets.serving import Serving
from goldgate.targets.workload import UNSEEN
from tests.controller.test_verify import KServe, live  # noqa: F401
from tests.support import workloads
from tests.support.cluster import NEVER_READY, deployment, rolled_out, wait_for
from tests.support.gitops import example
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import Team, assert_audit_holds, resource, support_model


def story(scripted):
    team, name = scripted.team, scripted.name

    def propose(candidate, **target):
        more = {"target": scripted.target(**target), "baseline": {"model": "current"}}
        team.apply(team.rollout(candidate, name, **more))

    def has(candidate):
        return f'{candidate}"' in json.dumps(scripted.live()["spec"])

    def sync(*options):
        manifest = json.dumps(scripted.manifest())
        team.cluster.kubectl("-n", team.namespace, "apply", *options, "-f", "-", input=manifest)

    def is_refused(words, **target):
        propose("good", **target)
        wait_for(lambda: words in team.settles("Error", "PlatformUnsupported", name)["message"])
        assert not team.audit(name=name, action="Decide")

    def fetch(is_enabled):
        change = {"spec": {"storageInitializer": {"enabled": is_enabled}}}
        team.cluster.patch(scripted.kind, name, team.namespace, change)

    sync()
    if isinstance(scripted, workloads.LlmInferenceService):
        # As KServe 0.18 reports it. It goes on by itself once that has changed.
        scripted.report(observedGeneration=1)
        is_refused("KServe 0.19")
        fetch(False)
        scripted.roll_out(succeeds=True)
        in_gcs = [scripted.entry | {"value": "gs://models/{model}"}]
        is_refused("storage initializer off", set=in_gcs)
        fetch(True)
        is_refused("only from hf://, s3://, pvc://", set=in_gcs)
    original = scripted.live()["spec"]
    scripted.roll_out(succeeds=True)
    propose("good")
    if not isinstance(scripted, workloads.StatefulSet):
        # The status from before the patch, which says that all is well, is not believed.
        team.settles("Promoting", "RollingOut", name)
    if isinstance(scripted, workloads.ArgoRollout):
        # When it only scales, Argo stores the new generation beside the old hashes.
        scripted.report(observedGeneration=str(scripted.live()["metadata"]["generation"]))
        wait_for(lambda: UNSEEN in team.settles("Promoting", "RollingOut", name)["message"])
    scripted.roll_out(succeeds=True)
    assert team.settles("Promoted", name=name)["short"]["serving"] == "good"
    promoted = scripted.live()
    assert promoted["metadata"]["annotations"]["kubernetes.io/change-cause"].startswith(
        f"goldgate: Promote good to {scripted.kind} {name}, in run-"
    )
    assert all(line in json.dumps(promoted["spec"]) for line in _leaves(original))

    propose("never-ready", timeoutSeconds=3 if scripted.failure == "RolloutTimedOut" else 600)
    wait_for(lambda: team.audit(name=name, action="Patch", candidate="never-ready"))
    wait_for(lambda: has("never-ready") or team.audit(name=name, action="RollBack"))
    scripted.roll_out(succeeds=False)
    team.settles("RolledBack", scripted.failure, name)
    assert scripted.live()["spec"] == promoted["spec"]
    scripted.roll_out(succeeds=True)
    propose("good")
    team.settles("Promoted", name=name)

    sync("--server-side", "--force-conflicts", "--field-manager=argocd-controller")
    assert has("good")
    sync()
    assert has("good") == scripted.survives_client_side_apply
    if not has("good"):
        assert "client-side" in team.settles("Error", "ChangedByOthers", name)["message"]
        assert (len(team.audit(name=name, reason="ChangedByOthers")), has("good")) == (1, False)
    events = team.cluster.list(
        "Event", team.namespace, fieldSelector=f"involvedObject.uid={promoted['metadata']['uid']}"
    )
    assert {"Patching", "Promoted", "RolledBack"} <= {event["reason"] for event in events}


def _leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield json.dumps(value)


def test_a_stateful_set_and_a_kind_that_is_not_installed(team):
    absent = {"leaderWorkerSet": "absent", "set": [{"env": "ADAPTER"}]}
    team.apply(team.rollout("good", "absent", target=absent))
    team.settles("Pending", "WorkloadNotFound", "absent")

    scripted = workloads.StatefulSet(team)
    story(scripted)
    # Its controller would have waited for the pod that never became ready.
    [deleted] = team.audit(reason="PodsReplaced")
    assert deleted.message.endswith("deleting statefulset-1")
    wait_for(lambda: scripted.live()["status"].get("readyReplicas") == 2)

    where = ("statefulset", "-n", team.namespace)
    before = scripted.live()["metadata"]["generation"]
    planned = goldgate_json("rollback", *where, "--to=current", "--dry-run")
    assert (planned["to"], scripted.live()["metadata"]["generation"]) == ("current", before)
    assert "from good to current" in goldgate("rollback", *where, "--dry-run").stdout

    policy = resource("GatePolicy", "production", {"noise": 0.01})
    team.apply(policy)
    wait_for(lambda: list(team.operator.store.audit_rows(kind="GatePolicy")))
    policy["spec"]["noise"], policy["metadata"]["annotations"] = (
        0.02,
        {"goldgate.dev/commit": "3f9c"},
    )
    team.apply(policy)
    _, edited = wait_for(
        lambda: list(team.operator.store.audit_rows(kind="GatePolicy")), lambda r: r[1:]
    )
    assert edited.message == "changed: noise from 0.01 to 0.02"
    assert (edited.details["fieldManager"], edited.details["commit"]) == ("git", "3f9c")
    assert_audit_holds(team)


@pytest.fixture(scope="module")
def install_kinds(cluster, public_data):
    files = [public_data / f"serving/{folder}/crd.yaml" for folder in workloads.CUSTOM]
    crds = list(map(workloads.real_crd, [*files, files[1].with_name("crd-analysistemplate.yaml")]))
    yield lambda: cluster.install(crds)
    for crd in crds:
        cluster.kubectl("delete", "crd", crd["metadata"]["name"], "--ignore-not-found")


def test_every_custom_kind_though_it_is_installed_after_the_operator_began(team, install_kinds):
    install_kinds()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(story, [kind(team) for kind in workloads.CUSTOM.values()]))
    assert_audit_holds(team)


def test_one_adapter_of_an_atomic_list_is_written_and_its_siblings_stay(
    cluster, namespace, install_kinds
):
    install_kinds()
    body = workloads.LlmInferenceService(None).manifest()
    adapters = [{"name": name, "uri": f"hf://acme/{name}"} for name in "abc"]
    body["spec"]["model"]["lora"] = {"adapters": adapters}
    workload = LlmInferenceService(cluster.apply(body, namespace))
    patch = Serving(workload, [TargetEntry(adapter_uri="b")], {}).patch({"adapterUri:b": "s3://b"})
    after = cluster.patch(body["kind"], workload.name, namespace, patch.body)
    adapters[1]["uri"] = "s3://b"
    assert (patch.server_side, after["spec"]["model"]["lora"]["adapters"]) == (False, adapters)


async def test_a_preview_is_not_verified_before_one_of_its_pods_is_ready(
    cluster, namespace, install_kinds
):
    install_kinds()
    scripted = workloads.ArgoRollout(Team(cluster, namespace, None, None))
    body, labels = scripted.manifest(), {"rollouts-pod-template-hash": "new"}
    body["spec"]["strategy"] = {"blueGreen": {"activeService": "live", "previewService": "next"}}
    scripted.team.apply(body, service("next", labels))
    hashes = {"stableRS": "old", "currentPodHash": "new"}
    scripted.report(observedGeneration="1", phase="Progressing", updatedReplicas=1, **hashes)
    kube = await Kube.connect(str(cluster.kubeconfig))
    around = WatchedNeighbours(
        WorkloadWatches(kube, Mock(), None), Key(ROLLOUT, namespace, "support")
    )
    found = []
    for name in (NEVER_READY, "ready"):
        container = {"name": "server", "image": "server:1", "env": [{"name": "IS", "value": name}]}
        pod = {"metadata": {"name": name, "labels": labels}, "spec": {"containers": [container]}}
        cluster.apply({"apiVersion": "v1", "kind": "Pod", **pod}, namespace)
        wait_for(lambda: all(p["status"].get("conditions") for p in cluster.list("Pod", namespace)))
        found.append((await ArgoRollout(scripted.live()).headway(around)).canary_service)
    await kube.close()
    assert found == [None, "next"]


def service(name, selector):
    spec = {"selector": selector, "ports": [{"port": 80, "targetPort": "api"}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


async def test_verify_asks_the_workloads_own_pods_behind_a_service_under_kserves_prefix(
    cluster,
    namespace,
    live,  # noqa: F811
):
    good, old = (live.serve(support_model(wrong=wrong), KServe) for wrong in ([], [4, 5]))
    for name, port in (("support", good), ("other", old)):
        body = deployment(name, container={"ports": [{"name": "api", "containerPort": port}]})
        body["spec"]["template"]["metadata"]["labels"]["tier"] = "models"
        cluster.apply(body, namespace)
    cluster.apply(service("support", {"tier": "models"}), namespace)
    wait_for(lambda: all(map(rolled_out, cluster.list("Deployment", namespace))))
    for pod in cluster.list("Pod", namespace):
        name, status = pod["metadata"]["name"], {"podIP": "127.0.0.1", "podIPs": None}
        cluster.patch("Pod", name, namespace, {"status": status}, subresource="status")
    live.kube, live.namespace = await Kube.connect(str(cluster.kubeconfig)), namespace
    own, other = [await live.check(good, labels={"app": name}) for name in ("support", "other")]
    await live.kube.close()
    assert own == Verification(finished=True)
    assert other.failure.message.startswith("the pod other-")


def test_the_analysis_template_fits_argos_schema(cluster, namespace, install_kinds):
    install_kinds()
    for body in example("argo-rollouts/analysis.yaml"):
        assert cluster.apply(body, namespace)["metadata"]["uid"]
