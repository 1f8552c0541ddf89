"""`init`, the examples and completion, on the real API server and through the real kubectl."""

from pathlib import Path

from tests.support.cluster import deployment
from tests.support.in_process import error_of, goldgate_json
from tests.support.shell import bash, completions

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_steps_that_init_prints_work_and_tab_finds_the_names(cluster, namespace, tmp_path):
    server = {"image": "vllm/vllm-openai", "args": ["--model=acme/whole", "--max-model-len=64"]}
    cluster.apply(deployment("chat", container=server), namespace)
    cluster.kubectl("expose", "deployment/chat", "--port=80", "--target-port=8000", "-n", namespace)
    assert completions(f"goldgate init -n {namespace} ") == ["chat"]
    assert "no Deployment chatt" in error_of("init", "chatt", "-n", namespace, code=2)

    made = goldgate_json("init", "chat", "-n", namespace, "--dir", tmp_path / "the gate")
    # The last one waits for an operator.
    result = bash("\n".join(made["next"][:-1]), path=[cluster.programs])
    assert result.returncode == 0, result.stderr
    spec = cluster.get("AdapterRollout", "chat", namespace)["spec"]
    assert (spec["verify"]["service"], spec["verify"]["port"]) == ("chat", 80)
    annotations = cluster.get("Deployment", "chat", namespace)["metadata"]["annotations"]
    assert made["annotation"].items() <= annotations.items()

    assert completions(f"goldgate approve -n {namespace} c") == ["chat"]
    assert completions(f"goldgate approve -n {namespace} x") == []
    again = error_of("init", "chat", "-n", namespace, "--dir", tmp_path / "again", code=2)
    assert "replace AdapterRollout chat, ConfigMap chat-golden, EvalSuite chat:" in again


def test_the_examples_are_accepted_as_kustomize_renders_them(cluster, namespace, tmp_path):
    for example, cases in (("legal", 40), ("vllm", 54)):
        rendered = cluster.kubectl("kustomize", EXAMPLES / example)
        file = tmp_path / f"{example}.yaml"
        file.write_text(rendered.replace("namespace: support", f"namespace: {namespace}"))
        cluster.kubectl("apply", "--server-side", "--dry-run=server", "-n", namespace, "-f", file)
        assert goldgate_json("validate", "--strict", file)["resources"][0]["cases"] == cases
