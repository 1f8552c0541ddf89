"""A volume that fills, a passing 401, a rollout deleted half-way, and a Ray that half dies."""

import asyncio
import contextlib
import shlex
import ssl
import subprocess
from pathlib import Path

import aiohttp
import httpx
import psutil
import pytest
import yaml
from aiohttp import web
from kopf._cogs.clients import fetching

from goldgate.controller.jobs.local_ray import EmbeddedRay
from goldgate.controller.loop.watches import watch
from goldgate.controller.loop.work_queue import WorkQueue
from goldgate.kube.client import Kube
from goldgate.replay.dispatch import until_one_ends
from tests.support.cluster import wait_for
from tests.support.endpoint import FakeEndpoint
from tests.support.operator import Team, support_suite

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def readiness(operator):
    return httpx.get(f"{operator.url}/readyz", trust_env=False).text


def test_a_volume_that_fills_is_reported_and_the_run_goes_on_once_there_is_room(
    cluster, namespace, new_operator, endpoint, ray_head, tmp_path
):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("a small volume takes a mount namespace")
    (volume := tmp_path / "volume").mkdir()
    operator = new_operator(ray_head, database_url=f"sqlite:///{volume}/goldgate.db")
    mount = f'mount -t tmpfs -o size=100m tmpfs {shlex.quote(str(volume))} && exec "$@"'
    operator.program = [*UNSHARE, "sh", "-c", mount, "-", *operator.program]
    team = Team(cluster, namespace, operator.start(), endpoint)
    team.set_up()
    team.apply(team.slowly("good"))
    team.settles("Evaluating", "Replaying")
    inside = Path(f"/proc/{operator.process.pid}/root{volume}")
    assert (inside / "goldgate.db-reserve").exists()

    def fill():
        with contextlib.suppress(OSError), (inside / "other").open("ab", buffering=0) as file:
            while file.write(bytes(2**16)):
                pass
        return team.get("AdapterRollout")["status"]["reason"] == "DatabaseFull"

    # The reserve stays taken, or the operator would recover before anyone had looked.
    (inside / "goldgate.db-reserve").rename(inside / "taken")
    wait_for(fill)
    assert readiness(operator) == "DatabaseFull"
    assert "goldgate_database_full 1.0" in operator.metrics()
    assert "volume is full" in operator.log.read_text()

    endpoint.delay = 0
    for name in ("other", "taken"):
        (inside / name).unlink()
    team.settles("Promoted")
    assert readiness(operator) == "ok"


class Gateway(FakeEndpoint):
    """Passes requests on to the API server, but for the first watch of each kind."""

    def __init__(self, kubeconfig):
        super().__init__({})
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self._server, self.refused = cluster["server"], set()
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._tls.load_cert_chain(user["client-certificate"], user["client-key"])

    def routes(self):
        return [web.route("*", "/{path:.*}", self._pass_on)]

    async def _pass_on(self, request):
        if "watch" in request.query and request.path not in self.refused:
            self.refused.add(request.path)
            return web.json_response({"kind": "Status", "code": 401}, status=401)
        headers = {"Content-Type": request.headers.get("Content-Type", "application/json")}
        options = {"data": await request.read() or None, "headers": headers, "ssl": self._tls}
        async with (
            aiohttp.ClientSession() as session,
            session.request(request.method, self._server + request.path_qs, **options) as answer,
        ):
            passed = web.StreamResponse(status=answer.status)
            passed.content_type = answer.content_type
            await passed.prepare(request)
            async for chunk in answer.content.iter_any():
                await passed.write(chunk)
        return passed


def test_watches_outlast_a_401_and_a_deleted_rollouts_failed_patch_is_rolled_back(
    cluster, namespace, new_operator, endpoint, ray_head
):
    operator = new_operator(ray_head)
    kubeconfig = Path(operator.environment["KUBECONFIG"])
    with Gateway(kubeconfig) as gateway:
        config = yaml.safe_load(kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": gateway.url.removesuffix("/v1")}
        kubeconfig.write_text(yaml.safe_dump(config))
        team = Team(cluster, namespace, operator.start(), endpoint)
        wait_for(lambda: len(gateway.refused) >= 5)
        team.set_up()
        target = team.rollout("")["spec"]["target"] | {"timeoutSeconds": 10}
        team.release("never-ready", "Promoting", "RollingOut", target=target)
        team.delete("AdapterRollout")
        wait_for(lambda: team.served() is None)
        [row] = team.audit(action="RollBack")
        assert (row.reason, operator.process.poll()) == ("RolloutTimedOut", None)


async def test_watches_start_again_when_a_new_login_closes_a_listing(
    cluster, namespace, monkeypatch
):
    fetch, cut_off, seen = fetching.fetch_objs, [], asyncio.Event()

    def closed_once(**asked):
        if asked["resource"].plural == "evalsuites" and not cut_off:
            cut_off.append(asked)
            raise RuntimeError("Connection closed.")
        return fetch(**asked)

    monkeypatch.setattr(fetching, "fetch_objs", closed_once)
    Team(cluster, namespace, None, None).apply(support_suite())
    kube, queue = await Kube.connect(str(cluster.kubeconfig)), WorkQueue()
    monkeypatch.setattr(queue, "add", lambda *_, **__: seen.set())
    try:
        await until_one_ends(watch(kube, queue, [namespace]), seen.wait())
    finally:
        await kube.close()
    assert cut_off
    assert seen.is_set()


async def test_an_embedded_ray_whose_raylet_died_is_dead_and_its_log_is_kept(caplog):
    ray = EmbeddedRay()
    try:
        await ray.start()
        tree = psutil.Process(ray.head.process.pid).children(recursive=True)
        [raylet] = [each for each in tree if each.name() == "raylet"]
        assert ray.head.alive
        raylet.terminate()
        await asyncio.to_thread(wait_for, lambda: not ray.head.alive)
        assert await ray.state("team", "run-1") is None
        assert not any(each.is_running() for each in tree)
        assert "SIGTERM" in caplog.text
    finally:
        await ray.close()
