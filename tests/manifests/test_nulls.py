"""A client-side kubectl apply drops nulls. tests/cluster shows that it does so as modelled here."""

import json

from goldgate.api.suite import as_applied
from goldgate.manifests.validation import validate_manifests


def spec(arguments, **case):
    expected = {"toolCalls": [{"name": "get", "arguments": arguments}]}
    inline = [{"id": "a", "input": "Q", "expected": expected, **case}]
    return {"cases": [{"inline": inline}], "graders": [{"type": "toolCalls"}]}


def stored(now, **metadata):
    record = json.dumps({"spec": spec({"note": None})})
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": record}
    return {"metadata": {"annotations": annotations, **metadata}, "spec": now}


def test_dropped_nulls_are_put_back_and_other_edits_kept():
    body, [note] = as_applied(stored(spec({}, mustPass=False) | {"trials": 5}))
    assert body["spec"] == spec({"note": None}) | {"trials": 5}
    assert "put back" in note


def test_cases_that_were_edited_since_are_left_alone_with_a_note():
    body, [note] = as_applied(stored(spec({"id": 1})))
    assert body["spec"] == spec({"id": 1})
    assert "apply it again" in note


def test_a_suite_that_lost_nothing_is_left_alone():
    owner = {"operation": "Apply", "fieldsV1": {"f:spec": {"f:cases": {}}}}
    for body in (
        stored(spec({"note": None})),
        stored(spec({}), managedFields=[owner]),
        {"metadata": {}, "spec": spec({})},
    ):
        assert as_applied(body) == (body, [])


def test_validate_warns_only_of_nulls_that_count(tmp_path):
    def warnings(written):
        head = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite"}
        file = tmp_path / "suite.json"
        file.write_text(json.dumps(head | {"metadata": {"name": "s"}, "spec": written}))
        return [text for text in validate_manifests([file]).warnings if "kubectl" in text]

    [warning] = warnings(spec({"note": None}))
    assert "drops note: null" in warning
    assert not warnings(spec({"ids": [None]}, capability=None))
