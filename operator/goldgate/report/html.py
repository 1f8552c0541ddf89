"""A report as one HTML file, which has no script and asks for nothing."""

import base64
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from goldgate.gate.decision import Interval
from goldgate.gate.findings import counted
from goldgate.report import bidi, words
from goldgate.report.cases import is_notable
from goldgate.report.data import Report

MOST_CASE_ROWS = 200


@dataclass(frozen=True)
class Axis:
    """A scale of scores or their change, from `low` to `high` in steps."""

    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, intervals: Iterable[Interval | None], regression: float) -> "Axis":
        ends = [end for each in intervals if each for end in (each.low, each.high)]
        low, high = min([*ends, -1.5 * regression]), max([*ends, 0.5 * regression])
        # Room for the lines' labels, which point away from each other.
        low, high = max(min(low, -0.45 * high), -1), max(high, -0.15 * low)
        return cls._stepped(low, high, (high - low) / 7)

    @classmethod
    def between(cls, low: float, high: float) -> "Axis":
        """Of scores. It spans 10 points at least, so that noise does not look like a cliff."""
        spare = max(0.1 - (high - low), 0)
        high = min(high + spare / 2, 1)
        low = max(min(low, high - 0.1), 0)
        return cls._stepped(low, max(high, 0.1), max(high - low, 0.1) / 5)

    @classmethod
    def _stepped(cls, low: float, high: float, rough: float) -> "Axis":
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        return cls(math.floor(low / step) * step, math.ceil(high / step) * step, step)

    @property
    def ticks(self) -> list[float]:
        first, last = round(self.low / self.step), round(self.high / self.step)
        return [n * self.step for n in range(first, last + 1)]

    def up(self, score: float) -> str:
        return self.at(self.low + self.high - score)

    def at(self, change: float) -> str:
        return _percent((change - self.low) / (self.high - self.low))


def html(report: Report) -> str:
    style = files("goldgate.report").joinpath("templates/report.css").read_text(encoding="utf-8")
    decision, regression = report.decision, report.policy.regression
    notable = [case for case in report.cases if is_notable(case)]
    return (
        environment()
        .get_template("report.html")
        .render(
            report=report,
            decision=decision,
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            history_axis=Axis.covering((each.change for each in report.history), regression),
            case_rows=notable[:MOST_CASE_ROWS],
            notable=len(notable),
            anchors={each.case.id: f"case-{n}" for n, each in enumerate(report.examples, 1)},
        )
    )


def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("goldgate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals |= {"Axis": Axis, "words": words, "counted": counted}
    made.tests["json"] = bidi.is_json
    made.filters |= {
        "inline": bidi.inline,
        "marked": bidi.marked,
        "name": bidi.name,
        "paragraphs": bidi.paragraphs,
        "short": words.short,
        "visible": words.visible,
        "score": words.score,
        "signed": words.signed,
        "spaced": words.spaced,
        "moment": words.moment,
        "percent": _percent,
        "number": "{:,}".format,
        "tick": lambda change: f"{100 * change:+.4g}".replace("-", "−") if change else "0",
    }
    return made


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
