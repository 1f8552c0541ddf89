"""The viewer's pages as HTML, and their addresses. Queries do not load this, nor Jinja."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment

from goldgate.report import html, labelling
from goldgate.report.viewer import FILTERS, RolloutLine, RunLine, Show

ASSETS = {
    "style.css": ("text/css", "report.css", "viewer/viewer.css"),
    "viewer.js": ("text/javascript", "viewer/viewer.js"),
}
_DEFAULTS = (("show", Show.ALL), ("page", 1), ("q", ""), ("capability", ""))


@dataclass(frozen=True)
class Pages:
    root: str
    """The path that all others start with, which holds the token."""
    source: str
    """The store, in a few words."""

    def to(self, *path: str, **query: object) -> str:
        said = {k: v for k, v in query.items() if v is not None and (k, v) not in _DEFAULTS}
        address = self.root + "/".join(quote(part, safe="") for part in path)
        return f"{address}?{urlencode(said, errors='replace')}" if said else address

    def prepare(self) -> None:
        """Compile the templates now, as that takes longer than any page."""
        for name in _environment().list_templates(["html"]):
            _environment().get_template(name)

    def render(self, name: str, **context: Any) -> str:
        template = _environment().get_template(f"viewer/{name}.html")
        return template.render(to=self.to, source=self.source, **context)


@cache
def asset(name: str) -> str:
    folder = files("goldgate.report").joinpath("templates")
    return "".join(folder.joinpath(part).read_text(encoding="utf-8") for part in ASSETS[name][1:])


@cache
def _environment() -> Environment:
    environment = html.environment()
    environment.globals |= {
        "FILTERS": FILTERS,
        "labelling": labelling,
        "most_pressing": _most_pressing,
        "plotted": _plotted,
    }
    return environment


def _most_pressing(rollouts: Sequence[RolloutLine]) -> list[RolloutLine]:
    def urgency(line: RolloutLine) -> tuple[bool, ...]:
        return not line.has_alarm, not line.needs_a_person, not line.tone, not line.is_open

    return sorted(rollouts, key=urgency)


def _plotted(runs: Sequence[RunLine]) -> tuple[list[RunLine], html.Axis]:
    """The runs that have a mean, oldest first, and a scale that holds all their scores."""
    shown = [run for run in runs[::-1] if run.mean is not None]
    means = [mean for run in shown for mean in (run.mean, run.baseline_mean) if mean is not None]
    return shown, html.Axis.between(min(means, default=0), max(means, default=1))
