"""The command line without a process of its own, which would cost a second each time."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from goldgate.cli.app import main


def goldgate(*arguments):
    out, err, command = io.StringIO(), io.StringIO(), ["goldgate", *map(str, arguments)]
    with (
        patch.object(sys, "argv", command),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return CompletedProcess(command, ended.value.code, out.getvalue(), err.getvalue())


def goldgate_json(*arguments, code=0):
    result = goldgate(*arguments, "-o", "json")
    assert result.returncode == code, result.stdout + result.stderr
    return json.loads(result.stdout)


def error_of(*arguments, code):
    result = goldgate(*arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (code, False), result.stderr
    return result.stderr
