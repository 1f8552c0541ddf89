import json

import pytest

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import plain_case, read_cases
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

ASK = [{"role": "user", "content": "Paint it."}]
BFCL = {
    "id": "simple_1",
    "question": [ASK],
    "function": [
        {
            "name": "paint",
            "parameters": {
                "type": "dict",
                "properties": {"type": {"type": "tuple", "items": {"type": "float"}}},
                "required": ["colour"],
            },
        }
    ],
}


def read(value, answers=None):
    beside = {"possible_answer/f.json": json.dumps(answers).encode()}
    data = json.dumps(value).encode()
    cases = read_cases(data, "sets/f.json", read_beside=beside.get if answers else None)
    return [plain_case(case) for case in cases]


def said(text):
    return {"parts": [{"text": text, "inlineData": None}]}


def adk(**turn):
    return {"evalCases": [{"evalId": "a", "conversation": [{"userContent": said("Hi"), **turn}]}]}


def test_bfcls_accepted_values_become_matchers():
    accepted = {"colour": ["red", ""], "coats": [2, ""], "wall": [{"width": [3, 3.5]}]}
    [case] = read(BFCL, {"id": "simple_1", "ground_truth": [{"paint": accepted}]})
    assert case["expected"]["toolCalls"][0]["arguments"] == {
        "colour": {"$oneOf": ["red", ""]},
        "coats": {"$oneOf": [2, ""], "$optional": True},
        "wall": {"width": {"$oneOf": [3, 3.5]}},
    }
    properties = case["tools"][0]["function"]["parameters"]["properties"]
    assert properties == {"type": {"type": "array", "items": {"type": "number"}}}


def test_a_bfcl_question_without_its_answer_is_refused():
    with pytest.raises(InputError, match="no answer for 'simple_1'"):
        read(BFCL, {"id": "simple_2", "ground_truth": []})


def test_openai_evals_may_list_several_right_answers():
    [case] = read({"input": ASK, "ideal": ["a", "b"]})
    assert case["messages"] == ASK
    assert case["expected"] == {"output": "a", "alternativeOutputs": ["b"]}


def test_an_adk_conversation_is_one_case_with_follow_ups():
    events = [
        {"content": {"parts": [{"functionCall": {"name": "roll", "args": {"nSides": 6}}}]}},
        {"content": {"parts": [{"functionResponse": {"name": "roll", "response": {"n": 4}}}]}},
    ]
    evals = adk(finalResponse=said("Hello"))
    evals["evalCases"][0]["conversation"].append(
        {
            "userContent": said("Roll"),
            "finalResponse": said("4"),
            "intermediateData": {"invocationEvents": events},
        }
    )
    assert read(evals) == [
        {
            "id": "a",
            "input": "Hi",
            "followUps": ["Roll"],
            "toolResults": [{"name": "roll", "result": {"n": 4}}],
            "expected": {
                "output": "4",
                "earlierOutputs": ["Hello"],
                "toolCalls": [{"name": "roll", "arguments": {"nSides": 6}}],
            },
        }
    ]


def test_an_older_adk_set_brings_its_mock_outputs():
    use = {"tool_name": "roll", "tool_input": {}, "mock_tool_output": 4}
    [case] = read([{"name": "a", "data": [{"query": "Roll", "expected_tool_use": [use]}]}])
    assert case["toolResults"] == [{"name": "roll", "result": 4}]


def test_deepevals_recorded_output_is_not_taken_for_the_answer():
    tool = {"name": "add", "input_parameters": {"a": 1}, "output": 2}
    golden = {"input": "q", "actual_output": "3", "expected_output": "2", "expected_tools": [tool]}
    [case] = read([golden])
    calls = [{"name": "add", "arguments": {"a": 1}}]
    assert case["expected"] == {"output": "2", "toolCalls": calls}
    assert case["metadata"] == {"actual_output": "3"}


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (BFCL, "possible_answer/f.json"),
        (BFCL | {"involved_classes": ["Files"]}, "involved_classes"),
        (BFCL | {"question": [ASK, ASK]}, "multi-turn"),
        (BFCL | {"function": [{"name": "f", "parameters": {"type": "Monad"}}]}, "Monad"),
        (adk(rubrics=[{"rubricId": "polite"}]), "rubrics"),
        (adk(intermediateData={"intermediateResponses": [["a", []]]}), "intermediate_responses"),
        (adk(userContent={"parts": [{"fileData": {"uri": "x"}}]}), "file_data"),
        ([{"eval_id": "a", "final_session_state": {"a": 1}}], "final_session_state"),
        ([{"scenario": "Angry user", "expected_outcome": "Calm"}], "expected_outcome"),
        ([{"input": "q", "expected_output": "a", "forbiddenTools": ["x"]}], "forbidden_tools"),
        ({"input": ASK, "ideal": "a", "rubric": "Be kind"}, "rubric"),
    ],
)
def test_an_expectation_that_cannot_be_honoured_is_refused_by_name(value, named):
    with pytest.raises(InputError, match=f"sets/f.json:1: .*{named}"):
        read(value)


def score(case, *calls):
    made = [ToolCall(id="", name=name, arguments=json.dumps(given)) for name, given in calls]
    run = Trajectory(messages=[Message(role="assistant", content="", tool_calls=made)])
    return Scorer([]).grade(Case.model_validate(case), run).score


def test_bfcls_empty_list_of_values_is_the_empty_list():
    [case] = read(BFCL, {"id": "simple_1", "ground_truth": [{"paint": {"colour": [], "at": []}}]})
    given = [{"colour": []}, {"colour": [], "at": []}, {"colour": [], "at": [1]}, {}]
    assert [score(case, ("paint", arguments)) for arguments in given] == [1, 1, 0, 0]


def test_bfcls_relevance_takes_any_call_of_an_offered_tool():
    [case] = read(BFCL | {"id": "live_relevance_1-0-0"})
    once, other = ("paint", {"colour": "red"}), ("sand", {})
    assert [score(case, *calls) for calls in ([once], [once, once], [], [other])] == [1, 1, 0, 0]


def test_bfcls_java_types_become_json_schemas():
    parameters = {"type": "HashMap", "properties": {"n": {"type": "long"}}}
    [case] = read(
        BFCL | {"id": "irrelevance_1", "function": [{"name": "f", "parameters": parameters}]}
    )
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert case["tools"][0]["function"]["parameters"] == schema


def test_another_tools_dollar_keys_are_not_matchers():
    given = {"where": {"$regex": "^a"}}
    answer = {"id": "simple_1", "ground_truth": [{"paint": {"where": [{"$regex": ["^a"]}]}}]}
    grader = {"graders": [{"type": "toolCalls"}]}
    for [case] in (
        read(BFCL, answer),
        read([{"input": "q", "expected_tools": [{"name": "paint", "input": given}]}]),
        read(adk(intermediateData={"toolUses": [{"name": "paint", "args": given}]})),
    ):
        assert score(case | grader, ("paint", given)) == 1
        assert score(case | grader, ("paint", {"where": "apple"})) == 0


def test_a_few_odd_rows_of_a_public_set_are_named_and_left_out(caplog):
    rows = [BFCL | {"id": f"irrelevance_{n}"} for n in range(10)]
    odd = [BFCL | {"id": f"irrelevance_{n}", "question": [[]]} for n in range(10, 14)]
    assert len(read(rows + odd[:1])) == 10
    assert caplog.messages == ["warning: sets/f.json:1: the question is empty; the row is left out"]
    with pytest.raises(InputError, match="4 of the 14 rows"):
        read(rows + odd)


def test_a_row_with_an_empty_prompt_is_no_case():
    with pytest.raises(InputError, match="the question is empty"):
        read([{"prompt": "", "completion": "Yes.", "label": True}])
