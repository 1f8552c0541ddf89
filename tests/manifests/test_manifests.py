import base64
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from goldgate.manifests.reading import read_manifests, read_policy, read_suite
from goldgate.manifests.validation import validate_manifests
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import read_cases_file
from tests.support import in_process
from tests.support.in_process import goldgate, goldgate_json

TEMPLATE = Path(__file__).parents[2] / "examples/golden-template"


def resource(kind, body, name="a", version="goldgate.dev/v1alpha1"):
    """The body starts on the document's fourth line."""
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}}}\n{body}\n"


def suite(*sources):
    """The sources start on line 7."""
    listed = "".join(f"\n    - {source}" for source in sources)
    return resource("EvalSuite", f"spec:\n  graders: [{{type: exact}}]\n  cases:{listed}")


def inline(expected="output: A", more=""):
    return f"inline: [{{id: i, input: Q, expected: {{{expected}}}, {more}}}]"


ROLLOUT = resource(
    "AdapterRollout",
    "spec:\n  suiteRef: {name: a}\n  policyRef: {name: a}\n  candidate: {uri: 'hf://acme/a'}\n"
    "  target: {deployment: d, set: [{env: ADAPTER}]}",
)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*documents, name="m.yaml"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("---\n".join(documents))
        return Path(name)

    return write


def test_a_suite_reads_config_maps_from_other_files_and_paths_beside_itself(write):
    maps = (f"configMap: {{name: a, key: {key}}}" for key in ("t.csv", "b.csv"))
    write(suite("uri: p.csv", *maps, inline()), name="evals/suite.yml")
    write("id,input,output\np,Q,A", name="evals/p.csv")
    binary = base64.b64encode(b"id,input,output\nb,Q,A").decode()
    data = f'data: {{t.csv: "id,input,output\\nt,Q,A"}}\nbinaryData: {{b.csv: {binary}}}'
    write(resource("ConfigMap", data, version="v1"), resource("Service", "", version="v1"))
    write("{{- if x }}", name="chart/Chart.yaml")
    assert [case.id for case in read_suite(Path()).cases] == ["p", "t", "b", "i"]


def test_a_policy_is_read_from_among_other_resources(write):
    path = write(suite(inline()), resource("GatePolicy", "spec: {noise: .010, maxTrials: 1_000}"))
    assert (read_policy(path).noise, read_policy(path).max_trials) == (0.01, 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (suite(inline("output: no")), 'm.yaml:7: kubectl reads no as false; write "no"'),
        (suite(inline("output: 007")), "m.yaml:7: kubectl reads 007 as 7"),
        (suite(inline("output: 1.10")), "m.yaml:7: kubectl reads 1.10 as 1.1"),
        (suite(inline("output: {x: 1, y: 2}")), "m.yaml:7: kubectl reads y as true"),
        (suite(inline("output: .nan")), "m.yaml:7: kubectl reads .nan"),
        (suite(inline("output: {a: 123456789012345678901}")), "m.yaml:7: kubectl reads 1234"),
        (suite(inline(more="mustPass: 'yes'")), "m.yaml:7: .*valid boolean"),
        (suite(inline(more="must_pass: true")), "m.yaml:7: .*did you mean mustPass"),
        (suite(inline(more="capability: 7")), "m.yaml:7: .*put it in quotes"),
        (suite(inline(), inline()), "m.yaml:8: duplicate id 'i', first at m.yaml:7"),
        (suite("uri: gone.csv"), "gone.csv: cannot be read"),
        (suite("{inline: [], sheet: x}"), "m.yaml:7: .*go with a file"),
        (suite("configMap: {name: c, key: k.csv}"), "ConfigMap c is not among the manifests"),
        (resource("EvalSuit", ""), "m.yaml:2: kind must be one of"),
        (resource("EvalSuite", "", version="goldgate.dev/v1"), "m.yaml:1: apiVersion"),
        (f"{suite(inline())}---\n{suite(inline())}", "m.yaml:9: .*also defined at m.yaml:1"),
        (resource("GatePolicy", ""), "no EvalSuite"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_manifest_is_refused_with_its_line(write, text, message):
    with pytest.raises(InputError, match=message):
        read_suite(write(text))


def test_other_kinds_are_read_as_kubectl_reads_them(write):
    body = "spec: [0755, 089, 0x1F, 1_000, 1e3, yes, Off, 12:30, 2024-01-02, 1.5, ~, {n: 1}]"
    [found] = read_manifests([write(resource("Deployment", body, version="apps/v1"))]).workloads
    typed = [493, 89, 31, 1000, 1000, True, False, "12:30", "2024-01-02", 1.5, None, {"false": 1}]
    assert found.resource["spec"] == typed


def test_validate_reports_every_bad_resource_and_exits_with_2(write):
    path = write(resource("GatePolicy", "spec:\n  noize: 0"), suite(inline("")))
    report = goldgate_json("validate", path, code=2)
    assert [error.split(": ")[0] for error in report["errors"]] == ["m.yaml:5", "m.yaml:13"]


def test_validate_holds_a_policys_thresholds_against_the_suite(write):
    policy = resource("GatePolicy", "spec:\n  thresholds: [{metric: exakt, min: 1}]")
    [error] = validate_manifests([write(policy, suite(inline()), ROLLOUT)]).errors
    assert error.startswith("m.yaml:5: with EvalSuite a, thresholds[0]: unknown metric 'exakt'")


def deployment(policy="a", args="['$(ADAPTER)']"):
    body = f"spec: {{template: {{spec: {{containers: [{{name: c, args: {args}}}]}}}}}}"
    name = f"d, annotations: {{rollout.goldgate.dev/a: {policy}}}" if policy else "d"
    return resource("Deployment", body, name=name, version="apps/v1")


@pytest.mark.parametrize(
    ("documents", "error"),
    [
        ([deployment()], None),
        ([deployment(policy=None), deployment()], None),
        ([deployment(policy=None)], "m.yaml:3: for AdapterRollout a, NotOptedIn"),
        ([deployment(policy="strict")], "PolicyNotAllowed"),
        ([deployment(args="[serve]")], "ADAPTER"),
        ([resource("GatePolicy", "spec: {restrictions: {suites: [b]}}")], "PolicyRestriction"),
    ],
)
def test_validate_checks_a_rollout_as_the_operator_would(write, documents, error):
    errors = validate_manifests([write(*documents, ROLLOUT)]).errors
    assert [error in found for found in errors] == ([True] if error else [])


BY_CALLS = "graders: [{type: toolCalls}]"
TOOLS = "tools: [{type: function, function: {name: refund}}]"


@pytest.mark.parametrize(
    ("documents", "warning"),
    [
        ([suite(inline(more="capability: c"))], "m.yaml:6: capability c has only 1 case"),
        ([suite(inline("forbiddenTools: [refnd]", TOOLS))], "did you mean refund?"),
        ([suite(inline("toolCalls: [{name: x}]", f"{TOOLS}, {BY_CALLS}"))], "names x, which is"),
        ([suite("uri: http://127.0.0.1:1/a.csv")], "m.yaml:7: http://127.0.0.1:1/a.csv was not"),
        ([suite("configMap: {name: c, key: k.csv}")], "the ConfigMap is not among"),
        ([ROLLOUT], "m.yaml:5: EvalSuite a is not among the manifests"),
        ([ROLLOUT, suite("uri: p.csv")], "the operator cannot read the path p.csv"),
    ],
)
def test_validate_warns_of_what_may_be_a_mistake(write, documents, warning):
    write("input,output\nQ,A", name="p.csv")
    result = validate_manifests([write(*documents)])
    assert result.errors == []
    assert warning in "\n".join(result.warnings)


def test_validate_checks_the_other_sources_when_one_is_remote(write):
    path = write(suite("uri: http://127.0.0.1:1/a.csv", inline("")))
    assert validate_manifests([path]).errors[0].startswith("m.yaml:8: case i: no grader")


def test_validate_refuses_a_uri_that_could_never_be_read(write):
    [error] = validate_manifests([write(suite("uri: file:///a.csv"))]).errors
    assert error.startswith("m.yaml:7: file:///a.csv must start with one of https://")


def test_validate_does_not_pass_a_folder_with_nothing_to_check(write):
    write("a: 1")
    assert "no EvalSuite" in validate_manifests([Path()]).errors[0]


def test_the_template_is_valid_and_warnings_fail_only_when_strict():
    report = goldgate_json("validate", TEMPLATE)
    assert report["resources"][0]["cases"] == 4
    assert goldgate("validate", "--strict", "-f", TEMPLATE).returncode == 2


def test_the_template_is_what_its_script_makes(tmp_path):
    made = tmp_path / "made.xlsx"
    subprocess.run([sys.executable, TEMPLATE / "make_template.py", made], check=True)
    assert read_cases_file(made) == read_cases_file(TEMPLATE / "golden-template.xlsx")


def test_cases_prints_a_file_without_defaults(write):
    path = write(
        '{"id": 1, "input": "Q", "target": "A", "expected": {"toolCalls": []}}', name="c.jsonl"
    )
    printed = goldgate_json("cases", path, "--field", "expected.output=target")
    assert printed == [{"id": "1", "input": "Q", "expected": {"output": "A", "toolCalls": []}}]


def test_cases_keeps_a_files_text_from_driving_the_terminal(write):
    result = goldgate("cases", write("id,input\na,\x1b[2J", name="c.csv"))
    assert result.stdout.splitlines()[1].split()[:3] == ["a", "-", "\\x1b[2J"]


def test_cases_refuses_an_empty_file(write):
    result = goldgate("cases", write("", name="c.jsonl"))
    assert (result.returncode, result.stderr) == (2, "error: c.jsonl has no cases\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", "input;output;Relevant chunks\nQ;no;a"),
        ("c.jsonl", '{"input": "Q", "expected": {"toolCalls": []}}'),
        ("c.json", '[{"input": "Q", "expected": {"forbiddenTools": ["refund"]}}]'),
        ("c.yaml", "cases: [{input: Q, expected: {output: no}}]"),
    ],
)
def test_validate_takes_a_file_of_cases(write, name, text):
    result = validate_manifests([write(text, name=name)])
    assert (result.errors, result.warnings) == ([], [])
    assert result.resources == [{"kind": "Cases", "name": None, "file": name, "cases": 1}]


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("id,input,output\na,Q,A\na,R,B", "errors=[\"c.csv:3: duplicate id 'a'"),
        ("input,Tool calls,Forbidden tools\nQ,get,get", "is both expected and forbidden"),
        ("input,output", "c.csv has no cases"),
        ("input,output,capability\nQ,A,c", "errors=[], warnings=['c.csv: capability c has only 1"),
        ("id,input,output\na,Q,", "errors=[], warnings=['c.csv: nothing is expected in 1 case: a"),
    ],
)
def test_validate_finds_the_faults_of_a_file_of_cases(write, text, remark):
    assert remark in repr(validate_manifests([write(text, name="c.csv")]))


def test_a_files_columns_are_mapped_by_its_suite_or_by_options(write):
    table = write("q,a\nQ,A", name="c.csv")
    manifest = write(suite("{uri: c.csv, fields: {input: q, expected.output: a}}"))
    assert in_process.goldgate_json("validate", table, manifest)["valid"]
    assert "no column input" in in_process.error_of("validate", table, code=2)
    options = "--field", "input=q", "--field", "output=a", "--strict"
    assert in_process.goldgate_json("validate", table, *options)["valid"]


@pytest.mark.parametrize(
    "command",
    [
        ("cases", "ftp://127.0.0.1/a.csv"),
        ("cases", "http://me:hunter2@127.0.0.1:1/a.csv"),
        ("digest", "http://me:hunter2@127.0.0.1:1/a"),
        ("fetch", "a#sha256=12", "out"),
    ],
)
def test_a_uri_that_could_never_be_read_is_invalid_input(command):
    assert "hunter2" not in in_process.error_of(*command, code=2)


def test_validate_gives_each_fault_of_one_resource_its_own_line(write):
    body = "spec:\n  noize: 0\n  maxTrials: many\n  thresholds:\n    metric: score"
    errors = validate_manifests([write(resource("GatePolicy", body))]).errors
    found = dict(error.split(": ", 1) for error in errors)
    assert found.keys() == {"m.yaml:5", "m.yaml:6", "m.yaml:7"}
    assert found["m.yaml:5"].endswith("did you mean noise?")
    assert found["m.yaml:7"].endswith("start each item with a dash")


@pytest.mark.parametrize("is_of_one_case", [False, True])
@pytest.mark.parametrize(("model", "count"), [("Acme/A", 1), ("acme/judge", 0)])
def test_validate_notices_a_candidate_that_is_its_own_judge(write, model, count, is_of_one_case):
    judge = f"{{type: judge, config: {{url: 'http://judge/v1', model: {model}, rubric: Kind.}}}}"
    graded = suite(inline(more=f"graders: [{judge}]" if is_of_one_case else ""))
    if not is_of_one_case:
        graded = graded.replace("{type: exact}", f"{{type: exact}}, {judge}")
    errors = validate_manifests([write(ROLLOUT, graded)]).errors
    start = "m.yaml:7: the candidate hf://acme/a cannot be its own judge"
    assert [error[: len(start)] for error in errors] == [start] * count


@pytest.fixture
def edited_example(tmp_path, monkeypatch):
    shutil.copytree(TEMPLATE.with_name("vllm"), tmp_path / "vllm")
    monkeypatch.chdir(tmp_path / "vllm")

    def edit(name, old, new):
        """The first remark that follows, and the place of the edit."""
        before, found, after = Path(name).read_text().partition(old)
        assert found
        Path(name).write_text(before + new + after)
        result = validate_manifests([Path()])
        return [*result.errors, *result.warnings][0], f"{name}:{before.count(chr(10)) + 1}: "

    return edit


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("rollout.yaml", "name: support\n", "name: Support\n", "use lower-case letters"),
        ("rollout.yaml", "suiteRef: {name: support}", "suiteRef: support", "such as {name: ...}"),
        ("rollout.yaml", "uri: hf:", "uri: ftp:", "ftp"),
        ("rollout.yaml", "Qwen2.5-7B", "Qwen2.5-3B", "ServingMismatch"),
        ("rollout.yaml", "service: support", "service: suport", "restrictions.verify"),
        ("rollout.yaml", "deployment: support", "deployment: suport", "did you mean support?"),
        ("policy.yaml", "capability: refunds", "capability: refund", "thresholds[1]"),
        ("suite.yaml", "type: toolSchema", "type: toolShema", "unknown grader type"),
        ("deployment.yaml", "- --enable-lora", "- 8000", "put it in quotes"),
        ("cases.jsonl", '"id": "status-4174"', '"id" "status-4174"', ""),
        ("kustomization.yaml", "name: support-golden", "name: [a]", "valid string"),
    ],
)
def test_validate_points_at_the_line_that_was_edited(edited_example, name, old, new, cause):
    remark, place = edited_example(name, old, new)
    assert remark.startswith(place)
    assert cause in remark


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("kustomization.yaml", "Hash: true", "Hash: false", "kustomize adds a hash"),
        ("kustomization.yaml", "[cases.jsonl]", "[gone.jsonl]", "gone.jsonl: cannot be read"),
        ("initial.yaml", "ADAPTER:", "ADAPTOR:", "nothing gives ADAPTER a first value"),
        ("deployment.yaml", "name: HF_HOME", "name: ADAPTER", "undoes a promotion"),
    ],
)
def test_validate_sees_what_one_file_does_to_another(edited_example, name, old, new, cause):
    assert cause in edited_example(name, old, new)[0]


def test_labels_that_a_chart_left_empty_are_no_error(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(
        "apiVersion: goldgate.dev/v1alpha1\nkind: GatePolicy\nmetadata: {name: a, labels: }"
    )
    assert [each.name for each in read_manifests([file]).policies] == ["a"]
