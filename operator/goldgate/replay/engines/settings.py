"""A setting works or is refused. These rules are not the schema's: stored specs must parse."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay import bounds
from goldgate.replay.weights.folders import check_path
from goldgate.targets.commands import Flags
from goldgate_scorers.errors import describe

# Reads `replay.engine.args` as vLLM does, and lets through only flags that are known to be safe.
#
# Others name code to import, a model to load, a file to write or an address to listen on or call.

_ALLOWED = {
    "prompts and parsing": """
        chat-template chat-template-content-format default-chat-template-kwargs response-role
        enable-auto-tool-choice tool-call-parser tool-strict-level reasoning-parser enable-reasoning
        exclude-tools-when-tool-choice-none tokenizer-mode guided-decoding-backend""",
    "the model": """
        dtype seed max-model-len quantization quantization-config allow-deprecated-quantization
        config-format load-format safetensors-load-strategy model-impl runner convert task
        hf-overrides rope-scaling rope-theta generation-config override-generation-config
        max-logprobs logprobs-mode disable-sliding-window language-model-only limit-mm-per-prompt
        skip-mm-profiling mm-processor-cache-gb mm-encoder-tp-mode revision tokenizer-revision""",
    "adapters": """
        enable-lora max-loras max-cpu-loras max-lora-rank lora-dtype lora-target-modules
        fully-sharded-loras enable-lora-embedding-modules enable-tower-connector-lora
        specialize-active-lora enable-mixed-moe-lora-format enable-moe-shared-loras
        lora-extra-vocab-size""",
    "memory": """
        gpu-memory-utilization kv-cache-dtype calculate-kv-scales block-size swap-space
        cpu-offload-gb enable-prefix-caching prefix-caching-hash-algo mamba-cache-dtype
        mamba-ssm-cache-dtype mamba-cache-mode disable-hybrid-kv-cache-manager""",
    "speed": """
        tensor-parallel-size pipeline-parallel-size data-parallel-size enable-expert-parallel
        decode-context-parallel-size disable-custom-all-reduce all2all-backend enforce-eager
        max-num-seqs max-num-batched-tokens enable-chunked-prefill long-prefill-token-threshold
        scheduling-policy async-scheduling stream-interval attention-backend moe-backend
        linear-backend mamba-backend disable-cascade-attn enable-flashinfer-autotune
        cudagraph-capture-sizes max-cudagraph-capture-size max-seq-len-to-capture
        optimization-level performance-mode""",
    "logs": """
        disable-log-stats disable-log-requests disable-uvicorn-access-log uvicorn-log-level
        disable-fastapi-docs enable-prompt-tokens-details enable-force-include-usage
        enable-request-id-headers use-tqdm-on-load""",
}
ALLOWED_FLAGS = frozenset(f"--{name}" for names in _ALLOWED.values() for name in names.split())
_SHORT = re.compile(r"-(q|tp|pp|dp|ep|dcp|O[0-3])")
# Its other keys name code to import.
_KEYS = re.compile(r"--structured-outputs-config\.(backend|reasoning-parser|disable-[a-z-]+)")
_FLAG = re.compile(r"-(?![\d.]+$)")
# Whatever a profile adds: with these, another model would answer, or another party could ask.
_RESERVED = frozenset(
    f"--{name}"
    for name in ("api-key", "config", "host", "lora-modules", "model", "port", "served-model-name")
) | {"--uds"}


def check_args(args: Sequence[str]) -> None:
    added = {f"--{name.lstrip('-')}".replace("_", "-") for name in bounds.current().vllm_flags}
    allowed = ALLOWED_FLAGS | (added - _RESERVED)
    for argument in filter(_FLAG.match, args):
        if _KEYS.fullmatch(argument.partition("=")[0].replace("_", "-")):
            continue
        flag = re.split(r"[=.]", argument)[0].replace("_", "-")
        if not (re.sub(r"^--no-", "--", flag) in allowed or _SHORT.fullmatch(flag)):
            raise Problem(
                Reason.INVALID_ENGINE_ARGS,
                f"Remove {flag[:100]} from replay.engine.args, or write it in full: only flags that"
                " are known to load and run nothing else are passed on. Whoever runs the operator"
                " can add one to a profile's vllmFlags. For a command, set GOLDGATE_VLLM_FLAGS.",
            )


def check_files(args: Sequence[str]) -> None:
    """On a shared worker. What these name becomes the prompt or its settings."""
    if bounds.current().tenant is None:
        return
    for flag in ("--chat-template", "--generation-config"):
        value = value_of(args, flag) or ""
        if not (value and os.path.exists(value)):  # noqa: PTH110 (a template may be no valid path)
            continue
        check_path(path := Path(value))
        if path.is_file() and not re.search(rb"\{[{%]", path.read_bytes()):
            raise Problem(Reason.INVALID_ENGINE_ARGS, f"{flag}: {value} is no Jinja template.")


def value_of(args: Sequence[str], flag: str) -> str | None:
    flags = Flags(args)
    return flags.value(flag) if flags.has(flag) else None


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
        from goldgate.replay.engines.prompts import fault_of

        if value_of(spec.args, "--chat-template") is not None:
            raise _invalid("chatTemplate and --chat-template in args each give one. Keep only one")
        if fault := fault_of(spec.chat_template):
            raise _invalid(f"chatTemplate {fault}. Give the text of a Jinja chat template")
    if spec.dtype != "auto" and value_of(spec.args, "--dtype") not in (None, spec.dtype):
        raise _invalid("dtype and --dtype in args differ. Keep only one")
    if spec.type == "transformers":
        local_body(spec)
    if spec.api == "agent" and (taken := [key for key in _AGENT_KEYS if key in spec.extra_body]):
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
