"""Builds the images, provides a cluster, and runs tests/e2e on it. See scripts/e2e."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from local import CHECKOUT, WORK
from local.cluster import SERVICES
from local.programs import coredns, helm, install_programs, llama_cpp, mlflow
from real_node import OPERATOR, PAUSE, RUNNER
from real_node.images import Builder
from real_node.isolation import furnish, own_cgroups, run_isolated
from real_node.node import Node

FOLDER = WORK / "e2e"
LAYOUT, STATE = FOLDER / "images", FOLDER / "node"
DEBIAN_PACKAGES = {
    "buildah": "/usr/bin/buildah",
    "catatonit": "/usr/bin/catatonit",
    "containerd": "/usr/bin/containerd",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    "iproute2": "/bin/ip",
    "iptables": "/usr/sbin/iptables",
    "mmdebstrap": "/usr/bin/mmdebstrap",
}


def on_a_node_of_our_own(pytest_arguments: list[str]) -> int:
    if os.geteuid() != 0 or "memory" not in own_cgroups():
        sys.exit("a node of its own takes root and cgroup v1: use --context, with kind for example")
    if missing := [name for name, file in DEBIAN_PACKAGES.items() if not Path(file).exists()]:
        sys.exit(f"install Debian's packages first: apt-get install {' '.join(missing)}")
    # Nothing can be downloaded from inside.
    for install in (
        install_programs,
        helm,
        coredns,
        *([mlflow, llama_cpp] if "E2E_LONG" in os.environ else []),
    ):
        install()
    for stale in (LAYOUT, STATE):
        shutil.rmtree(stale, ignore_errors=True)
    myself = [sys.executable, "-P", "-m", "real_node"]
    subprocess.run(["unshare", "--mount", *myself, "--stage=build"], check=True)
    return run_isolated([*myself, "--stage=node", *pytest_arguments])


def build() -> int:
    builder = Builder(FOLDER / "buildah")
    builder.build()
    for name in (PAUSE, OPERATOR, RUNNER):
        builder.export(name, LAYOUT)
    return 0


def inside(pytest_arguments: list[str]) -> int:
    node = Node(STATE)
    furnish(STATE, SERVICES)
    node.start()
    node.load_images(LAYOUT)
    node.add_volume()
    # The node ends with this process, which is its pid 1's only child.
    os.environ.update(node.environment)
    return run_tests("local", OPERATOR, RUNNER, pytest_arguments)


def on_their_cluster(context: str, images: list[str] | None, pytest_arguments: list[str]) -> int:
    if not images:
        if not context.startswith("kind-"):
            sys.exit("only kind can be handed images: push them, and name them with --images")
        images = [OPERATOR, RUNNER]
        for target, name in zip(("operator", "runner"), images, strict=True):
            options = ["--target", target, "--tag", name, "--build-arg", "PIP_EXTRA_INDEX_URL"]
            subprocess.run(["docker", "build", *options, CHECKOUT], check=True)
        cluster = context.removeprefix("kind-")
        subprocess.run(["kind", "load", "docker-image", "--name", cluster, *images], check=True)
    return run_tests(context, images[0], images[1], pytest_arguments)


def run_tests(context: str, operator: str, runner: str, arguments: list[str]) -> int:
    chosen = {"E2E_CONTEXT": context, "E2E_OPERATOR_IMAGE": operator, "E2E_RUNNER_IMAGE": runner}
    command = [sys.executable, "-m", "pytest", "--exitfirst", "--verbose", "tests/e2e", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=os.environ | chosen, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/e2e", epilog="Other arguments go to pytest.", allow_abbrev=False
    )
    parser.add_argument("--context", help="a throwaway cluster in your kubeconfig")
    parser.add_argument(
        "--images", nargs=2, metavar=("OPERATOR", "RUNNER"), help="NAME:TAG that it can pull"
    )
    parser.add_argument("--long", action="store_true", help="also the tests that take long")
    parser.add_argument("--stage", choices=["build", "node"], help=argparse.SUPPRESS)
    options, rest = parser.parse_known_args()
    if options.long:
        os.environ["E2E_LONG"] = "1"
    if options.context:
        return on_their_cluster(options.context, options.images, rest)
    if options.images:
        parser.error("--images needs --context")
    if options.stage:
        return build() if options.stage == "build" else inside(rest)
    return on_a_node_of_our_own(rest)


if __name__ == "__main__":
    sys.exit(main())
