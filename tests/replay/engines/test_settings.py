"""A field of the engine works, or is refused before anything is loaded."""

import pytest

from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.replay.engines.opening import check_access, open_engine
from goldgate.replay.engines.settings import check_settings
from tests.replay.engines.helpers import problem

TEMPLATE = "{{ messages[-1].content }}"
ENDPOINT = {"type": "endpoint", "url": "http://127.0.0.1:1/v1"}
AGENT = ENDPOINT | {"type": "agent"}
VLLM = {"type": "vllm"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            ENDPOINT | {"chatTemplate": TEMPLATE},
            "chatTemplate. Remove it, and set it on the server",
        ),
        (AGENT | {"chatTemplate": TEMPLATE}, "no use for chatTemplate"),
        (ENDPOINT | {"dtype": "float16"}, "no use for dtype"),
        (AGENT | {"extraBody": {"maxSteps": 2}}, "its own maxSteps"),
        ({"extraBody": {"response_format": {}}}, "cannot apply response_format"),
        ({"extraBody": {"temperature": None}}, "cannot apply temperature"),
        ({"extraBody": {"top_k": "many"}}, "top_k"),
        ({"extraBody": {"chat_template_kwargs": "think"}}, "chat_template_kwargs"),
        ({"extraBody": {"chat_template_kwargs": {"tokenize": True}}}, "tokenize is no variable"),
        ({"chatTemplate": "/templates/chat.jinja"}, "Give the text"),
        ({"chatTemplate": "\n{% for m in messages %}"}, "not valid Jinja: line 2"),
        ({"chatTemplate": "{{" + "(" * 5000}, "nested too deeply"),
        (VLLM | {"chatTemplate": TEMPLATE, "args": ["--chat-template=a"]}, "Keep only one"),
        (VLLM | {"chatTemplate": TEMPLATE, "args": ["--chat_template", "a"]}, "Keep only one"),
        (VLLM | {"dtype": "float32", "args": ["--dtype", "half"]}, "Keep only one"),
    ],
)
async def test_what_would_be_ignored_still_parses_and_is_refused(fields, words):
    spec = EngineSpec.model_validate(fields)
    with problem("InvalidEngineArgs", words):
        await check_access(spec, {}, {})
    with problem("InvalidEngineArgs", words):
        open_engine(spec, {}, {})


@pytest.mark.parametrize(
    "fields",
    [
        # The API server writes every default into a resource.
        EngineSpec().to_json() | {"retries": 0, "timeoutSeconds": 5, "startupSeconds": 5},
        ENDPOINT | {"dtype": "auto", "startupSeconds": 5},
        VLLM | {"chatTemplate": TEMPLATE, "args": ["--chat-template-content-format=string"]},
        VLLM | {"args": ["--dtype=half"], "extraBody": {"response_format": {}}},
        {"chatTemplate": "{% for m in messages %}{% generation %}{% endgeneration %}{% endfor %}"},
    ],
)
def test_what_works_is_accepted(fields):
    check_settings(EngineSpec.model_validate(fields))


def test_the_template_is_in_the_fingerprint():
    one, other = (EngineSpec(chat_template=TEMPLATE + end) for end in ("", "."))
    assert settings_fingerprint(one) != settings_fingerprint(other)
