"""Namespaces and cgroups that keep the node off this machine's network, and end with it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

ADDRESS = "10.244.0.1"
BRIDGE = "pods0"

_CGROUPS = Path("/sys/fs/cgroup")
# The kubelet sets these for the whole machine, unless it finds them set. It is shown copies.
_KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def own_cgroups() -> dict[str, str]:
    """This process's path in each cgroup v1 hierarchy, by the hierarchy's controllers."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return {controllers: path for _, controllers, path in rows if controllers}


def run_isolated(command: Sequence[str | Path]) -> int:
    """Run `command` as the only child of a new pid 1, with no route to anywhere."""
    kinds = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
    with _child_cgroups() as groups:

        def join() -> None:
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        unshare = ["unshare", *kinds, "--kill-child", "--mount-proc", "catatonit", "--"]
        return subprocess.run([*unshare, *command], preexec_fn=join, check=False).returncode


def furnish(folder: Path, services: str) -> None:
    """Give the new namespaces what a kubelet expects of a machine."""
    if os.getppid() != 1 or Path("/proc/1/comm").read_text().strip() != "catatonit":
        raise RuntimeError("this would change the machine itself: use run_isolated")
    _run("mount", "-t", "sysfs", "sysfs", "/sys")
    for place in ("/run", _CGROUPS):
        _run("mount", "-t", "tmpfs", "tmpfs", place)
    for controllers in own_cgroups():
        options = f"none,{controllers}" if "=" in controllers else controllers
        _run("mount", "--mkdir", "-t", "cgroup", "-o", options, "cgroup", _hierarchy(controllers))
    for place in ("lib", "log"):
        (folder / place).mkdir()
        _run("mount", "--bind", folder / place, f"/var/{place}")
    for name, value in _KERNEL_SETTINGS.items():
        copy = folder / name.replace("/", ".")
        copy.write_text(f"{value}\n")
        _run("mount", "--bind", copy, f"/proc/sys/{name}")
    _run("mount", "--make-rshared", "/")

    _run("ip", "link", "set", "lo", "up")
    # A fixed hardware address, or the bridge would take another with each new pod.
    _run("ip", "link", "add", BRIDGE, "up", "address", "02:67:67:00:00:01", "type", "bridge")
    _run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)
    _run("ip", "route", "add", services, "dev", BRIDGE)
    for switch in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", switch).write_text("1")


@contextlib.contextmanager
def _child_cgroups() -> Iterator[list[Path]]:
    """Below the caller's own, so that its limits hold for the node too."""
    groups = []
    try:
        for controllers, path in own_cgroups().items():
            group = _hierarchy(controllers) / path.lstrip("/") / f"goldgate-e2e-{os.getpid()}"
            group.mkdir()
            groups.append(group)
            if controllers == "cpuset":
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (group / name).write_text((group.parent / name).read_text())
        yield groups
    finally:
        for group in groups:
            _remove(group)


def _remove(group: Path) -> None:
    # A cgroup stays busy for a moment after its last process is killed.
    for _ in range(100):
        with contextlib.suppress(OSError):
            for path, _folders, _files in os.walk(group, topdown=False):
                Path(path).rmdir()
            return
        time.sleep(0.1)
    raise RuntimeError(f"could not remove the cgroup {group}")


def _hierarchy(controllers: str) -> Path:
    return _CGROUPS / controllers.removeprefix("name=")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)
