"""What a workload, or a pool, could never load."""

from ast import literal_eval

import pytest

from goldgate.api.target import LoadInto
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.loadable import unloadable
from goldgate.targets.pool import Pool
from goldgate.targets.serving import render
from tests.support.pools import pool_deployment
from tests.support.world import World, state
from tests.targets.pods import ADAPTER, container, serving

MOUNTS = [{"name": "shared", "mountPath": "/adapters"}]
FETCH = {"name": "fetch", "command": ["goldgate", "fetch", "$(ADAPTER)", "/adapters/a"]}


def refusal(target, uri):
    model = ADAPTER.model_copy(update={"uri": uri})
    problem = unloadable(target, model, render(target.entries, model))
    return problem and problem.message


@pytest.mark.parametrize(
    ("uri", "template", "said"),
    [
        ("/adapters/v2", "{uri}", None),
        ("hf://acme/lora@main", "{repo}", None),
        ("s3://models/v2", "/adapters/{path}", None),
        ("/elsewhere/v2", "{uri}", "mounts nothing at /elsewhere/v2"),
        ("/adapters-old/v2", "{uri}", "mounts nothing"),
        ("/adapters/v2", None, "would take the digest"),
        *(
            (uri, "{uri}", "reads a path")
            for uri in ("s3://m/v2", "https://m.test/a", "models:/a/2")
        ),
    ],
)
@pytest.mark.parametrize("entry", [{"env": "ADAPTER"}, {"flag": "--lora-modules", "item": "a"}])
def test_a_server_is_given_only_what_it_can_read(uri, template, said, entry):
    target = serving(container(volumeMounts=MOUNTS), entries=[entry | {"value": template}])
    found = refusal(target, uri)
    assert said in found if said else found is None


def test_an_image_may_hold_its_releases_side_by_side():
    server = container(env=[{"name": "ADAPTER", "value": "/opt/v1"}])
    target = serving(server, entries=[{"env": "ADAPTER", "value": "{uri}"}])
    assert (refusal(target, "/opt/v2"), "mounts nothing" in refusal(target, "/nfs/v2")) == (
        None,
        True,
    )


def test_fetch_reads_any_uri_but_no_path_that_it_lacks():
    server = container(volumeMounts=MOUNTS)
    server["args"][-1] = "a=/adapters/a"
    target = serving(server, initContainers=[FETCH | {"volumeMounts": MOUNTS}])
    assert refusal(target, "models:/a/2") is None
    assert "container fetch" in refusal(target, "/nfs/v2")


def test_it_is_refused_before_any_trial():
    world = World()
    world.container.update(command=["vllm", "serve"], args=container()["args"])
    world.release("better-1")
    assert (state(world), world.replayed, world.patches) == (("Error", "UnwritableValue"), [], [])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("--host=127.0.0.1", "--host=0.0.0.0", "lets any client load"),
        ("'--host=127.0.0.1', ", "", "lets any client load"),
        ("--port=8001", "--port=8000", "lacks --port=8001"),
        ("readinessProbe", "livenessProbe", "no readinessProbe"),
        ("'value': 'true'", "'value': '0'", "lacks VLLM_ALLOW"),
        ("'env': [", "'env': [{'name': 'VLLM_LORA_RESOLVER_CACHE_DIR'}, ", "has a LoRA resolver"),
        ("'vllm-goldgate', '/loaded'", "'vllm-goldgate', '/adapters'", "does not mount one volume"),
        ("'mountPath': '/adapters'", "'mountPath': '/other'", "mounts nothing at /adapters/v2"),
    ],
)
def test_a_pool_that_is_unsafe_or_cannot_work_gets_no_release(old, new, said):
    def obstacle(body):
        pool = Pool(Deployment(body), LoadInto(deployment="vllm", name="a"), {}, {})
        return pool.obstacle(ADAPTER.model_copy(update={"uri": "/adapters/v2"}))

    assert obstacle(pool_deployment()) is None
    assert said in obstacle(literal_eval(repr(pool_deployment()).replace(old, new))).message
