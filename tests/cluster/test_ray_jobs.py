import asyncio
import contextlib
import ipaddress
import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from goldgate.api.reasons import Problem
from goldgate.controller.jobs.backend import LONGEST, JobPhase, JobRequest, JobState, summarize
from goldgate.controller.jobs.child_process import free_ports
from goldgate.controller.jobs.local_ray import EmbeddedRay, LocalRay
from goldgate.controller.jobs.ray_api import RayJobs
from tests.support.cluster import start_ray_worker, wait_for

# Each job brings the code that it runs, so that one backend serves every test.
RUN_CODE = "python -c " + shlex.quote("import os; exec(os.environ['CODE'])")
FAILED = "Job entrypoint command failed with exit code {}, last available logs:\n"


def job(id, code, **env):
    return JobRequest(id, {"CODE": code, **env}, "default", {"name": "support"})


async def finished(jobs, id):
    async with asyncio.timeout(180):
        while not (state := await jobs.state("default", id)).phase.finished:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    return state


def read_when_written(path):
    return json.loads(wait_for(lambda: path.exists() and path.read_text()))


@contextlib.asynccontextmanager
async def closing(jobs):
    try:
        yield jobs
    finally:
        await jobs.close()


@pytest.fixture
async def jobs(ray_head):
    async with closing(RayJobs(ray_head.address, ray_head.token, entrypoint=RUN_CODE)) as jobs:
        yield jobs


async def test_a_job_runs_once_however_often_it_is_submitted(jobs, tmp_path):
    out = tmp_path / "out"
    request = job("once", "open(os.environ['OUT'], 'a').write('ran')", OUT=str(out))
    assert await jobs.state("default", "once") is None
    await asyncio.gather(*(jobs.submit(request) for _ in range(3)))
    assert (await finished(jobs, "once")).phase is JobPhase.SUCCEEDED
    await jobs.submit(request)
    assert out.read_text() == "ran"


async def test_a_failed_job_gives_its_cause_in_one_line(jobs):
    await jobs.submit(job("raises", "print('noise\\n' * 5000); raise OSError('disk is full')"))
    await jobs.submit(job("killed", "os.kill(os.getpid(), 9)"))
    assert await finished(jobs, "raises") == JobState(
        JobPhase.FAILED, "exit code 1: OSError: disk is full"
    )
    assert "SIGKILL" in (await finished(jobs, "killed")).message


async def test_stopping_ends_the_driver_and_can_be_repeated(jobs, tmp_path):
    out = tmp_path / "pid"
    code = (
        "print(os.getpid(), file=open(os.environ['OUT'], 'w'), flush=True); os.system('sleep 600')"
    )
    await jobs.submit(job("sleeps", code, OUT=str(out)))
    driver = psutil.Process(read_when_written(out))
    await jobs.stop("default", "sleeps")
    await jobs.stop("default", "sleeps")
    driver.wait(60)
    assert (await finished(jobs, "sleeps")).phase is JobPhase.STOPPED


@pytest.mark.parametrize(
    ("token", "words"), [(None, "wants a token"), ("old", "refused the token")]
)
async def test_a_missing_or_wrong_token_is_named(ray_head, token, words):
    async with closing(RayJobs(ray_head.address, token)) as jobs:
        with pytest.raises(Problem, match=f"RayUnauthorized.*{words}.*RAY_AUTH_TOKEN"):
            await jobs.submit(job("refused", ""))


@pytest.mark.parametrize(
    "address", ["http://127.0.0.1:{port}", "127.0.0.1:{port}", "ray://127.0.0.1:{port}"]
)
async def test_an_address_where_no_dashboard_answers_is_named(address):
    address = address.format(port=free_ports(1)[0])
    async with closing(RayJobs(address)) as jobs:
        with pytest.raises(Problem, match=f"RayUnavailable: cannot reach Ray at {address}"):
            await jobs.state("default", "any")


async def test_a_second_node_runs_gpu_work_and_the_head_comes_back_empty(ray_head, jobs):
    code = """if True:
        import ray
        ray.init()
        here = lambda: ray.get_runtime_context().get_node_id()
        assert ray.get(ray.remote(num_gpus=1)(here).remote()) != here()
    """
    worker = start_ray_worker(ray_head, gpus=2)
    try:
        await jobs.submit(job("two-nodes", code))
        state = await finished(jobs, "two-nodes")
        assert state.phase is JobPhase.SUCCEEDED, state
        assert beyond_loopback(worker.pid) == []
    finally:
        worker.kill()
    ray_head.kill()
    host, port = ray_head.gcs_address.split(":")
    # Another process has taken the port meanwhile.
    with socket.create_server((host, int(port))):
        ray_head.start()
    assert await jobs.state("default", "two-nodes") is None


def beyond_loopback(pid):
    """The addresses that a process tree listens on or talks to, other than loopback."""
    sockets = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += process.net_connections()
    assert sockets
    hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    return [host for host in hosts if not ipaddress.ip_address(host).is_loopback]


async def test_the_embedded_ray_is_private_and_starts_again_after_it_died(monkeypatch, tmp_path):
    monkeypatch.setenv("GOLDGATE_DATABASE_URL", "postgresql://operator:secret@db")
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "77")
    out = tmp_path / "env"
    code = """if True:
        import json, sys, huggingface_hub.constants as hub
        seen = {**os.environ, "prefix": sys.prefix, "cache": hub.HF_HUB_CACHE}
        print(json.dumps(seen), file=open(os.environ["OUT"], "w"), flush=True)
    """
    request = job("looks", code, OUT=str(out))
    async with closing(EmbeddedRay(entrypoint=RUN_CODE)) as ray:
        assert await ray.state("default", "looks") is None
        await ray.submit(request)
        assert (await finished(ray, "looks")).phase is JobPhase.SUCCEEDED
        seen = read_when_written(out)
        assert not {"KUBECONFIG", "GOLDGATE_DATABASE_URL"} & seen.keys()
        assert (seen["prefix"], seen["cache"]) == (sys.prefix, HF_HUB_CACHE)
        assert seen["HF_HUB_ETAG_TIMEOUT"] == "77"
        assert beyond_loopback(ray.head.process.pid) == []

        tree = psutil.Process(ray.head.process.pid).children(recursive=True)
        next(process for process in tree if process.name() == "gcs_server").kill()
        wait_for(lambda: not ray.head.alive)
        assert await ray.state("default", "looks") is None
        await ray.submit(request)
        assert (await finished(ray, "looks")).phase is JobPhase.SUCCEEDED
    assert not ray.head.alive


def test_nothing_outlives_an_operator_that_is_killed(tmp_path):
    operator = """if True:
        import asyncio, sys
        from goldgate.controller.jobs.backend import JobRequest
        from goldgate.controller.jobs.local_ray import EmbeddedRay

        async def main():
            ray = EmbeddedRay(entrypoint=f'echo \\\\"$HOME\\\\" > {sys.argv[1]}; sleep 600')
            await ray.submit(JobRequest("sleeps", {}, "default", {}))
            await asyncio.sleep(600)

        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", operator, tmp_path / "home"]) as process:
        try:
            folder = Path(read_when_written(tmp_path / "home"))
            tree = psutil.Process(process.pid).children(recursive=True)
            assert folder.is_dir()
        finally:
            process.kill()
    wait_for(lambda: [p for p in tree if running(p)], lambda left: not left)
    assert not folder.exists()


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_head_that_cannot_start_says_why():
    with pytest.raises(
        Problem, match=r"RayUnavailable: the embedded Ray did not start: .*num-cpus"
    ):
        LocalRay(cpus="many").start()


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("", ""),
        ("Job is currently running.", "Job is currently running."),
        (FAILED.format(2), "exit code 2"),
        (
            FAILED.format(4) + "loading\n\x1b[31mno such adapter\x1b[0m\n\n",
            "exit code 4: no such adapter",
        ),
        (
            FAILED.format(1) + "a.b.Problem: Late: why\n(Worker pid=7) bye",
            "exit code 1: a.b.Problem: Late: why",
        ),
        (
            FAILED.format(1) + "why\n2026-01-01 10:00:00,123\tINFO worker.py:1 -- Connected",
            "exit code 1: why",
        ),
        (
            "RuntimeError: no GCS. Its log:\nport taken\nbye",
            "RuntimeError: no GCS. Its log: port taken",
        ),
        ("x" * 20_000, "x" * (LONGEST - 1) + "…"),
    ],
    ids=range(8),
)
def test_a_long_message_is_cut_to_its_most_telling_line(message, line):
    assert summarize(message) == line
