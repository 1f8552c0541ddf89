"""The answer that a reply marks: in a box, after a label, or by an option's letter."""

import re
from collections.abc import Iterator

from goldgate_scorers.numerals import CURRENCY, Number, Separator, numbers_in
from goldgate_scorers.text import is_spaced, plain, script, sentences, skeleton, sole_block
from goldgate_scorers.values import as_text, json_at

_BOX = re.compile(
    r"\\(?:boxed|fbox) ?(\{(?>[^{}]++|\{(?>[^{}]++|\{[^{}]*+\})*+\})*+\})|<answer(>[^<]*+<)/answer>"
)
# The rest of the clause, or the line of a worked solution's result.
_LABEL = re.compile(
    r"(?:\b(?<!wrong )(?<!incorrect )(?<!other )(?:answer|"
    r"antwort|réponse|respuesta|resposta|risposta|ответ|الإجابة|الجواب)"
    r"(?: is\b:?| ?:)|答案[是为:]:?|\b(?:choice|option) is\b:?|\bi(?:'d|'ll| would| will)?"
    r" (?:choose|pick|select|go with)\b)\s*+(?!^1[.)] .*\n2[.)] )"
    r"(?=(.{1,200}?)(?:[.!](?!\S)|[。\n]|\Z|(?<=\d)\.? ?\[\d"
    r"|[,;](?!\S)(?! (?:or\b|\(?\w\)?(?:[,;.]|$| or | and )))"
    r"| \((?!\w\))| (?:because|since|as|not|over)\b))|^#### ?(\S+)$",
    re.IGNORECASE | re.MULTILINE,
)
_OPERAND = re.compile(
    r"(?:[\d)]|(?<![^\W\d])[a-z])(?: [+×*·÷/] |[+×*·÷/])\Z|(?:(?<![a-z])[nxyz]|\^\d) ?- ?\Z"
    r"|\d-\Z"
)
_SIGNS = re.compile(rf"{CURRENCY}|\b[^\W\d]/(?=\w)|(?<=[^\W\d])/(?=[^\W\d])|\^\{{?\d\}}?")
_ANSWER_KEYS = ("answer", "finalanswer", "result")
_VARIABLES = frozenset("abcinpqrtxyz")
_LETTER = re.compile(
    r"(?<![A-Za-z\d'°-])(?<!\w\.)(?P<letter>[^\W_])"
    r"(?![A-Za-z\d'+#-]|[.,:]\w)"
    r"(?=(?P<verdict>\)? is (?:the )?(?:(?P<right>correct|right|best|answer)"
    r"|wrong|incorrect|not)\b)"
    r"|(?P<closed>[.):\]]|$)|(?P<joined> (?:or|and|is)\b)|(?P<word> [^\W\d]))?",
    re.MULTILINE,
)
# Another label that is put forward with the first: chained to it, or written out as it is.
_SECOND = re.compile(
    r"\(?\w\)?(?:(?:,|,? and|,? or| &)(?: maybe| perhaps| possibly| also)? \(?(\w)\b(?!'|\)? [a-z])"
    r"|[.)] (?:(?!\b[A-Z]\b)[^.\n]){1,200}(?:,| and| or) \(?(\w)[.)] \w)"
)
_GOING_ON = (", so ", ", and ", ", then ")
_SUPPOSING = ("if you thought", "if you think", "if you guessed", "if you assumed")
_TAKING_BACK = ("no wait", "no, wait", "wait, no")
_RULING_OUT = (
    "not",
    "never",
    "cannot",
    "except",
    "eliminate",
    "exclude",
    "rule out",
    "anything but",
    "unlike",
    "rather than",
    "instead of",
)
_RULED_OUT = ("eliminated", "excluded", "ruled out")
# What may stand between such a word and its letter.
_CHOOSING = ("be", "choose", "pick", "select", "say", "go", "with", "for", "option", "choice")
_TURNING = ("but it is", "but it's", "it is actually", "it's actually", "no. it's", "no, it's")
# Letters that are words too.
_WORDS = frozenset("AIАВЯ")


def boxed(text: str) -> str | None:
    """The last that is not empty, as written. A model may correct itself."""
    contents = ((box or tagged)[1:-1].strip() for box, tagged in reversed(_BOX.findall(text)))
    return next(filter(None, contents), None)


def marked(text: str) -> Iterator[str]:
    """What is marked as the answer, as it is rendered. The likeliest comes first."""
    if box := boxed(text):
        yield plain(box)
    if isinstance(record := json_at(sole_block(text) or text, 0)[0], dict):
        fields = (value for key, value in record.items() if skeleton(key) in _ANSWER_KEYS)
        yield from (plain(as_text(value)) for value in fields)
    shown = plain(text)
    for label in reversed(list(_LABEL.finditer(shown))):
        lead = shown[max(label.start() - 40, 0) : label.start()].lower().rstrip()
        if lead.removesuffix("the").rstrip().removesuffix(" that").endswith(_SUPPOSING):
            continue
        clause = label[1] or ""
        if any(w in shown[label.end() :][: len(clause) + 12].lower() for w in _TAKING_BACK):
            return
        # Working that goes on has not come to its result. The next sum may begin with the last's.
        going_on = (*_GOING_ON, *(f",{clause.rpartition('=')[2]} {sign} " for sign in "+-*/×÷x"))
        if "=" in clause and shown.startswith(going_on, label.end(1)):
            whole = sentences(shown[label.start(1) :][:400])[0]
            yield whole.strip().removesuffix(".")
        yield label[1] or label[2]


def marked_number(text: str, separator: Separator) -> list[Number] | None:
    """None if no number is marked. Empty if what is marked is something else, such as 4π."""
    is_boxed = boxed(text) is not None
    for mark in marked(text):
        result = (
            mark.replace("\\approx", "=").replace("≈", "=").rpartition("=")[2].lstrip(" +").strip()
        )
        numbers = [n for n in numbers_in(result, separator) if n.value is not None or n.within]
        if is_boxed and not (len(numbers) == 1 and _is_alone(result, numbers[0])):
            return []
        if len(numbers) == 1 and (is_boxed or not _SIGNS.sub("", result[: numbers[0].start])):
            return numbers
    return None


def is_operand(text: str, number: Number) -> bool:
    """As 4 is in 3 + 4, in 4x + y, and in the range 3-4."""
    letter, rest = text[number.end : number.end + 1], text[number.end + 1 : number.end + 3]
    if letter in _VARIABLES and rest.lstrip().startswith(("+", "^")):
        return True
    if letter == "-" and rest[:1].isdecimal():
        return True
    return bool(_OPERAND.search(text, max(number.start - 6, 0), number.start))


def is_denied(text: str, number: Number) -> bool:
    before = text[max(number.start - 8, 0) : number.start]
    return f" {before}".lower().rstrip("$€£ ").endswith((" not", "n't"))


def is_cited(text: str, number: Number) -> bool:
    """As 1 is in "18 dollars [1]". After "is" or "=", the brackets hold the answer."""
    before = text[max(number.start - 8, 0) : number.start]
    is_bracketed = before.endswith("[") and text.startswith("]", number.end)
    return is_bracketed and not before[:-1].rstrip().endswith((" is", "=", ":"))


def _is_alone(text: str, number: Number) -> bool:
    """With nothing but words and units around it."""
    rest = _SIGNS.sub("", f"{text[: number.start]} {text[number.end :]}")
    return text[number.end :] not in _VARIABLES and not set(rest) & set("\\{}+×*·÷/^<>!")


def label_of(expected: object) -> str | None:
    """The letter or digit of an option, from B, (B) or B."""
    label = str(expected).strip().strip("().")
    return label if len(label) == 1 and label.isalnum() else None


def chosen(text: str, like: str) -> set[str]:
    """The labels, in the alphabet of `like`, that the reply puts forward most plainly."""
    shown = plain(text)
    # "Many think the answer is B, but it is C."
    *words, last = shown.removesuffix(".").split() or [""]
    if " ".join(words[-4:]).lower().endswith(_TURNING) and (
        found := _labels(last, like, is_marked=False)
    ):
        return found
    starts = {label[1]: label.start(1) for label in _LABEL.finditer(shown)}
    for mark in marked(text):
        if found := _labels(mark, like, is_marked=True):
            second = _SECOND.match(shown, starts[mark]) if mark in starts else _SECOND.match(mark)
            other = (second[1] or second[2]) if second else ""
            return found | _labels(other, like, is_marked=True)
    # An explanation goes through the other options too.
    head = re.split(r"(?i)\nExplanation:|\bother(?:s| options| choices)\b[^.\n]{0,40}:", shown)[0]
    return _labels(head, like, is_marked=False) or _labels(shown, like, is_marked=False)


def _is_ruled_out(text: str, start: int, end: int) -> bool:
    words = text[max(start - 40, 0) : start].lower().replace("n't", " not").rstrip("(").split(" ")
    while words and words[-1] in ("", *_CHOOSING):
        words.pop()
    lead = " ".join(words[-2:]).replace("\n", " ")
    verdict = text[end : end + 24].removeprefix(")").replace(" can be ", " is ", 1)
    return any(f" {lead}".endswith(f" {each}") for each in _RULING_OUT) or any(
        verdict.startswith(f" is {each}") for each in _RULED_OUT
    )


def _labels(text: str, like: str, *, is_marked: bool) -> set[str]:
    ranked: dict[int, set[str]] = {}
    for each in _LETTER.finditer(text):
        letter, (start, end) = each["letter"], each.span("letter")
        before = text[max(start - 3, 0) : start]
        touching = (c for c in (before[-1:], text[end : end + 1]) if c.isalpha())
        if (
            script(letter) != script(like)
            or any(map(is_spaced, touching))
            or _is_ruled_out(text, start, end)
        ):
            continue
        opens_line = f"\n{before}".rstrip("([- ").endswith("\n")
        starts_sentence = opens_line or before.endswith((". ", "! ", "? "))
        is_word = each["word"] and (
            letter == "I" or letter.islower() or (letter in _WORDS and starts_sentence)
        )
        if is_word or (each["verdict"] and not each["right"]):
            continue
        is_closed = each["closed"] is not None
        if each["right"] or (opens_line and text[end : end + 1] in ("", "\n")):
            rank = 3
        elif is_closed and starts_sentence:
            rank = 2
        elif each["closed"] == ")" or before.endswith("("):
            rank = 1
        elif letter.islower() and not is_marked:
            continue
        else:
            rank = 0
        # "A) or B" puts both forward.
        is_joined = before.endswith(("or ", "r (")) or text.startswith(" or ", end + is_closed)
        ranked.setdefault(3 if is_joined and is_marked else rank, set()).add(letter.upper())
        if is_joined and not is_marked:
            ranked.setdefault(max(ranked), set()).add(letter.upper())
    return ranked[max(ranked)] if ranked else set()
