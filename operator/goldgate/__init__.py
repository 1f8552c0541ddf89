"""Promote a LoRA adapter or model only after it clears the baseline on a golden set."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goldgate.api.reasons import Problem
    from goldgate.gate.decision import Verdict
    from goldgate.library.calls import check, run
    from goldgate.library.checking import CheckResult
    from goldgate.library.scoring import RunResult
    from goldgate.library.transformers.callback import GateCallback as GateCallback
    from goldgate_scorers.errors import InputError

__all__ = ["CheckResult", "InputError", "Problem", "RunResult", "Verdict", "check", "run"]

# Each is imported when it is first used, so that `import goldgate` takes no time.
_HOMES = {
    "CheckResult": "goldgate.library.checking",
    "GateCallback": "goldgate.library.transformers.callback",
    "InputError": "goldgate_scorers.errors",
    "Problem": "goldgate.api.reasons",
    "RunResult": "goldgate.library.scoring",
    "Verdict": "goldgate.gate.decision",
    "check": "goldgate.library.calls",
    "run": "goldgate.library.calls",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'goldgate' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
