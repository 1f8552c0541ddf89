import json
import shutil
from contextlib import contextmanager

import pytest

from goldgate.api.models import ModelRef
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.replay.weights.models import resolve

REFUND = '<tool_call>{"name": "refund", "arguments": {"id": 412}}</tool_call>'
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}
    for name, properties in [
        ("get_order", {"id": {"type": "integer"}, "code": {"type": "string"}}),
        ("refund", {"id": {"type": "integer"}}),
    ]
]


def identity(uri, credentials=None, **fields):
    return resolve(ModelRef(uri=str(uri), **fields), EngineSpec(), credentials or {})


def edited(folder, copy, name="adapter_config.json", **changes):
    """A copy of the folder with other values in one of its JSON files."""
    shutil.copytree(folder, copy)
    (copy / name).write_text(json.dumps(json.loads((copy / name).read_text()) | changes))
    return copy


def calls_in(trajectory):
    return [(c.name, c.arguments) for message in trajectory.messages for c in message.tool_calls]


@contextmanager
def problem(reason, words=""):
    with pytest.raises(Problem) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
    assert words in caught.value.message
