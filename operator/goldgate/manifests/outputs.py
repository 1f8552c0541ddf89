"""The one rule for every file that a command writes, and baseline files on disk.

An output replaces only an empty file or an earlier output of its kind, and never an input or
another output. It is written whole or not at all.
"""

import errno
import fcntl
import json
import os
import re
import secrets
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from goldgate.api.baseline_file import BaselineFile
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import files_read, json_documents, read_file
from goldgate_scorers.golden.fields import validate

_START_BYTES = 2**16
_BESIDE_A_DATABASE = re.compile(r"(.+)-(wal|shm|journal|reserve)")
_DESCRIPTOR = re.compile(r"/(?:dev|proc/\d+)/fd/(\d+)")
_MOST_LINKS = 40


@dataclass(frozen=True)
class FileKind:
    name: str
    """As in "it is not a report"."""
    holds_for: Callable[[Path], bool]
    """Whether a file is of this kind. It goes by the content, as an ending proves nothing."""

    @classmethod
    def starting(cls, name: str, *patterns: str) -> "FileKind":
        def holds_for(path: Path) -> bool:
            with path.open("rb") as file:
                start = file.read(_START_BYTES).decode("utf-8-sig", errors="replace")
            return any(re.match(pattern, start) for pattern in patterns)

        return cls(name, holds_for)


_DATABASE = FileKind.starting("a database", "SQLite format 3\0")


class Output(NamedTuple):
    path: Path
    kind: FileKind | None = None
    """None for what people go on to edit, such as cases: an earlier one may hold hours of work."""


def check_outputs(outputs: Sequence[Output], inputs: Iterable[Path] = ()) -> None:
    """Refuse now what could not be written after an hour of trials."""
    taken = {_identity(path): f"would replace {path}, which this command reads" for path in inputs}
    for output in outputs:
        with _explained(path := output.path):
            if _is_stream(path):
                continue
            if cause := taken.get(_identity(path)) or _why_not_replaceable(output):
                raise InputError(f"{path}: {cause}. Name another file")
            taken[_identity(path)] = f"is the same file as {path}, which this command also writes"
            with _draft(path):
                pass


@contextmanager
def sparing_inputs(outputs: Sequence[Output]) -> Iterator[None]:
    """Checks the outputs, and again once the block has read its files and opened its database."""
    check_outputs(outputs)
    inputs: list[Path] = []
    try:
        with files_read(inputs):
            yield
    finally:
        # After a failure too, as a report of that may yet be written.
        check_outputs(outputs, inputs)


def write_whole(files: Sequence[tuple[Output, Iterable[bytes]]]) -> None:
    """No file is replaced until all are on the disk. A link is followed, and a mode is kept."""
    with ExitStack() as stack:
        drafts = []
        for output, parts in files:
            with _explained(output.path):
                if _is_stream(output.path):
                    _write_stream(output.path, parts)
                    continue
                draft = stack.enter_context(_draft(output.path))
                with draft.open("wb") as file:
                    file.writelines(parts)
                    file.flush()
                    os.fsync(file.fileno())
                drafts.append((output, draft))
        # Something else may have been put there since the command began.
        check_outputs([output for output, _ in drafts])
        for output, draft in drafts:
            with _explained(output.path):
                draft.replace(_real(output.path))


def _why_not_replaceable(output: Output) -> str | None:
    real, kind = _real(output.path), output.kind
    # These are often empty, or not there yet.
    beside = _BESIDE_A_DATABASE.fullmatch(str(real))
    if beside and (database := Path(beside[1])).is_file() and _DATABASE.holds_for(database):
        return f"is part of the database {database}"
    if not real.exists() or real.stat().st_size == 0:
        return None
    if kind is None:
        return "nothing was written, as there is already a file, which may hold someone's work"
    return None if kind.holds_for(real) else f"is not {kind.name}, so it is not replaced"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Path) -> object:
    """A value that is the same for every link to a file, and every spelling of its name."""
    try:
        found = path.stat()
    except OSError:
        return _real(path)
    return found.st_dev, found.st_ino


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """An empty file that can take the place of this one. It is gone afterwards."""
    real = _real(path)
    old = real.stat() if real.exists() else None
    if old and not os.access(real, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = real.with_name(f".goldgate-{secrets.token_hex(8)}.tmp")
    draft.touch(0o600 if old else 0o666, exist_ok=False)
    try:
        if old:
            # Not every user may, and not every file system can.
            with suppress(OSError):
                os.chown(draft, old.st_uid, old.st_gid)
            with suppress(OSError):
                draft.chmod(stat.S_IMODE(old.st_mode))
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which has no content to lose."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        # absent/../name leads nowhere, though it can be shortened to a file that is there.
        if _real(path).exists():
            raise
        return False
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    return not stat.S_ISREG(mode) or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path names, such as 1 for /dev/stdout, or None."""
    for _ in range(_MOST_LINKS):
        path = _real(path.parent) / path.name
        found = _DESCRIPTOR.fullmatch(str(path))
        if found and path.parent == _real(Path("/dev/fd")):
            return int(found[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _write_stream(path: Path, parts: Iterable[bytes]) -> None:
    sys.stdout.flush()
    # Opening it anew would empty the file behind it, even after `>>`.
    descriptor = _descriptor(path)
    with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
        stream.writelines(parts)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


# Baseline files on disk.

_NUMBERS = re.compile(r"\[\n([-+.,e\d\s]+)\]")


def read_baseline_file(path: Path) -> BaselineFile:
    documents = list(json_documents(read_file(path), str(path)))
    if len(documents) != 1:
        raise InputError(f"{path}: not a baseline file; `goldgate baseline export` writes one")
    return validate(BaselineFile, documents[0])


def baseline_text(file: BaselineFile) -> str:
    """JSON with a line for each case, so that a change reads well in a pull request."""
    text = json.dumps(file.to_json(), indent=2, ensure_ascii=False)
    return _NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def swap_baseline_file(path: Path, old: BaselineFile | None, new: BaselineFile) -> bool:
    """Replace the file if it is still `old`. Returns whether it was."""
    with _locked(path.resolve().parent):
        is_unchanged = old == (read_baseline_file(path) if path.exists() else None)
        if is_unchanged:
            write_baseline_file(path, new)
        return is_unchanged


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, as the file itself is replaced and may not be there yet."""
    with _explained(folder):
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_baseline_file(path: Path) -> bool:
    try:
        read_baseline_file(path)
    except InputError:
        return False
    return True


BASELINE_FILE = FileKind("a baseline file", _is_baseline_file)


def write_baseline_file(path: Path, file: BaselineFile) -> None:
    write_whole([(Output(path, BASELINE_FILE), [baseline_text(file).encode()])])
