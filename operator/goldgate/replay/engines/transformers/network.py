"""A model in memory, and which of its adapters apply to a pass."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from safetensors import safe_open
from transformers import AutoModelForCausalLM

from goldgate.replay.engines.transformers.attention import ARCHITECTURES
from goldgate.replay.engines.transformers.mixing import Mixer
from goldgate.replay.weights import ModelFiles
from goldgate.replay.weights.digest import ADAPTER_WEIGHTS

_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|embed_in|embed_out|word_embeddings|wte|lm_head)"
    r"(\.token_adapter)?(\.base_layer)?\.weight$"
)
# PEFT saves resized embeddings under these names too, and reads them from the usual ones.
_SECOND_COPY = re.compile(r"\.(modules_to_save|original_module)\.weight$|lm_head\.token_adapter\.")


class Network:
    def __init__(self, files: ModelFiles, dtype: Any) -> None:
        self.model, report = AutoModelForCausalLM.from_pretrained(
            files.model,
            dtype=dtype,
            device_map="auto" if torch.cuda.is_available() else None,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if report["missing_keys"]:
            raise ValueError(f"it lacks the tensor {min(report['missing_keys'])}")
        if rows := _saved_vocabulary(files):
            self._resize(rows)
        self._peft: Any = None
        self._active: str | None = None
        self._mixer = Mixer(self.model)

    @cached_property
    def devices(self) -> set[Any]:
        return {each.device for each in self.model.parameters() if not each.is_meta}

    @cached_property
    def rope_switch(self) -> int | None:
        """The length past which LongRoPE turns every row of a pass by other angles."""
        rope = getattr(self.model.config.get_text_config(), "rope_parameters", None) or {}
        is_long = rope.get("rope_type") == "longrope"
        return int(rope["original_max_position_embeddings"]) if is_long else None

    @cached_property
    def can_page(self) -> bool:
        config = self.model.config.get_text_config()
        return (
            self.model.config.model_type in ARCHITECTURES
            and getattr(config, "is_causal", True)
            and not getattr(config, "use_bidirectional_attention", False)
            and self.rope_switch is None
            and not self.is_offloaded
        )

    @property
    def is_offloaded(self) -> bool:
        """Layers that did not fit on the GPU are brought in only while they run."""
        return any(each.is_meta for each in self.model.parameters())

    def _resize(self, rows: int) -> None:
        """As the training script did before PEFT saved the embeddings."""
        before = self.model.get_input_embeddings().weight.shape[0]
        if rows != before:
            self.model.resize_token_embeddings(rows, mean_resizing=False)
            # New rows start at random, and any that the adapter lacks must not vary between runs.
            for layer in (self.model.get_input_embeddings(), self.model.get_output_embeddings()):
                layer.weight.data[before:] = 0

    def add_adapter(self, name: str, files: ModelFiles, *, may_mix: bool) -> None:
        config = LoraConfig.from_pretrained(str(files.adapter))
        # vLLM runs an adapter in its base's precision, which is also faster.
        if self._peft is None:
            self._peft = PeftModel(self.model, config, name, autocast_adapter_dtype=False)
        report = self._peft.load_adapter(str(files.adapter), name, autocast_adapter_dtype=False)
        self.model.eval()
        unexpected = [key for key in report.unexpected_keys if not _SECOND_COPY.search(key)]
        if stray := [*report.missing_keys, *unexpected]:
            raise ValueError(f"its tensors and its target_modules differ at {stray[0]}")
        self._active = "unknown"
        if may_mix:
            self._mixer.offer(name)

    def mixes(self, adapter: str | None) -> bool:
        return adapter is None or adapter in self._mixer.adapters

    def spread(self, stretches: Mapping[str | None, slice]) -> Any:
        """The model with each adapter on its tokens. One that does not mix must have them all."""
        if not all(map(self.mixes, stretches)):
            (adapter,) = stretches
            return self.activate(adapter)
        self.activate(None)
        self._mixer.stretches = {name: each for name, each in stretches.items() if name}
        return self.model

    def activate(self, adapter: str | None) -> Any:
        self._mixer.stretches = {}
        if self._peft is not None and adapter != self._active:
            if adapter is None:
                self._peft.base_model.disable_adapter_layers()
            else:
                self._peft.base_model.enable_adapter_layers()
                self._peft.set_adapter(adapter, inference_mode=True)
            self._active = adapter
        return self.model


def _saved_vocabulary(files: ModelFiles) -> int | None:
    """How many tokens the embeddings in the adapter have, if it holds any."""
    if files.adapter is None:
        return None
    with safe_open(files.adapter / ADAPTER_WEIGHTS, "pt") as tensors:
        keys = filter(_EMBEDDINGS.search, tensors.keys())
        return max((tensors.get_slice(key).get_shape()[0] for key in keys), default=None)
