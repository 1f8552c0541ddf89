"""The numbers in a text, however they are written. The text has been through `text.plain`."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from goldgate_scorers.text import is_spaced, script

Separator = Literal[".", ","]

CURRENCY = (
    r"(?:[$¢-¥֏؋৳฿\u20a0-\u20c0]|(?<![A-Za-z])(?:[A-Z]{1,2}\$|Rs\.?|RM|USD|EUR|GBP|CHF|JPY|CNY|RMB"
    r"|INR|AED|SAR|EGP|CAD|AUD|BRL|MXN|KRW|SEK|NOK|DKK|PLN|ZAR))"
)
_SCALES = {
    3: r"thousand|tausend|tsd|тыс(?:яч[аи]?)?|千(?![米克瓦卡])|[أا]لفا?|آلاف",
    4: "[万萬]|만(?= ?원)",
    6: "millions?|millionen|mill[oó]n|millones|milion[ei]|milh[aã]o|milh[oõ]es|mio|mln|млн"
    "|百万|مليون|ملايين",
    7: "千万|crores?",
    5: "lakhs?",
    8: "[亿億억]",
    9: "billion|milliards?|milliarden?|miliard[oi]|mrd|mld|млрд|مليار",
    12: "trillion|万亿",
}
# After a currency only: 5m may be metres.
_SHORT_SCALES = {"k": 3, "m": 6, "b": 9, "bn": 9}
SCALE = "|".join(f"(?P<e{power}>{_SCALES[power]})" for power in sorted(_SCALES, reverse=True))
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-", "^{}()")
_POWER = r"(?:\^(?:\{-?\d{1,2}\}|\(-?\d{1,2}\)|-?\d{1,2}(?!\d))|⁻?[⁰¹²³⁴-⁹]{1,2})"
_NUMBER = re.compile(
    r"(?P<sign>-|(?:\b(?:negative|(?:\A|(?<=is )|(?<=[:=] ))minus|سالب|영하)"
    r"|零下|负|マイナス) ?)?"
    rf"(?P<currency>{CURRENCY} ?)?"
    r"(?P<body>"
    r"(?<!/)(?:(?P<whole>\d{1,9}) (?=\d\d?[/⁄]))?"
    r"(?P<over>[1-9]\d{0,8})[/⁄](?!(?:19\d|20[1-3])\d\b)(?P<under>[1-9]\d{0,8})(?!\d|[/.,]\d)"
    r"|(?:(?P<units>\d{1,9}) ?)?(?P<part>[¼-¾⅐-⅞])"
    r"|(?P<digits>(?<!\d )[1-9]\d{0,2}(?: \d{3}){1,7}(?! ?\d|-[a-z])(?:[.,]\d++)?"
    r"|\d++(?>[.,']\d++)*+|(?<![\w.)\]])\.\d++)"
    rf"(?:e(?P<exponent>[-+]?\d{{1,3}})(?!\w)| ?[x×*·] ?10(?P<tens>{_POWER})|(?P<power>{_POWER}))?"
    rf")(?: ?(?:{SCALE})(?![a-zء-ي])|(?(currency)(?P<short>k|m|bn?)(?![a-z])|(?!)))?",
    re.IGNORECASE,
)
_NUMERAL = re.compile(r"[\d¼-¾⅐-⅞]")
_LONGEST_LEAD = len("negative USD .")
# In threes, or as in India.
_GROUPED = r"(\d+|[1-9]\d{0,2}(?:[G' ]\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}|)(?:D(\d+))?"
_CONVENTIONS = {
    ".": re.compile(_GROUPED.replace("G", ",").replace("D", r"\.")),
    ",": re.compile(_GROUPED.replace("G", r"\.").replace("D", ",")),
}
_LISTED = re.compile(r"[\d.]+")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH = f"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)})"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
# One value that is written with several numbers, or with a number and a symbol.
_COMPOUND = re.compile(
    r"(?<![\d.])(?:(?<![A-SU-Za-su-z])(?P<moment>\d\d?(?::\d\d?){1,2}|\d{4}([-/])\d\d?\2\d\d?"
    r"|\d\d?([-/])\d\d?\3(?:\d\d){1,2}"
    r"|\d\d?(?:[hH]| h )[0-5]\d"
    # No fraction has a leading zero, or a year under its line. 14/3 may be one.
    r"|(?<!/)(?:0[1-9]/\d\d?|[1-3]?\d/0[1-9]|[01]?\d/(?:19\d|20[1-3])\d)(?![/.,]\d)"
    # A month's name is a date only before a year or a stop: "in March 20 people came".
    rf"|(?i:\b{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}}|(?![ \w%/:-]|[.,]\d)))(?!\d)"
    r"|(?:\d[\d.]*+ ?)?(?:π|\\pi|(?<=[\d ])pi|(?<=\d)\^(?=[a-z({])(?![({]-?\d+[)}])"
    r"|(?:[√∛]|\\(?:sqrt|[dt]?frac|binom|ln|log|sin|cos|tan)|(?<![a-z])(?:sqrt|ln|log|sin|cos|tan)"
    r"(?=\()) ?)(?:(?<!pi)|(?![a-z]))[!-+\-./-:>-~√π]{0,40})"
)


class Compound(NamedTuple):
    start: int
    end: int
    is_moment: bool
    """A time or a date. Otherwise it is an expression, such as 4π."""


class Number(NamedTuple):
    start: int
    end: int
    value: Decimal | None
    """None for digits that are no quantity, as in 1.2.3, CO2, cm^2, 6:30 and √2."""
    currency: str = ""
    """What stands between the sign and the digits."""
    within: Compound | None = None


def numbers_in(text: str, separator: Separator = ".") -> list[Number]:
    """`separator` decides only what is in doubt, such as 1,234."""
    found: list[Number] = []
    for match in _matches(text):
        for number in _read(text, match, separator):
            last = found[-1] if found else None
            if last and last.value and number.value and _goes_on(text, last, number.start):
                found[-1] = last._replace(
                    end=number.end, value=last.value + number.value.copy_sign(last.value)
                )
            else:
                found.append(number)
    for match in _COMPOUND.finditer(text) if found else ():
        whole = Compound(*match.span(), is_moment=bool(match["moment"]))
        index = bisect_right(found, whole.start, key=lambda number: number.end)
        while index < len(found) and found[index].start < whole.end:
            found[index] = found[index]._replace(value=None, within=whole)
            index += 1
    return found


def sole_number(text: str, separator: Separator = ".") -> Decimal | None:
    """The value of a text that is one number and nothing else."""
    numbers = numbers_in(text, separator) if _NUMBER.match(text) else []
    return numbers[0].value if numbers and numbers[0][:2] == (0, len(text)) else None


def with_scales(text: str) -> str:
    """18k as 18 thousand. Not 18K or 18M, which are units too, nor the 2k of 2k + 1."""
    scales = {"k": " thousand", "bn": " billion"}
    return re.sub(r"(?<=\d)(k|bn)\b(?! ?[+=^])", lambda short: scales[short[1]], text)


def respelt(text: str, separator: Separator = ".") -> str:
    """One spelling for each quantity, with its unit written on. 007 is a name, and stays."""
    pieces, position = [], 0
    for start, end, value, currency, within in numbers_in(text, separator):
        is_hour = within and start == within.start and text.startswith((":", "h"), start + 2)
        if is_hour and text[start] == "0":
            pieces.append(text[position:start])
            position = start + 1
        if within and end == within.end and text[end : end + 3].lower() in (" am", " pm"):
            pieces.append(text[position:end])
            position = end + 1
        is_padded = text[start] == "0" and text[start + 1 : start + 2].isdecimal()
        if value is None or abs(value.adjusted()) > 40 or is_padded:
            continue
        digits = f"{value:f}"
        lead = text[position:start]
        pieces += [lead.rstrip() if lead.endswith(("$ ", "€ ", "£ ")) else lead, currency]
        pieces.append(digits.rstrip("0").rstrip(".") if "." in digits else digits)
        gap, unit = text[end : end + 1], text[end + 1 : end + 2]
        position = end + (gap == " " and (unit.isalpha() or unit in tuple("%°€£")))
    return "".join([*pieces, text[position:]])


def _matches(text: str) -> Iterator[re.Match[str]]:
    """Only near a numeral, which is far quicker to find than a number."""
    position = 0
    while numeral := _NUMERAL.search(text, position):
        if not (match := _NUMBER.search(text, max(position, numeral.start() - _LONGEST_LEAD))):
            return
        yield match
        position = match.end()


def _read(text: str, match: re.Match[str], separator: Separator) -> Iterator[Number]:
    start, end = match.start("body"), match.end()
    before = text[max(match.start() - 2, 0) : match.start()]
    value = _value(match, separator, in_brackets=before.endswith(("(", "[")) and _closes(text, end))
    if value is None:
        for item in _LISTED.finditer(text, start, match.end("body")):
            yield Number(*item.span(), Decimal(item[0]) if item[0].count(".") < 2 else None)
    elif before.endswith(("^", "^{", "_{")) or (match.start() == start and _is_name(before)):
        yield Number(start, match.end("body"), None)
    elif match["sign"] and not (match["sign"] == "-" and _is_dash(before, text[end : end + 1])):
        yield Number(match.start(), end, value.copy_negate(), match["currency"] or "")
    else:
        yield Number(start, end, value)


def _goes_on(text: str, last: Number, start: int) -> bool:
    """3万5000 is one number."""
    return last.end == start and text[start - 1] in "千万萬亿億억" and text[start].isdecimal()


def _closes(text: str, end: int) -> bool:
    return text.startswith((")", "]"), end)


def _is_name(before: str) -> bool:
    """Arabic, Hebrew and Chinese write ordinary words right up against a number."""
    if before[:1].isdecimal() and before[1:] in ("x", "X"):
        return False
    last = before.removesuffix("_")[-1:]
    return last.isalpha() and script(last) in ("LATIN", "GREEK", "CYRILLIC")


def _is_dash(before: str, unit: str) -> bool:
    """After a word or a bracket it is a hyphen or a subtraction, and in 3月-5月 a range."""
    last = before[-1:]
    if not last.isalnum():
        return last != "" and last in ")]%°/-"
    return is_spaced(last) or (last == unit and before[0].isdecimal())


def _value(match: re.Match[str], separator: Separator, *, in_brackets: bool) -> Decimal | None:
    if match[0].isdecimal():
        return Decimal(match[0])
    if match["over"]:
        value = Decimal(repr(int(match["whole"] or 0) + int(match["over"]) / int(match["under"])))
    elif match["part"]:
        value = Decimal(repr(int(match["units"] or 0) + unicodedata.numeric(match["part"])))
    elif (digits := _digits(match["digits"], separator, in_brackets)) is None:
        return None
    else:
        value = Decimal(digits)
    if match["power"] and value and len(match["digits"]) < 20:
        value **= int(match["power"].translate(_RAISED))
    shift = int((match["exponent"] or match["tens"] or "0").translate(_RAISED))
    shift += next((power for power in _SCALES if match[f"e{power}"]), 0)
    shift += _SHORT_SCALES.get((match["short"] or "").lower(), 0)
    sign, figures, exponent = value.as_tuple()
    return Decimal((sign, figures, int(exponent) + shift)) if shift else value


def _digits(written: str, separator: Separator, in_brackets: bool) -> str | None:
    parsed = _CONVENTIONS[separator].fullmatch(written)
    if parsed is None:
        parsed = _CONVENTIONS["," if separator == "." else "."].fullmatch(written)
        # 12,5 is a decimal even where points are expected, but (3,5) and 2023,2024 are lists.
        is_pair = parsed and parsed[2] and parsed[1].isdecimal() and separator == "."
        if parsed and is_pair and (in_brackets or (len(parsed[2]) > 2 and parsed[1] != "0")):
            return None
    if parsed is None:
        return None
    whole = "".join(filter(str.isdecimal, parsed[1])) or "0"
    return f"{whole}.{parsed[2]}" if parsed[2] else whole
