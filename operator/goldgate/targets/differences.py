"""The settings in which a server would answer otherwise than the replay."""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from goldgate.api.models import ModelIdentity
from goldgate.api.policy import Difference
from goldgate.api.replay import EngineSpec
from goldgate.api.uris import base_uri, hub_place_in, is_commit, names_commit
from goldgate.targets.flags import UNREAD, Flags
from goldgate.targets.lora import EMBEDDINGS_FLAG, TARGETS_FLAG, lora_faults
from goldgate.targets.servers import Server, Weights

TEMPLATE_FLAG = "--chat-template"
KWARGS_FLAG = "--default-chat-template-kwargs"
LORA_SWITCHES = (
    "--enable-tower-connector-lora",
    "--enable-mixed-moe-lora-format",
    "--enable-moe-shared-loras",
)

_SAME_AS = {
    "qwen3_json": "hermes",
    "qwen3_xml": "qwen3_coder",
    "llama4_json": "llama3_json",
    "glm45": "glm47",
    "fp8_e4m3": "fp8",
}
# vLLM's parsers for the forms of call, and of thinking, that the transformers engine reads.
_READ_CALLS = ("hermes", "granite", "granite4", "llama3_json", "mistral", "pythonic", "qwen3_coder")
_READ_THINKING = ("deepseek_r1", "deepseek_v3", "glm47", "olmo3", "qwen3")
# These only name the format that a checkpoint is already in, which vLLM also finds by itself.
_STORED_FORMATS = (
    *("awq", "auto_awq", "gptq", "auto_gptq", "marlin", "moe_wna16", "compressed", "modelopt"),
    *("quark", "fbgemm_fp8", "gpt_oss_mxfp4", "deepseek_v4_fp8"),
)
_NONE = "none"


class SettingDifference(NamedTuple):
    name: Difference
    text: str
    """Follows the container's name, and ends with the remedy."""
    is_certain: bool = True
    """False where the two could not be compared."""


def differences(
    server: Server, model: ModelIdentity, engine: EngineSpec
) -> Iterator[SettingDifference]:
    yield from _weights(server, model)
    if server.command.is_server:
        yield from _quantization(server, engine)
    if server.command.is_vllm:
        yield from _template(server, engine)
        yield from _template_settings(server.flags, engine)
        yield from _parsers(server.flags, engine)
        if model.base_model:
            yield from _lora(server.flags, model, engine)


def tool_parser(flags: Flags) -> str:
    """Without the switch, vLLM builds no parser."""
    if flags.lacks("--enable-auto-tool-choice"):
        return _NONE
    return flags.value("--tool-call-parser", _NONE)


def template_text(server: Server) -> str | None:
    """What --chat-template holds or leads to, where that can be read."""
    given = server.flags.value(TEMPLATE_FLAG)
    return given if _is_inline(given) else server.file(given)


def _weights(server: Server, model: ModelIdentity) -> Iterator[SettingDifference]:
    shown, base = server.weights, model.base_model
    place = hub_place_in(base_uri(base) if base else model.uri)
    digest = model.base_sha256 if base else None
    remedy = "set candidate.baseModel, or correct the workload"
    if shown.digest and digest:
        if shown.digest != digest:
            both = f"with digest {shown.digest:.12}, and the replay one with {digest:.12}"
            yield SettingDifference("baseModel", f"loads a base model {both}: {remedy}")
        return
    served = hub_place_in(shown.place)
    if not (place and shown.repo) or (base and place.folder != (served.folder if served else "")):
        # A digest may yet show two places to hold the same files.
        if base and not (shown.digest or shown.is_at(base) or _loads_only(server, model)):
            yield _unproven_base(shown, base)
        return
    if not _is_same_repo(shown.repo, place.repo):
        if model.base_model:
            both = f"{shown.repo}, and the replay {place.repo}"
            yield SettingDifference("baseModel", f"loads the base model {both}: {remedy}")
        return
    # main is what a server takes when it is told nothing.
    if shown.revision in (None, "main") or names_commit(shown.revision, place.revision):
        return
    is_pinned = is_commit(place.revision)
    if not is_commit(shown.revision):
        replayed = f"at {place.revision}" if is_pinned else "one commit"
        both = f"at {shown.revision}, a branch or tag that can move, and the replay {replayed}"
        yield SettingDifference(
            "revision", f"loads {shown.repo} {both}: give the server that commit"
        )
    elif is_pinned and not names_commit(place.revision, shown.revision):
        remedy = remedy if model.base_model else "have target.set write {revision} there"
        both = f"at {shown.revision}, and the replay at {place.revision}"
        yield SettingDifference("revision", f"loads {shown.repo} {both}: {remedy}")


def _loads_only(server: Server, adapter: ModelIdentity) -> bool:
    """A program that is not known may be given the adapter as its model."""
    return not server.command.is_server and server.weights.is_at(adapter.name)


def _unproven_base(shown: Weights, base: str) -> SettingDifference:
    loaded = (
        f"the base model {shown.place}" if shown.place else "a base model that it does not show"
    )
    remedy = "set candidate.baseModel to the server's, or " if shown.place else ""
    return SettingDifference(
        "baseModel",
        f"loads {loaded}, which cannot be shown to be the replay's {base}: {remedy}have `goldgate"
        " fetch` load it by its digest",
    )


def _is_same_repo(one: str, other: str) -> bool:
    """The Hub's oldest models, such as gpt2, answer with or without their owner."""
    one, other = one.lower(), other.lower()
    return one in (other, other.partition("/")[2]) or other == one.partition("/")[2]


def _template(server: Server, engine: EngineSpec) -> Iterator[SettingDifference]:
    given, replayed = server.flags.value(TEMPLATE_FLAG), Flags(engine.args).value(TEMPLATE_FLAG)
    replayed = replayed or engine.chat_template or ""
    if given == replayed or (given == UNREAD and not server.flags.has(TEMPLATE_FLAG)):
        return
    text, is_text = template_text(server), replayed == engine.chat_template or _is_inline(replayed)
    if text is not None and is_text and _as_jinja_reads(text) == _as_jinja_reads(replayed):
        return
    both = (
        f"has {_template_name(given, text)}, and the replay"
        f" {_template_name(replayed, replayed if is_text else None)}"
    )
    if not given:
        remedy = f"give the server {TEMPLATE_FLAG}, or take the replay's away"
    elif text is None:
        remedy = "mount the server's from a ConfigMap, and put it in replay.engine.chatTemplate"
    else:
        remedy = "put the server's text in replay.engine.chatTemplate"
    is_certain = not (given and replayed) or (text is not None and is_text)
    yield SettingDifference("chatTemplate", f"{both}: {remedy}", is_certain)


def _is_inline(value: str) -> bool:
    return any(mark in value for mark in "{}\n")


def _as_jinja_reads(text: str) -> str:
    return text.replace("\r\n", "\n").removesuffix("\n")


def _template_name(given: str, text: str | None) -> str:
    if not given:
        return "the model's own chat template"
    if text is None:
        return f"the chat template {given}, which goldgate cannot read"
    digest = hashlib.sha256(_as_jinja_reads(text).encode(errors="replace")).hexdigest()
    return f"{'a chat template' if given == text else f'the chat template {given}'} ({digest:.8})"


def _template_settings(flags: Flags, engine: EngineSpec) -> Iterator[SettingDifference]:
    replay = Flags(engine.args)
    served, replayed = flags.mapping(KWARGS_FLAG), replay.mapping(KWARGS_FLAG)
    # extraBody stands for what production's clients send, which overrides a server's defaults.
    sent = engine.extra_body.get("chat_template_kwargs")
    sent = sent if isinstance(sent, dict) else {}
    if served is not None and replayed is not None and served | sent != replayed | sent:
        both = f"{json.dumps(served)}, and the replay {json.dumps(replayed | sent)}"
        remedy = "put the server's in replay.engine.extraBody.chat_template_kwargs"
        yield SettingDifference("chatTemplate", f"has {KWARGS_FLAG} {both}: {remedy}")
    flag = "--chat-template-content-format"
    served_format, replayed_format = flags.value(flag, "auto"), replay.value(flag, "auto")
    if engine.type == "vllm" or served_format != "string":
        yield from _compare("chatTemplate", flag, served_format, replayed_format, engine)


def _parsers(flags: Flags, engine: EngineSpec) -> Iterator[SettingDifference]:
    replay, is_vllm = Flags(engine.args), engine.type == "vllm"
    served = tool_parser(flags)
    if is_vllm or _plain(served) not in _READ_CALLS:
        flag = "--enable-auto-tool-choice --tool-call-parser"
        yield from _compare("toolParser", flag, served, tool_parser(replay), engine)
    flag = "--reasoning-parser"
    served = flags.value(flag, _NONE) or _NONE
    if is_vllm or _plain(served) not in _READ_THINKING:
        yield from _compare("reasoningParser", flag, served, replay.value(flag) or _NONE, engine)


def _quantization(server: Server, engine: EngineSpec) -> Iterator[SettingDifference]:
    def method(flags: Flags) -> str:
        name = flags.value("--quantize" if flags.has("--quantize") else "--quantization", _NONE)
        return _NONE if name.lower().startswith((*_STORED_FORMATS, _NONE)) else name

    flags, replay = server.flags, Flags(engine.args)
    yield from _compare("quantization", "--quantization", method(flags), method(replay), engine)
    flag = "--quantization-config"
    if (settings := flags.mapping(flag)) is not None:
        served, replayed = (json.dumps(s, sort_keys=True) for s in (settings, replay.mapping(flag)))
        yield from _compare("quantization", flag, served, replayed, engine)
    flag = "--kv-cache-dtype"
    served = flags.value(flag, "auto")
    if served != engine.dtype or replay.has(flag):
        yield from _compare("quantization", flag, served, replay.value(flag, "auto"), engine)


def _lora(flags: Flags, model: ModelIdentity, engine: EngineSpec) -> Iterator[SettingDifference]:
    if flags.lacks("--enable-lora"):
        yield SettingDifference(
            "lora", "has no --enable-lora, and the replay applies an adapter: add the flag"
        )
    if model.lora:
        yield from (SettingDifference("lora", fault) for fault in lora_faults(model.lora, flags))
    if engine.type != "vllm":
        return
    replay, flag = Flags(engine.args), "--lora-dtype"
    yield from _compare("lora", flag, flags.value(flag, "auto"), replay.value(flag, "auto"), engine)
    # Where the adapter's modules are known, the flags that choose among them were judged above.
    for flag in LORA_SWITCHES if model.lora else (*LORA_SWITCHES, EMBEDDINGS_FLAG):
        yield from _compare("lora", flag, flags.switch(flag), replay.switch(flag), engine)
    if not model.lora and flags.is_read(TARGETS_FLAG):
        served, replayed = (" ".join(sorted(f.values(TARGETS_FLAG))) for f in (flags, replay))
        yield from _compare("lora", TARGETS_FLAG, served or "unset", replayed or "unset", engine)


def _plain(name: str) -> str:
    return _SAME_AS.get(name, name)


def _compare(
    name: Difference, flag: str, served: str, replayed: str, engine: EngineSpec
) -> Iterator[SettingDifference]:
    if served != UNREAD and _plain(served) != _plain(replayed):
        remedy = "give replay.engine.args the server's flags"
        if engine.type != "vllm":
            replayed, remedy = "is by transformers", f"use the vllm engine, and {remedy}"
        yield SettingDifference(name, f"has {flag} {served}, and the replay {replayed}: {remedy}")
