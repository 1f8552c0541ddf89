import json
import subprocess

import yaml

from goldgate.controller.settings import Settings
from local import CHECKOUT
from local.programs import helm as helm_program

CHART = CHECKOUT / "charts/goldgate"
POSTGRES = {"database": {"urlSecret": {"name": "postgres"}}, "replicas": 2}


class HelmError(Exception):
    pass


def helm(*arguments, values=None):
    """Against the cluster of KUBECONFIG, which the cluster tests point at their own."""
    options = [] if values is None else ["--values", "-"]
    result = subprocess.run(
        [helm_program(), *arguments, *options],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise HelmError(result.stderr)
    return result.stdout


def render(values):
    """The manifests by kind and name."""
    values = values | {"crds": {"enabled": False}}
    text = helm("template", "goldgate", CHART, "--namespace=goldgate", values=values)
    found = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def settings_of(config_map):
    return Settings.model_validate(yaml.safe_load(config_map["data"]["settings.yaml"]))


def container_of(deployment):
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    return container
