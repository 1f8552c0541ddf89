"""One run of an agent on one case: the unit that is graded."""

from typing import Any, Literal, Self

from pydantic import Field

from goldgate_scorers.cases import ServerCall
from goldgate_scorers.model import Model

Stop = Literal["answered", "maxSteps", "length", "maxTurns", "refused"]


class ToolCall(Model):
    id: str
    name: str
    """Empty when the call was too malformed to name a tool."""
    arguments: str | None
    """The text as the model wrote it, which may not be JSON. None: it was not recorded."""


class Message(Model):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    """On a tool message, the call that it answers."""
    failed: bool = False
    """On a tool message, whether the tool reported an error."""
    reasoning: str | None = None
    """On an assistant message, reasoning that the server gave apart from the content."""
    simulated: bool | None = None
    """On a user message, that a model wrote it."""
    leaving: bool | None = None
    """On a simulated user's message, that it came with the sign to stop."""


class StateReading(Model):
    """What a tool server answered once the trial was over."""

    call: ServerCall
    result: str
    failed: bool = False


class Trajectory(Model):
    """A step is an index into `messages`."""

    messages: list[Message]
    prompt_length: int = 0
    """How many leading messages the case supplied. They are not the agent's doing."""
    stop: Stop = "answered"
    """refused: the last calls broke a security rule, and were kept from the tool servers."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    first_seconds: float | None = None
    """Until the first token of its first reply, if that was streamed."""
    retries: int = 0
    """Requests that were repeated after a server or transport error. HTTP 429 is not counted."""
    completion_id: str | None = None
    """The id that the server gave its first reply."""
    text_recorded: bool = True
    """False for a trace that was captured without the agent's words."""
    calls_recorded: bool = True
    """False for a trace that may not show every tool call."""
    tools: list[dict[str, Any]] | None = None
    """The names and schemas of the tools that tool servers offered."""
    functions: list[ToolCall] | None = None
    """Traced functions that may be tools or the program's own steps. Only a case can tell."""
    state: list[StateReading] | None = None
    scores: dict[str, float] | None = None
    """Those that the team's own agent reported."""
    redacted: bool | None = None
    """A secret was blanked out after it was graded."""
    path: str | None = None
    """Stands for the tokens that the model drew, where the engine knows their probabilities."""
    probability: float | None = None
    """That of drawing those tokens."""
    search: dict[str, Any] | None = None
    """On a trajectory that was forced and not sampled, what the search of its case showed."""

    def unfinished(self) -> Self:
        """What the model never got to do, and any wait for a server, must not trip a veto."""
        unknown = {"text_recorded": False, "calls_recorded": False, "seconds": None}
        return self.model_copy(update=unknown)

    @property
    def output(self) -> str | None:
        """The agent's last words since the user last spoke, if it ended on words."""
        last = self.messages[-1] if len(self.messages) > self.prompt_length else None
        if last is None or last.role != "assistant" or last.tool_calls:
            return None
        return last.content
