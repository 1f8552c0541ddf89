"""Applies several LoRA adapters in one pass, each to its own stretch of the tokens.

PEFT's `adapter_names` does this by rows, and indexes with Python lists in every layer, each of
which makes a GPU wait.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from peft.tuners import lora


class Mixer:
    """It adds to layers whose adapters PEFT has switched off."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._weights: dict[Any, dict[str, tuple[Any, Any, float]]] = {}
        self.adapters: set[str] = set()
        self.stretches: Mapping[str, slice] = {}

    def offer(self, adapter: str) -> None:
        """Takes the adapter if it is plain LoRA, on layers that see every token."""
        layers = [
            layer
            for layer in self._model.modules()
            if isinstance(layer, lora.LoraLayer) and adapter in layer.r
        ]
        if not all(self._is_plain(layer, adapter) for layer in layers):
            return
        self.adapters.add(adapter)
        for layer in layers:
            if layer not in self._weights:
                self._weights[layer] = {}
                layer.register_forward_hook(partial(self._add, self._weights[layer]))
            down, up = (each[adapter].weight.detach().T for each in (layer.lora_A, layer.lora_B))
            self._weights[layer][adapter] = down, up, layer.scaling[adapter]

    def _is_plain(self, layer: Any, adapter: str) -> bool:
        return (
            type(layer) is lora.Linear
            and type(layer.base_layer) is torch.nn.Linear
            and layer is not self._model.get_output_embeddings()
            and adapter not in layer.lora_variant
            and layer.lora_B[adapter].bias is None
        )

    def _add(
        self, weights: Mapping[str, tuple[Any, Any, float]], _: Any, inputs: Any, output: Any
    ) -> None:
        if not self.stretches:
            return
        given, made = inputs[0].flatten(0, -2), output.view(-1, output.shape[-1])
        for adapter, stretch in self.stretches.items():
            if adapter in weights:
                down, up, scaling = weights[adapter]
                made[stretch].addmm_(given[stretch].mm(down), up, alpha=scaling)
