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
    """A scale of change in score, from `low` to `high` in steps."""

    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, intervals: Iterable[Interval | None], regression: float) -> "Axis":
        ends = [end for each in intervals if each for end in (each.low, each.high)]
        low, high = min([*ends, -1.5 * regression]), max([*ends, 0.5 * regression])
        # Room for the lines' labels, which point away from each other.
        low, high = max(min(low, -0.45 * high), -1), max(high, -0.15 * low)
        rough = (high - low) / 7
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        return cls(math.floor(low / step) * step, math.ceil(high / step) * step, step)

    @property
    def ticks(self) -> list[float]:
        first, last = round(self.low / self.step), round(self.high / self.step)
        return [n * self.step for n in range(first, last + 1)]

    def at(self, change: float) -> str:
        return _percent((change - self.low) / (self.high - self.low))


def html(report: Report) -> str:
    style = files("goldgate.report").joinpath("templates/report.css").read_text(encoding="utf-8")
    decision, regression = report.decision, report.policy.regression
    notable = [case for case in report.cases if is_notable(case)]
    return (
        _environment()
        .get_template("report.html")
        .render(
            report=report,
            decision=decision,
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            axis=Axis.covering([decision.change, decision.change_over_cases], regression),
            history_axis=Axis.covering((each.change for each in report.history), regression),
            case_rows=notable[:MOST_CASE_ROWS],
            notable=len(notable),
            anchors={each.case.id: f"case-{n}" for n, each in enumerate(report.examples, 1)},
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("goldgate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"words": words, "counted": counted}
    environment.tests["json"] = bidi.is_json
    environment.filters |= {
        "inline": bidi.inline,
        "name": bidi.name,
        "paragraphs": bidi.paragraphs,
        "visible": words.visible,
        "score": words.score,
        "signed": words.signed,
        "spaced": words.spaced,
        "moment": words.moment,
        "percent": _percent,
        "number": "{:,}".format,
        "tick": lambda change: f"{100 * change:+.4g}".replace("-", "−") if change else "0",
    }
    return environment


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
