"""etcd, Helm, llama.cpp and the Kubernetes programs, from conda-forge, and MLflow."""

import asyncio
import fcntl
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from local import CHECKOUT, WORK

PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"]
PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]


def install_programs() -> Path:
    """The folder that holds them."""
    return _installed("cluster-bin", PACKAGES, PROGRAMS)


def helm() -> Path:
    return _installed("helm-bin", ["kubernetes-helm=4"], ["helm"]) / "helm"


def coredns() -> Path:
    return _installed("coredns-bin", ["coredns"], ["coredns"]) / "coredns"


def argo_cd() -> Path:
    """The folder. The command line's program is also each of Argo CD's servers."""
    return _installed("argocd-bin", ["argocd-cli=3.4", "redis-server"], ["argocd", "redis-server"])


def gitea() -> Path:
    return _installed("gitea-bin", ["gitea=1.25"], ["gitea"]) / "gitea"


def llama_cpp() -> Path:
    """The folder that holds its server and its quantiser."""
    return _installed("llama-bin", ["llama.cpp ==9222 cpu*"], ["llama-server", "llama-quantize"])


def mlflow() -> Path:
    """From PyPI, in an environment of its own, with only what its server needs."""
    packages = ["mlflow-skinny==3.19.0", "aiohttp", "alembic", "flask", "flask-cors", "pandas"]
    return _installed("mlflow-bin", packages, ["mlflow"], _pip_install) / "mlflow"


def _pip_install(prefix: Path, packages: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(prefix / "bin/python")]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *packages], check=True)


def _installed(
    name: str,
    packages: list[str],
    programs: list[str],
    how: Callable[[Path, list[str]], None] | None = None,
) -> Path:
    """Downloads only the first time, and once, however many ask at once."""
    folder = WORK / name / "bin"
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((folder / program).exists() for program in programs):
            (how or install)(folder.parent, packages)
    return folder


def install(prefix: Path, packages: list[str]) -> None:
    command = [sys.executable, "-m", "local.programs", str(prefix), *packages]
    subprocess.run(command, cwd=CHECKOUT / "scripts", check=True)


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler

    cache = WORK / "conda-cache"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can crash an interpreter that is shutting down, hence a process of its own.
    os._exit(0)
