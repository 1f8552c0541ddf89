"""What a copy of a pod runs, and what it is kept from."""

import re

import pytest
from pydantic import ValidationError

from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec, Preview
from goldgate.api.rollout import AdapterRollout
from goldgate.api.target import TargetEntry
from goldgate.release.permissions import check_restrictions
from goldgate.targets import copies
from goldgate.targets.fit import setup_of, ungated_changes
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.serving import Serving, render
from tests.support.cluster import deployment
from tests.support.operator import resource

IMAGE = {"image": "server", "value": "{values.image}"}
DTYPE = {"flag": "--dtype", "value": "{values.dtype}"}
ARGS = ["vllm", "serve", "base", "--dtype", "auto"]
OLD, NEW = (f"sha256:{digit * 64}" for digit in "12")


def serving_of(*entries, container=None, pod=None, labels=None, **spec):
    body = deployment(
        "llm", container={"image": "vllm:1", "args": ARGS} | (container or {}), **spec
    )
    body["spec"]["template"]["spec"] |= pod or {}
    body["spec"]["template"]["metadata"]["labels"] = {"app": "llm"} | (labels or {})
    chosen = [TargetEntry.model_validate(each) for each in entries or (IMAGE, DTYPE)]
    return Serving(Deployment(body), chosen, {})


def rollout_of(candidate=None, *, entries=(IMAGE, DTYPE), **spec):
    spec = {
        "suiteRef": {"name": "llm"},
        "candidate": candidate or {"values": {"image": "vllm:2", "dtype": "half"}},
        "target": {"deployment": "llm", "set": list(entries)},
        "replay": {"engine": {"type": "preview"}},
    } | spec
    return AdapterRollout.model_validate(resource("AdapterRollout", "llm", spec))


def candidate_on(serving, **values):
    return copies.as_candidate(ModelIdentity(values=values), serving)


def running(image, image_id):
    status = {"containerStatuses": [{"name": "server", "imageID": image_id}]}
    return {"spec": {"containers": [{"name": "server", "image": image}]}, "status": status}


def test_a_candidate_is_what_it_writes_whatever_its_values_are_called():
    one = candidate_on(serving_of(DTYPE), dtype="half")
    renamed = candidate_on(serving_of(DTYPE | {"value": "ha{values.rest}"}), rest="lf")
    other_template = candidate_on(serving_of(DTYPE | {"value": "{values.dtype}2"}), dtype="half")

    assert one.fingerprint == renamed.fingerprint != other_template.fingerprint


@pytest.mark.parametrize(
    ("runs", "image_id", "written"),
    [
        ("vllm:2", f"docker.io/library/vllm@{NEW}", f"vllm:2@{NEW}"),
        ("mirror.test/vllm:2", f"docker-pullable://mirror.test/vllm@{NEW}", f"vllm:2@{NEW}"),
        ("vllm:2", NEW, "vllm:2"),
        ("vllm:2", f"docker.io/library/import-2027@{NEW}", "vllm:2"),
        ("vllm:1", f"docker.io/library/vllm@{OLD}", "vllm:2"),
    ],
)
def test_a_tag_is_pinned_only_to_a_digest_of_that_image(runs, image_id, written):
    serving = serving_of(IMAGE)
    model = candidate_on(serving, image="vllm:2")

    pinned = copies.pinned(model, serving.entries, [running(runs, image_id)])

    assert render(serving.entries, pinned) == {"image:server": written}
    assert copies.as_candidate(pinned, serving) == pinned


def test_a_copy_is_kept_when_its_tag_is_pinned_unless_it_runs_another_build():
    serving = serving_of(IMAGE)
    model, pod = candidate_on(serving, image="vllm:2"), running("vllm:2", f"vllm@{NEW}")
    pinned = copies.pinned(model, serving.entries, [pod])
    before, after = (copies.copy_of(serving, each, {}, "owner") for each in (model, pinned))

    assert before["metadata"]["name"] == after["metadata"]["name"]
    assert copies.runs_images_of(pod, after)
    assert not copies.runs_images_of(running("vllm:2", f"vllm@{OLD}"), after)


def test_a_baseline_keeps_the_workloads_value_in_a_field_that_is_gated_later():
    pin = candidate_on(serving_of(IMAGE), image="vllm:0")

    rival = copies.as_rival(pin, serving_of())

    assert rival.written == {"image:server": "vllm:0", "flag:--dtype": "auto"}


def test_a_copy_takes_no_traffic_and_shares_no_claim():
    claim = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    serving = serving_of(
        container={"ports": [{"containerPort": 80, "hostPort": 80}]},
        pod={"subdomain": "llm", "serviceAccountName": "llm"},
        labels={"route": "yes", "team": "a"},
        volumeClaimTemplates=[claim],
    )
    services = [{"spec": {"selector": {"route": "yes"}}}, {"spec": {"selector": {"team": "b"}}}]

    labels = copies.labels_of_a_copy(serving, services, [])
    pod = copies.copy_of(serving, candidate_on(serving, image="vllm:2", dtype="$(KEY)"), labels, "")

    assert labels == {"team": "a", copies.COPY_LABEL: "llm"}
    [container] = pod["spec"]["containers"]
    assert (container["ports"], container["args"][-1]) == ([{"containerPort": 80}], "$$(KEY)")
    assert pod["spec"]["readinessGates"]
    assert "subdomain" not in pod["spec"]
    assert pod["spec"]["serviceAccountName"] == "llm"
    assert [list(volume) for volume in pod["spec"]["volumes"]] == [["name", "ephemeral"]]


def network_policy(way, **labels):
    spec = {"podSelector": {"matchLabels": labels}, "policyTypes": [way]}
    return {"metadata": {"name": "limits"}, "spec": spec}


@pytest.mark.parametrize("way", ["Ingress", "Egress"])
def test_no_copy_escapes_a_network_policy(way):
    serving, own = serving_of(), network_policy(way, app="llm")
    with pytest.raises(Problem, match="add a policy for pods with the label"):
        copies.labels_of_a_copy(serving, [], [own])

    for covering in (network_policy(way), network_policy(way, **{copies.COPY_LABEL: "llm"})):
        assert copies.labels_of_a_copy(serving, [], [own, covering])


def test_no_copy_writes_over_what_serves_or_shares_the_nodes_ports():
    mounts = [{"name": "models", "mountPath": "/models"}]
    fetch = {"name": "fetch", "command": ["goldgate", "fetch", "hf://a/b", "/models/b"]}
    shared = {
        "initContainers": [fetch | {"volumeMounts": mounts}],
        "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
    }
    for pod, cause in ((shared, "fetch over what serves"), ({"hostNetwork": True}, "node's")):
        with pytest.raises(Problem, match=cause):
            copies.labels_of_a_copy(serving_of(pod=pod), [], [])


@pytest.mark.parametrize(
    ("container", "port"),
    [
        ({"ports": [{"containerPort": 9090}, {"containerPort": 81, "name": "http"}]}, 81),
        ({"readinessProbe": {"httpGet": {"port": 82}}}, 82),
        ({"args": [*ARGS, "--port=83"]}, 83),
        ({}, 8000),
    ],
)
def test_a_copy_is_called_at_its_servers_port(container, port):
    url = copies.url_of(
        {"status": {"podIP": "fd00::1"}}, serving_of(container=container), Preview()
    )
    assert url == f"http://[fd00::1]:{port}/v1"


def test_an_adapter_is_asked_for_by_its_own_name_and_changes_nobody_elses_server():
    entry = {"flag": "--lora-modules", "item": "b", "value": "{uri}"}
    container = {"args": [*ARGS, "--lora-modules", "a=/a", "b=/b"]}
    serving, spec = (
        serving_of(entry, container=container),
        rollout_of({"uri": "/c"}, entries=[entry]),
    )

    assert copies.name_on(serving.workload.pod, serving, spec.spec, None) == "b"
    assert not copies.changes_the_server(serving)
    assert copies.changes_the_server(serving_of(entry, DTYPE, container=container))


@pytest.mark.parametrize(
    ("candidate", "spec", "message"),
    [
        ({"values": {"image": "a"}}, {}, "writes {values.dtype}: give it"),
        ({"values": {"image": "a", "dtype": "b", "dtpe": "c"}}, {}, "writes {values.dtpe}"),
        ({"values": {"image": "a", "dtype": "b"}, "uri": "/a"}, {}, "writes the candidate's uri"),
        (None, {"replay": {"engine": {"type": "vllm"}}}, "values need the preview engine"),
    ],
)
def test_values_that_would_go_unwritten_or_unjudged_are_refused(candidate, spec, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        rollout_of(candidate, **spec)


def test_a_policy_bounds_the_values_of_both_sides():
    allowed = {"image": ["vllm:*"], "dtype": ["half", "auto"]}
    policy = GatePolicySpec.model_validate({"restrictions": {"values": allowed}})
    check_restrictions(rollout_of(), policy)
    for refused in (
        rollout_of({"values": {"image": "mine:2", "dtype": "half"}}),
        rollout_of(baseline={"values": {"image": "mine:1"}}),
    ):
        with pytest.raises(Problem, match="that value of image"):
            check_restrictions(refused, policy)
    with pytest.raises(Problem, match="allows no preview"):
        check_restrictions(rollout_of(), GatePolicySpec(restrictions={"engineUrls": []}))


def test_only_changes_of_image_and_flags_that_no_rollout_gates_are_reported():
    def setup(*more, image="vllm:1"):
        container = {"image": image, "args": [*ARGS, *more]}
        return setup_of(serving_of(DTYPE, container=container), EngineSpec())

    before, now = setup("--api-key", "s3cret"), setup("--api-key=s3cret", "--fast", image="vllm:2")

    assert "s3cret" not in str(before)
    assert ungated_changes(before, now, []) == [
        "the --fast of container server",
        "the image of container server (now vllm:2)",
    ]
    assert len(ungated_changes(before, now, [TargetEntry.model_validate(IMAGE)])) == 1
