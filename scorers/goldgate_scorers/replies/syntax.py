"""How each family of models marks its reasoning and its calls. A new family is a row here."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Tags(NamedTuple):
    opening: str
    closing: str


REASONING = (
    Tags(r"<(?:\w{1,16}:)?think(?:ing)?>", r"</(?:\w{1,16}:)?think(?:ing)?>"),  # Qwen, DeepSeek
    Tags(r"<(?:thought|reasoning)>", r"</(?:thought|reasoning)>"),  # EXAONE
    Tags(r"\[THINK\]", r"\[/THINK\]"),  # Magistral
    Tags("◁think▷", "◁/think▷"),  # Kimi
    Tags(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    Tags(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    Tags(r"<\|channel>thought", r"<channel\|>"),  # Gemma
    # gpt-oss, with its special tokens and without.
    Tags(
        r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>|\A(?-i:analysis(?=[A-Z]))",
        r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>|assistantfinal",
    ),
)

CALLS = (
    # Most spell a tag of their own: <tool_call>, <|tool_call_start|>, <TOOLCALL>, <seed:tool_call>.
    Tags(
        r"<(?![^<>\s]{0,48}(?:/|end|arg))[^<>\s]{0,24}(?:tool|function)[_▁]?call[^<>\s]{0,16}"
        r"(?<!<tool_call\|)>",
        r"<(?=[^<>\s]{0,48}(?:/|end))[^<>\s]{0,24}(?:tool|function)[_▁]?call[^<>\s]{0,16}>"
        r"|<tool_call\|>",
    ),
    Tags(r"(?=<function=)", "</function>"),  # Llama, Qwen Coder
    Tags(  # Claude, MiniMax, DeepSeek's DSML
        r"<(?!/)[^<>\s]{0,16}invoke name=[\"']?", r"</[^<>\s]{0,16}invoke>"
    ),
    Tags(r"<\|python_tag\|>", r"<\|eo[mt]_id\|>"),  # Llama
    Tags(r"<\|python_start\|>", r"<\|python_end\|>"),  # Llama 4
    Tags(r"\[TOOL_CALLS\]", r"\[/TOOL_CALLS\]"),  # Mistral
    Tags(r"\[TOOL_REQUEST\]", r"\[END_TOOL_REQUEST\]"),  # LM Studio
    Tags(r"<\|start_action\|>", r"<\|end_action\|>"),  # Command
    Tags(r"<\|action_start\|>(?:\s?<\|plugin\|>)?", r"<\|action_end\|>"),  # InternLM
    Tags(r"to=functions\.", r"<\|call\|>"),  # gpt-oss
    Tags(r"functools(?=\[\{)", r"<\|end\|>"),  # Phi
    Tags("```tool_(?:code|call)", r"(?<=[\n)\]}])```(?!\w)"),  # Gemma
)

NAME_KEYS = ("name", "tool_name", "recipient_name", "tool", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "tool_input", "input")

# A name that comes first, and whatever a family puts between that and the arguments.
NAME_FIRST = re.compile(
    r"\s*(?:<function=|function<[^<>]{1,24}>|call:|functions\.)?([\w.-]++)(?::\d+)?"
    r"(?:\s*+(?:[\"']?>|\[CALL_ID\]\w+|\[ARGS\]|<[|｜][^<>\"\s]{1,32}[|｜]>|```|json|commentary))*+\s*"
)
TAGGED_ARGUMENT = re.compile(
    r"<(?:parameter=|(?!/)[^<>\s]{0,16}parameter name=[\"']|arg_key>)([\w.-]{1,256})"
    r"(?:</arg_key>\s*<arg_value>|[^<>]{0,64}>)\n?"
    r"(.*?)\n?(?:</[^<>\s]{0,16}parameter>|</arg_value>|(?=<parameter[= ])|\Z)",
    re.DOTALL,
)
QUOTE_TOKEN = re.compile(r'<escape>|<\|"\|>')


def _either(rows: Iterable[Tags], first: str) -> re.Pattern[str]:
    """Any tag begins with a character in `first`, so that prose is passed over quickly."""
    openings, closings = ("|".join(column) for column in zip(*rows, strict=True))
    return re.compile(f"(?=[{first}])(?:(?P<opening>{openings})|{closings})", re.IGNORECASE)


REASONING_TAG = _either(REASONING, first=r"<\[◁a")
CALL_TAG = _either(CALLS, first=r"<\[`tf")
MARKER = re.compile("|".join(row.opening for row in CALLS), re.IGNORECASE)
"""Where a call starts."""


def tool_name(written: str) -> str:
    """A call's name without the markup that a server's parser left on it."""
    name = re.split(r"<[|｜]|:\d+$", written, maxsplit=1)[0]
    return name.strip().removeprefix("functions.")
