"""A report as one HTML file, which has no script and asks for nothing."""

import base64
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

import regex
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from goldgate.gate.decision import Interval, counted, percent
from goldgate.report import words
from goldgate.report.data import Report, is_notable, status_counts
from goldgate.report.words import is_json, visible

MOST_CASE_ROWS = 200

# Text as HTML in which right-to-left words, numbers and JSON keep their order.
#
# A browser left alone takes a line's direction from its first letter, and lets quotes, commas and
# digits join whichever neighbour is stronger, which scrambles {"city": "دبي", "days": 3}.

_LETTER = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_RTL = regex.compile(_LETTER)
_LTR = regex.compile(r"\p{Bidi_Class=L}")
# An explanation may quote an answer that has JSON in it, without escaping its quotes.
_QUOTED = r""""(?>\{"[^{}\n]*+\}|[^"\\]|\\.)*+"|(?<!\w)'[^'\n]*+'"""
_PHRASE = rf"{_LETTER}(?:[^\p{{Bidi_Class=L}}\n\"'(){{}}\[\]:,;]*[{_LETTER}\p{{M}}\d])?"
_ISLAND = regex.compile(f"{_QUOTED}|{_PHRASE}", regex.V1)
_JSON = regex.compile(r"((?:\b[A-Za-z_]\w*+\()\{.*\}\)|\{.*\}|\[\s*+[\"\d].*\])")
_TAG = regex.compile("(<[^>]*>)")


def inline(text: str) -> Markup:
    """A left-to-right sentence or JSON, in which each right-to-left phrase stands apart."""
    text, parts, end = visible(text), [], 0
    for island in _ISLAND.finditer(text) if _RTL.search(text) else ():
        if _RTL.search(island[0]):
            parts += [text[end : island.start()], name(island[0])]
            end = island.end()
    return Markup().join([*parts, text[end:]])


def name(text: str) -> Markup:
    """A short text that is all one thing, such as a case's id."""
    text = visible(text)
    if _direction(_JSON.sub(" ", text)) == "ltr":
        return Markup('<bdi dir="ltr">{}</bdi>').format(text)
    return Markup('<bdi dir="rtl">{}</bdi>').format(_with_json_apart(text))


def paragraphs(text: str) -> Markup:
    """Prose, in which each line runs the way that most of its words do."""
    if is_json(text) or not _RTL.search(text):
        return inline(text)
    return Markup().join(map(_line, visible(text).split("\n")))


def marked(before: str, word: str, *, in_json: bool = False) -> Markup:
    """A text that ends in a marked word. They are laid out together, as a phrase may hold both."""
    pieces = _TAG.split((inline if in_json else paragraphs)(before + word))
    left = len(Markup.escape(visible(word.lstrip())))
    for place in reversed(range(0, len(pieces), 2)):
        text = pieces[place]
        if taken := min(left, len(text)):
            pieces[place] = f"{text[:-taken]}<mark>{text[-taken:]}</mark>"
            left -= taken
    return Markup("".join(pieces))


def _line(line: str) -> Markup:
    prose = _JSON.sub(" ", line)
    unquoted = regex.sub(_QUOTED, "", prose)
    if _direction(unquoted if unquoted.strip() else prose) == "ltr":
        return Markup('<p dir="ltr">{}</p>').format(inline(line))
    return Markup('<p dir="rtl">{}</p>').format(_with_json_apart(line))


def _with_json_apart(text: str) -> Markup:
    pieces = _JSON.split(text)
    pieces[1::2] = [Markup('<code dir="ltr">{}</code>').format(inline(p)) for p in pieces[1::2]]
    return Markup().join(pieces)


def _direction(text: str) -> str:
    """A text's direction. Right-to-left words count double, as names and codes are Latin."""
    rtl, ltr = (sum(bool(script.search(w)) for w in text.split()) for script in (_RTL, _LTR))
    return "rtl" if rtl and 2 * rtl >= ltr else "ltr"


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
        """A scale of scores. It spans 10 points at least, so that noise is no cliff."""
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
    template = environment().get_template("report.html")
    return template.render(
        report=report,
        decision=decision,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        history_axis=Axis.covering((each.change for each in report.history), regression),
        case_rows=notable[:MOST_CASE_ROWS],
        notable=len(notable),
        statuses=status_counts(report.cases),
        anchors={each.case.id: f"case-{n}" for n, each in enumerate(report.examples, 1)},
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
    made.tests["json"] = is_json
    made.filters |= {
        "inline": inline,
        "marked": marked,
        "name": name,
        "paragraphs": paragraphs,
        "short": words.short,
        "visible": words.visible,
        "score": words.score,
        "signed": words.signed,
        "spaced": words.spaced,
        "moment": words.moment,
        "percent": _percent,
        "share": percent,
        "number": "{:,}".format,
        "tick": lambda change: f"{100 * change:+.4g}".replace("-", "−") if change else "0",
    }
    return made


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
