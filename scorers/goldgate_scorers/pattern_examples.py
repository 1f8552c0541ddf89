"""A text that a regular expression is likely to match. The caller checks that it does."""

import re
from contextlib import suppress

from goldgate_scorers.errors import InputError
from goldgate_scorers.matching import compiled

_TOKEN = re.compile(
    r"(?P<nothing>\(\?[a-zA-Z]+\)|\\[AbBZz]|[$^])"
    r"|(?P<opens>\((?:\?(?:P?<\w+>|<?[=!]|[a-zA-Z-]*:|>))?)"
    r"|(?P<repeats>[*+?]|\{(?P<least>\d+)(?:,\d*)?\}|\{,\d+\})[?+]?"
    r"|\[\^?\]?(?:\\.|[^]\\])*\]|\\[pP]\{\w+\}|\\?.",
    re.DOTALL,
)
_USUAL = "a1A -"
_DOMAIN = re.compile(r"[\w-]+\.[A-Za-z]{2,}")
_LONGEST = 200


def example_of(pattern: str) -> str | None:
    """By the first of any alternatives. None if it would make up a domain, or be long."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for token in _TOKEN.finditer(pattern):
        parts = groups[-1][1]
        if token["opens"]:
            groups.append((token[0], []))
        elif token[0] == ")" and len(groups) > 1:
            only_looks = groups.pop()[0].endswith(("=", "!"))
            groups[-1][1].append("" if only_looks else _first(parts))
        elif token["repeats"] and parts:
            times = int(token["least"] or token["repeats"] == "+")
            parts[-1] = (parts[-1] * min(times, _LONGEST))[:_LONGEST]
        elif not token["nothing"]:
            parts.append("\0" if token[0] == "|" else _character(token[0]))
    text, written = _first(groups[0][1]), pattern.replace("\\", "")
    is_made_up = any(domain not in written for domain in _DOMAIN.findall(text))
    return None if is_made_up or len(text) >= _LONGEST else text


def _first(parts: list[str]) -> str:
    return "".join(parts).partition("\0")[0]


def _character(atom: str) -> str:
    with suppress(InputError):
        return next(filter(compiled(atom).fullmatch, _USUAL + atom), "")
    return ""
