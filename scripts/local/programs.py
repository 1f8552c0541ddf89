"""etcd and the Kubernetes programs, from conda-forge."""

import asyncio
from pathlib import Path

from local import WORK

PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"]
PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]


def install_programs() -> Path:
    """The folder that holds them. Downloads only the first time."""
    prefix = WORK / "cluster-bin"
    if not all((prefix / "bin" / name).exists() for name in PROGRAMS):
        asyncio.run(_install(prefix, cache=WORK / "conda-cache"))
    return prefix / "bin"


async def _install(prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
