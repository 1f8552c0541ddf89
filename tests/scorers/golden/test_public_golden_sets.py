import json
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import read_cases_file
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

BFCL = {"simple": 400, "multiple": 200, "parallel": 200, "irrelevance": 240}


@pytest.fixture(scope="module")
def bfcl(public_data):
    files = (public_data / f"bfcl/BFCL_v3_{category}.json" for category in BFCL)
    return {case.id: case for file in files for case in read_cases_file(file)}


def test_bfcl_has_the_listed_cases_with_real_json_schemas(bfcl):
    assert Counter(case.capability for case in bfcl.values()) == BFCL
    for case in list(bfcl.values())[::10]:
        assert (case.expected.tool_calls == []) == (case.capability == "irrelevance")
        for tool in case.tools:
            Draft202012Validator.check_schema(tool["function"]["parameters"])


def test_the_tool_calls_grader_agrees_with_bfcls_checker(bfcl, public_data):
    scorer = Scorer([])
    rows = map(json.loads, (public_data / "bfcl/decoded.jsonl").read_bytes().splitlines())
    agreed = []
    for row in rows:
        calls = [
            ToolCall(id=str(n), name=call["name"], arguments=json.dumps(call["arguments"]))
            for n, call in enumerate(row["calls"] or [])
        ]
        run = Trajectory(messages=[Message(role="assistant", content="", tool_calls=calls)])
        agreed.append((scorer.grade(bfcl[row["id"]], run).score == 1) == row["correct"])
    print(f"agreed on {sum(agreed)} of {len(agreed)}")
    assert len(agreed) == 6240
    assert sum(agreed) / len(agreed) >= 0.99


@pytest.mark.parametrize(
    ("file", "tools"),
    [
        (
            "customer_service.test.json",
            "access_cart_information send_care_instructions send_care_instructions "
            "access_cart_information get_product_recommendations generate_qr_code",
        ),
        ("dependent_tool_calls.test.json", "set_device_info get_device_info"),
        ("eval_set_helm.json", "helm_list_releases"),
        (
            "order_query.test.json",
            "send_email get_order_status get_order_ids_for_user get_order_status "
            "get_order_status cancel_order get_order_ids_for_user",
        ),
    ],
)
def test_adk_sets_expect_the_listed_calls(public_data, file, tools):
    [case] = read_cases_file(public_data / "golden/adk" / file)
    assert " ".join(call.name for call in case.expected.tool_calls) == tools
    assert len(case.expected.earlier_outputs) == len(case.follow_ups)


@pytest.mark.parametrize(
    ("file", "fields", "count"),
    [
        ("arabic/literature_qa.jsonl", {}, 105),
        ("deepeval/goldens.csv", {}, 15),
        ("deepeval/goldens.json", {}, 15),
        ("openai_evals/atpl_exams.jsonl", {}, 15),
        ("openai_evals/date-calculator.jsonl", {}, 55),
        ("gsm8k/test.jsonl", {"input": "question", "expected.output": "answer"}, 200),
        ("gsm8k/model_solutions.jsonl", {"input": "question", "output": "ground_truth"}, 200),
    ],
)
def test_every_listed_case_is_read_with_its_answer(public_data, file, fields, count):
    cases = read_cases_file(public_data / "golden" / file, fields=fields)
    assert len({case.id for case in cases}) == count
    assert all(case.expected.output and isinstance(case.expected.output, str) for case in cases)


def test_the_arabic_answers_have_the_listed_letters(public_data):
    cases = read_cases_file(public_data / "golden/arabic/literature_qa.jsonl")
    assert Counter(case.expected.output for case in cases) == {"A": 22, "B": 29, "C": 32, "D": 22}


@pytest.mark.parametrize(
    ("file", "fields", "named"),
    [
        ("agent_trajectory.yaml", {}, "promptfoo"),
        ("self_grading.csv", {"input": "question"}, "assertion grade"),
    ],
)
def test_promptfoos_other_assertions_are_refused_and_not_dropped(public_data, file, fields, named):
    with pytest.raises(InputError, match=named):
        read_cases_file(public_data / "golden/promptfoo" / file, fields=fields)


def test_promptfoos_own_table_brings_its_graders(public_data):
    file = public_data / "golden/promptfoo/metadata.csv"
    patterns = [c.graders[0].config for c in read_cases_file(file, fields={"input": "topic"})]
    assert patterns == [{"pattern": word} for word in ("algorithm", "quantum", "temperature")]
