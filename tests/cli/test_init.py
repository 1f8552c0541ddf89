"""`goldgate init` on manifests. tests/cluster/operator/test_runbook.py has it on a cluster."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from goldgate.api.models import ModelIdentity
from goldgate.controller.decide.evaluation import is_serving
from goldgate.manifests.reading import find, read_manifests, read_suite
from goldgate.manifests.rollout_checks import serving_in
from goldgate.release.history import ReleaseHistory
from tests.support.cli import goldgate as goldgate_process
from tests.support.cluster import deployment
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import config_map, resource
from tests.support.runs import a_run

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMIT = "3f9c2e1" + "0" * 33
INITIAL = [{"configMapRef": {"name": "initial"}}]
OPTED_IN = {"rollout.goldgate.dev/app": "app"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def vllm(*args, **container):
    return {"image": "vllm/vllm-openai", "args": list(args), "envFrom": INITIAL} | container


def serving(container, *others, annotations=OPTED_IN):
    values = {"MODEL": "acme/whole", "ADAPTER": "acme/lora", "NAME": "no"}
    server = deployment("app", annotations=annotations, container=container)
    text = yaml.safe_dump_all([server, config_map("initial", values), *others])
    Path("serving.yaml").write_text(text)
    return "-f", "serving.yaml"


def test_a_place_in_git_is_pinned_so_that_a_copy_cannot_commit_elsewhere():
    place = {"url": "https://git.test/deploy.git", "file": "values.yaml", "path": "live.model"}
    options = [*(f"--git-{key}={value}" for key, value in place.items()), "--git-secret=key"]
    assert "--git-path" in error_of("init", *serving(vllm("acme/whole")), *options[:2], code=2)
    assert "envFrom" in error_of("init", *serving(vllm("--model=$(MODEL)")), *options, code=2)

    said = goldgate_json("init", *serving(vllm("--model", "acme/whole")), *options)
    assert said["spec"]["target"]["git"] == place | {"branch": "main", "secretRef": {"name": "key"}}
    assert "kubectl label secret/key goldgate.dev/readable=true" in said["next"]
    assert not any("undoes a promotion" in each for each in said["warnings"])
    policy = yaml.safe_load(Path("app-gate/policy.yaml").read_text())
    assert policy["spec"]["restrictions"]["git"] == place | {"branch": "main"}


def would_only_be_measured(*paths):
    """The operator's own rule, for the candidate as a job would pin it."""
    manifests = read_manifests([Path(path) for path in paths])
    [rollout] = manifests.rollouts
    spec = rollout.resource.spec
    server = find(manifests.of_kind(spec.target.kind), spec.target.name, rollout.namespace)
    pinned = spec.candidate.unresolved()
    if uri := spec.candidate.uri:
        pinned = ModelIdentity(
            uri=uri if "@" in uri or "hf:" not in uri else f"{uri}@{COMMIT}", sha256="a" * 64
        )
    seen = SimpleNamespace(spec=spec, state=SimpleNamespace(history=ReleaseHistory()))
    run = a_run("r", requested=spec.candidate, candidate=pinned)
    return is_serving(seen, serving_in(manifests, server, rollout), run)


@pytest.mark.parametrize(
    ("container", "options", "candidate", "entries"),
    [
        (
            vllm("--model", "acme/whole"),
            (),
            {"uri": "hf://acme/whole"},
            [{"flag": "--model", "value": "{repo}"}],
        ),
        (
            vllm("$(MODEL)", f"--revision={COMMIT}"),
            (),
            {"uri": f"hf://acme/whole@{COMMIT}"},
            [{"env": "MODEL", "value": "{repo}"}, {"flag": "--revision", "value": "{revision}"}],
        ),
        (
            vllm("acme/base", "--enable-lora", "--lora_modules", "a=acme/a", "b=s3://models/b"),
            ("--adapter", "a", "--name", "app"),
            {"uri": "hf://acme/a", "baseModel": "hf://acme/base"},
            [{"flag": "--lora_modules", "item": "a", "value": "{repo}"}],
        ),
        (
            {
                "command": [
                    "sh",
                    "-c",
                    "# Go.\nvllm serve acme/base \\\n --enable-lora --lora-modules a=$ADAPTER",
                ],
                "envFrom": INITIAL,
            },
            (),
            {"uri": "hf://acme/lora", "baseModel": "hf://acme/base"},
            [{"env": "ADAPTER", "container": "server", "value": "{repo}"}],
        ),
        (
            {"env": [{"name": "LORA_ADAPTERS", "value": "acme/sql"}]},
            (),
            {"uri": "hf://acme/sql"},
            [{"env": "LORA_ADAPTERS", "item": "acme/sql", "value": "{repo}@{revision}"}],
        ),
        (
            {"args": ["--use=$(NAME)"], "envFrom": INITIAL},
            ("--endpoint", "http://models/v1"),
            {"model": "no"},
            [{"env": "NAME"}],
        ),
    ],
    ids=["flag", "revision", "one-of-two", "shell", "tgi", "by-name"],
)
def test_the_candidate_is_what_is_serving(container, options, candidate, entries):
    spec = goldgate_json("init", *serving(container), *options)["spec"]
    assert (spec["candidate"], spec["target"]["set"]) == (candidate, entries)
    assert goldgate_json("validate", "app-gate", "serving.yaml")["errors"] == []
    assert would_only_be_measured("app-gate", "serving.yaml")


def test_the_vllm_example_gets_the_rollout_that_was_written_for_it():
    folder = EXAMPLES / "vllm"
    text = "---\n".join(
        (folder / f"{n}.yaml").read_text() for n in ("deployment", "service", "initial")
    )
    result = goldgate_process("init", "-f", "-", "-o", "json", input=text)
    spec = json.loads(result.stdout)["spec"]
    written = yaml.safe_load((folder / "rollout.yaml").read_text())["spec"]
    for key in ("suiteRef", "policyRef", "candidate", "target"):
        assert spec[key] == written[key]
    assert spec["replay"]["engine"]["args"] == written["replay"]["engine"]["args"]
    assert spec["replay"]["secretRefs"] == written["replay"]["secretRefs"]
    assert spec["verify"] == written["verify"] | {"port": 8000}


def test_the_policy_holds_a_rollout_to_the_verify_that_was_written():
    files = [EXAMPLES / "vllm" / f"{name}.yaml" for name in ("deployment", "service", "initial")]
    goldgate("init", *(word for file in files for word in ("-f", str(file))))
    [policy], [rollout] = (list(Path().rglob(f"{name}.yaml")) for name in ("policy", "rollout"))
    demanded = yaml.safe_load(policy.read_text())["spec"]["restrictions"]["verify"]
    assert demanded == yaml.safe_load(rollout.read_text())["spec"]["verify"]


@pytest.mark.parametrize(
    ("file", "options", "uri"),
    [
        ("vllm_command_runtime_lora", (), "hf://Qwen/Qwen2.5-Coder-1.5B-Instruct"),
        (
            "vllm_json_modules_sidecar",
            ("--adapter", "food-review-1"),
            "hf://SriSanth2345/Qwen-1.5B-Tweet-Generations",
        ),
        (
            "tgi_env",
            ("--adapter", "google-cloud-partnership/gemma-2-2b-it-lora-sql"),
            "hf://google-cloud-partnership/gemma-2-2b-it-lora-sql",
        ),
    ],
)
def test_public_manifests_are_adopted(public_data, file, options, uri):
    manifest = public_data / f"manifests/{file}.yaml"
    made = goldgate_json("init", "-f", manifest, "--dir", "gate", *options)
    assert made["spec"]["candidate"]["uri"] == uri
    assert would_only_be_measured("gate", manifest)


@pytest.mark.parametrize(
    ("container", "remedy"),
    [
        ({}, "names no model or adapter"),
        (vllm("acme/whole"), "value: $(GATED_MODEL)"),
        (vllm("--model=/in/image"), "from its image"),
        (vllm("--model=/models/$(NAME)"), "from a variable. To make it fit"),
        (vllm("--model=$(UNSET)"), "gives UNSET no value"),
        (vllm("--model=acme/whole", "--revision=main"), "write the commit's 40 digits"),
        (vllm("acme/base", "--lora-modules", "a=x/a", "b=x/b"), "serves a, b: name the one"),
        ({"command": ["sh", "-c", "vllm serve --model a/b"]}, "inside a shell string"),
        ({"args": "--model=a/b"}, "serving.yaml:16: spec.template.spec.containers.0.args"),
    ],
)
def test_what_cannot_be_gated_is_refused_with_the_remedy(container, remedy):
    assert remedy in error_of("init", *serving(container), code=2)
    assert not Path("app-gate").exists()


def test_a_servers_key_is_never_copied():
    container = vllm("--model=a/b", "--api-key", "hunter2", "--max-model-len", "64")
    shown = goldgate("init", *serving(container)).stdout
    written = "".join(file.read_text() for file in Path("app-gate").iterdir())
    assert "--max-model-len=64" in written
    assert "hunter2" not in written + shown


def test_a_golden_set_is_copied_as_it_is_and_read_with_its_columns():
    Path("Golden set.CSV").write_bytes("q;a\r\nما اللون؟;أحمر\r\n".encode("utf-8-sig"))
    columns = "--field", "input=q", "--field", "expected.output=a"
    goldgate_json("init", *serving(vllm("--model=a/b")), "--cases", "Golden set.CSV", *columns)
    [case] = read_suite(Path("app-gate")).cases
    assert (case.input, case.expected.output) == ("ما اللون؟", "أحمر")
    assert Path("app-gate/cases.csv").read_bytes() == Path("Golden set.CSV").read_bytes()


@pytest.mark.parametrize("name", ["rollout.yaml", "cases.jsonl", "kustomization.yml"])
def test_nothing_is_written_beside_a_file_that_is_in_the_way(name):
    Path("app-gate").mkdir()
    Path("app-gate", name).write_text("mine")
    assert f"already app-gate/{name}" in error_of("init", *serving(vllm("--model=a/b")), code=2)
    assert {f.name: f.read_text() for f in Path("app-gate").iterdir()} == {name: "mine"}


def test_running_it_twice_changes_nothing():
    given = serving(vllm("--model=a/b"))
    assert goldgate_json("init", *given) == goldgate_json("init", *given)


@pytest.mark.parametrize(
    ("existing", "annotations"),
    [(config_map("app-golden", {}), OPTED_IN), (resource("GatePolicy", "app", {}), {})],
)
def test_it_writes_nothing_that_would_replace_a_resource(existing, annotations):
    given = serving(vllm("--model=a/b"), existing, annotations=annotations)
    assert f"would replace {existing['kind']} app" in error_of("init", *given, code=2)
    assert goldgate_json("init", *given, "--name", "other")["rollout"] == "other"


def test_a_policy_that_the_deployment_demands_is_used_and_not_written():
    policy = resource("GatePolicy", "strict", {"restrictions": {"suites": ["approved"]}})
    demand = {"rollout.goldgate.dev/app": "strict"}
    made = goldgate_json("init", *serving(vllm("--model=a/b"), policy, annotations=demand))
    assert made["spec"]["policyRef"] == {"name": "strict"}
    assert "allows only the suites approved" in " ".join(made["warnings"])
    assert read_manifests([Path("app-gate")]).policies == []
    assert "policy" not in Path("app-gate/kustomization.yaml").read_text()


def test_the_next_steps_opt_in_and_keep_the_users_cluster():
    given = serving(vllm("--model=a/b"), annotations={})
    made = goldgate_json("init", "deploy/app", *given, "-n", "shop", "--context", "a b")
    where = "'--context=a b' --namespace=shop"
    assert made["next"] == [
        "goldgate validate ./app-gate",
        f"kubectl {where} annotate deployment/app rollout.goldgate.dev/app=app",
        f"kubectl {where} apply --server-side -k ./app-gate",
        f"goldgate status app {where} --watch",
    ]


SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "app"},
    "spec": {"selector": {"app": "app"}, "ports": [{"port": 8000}]},
}


@pytest.mark.parametrize(
    ("container", "cause"),
    [
        (vllm("--model=a/b", "--served-model-name", "$(NAME)"), None),
        (vllm("--model=a/b", "--served-model-name", "$(UNSET)"), "under what name"),
        (vllm("a/b", "--lora-modules", "$(UNSET)=a/lora"), "under what name"),
        (vllm("--model=a/b", envFrom=[{"configMapRef": {"name": "key"}}]), "wants a key"),
        (vllm("--model=a/b", envFrom=[{"secretRef": {"name": "any"}}]), "may hold VLLM_API_KEY"),
    ],
)
def test_verify_is_written_only_where_it_can_pass(container, cause):
    key = config_map("key", {"VLLM_API_KEY": "k"})
    made = goldgate_json("init", *serving(container, SERVICE, key))
    assert made["spec"].get("verify", {}).get("model") == (None if cause else "no")
    assert not cause or cause in " ".join(made["warnings"])


@pytest.mark.parametrize("value", ["${N:-2}", "$(nvidia-smi -L | wc -l)", "`cat n`", "$((1 + 1))"])
def test_what_only_a_shell_can_work_out_is_not_copied(value):
    script = f"vllm serve $MODEL -tp {value} --max-model-len 64"
    made = goldgate_json("init", *serving({"command": ["sh", "-c", script], "envFrom": INITIAL}))
    assert made["spec"]["replay"]["engine"]["args"] == ["--max-model-len=64"]
    assert "--tensor-parallel-size could not be read" in " ".join(made["warnings"])


def test_a_slice_of_a_gpu_counts_as_one():
    container = vllm("--model=a/b", resources={"limits": {"nvidia.com/mig-3g.40gb": 1}})
    assert goldgate_json("init", *serving(container))["spec"]["replay"]["gpusPerWorker"] == 1


def test_a_kustomization_gives_its_folder_a_namespace():
    serving(vllm("--model=a/b"))
    for namespace in ("one", "two"):
        folder = Path(namespace)
        folder.mkdir()
        (folder / "all.yaml").write_text(Path("serving.yaml").read_text())
        (folder / "kustomization.yaml").write_text(f"namespace: {namespace}")
        made = goldgate_json("init", "-f", folder, "--dir", folder / "gate")
        assert made["namespace"] == namespace
    assert goldgate_json("validate", "one", "two")["errors"] == []
