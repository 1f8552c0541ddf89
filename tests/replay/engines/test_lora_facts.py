"""What resolving an adapter records of it, on adapters that PEFT wrote."""

import pytest

from goldgate.api.models import ModelRef
from goldgate.api.replay import EngineSpec
from goldgate.replay.weights.models import resolve
from tests.replay.engines.helpers import edited, identity, problem


def on_vllm(folder, *args):
    return resolve(ModelRef(uri=str(folder)), EngineSpec(type="vllm", args=list(args)), {})


def test_the_rank_and_the_modules_are_recorded(tiny, base, tmp_path):
    settings = {"target_modules": ["q_proj", "o_proj"], "rank_pattern": {"o_proj": 32}}
    adapter = tiny.make_adapter(tmp_path / "a", base, **settings)
    lora = on_vllm(adapter).lora
    assert (lora.rank, lora.modules, lora.extras) == (32, ["o_proj", "q_proj"], [])
    assert identity(base).lora is None
    with problem("AdapterUnsupported", "rank 32"):
        on_vllm(adapter, "--max-lora-rank=16")
    with problem("AdapterUnsupported", "also changes o_proj"):
        on_vllm(adapter, "--lora-target-modules", "qkv_proj")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights: pissa"),
        ({"init_lora_weights": "olora"}, "init_lora_weights: olora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save (lm_head)"),
        ({"trainable_token_indices": [1, 2]}, "trained tokens"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "changes embed_tokens"),
    ],
)
def test_what_only_transformers_applies_is_refused_on_vllm(tiny, base, tmp_path, settings, words):
    adapter = tiny.make_adapter(tmp_path / "a", base, **settings)
    assert identity(adapter).lora
    with problem("AdapterUnsupported", words):
        on_vllm(adapter)


def test_lora_on_embeddings_is_replayed_where_vllm_is_told_to_apply_it(tiny, base, tmp_path):
    adapter = tiny.make_adapter(tmp_path / "a", base, target_modules=["embed_tokens", "lm_head"])
    assert on_vllm(adapter, "--enable-lora-embedding-modules").lora.extras == []


def test_a_start_that_leaves_the_base_alone_is_plain_lora(adapter, tmp_path):
    assert on_vllm(edited(adapter, tmp_path / "a", init_lora_weights="gaussian")).lora.extras == []


@pytest.mark.parametrize("settings", [{"r": "high"}, {"rank_pattern": [1]}, {"modules_to_save": 1}])
def test_a_setting_of_the_wrong_type_is_damage(adapter, tmp_path, settings):
    with problem("InvalidModel", "adapter_config.json"):
        identity(edited(adapter, tmp_path / "a", **settings))
