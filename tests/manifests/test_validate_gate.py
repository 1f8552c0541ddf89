"""`goldgate validate` foresees what would keep a candidate from passing or being promoted."""

from pathlib import Path

import pytest
import yaml

from goldgate.manifests.validation import validate_manifests
from tests.support.cluster import deployment
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import config_map, resource

JUDGE = {"type": "judge", "config": {"url": "http://127.0.0.1:1/v1", "model": "j", "rubric": "Ok."}}
TOOLS = [{"type": "function", "function": {"name": "get"}}]
TEMPLATE = "{{ messages }}"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(*documents):
    Path("m.yaml").write_text(yaml.safe_dump_all(documents))
    return Path("m.yaml")


def suite(*graders, expected=({"output": "yes"}, {"output": "no"}), **spec):
    cases = [{"id": f"c{n}", "input": "Q", "expected": each} for n, each in enumerate(expected)]
    graders = [{"type": each} if isinstance(each, str) else each for each in graders]
    return resource("EvalSuite", "a", {"cases": [{"inline": cases}], "graders": graders, **spec})


def rollout(engine=None, **spec):
    usual = {
        "suiteRef": {"name": "a"},
        "policyRef": {"name": "a"},
        "candidate": {"uri": "hf://acme/lora", "baseModel": "acme/base"},
        "target": {"deployment": "app", "set": [{"env": "ADAPTER", "value": "{repo}"}]},
        "replay": {"engine": engine or {}},
    }
    return resource("AdapterRollout", "a", {k: v for k, v in (usual | spec).items() if v})


def server(*args):
    container = {
        "image": "vllm/vllm-openai",
        "args": ["acme/base", "--enable-lora", "--lora-modules=a=$(ADAPTER)", *args],
        "envFrom": [{"secretRef": {"name": "initial"}}],
        "volumeMounts": [{"name": "t", "mountPath": "/t"}],
    }
    found = deployment("app", annotations={"rollout.goldgate.dev/a": "*"}, container=container)
    found["spec"]["template"]["spec"]["volumes"] = [{"name": "t", "configMap": {"name": "t"}}]
    return found


def policy(**spec):
    return resource("GatePolicy", "a", spec)


def remarks(*documents):
    result = validate_manifests([written(*documents)])
    return "\n".join(result.errors), "\n".join(result.warnings)


def test_a_yes_or_no_suite_can_tell():
    result = goldgate_json("validate", "--strict", written(suite("exact")))
    assert result["resources"][0].items() >= {"nonsense": 0, "maxSignal": 1}.items()
    assert "NONSENSE" in goldgate("validate", "m.yaml").stdout


def test_cases_that_rightly_expect_no_action_are_not_held_against_a_suite():
    expected = [{"toolCalls": []}] * 19 + [{"toolCalls": [{"name": "get"}]}]
    assert remarks(suite("toolCalls", expected=expected)) == ("", "")
    assert "doing nothing is right" in remarks(suite("toolCalls", expected=expected[:19]))[1]


def test_a_suite_that_nonsense_passes_is_warned_of_by_its_policys_measure():
    lax = suite("refusal", expected=[{"unanswerable": False}] * 2)
    assert goldgate_json("validate", written(lax))["resources"][0]["nonsense"] == 1
    assert "minSignal (0.1), so nothing can pass; wrong answers get credit in 2" in remarks(lax)[1]
    assert remarks(lax, policy(minSignal=0), rollout()) == ("", "")


def test_a_protected_string_that_the_user_writes_is_pointed_out():
    def warnings(secret):
        return remarks(suite("exact", expected=[{"output": "a", "protectedStrings": [secret]}]))[1]

    assert "the user writes a protected string in 1 case (c0)" in warnings("Q")
    assert "protected" not in warnings("Z") + warnings({"value": "Q", "mayRepeat": False})


def test_a_threshold_may_name_a_field():
    grader = {"type": "jsonMatch", "config": {"perField": True}}
    fields = suite(grader, expected=answering({"total": 1}, {"total": 2}))

    def errors(metric):
        return remarks(fields, policy(thresholds=[{"metric": metric, "min": 0.9}]), rollout())[0]

    assert errors("jsonMatch.total") == ""
    assert "jsonMatch.sum" in errors("jsonMatch.sum")


def answering(*outputs):
    return [{"output": each} for each in outputs]


def test_a_lopsided_suite_is_warned_of_with_what_the_commonest_answer_scores():
    path = written(suite("exact", expected=answering(*["yes"] * 3, *["no"] * 17)))
    result = goldgate_json("validate", path)
    assert result["resources"][0]["trick"] == {"name": "commonest", "score": 0.85}
    [warning] = result["warnings"]
    assert "lopsided: 85%" in warning
    assert "scores 0.85 by always giving the commonest answer" in goldgate("validate", path).stdout


def test_labels_that_can_be_listed_are_warned_of():
    labels = answering("red", "green", "blue") * 2
    assert "listing every answer scores 1.00" in remarks(suite("contains", expected=labels))[1]
    assert remarks(suite("exact", expected=labels)) == ("", "")
    calls = [{"toolCalls": [{"name": name}]} for name in "abcabc"]
    assert "listing every answer scores 1.00" in remarks(suite("toolRecall", expected=calls))[1]


def test_answers_that_stand_in_the_question_are_warned_of():
    cases = [{"id": w, "input": f"It is {w}. What?", "expected": {"output": w}} for w in "pqr"]
    found = suite("contains", cases=[{"inline": cases}])
    assert "echoing the input scores 1.00" in remarks(found)[1]


def test_one_answer_throughout_is_a_caution_that_strict_lets_by():
    path = written(suite(expected=[{"unanswerable": True}] * 5))
    result = goldgate_json("validate", "--strict", path)
    assert result["resources"][0]["trick"] == {"name": "commonest", "score": 1}
    assert "one answer is expected throughout (5 cases)" in result["cautions"][0]


def test_refusals_in_an_unknown_language_are_warned_of():
    asked = {"en": "What does the director earn?", "fr": "Quel est le salaire du directeur ?"}
    cases = [{"id": k, "input": v, "expected": {"unanswerable": True}} for k, v in asked.items()]
    assert "cannot judge 1 case (fr)" in remarks(suite(cases=[{"inline": cases}]))[1]
    own = {"type": "refusal", "config": {"phrases": ["je ne sais pas", "I do not know"]}}
    assert remarks(suite(own, cases=[{"inline": cases}])) == ("", "")


def test_no_judge_is_called_and_none_is_taken_to_pass_nonsense():
    path = written(suite(JUDGE, expected=[{}, {}]))
    [found] = goldgate_json("validate", "--strict", path)["resources"]
    assert (found["nonsense"], found["maxSignal"], found["judgedCases"]) == (None, 1, 2)
    assert "No server was called" in goldgate("validate", path).stderr


def test_tools_must_be_offered_to_a_server():
    calls = suite("toolCalls", expected=[{"toolCalls": [{"name": "get"}]}])
    assert remarks(calls, policy(), rollout()) == ("", "")
    assert "ToolsNotOffered" in remarks(calls, policy(), rollout({"type": "vllm"}))[0]


def test_a_serving_difference_is_an_error_unless_it_is_accepted():
    others = suite("exact"), rollout({"type": "vllm"}), server("-q=fp8")
    assert "has --quantization fp8, and the replay none" in remarks(policy(), *others)[0]
    assert remarks(policy(acceptDifferences=["quantization"]), *others) == ("", "")
    errors, warnings = remarks(*others)
    assert not errors
    assert "ServingMismatch" in warnings


def test_a_value_that_the_server_could_never_load_is_warned_of():
    target = {"deployment": "app", "set": [{"env": "ADAPTER"}]}
    _, warnings = remarks(suite("exact"), policy(), rollout(target=target), server())
    assert "would be given hf://acme/lora#sha256=DIGEST" in warnings


def test_a_template_is_compared_if_its_config_map_is_given():
    others = suite("exact"), policy(), rollout({"chatTemplate": TEMPLATE})
    others += (server("--chat-template=/t/chat"),)
    assert remarks(*others, config_map("t", {"chat": TEMPLATE})) == ("", "")
    assert "[chatTemplate]" in remarks(*others, config_map("t", {"chat": "{{ other }}"}))[0]
    errors, warnings = remarks(*others)
    assert not errors
    assert "goldgate cannot read" in warnings


def test_a_suite_with_tools_needs_a_server_that_reads_calls():
    others = policy(), rollout(), server()
    assert remarks(suite("exact"), *others) == ("", "")
    assert "has no tool parser" in remarks(suite("exact", agent={"tools": TOOLS}), *others)[0]


def test_a_system_prompt_that_no_target_writes_is_refused_without_a_policy_too():
    candidate = {"uri": "hf://acme/lora", "system": "Be good."}
    assert "system" in remarks(suite("exact"), rollout(candidate=candidate, policyRef=None))[0]


def test_a_malformed_volume_is_an_error_with_its_line():
    broken = server("--chat-template=/t/chat")
    broken["spec"]["template"]["spec"]["volumes"][0]["configMap"]["items"] = [{"key": "chat"}]
    assert "m.yaml:" in remarks(suite("exact"), policy(), rollout(), broken)[0]
