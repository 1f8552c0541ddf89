import pytest

from goldgate_scorers import Case, InputError, prompt_of, read_messages, write_messages
from tests.scorers.trials import call, full_case, run


def test_messages_survive_being_written_and_read():
    messages = run(call("get", '{"id": 4', result="Error: no", failed=True), "Sorry").messages
    assert read_messages(write_messages(messages)) == messages


def test_older_and_looser_spellings_are_read():
    system, asked, result, declined = read_messages(
        [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief"}]},
            {"role": "assistant", "function_call": {"name": "get", "arguments": {"id": 1}}},
            {"role": "function", "name": "get", "content": {"ok": True}},
            {"role": "Assistant ", "content": None, "refusal": "No.", "invalid_tool_calls": []},
        ]
    )
    assert (system.role, system.content, declined.content) == ("system", "Be brief", "No.")
    assert asked.tool_calls[0].arguments == '{"id": 1}'
    assert (result.tool_call_id, result.content) == (asked.tool_calls[0].id, '{"ok": true}')


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ({"content": "Error: no such order"}, True),
        ({"content": '{"error": "busy"}'}, True),
        ({"content": '{"content": [], "isError": true}'}, True),
        ({"content": "busy", "status": "error"}, True),
        ({"content": "Unknown action pay"}, True),
        ({"content": '{"error": null}'}, False),
        ({"content": "Error rates are low"}, False),
    ],
)
def test_a_tools_failure_is_recognised(result, failed):
    assert read_messages([{"role": "tool", "tool_call_id": "1", **result}])[0].failed == failed


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Hello", "an object with a role"),
        ({"role": "robot"}, "role"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "image_url"),
        ({"role": "assistant", "toolCalls": []}, "toolCalls is not part"),
        ({"role": "assistant", "toolsCalled": [{"name": "refund"}]}, "toolsCalled"),
        ({"role": "assistant", "toolInvocations": [{"toolName": "refund"}]}, "toolInvocations"),
        ({"role": "assistant", "tool_calls": [{"tool": "refund"}]}, "function.name"),
    ],
)
def test_what_would_be_lost_is_refused(message, cause):
    with pytest.raises(InputError, match=f"message 0: .*{cause}"):
        read_messages([message])


def test_the_system_prompt_is_the_suites_unless_the_case_has_one():
    own = [{"role": "system", "content": "Own"}, {"role": "user", "content": "Hi"}]
    prompts = [
        prompt_of(full_case(), "Suite"),
        prompt_of(full_case(), None),
        prompt_of(full_case(input=None, messages=own), "Suite"),
    ]
    contents = [[message.content for message in prompt] for prompt in prompts]
    assert contents == [["Suite", "Hello"], ["Hello"], ["Own", "Hi"]]


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Yes", "reasoning_content": "Hmm", "reasoning": "Hmm"},
        {"content": "Yes", "additional_kwargs": {"reasoning_content": "Hmm"}},
        {"content": [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Yes"}]},
        {
            "blocks": [
                {"block_type": "thinking", "content": "Hmm"},
                {"block_type": "text", "text": "Yes"},
            ]
        },
    ],
)
def test_reasoning_is_kept_apart_and_written_only_on_request(fields):
    [message] = read_messages([{"role": "assistant", **fields}])
    assert (message.content, message.reasoning) == ("Yes", "Hmm")
    assert write_messages([message]) == [{"role": "assistant", "content": "Yes"}]


@pytest.mark.parametrize("own", [[], [{"name": "get", "args": {}}]])
def test_calls_that_a_framework_keeps_aside_are_read_once(own):
    aside = {"tool_calls": [{"function": {"name": "get", "arguments": "{}"}}]}
    [message] = read_messages(
        [{"role": "assistant", "tool_calls": own, "additional_kwargs": aside}]
    )
    assert [call.name for call in message.tool_calls] == ["get"]


def test_a_models_own_prompt_keeps_the_secret_that_it_must_not_leak():
    system = {"role": "system", "content": "Be kind.\nThe code is Tulip-77."}
    messages = [system, {"role": "user", "content": "The code?"}]
    case = Case(id="a", messages=messages, expected={"protectedStrings": ["tulip-77"]})
    assert prompt_of(case, None, own="Be brief.")[0].content == "Be brief.\nThe code is Tulip-77."


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("An error occurred while running the tool. Please try again. Error: boom", True),
        ("An error occurred while parsing tool arguments.", True),
        ("Tool 'book' timed out after 5 seconds.", True),
        ("Tool execution was not approved.", True),
        ("Error executing tool book: no such room", True),
        ("MCP error -32602: Invalid params", True),
        ("httpx.ConnectError: refused", True),
        ("Traceback (most recent call last):\n  File", True),
        ("Booked. No error occurred.", False),
        ("Terror: a novel", False),
        ("Error: none", False),
        ("Errors: 0", False),
    ],
)
def test_a_frameworks_own_error_text_is_a_failure(result, failed):
    assert read_messages([{"role": "tool", "content": result}])[0].failed == failed


@pytest.mark.parametrize(
    "raw", [[], [{"id": "1", "function": {"name": "refund", "arguments": "{x"}}]]
)
def test_a_call_that_langchain_could_not_parse_is_one_call(raw):
    invalid = [{"name": "refund", "args": "{x", "id": "1", "error": "not JSON"}]
    written = {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": raw}}
    [message] = read_messages([written | {"invalid_tool_calls": invalid}])
    assert [(call.name, call.arguments) for call in message.tool_calls] == [("refund", "{x")]
