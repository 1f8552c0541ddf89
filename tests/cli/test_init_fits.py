"""What `goldgate init` writes replays as the server serves, and grades what it claims to."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import deployment
from tests.support.in_process import error_of, goldgate_json
from tests.support.operator import config_map

TEMPLATE = "{% for m in messages %}\n  {{ m.content }}\t\n{% endfor %}ع\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*args, cases=(), files=None, lora="--enable-lora"):
    container = {
        "image": "vllm/vllm-openai",
        "args": ["acme/base", lora, "--lora-modules=a=acme/lora", *args],
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    }
    server = deployment("app", annotations={"rollout.goldgate.dev/app": "app"}, container=container)
    volume = {"name": "files", "configMap": {"name": "files"}}
    server["spec"]["template"]["spec"]["volumes"] = [volume]
    Path("serving.yaml").write_text(yaml.safe_dump_all([server, config_map("files", files or {})]))
    rows = (json.dumps({"input": f"Q{n}", "expected": each}) for n, each in enumerate(cases))
    Path("golden.jsonl").write_text("\n".join(rows))
    made = goldgate_json("init", "-f", "serving.yaml", *(["--cases=golden.jsonl"] if cases else []))
    return made["spec"]["replay"]["engine"], " ".join(made["warnings"])


def written(name):
    return yaml.safe_load(Path("app-gate", f"{name}.yaml").read_text())["spec"]


def assert_valid():
    assert goldgate_json("validate", "app-gate", "serving.yaml", "--strict")["valid"]


@pytest.mark.parametrize(
    "args",
    [
        ["--enable-lora-embedding-modules"],
        ["--lora-target-modules", "o_proj", "qkv_proj"],
        ["--default-chat-template-kwargs.enable_thinking=false"],
        ["--reasoning-parser=qwen3", "--quantization=fp8", "--kv-cache-dtype=fp8"],
        ["--chat-template=/in/image.jinja"],
    ],
)
def test_what_changes_an_answer_is_copied(args):
    assert init(*args)[0]["args"] == args
    assert "acceptDifferences" not in written("policy")
    assert_valid()


def test_the_template_and_a_config_file_are_read_from_their_config_map():
    files = {"t": TEMPLATE, "c.yaml": "chat-template: /files/t\nquantization: fp8\napi-key: s3cret"}
    engine, _ = init("--config=/files/c.yaml", files=files)
    assert engine == {"type": "vllm", "chatTemplate": TEMPLATE, "args": ["--quantization=fp8"]}
    assert written("rollout")["replay"]["engine"] == engine
    assert_valid()


def test_a_base_that_follows_a_tag_is_accepted_in_the_open():
    assert "accepts a difference in revision" in init("--revision=v1.0")[1]
    assert written("policy")["acceptDifferences"] == ["revision"]
    assert_valid()


def test_a_server_that_would_ignore_its_adapter_is_not_accepted():
    assert "held while container server has no --enable-lora" in init(lora="--enforce-eager")[1]
    assert "acceptDifferences" not in written("policy")


@pytest.mark.parametrize(
    ("outputs", "grader"),
    [
        (["yes", "New York", 4, "3.5"], "exact"),
        (["send it to the billing team"] * 3, "exact"),
        (["A", "(C)", "b", "D."], "choice"),
        (["Y", "N"], "exact"),
        (["Two and two make four.\n#### 4"], "numeric"),
        (['{"city": "New York", "why": "it is the largest"}'], "jsonMatch"),
    ],
)
def test_answers_that_code_can_grade(outputs, grader):
    init(cases=[{"output": output} for output in outputs])
    assert written("suite")["graders"] == [{"type": grader}]
    assert_valid()


@pytest.mark.parametrize("output", ["It has shipped.", "تم شحن طلبك يوم أمس", "订单已发货。"])
def test_free_text_waits_for_a_grader_that_suits_it(output):
    assert "free text in 1 case" in init(cases=[{"output": output}])[1]
    assert "no grader checks expected.output" in error_of("validate", "app-gate", code=2)
    suite = Path("app-gate/suite.yaml")
    offered = "\n".join(line[1:] for line in suite.read_text().splitlines() if line[:3] == "#  ")
    suite.write_text(suite.read_text().replace("graders: []", f"graders:\n{offered}"))
    assert_valid()


def test_missing_tools_are_named():
    _, notes = init(cases=[{"toolCalls": [{"name": "refund"}]}])
    assert "No tools are offered, yet the cases expect calls to refund" in notes
    assert "ToolsNotOffered" in error_of("validate", "app-gate", code=2)
