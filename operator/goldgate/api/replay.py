"""Where and how a rollout's cases are replayed."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from goldgate.api.meta import Reference, cel
from goldgate.api.models import ModelRef
from goldgate.api.target import check_template
from goldgate_scorers.model import Model

_URL_RULE = "the endpoint and agent engines need url, and the others take none"
_ARGS_RULE = "args goes with the vllm engine"
_PREVIEW_RULE = "preview goes with the preview engine"

_REQUEST_KEYS = ("model", "messages", "tools", "tool_choice", "functions", "function_call")
# These may be null, for a server that refuses them.
_SAMPLING_KEYS = ("temperature", "top_p", "max_tokens", "seed")


def check_extra_body(body: dict[str, Any]) -> dict[str, Any]:
    for key, value in body.items():
        if key in _REQUEST_KEYS or (key in _SAMPLING_KEYS and value is not None):
            raise ValueError(f"{key} is the suite's to set: remove it from extraBody")
    return body


class Preview(Model):
    """How to call a copy of the workload's pod, where that cannot be seen from the pod."""

    api: Literal["endpoint", "agent"] = "endpoint"
    """The engine whose requests it takes."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Defaults to the container's port, that of its readiness probe, its --port, or 8000."""
    path: str | None = Field(default=None, max_length=1024, pattern=r"^/\S*$")
    """Defaults to /v1, and to / for an agent."""
    model: str | None = Field(default=None, min_length=1, max_length=512)
    """The name to ask for: a template, as in target.set. Defaults to verify.model, the name of the
    gated adapter, or the one model that the server lists."""

    @field_validator("model")
    @classmethod
    def _is_a_template(cls, value: str | None) -> str | None:
        return value and check_template(value)


class EngineSpec(Model):
    """What produces the model's answers."""

    model_config = cel(
        ("(self.type in ['endpoint', 'agent']) == has(self.url)", _URL_RULE),
        ("self.type == 'vllm' || !has(self.args) || size(self.args) == 0", _ARGS_RULE),
        ("self.type == 'preview' || !has(self.preview)", _PREVIEW_RULE),
    )

    type: Literal["transformers", "vllm", "endpoint", "agent", "preview"] = "transformers"
    """transformers and vllm load weights on the Ray workers; endpoint calls an OpenAI-compatible
    server; agent calls your own agent, which answers with a trajectory; preview calls copies of the
    workload's own pod, with the change and without."""
    url: str | None = Field(default=None, max_length=2048, pattern=r"^https?://[^@/\s]+(/\S*)?$")
    """The server, such as http://host/v1, with no password: keys come from secretRefs."""
    concurrency: int = Field(default=32, ge=1, le=4096)
    """Trials in flight on each worker."""
    timeout_seconds: float = Field(default=300, gt=0, le=86_400)
    """How long a server may take over one request."""
    retries: int = Field(default=3, ge=0, le=20)
    """How often a request is repeated after a transport error or HTTP 5xx. Unless this is 0, HTTP
    429 is waited out."""
    extra_body: dict[str, Any] = {}
    """More keys for each request, such as chat_template_kwargs. The transformers engine refuses
    those that it cannot apply."""
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    """The precision of loaded weights. auto is bfloat16 where the hardware has it."""
    chat_template: str | None = Field(default=None, min_length=1, max_length=262_144)
    """A Jinja chat template in place of the model's own, for the transformers and vllm engines.
    Give the one that production serves with."""
    args: list[Annotated[str, Field(max_length=4096)]] = Field(default=[], max_length=128)
    """More flags for `vllm serve`. Give production's, above all its --tool-call-parser."""
    startup_seconds: float = Field(default=900, gt=0, le=86_400)
    """How long vLLM may take to load, or a copy of a pod to start."""
    preview: Preview | None = Field(default=None, exclude_if=lambda preview: preview is None)

    @model_validator(mode="after")
    def _fields_fit_type(self) -> Self:
        if (self.type in ("endpoint", "agent")) != (self.url is not None):
            raise ValueError(_URL_RULE)
        if self.args and self.type != "vllm":
            raise ValueError(_ARGS_RULE)
        if self.preview and not self.is_preview:
            raise ValueError(_PREVIEW_RULE)
        return self

    _leaves_the_suite_alone = field_validator("extra_body")(check_extra_body)

    @property
    def loads_weights(self) -> bool:
        return self.type in ("transformers", "vllm")

    @property
    def is_preview(self) -> bool:
        return self.type == "preview"

    @property
    def api(self) -> str:
        """The engine that makes its requests."""
        return (self.preview or Preview()).api if self.is_preview else self.type

    def at(self, url: str | None) -> "EngineSpec":
        """The engine that makes the same requests of the server at this URL."""
        return self.model_copy(update={"type": self.api, "url": url, "preview": None})

    def can_replay(self, model: ModelRef) -> bool:
        return self.is_preview or (not model.values and bool(model.uri) == self.loads_weights)


class Replay(Model):
    """The Ray job that replays the cases."""

    engine: EngineSpec = EngineSpec()
    profile: str = Field(default="default", min_length=1, max_length=63)
    """Which of the operator's Ray profiles runs the job."""
    workers: int = Field(default=1, ge=1, le=256)
    """Ray actors, each with an engine of its own."""
    gpus_per_worker: float = Field(default=0, ge=0, le=64)
    """GPUs that Ray reserves for each worker."""
    secret_refs: list[Reference] = Field(default=[], max_length=16)
    """Secrets whose keys, such as HF_TOKEN or OPENAI_API_KEY, are the job's credentials."""


def settings_fingerprint(spec: EngineSpec) -> dict[str, Any]:
    """The settings that can change an answer."""
    pace = {"concurrency", "timeout_seconds", "retries", "startup_seconds"}
    return {"type": spec.type, **spec.model_dump(mode="json", exclude=pace, exclude_defaults=True)}
