import json
import shutil

import pytest

from goldgate.api.models import ModelRef
from goldgate.api.replay import EngineSpec
from goldgate.replay.weights.models import files_of, resolve
from tests.replay.engines.helpers import identity, problem
from tests.replay.engines.test_remote_weights import COMMIT, Store

PINNED = f"hf://acme/model@{COMMIT}"


@pytest.fixture
def snapshot(base, tmp_path, monkeypatch):
    """A model in the cache, and a Hub that has gone away."""
    with Store(base) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.origin)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.origin)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return shutil.copytree(base, tmp_path / "hub/models--acme--model/snapshots" / COMMIT)


def test_a_cached_commit_needs_no_hub(snapshot, base, adapter):
    for written in (PINNED, str(snapshot)):
        model = identity(adapter, base_model=written)
        assert (model.base_model, model.base_sha256) == (PINNED, identity(base).sha256)
        assert files_of(model, {}).model == snapshot


def test_a_snapshot_outside_the_cache_stands_for_itself(snapshot, adapter, tmp_path):
    (tmp_path / "hub").rename(tmp_path / "mounted")
    moved = tmp_path / "mounted" / snapshot.relative_to(tmp_path / "hub")
    model = identity(adapter, base_model=str(moved))
    assert files_of(resolve(model, EngineSpec(), {}), {}).model == moved
    assert resolve(ModelRef(uri=str(moved)), EngineSpec(), {}).sha256 == model.base_sha256


def test_a_cached_branch_is_used_only_in_offline_mode(snapshot, monkeypatch):
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(COMMIT)
    with problem("WeightsUnreachable", "full commit"):
        identity("hf://acme/model")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert identity("hf://acme/model").uri == PINNED


@pytest.mark.parametrize("name", ["model.safetensors", "generation_config.json"])
def test_a_part_of_a_commit_is_not_taken_for_it(snapshot, name):
    tree = snapshot.parents[1] / f"trees/{COMMIT}.json"
    tree.parent.mkdir()
    tree.write_text(json.dumps({"files": {"README.md": {}, "generation_config.json": {}}}))
    assert identity(PINNED)
    (snapshot / name).unlink()
    with problem("WeightsUnreachable", "hf download"):
        identity(PINNED)


def test_naming_another_hub_does_not_open_the_cache(snapshot, base):
    with Store(base) as other:
        credentials = {"HF_ENDPOINT": f"{other.origin}/other"}
    with problem("WeightsUnreachable"):
        identity(PINNED, credentials)
