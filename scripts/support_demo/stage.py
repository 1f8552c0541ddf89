"""What the demo runs on: adapters, a control plane and the operator."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from goldgate.controller.jobs.tether import LOOPBACK, Tethered, free_ports
from local import CHECKOUT, WORK
from local.client import wait_for
from local.cluster import Cluster, running_cluster

HOME = WORK / "demo"
ADAPTERS = HOME / "adapters"
RUN = HOME / "run"
"""Emptied at each start: the cluster, the database, the manifests as applied, and the logs."""
DATABASE_URL = f"sqlite:///{RUN / 'goldgate.db'}"
OPERATOR_LOG = RUN / "operator.log"
GOLDGATE = Path(sys.executable).with_name("goldgate")


class DemoFailed(Exception):
    pass


@contextlib.contextmanager
def own_folder() -> Iterator[None]:
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DemoFailed(f"another demo is using {HOME}; end it with Ctrl-C first") from None
        shutil.rmtree(RUN, ignore_errors=True)
        RUN.mkdir()
        yield


def train_adapters() -> None:
    """In a process of its own, which gives its memory back, and kept only once it is complete."""
    unfinished = RUN / "adapters"
    command = [sys.executable, "-P", "-m", "support_demo.training", str(unfinished)]
    if subprocess.run(command, check=False).returncode:
        raise DemoFailed("the adapters could not be trained; the cause is above")
    unfinished.rename(ADAPTERS)


def control_plane() -> contextlib.AbstractContextManager[Cluster]:
    crds = [yaml.safe_load(path.read_bytes()) for path in (CHECKOUT / "crds").glob("*.yaml")]
    return running_cluster(RUN / "cluster", crds)


@dataclass(frozen=True)
class Operator:
    url: str
    process: Tethered

    def check(self) -> None:
        if not self.process.alive:
            raise DemoFailed(f"the operator stopped:\n{self.process.kill()}")

    def ready(self) -> bool:
        self.check()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        return False


@contextlib.contextmanager
def running_operator(cluster: Cluster) -> Iterator[Operator]:
    address = f"{LOOPBACK}:{free_ports(1)[0]}"
    # The user's own settings could point the operator at a real Ray or database.
    theirs = ("GOLDGATE_", "RAY_", "KUBERNETES_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    process = Tethered(
        [GOLDGATE, "operator", "--listen", address, "--database-url", DATABASE_URL],
        env=env | cluster.environment | {"GOLDGATE_CACHE_DIR": str(HOME / "cache")},
        log=OPERATOR_LOG,
        grace=20,
    )
    try:
        operator = Operator(f"http://{address}", process)
        wait_for(operator.ready)
        yield operator
    finally:
        process.kill()
