"""What can change an answer and is not in the spec, on the machine where an engine will run."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from goldgate.api.meta import digest_of
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.engines.flags import value_of

_VERSION = re.compile(r"^(?:vllm )?(\d+\.\d+\S*|dev)$", re.MULTILINE)
# These say where a server listens, logs or keeps files, and often differ from pod to pod.
_PLUMBING = re.compile(r"_(HOST|PORT|IP|KEY|LOG|LOGGING|ROOT|PATH|DIR|USAGE|TIMEOUT|BIND)(_|$)")


def runtime_of(spec: EngineSpec) -> dict[str, str]:
    """Equal wherever the same weights and spec answer alike. It takes seconds, and loads no
    weights. A server with a url cannot be seen into, so it has none."""
    if spec.type == "vllm":
        return _vllm_runtime(spec)
    if spec.type == "transformers":
        from goldgate.replay.engines.transformers import runtime

        return runtime(spec)
    return {}


def check_installed(spec: EngineSpec) -> None:
    """At once, as nothing is imported or run."""
    if spec.type == "vllm":
        find_vllm()
    if spec.type == "transformers":
        for library in ("torch", "transformers", "peft"):
            if find_spec(library) is None:
                raise missing_library(library)


def missing_library(name: str | None) -> Problem:
    return Problem(
        Reason.ENGINE_NOT_INSTALLED,
        f"The transformers engine needs {name}: install goldgate[transformers], or for a model "
        "on a server give its endpoint.",
    )


def cpu_kind() -> str:
    return f"cpu {platform.machine()}"


def find_vllm() -> str:
    program = shutil.which("vllm") or shutil.which("vllm", path=sysconfig.get_path("scripts"))
    if program is None:
        raise Problem(
            Reason.ENGINE_NOT_INSTALLED,
            "There is no vllm program where the cases are replayed. Install goldgate[vllm] there, "
            "or use the transformers engine.",
        )
    return program


def _vllm_runtime(spec: EngineSpec) -> dict[str, str]:
    version = _vllm_version(spec.startup_seconds)
    gpus = {} if version.endswith("cpu") else _gpus()
    dtype = value_of(spec.args, "--dtype") or spec.dtype
    if dtype == "auto":
        # vLLM keeps a 16-bit checkpoint's precision where it can. The weights' digest covers that.
        is_old = any(capability < 8 for capability in gpus.values())
        dtype = "float16" if is_old else "bfloat16, or float16 if the model is"
    runtime = {"vllm": version, "dtype": dtype, "device": ", ".join(sorted(gpus)) or cpu_kind()}
    named_files = {
        "chatTemplate": value_of(spec.args, "--chat-template"),
        "generationConfig": _generation_config(spec),
    }
    for key, name in named_files.items():
        # What is no file is the template itself, or one that comes with this version.
        with suppress(OSError, ValueError):
            runtime[key] = hashlib.sha256(Path(name or "").read_bytes()).hexdigest()
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("VLLM_") and not _PLUMBING.search(name)
    }
    if variables:
        runtime["variables"] = digest_of(variables)
    return runtime


def _generation_config(spec: EngineSpec) -> str | None:
    folder = value_of(spec.args, "--generation-config")
    return None if folder in (None, "auto", "vllm") else f"{folder}/generation_config.json"


def _vllm_version(seconds: float) -> str:
    """The program is asked, as it may belong to another Python than this one."""
    program = find_vllm()
    try:
        done = _run([program, "--version"], seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    else:
        if done.returncode == 0 and (versions := _VERSION.findall(done.stdout)):
            return str(versions[-1])
        said = (done.stderr.strip() or done.stdout.strip() or "nothing").splitlines()[-1]
    raise Problem(
        Reason.ENGINE_FAILED,
        f"{program} --version gave no version. Repair vLLM's installation. It said: {said[-300:]}",
    )


def _gpus() -> dict[str, float]:
    """The compute capability of each kind of NVIDIA GPU that this process may use."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap,name", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        rows = [line.split(", ", 3) for line in _run(query, 60).stdout.splitlines()]
        named = (visible or "").split(",")
        # A slice of a GPU has a name of its own, which is not in this list.
        ours = [row for row in rows if set(row[:2]) & set(named)] or rows
        return {name: float(capability) for _, _, capability, name in ours if visible != ""}
    return {}


def _run(command: list[str], seconds: float) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
        check=False,
    )
