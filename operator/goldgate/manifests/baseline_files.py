"""Baseline files on disk."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldgate.api.baseline_file import BaselineFile
from goldgate.manifests.outputs import FileKind, Output, write_whole
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import json_documents, read_file
from goldgate_scorers.golden.validation import validate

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
    """False, with nothing written, if the file is no longer `old`."""
    with _locked(path.resolve().parent):
        is_unchanged = old == (read_baseline_file(path) if path.exists() else None)
        if is_unchanged:
            write_baseline_file(path, new)
        return is_unchanged


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder, as the file itself is replaced and may not be there yet."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}") from None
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
