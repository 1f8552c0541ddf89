"""A setting works or is refused. These rules are not the schema's: stored specs must parse."""

import platform
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.engines.flags import check_args, value_of
from goldgate_scorers.errors import describe

# Settings of pace change no answer, so one that an engine has no use for does no harm.
_OF_A_SERVER = ("chat_template", "dtype")
_AGENT_KEYS = ("case", "toolResults", "maxSteps", "sampling", "seed")
# apply_chat_template would take these for its own arguments.
_NOT_VARIABLES = (
    "add_generation_prompt",
    "chat_template",
    "continue_final_message",
    "conversation",
    "max_length",
    "messages",
    "padding",
    "return_assistant_tokens_mask",
    "return_dict",
    "return_tensors",
    "tokenize",
    "tokenizer_kwargs",
    "tools",
    "truncation",
)
CPU = f"cpu {platform.machine()}"
"""The device in the runtime of an engine that has no GPU."""


class LocalBody(BaseModel):
    """The keys of extraBody that the transformers engine has, with vLLM's names and meanings."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    chat_template_kwargs: dict[str, Any] | None = None
    top_k: int | None = Field(default=None, ge=-1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: float | None = Field(default=None, gt=0)
    stop_token_ids: list[Annotated[int, Field(ge=0)]] | None = None


def check_settings(spec: EngineSpec) -> None:
    """Raise a Problem for what the engine would ignore or choke on. It needs only the spec."""
    check_args(spec.args)
    for name in () if spec.loads_weights else _OF_A_SERVER:
        field = EngineSpec.model_fields[name]
        if getattr(spec, name) != field.default:
            raise _invalid(
                f"The {spec.type} engine has no use for {field.alias}. Remove it, and set it on"
                " the server"
            )
    if spec.chat_template is not None:
        from goldgate.replay.engines.templates import fault_of

        if value_of(spec.args, "--chat-template") is not None:
            raise _invalid("chatTemplate and --chat-template in args each give one. Keep only one")
        if fault := fault_of(spec.chat_template):
            raise _invalid(f"chatTemplate {fault}. Give the text of a Jinja chat template")
    if spec.dtype != "auto" and value_of(spec.args, "--dtype") not in (None, spec.dtype):
        raise _invalid("dtype and --dtype in args differ. Keep only one")
    if spec.type == "transformers":
        local_body(spec)
    if spec.type == "agent" and (taken := [key for key in _AGENT_KEYS if key in spec.extra_body]):
        raise _invalid(f"The agent engine sends its own {taken[0]}. Remove it from extraBody")


def local_body(spec: EngineSpec) -> LocalBody:
    if unknown := [key for key in spec.extra_body if key not in LocalBody.model_fields]:
        raise _invalid(
            f"The transformers engine cannot apply {unknown[0][:100]} in extraBody, only "
            f"{', '.join(LocalBody.model_fields)}. Remove it, or use the vllm engine"
        )
    try:
        body = LocalBody.model_validate(spec.extra_body)
    except ValidationError as error:
        raise _invalid(f"Correct extraBody: {describe(error)[:400]}") from error
    if taken := [key for key in body.chat_template_kwargs or () if key in _NOT_VARIABLES]:
        raise _invalid(f"{taken[0]} is no variable of a template. Remove it from extraBody")
    return body


def _invalid(message: str) -> Problem:
    return Problem(Reason.INVALID_ENGINE_ARGS, f"replay.engine: {message}.")
