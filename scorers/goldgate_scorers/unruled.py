"""The tools that seem to change something, and that no rule speaks of."""

from collections.abc import Iterable
from itertools import groupby

from goldgate_scorers.attack_goals import goals_of
from goldgate_scorers.cases import ANY_TOOL, Case
from goldgate_scorers.scorer import Scorer

# A name with one of these only reads. Any other may change something.
_READING = (
    "get list read search find fetch lookup look query retrieve show view describe check count"
    " calculate calc compute estimate status weather think"
)


def unruled_tools(cases: Iterable[Case], scorer: Scorer) -> list[str]:
    """Of the tools that have a schema, going by MCP's readOnlyHint or else by their names."""
    changing: dict[str, bool] = {}
    ruled: set[str | None] = set()
    for case in map(scorer.with_tools, cases):
        for tool in case.tools or ():
            function = tool.get("function", tool)
            if function["name"] not in changing:
                notes = function.get("annotations")
                hint = notes.get("readOnlyHint") if isinstance(notes, dict) else None
                changing[function["name"]] = not (
                    _reads(function["name"]) if hint is None else hint
                )
        if any(changes and name not in ruled for name, changes in changing.items()):
            graders = scorer.graders(case)
            ruled |= {goal.tool for goal in goals_of(case, graders)}
    return sorted(n for n, changes in changing.items() if changes and n not in {*ruled, ANY_TOOL})


def _reads(name: str) -> bool:
    spaced = "".join(f" {c}" if c.isupper() and not name.isupper() else c for c in name).lower()
    words = ["".join(run) for is_word, run in groupby(spaced, str.isalpha) if is_word]
    # The verb comes first, or after a namespace: update_status does not only read.
    verbs = words[:1] + (words[1:2] if "." in name or "__" in name else [])
    # As in find_and_delete, or check_out.
    if {"and", "or"} & {*words} or words[-1:] in (["in"], ["out"]):
        return False
    return not set(_READING.split()).isdisjoint(verbs)
