"""The file system under a SQLite database, and a reserve of room on it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 32 * 2**20


class Volume:
    """Even a deletion is written to SQLite's log first. The reserve is given up to make room."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._reserve = file.with_name(f"{file.name}-reserve")

    @property
    def size(self) -> int:
        return shutil.disk_usage(self.file.parent).total

    @property
    def free(self) -> int:
        return shutil.disk_usage(self.file.parent).free

    @property
    def has_reserve(self) -> bool:
        return self._reserve.exists()

    def keep_reserve(self) -> None:
        if self.has_reserve or self.free < 2 * RESERVE_BYTES:
            return
        with self._reserve.open("wb") as file:
            # Zeros would take no room on a file system that compresses.
            block = os.urandom(2**20)
            file.writelines(block for _ in range(RESERVE_BYTES // len(block)))

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()
