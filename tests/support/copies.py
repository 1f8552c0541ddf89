"""Stands in for a node that runs the preview engine's pods: each becomes a scripted server.

tests/e2e/test_preview.py runs real ones.
"""

import hashlib
import threading
from contextlib import suppress
from itertools import count

import httpx

from goldgate.controller.jobs.child_process import free_ports
from goldgate.targets.commands import Flags
from goldgate.targets.copies import COPY_LABEL
from local.client import Refused
from tests.support.endpoint import FakeEndpoint


class CopyNode:
    """`server` makes a FakeEndpoint of a container's image and flags, or None if it crashes."""

    def __init__(self, cluster, namespace, server):
        self._cluster, self._namespace, self._server = cluster, namespace, server
        [self.port] = free_ports(1)
        self.builds = {}
        """What each tag stands for, if not itself."""
        self.started = []
        self.most_at_once = 0
        self._running, self._unreported, self._hosts = {}, {}, count(2)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        for endpoint in filter(None, self._running.values()):
            endpoint.stop()

    def copies(self):
        return self._cluster.list("Pod", self._namespace, labelSelector=COPY_LABEL)

    def digest_of(self, tag):
        return f"sha256:{hashlib.sha256(self.builds.get(tag, tag).encode()).hexdigest()}"

    def _run(self):
        while not self._stopped.wait(0.2):
            # The server may close an idle connection, or a pod be gone already.
            with suppress(httpx.HTTPError, Refused):
                self._catch_up()

    def _catch_up(self):
        pods = {p["metadata"]["uid"]: p for p in self._cluster.list("Pod", self._namespace)}
        for uid in self._running.keys() - pods.keys():
            if endpoint := self._running.pop(uid):
                endpoint.stop()
        for uid, pod in pods.items():
            if uid not in self._running and pod["status"]["phase"] == "Running":
                self._unreported[uid] = self._start(uid, pod)
            if status := self._unreported.get(uid):
                name = pod["metadata"]["name"]
                self._cluster.patch("Pod", name, self._namespace, status, subresource="status")
                del self._unreported[uid]

    def _start(self, uid, pod):
        [container] = pod["spec"]["containers"]
        tag, _, digest = container["image"].partition("@")
        image_id = f"{tag.partition(':')[0]}@{digest or self.digest_of(tag)}"
        own = pod["status"]["containerStatuses"][0] | {"imageID": image_id}
        status, self._running[uid] = {"containerStatuses": [own]}, None
        if COPY_LABEL in pod["metadata"]["labels"]:
            self.started.append(pod)
            env = {each["name"]: each["value"] for each in container.get("env", [])}
            if endpoint := self._server(image_id, Flags(container["args"]), env):
                endpoint.ip, endpoint.port = f"127.0.0.{next(self._hosts)}", self.port
                self._running[uid], status["podIP"] = endpoint.start(), endpoint.ip
            else:
                own |= {"ready": False, "state": {"terminated": {"exitCode": 1, "reason": "Error"}}}
            self.most_at_once = max(self.most_at_once, len([*filter(None, self._running.values())]))
        return {"status": status}


def scripted(delay=0.0, **models):
    return FakeEndpoint(models, delay=delay)
