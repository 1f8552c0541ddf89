"""One team's story, in order, with the operator, Ray and the model server in real pods."""

import json
from pathlib import Path

from local import CHECKOUT
from tests.e2e.tools import (
    OPERATOR_IMAGE,
    RUNNER_IMAGE,
    WEIGHTS,
    apply,
    get,
    goldgate,
    helm,
    image_values,
    kubectl,
    support_suite,
)
from tests.support.cluster import wait_for
from tests.support.operator import resource

CHART = CHECKOUT / "charts/goldgate"
SERVING = [
    *("support", Path(__file__).parent / "serving"),
    *(f"--set=operatorImage={OPERATOR_IMAGE}", f"--set=runnerImage={RUNNER_IMAGE}"),
]
WAIT = ("--wait", "--timeout=8m")


def release(adapter, name="support", kind="deployment", *, code=0, **target):
    rollout = {
        "suiteRef": {"name": "support"},
        "candidate": {"uri": f"{WEIGHTS}/{adapter}", "baseModel": f"{WEIGHTS}/base"},
        "baseline": {"uri": f"{WEIGHTS}/current", "baseModel": f"{WEIGHTS}/base"},
        "target": {kind: name, "set": [{"env": "ADAPTER"}], **target},
        "replay": {"engine": {"type": "transformers"}},
        "verify": {"service": name, "model": "support"},
    }
    apply(resource("AdapterRollout", name, rollout))
    return goldgate("status", name, "--watch", "--timeout=240", code=code)


def answer(service="support"):
    """What the Service says to another pod."""
    request = {"model": "support", "messages": [{"role": "user", "content": "Where is order 7?"}]}
    url = f"http://{service}:8000/v1/chat/completions"
    ask = f"import httpx; print(httpx.post({url!r}, json={request!r}, timeout=60).text)"
    reply = kubectl("exec", "deployment/weights", "--", "python", "-c", ask)
    return json.loads(reply)["choices"][0]["message"]["content"]


def the_only_pod():
    [pod] = wait_for(lambda: get("pods", "-l", "app=support")["items"], lambda p: len(p) == 1)
    return pod


def gated_value(pod_spec):
    [fetch] = pod_spec["initContainers"]
    return {entry["name"]: entry["value"] for entry in fetch["env"]}.get("ADAPTER")


def test_the_chart_needs_only_an_image_and_runs_under_the_restricted_profile():
    kubectl("create", "namespace", "goldgate")
    kubectl("label", "namespace", "goldgate", "pod-security.kubernetes.io/enforce=restricted")
    image = image_values("image", RUNNER_IMAGE)
    helm("install", "goldgate", CHART, *image, *WAIT, namespace="goldgate")

    ask = "import httpx; print(httpx.get('http://goldgate-ray:8265/api/jobs/').status_code)"
    without_a_token = ["exec", "deployment/goldgate", "--", "python", "-c", ask]
    assert kubectl(*without_a_token, namespace="goldgate").strip() == "401"


def test_a_rejected_candidate_never_reaches_a_pod():
    helm("install", *SERVING, *WAIT)
    assert answer() == "Soon"
    pod = the_only_pod()
    apply(support_suite())

    status = release("worse", code=1)

    assert status["phase"] == "Rejected"
    assert get("deployment", "support")["metadata"]["generation"] == 1
    assert the_only_pod()["metadata"]["uid"] == pod["metadata"]["uid"]
    assert answer() == "Soon"


def test_a_promoted_candidate_changes_what_the_service_answers():
    status = release("better")

    # The adapter is fetched by its digest, but nothing pins the base that it is put on.
    assert (status["phase"], status["integrity"]) == ("Promoted", "NameOnly")
    assert gated_value(the_only_pod()["spec"]).startswith(f"{WEIGHTS}/better#sha256=")
    assert answer() == "Shipped"


def test_a_candidate_that_never_becomes_ready_is_rolled_back():
    pod = the_only_pod()

    status = release("too-wide", code=1, timeoutSeconds=20)

    assert status["phase"] == "RolledBack"
    tried = [
        gated_value(r["spec"]["template"]["spec"])
        for r in get("replicasets", "-l", "app=support")["items"]
    ]
    assert any("too-wide" in (value or "") for value in tried)
    assert the_only_pod()["metadata"]["uid"] == pod["metadata"]["uid"]
    assert answer() == "Shipped"
    assert release("better")["phase"] == "Promoted"


def test_helm_upgrade_and_a_forced_apply_keep_the_promotion_and_show_no_diff():
    before = the_only_pod()

    helm("upgrade", *SERVING, *WAIT)
    manifests = helm("get", "manifest", "support")
    forced = ("--server-side", "--force-conflicts", "--field-manager=argocd-controller", "-f", "-")
    assert kubectl("diff", *forced, input=manifests) == ""
    kubectl("apply", *forced, input=manifests)

    after = the_only_pod()
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert gated_value(after["spec"]) == gated_value(before["spec"])
    assert kubectl("diff", *forced, input=manifests) == ""
    assert answer() == "Shipped"
    assert goldgate("status", "support")["phase"] == "Promoted"


def test_a_stateful_set_is_promoted_and_rolled_back_past_a_pod_that_never_becomes_ready():
    template = get("deployment", "support")["spec"]["template"]
    template["metadata"]["labels"] = labels = {"app": "stateful"}
    del template["spec"]["initContainers"][0]["env"]
    metadata = {"name": "stateful", "annotations": {"rollout.goldgate.dev/stateful": "*"}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    apply({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})
    kubectl("create", "service", "clusterip", "stateful", "--tcp=8000")
    settle = ("rollout", "status", "statefulset/stateful", "--timeout=4m")
    kubectl(*settle)
    assert answer("stateful") == "Soon"

    assert release("better", "stateful", "statefulSet")["phase"] == "Promoted"
    assert answer("stateful") == "Shipped"

    status = release("too-wide", "stateful", "statefulSet", code=1, timeoutSeconds=20)
    assert status["reason"] == "RolloutTimedOut"
    kubectl(*settle)
    assert gated_value(get("pod", "stateful-0")["spec"]).startswith(f"{WEIGHTS}/better#")
    assert answer("stateful") == "Shipped"
    history = goldgate("history", "stateful")
    assert [each["outcome"] for each in history] == ["Found", "Promoted", "RolledBack", "Restored"]
    kubectl("delete", "adapterrollout/stateful", "statefulset/stateful")


def test_the_audit_table_survives_the_operators_pod():
    rows = goldgate("audit", "list")
    operator = ("pods", "-l", "app.kubernetes.io/component=operator")
    [before] = get(*operator, namespace="goldgate")["items"]

    images = [*image_values("image", OPERATOR_IMAGE), *image_values("ray.image", RUNNER_IMAGE)]
    upgrade = ("upgrade", "goldgate", CHART, *images, "--set=guard.enabled=true", *WAIT)
    helm(*upgrade, namespace="goldgate")

    [after] = get(*operator, namespace="goldgate")["items"]
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert {"Fail", "Pass"} <= {row.get("verdict") for row in rows}
    assert goldgate("audit", "list") == rows
    verified = goldgate("audit", "verify")
    assert (verified["ok"], verified["anchored"]) == (True, True)


def test_under_the_guard_only_goldgate_changes_the_adapter():
    by_hand = ("set", "env", "deployment/support", "-c", "fetch", f"ADAPTER={WEIGHTS}/worse")
    assert "only goldgate may change ADAPTER" in kubectl(*by_hand, code=1)

    assert goldgate("rollback", "support")["accepted"]

    wait_for(lambda: goldgate("status", "support")["phase"] == "RolledBack", timeout=240)
    kubectl("rollout", "status", "deployment/support", "--timeout=4m")
    the_only_pod()
    assert answer() == "Soon"


def test_uninstalling_keeps_the_resources_the_database_and_what_is_serving():
    helm("uninstall", "goldgate", *WAIT, namespace="goldgate")

    assert get("deployments", namespace="goldgate")["items"] == []
    assert get("adapterrollout", "support")["status"]["phase"] == "RolledBack"
    assert get("pvc", "goldgate", namespace="goldgate")["status"]["phase"] == "Bound"
    assert answer() == "Soon"
