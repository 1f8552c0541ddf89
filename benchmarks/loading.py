"""The sidecar beside real vLLM: loading, a restart and unloading, under steady requests.

PYTHONPATH=scripts python -m benchmarks.loading

It needs `vllm` on PATH and the adapters of scripts/demo. The API server is real, and this program
lists the versions in the operator's place.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

from goldgate.api.pool import Version, write_versions
from goldgate.controller.jobs.child_process import LOOPBACK, ChildProcess, free_ports
from goldgate.replay.engines.vllm import environment
from goldgate.replay.weights.models import fetch, identify
from local.client import wait_for
from local.cluster import Cluster, running_cluster
from support_demo.recipe import read_recipe
from support_demo.stage import ADAPTERS
from tests.support.operator import config_map

PATIENCE = 900
PROMPT = "<|im_start|>user\nHas order 412 shipped?<|im_end|>\n<|im_start|>assistant\n"


class Pod:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.folder, self.names = cluster, folder, {}
        self.port, self.server_port, self.status_port = free_ports(3)
        self.web = httpx.Client(trust_env=False, timeout=PATIENCE)
        recipe = read_recipe()
        fetch(f"hf://{recipe.base}@{recipe.revision}", folder / "base", os.environ)

    def start_sidecar(self) -> ChildProcess:
        command = [
            *(sys.executable, "-m", "goldgate", "sidecar", "pool-goldgate", self.folder / "loaded"),
            *(f"--host={LOOPBACK}", f"--port={self.port}", f"--server-port={self.server_port}"),
            f"--status-port={self.status_port}",
        ]
        variables = os.environ | self.cluster.environment
        return ChildProcess(command, log=self.folder / "sidecar.log", env=variables)

    def start_server(self) -> ChildProcess:
        command = [
            *("vllm", "serve", self.folder / "base", "--enable-lora", "--max-cpu-loras=4"),
            *(f"--host={LOOPBACK}", f"--port={self.server_port}", "--max-loras=2"),
            *("--enforce-eager", "--max-model-len=1024", "--block-size=32", "--dtype=float32"),
        ]
        variables = environment() | {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "true"}
        server = ChildProcess(command, log=self.folder / "server.log", env=variables)

        def is_ready() -> bool:
            assert server.alive, server.kill()
            return self.report().get("isReady", False)

        wait_for(is_ready, timeout=PATIENCE)
        return server

    def tell(self, **roles: str) -> None:
        versions = []
        for adapter, role in roles.items():
            model = identify(str(ADAPTERS / adapter), {})
            self.names[adapter] = name = f"support-{model.sha256:.12}"
            versions.append(Version(name=name, source=model.value, role=role))
        listing = config_map("pool-goldgate", {"support": write_versions(versions)})
        self.cluster.apply(listing, "default")

    def report(self) -> dict:
        try:
            return self.web.get(f"http://{LOOPBACK}:{self.status_port}/adapters").json()
        except httpx.TransportError:
            return {}

    def ask(self, adapter: str) -> httpx.Response:
        body = {"model": self.names[adapter], "prompt": PROMPT, "max_tokens": 2, "logprobs": 1}
        url = f"http://{LOOPBACK}:{self.port}/v1/completions"
        return self.web.post(url, json=body | {"temperature": 0})

    def odds(self, adapter: str) -> list[float]:
        return (
            self.ask(adapter).raise_for_status().json()["choices"][0]["logprobs"]["token_logprobs"]
        )

    def round_trip(self, port: int) -> float:
        url = f"http://{LOOPBACK}:{port}/health"
        return statistics.median(self.web.get(url).elapsed.total_seconds() for _ in range(200))


def timed(what: str, since: float) -> None:
    print(f"{what}: {time.monotonic() - since:.1f} s", flush=True)


def release(pod: Pod) -> None:
    statuses, is_over = [], threading.Event()

    def keep_asking() -> None:
        while not is_over.wait(0.1):
            statuses.append(pod.ask("v1").status_code)

    client = threading.Thread(target=keep_asking, daemon=True)
    client.start()
    wait_for(lambda: statuses)
    began = time.monotonic()
    pod.tell(v1="Serving", v3="Incoming")
    wait_for(lambda: pod.names["v3"] in pod.report()["loaded"])
    timed("Listed to loaded", began)
    odds = pod.odds("v3")
    timed("Listed to its first answer", began)
    assert odds != pod.odds("v1"), "both names answer alike"
    is_over.set()
    client.join()
    print(f"Requests meanwhile: {len(statuses)}, failed: {sum(s != 200 for s in statuses)}")


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pod = Pod(stack.enter_context(running_cluster(folder / "cluster", [])), folder)
        pod.tell(v1="Serving")
        sidecar = pod.start_sidecar()
        stack.callback(lambda: print(sidecar.kill()))
        began, server = time.monotonic(), pod.start_server()
        stack.callback(server.kill)
        timed("Start to ready", began)
        pod.odds("v1")
        release(pod)
        through, direct = pod.round_trip(pod.port), pod.round_trip(pod.server_port)
        print(f"The relay adds {1000 * (through - direct):.1f} ms to a request")
        [process] = psutil.Process(sidecar.pid).children()
        print(f"The sidecar takes {process.memory_info().rss / 2**20:.0f} MiB")

        pod.tell(v3="Serving", v1="Spare")
        odds = pod.odds("v3")
        server.kill()
        wait_for(lambda: not pod.report()["isReady"])
        assert pod.ask("v3").status_code == httpx.codes.SERVICE_UNAVAILABLE
        began = time.monotonic()
        stack.callback(pod.start_server().kill)
        timed("Restart to ready", began)
        print(f"Log odds before and after it: {odds}, {pod.odds('v3')}")

        wait_for(lambda: pod.ask("v1").is_success)
        began = time.monotonic()
        pod.tell(v3="Serving")
        wait_for(lambda: pod.ask("v1").status_code == httpx.codes.NOT_FOUND)
        timed("No longer listed to unloaded", began)
        pod.odds("v3")


if __name__ == "__main__":
    main()
