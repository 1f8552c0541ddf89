"""The Verifier's patience, with a stand-in for its Worker."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Verify
from goldgate.controller import verify
from goldgate.controller.loop.work_queue import Key
from goldgate.kube.client import ROLLOUT


@pytest.mark.parametrize("fault", [None, Problem(Reason.TOOL_SERVER_UNREACHABLE, "shop is down")])
async def test_time_runs_out_only_while_the_suites_servers_are_up(monkeypatch, fault):
    lost = SimpleNamespace(trial=SimpleNamespace(lost="no answer"))
    worker = Mock(run=AsyncMock(return_value=lost), stage_fault=AsyncMock(return_value=fault))
    monkeypatch.setattr(verify, "_RETRY_SECONDS", 0.05)
    store = SimpleNamespace(evidence=Mock(withholder=lambda _: str))
    verifier = verify.Verifier(None, store, None, Mock())
    verifier._check = lambda *_: verify._best_tries(worker, {"one": 3})
    run = Mock(owner=SimpleNamespace(namespace="team", rollout="support"))
    key = Key(ROLLOUT, "team", "support")

    verifier.start("check", run, Verify(service="support", timeout_seconds=1))
    while worker.run.await_count < 30 and not verifier.state(key, "check").finished:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    state = verifier.state(key, "check")
    verifier.state(key, None)
    if fault:
        assert (state.finished, state.held_up) == (False, "shop is down")
    else:
        assert state.failure.reason is Reason.VERIFY_FAILED
