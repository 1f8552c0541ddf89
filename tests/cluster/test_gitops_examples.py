"""The Argo CD and Flux examples, on the real API server and through the real kubectl."""

import json

import pytest
import yaml

from goldgate.api.target import TargetEntry
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.serving import Serving
from tests.support.cluster import Refused
from tests.support.gitops import EXAMPLES, as_seen, example
from tests.support.operator import config_map

[APPLICATION] = example("argocd/application.yaml")
[ARGO_FLAGS] = example("argocd/flag-target.yaml")
REPOSITORY, KUSTOMIZATION = example("flux/support.yaml")
[FLUX_FLAGS] = example("flux/flag-target.yaml")


@pytest.fixture(scope="module")
def synced(cluster):
    folder = EXAMPLES.parent / APPLICATION["spec"]["source"]["path"]
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", folder)))


def test_argo_cds_own_definition_accepts_the_application(cluster, namespace, public_data):
    definition = (public_data / "crds/application-crd.yaml").read_text()
    cluster.install([yaml.load(definition, yaml.CSafeLoader)])
    application = APPLICATION | {"metadata": APPLICATION["metadata"] | {"namespace": namespace}}
    assert cluster.apply(application)["spec"] == APPLICATION["spec"]

    merged = cluster.patch("Application", "support", namespace, ARGO_FLAGS)["spec"]["syncPolicy"]
    options = APPLICATION["spec"]["syncPolicy"]["syncOptions"]
    assert merged["syncOptions"] == [*options, "RespectIgnoreDifferences=true"]
    with pytest.raises(Refused, match="unknown field"):
        cluster.patch("Application", "support", namespace, {"spec": {"ignoreDifference": []}})


def test_the_patches_reach_argocd_cm_whole(cluster, namespace):
    expected = {"url": "kept"}
    cluster.apply(config_map("argocd-cm", expected), namespace)
    for name in ("argocd/health.yaml", "argocd/actions.yaml"):
        patch = ("patch", "configmap", "argocd-cm", "--patch-file", EXAMPLES / name)
        cluster.kubectl("-n", namespace, *patch)
        expected |= example(name)[0]["data"]
    assert cluster.get("ConfigMap", "argocd-cm", namespace)["data"] == expected


def test_no_wave_waits_for_the_deployment_or_the_rollout(synced):
    annotations = [(each["kind"], each["metadata"].get("annotations", {})) for each in synced]
    waves = [(kind, int(a.get("argocd.argoproj.io/sync-wave", 0))) for kind, a in annotations]
    last = max(wave for _, wave in waves)
    assert {"Deployment", "AdapterRollout"} <= {kind for kind, wave in waves if wave == last}
    assert not any("argocd.argoproj.io/hook" in a for _, a in annotations)


def test_both_tools_sync_the_same_folder_to_its_own_namespace(synced):
    argo, flux = APPLICATION["spec"], KUSTOMIZATION["spec"]
    assert flux["path"] == f"./{argo['source']['path']}"
    assert flux["sourceRef"] == {"kind": REPOSITORY["kind"], "name": REPOSITORY["metadata"]["name"]}
    namespaces = {each["metadata"]["namespace"] for each in synced}
    assert namespaces == {argo["destination"]["namespace"]} == {flux["targetNamespace"]}


def test_what_was_just_created_is_not_yet_healthy(cluster, namespace, synced):
    ours = [each for each in synced if each["apiVersion"].startswith("goldgate.dev/")]
    assert {each["kind"] for each in ours} == {"AdapterRollout", "EvalSuite", "GatePolicy"}
    for each in ours:
        created = cluster.apply(each | {"metadata": each["metadata"] | {"namespace": namespace}})
        assert as_seen(created) == ("Progressing", "InProgress")


def without(document, pointer):
    document = parent = json.loads(json.dumps(document))
    *path, last = pointer.split("/")[1:]
    for key in path:
        parent = parent[int(key) if key.isdecimal() else key]
    del parent[last]
    return document


def test_the_ignore_rules_cover_what_a_flag_target_changes(synced):
    [argo], [flux] = ARGO_FLAGS["spec"]["ignoreDifferences"], FLUX_FLAGS["spec"]["ignore"]
    [pointer] = argo["jsonPointers"]
    assert argo == flux["target"] | {"jsonPointers": flux["paths"]}
    [git] = [
        e for e in synced if (e["kind"], e["metadata"]["name"]) == (argo["kind"], argo["name"])
    ]

    entry = TargetEntry(flag="--lora-modules", item="support")
    live = json.loads(json.dumps(git))
    live["spec"] = Serving(Deployment(git), [entry], {}).patched({entry.field: "/v2"}).spec
    assert live != git
    assert without(live, pointer) == without(git, pointer)
