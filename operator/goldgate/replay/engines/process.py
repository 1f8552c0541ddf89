"""A server process that cannot outlive the one that started it."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO

_GRACE_SECONDS = 10
# Ray kills an actor and its children with SIGKILL, so no `finally` runs and grandchildren keep the
# GPU. This leaves an orphan in the server's process group, which ends that group when our end of
# its stdin closes.
_WITH_WATCHDOG = f"""
exec 3<&0
( (trap '' TERM; read -r _ <&3; kill -TERM 0; sleep {_GRACE_SECONDS}; kill -KILL 0) & )
exec "$@" </dev/null 3<&-
"""


@dataclass
class Process:
    _popen: subprocess.Popen[bytes]
    _log: IO[bytes]

    @property
    def is_running(self) -> bool:
        return self._popen.poll() is None

    def last_words(self) -> str:
        """The last errors in its output. Python's last line often only points at earlier ones."""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 65_536, max(0, size - 65_536))
        lines = [line.strip() for line in tail.decode(errors="replace").splitlines()]
        errors = [line for line in lines if "Error: " in line or "error: " in line]
        return " | ".join(line[-300:] for line in (errors or lines)[-3:])


@asynccontextmanager
async def running(command: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Process]:
    with tempfile.TemporaryFile() as log, _start(command, env, log) as popen:
        process = Process(popen, log)
        try:
            yield process
        finally:
            try:
                _signal_group(popen, signal.SIGTERM)
                for _ in range(_GRACE_SECONDS * 20):
                    if process.is_running:
                        await asyncio.sleep(0.05)
            finally:
                _signal_group(popen, signal.SIGKILL)


def _start(
    command: Sequence[str], env: Mapping[str, str], log: IO[bytes]
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WITH_WATCHDOG, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=env,
        start_new_session=True,
    )


def _signal_group(popen: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(popen.pid, number)
