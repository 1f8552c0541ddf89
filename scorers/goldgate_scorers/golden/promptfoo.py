"""promptfoo's assertions as graders of the case. One that has no grader is refused by name."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from goldgate_scorers import values
from goldgate_scorers.golden.fields import structured
from goldgate_scorers.golden.foreign import literal, refuse_others

Json = dict[str, Any]

GROUP = "promptfoo"
"""The key under which a draft holds promptfoo's columns until they are translated."""
MAPPED = "output"
"""There, the column that `fields` gave for expected.output."""

_COLUMNS = ("assert", "__prefix", "__suffix", "__threshold", "__providerOutput")
# promptfoo reads any other text, such as "Note: closed", as the answer itself.
_ASSERTION = re.compile(
    r"(?s)(?P<type>(?:not-)?(?:i?contains(?:-[a-z]+)?|is-[a-z-]+|equals|regex|starts-with|latency"
    r"|answer-relevance|bleu|classifier|context-[a-z]+|conversation-relevance|cost|factuality"
    r"|finish-reason|g-eval|gleu|guardrails|javascript|levenshtein|llm-rubric|max-score|meteor"
    r"|model-graded-[a-z]+|moderation|perplexity(?:-score)?|python|rouge-[a-z]|ruby|search-rubric"
    r"|select-best|similar|skill-used|tool-call-f1|trace-[a-z-]+|trajectory:[a-z-]+|webhook"
    r"|word-count|(?:grade|fn|eval|file|pi)(?=:)))"
    r"(?:\((?P<threshold>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?"
)
_LISTED = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*)"\s*(?=,|$)|([^,]+))')
_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}


def is_column(label: str) -> bool:
    is_expected = label.startswith("__expected") and label.isidentifier()
    return is_expected or label in _COLUMNS or label.startswith("__config:")


def is_setting(key: str, test: Json) -> bool:
    """Whether it is a test's, and changes what is sent or how that is graded."""
    settings = ("threshold", "options", "provider", "transform")
    return key.startswith(settings) and not test.keys().isdisjoint(("assert", "vars"))


def translated(draft: Json) -> Json:
    if not isinstance(draft.get(GROUP), dict):
        return draft
    case = dict(draft)
    columns = {label: cell for label, cell in case.pop(GROUP).items() if cell not in (None, "", {})}
    before, after = columns.pop("__prefix", ""), columns.pop("__suffix", "")
    if before or after:
        case["input"] = before + case["input"] + after
    expected = dict(case.get("expected") or {})
    graders: list[Json] = []
    for label, cell in sorted(columns.items()):
        for assertion in _assertions(label, cell):
            graders += _graders(assertion, expected)
    # A plain answer that was mapped is left to the suite's graders, as in any other file.
    if list(columns) == [MAPPED] and not _ASSERTION.fullmatch(values.as_text(columns[MAPPED])):
        graders = []
    seen: Counter[str] = Counter()
    for grader in graders:
        seen[name := grader["name"]] += 1
        # A test passes only if all of its assertions do.
        grader |= {"name": f"{name}-{seen[name]}" if seen[name] > 1 else name, "required": True}
    return case | {"expected": expected, "graders": [*(case.get("graders") or ()), *graders]}


def _assertions(label: str, cell: Any) -> list[Json]:
    if label == "assert":
        return list(structured(cell))
    if label != MAPPED and not label.startswith("__expected"):
        raise ValueError(f"cannot honour promptfoo's {label}; remove it")
    if not (found := _ASSERTION.fullmatch(values.as_text(cell))):
        return [{"type": "equals", "value": cell}]
    return [found.groupdict() | {"value": (found["value"] or "").strip()}]


def _graders(assertion: Json, expected: Json) -> Iterator[Json]:
    """Patterns stand in for `contains`, as a case has one expected output and many assertions."""
    name, value = assertion["type"], assertion.get("value")
    kind = name.removeprefix("not-")
    negate = kind != name

    def search(pattern: str, *, ignore_case: bool = False) -> Json:
        config = {"pattern": pattern, "negate": negate, "ignoreCase": ignore_case}
        return {"type": "regex", "name": name, "config": {k: v for k, v in config.items() if v}}

    refuse_others(assertion, ("type", "value", "threshold", "metric"))
    if re.search(r"\{\{.*\}\}|^file://", values.as_text(value)):
        raise ValueError(f"cannot honour a template or a file in promptfoo's {name}; write it out")
    if name == "equals" and "output" not in expected:
        expected["output"] = literal(value)
        yield {"type": "exact", "name": "exact"}
    elif kind == "equals":
        yield search(rf"\A{_escaped(value, name)}\Z")
    elif kind == "starts-with":
        yield search(rf"\A{_escaped(value, name)}")
    elif kind == "regex" and value:
        yield search(value)
    elif kind.removeprefix("i") in ("contains", "contains-all", "contains-any"):
        items = [value] if kind.endswith("contains") else _listed(value)
        phrases = [_escaped(phrase, name) for phrase in items]
        every = r"(?s)\A" + "".join(f"(?=.*{phrase})" for phrase in phrases)
        pattern = every if kind.endswith("-all") else "|".join(phrases)
        yield search(pattern, ignore_case=kind.startswith("i"))
    elif name == "is-json":
        schema = structured(value) or _ANY_JSON
        yield {"type": "jsonSchema", "name": name, "config": {"schema": schema}}
    elif kind == "is-refusal":
        expected["unanswerable"] = not negate
    elif name == "latency" and assertion.get("threshold"):
        seconds = float(assertion["threshold"]) / 1000
        yield {"type": "latency", "name": name, "config": {"maxSeconds": seconds}}
    else:
        is_judged = kind in ("grade", "llm-rubric")
        remedy = "remove it, and give the suite a judge with that rubric"
        raise ValueError(
            f"cannot honour promptfoo's assertion {name}, from __expected or assert; "
            + (remedy if is_judged else "remove it, or write it as one that has a grader")
        )


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        found = _LISTED.findall(value or "")
        value = [quoted.replace('\\"', '"') or bare.strip() for quoted, bare in found]
    return value or [""]


def _escaped(phrase: Any, name: str) -> str:
    if phrase in (None, ""):
        raise ValueError(f"promptfoo's {name} has no text to look for")
    # re.escape would also put a backslash before each space.
    return re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", values.as_text(phrase))
