"""What is said along the way. It loads little, as every command has it."""

import sys

from goldgate.report.words import plain


def progress(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)
