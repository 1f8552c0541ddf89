"""Finding the server in a pod, and reading its flags and files however they are written."""

import pytest

from goldgate.api.replay import EngineSpec
from goldgate.targets.serving import config_map_names
from tests.targets.pods import container, differs, serving, vllm

TEMPLATE = "{{ messages }}"
SERVE = "vllm serve acme/base --enable-lora --lora-modules a=$ADAPTER"
IN_VLLM = [{"env": "ADAPTER", "container": "vllm"}]
SETTINGS = {"settings": {"METHOD": "fp8", "MORE": "--max-loras 2 --quantization fp8"}}
FROM_SETTINGS = [{"configMapRef": {"name": "settings"}}]
FROM_KEY = {"configMapKeyRef": {"name": "settings", "key": "METHOD"}}


def shell(script):
    return {"name": "vllm", "command": ["sh", "-c", script], "envFrom": FROM_SETTINGS}


@pytest.mark.parametrize(
    "server",
    [
        container("--quantization", "fp8"),
        container("-q=awq", "--quantization=fp8"),
        container("-q", "$(METHOD)", envFrom=FROM_SETTINGS),
        container("--quantization=$(Q)", env=[{"name": "Q", "valueFrom": FROM_KEY}]),
        shell(f"echo starting && exec {SERVE} \\\n  --quantization 'fp8'  # -q awq"),
        shell(f'{SERVE} --quantization "${{METHOD}}"'),
        shell(f"{SERVE} $MORE"),
        shell(
            "python3 -m vllm.entrypoints.openai.api_server --model acme/base --enable-lora $(MORE)"
        ),
    ],
)
def test_flags_in_every_spelling(server):
    target = serving(server, entries=IN_VLLM, config_maps=SETTINGS)
    assert differs(target, vllm()) == ["quantization"]
    assert differs(target, vllm("-q=fp8")) == []


@pytest.mark.parametrize(
    "script", ["vllm serve acme/base $SECRET", 'vllm serve acme/base "$@"', f"{SERVE} -q `cat q`"]
)
def test_what_only_the_pod_knows_is_no_difference(script):
    assert differs(serving(shell(script), entries=IN_VLLM), vllm("-q=fp8")) == []


@pytest.mark.parametrize(
    "args", [["--model", "acme/base", "--lora", "$(ADAPTER)"], ["acme/base", "$(ADAPTER)", "-q=1"]]
)
def test_an_unknown_server_has_no_settings_to_compare(args):
    target = serving({"name": "own", "image": "own:1", "args": args})
    assert differs(target, vllm("-q=fp8", chat_template=TEMPLATE)) == []


def test_a_second_model_in_the_pod_is_not_compared():
    mounts = [{"name": "cache", "mountPath": "/cache"}]
    guard = container(name="guard", args=["acme/guard", "-q=fp8"], volumeMounts=mounts)
    assert differs(serving(guard, container(volumeMounts=mounts))) == []
    own = {"name": "own", "args": ["acme/base", "--adapter", "$(ADAPTER)"]}
    assert differs(serving(guard, own)) == []

    fetch = {"name": "fetch", "command": ["goldgate", "fetch", "$(ADAPTER)", "/cache/a"]}
    loads = ["acme/base", "--lora-modules=a=/cache/a"]
    pod = {"initContainers": [fetch | {"volumeMounts": mounts}]}
    assert differs(serving(guard, container(args=loads, volumeMounts=mounts), **pod)) == ["lora"]


def test_other_servers_are_compared_by_base_and_quantisation():
    tgi = {
        "name": "vllm",
        "image": "ghcr.io/huggingface/text-generation-inference:3",
        "args": ["--quantize", "eetq"],
        "env": [{"name": "MODEL_ID", "value": "acme/other"}],
    }
    assert differs(serving(tgi, entries=IN_VLLM)) == ["baseModel", "quantization"]


ITEMS = {"name": "files", "items": [{"key": "chat", "path": "sub/t.jinja"}]}


@pytest.mark.parametrize(
    ("path", "mount", "volume"),
    [
        ("/t/chat", {"mountPath": "/t/"}, {"configMap": {"name": "files"}}),
        (
            "/t.jinja",
            {"mountPath": "/t.jinja", "subPath": "chat"},
            {"configMap": {"name": "files"}},
        ),
        ("/t/sub/t.jinja", {"mountPath": "/t"}, {"configMap": ITEMS}),
        ("/t/t.jinja", {"mountPath": "/t", "subPath": "sub"}, {"configMap": ITEMS}),
        ("/t/sub/t.jinja", {"mountPath": "/t"}, {"projected": {"sources": [{"configMap": ITEMS}]}}),
    ],
)
def test_a_chat_template_is_read_from_its_config_map(path, mount, volume):
    mounts = [{"name": "v", **mount}, {"name": "certs", "mountPath": "/certs"}]
    target = serving(
        container("--chat-template", path, volumeMounts=mounts),
        volumes=[{"name": "v", **volume}, {"name": "certs", "configMap": {"name": "certs"}}],
        config_maps={"files": {"chat": f"{TEMPLATE}\n"}},
    )
    assert config_map_names(target.workload) == {"files"}
    assert not target.has_unread_sources
    assert differs(target, EngineSpec(chat_template=TEMPLATE)) == []
    assert differs(target, vllm("--chat-template", TEMPLATE)) == []
    assert differs(target, EngineSpec(chat_template="{{ other }}")) == ["chatTemplate"]
    assert differs(target) == ["chatTemplate"]


def test_a_template_that_cannot_be_read_matches_only_the_same_path():
    target = serving(container("--chat-template=/in/image.jinja"))
    assert differs(target, vllm("--chat-template", "/in/image.jinja")) == []
    assert differs(target, vllm(chat_template=TEMPLATE)) == ["chatTemplate"]


def test_a_template_that_only_the_replay_has_is_a_difference():
    assert differs(serving(container()), EngineSpec(chat_template=TEMPLATE)) == ["chatTemplate"]


@pytest.mark.parametrize(
    ("text", "args", "found"),
    [
        ("quantization: fp8", [], []),
        ("max_loras: 2", [], ["quantization"]),
        ("quantization: fp8", ["-q=bitsandbytes"], ["quantization"]),
        ("{not yaml", [], []),
    ],
)
def test_vllms_config_file(text, args, found):
    mounts = [{"name": "v", "mountPath": "/etc/vllm"}]
    target = serving(
        container("--config=/etc/vllm/c.yaml", *args, volumeMounts=mounts),
        volumes=[{"name": "v", "configMap": {"name": "files"}}],
        config_maps={"files": {"c.yaml": text}},
    )
    assert config_map_names(target.workload) == {"files"}
    assert differs(target, vllm("-q=fp8")) == found
