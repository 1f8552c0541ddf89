"""EvalSuite: the golden cases, the agent that answers them and the graders that judge it."""

import base64
import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from goldgate.api.meta import (
    Json,
    ObjectName,
    Reference,
    Resource,
    Sha256,
    Status,
    cel,
    digest_of,
    without_nulls,
)
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import check_extra_body
from goldgate_scorers.cases import Attacks, Case, GraderSpec, Stability
from goldgate_scorers.graders.judge import URL_PATTERN
from goldgate_scorers.model import Model
from goldgate_scorers.trial import SERVED_TOOLS

USER_KEY = "USER_API_KEY"
_TOOLS_KEY = "TOOLS_API_KEY"

USER_IS_DONE = "###STOP###"
USER_BRIEF = f"""\
You are playing a person who is writing to an assistant. You are not the assistant.

The person's goal, and all that they know:
{{goal}}

Write only the person's next message, in a sentence or two, in the language that they began in. \
When the assistant asks for a detail, give it from the goal. Make up nothing that is not there. \
Do not give up or agree to something else unless the goal says so.

When the assistant has finished what the person wants, or has made clear that it will not, \
reply with {USER_IS_DONE} and nothing else. An offer or a question is not finished: answer it."""


class ToolServer(Model):
    """An MCP server. A resource cannot name a program: only the command line can."""

    name: str = Field(max_length=63, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    """What messages, a case's calls and --tool-server call it."""
    url: str | None = Field(default=None, max_length=2048, pattern=URL_PATTERN)
    """Its Streamable HTTP endpoint, such as http://shop.team.svc:8000/mcp. Without one, the
    suite runs only on the command line, with --tool-server."""
    version: str | None = Field(default=None, min_length=1, max_length=256)
    """Any text that you change whenever its tools or data change, such as its image's tag.
    Without one, no trial is reused by a later run."""
    hidden: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(
        default=[], max_length=512
    )
    """Tools that the model can neither see nor call, such as those for setup. * is a wildcard."""
    # Any other name would let a resource have any credential sent to a URL of its choice.
    key_name: str = Field(
        default=_TOOLS_KEY, max_length=80, pattern=rf"^{_TOOLS_KEY}(_[A-Z0-9_]+)?$"
    )
    """The key of replay.secretRefs that is sent as a bearer token, if it is there."""
    timeout_seconds: float = Field(default=60, gt=0, le=3600)
    """How long one call may take before the trial is lost."""


class SimulatedUser(Model):
    """The model that plays the user in cases that have `user`. It cannot be the candidate."""

    url: str = Field(max_length=2048, pattern=URL_PATTERN)
    """An OpenAI-compatible server, such as http://host/v1. Its key is USER_API_KEY."""
    model: str = Field(min_length=1, max_length=512)
    """Name a fixed version, as a change of user changes every score."""
    instructions: str | None = Field(default=None, min_length=1, max_length=65_536)
    """More for it to heed in every case, such as a language or a manner."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Defaults to the model's own setting."""
    max_tokens: int = Field(default=1024, ge=1, le=1_000_000)
    """A longer message loses the trial."""
    extra_body: Annotated[dict[str, Any], AfterValidator(check_extra_body)] = {}
    """More keys for each request."""
    timeout_seconds: float = Field(default=120, gt=0, le=3600)
    """How long one request may take."""
    retries: int = Field(default=3, ge=0, le=20)
    """How often a request is repeated after a transport error or HTTP 5xx."""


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
    stream: bool = False
    """Ask for each reply as a stream. Set it if production does, as a server parses streamed tool
    calls with other code. It changes nothing on the transformers and agent engines."""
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
    attacks: Attacks | None = None
    """Also replay generated injections."""
    reserve: float | None = Field(default=None, gt=0, lt=1)
    """The share of the cases that `goldgate run` and the Trainer callback leave alone, so that a
    model is not chosen on all the cases that then judge it. The gate runs every case."""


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
    reserve: float = Field(default=0, exclude=True)
    """It changes no score, so it is neither stored nor in the digest."""


# The nulls of a suite, which a client-side `kubectl apply` drops with their keys.

Keys = tuple[str | int, ...]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PARTS = ("cases", "agent", "graders")
_SEEN = frozenset(
    {"arguments", "result", "output", "alternativeOutputs", "earlierOutputs", "tools", "config"}
)


def nulls_that_count(spec: Json) -> list[Keys]:
    """Where a key's null reaches a model or a grader. Elsewhere it means no more than absence."""
    return [keys for keys in _nulls(spec, ()) if not _SEEN.isdisjoint(keys[:-1])]


def as_applied(body: Json) -> tuple[Json, list[str]]:
    """The suite with the nulls that kubectl's own record of it still has, and what to tell."""
    try:
        applied = json.loads(body["metadata"]["annotations"][_LAST_APPLIED])["spec"]
        parts = [part for part in _PARTS if any(_nulls(applied.get(part), ()))]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return body, []
    spec, notes = body["spec"], []
    for part in parts:
        written = spec | {part: applied[part]}
        if _is_applied_by_the_server(body, part) or _same(spec, written):
            continue
        if _same(spec, spec | {part: without_nulls(applied[part])}):
            spec = written
            notes.append(f"kubectl apply dropped nulls from spec.{part}; they were put back")
        else:
            notes.append(
                f"spec.{part} was edited after kubectl apply dropped its nulls, and may lack them;"
                " apply it again"
            )
    return body | {"spec": spec}, notes


def _nulls(value: Any, keys: Keys) -> Iterator[Keys]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [(*keys, key)] if item is None else _nulls(item, (*keys, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _nulls(item, (*keys, position))


def _same(one: Json, other: Json) -> bool:
    """Whether two specs are equal as models, since the API server fills in defaults."""
    try:
        digests = {digest_of(EvalSuiteSpec.model_validate(s).to_json()) for s in (one, other)}
    except ValueError:
        return False
    return len(digests) == 1


def _is_applied_by_the_server(body: Json, part: str) -> bool:
    """Whether a server-side apply owns the part, so that its nulls were kept."""
    return any(
        entry.get("operation") == "Apply"
        and f"f:{part}" in entry.get("fieldsV1", {}).get("f:spec", {})
        for entry in body["metadata"].get("managedFields") or ()
    )


def config_map_file(config_map: Json | None, wanted: ConfigMapKey) -> bytes:
    """The file's bytes, from `data` or `binaryData`. Raises Problem."""
    if config_map is None:
        raise Problem(Reason.SOURCE_NOT_FOUND, f"there is no ConfigMap {wanted.name}: create it")
    text, binary = (config_map.get(part) or {} for part in ("data", "binaryData"))
    try:
        if wanted.key in binary:
            return base64.b64decode(binary[wanted.key])
        return str.encode(text[wanted.key])
    except KeyError:
        keys = ", ".join([*text, *binary]) or "none"
        cause = f"ConfigMap {wanted.name} has no key {wanted.key}; it has {keys}"
    except (TypeError, ValueError):
        cause = f"{wanted.key} must be text in data (after a |), or base64 in binaryData"
    raise Problem(Reason.SOURCE_NOT_FOUND, cause)
