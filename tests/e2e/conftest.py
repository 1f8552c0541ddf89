import base64

import pytest

from tests.e2e.tools import OPERATOR_IMAGE, TEAM, apply, kubectl
from tests.support.cluster import deployment
from tests.support.tiny_models import make_adapter, make_base

# Each adapter gives one reply to everything.
ADAPTERS = {
    "current": {"says": "Soon"},
    "worse": {"says": "Never"},
    "better": {"says": "Shipped"},
    "better-too": {"says": "Shipped", "seed": 2},
    "too-wide": {"says": "Shipped", "r": 16},
}


@pytest.fixture(scope="session", autouse=True)
def weights(tmp_path_factory):
    """Real, tiny LoRA adapters and their base, behind the Service `weights`."""
    folder = tmp_path_factory.mktemp("weights")
    base = make_base(folder / "base", words=["Soon", "Never", "Shipped"])
    for name, settings in ADAPTERS.items():
        make_adapter(folder / name, base, **settings)
    names = ["base", *ADAPTERS]
    server = deployment(
        "weights",
        container={
            "image": OPERATOR_IMAGE,
            "imagePullPolicy": "IfNotPresent",
            "command": ["python", "-m", "http.server", "--directory", "/weights"],
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
            "volumeMounts": [{"name": name, "mountPath": f"/weights/{name}"} for name in names],
        },
    )
    server["spec"]["template"]["spec"]["volumes"] = [
        {"name": name, "configMap": {"name": f"weights-{name}"}} for name in names
    ]
    kubectl("create", "namespace", TEAM)
    apply(server, *(_config_map(folder / name) for name in names))
    kubectl("expose", "deployment", "weights", "--port=8000")
    return folder


def _config_map(folder):
    files = {file.name: base64.b64encode(file.read_bytes()).decode() for file in folder.iterdir()}
    metadata = {"name": f"weights-{folder.name}"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": files}


def pytest_collection_modifyitems(items):
    """The story that begins with a first install goes first."""
    items.sort(key=lambda item: item.path.name != "test_release.py")


def pytest_exception_interact(report):
    """The cluster may be gone by the time that anyone reads of a failure."""
    for arguments in (
        ["get", "pods,adapterrollouts", "--all-namespaces"],
        ["events", "--all-namespaces", "--types=Warning"],
        ["logs", "-n", "goldgate", "--tail=40", "-l", "app.kubernetes.io/name=goldgate"],
        [
            "logs",
            "--tail=20",
            "--all-containers",
            "--ignore-errors",
            "-l",
            "app in (support,pool,llama)",
        ],
    ):
        report.sections.append((" ".join(arguments), kubectl(*arguments, code=None)))
