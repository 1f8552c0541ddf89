"""Against fake_vllm.py. tests/cluster/test_real_vllm.py runs the real one."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from goldgate.api.models import Side, base_of
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.replay.engines import vllm
from goldgate.replay.engines.opening import check_access, open_engine
from goldgate_scorers.cases import Case
from tests.replay.engines.helpers import TOOLS, edited, identity, problem

pytestmark = pytest.mark.slow

PLAIN = Agent()


@pytest.fixture(autouse=True)
def starts(tmp_path, monkeypatch):
    """Puts the fake on PATH, and checks after each test that none of its processes is left."""
    program, record = tmp_path / "vllm", tmp_path / "starts.jsonl"
    program.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m tests.replay.engines.fake_vllm "$@"\n'
    )
    program.chmod(0o755)
    record.touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    monkeypatch.setenv("FAKE_VLLM_STARTS", str(record))

    def read():
        return [json.loads(line) for line in record.read_text().splitlines()]

    yield read
    wait_until(lambda: not any(is_alive(pid) for start in read() for pid in start["pids"]))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


async def answers(*models, ask="Hello", agent=PLAIN, **settings):
    sides = dict(zip(Side, models, strict=False))
    async with open_engine(EngineSpec(type="vllm", **settings), sides, {}) as engine:
        return [(await engine.replay(s, Case(id="c", input=ask), agent, 1)).output for s in sides]


async def test_both_adapters_share_one_server_on_loopback(tiny, base, adapter, tmp_path, starts):
    wide = identity(tiny.make_adapter(tmp_path / "a, b=c", base, r=24))
    args = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    outputs = await answers(wide, identity(adapter), agent=Agent(tools=TOOLS), args=args)
    assert outputs == [wide.uri, str(adapter)]
    [start] = starts()
    assert (start["host"], start["tool_call_parser"]) == ("127.0.0.1", "hermes")
    assert (start["max_loras"], start["max_lora_rank"]) == (2, 32)
    assert start["lora_modules"][0]["name"] == f"adapter-{wide.sha256[:16]}"


async def test_an_adapter_and_its_bare_base_share_one_server(base, adapter, starts):
    assert await answers(identity(adapter), base_of(identity(adapter))) == [str(adapter), str(base)]
    assert len(starts()) == 1


async def test_two_bases_get_a_server_and_half_of_the_gpu_each(tiny, adapter, tmp_path, starts):
    whole = identity(tiny.make_base(tmp_path / "whole", seed=5))
    assert await answers(whole, identity(adapter)) == [whole.uri, str(adapter)]
    assert [start["gpu_memory_utilization"] for start in starts()] == [0.45, 0.45]


async def test_three_sides_share_what_they_can(tiny, adapter, other_adapter, tmp_path, starts):
    one, other = identity(adapter), identity(other_adapter)
    assert await answers(one, other, one) == [one.uri, other.uri, one.uri]
    whole = identity(tiny.make_base(tmp_path / "whole", seed=5))
    assert await answers(one, whole, other) == [one.uri, whole.uri, other.uri]
    assert [len(start["lora_modules"]) for start in starts()] == [2, 2, 0]


async def test_a_template_of_any_length_reaches_the_server_and_is_removed(base, starts):
    template = "{{ messages }} مرحبا\n" * 10_000
    assert await answers(identity(base), ask="template", chat_template=template) == [template]
    assert not os.access(starts()[0]["chat_template"], os.F_OK)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"lora_alpha": 0}, "AdapterHasNoEffect"), ({"use_dora": True}, "AdapterLoadFailed")],
)
async def test_an_adapter_that_vllm_ignores_or_rejects_is_refused(
    adapter, tmp_path, changes, reason
):
    with problem(reason):
        await answers(identity(edited(adapter, tmp_path / "edited", **changes)))


@pytest.mark.parametrize(
    ("args", "memory"), [([], 0.225), (["--gpu-memory-utilization", "0.8"], 0.2)]
)
async def test_a_share_of_a_gpu_is_all_that_vllm_takes(base, starts, within, args, memory):
    within(gpu_share=0.25)
    await answers(identity(base), args=args)
    assert starts()[0]["gpu_memory_utilization"] == memory


async def test_room_for_one_adapter_in_production_is_room_for_both(adapter, other_adapter, starts):
    await answers(identity(adapter), identity(other_adapter), args=["--max-cpu-loras=1"])
    assert (starts()[0]["max_loras"], starts()[0]["max_cpu_loras"]) == (2, 2)


async def test_a_bad_flag_is_reported_in_vllms_words(base, monkeypatch):
    monkeypatch.setenv("GOLDGATE_VLLM_FLAGS", "--fast")
    with problem("EngineFailed", "unrecognized arguments: --fast"):
        await answers(identity(base), args=["--fast"])


async def test_a_crash_is_reported_in_vllms_words(base):
    with problem("EngineFailed", "CUDA out of memory"):
        await answers(identity(base), ask="crash", retries=1)


async def test_a_start_that_takes_too_long_is_given_up(base, monkeypatch):
    monkeypatch.setenv("FAKE_VLLM_LOADING_SECONDS", "100")
    with problem("EngineFailed", "startupSeconds"):
        await answers(identity(base), startup_seconds=0.5)


async def test_cancelling_a_start_stops_the_server(base, monkeypatch, starts):
    monkeypatch.setenv("FAKE_VLLM_LOADING_SECONDS", "100")
    task = asyncio.create_task(answers(identity(base)))
    await asyncio.to_thread(wait_until, starts)
    task.cancel()
    await asyncio.wait([task])
    assert not is_alive(starts()[0]["pids"][0])


def test_the_server_ends_when_its_worker_is_killed(base, starts, monkeypatch):
    monkeypatch.setenv("FAKE_VLLM_LOADING_SECONDS", "100")
    code = (
        "import asyncio; from tests.replay.engines.test_vllm import answers, identity\n"
        f"asyncio.run(answers(identity({str(base)!r})))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        try:
            wait_until(starts)
        finally:
            worker.kill()
    wait_until(lambda: not any(map(is_alive, starts()[0]["pids"])))


@pytest.mark.parametrize(
    "flag",
    [
        "--trust-remote-code",
        "--trust_remote",
        "--host=::",
        "--config",
        "--worker-cls",
        "--middleware=a.b",
        "--model-class-overrides={}",
        "--speculative-config.model=other",
        "--speculative_config={}",
        "-sc={}",
        "-cc.backend=a.b",
        "-dpa",
        "-O.backend=a.b",
        "--structured-outputs-config.reasoning_parser_plugin=/models/a.py",
        "--structured-outputs-config={}",
        "--tokenizer",
        "--",
    ],
)
async def test_flags_that_would_change_what_runs_are_refused_beforehand(flag):
    with problem("InvalidEngineArgs"):
        await check_access(
            EngineSpec(
                type="vllm", args=["--tokenizer-mode=auto", "--reasoning-parser=qwen3", flag]
            ),
            {},
            {},
        )


@pytest.mark.parametrize(("given", "each"), [(0.9, "0.45"), (0.96, "0.48"), (0.4, "0.4")])
def test_productions_memory_figure_leaves_room_for_a_second_server(given, each):
    spec = EngineSpec(type="vllm", args=[f"--gpu-memory-utilization={given}"])
    assert vllm._limits(vllm._Plan("m", Path()), spec, servers=2)[1:] == [each]


async def test_workers_that_share_a_gpu_start_their_servers_in_turn(base, within, monkeypatch):
    within(gpu_share=0.5)
    events, wait_until_ready = [], vllm._wait_until_ready

    async def watched(*arguments):
        events.append("starts")
        await wait_until_ready(*arguments)
        events.append("ready")

    monkeypatch.setattr(vllm, "_wait_until_ready", watched)
    await asyncio.gather(answers(identity(base)), answers(identity(base)))
    assert events == ["starts", "ready"] * 2
