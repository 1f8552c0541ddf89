import json
import re

import pytest
import yaml

from goldgate.controller.settings import Profile, Receiver, Settings
from local import CHECKOUT
from tests.support.chart import CHART, POSTGRES, HelmError, container_of, helm, render, settings_of


def environment(manifests):
    return {e["name"]: e for e in container_of(manifests["Deployment", "goldgate"])["env"]}


def test_the_chart_passes_helms_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/install.md").read_text(), re.S)
)
def test_the_manuals_values_change_what_is_installed(example):
    assert render(yaml.safe_load(example)) != render({})


def test_rendering_twice_gives_the_same_manifests_as_argo_cd_needs():
    assert render({}) == render({})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "SQLite has room for one operator"),
        ({"replica": 2}, "additional properties 'replica' not allowed"),
        ({"ray": {"mode": "KubeRay"}}, "must be one of 'builtin', 'existing', 'kuberay'"),
        ({"ray": {"mode": "existing"}}, "needs ray.existing.address"),
        ({"settings": {"maxAtempts": 3}}, "maxAtempts"),
        ({"namespaces": ["a b"]}, "does not match pattern"),
        ({"settings": {"namespaces": ["a"]}}, "set namespaces, not settings.namespaces"),
        ({"settings": {"profiles": {"default": {"address": "http://r"}}}}, "ray.mode decides"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_cause(values, message):
    with pytest.raises(HelmError, match=message):
        render(values)


def test_the_schema_knows_exactly_the_operators_settings():
    settings = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]
    inner = (
        settings["properties"][k]["additionalProperties"] for k in ("profiles", "notifications")
    )

    for schema, model in zip((settings, *inner), (Settings, Profile, Receiver), strict=True):
        assert schema["propertyNames"]["enum"] == [f.alias for f in model.model_fields.values()]


def test_postgresql_allows_two_replicas_and_needs_no_volume():
    manifests = render(POSTGRES)

    assert manifests["Deployment", "goldgate"]["spec"]["replicas"] == 2
    source = environment(manifests)["GOLDGATE_DATABASE_URL"]["valueFrom"]
    assert source == {"secretKeyRef": {"name": "postgres", "key": "url"}}
    assert ("PersistentVolumeClaim", "goldgate") not in manifests


def test_an_existing_ray_replaces_the_charts_own():
    existing = {"address": "http://ray.ray.svc:8265", "tokenSecret": {"name": "ray"}}
    manifests = render({"ray": {"mode": "existing", "existing": existing}})

    profile = settings_of(manifests["ConfigMap", "goldgate-settings"]).profiles["default"]
    assert profile.address == existing["address"]
    assert environment(manifests)[profile.token_env]["valueFrom"]["secretKeyRef"]["name"] == "ray"
    assert not [kind for kind, name in manifests if name == "goldgate-ray"]


def test_the_users_settings_are_kept_and_a_change_restarts_the_operator():
    settings = {"trajectoryDays": 7, "profiles": {"default": {"maxConcurrentEvaluations": 1}}}
    changed = render({"settings": settings, "namespaces": ["support"]})

    read = settings_of(changed["ConfigMap", "goldgate-settings"])
    assert (read.trajectory_days, read.namespaces) == (7, ["support"])
    assert read.profiles["default"].max_concurrent_evaluations == 1
    assert read.profiles["default"].address == "http://goldgate-ray.goldgate.svc:8265"
    pods = [each["Deployment", "goldgate"]["spec"]["template"] for each in (changed, render({}))]
    assert pods[0]["metadata"]["annotations"] != pods[1]["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("values", "operator", "ray"),
    [
        ({"image": {"tag": 20261226}}, "goldgate:20261226", "goldgate:20261226"),
        ({"image": {"tag": "1"}, "ray": {"image": {"repository": "gpu"}}}, "goldgate:1", "gpu:1"),
        (
            {"image": {"tag": "1"}, "ray": {"image": {"tag": "1-gpu"}}},
            "goldgate:1",
            "goldgate:1-gpu",
        ),
        ({"image": {"digest": "sha256:" + "a" * 64}}, *["goldgate@sha256:" + "a" * 64] * 2),
    ],
)
def test_rays_image_follows_the_operators_unless_it_is_named(values, operator, ray):
    manifests = render(values)

    images = [
        container_of(manifests["Deployment", n])["image"] for n in ("goldgate", "goldgate-ray")
    ]
    assert images == [operator, ray]


@pytest.mark.parametrize("gpu", ["nvidia.com/gpu", "nvidia.com/mig-3g.40gb", "amd.com/gpu"])
def test_ray_counts_only_the_gpus_that_its_pod_was_given(gpu):
    ray = {"resources": {"limits": {gpu: 2}}}
    with_two = render({"ray": ray})
    per_run = render({"ray": ray | {"mode": "kuberay"}})["ConfigMap", "goldgate-settings"]

    assert "--gpus=2" in container_of(with_two["Deployment", "goldgate-ray"])["args"]
    assert settings_of(per_run).profiles["default"].kube_ray.gpu_resource == gpu
    assert "--gpus=0" in container_of(render({})["Deployment", "goldgate-ray"])["args"]


def test_the_dashboard_arrives_whole():
    manifests = render({"monitoring": {"dashboard": {"enabled": True}}})

    shipped = manifests["ConfigMap", "goldgate-dashboard"]["data"]["goldgate.json"]
    assert json.loads(shipped) == json.loads((CHART / "monitoring/dashboard.json").read_text())
