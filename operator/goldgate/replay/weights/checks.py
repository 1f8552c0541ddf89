"""What can be known to be wrong with weights without loading them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from goldgate.api.meta import Json
from goldgate.api.models import MOST_NAMES, Lora
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.weights.folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    MODEL_CONFIG,
    SHARD_INDEX,
    Folder,
)
from goldgate.targets.commands import Flags
from goldgate.targets.fit import RANKS, lora_faults

Shapes = Mapping[str, Sequence[int]]

_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
# Checkpoints and adapters disagree on prefixes, so a module is known by its layer number onwards.
_MODULE = re.compile(r"\.(\d+\..+?)\.(?:lora_([AB])\.weight|weight|qweight|weight_packed)$")


def is_adapter(folder: Folder) -> bool:
    return ADAPTER_CONFIG in folder.names


def check_layout(folder: Folder) -> None:
    """Refuse all but a LoRA adapter or whole model in safetensors that runs no code."""
    if not is_adapter(folder) and MODEL_CONFIG not in folder.names:
        raise Problem(
            Reason.WEIGHTS_NOT_FOUND,
            f"{folder.uri} has neither {ADAPTER_CONFIG} nor {MODEL_CONFIG}. Name the folder "
            "that save_pretrained wrote.",
        )
    missing = [name for name in tensor_files(folder) if name not in folder.names]
    if missing and any(name.endswith(_PICKLES) and "model" in name for name in folder.listing):
        raise Problem(
            Reason.UNSAFE_WEIGHTS,
            f"{folder.uri} holds pickled weights, which can run code. Save them as safetensors.",
        )
    if missing:
        raise Problem(Reason.WEIGHTS_NOT_FOUND, f"{folder.uri} lacks {missing[0]}. Upload it.")
    settings = folder.settings(ADAPTER_CONFIG if is_adapter(folder) else MODEL_CONFIG)
    for key, value in settings.items():
        names_kernel = key.endswith("_implementation") and "/" in str(value)
        if value and (names_kernel or key in ("megatron_config", "transformers_weights")):
            raise Problem(
                Reason.UNSAFE_WEIGHTS,
                f"{folder.uri} sets {key}, which loads what its digest does not cover. Remove it.",
            )
    if is_adapter(folder) and str(settings.get("peft_type")).upper() != "LORA":
        raise Problem(
            Reason.ADAPTER_LOAD_FAILED,
            f"{folder.uri} has peft_type {settings.get('peft_type')}, not LORA. Merge it into "
            "its base, and gate the whole model.",
        )


def check_templates(folder: Folder, engine: EngineSpec) -> None:
    """Refuse extra chat templates, which a tokenizer would use and no digest covers."""
    name = "additional_chat_templates"
    has_more = any(n.startswith(name) for n in folder.listing)
    if has_more and engine.chat_template is None:
        raise Problem(
            Reason.UNSAFE_WEIGHTS,
            f"{folder.uri} has {name}, which its digest does not cover. Give the template that "
            "production serves with in replay.engine.chatTemplate.",
        )


def tensor_files(folder: Folder) -> list[str]:
    if is_adapter(folder):
        return [ADAPTER_WEIGHTS]
    if SHARD_INDEX not in folder.names:
        return ["model.safetensors"]
    shards = folder.settings(SHARD_INDEX).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise folder.damaged(SHARD_INDEX, "has no weight_map")
    return sorted(set(map(str, shards.values())))


def shapes_of(folder: Folder) -> Shapes:
    return {key: s for name in tensor_files(folder) for key, s in folder.shapes(name).items()}


def check_fit(adapter: Folder, base: Folder, base_shapes: Shapes) -> None:
    # Quantisation packs several numbers into one, so only the names can be compared.
    packed = "quantization_config" in base.settings(MODEL_CONFIG)
    if fault := shape_mismatch(shapes_of(adapter), base_shapes, packed=packed):
        raise Problem(
            Reason.ADAPTER_DOES_NOT_FIT,
            f"{adapter.uri} was not trained on {base.uri}: {fault}. Set baseModel to its base.",
        )


def shape_mismatch(adapter: Shapes, base: Shapes, *, packed: bool = False) -> str | None:
    offered = defaultdict(list)
    for key, shape in base.items():
        if module := _MODULE.search(key):
            offered[module[1]].append(sorted(shape))
    for key, down in adapter.items():
        module = _MODULE.search(key)
        # Experts are fused on loading, under names that the checkpoint does not have.
        if module is None or module[2] != "A" or "experts" in key or len(down) != 2:
            continue
        name, up = module[1], adapter.get(key.replace("lora_A", "lora_B"))
        if not up:
            return f"layer {name} has lora_A and no lora_B"
        if name not in offered:
            return f"the base has no layer {name}"
        if not packed and sorted([up[0], down[1]]) not in offered[name]:
            there = "×".join(map(str, offered[name][0]))
            return f"layer {name} is {up[0]}×{down[1]} in the adapter and {there} in the base"
    return None


def check_trained(adapter: Folder) -> None:
    """Refuse an adapter whose every lora_B is still zero, as it changes nothing."""
    with adapter.file(ADAPTER_WEIGHTS).open("rb") as file:
        for key, tensor in adapter.header(ADAPTER_WEIGHTS).items():
            file.seek(tensor.start)
            if "lora_A" not in key and file.read(tensor.end - tensor.start).strip(b"\0"):
                return
    raise no_effect(adapter.uri)


def no_effect(uri: str) -> Problem:
    return Problem(
        Reason.ADAPTER_HAS_NO_EFFECT,
        f"{uri} does not change its base model's output, so the base would be judged in its "
        "place. Check that it was saved after training, and its target_modules and lora_alpha.",
    )


# What a server must be able to do to apply an adapter, read from its files.

_EXTRAS = {
    "use_dora": "DoRA (use_dora)",
    "trainable_token_indices": "trained tokens (trainable_token_indices)",
    "lora_bias": "lora_bias",
    "alora_invocation_tokens": "Activated LoRA (alora_invocation_tokens)",
    "layer_replication": "layer_replication",
    "use_bdlora": "use_bdlora",
    "use_qalora": "use_qalora",
}
# Every other named initialisation, such as PiSSA, also changes the base model's weights.
_PLAIN_STARTS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
_HEADS = ("classifier", "score")
_MATRIX = re.compile(r"([^.]+)(?:\.base_layer)?\.lora_(?:[AB]\.weight|embedding_[AB])$")
# PEFT saves these beside LoRA on embeddings, and vLLM passes over them.
_EMBEDDING_COPY = re.compile(r"\.(embed_tokens|lm_head)\.base_layer\.weight$")


def describe_lora(adapter: Folder, base_shapes: Shapes) -> Lora:
    settings, shapes = adapter.settings(ADAPTER_CONFIG), shapes_of(adapter)
    try:
        ranks = [settings.get("r", 8), *(settings.get("rank_pattern") or {}).values()]
        rank = max(map(int, ranks))
        extras = list(_stated_extras(settings)) or list(_other_tensors(shapes, base_shapes))[:1]
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise adapter.damaged(ADAPTER_CONFIG, "has a setting of the wrong type") from error
    matrices = filter(None, map(_MATRIX.search, shapes))
    # vLLM knows all the layers of a mixture's experts by one name.
    modules = {"experts" if ".experts." in found.string else found[1] for found in matrices}
    return Lora(rank=rank, modules=_bounded(sorted(modules)), extras=_bounded(extras))


def check_replayable(uri: str, lora: Lora, engine: EngineSpec) -> None:
    """Refuse an adapter that the vllm engine cannot apply. It raises the rank limit itself."""
    flags = Flags([f"--max-lora-rank={RANKS[-1]}", *engine.args])
    if engine.type == "vllm" and (faults := "; it ".join(lora_faults(lora, flags))):
        raise Problem(
            Reason.ADAPTER_UNSUPPORTED,
            f"{uri} cannot be replayed: the vLLM of replay.engine.args {faults}.",
        )


def _stated_extras(settings: Json) -> Iterator[str]:
    yield from (name for key, name in _EXTRAS.items() if settings.get(key))
    start = settings.get("init_lora_weights")
    if isinstance(start, str) and start.lower() not in _PLAIN_STARTS:
        yield f"a start that changes the base (init_lora_weights: {start})"
    if saved := [name for name in settings.get("modules_to_save") or () if name not in _HEADS]:
        yield f"modules_to_save ({', '.join(saved)})"
    if (settings.get("bias") or "none") != "none":
        yield f"trained biases (bias: {settings['bias']})"


def _other_tensors(shapes: Shapes, base: Shapes) -> Iterator[str]:
    sizes = {shape[0] for key, shape in base.items() if key.endswith("embed_tokens.weight")}
    for key, shape in shapes.items():
        if _EMBEDDING_COPY.search(key):
            if sizes and sizes.isdisjoint(shape[:1]):
                yield "a vocabulary of another size than its base's"
        elif not _MATRIX.search(key) and not set(_HEADS).intersection(key.split(".")):
            yield f"whole weights ({key.removeprefix('base_model.model.')})"


def _bounded(names: list[str]) -> list[str]:
    return [name[:128] for name in names[:MOST_NAMES]]
