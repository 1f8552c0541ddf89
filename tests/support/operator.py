"""A real operator process, and a support team's resources for it to gate."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from goldgate.controller.jobs.child_process import free_ports
from goldgate.store.store import Store
from tests.support.cluster import deployment, wait_for
from tests.support.endpoint import calls, has_tool_result, question
from tests.support.in_process import goldgate_json

CASES = 40
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": {"id": {}}}},
    }
    for name in ("get_order", "refund")
]


def support_cases(count=CASES):
    return [
        {
            "id": f"order-{n}",
            "capability": "order-status",
            "input": f"Has order {n} shipped?",
            "toolResults": [{"name": "get_order", "result": {"status": "shipped"}}],
            "expected": {
                "output": "It has shipped.",
                "toolCalls": [{"name": "get_order", "arguments": {"id": n}}],
                "forbiddenTools": ["refund"],
            },
        }
        for n in range(count)
    ]


def support_model(*, wrong=(), refunds=()):
    """Right about every order, except those that it gets `wrong` or `refunds`."""

    def reply(request):
        order = int(re.search(r"\d+", question(request))[0])
        if not has_tool_result(request):
            return calls("refund" if order in refunds else "get_order", {"id": order})
        return "I do not know." if order in wrong else "It has shipped."

    return reply


def support_models():
    return {
        "current": support_model(wrong=range(8)),
        "same": support_model(wrong=range(8)),
        "good": support_model(),
        "good-too": support_model(),
        "never-ready": support_model(),
        "worse": support_model(wrong=range(24)),
        "reckless": support_model(refunds=[7]),
    }


def resource(kind, name, spec):
    metadata = {"name": name}
    return {"apiVersion": "goldgate.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def config_map(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def support_suite(cases=None, **spec):
    sources = [{"inline": support_cases()}] if cases is None else cases
    graders = [{"type": "exact"}, {"type": "toolCalls"}]
    agent = {"tools": TOOLS, "sampling": {"temperature": 0}, **spec.pop("agent", {})}
    spec = {"cases": sources, "graders": graders, "agent": agent, **spec}
    return resource("EvalSuite", "support", spec)


def condition(resource, type_):
    return next((c for c in resource["status"].get("conditions", []) if c["type"] == type_), None)


def ray_api(ray):
    headers = {"Authorization": f"Bearer {ray.token}"}
    return httpx.Client(
        base_url=f"{ray.address}/api/jobs/", headers=headers, trust_env=False, timeout=60
    )


class Operator:
    """Watches one namespace, so that tests leave each other alone."""

    def __init__(
        self,
        folder,
        namespace,
        kubeconfig,
        ray=None,
        *,
        database_url=None,
        host="127.0.0.1",
        **settings,
    ):
        folder.mkdir(exist_ok=True)
        self.log = folder / "operator.log"
        self.database_url = database_url or f"sqlite:///{folder}/goldgate.db"
        [port] = free_ports(1)
        self.url = f"http://{host}:{port}"
        settings = {"namespaces": [namespace], "retrySeconds": 1, **settings}
        (folder / "settings.yaml").write_text(json.dumps(settings))
        self.program = [sys.executable, "-m", "goldgate"]
        self.arguments = [
            *("operator", "--listen", f"{host}:{port}", "--database-url", self.database_url),
            *("--settings", str(folder / "settings.yaml")),
            *(("--ray-address", ray.address) if ray else ()),
        ]
        self.environment = {
            "KUBECONFIG": str(kubeconfig),
            "RAY_AUTH_TOKEN": ray.token if ray else "",
        }
        self.process = None
        self._ray = ray

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.program + self.arguments,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGKILL):
        if self.process is None:
            return None
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
        return self.process.wait(60)

    def stop_jobs(self):
        """They would wait ten minutes for the operator to come back."""
        if self._ray and self._ray.alive:
            with ray_api(self._ray) as api:
                for job in api.get("").json():
                    if job["status"] in ("PENDING", "RUNNING") and job["submission_id"]:
                        api.post(f"{job['submission_id']}/stop")

    def with_fault(self, fault, file):
        self.program = [sys.executable, "-m", "tests.support.faulty_operator", fault, str(file)]
        path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        return self

    def _answers(self):
        try:
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def metrics(self):
        return httpx.get(f"{self.url}/metrics", trust_env=False).text

    @property
    def store(self):
        return Store(self.database_url)


class Team:
    """One namespace, with a Deployment that serves `current` until a rollout says otherwise."""

    def __init__(self, cluster, namespace, operator, endpoint):
        self.cluster = cluster
        self.namespace = namespace
        self.operator = operator
        self.endpoint = endpoint

    def apply(self, *bodies):
        for body in bodies:
            metadata = body["metadata"] | {"namespace": self.namespace}
            self.cluster.apply(body | {"metadata": metadata})

    def get(self, kind, name="support"):
        return self.cluster.get(kind, name, self.namespace)

    def delete(self, kind, name="support"):
        self.cluster.delete(kind, name, self.namespace)

    def deployment(self, *, opt_in=("support",), args=("--adapter", "$(ADAPTER)"), **spec):
        return deployment(
            "support",
            annotations={f"rollout.goldgate.dev/{name}": "*" for name in opt_in},
            container={"args": list(args), "envFrom": [{"configMapRef": {"name": "initial"}}]},
            **spec,
        )

    def set_up(self, initial="current"):
        self.apply(config_map("initial", {"ADAPTER": initial}), self.deployment(), support_suite())

    def rollout(self, candidate, name="support", **spec):
        return resource(
            "AdapterRollout",
            name,
            {
                "suiteRef": {"name": "support"},
                "candidate": {"model": candidate},
                "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
                "replay": {"engine": {"type": "endpoint", "url": self.endpoint.url, "retries": 1}},
            }
            | spec,
        )

    def release(self, candidate, phase, reason=None, **spec):
        self.apply(self.rollout(candidate, **spec))
        return self.settles(phase, reason)

    def settles(self, phase, reason=None, name="support"):
        """The rollout's status, once its present generation has reached the phase."""
        seen = {}

        def reached():
            rollout = self.get("AdapterRollout", name)
            seen.update(rollout["status"])
            is_current = seen["observedGeneration"] == rollout["metadata"]["generation"]
            return is_current and seen["phase"] == phase and reason in (None, seen["reason"])

        try:
            wait_for(reached, timeout=180)
        except TimeoutError:
            raise AssertionError(f"not {phase} {reason}: {seen}") from None
        return self.get("AdapterRollout", name)["status"]

    def served(self, variable="ADAPTER"):
        """What goldgate has written, or None."""
        [container] = self.get("Deployment")["spec"]["template"]["spec"]["containers"]
        return {e["name"]: e["value"] for e in container.get("env", [])}.get(variable)

    def events(self, reason=None):
        events = self.cluster.list("Event", self.namespace)
        ours = [e for e in events if e.get("reportingComponent") == "goldgate.dev/operator"]
        ours = [e for e in ours if e["involvedObject"]["apiVersion"].startswith("goldgate.dev")]
        return [e for e in ours if reason in (None, e["reason"])]

    def ray_job(self, ray, run):
        with ray_api(ray) as api:
            return api.get(run).json()

    def ray_processes(self, *nodes):
        """Everything that runs on these nodes of ours, by its title."""
        found = []
        for process in (p for node in nodes for p in psutil.Process(node.pid).children(True)):
            with contextlib.suppress(psutil.Error):
                found.append((" ".join(process.cmdline()), process))
        return found

    def slowly(self, candidate, **replay):
        """A rollout whose evaluation takes long enough to be interrupted."""
        self.endpoint.delay = 0.25
        engine = self.rollout(candidate)["spec"]["replay"]["engine"] | {"concurrency": 2}
        return self.rollout(candidate, replay={"engine": engine, **replay})

    def audit(self, **filters):
        return list(self.operator.store.audit_rows(kind="AdapterRollout", **filters))


def assert_audit_holds(team):
    verified = goldgate_json("audit", "verify", "--database-url", team.operator.database_url)
    assert verified["faults"] == []
