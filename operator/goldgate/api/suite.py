"""EvalSuite: the golden cases, the agent that answers them and the graders that judge it."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from goldgate.api.live import SimulatedUser, ToolServer
from goldgate.api.meta import ObjectName, Reference, Resource, Sha256, Status, cel
from goldgate_scorers.cases import Case, GraderSpec
from goldgate_scorers.model import Model
from goldgate_scorers.stability import Stability
from goldgate_scorers.trial import SERVED_TOOLS


class ConfigMapKey(Model):
    """A file in a ConfigMap of the same namespace."""

    name: ObjectName
    """The ConfigMap."""
    key: str = Field(min_length=1, max_length=253)
    """The file. Its ending gives the format."""


class CaseSource(Model):
    """One place that cases come from."""

    model_config = cel(
        (
            "[has(self.inline), has(self.configMap), has(self.uri)].filter(x, x).size() == 1",
            "give exactly one of inline, configMap and uri",
        ),
        ("!has(self.secretRef) || has(self.uri)", "secretRef goes with uri"),
        (
            "!has(self.inline) || !(has(self.sha256) || has(self.sheet)"
            " || has(self.fields) && self.fields.size() > 0)",
            "sha256, sheet and fields go with a file, not with inline",
        ),
    )

    inline: list[Case] | None = Field(default=None, max_length=1000)
    """Cases written here."""
    config_map: ConfigMapKey | None = None
    """A file in a ConfigMap."""
    uri: str | None = Field(default=None, min_length=1, max_length=2048)
    """A file at https://, s3://, gs:// or hf://. On the command line, also a relative path."""
    sha256: Sha256 | None = None
    """Refuse the file unless it has this SHA-256."""
    secret_ref: Reference | None = None
    """Credentials for uri."""
    sheet: str | None = Field(default=None, max_length=64)
    """The sheet of a workbook."""
    fields: dict[str, str] = {}
    """Where the file keeps each field of a case, such as input: question."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.inline, self.config_map, self.uri)) != 1:
            raise ValueError("give exactly one of inline, configMap and uri")
        if self.secret_ref and self.uri is None:
            raise ValueError("secretRef goes with uri")
        if self.inline is not None and (self.sha256 or self.sheet or self.fields):
            raise ValueError("sha256, sheet and fields go with a file, not with inline")
        return self


class Sampling(Model):
    """How the model is sampled. Use production's values."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    """0 is greedy. Defaults to the model's own setting."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """Nucleus sampling. Defaults to the model's own setting."""
    max_tokens: int = Field(default=1024, ge=1, le=1_000_000)
    """The longest reply, per step."""


class Agent(Model):
    """The agent that the model is replayed as."""

    system: str | None = Field(default=None, max_length=262_144)
    """The system prompt."""
    tools: list[dict[str, Any]] = Field(default=[], max_length=512)
    """OpenAI function schemas. A case may bring its own."""
    max_steps: int = Field(default=8, ge=1, le=200)
    """Model calls per user turn before the trial is cut off."""
    sampling: Sampling = Sampling()
    tool_servers: list[ToolServer] = Field(default=[], max_length=16)
    """MCP servers whose tools are offered to the model and called for real. They must be
    sandboxes."""
    user: SimulatedUser | None = None

    @model_validator(mode="after")
    def _names_each_server_once(self) -> Self:
        if len({server.name for server in self.tool_servers}) < len(self.tool_servers):
            raise ValueError("give each of toolServers a name of its own")
        return self

    @property
    def graded_tools(self) -> list[dict[str, Any]]:
        """The tools as a Scorer takes them."""
        return [*self.tools, SERVED_TOOLS] if self.tool_servers else self.tools

    @property
    def urls(self) -> list[str]:
        """The servers that a trial calls, besides the model's."""
        return [each.url for each in (*self.tool_servers, self.user) if each and each.url]

    @property
    def is_repeatable(self) -> bool:
        """Whether the suite vouches that its tools will answer tomorrow as they did today."""
        return all(server.version for server in self.tool_servers)


class EvalSuiteSpec(Model):
    """The golden set and how to grade it."""

    cases: list[CaseSource] = Field(min_length=1, max_length=32)
    """Sources of cases, concatenated."""
    agent: Agent = Agent()
    trials: int = Field(default=3, ge=1, le=100)
    """Trials that a case gets before a Pass, unless the policy's `earlyPass` spares it some. A
    threshold is about their median."""
    graders: list[GraderSpec] = Field(default=[], max_length=64)
    """Graders for every case that they apply to."""
    ignore: list[Literal["output", "toolCalls"]] = Field(default=[], max_length=2)
    """The expectations that cases may state although no grader checks them."""
    stability: Stability | None = None
    """Also replay perturbed twins of the cases."""


class EvalSuiteStatus(Status):
    """What the operator last saw."""

    cases: int | None = None
    """How many cases the sources hold."""
    digest: str | None = Field(default=None, max_length=64)
    """Identifies the cases, agent and graders. A change starts a new run."""


class EvalSuite(Resource):
    """A golden set, the agent that answers it and the graders that judge the answers."""

    kind: Literal["EvalSuite"] = "EvalSuite"
    spec: EvalSuiteSpec
    status: EvalSuiteStatus = EvalSuiteStatus()


class LoadedSuite(Model):
    """A suite with its sources read: everything that decides what a trial scores."""

    cases: Sequence[Case]
    agent: Agent = Agent()
    trials: int = 3
    graders: list[GraderSpec] = []
