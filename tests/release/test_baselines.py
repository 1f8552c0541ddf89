"""The base that a baseline is replayed on."""

import pytest

from goldgate.api.models import ModelRef
from goldgate.release.history import ReleaseHistory, choose_rivals
from tests.targets.pods import COMMIT, TRANSFORMERS, container, serving

QUANTISED = "hf://acme/base-4bit"
ON_A_CLAIM = {"volumeMounts": [{"name": "models", "mountPath": "/models"}]}
CLAIM = [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]


def baseline(server, proposed, value="hf://acme/v1"):
    env = [{"name": "ADAPTER", "value": value}] if value else []
    candidate = ModelRef(uri="hf://acme/v2", base_model=proposed)
    target = serving(server | {"env": env}, volumes=CLAIM)
    found = choose_rivals(ReleaseHistory(), candidate, None, target, TRANSFORMERS).baseline
    return found and (found.uri, found.base_model)


@pytest.mark.parametrize(
    ("server", "proposed", "base"),
    [
        (container(), QUANTISED, "hf://acme/base"),
        (container(), None, "hf://acme/base"),
        (container(), "acme/base", "acme/base"),
        (container(f"--revision={COMMIT}"), "hf://acme/base@v0", f"hf://acme/base@{COMMIT}"),
        (container(model="s3://models/base"), QUANTISED, "s3://models/base"),
        (container(model="/models/base", **ON_A_CLAIM), QUANTISED, "/models/base"),
        (container(model="/in/the/image"), QUANTISED, QUANTISED),
    ],
)
def test_the_serving_adapter_is_on_the_workloads_base(server, proposed, base):
    assert baseline(server, proposed) == ("hf://acme/v1", base)


def test_with_no_adapter_serving_it_is_the_workloads_base():
    assert baseline(container(), QUANTISED, None) == ("hf://acme/base", None)


@pytest.mark.parametrize("proposed", [None, QUANTISED])
def test_a_whole_model_is_on_no_base(proposed):
    server = container(args=["--model=$(ADAPTER)"])
    assert baseline(server, proposed, "s3://models/v1") == ("s3://models/v1", None)
