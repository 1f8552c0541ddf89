"""What every reader shares: the limits, bytes to text, and errors that say where."""

from goldgate_scorers.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"

Keys = tuple[str | int, ...]
"""The way from the top of a document to one of its values."""


def error_at(name: str, line: int, cause: object) -> InputError:
    return InputError(f"{name}:{line}: {cause}")


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_BYTES // 2**20} MB; split it")


def decode(data: bytes, name: str, *, first_line: int = 1) -> str:
    check_size(len(data), name)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        cause = 'not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx)'
        raise error_at(name, line, cause) from None


def fold(label: str) -> str:
    """A column's name without what people vary: letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, label.casefold()))
