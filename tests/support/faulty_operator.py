"""The real operator, with faults injected from outside.

faulty_operator.py crash FILE ARGUMENTS...    kill -9 after each effect not yet listed in FILE
faulty_operator.py freeze FILE ARGUMENTS...   SIGSTOP just before patching a Deployment
"""

import functools
import inspect
import os
import signal
import sys
import time
from pathlib import Path

# Loaded before forking, so that a restart takes a moment rather than seconds.
import alembic.command  # noqa: F401
import kubernetes.aio.client.api_client
import kubernetes.aio.config  # noqa: F401

import goldgate.cli.commands.operator
import goldgate.controller.main  # noqa: F401
from goldgate.api.meta import DEPLOYMENT, POD
from goldgate.cli.app import main
from goldgate.controller.git.program import Git
from goldgate.controller.jobs.ray_api import RayJobs
from goldgate.kube.client import EVENT, Kube
from goldgate.replay.weights import mlflow
from goldgate.store.store import Store


def recorded(entry=None, *runs, state=None):
    seen_at = state and state.soaks and state.soaks[0].seen_at
    if seen_at and not (entry or runs or state.change) and time.time() - seen_at.timestamp() < 2:
        # Each new process notes the soak anew.
        return f"soak {state.soaks[0].model}"
    parts = [entry and entry.action, *(f"{r.id}@{r.revision}" for r in runs)]
    return f"record {parts} {state and state.revision}"


def applied(kind, namespace, body, **_):
    return kind == DEPLOYMENT and f"apply {body['metadata']['resourceVersion']}"


def merged(kind, namespace, name, patch, **_):
    version = patch["metadata"].get("resourceVersion")
    return version and f"merge {name} {version}"


def written_to_mlflow(method, url, json=None, **_):
    return json and f"mlflow {method} {json}"


def created(kind, namespace, body):
    return kind in (EVENT, POD) and f"{kind.name.lower()} {body['metadata']['name']}"


def deleted(kind, namespace, name):
    return f"delete {name}"


EFFECTS = [
    (Store, "record", recorded),
    (Store, "issue_start_token", lambda id, _: f"token {id}"),
    (Store, "announced", lambda sequence: f"announced {sequence}"),
    (RayJobs, "submit", lambda request: f"submit {request.id}"),
    (Kube, "apply", applied),
    (Git, "run", lambda verb, *rest, **_: verb == "push" and f"push {rest[-1].partition(':')[2]}"),
    (Kube, "create", created),
    (Kube, "delete", deleted),
    (Kube, "merge", merged),
    # Its first argument is the client, as a method's would be.
    (mlflow, "read_document", written_to_mlflow),
    (Kube, "write_status", lambda kind, seen, s: f"status {s.get('run')} {s.get('reason')}"),
]


def crash_after(owner, name, label_of, seen):
    original = getattr(owner, name)

    def crash_if_new(arguments, options):
        label = label_of(*arguments, **options)
        if label and label not in seen.read_text().splitlines():
            with seen.open("a") as file:
                print(label, file=file)
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(self, *arguments, **options):
        result = original(self, *arguments, **options)
        crash_if_new(arguments, options)
        return result

    async def awaited(self, *arguments, **options):
        result = await original(self, *arguments, **options)
        crash_if_new(arguments, options)
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)


def freeze_before_patching(marker):
    original = Kube.apply

    @functools.wraps(original)
    async def apply(self, kind, *arguments, **options):
        if kind == DEPLOYMENT and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        return await original(self, kind, *arguments, **options)

    Kube.apply = apply


if __name__ == "__main__":
    fault, file = sys.argv.pop(1), Path(sys.argv.pop(1))
    if fault == "freeze":
        freeze_before_patching(file)
    else:
        file.touch()
        for effect in EFFECTS:
            crash_after(*effect, file)
        while child := os.fork():
            if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
                sys.exit("the operator ended by itself")
    main()
