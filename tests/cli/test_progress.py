"""What `run` and `check` say while they are at work."""

import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from goldgate.api.models import Side
from goldgate.api.rollout import Progress
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.gate.gate import Gate
from goldgate.library.progress import shown_progress
from tests.gate.driving import ALL_CHECKS, by_side, question, suite, trial
from tests.support.endpoint import FakeEndpoint
from tests.support.operator import support_cases, support_model, support_suite
from tests.support.runs import a_run


def test_an_hour_in_a_log_takes_few_lines_with_the_means_and_what_is_left(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with shown_progress() as onlooker:
        onlooker.waiting_for("starting vLLM")
        onlooker.began(a_run("r"))
        onlooker.waiting_for(None)
        for now in range(1, 3601):
            scored = ScoredTrial(TrialKey(Side.CANDIDATE, str(now), 1), float(now % 5 > 0))
            onlooker.advanced([scored], Progress(trials=now), 3600)
    first, *lines = capsys.readouterr().err.splitlines()
    assert (first, len(lines) < 20) == ("starting vLLM", True)
    assert lines[5] == "315 of about 3,600 trials, about 55 min left; mean so far: candidate 0.800"


@pytest.mark.parametrize("guards", [frozenset(), frozenset({"scope"})])
def test_the_guess_at_a_gates_trials_is_near_once_two_rounds_are_in(guards):
    gate = Gate(question(suite(15, guards=lambda _: guards), checks=ALL_CHECKS))
    guesses, total = [], 0
    while (round_ := gate.plan_round()) is not None:
        for key in gate.add_round(round_):
            gate.add(trial(key, by_side()))
            total += 1
        guesses.append(gate.trials_expected())
    assert len(guesses) > 5
    assert all(total / 2 <= guess <= 2 * total for guess in guesses[1:]), (total, guesses)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_stdout_only_the_result(tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps(support_suite([{"inline": support_cases(4)}])))
    screen, terminal = pty.openpty()
    with FakeEndpoint({"good": support_model()}, delay=0.1) as endpoint:
        options = [
            "--endpoint",
            endpoint.url,
            "--model",
            "good",
            "--concurrency",
            "2",
            "-o",
            "json",
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", "goldgate", "run", "--suite", "suite.json", *options],
            cwd=tmp_path,
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path), "TERM": "xterm", "LANG": "C.UTF-8"},
            stdout=subprocess.PIPE,
            stderr=terminal,
        )
        os.close(terminal)
        drawn = b""
        with suppress(OSError), os.fdopen(screen, "rb") as reader:
            while more := reader.read1():
                drawn += more
        assert json.loads(process.communicate()[0])["models"][0]["mean"] == 1
    assert all(part in drawn.decode() for part in ("━", "of 12 trials", "good 1.000"))
