"""Follows a tutorial in one shell, and holds it to the output that it shows."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from goldgate.controller.jobs.child_process import free_ports
from local import CHECKOUT

STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
NEXT_STEP = "=== next step ==="


def blocks(page, language):
    """The code in that language on a page of the manual."""
    text = (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def _outputs(commands, folder, programs, environment):
    """What each block printed. A shell of its own keeps `cd` and the servers between blocks."""
    report = "trap 'echo \"=== exited with $? ===\"' ERR\n"
    script = report + f"echo '{NEXT_STEP}'\n".join(commands) + "wait\n"
    ports = dict(zip(("8000", "8001", "8080"), map(str, free_ports(3)), strict=True))

    def with_free_ports(text):
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda found: ports[found[0]], text)

    script = with_free_ports(script)
    for suite in folder.glob("examples/*/suite.yaml"):
        suite.write_text(with_free_ports(suite.read_text()))
    path = [Path(sys.executable).parent, *programs, os.environ["PATH"]]
    own = {"PATH": os.pathsep.join(map(str, path)), "XDG_CACHE_HOME": str(folder / "cache")}
    log = folder / "terminal.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=os.environ | environment | own,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait(300)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        print(log.read_text())
    return log.read_text().split(NEXT_STEP)


def is_printed(shown, output):
    """`...` stands for any text, and the width of columns does not count."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return any(re.fullmatch(pattern, " ".join(line.split())) for line in output.splitlines())


def follow(steps, folder, *, programs=(), environment=None):
    outputs = _outputs([commands for commands, _ in steps], folder, programs, environment or {})
    for (commands, shown), output in zip(steps, outputs, strict=True):
        failures = re.findall(r"=== exited with (\d+)", output)
        assert failures == re.findall(r"# exits with (\d+)", commands), commands + output
        assert [line for line in shown.splitlines() if not is_printed(line, output)] == [], output
