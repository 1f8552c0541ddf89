"""`goldgate operator -o json`. tests/cluster/operator/test_monitoring.py reads a real one's log."""

import asyncio
import json
import os
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.kube.client import ROLLOUT
from goldgate.replay.dispatch import until_one_ends

NOISY = r"""
import logging, sys, threading, warnings
from goldgate.cli.commands.operator import configure_logging

configure_logging(as_json=True)
logging.getLogger("goldgate.test").info("two\nlines \ud800 مرحبا", extra={"rollout": "support"})
try:
    1 / 0
except ZeroDivisionError:
    logging.getLogger("a.library").exception("it failed")
warnings.warn("it is deprecated")
print("it printed 100%s", file=sys.stderr)
thread = threading.Thread(target=lambda: {}["in a thread"])
thread.start()
thread.join()
raise ExceptionGroup("it crashed", [ValueError("for this reason")])
"""


def log_of(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    assert result.stdout == ""
    return result.returncode, [json.loads(line) for line in result.stderr.splitlines()]


def test_whatever_is_written_is_one_json_object_a_line():
    _, lines = log_of("-c", NOISY)
    ours, failure, warning, printed, _, in_thread, crash = lines
    assert datetime.fromisoformat(ours.pop("time")).utcoffset() == timedelta(0)
    assert ours == {
        "level": "INFO",
        "logger": "goldgate.test",
        "message": "two\nlines \ud800 مرحبا",
        "rollout": "support",
    }
    assert failure["traceback"].endswith("ZeroDivisionError: division by zero")
    assert warning["level"] == "WARNING"
    assert "it is deprecated" in warning["message"]
    assert printed["message"] == "it printed 100%s"
    assert in_thread["message"].startswith("Traceback")
    assert in_thread["message"].endswith("KeyError: 'in a thread'")
    assert "for this reason" in crash["message"]


def test_the_error_that_ends_the_operator_is_json_too():
    code, [line] = log_of("-m", "goldgate", "operator", "-o", "json", "--database-url", "nonsense")
    assert (code, line["level"]) == (2, "ERROR")
    assert "not a database URL" in line["message"]


@pytest.mark.asyncio
async def test_a_failed_look_is_logged_with_its_rollout_and_run(caplog):
    queue, failed = WorkQueue(), asyncio.Event()

    async def reconcile(key):
        queue.concerns(key, "run-1")
        raise RuntimeError

    queue.add(Key(ROLLOUT, "team", "support"))
    await until_one_ends(queue.run(reconcile, lambda _: failed.set()), failed.wait())
    [record] = caplog.records
    assert (record.namespace, record.rollout, record.run) == ("team", "support", "run-1")
