"""bash, with this environment's `goldgate` first on its path."""

import os
import shlex
import subprocess
import sys
from pathlib import Path


def bash(script, *, cwd=None, path=(), **variables):
    folders = [Path(sys.executable).parent, *path, os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))} | variables
    return subprocess.run(
        ["bash", "-ec", script],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )


def completions(line):
    """What Tab offers at the end of the line, through the script that users install."""
    words = line.split(" ")
    result = bash(
        'eval "$(goldgate --show-completion)"\n'
        f"COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}\n"
        '_goldgate_completion goldgate; echo "${COMPREPLY[@]}"'
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()
