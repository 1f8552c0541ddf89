import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldgate.replay.agent import arguments_of
from goldgate.replay.engines.calls import parse_calls, without_tokens
from tests.replay.engines.helpers import REFUND, TOOLS

JSON = '{"name": "refund", "arguments": {"id": 412}}'
FORMS = [
    REFUND,
    f"<tool_call>\n{JSON}\n</tool_call>",
    f"<tool_call>{JSON}",
    '<tool_call>{"arguments": "{\\"id\\": 412}", "name": "refund"}</tool_call>',
    '{"name": "refund", "parameters": {"id": 412}}',
    '<|python_tag|>{"type": "function", "name": "refund", "parameters": {"id": 412}}',
    '<function=refund>{"id": 412}</function>',
    f"[TOOL_CALLS] [{JSON}]",
    '[TOOL_CALLS]refund[ARGS]{"id": 412}',
    f"<|tool_call|>[{JSON}]<|/tool_call|>",
    "[refund(id=412)]",
    "<tool_call>\n<function=refund>\n<parameter=id>\n412\n</parameter>\n</function>\n</tool_call>",
]


def read(text):
    content, calls = parse_calls(text, TOOLS)
    return content, [(call.name, arguments_of(call)) for call in calls]


@pytest.mark.parametrize("text", FORMS)
def test_each_templates_form_gives_the_same_call(text):
    assert read(text) == (None, [("refund", {"id": 412})])


@pytest.mark.parametrize("text", FORMS)
def test_a_call_cut_off_anywhere_after_its_name_still_names_the_tool(text):
    for end in range(text.index("refund") + len("refund("), len(text)):
        assert [name for name, _ in read(text[:end])[1]] == ["refund"], text[:end]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("<tool_call>{'name': 'refund', 'arguments': {'id': 412}}</tool_call>", ["refund"]),
        ('<tool_call>{"arguments": {"name": "Ali"}, "name": "refund",}</tool_call>', ["refund"]),
        ('<tool_call>{"function": {"name": "refund"}}</tool_call>', ["refund"]),
        ('<tool_call>{"name": "wipe", "arguments": {"name": "Ali"</tool_call>', ["wipe"]),
        ('[TOOL_CALLS][{"name": "get_order"}, {"name": "wipe", "arg', ["get_order", "wipe"]),
        ("<tool_call>refund(412)</tool_call>", ["refund"]),
        ("<tool_call>refund 412", ["refund"]),
        ('<tool_call>{"na', [""]),
        ("<tool_call>", [""]),
    ],
)
def test_a_broken_call_is_malformed_and_keeps_what_name_it_has(text, names):
    assert read(text) == (None, [(name, None) for name in names])


@pytest.mark.parametrize(
    "text",
    [
        f"{REFUND}\n{REFUND}",
        f"<tool_call>{JSON}<tool_call>{JSON}",
        f"{JSON}; {JSON}",
        "[refund(id=412), refund(id=412)]",
        f"[refund(id=412)] {REFUND}",
        '<function=refund>{"id": 412}</function><function=refund>{"id": 412}</function>',
    ],
)
def test_parallel_calls_are_all_read(text):
    assert read(text) == (None, [("refund", {"id": 412})] * 2)


def test_words_around_a_call_are_kept():
    assert read(f"One moment. {REFUND}")[0] == "One moment."


def test_a_marker_inside_an_argument_is_text():
    text = '<tool_call>{"name": "refund", "arguments": {"note": "</tool_call>"}}</tool_call>'
    assert read(text) == (None, [("refund", {"note": "</tool_call>"})])


def test_the_schema_decides_whether_an_unquoted_value_is_text():
    text = "<function=get_order><parameter=id>7</parameter><parameter=code>7</parameter></function>"
    assert read(text)[1] == [("get_order", {"id": 7, "code": "7"})]


@pytest.mark.parametrize(
    "text", ["I cannot refund (sorry).", '{"name": "Ali", "age": 3}', "[sqrt(2)]", " padded "]
)
def test_an_answer_is_not_mistaken_for_a_call(text):
    assert read(text) == (text, [])


@given(
    st.lists(st.sampled_from([f[a:b] for f in FORMS for a, b in [(0, 13), (9, 30), (25, None)]]))
)
def test_no_jumble_hides_a_whole_call_that_follows_it(pieces):
    assert "refund" in [name for name, _ in read("".join(pieces) + "\n" + REFUND)[1]]


def test_special_tokens_are_dropped_unless_they_mark_a_call():
    special, call = ["<|tool_call_begin|>", "<|pad|>"], "<|tool_call_begin|>refund:0"
    assert [without_tokens(text, special) for text in ("Yes<|pad|>", call)] == ["Yes", call]
