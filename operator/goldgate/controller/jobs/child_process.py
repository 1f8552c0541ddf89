"""A process tree that cannot outlive the process that started it, even after `kill -9`.

The command runs under a supervisor, this module, whose standard input is a pipe from the owner.
The kernel closes the pipe however the owner ends, and the supervisor then kills every descendant.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
PR_SET_CHILD_SUBREAPER = 36


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nothing listens on."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


class ChildProcess:
    """Runs `command` with its output in `log`, and removes the `scratch` folder when it ends.

    With `grace`, the command first gets SIGTERM and that many seconds to end by itself.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        scratch: Path | None = None,
        grace: float = 0,
    ) -> None:
        with log.open("ab") as output:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", __file__, scratch or "", str(grace), *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                # Ctrl-C reaches only the owner, which can then stop things in order.
                start_new_session=True,
            )
        # Held open so that the end of the log can be read once the scratch folder is gone.
        self._reader = log.open(errors="replace")
        self._log_tail = ""
        self._killing = threading.Lock()

    @property
    def pid(self) -> int:
        """The supervisor, of which everything else is a descendant."""
        return self._supervisor.pid

    @property
    def alive(self) -> bool:
        return self._supervisor.poll() is None

    def kill(self) -> str:
        """End the whole tree, and return the end of its log."""
        assert self._supervisor.stdin
        with self._killing:
            if not self._reader.closed:
                self._supervisor.stdin.close()
                self._supervisor.wait()
                with self._reader:
                    self._log_tail = self._reader.read()[-4000:]
        return self._log_tail


def _supervise(scratch: str, grace: str, *command: str) -> None:
    if sys.platform == "linux":
        # Ray's drivers detach themselves. As orphans they come to us rather than to init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
        while child.pid not in _reap() and not select.select([sys.stdin], [], [], 0.5)[0]:
            pass
        if float(grace):
            child.terminate()
            psutil.wait_procs(psutil.Process().children(recursive=True), timeout=float(grace))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(descendants, timeout=0.2)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


def _reap() -> list[int]:
    ended = []
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


if __name__ == "__main__":
    _supervise(*sys.argv[1:])
