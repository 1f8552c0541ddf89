import hashlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldgate.api.models import ModelRef, base_of, base_uri, hub_place
from goldgate.api.replay import EngineSpec
from goldgate.replay.weights.checks import shape_mismatch
from goldgate.replay.weights.models import fetch, identify, resolve
from goldgate_scorers.errors import InputError
from tests.replay.engines.helpers import edited, identity, problem
from tests.support.in_process import goldgate, goldgate_json

WEIGHTS = "adapter_model.safetensors"
ENDPOINT = EngineSpec(type="endpoint", url="http://127.0.0.1:1/v1")


@pytest.fixture
def copy(adapter, tmp_path):
    return shutil.copytree(adapter, tmp_path / "copy")


def test_the_digest_is_as_documented_and_ignores_other_files(copy):
    (copy / "optimizer.pt").write_text("left by training")
    listing = subprocess.check_output(["sha256sum", "adapter_config.json", WEIGHTS], cwd=copy)
    expected = hashlib.sha256(b"goldgate-digest-v1\n" + listing).hexdigest()
    assert goldgate("digest", copy).stdout == f"{expected}\n"


def test_an_adapter_is_pinned_with_its_base(adapter, base):
    model = identity(adapter, system="Mine.")
    assert (model.integrity, model.system) == ("Digest", "Mine.")
    assert base_of(model) == identity(base)


def test_an_identity_and_a_deployments_value_resolve_to_the_same(adapter, monkeypatch):
    model = identity(adapter)
    monkeypatch.chdir(adapter.parent)
    assert resolve(model, EngineSpec(), {}) == model
    assert (
        identity(model.value) == identity(f"{adapter.name}/") == identity(adapter.as_uri()) == model
    )


def test_other_bytes_are_refused_however_the_digest_was_given(copy, other_adapter):
    pinned = identity(copy)
    shutil.copy(other_adapter / WEIGHTS, copy)
    for ref in (pinned, ModelRef(uri=pinned.value), ModelRef(uri=pinned.uri, sha256=pinned.sha256)):
        with problem("DigestMismatch", pinned.sha256):
            resolve(ref, EngineSpec(), {})


def test_a_changed_base_is_refused_under_a_pinned_adapter(adapter, base, tmp_path):
    pinned = identity(adapter, base_model=str(shutil.copytree(base, tmp_path / "base")))
    (tmp_path / "base" / "chat_template.jinja").write_text("another")
    with problem("DigestMismatch", "base model"):
        resolve(pinned, EngineSpec(), {})


def test_templates_that_no_digest_covers_are_refused_unless_one_is_given(adapter, base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "base")
    (copy / "additional_chat_templates").mkdir()
    for ref in (ModelRef(uri=str(copy)), ModelRef(uri=str(adapter), base_model=str(copy))):
        with problem("UnsafeWeights", "chatTemplate"):
            resolve(ref, EngineSpec(), {})
        assert resolve(ref, EngineSpec(chat_template="{{ messages }}"), {}).sha256


def test_a_name_goes_with_a_server_and_a_uri_with_an_engine_that_loads(adapter):
    named = resolve(ModelRef(model="m"), ENDPOINT, {})
    assert named.integrity == "NameOnly"
    with problem("InvalidModel"):
        resolve(ModelRef(model="m"), EngineSpec(), {})
    with problem("InvalidModel"):
        resolve(ModelRef(uri=str(adapter)), ENDPOINT, {})
    with problem("BaselineUnknown"):
        base_of(named)


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"hidden_size": 64}, "in the base"), ({"num_hidden_layers": 1}, "no layer 1.")],
)
def test_an_adapter_for_another_base_is_refused(tiny, adapter, tmp_path, settings, words):
    with problem("AdapterDoesNotFit", words):
        identity(adapter, base_model=str(tiny.make_base(tmp_path / "other", **settings)))


@pytest.mark.parametrize(
    ("base_shapes", "packed"),
    [({"h.0.attn.weight": [4, 12]}, False), ({"lm.model.h.0.attn.qweight": [1, 3]}, True)],
)
def test_an_adapter_fits_whatever_the_checkpoints_prefix_and_packing(base_shapes, packed):
    module = "base_model.model.transformer.h.0.attn"
    shapes = {f"{module}.lora_A.weight": [2, 4], f"{module}.lora_B.weight": [12, 2]}
    assert shape_mismatch(shapes, base_shapes, packed=packed) is None


def test_an_adapter_saved_before_training_is_refused(tiny, base, tmp_path):
    with problem("AdapterHasNoEffect"):
        identity(tiny.make_adapter(tmp_path / "fresh", base, init_lora_weights=True))


@pytest.mark.parametrize(
    ("damage", "reason", "words"),
    [
        (lambda f: (f / WEIGHTS).rename(f / "adapter_model.bin"), "UnsafeWeights", "safetensors"),
        (lambda f: (f / WEIGHTS).unlink(), "WeightsNotFound", WEIGHTS),
        (lambda f: (f / WEIGHTS).write_text("version https://git-lfs"), "InvalidModel", "LFS"),
        (
            lambda f: (f / WEIGHTS).write_bytes((f / WEIGHTS).read_bytes()[:-9]),
            "InvalidModel",
            "",
        ),
        (lambda f: (f / "adapter_config.json").write_text("{"), "InvalidModel", "not JSON"),
        (lambda f: (f / "adapter_config.json").unlink(), "WeightsNotFound", "neither"),
        (shutil.rmtree, "WeightsNotFound", "not a folder"),
    ],
)
def test_damaged_files_are_named(copy, damage, reason, words):
    damage(copy)
    with problem(reason, words):
        identity(copy)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"peft_type": "PROMPT_TUNING"}, "AdapterLoadFailed"),
        ({"megatron_config": {"a": 1}}, "UnsafeWeights"),
        ({"base_model_name_or_path": None}, "BaseModelUnknown"),
        ({"base_model_name_or_path": "http://127.0.0.1:1/base"}, "BaseModelUnknown"),
        ({"base_model_name_or_path": "/absent/base"}, "WeightsNotFound"),
    ],
)
def test_an_unusable_config_is_refused(adapter, tmp_path, changes, reason):
    with problem(reason):
        identity(edited(adapter, tmp_path / "edited", **changes))


def test_a_shard_outside_the_folder_is_refused(base, tmp_path):
    sharded = shutil.copytree(base, tmp_path / "sharded")
    index = '{"weight_map": {"a": "model.safetensors", "b": "../x.safetensors"}}'
    (sharded / "model.safetensors.index.json").write_text(index)
    with problem("WeightsNotFound", "../x.safetensors"):
        identity(sharded)


@pytest.mark.parametrize(
    "uri",
    [
        "ftp://127.0.0.1/a",
        "https://me:s3cret@127.0.0.1/a",
        "https://127.0.0.1/a?sig=s3cret",
        "ftp://me:s3cret@127.0.0.1/a",
        "/a#sha256=abc",
        "hf://",
        "$(ADAPTER)",
        " ",
    ],
)
def test_a_bad_uri_is_refused_without_showing_its_secrets(uri):
    with problem("InvalidUri") as caught:
        identify(uri, {})
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("acme/lora", ("acme/lora", None, "")),
        ("gpt2", ("gpt2", None, "")),
        ("hf://acme/lora@3f9c2e1/step-9/", ("acme/lora", "3f9c2e1", "step-9")),
        ("hf://acme/lora@refs/pr/3/a/b", ("acme/lora", "refs/pr/3", "a/b")),
        ("hf://acme/lora@release%2F1", ("acme/lora", "release/1", "")),
        (f"/cache/hub/models--acme--m-1/snapshots/{'a' * 40}", ("acme/m-1", "a" * 40, "")),
    ],
)
def test_a_place_on_the_hub_is_read_in_each_spelling(name, place):
    assert hub_place(base_uri(name)) == place


def test_fetch_verifies_and_needs_no_source_the_second_time(copy, tmp_path):
    value, target = identify(str(copy), {}).value, tmp_path / "served" / "lora"
    report = goldgate_json("fetch", value, target)
    assert (report["value"], report["verified"]) == (value, True)
    assert sorted(file.name for file in target.iterdir()) == ["adapter_config.json", WEIGHTS]
    shutil.rmtree(copy)
    assert fetch(value, target, {}).value == value


def test_fetch_leaves_nothing_when_the_bytes_differ(adapter, tmp_path):
    result = goldgate("fetch", f"{adapter}#sha256={'0' * 64}", tmp_path / "lora")
    assert (result.returncode, "DigestMismatch" in result.stderr) == (4, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moved", [[], [WEIGHTS]])
def test_fetch_fills_a_mounted_folder_even_after_it_was_killed(adapter, tmp_path, moved):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / ".goldgate-filling-x").mkdir()
    for name in moved:
        shutil.copy(adapter / name, tmp_path)
    fetched = fetch(identity(adapter).value, tmp_path, {})
    assert identify(str(tmp_path), {}).sha256 == fetched.sha256
    assert not list(tmp_path.glob(".*"))


def test_replicas_can_fetch_into_one_volume_at_once(base, tmp_path):
    value = identity(base).value
    with ThreadPoolExecutor(4) as pool:
        fetched = list(pool.map(lambda _: fetch(value, tmp_path, {}).value, range(4)))
    assert (fetched, identity(tmp_path).sha256) == ([value] * 4, identity(base).sha256)


def test_fetch_never_overwrites(copy, other_adapter):
    before = identity(copy)
    with pytest.raises(InputError, match="holds other files"):
        fetch(identity(other_adapter).value, copy, {})
    assert identity(copy) == before
