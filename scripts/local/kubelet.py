"""Stands in for a kubelet, which needs root: it marks pods ready, and runs nothing."""

import contextlib
import datetime
import threading

import httpx

from local.client import Client, Object, Refused

NEVER_READY = "never-ready"
"""A pod with this anywhere in an env value runs, but never becomes ready."""


def pod_status(pod: Object) -> Object:
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    values = [entry.get("value", "") for each in containers for entry in each.get("env", [])]
    ready = not any(NEVER_READY in value for value in values)
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": now}],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "ready": ready,
                "state": {"running": {"startedAt": now}},
            }
            for container in pod["spec"]["containers"]
        ],
    }


def run_kubelet(client: Client, stopped: threading.Event) -> None:
    while not stopped.wait(0.2):
        # The API server may be restarting, or a pod already gone. A new watch sees what is left.
        with contextlib.suppress(httpx.HTTPError, Refused):
            for pod in client.watch("Pod", fieldSelector="status.phase=Pending"):
                name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
                change = {"status": pod_status(pod)}
                client.patch("Pod", name, namespace, change, subresource="status")
