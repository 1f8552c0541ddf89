import json

import pytest
import yaml

from goldgate.api.meta import API_VERSION
from goldgate.api.policy import GatePolicy
from goldgate.api.rollout import AdapterRollout
from goldgate.api.suite import EvalSuite
from tests.support.cluster import Refused, wait_for

MODELS = {"EvalSuite": EvalSuite, "GatePolicy": GatePolicy, "AdapterRollout": AdapterRollout}
SPECS = {
    "EvalSuite": {"cases": [{"inline": [{"id": "a", "input": "Hello"}]}]},
    "GatePolicy": {},
    "AdapterRollout": {
        "suiteRef": {"name": "support"},
        "candidate": {"uri": "hf://acme/lora"},
        "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
    },
}


def manifest(kind, **spec):
    metadata = {"name": "support"}
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": metadata,
        "spec": SPECS[kind] | spec,
    }


@pytest.mark.parametrize("kind", MODELS)
def test_the_server_fills_in_the_same_defaults_as_the_models(cluster, namespace, kind):
    stored = cluster.apply(manifest(kind), namespace)
    assert stored["spec"] != SPECS[kind]
    model = MODELS[kind]
    assert model.model_validate(stored).spec == model.model_validate(manifest(kind)).spec


@pytest.mark.parametrize("kind", MODELS)
def test_a_new_object_does_not_look_reconciled(cluster, namespace, kind):
    cluster.apply(manifest(kind), namespace)
    assert cluster.get(kind, "support", namespace)["status"] == {"observedGeneration": -1}


def test_a_protected_string_may_be_text_or_a_rule(cluster, namespace):
    secrets = ["Blue Heron", {"value": "2030", "type": "digits"}, {"pattern": "sk-.+"}]
    cases = [{"inline": [{"id": "a", "input": "Hi", "expected": {"protectedStrings": secrets}}]}]
    stored = cluster.apply(manifest("EvalSuite", cases=cases), namespace)
    assert stored["spec"]["cases"][0]["inline"][0]["expected"]["protectedStrings"] == secrets
    EvalSuite.model_validate(stored)


def test_a_policy_without_a_spec_shows_its_defaults(cluster, namespace):
    bare = manifest("GatePolicy")
    del bare["spec"]
    spec = cluster.apply(bare, namespace)["spec"]
    assert (spec["noise"], spec["regression"], spec["mode"]) == (0.005, 0.03, "Enforce")


@pytest.mark.parametrize(
    ("kind", "spec", "complaint"),
    [
        ("GatePolicy", {"noise": 0.05}, "noise must be below regression"),
        ("GatePolicy", {"falsePassRate": 0}, "should be greater than 0"),
        ("GatePolicy", {"mode": "enforce"}, "supported values"),
        ("GatePolicy", {"treshold": 1}, "treshold"),
        ("EvalSuite", {"cases": []}, "at least 1 items"),
        ("EvalSuite", {"cases": [{"sheet": "Cases"}]}, "exactly one of inline, configMap and uri"),
        ("AdapterRollout", {"candidate": {"uri": "/a", "model": "a"}}, "either uri or model"),
        ("AdapterRollout", {"candidate": {"uri": "/a", "sha256": "abc"}}, "should match"),
        ("AdapterRollout", {"replay": {"engine": {"type": "endpoint"}}}, "engines need url"),
        ("AdapterRollout", {"target": {"deployment": "a", "set": [{}]}}, "exactly one of env"),
    ],
)
def test_the_server_refuses_a_bad_spec_and_says_why(cluster, kind, spec, complaint):
    with pytest.raises(Refused, match=complaint):
        cluster.apply(manifest(kind, **spec))


# Not a client-side apply: there, kubectl itself drops every key whose value is null.
@pytest.mark.parametrize("how", [["create"], ["apply", "--server-side"]], ids=" ".join)
def test_free_form_values_survive_with_their_nulls(cluster, namespace, how):
    odd = {"id": 412, "note": None, "lines": [1.5, None, {"قيمة": False}], "empty": {}}
    case = {
        "id": "shipped-412",
        "messages": [
            {"role": "assistant", "content": None},
            {"role": "user", "content": "هل شُحن؟"},
        ],
        "toolResults": [
            {"name": "get_order", "result": result} for result in (odd, "ok", 0, [None])
        ],
        "expected": {
            "output": odd,
            "earlierOutputs": [None, "yes"],
            "toolCalls": [{"name": "get_order", "arguments": {"id": {"$oneOf": [412, None]}}}],
        },
    }
    tool = {"type": "function", "function": {"name": "get_order", "parameters": {"default": None}}}
    suite = manifest(
        "EvalSuite",
        cases=[{"inline": [case]}],
        agent={"tools": [tool]},
        graders=[{"type": "toolCalls", "config": odd}],
    )
    cluster.kubectl(*how, "-n", namespace, "-f", "-", input=yaml.safe_dump(suite))
    stored = cluster.get("EvalSuite", "support", namespace)
    assert EvalSuite.model_validate(stored).spec == EvalSuite.model_validate(suite).spec


def test_kubectl_explain_shows_a_fields_docstring(cluster):
    wait_for(lambda: "goldgate.dev" in cluster.http.get("/openapi/v3").text)
    text = " ".join(cluster.kubectl("explain", "gp.spec.noise").split())
    assert "A drop in score of this much or less is noise" in text


def test_kubectl_get_shows_the_verdict_at_a_glance(cluster, namespace):
    for kind in MODELS:
        cluster.apply(manifest(kind), namespace)
    status = {
        "phase": "Rejected",
        "short": {"serving": "v1", "candidate": "v2"},
        "score": 0.9,
        "baselineScore": 1,
        "reason": "Veto",
    }
    cluster.patch("AdapterRollout", "support", namespace, {"status": status}, subresource="status")

    header, row = map(str.split, cluster.kubectl("get", "aro", "-n", namespace).splitlines())
    assert header == ["NAME", "PHASE", "SERVING", "CANDIDATE", "SCORE", "BASELINE", "REASON", "AGE"]
    assert row[:-1] == ["support", "Rejected", "v1", "v2", "0.9", "1", "Veto"]
    everything = json.loads(cluster.kubectl("get", "goldgate", "-n", namespace, "-o", "json"))
    assert {item["kind"] for item in everything["items"]} == set(MODELS)
