"""Golden cases, agent trajectories and their graders. Needs neither Kubernetes nor Ray."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goldgate_scorers.cases import (
        Case,
        Expected,
        ExpectedCall,
        GraderSpec,
        Stability,
        ToolResult,
        with_twins,
    )
    from goldgate_scorers.chat import prompt_of, read_messages, write_messages
    from goldgate_scorers.errors import GraderError, InputError
    from goldgate_scorers.graders.base import Grader, Judgement
    from goldgate_scorers.grades import Failure, Grade, Level, TrialGrade
    from goldgate_scorers.judge_client import JudgeClient
    from goldgate_scorers.scorer import Scorer, case_failure
    from goldgate_scorers.traces.files import read_recordings
    from goldgate_scorers.traces.recording import Recording
    from goldgate_scorers.trajectory import Message, ToolCall, Trajectory
    from goldgate_scorers.trial import Trial

__all__ = [
    "Case", "Expected", "ExpectedCall", "Failure", "Grade", "Grader", "GraderError", "GraderSpec",
    "InputError", "JudgeClient", "Judgement", "Level", "Message", "Recording", "Scorer",
    "Stability", "ToolCall", "ToolResult", "Trajectory", "Trial", "TrialGrade", "case_failure",
    "prompt_of", "read_messages", "read_recordings", "with_twins", "write_messages",
]  # fmt: skip

# Searched in order and only on first use, so that importing one module does not import them all.
_MODULES = (
    "errors", "cases", "trajectory", "grades", "chat", "trial", "graders.base",
    "scorer", "traces.files", "judge_client",
)  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
