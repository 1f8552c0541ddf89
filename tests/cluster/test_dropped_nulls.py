import json

from goldgate.api.meta import API_VERSION
from goldgate.api.suite import EvalSuite, as_applied


def suite(arguments):
    case = {
        "id": "a",
        "input": "Q",
        "toolResults": [{"name": "get", "result": {"lines": [None, {"sku": None}]}}],
        "expected": {"toolCalls": [{"name": "get", "arguments": arguments}]},
    }
    tool = {"name": "get", "parameters": {"default": None}}
    spec = {"cases": [{"inline": [case]}], "agent": {"tools": [tool]}}
    return {"apiVersion": API_VERSION, "kind": "EvalSuite", "metadata": {"name": "s"}, "spec": spec}


def test_the_operator_reads_the_suite_that_was_applied(cluster, namespace):
    def apply(written, *flags):
        cluster.kubectl("apply", *flags, "-n", namespace, "-f", "-", input=json.dumps(written))
        body, notes = as_applied(cluster.get("EvalSuite", "s", namespace))
        assert EvalSuite.model_validate(body).spec == EvalSuite.model_validate(written).spec
        return notes

    assert len(apply(suite({"note": None}))) == 2
    assert len(apply(suite({"note": {"$literal": None}}))) == 2
    assert len(apply(suite({}))) == 2
    assert apply(suite({"note": None}), "--server-side", "--force-conflicts") == []
