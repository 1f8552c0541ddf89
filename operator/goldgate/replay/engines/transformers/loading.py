"""Loads each side, with one copy of a base model under all adapters."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import peft
import torch
import transformers
from safetensors import safe_open
from transformers import AutoTokenizer
from transformers.utils import logging

from goldgate.api.models import ModelIdentity
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.engines.settings import CPU
from goldgate.replay.engines.transformers.network import Network
from goldgate.replay.weights import ModelFiles
from goldgate.replay.weights.checks import no_effect
from goldgate.replay.weights.digest import ADAPTER_CONFIG, ADAPTER_WEIGHTS

_PROBE = "Has order 412 shipped? Answer in one word."


@dataclass(frozen=True, eq=False)
class LoadedSide:
    network: Network
    adapter: str | None
    tokenizer: Any

    @cached_property
    def special_tokens(self) -> list[str]:
        return [t.content for t in self.tokenizer.added_tokens_decoder.values() if t.special]

    def activate(self) -> Any:
        return self.network.activate(self.adapter)


def load_sides(
    models: Mapping[str, ModelIdentity],
    files: Mapping[str, ModelFiles],
    dtype: str,
    template: str | None = None,
) -> dict[str, LoadedSide]:
    """Sides with the same weights are loaded once, and share their batches."""
    logging.disable_progress_bar()
    networks: dict[tuple[str, str | None], Network] = {}
    loaded: dict[tuple[str, str | None], LoadedSide] = {}
    sides = {}
    for side, model in models.items():
        own = files[side]
        weights = (own.model_digest, model.sha256 if own.adapter else None)
        if weights not in loaded:
            key = weights if _alters_base(own) else (own.model_digest, None)
            tokenizer = _tokenizer(model, own, template)
            with _explained(Reason.MODEL_LOAD_FAILED, model.base_model or model.name):
                if key not in networks:
                    networks[key] = Network(own, choose_dtype(dtype))
                bare = _probe(networks[key].activate(None), tokenizer)
            adapter = str(side) if own.adapter else None
            loaded[weights] = LoadedSide(networks[key], adapter, tokenizer)
            if adapter and networks[key].is_offloaded:
                raise Problem(
                    Reason.OUT_OF_MEMORY,
                    f"{model.base_model} does not fit in the GPU's free memory, and an adapter"
                    " cannot be put on layers outside it. Free the GPU, or raise gpusPerWorker.",
                )
            if adapter:
                with _explained(Reason.ADAPTER_LOAD_FAILED, model.name):
                    networks[key].add_adapter(adapter, own, may_mix=not _alters_base(own))
                    adapted = _probe(loaded[weights].activate(), tokenizer)
                if torch.equal(bare, adapted):
                    raise no_effect(model.name)
        sides[side] = loaded[weights]
    return sides


def describe_runtime(dtype: str) -> dict[str, str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = {torch.cuda.get_device_name(index) for index in range(count)}
    return {
        **{package.__name__: str(package.__version__) for package in (transformers, peft, torch)},
        "dtype": str(choose_dtype(dtype)).removeprefix("torch."),
        "device": ", ".join(sorted(gpus)) or CPU,
    }


def choose_dtype(name: str) -> Any:
    if name != "auto":
        return getattr(torch, name)
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without the instructions for it, a CPU is many times slower in bfloat16.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _alters_base(files: ModelFiles) -> bool:
    """PiSSA, trained biases and saved embeddings overwrite weights that other sides read."""
    if files.adapter is None:
        return False
    config = json.loads((files.adapter / ADAPTER_CONFIG).read_text(encoding="utf-8"))
    with safe_open(files.adapter / ADAPTER_WEIGHTS, "pt") as tensors:
        keys = tensors.keys()
    return bool(
        any(".lora_" not in key for key in keys)
        or config.get("init_lora_weights", True) not in (True, False, "gaussian")
        or config.get("layer_replication")
    )


def _with_added_tokens(model: ModelIdentity, files: ModelFiles, tokenizer: Any) -> Any:
    """An adapter that trained tokens of its own is served merged, with its own tokenizer."""
    if not (files.adapter and (files.adapter / "tokenizer_config.json").exists()):
        return tokenizer
    with _explained(Reason.ADAPTER_LOAD_FAILED, model.name):
        own = AutoTokenizer.from_pretrained(files.adapter, trust_remote_code=False)
    if own.get_vocab().keys() <= tokenizer.get_vocab().keys():
        return tokenizer
    own.chat_template = tokenizer.chat_template
    return own


def _tokenizer(model: ModelIdentity, files: ModelFiles, template: str | None) -> Any:
    """The base's, as under vLLM, which reads neither an adapter's tokenizer nor its template."""
    name = model.base_model or model.name
    with _explained(Reason.MODEL_LOAD_FAILED, name):
        tokenizer = AutoTokenizer.from_pretrained(files.model, trust_remote_code=False)
    tokenizer.chat_template = template or tokenizer.chat_template
    if not tokenizer.chat_template:
        raise Problem(
            Reason.MODEL_LOAD_FAILED,
            f"{name} has no chat template, and a server does not read an adapter's. Put the one "
            "that production serves with in replay.engine.chatTemplate.",
        )
    return _with_added_tokens(model, files, tokenizer) if _alters_base(files) else tokenizer


def _probe(model: Any, tokenizer: Any) -> Any:
    tokens = torch.tensor([tokenizer.encode(_PROBE)], device=model.device)
    with torch.inference_mode():
        logits = model(input_ids=tokens).logits
    if logits.isnan().any():
        raise ValueError("its output is NaN, as after training that diverged")
    return logits


@contextmanager
def _explained(reason: Reason, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        remedy = "Check that transformers and PEFT load it without remote code."
        raise Problem(reason, f"Cannot load {name}: {cause}. {remedy}") from error
