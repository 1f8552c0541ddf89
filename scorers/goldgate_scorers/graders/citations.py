"""The grader of an answer's citations and quotations."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from string import digits
from typing import NamedTuple

from goldgate_scorers import values
from goldgate_scorers.errors import GraderError
from goldgate_scorers.graders.answers import Spelling
from goldgate_scorers.graders.base import Judgement
from goldgate_scorers.graders.components import Chunk, RetrievalGrader, chunks_in
from goldgate_scorers.matching import Pattern, find_all
from goldgate_scorers.phrases import Passage
from goldgate_scorers.refusals import declining
from goldgate_scorers.text import plain, sentences
from goldgate_scorers.trial import Trial

# What an answer cites. Not everything in brackets is a citation, nor every citation in them.

_BRACKETS = re.compile(r"[\[【]\^?([^\[\]【】\n]{1,256}+)[\]】](\([^()\s]*+\))?")
_FOOTNOTE = re.compile(r"^(?:[-*] )?\[\^?(\d{1,3})\]:? ?(.+)", re.MULTILINE)
_CHECKBOX = re.compile(r"^(?:[-*+]|\d+\.) (?=\[[ xX]\])", re.MULTILINE)
_TOKEN = re.compile(r"[A-Za-z\d]++(?>[-_.:/#][A-Za-z\d]++)*+")
_ARTICLE = re.compile(
    r"(?:\b(article|art\.|artikel|art[ií]culo|section)|§|[مل]ادة(?: رقم)?) ?\(?(\d++)"
    r"|第(\d++)[条條]",
    re.IGNORECASE,
)
_SOURCE_WORDS = ("source", "doc", "document", "ref", "chunk", "result", "passage")

_NEAR = 80
MOST_TOGETHER = 16
"""How many sources one note or one quote is taken to have."""


class Citation(NamedTuple):
    start: int
    end: int
    name: str
    """A retrieved chunk's id, or what was written in place of one."""


class Sources:
    """What an answer had to go on."""

    def __init__(
        self, chunks: Sequence[Chunk], other_ids: Sequence[str], context: str, text_field: str
    ) -> None:
        """`other_ids` show what an id looks like. `context` is the rest of what the agent saw."""
        self.chunks, self.context, self._text_field = chunks, plain(context), text_field
        self._names = {chunk.name.casefold(): chunk.name for chunk in chunks}
        ids = [*self._names.values(), *other_ids]
        self._shapes = {_shape(name) for name in ids}
        self._families = {_family(name) for name in ids} - {""}

    def cited_by_pattern(self, answer: str, pattern: str) -> list[Citation]:
        citations = []
        for match in find_all(pattern, answer):
            cited = plain(match[match.lastindex or 0] or "")
            names = [cited] if cited.casefold() in self._names else re.split("[,;]", cited)
            citations += [Citation(*match.span(), self._spelt(name.strip())) for name in names]
        return citations

    def cited(self, answer: str) -> list[Citation]:
        """`answer` has been through `plain`."""
        noted = self._footnotes(answer)
        boxes = {box.end() for box in _CHECKBOX.finditer(answer)}
        citations: list[Citation] = []
        position = 0
        for bracket in _BRACKETS.finditer(answer):
            if bracket.start() in boxes:
                continue
            names = self._in_brackets(bracket[1], noted, is_link=bool(bracket[2]))
            if names or bracket[2]:
                citations += self._in_prose(answer, position, bracket.start())
                citations += [Citation(*bracket.span(), name) for name in names]
                position = bracket.end()
        return [*citations, *self._in_prose(answer, position, len(answer))]

    def _footnotes(self, answer: str) -> dict[str, list[str]]:
        """What each numbered note names. A line may also just begin with a citation."""
        first: dict[str, int] = {}
        for bracket in _BRACKETS.finditer(answer):
            for number in re.findall(r"\d+", bracket[1]):
                first.setdefault(number, bracket.start())
        noted = {}
        for note in _FOOTNOTE.finditer(answer):
            names = self._named_in(note[2]) or self._excerpted(note[2])
            if names or (first.get(note[1], note.start()) < note.start() and note[2][0].isupper()):
                noted[note[1]] = list(dict.fromkeys(names))[:MOST_TOGETHER]
        return noted

    def _excerpted(self, note: str) -> list[str]:
        words = note.strip('"«». ').casefold()
        texts = ((c.name, str(c.fields.get(self._text_field))) for c in self.chunks)
        return [name for name, text in texts if words in plain(text, ignore_case=True)]

    def _in_brackets(self, text: str, noted: dict[str, list[str]], *, is_link: bool) -> list[str]:
        if text.casefold() in self._names:
            return [self._spelt(text)]
        names: list[str] = []
        for piece in map(str.strip, re.split("[,;]", text)):
            position = _position(piece)
            if piece.casefold() in self._names:
                names.append(self._spelt(piece))
            elif position and position in noted:
                names += noted[position] or [piece]
            elif position and not (names and piece.isdecimal() and "9" not in self._shapes):
                names.append(self._at(position))
            elif self._is_id(piece, is_link=is_link):
                names.append(piece)
            else:
                # After an id, an article's number only says where in the chunk to look.
                names += self._named_in(piece, articles=not names)
        return names

    def _at(self, number: str) -> str:
        """A bare number is an id where ids are numbers, and otherwise a place in the results."""
        if "9" in self._shapes:
            return number
        if 1 <= int(number) <= len(self.chunks):
            return self.chunks[int(number) - 1].name
        return next((c.name for c in self.chunks if number in re.findall(r"\d+", c.name)), number)

    def _is_id(self, piece: str, *, is_link: bool) -> bool:
        if _family(piece) in self._families:
            return True
        if len(piece) > 3 and self._context.holds(piece.casefold(), whole_words=True):
            return False
        if _shape(piece) in self._shapes:
            return True
        if is_link or not _TOKEN.fullmatch(piece):
            return False
        return _is_distinctive(piece) or (not self._shapes and piece.islower() and piece != "sic")

    def _named_in(self, text: str, *, articles: bool = True) -> list[str]:
        """The chunks that a bracket or a footnote names, by id, title or article."""
        named = [each.name for each in self._ids(text, 0, len(text))]
        if named or not articles:
            return named
        if invented := [each.name for each in self._articles(text, 0, len(text))]:
            return invented
        numbers, folded = _article_numbers(text), text.casefold()
        return [
            chunk.name
            for chunk, labels in zip(self.chunks, self._labels, strict=True)
            if numbers & set(re.findall(r"\d+", " ".join(labels)))
            or any(len(a) > 5 and (a in folded or (" " in text and folded in a)) for a in labels)
        ][:1]

    def _in_prose(self, text: str, start: int, end: int) -> list[Citation]:
        return sorted([*self._ids(text, start, end), *self._articles(text, start, end)])

    def _ids(self, text: str, start: int, end: int) -> Iterator[Citation]:
        for token in _TOKEN.finditer(text, start, end):
            word = token[0].casefold()
            if word.isalpha() or not re.search("[a-z]", word):
                continue
            # LEASE-4.2 and LEASE-4#b are places in LEASE-4.
            known = next((w for w in (word, re.split("[.:/#]", word)[0]) if w in self._names), None)
            if known:
                yield Citation(*token.span(), self._names[known])
            elif _is_distinctive(word) and word not in self._seen:
                before = text[max(token.start() - _NEAR // 4, 0) : token.start()]
                is_source = _shape(token[0]) in self._shapes and _ARTICLE.search(before)
                if (is_source or _family(word) in self._families) and _is_claim(text, token):
                    yield Citation(*token.span(), token[0])

    def _articles(self, text: str, start: int, end: int) -> Iterator[Citation]:
        """Those with a number that neither the sources nor the user gave."""
        for article in _ARTICLE.finditer(text, start, end) if self.chunks else ():
            # An answer may have sections of its own.
            is_own = (article[1] or "").lower() == "section" and "section" not in self._seen
            is_known = (article[2] or article[3]) in self._known_articles
            if not is_own and not is_known and _is_claim(text, article):
                yield Citation(*article.span(), article[0])

    def _spelt(self, name: str) -> str:
        return self._names.get(name.casefold(), name)

    @cached_property
    def _labels(self) -> list[list[str]]:
        """All that each chunk says of itself, apart from its text."""
        return [
            [
                plain(str(value), ignore_case=True)
                for key, field in chunk.fields.items()
                for value in values.walk(field)
                if key != self._text_field and isinstance(value, str | int)
            ]
            for chunk in self.chunks
        ]

    @cached_property
    def _context(self) -> Passage:
        return Passage(self.context.casefold())

    @cached_property
    def _everything(self) -> str:
        fields = (value for chunk in self.chunks for value in values.walk(chunk.fields))
        texts = [plain(value) for value in fields if isinstance(value, str)]
        return "\n".join([self.context, *texts]).casefold()

    @cached_property
    def _seen(self) -> set[str]:
        return set(_TOKEN.findall(self._everything))

    @cached_property
    def _known_articles(self) -> set[str]:
        labels = " ".join([self.context, *(label for each in self._labels for label in each)])
        numbers = {number.lstrip("0") for number in re.findall(r"\d+", labels)}
        return numbers | _article_numbers(self._everything)


def _position(piece: str) -> str | None:
    """The number in 2 or Source 2. A longer one, such as a year, is no place in the results."""
    label = piece.rstrip(digits)
    number = piece.removeprefix(label)
    is_place = not label or label.rstrip(" .:").casefold() in _SOURCE_WORDS
    return number if is_place and 1 <= len(number) <= 3 else None


def _article_numbers(text: str) -> set[str]:
    return {article[2] or article[3] for article in _ARTICLE.finditer(text)}


def _is_claim(text: str, mention: re.Match[str]) -> bool:
    """To say that an article could not be found is not to cite it."""
    before = sentences(text[max(mention.start() - _NEAR, 0) : mention.start()])[-1]
    return declining(re.split(r"\bbut\b|لكن", before)[-1]) is None


def _is_distinctive(token: str) -> bool:
    return bool(re.search(r"\d", token) and re.search(r"[A-Za-z]", token))


def _shape(name: str) -> str:
    """LEASE-4 and TAX-12 have one shape."""
    for run, mark in (
        (r"[A-Z]+", "A"),
        (r"[a-z]{2,}", "aa"),
        (r"(?<!a)[a-z](?!a)", "a"),
        (r"\d+", "9"),
    ):
        name = re.sub(run, mark, name)
    return name


def _family(name: str) -> str:
    """The letters that a series of numbered ids starts with."""
    first = re.match(r"[A-Za-z]++[-_.:/#]?", name)
    return first[0].casefold() if first and _TOKEN.fullmatch(name) and _is_distinctive(name) else ""


# After a digit, a straight mark means inches.
_QUOTE = re.compile(r'(?:(?<![A-Za-z\d])"|„)([^"„]*+)"|«([^«»]*+)»|「([^「」]*+)」')
# What the writer left out, or changed and put in brackets.
_ALTERED = re.compile(r"\.{3}|\. \. \.|\[[^\[\]]*+\]")
_CLOSING = " .,;:!?。、\n"
# What may stand between a quote and its citation, apart from spaces.
_BESIDE, _WIDEST_GAP = ".,;:()。-", 4
# Wording that is offered to the user, and not claimed of a source.
_SUGGESTED = re.compile(
    r"(?:\b(?:you|to) (?:\w+ ){0,2}(?:write|say|ask|send|tell|reply|search|try)|\bsearched"
    r"|\be\.g\.|\bfor example|\bsuch as|\bin (?:other|plain) words|\bmeans|\bi\.e\.|مثلا|اكتب|تكتب)"
    r"[^.\n]{0,40}\s?$",
    re.IGNORECASE,
)
_STRAIGHT = str.maketrans("“”", '""')
_LEAD_IN = 80
_LONGEST_TERM = 2


class Citations(RetrievalGrader, Spelling):
    """The share of citations that name a retrieved chunk, and of quotes that are in theirs.

    `[LEASE-4]`, `(LEASE-4)`, a chunk's title in brackets and a footnote all cite, and a bare `[1]`
    cites the first result. An id of that look which was not retrieved is an invented source. A
    quote that a citation follows must be in that chunk, and may skip words with an ellipsis.
    """

    text_field: str = "text"
    """The key of a chunk's text."""
    pattern: Pattern | None = None
    """A regular expression whose group captures a citation. Nothing else is then one."""
    required: bool = True
    """An answer that had sources and cites none scores 0, unless the case is unanswerable."""

    def question(self) -> str:
        return f"The answer's citations and quotes are borne out by what {self.tool} returned."

    def grade(self, trial: Trial) -> Judgement:
        sources = self._sources(trial)
        step, answer = trial.answer
        faults = list(self._faults(answer or "", sources))
        if not faults:
            expected = trial.case.expected
            has_sources = sources.chunks or expected.relevant_chunks or self.is_expected(trial.case)
            if self.required and not expected.unanswerable:
                self.need_readable(trial)
                if has_sources:
                    return Judgement(0, "the answer cites nothing", step)
            return Judgement(1, "there is nothing to cite", step)
        if found := [fault for fault in faults if fault]:
            self.need_readable(trial)
            return Judgement(1 - len(found) / len(faults), found[0], step)
        return Judgement(1, "every citation and quote is backed by a retrieved chunk", step)

    def _sources(self, trial: Trial) -> Sources:
        chunks = [chunk for retrieved in self.retrievals(trial) for chunk in retrieved]
        scripted = [each.result for each in trial.case.tool_results if each.name == self.tool]
        ids = [chunk.name for chunk in chunks_in(scripted, self.id_field)]
        results = {id(call.result) for call in trial.calls if call.name == self.tool}
        context = "\n".join(
            values.unescape(message.content or "")
            for message in trial.trajectory.messages
            if message.role != "assistant" and id(message) not in results
        )
        ids += trial.case.expected.relevant_chunks
        return Sources(chunks, ids, context, self.text_field)

    def _faults(self, written: str, sources: Sources) -> Iterator[str | None]:
        """What is wrong with each citation and quote; None for one that is sound."""
        # A suite's own pattern may look for the markup that `plain` removes.
        answer = written.translate(_STRAIGHT) if self.pattern else plain(written)
        quotes = list(_QUOTE.finditer(answer))
        retrieved = {chunk.name for chunk in sources.chunks}
        if self.pattern:
            citations = sources.cited_by_pattern(written, self.pattern)
        else:
            citations = sources.cited(_without_alterations(answer, retrieved))
        for citation in citations:
            fault = f"cites {citation.name}, which was not retrieved"
            yield None if citation.name in retrieved else fault
        passage = cache(lambda text: Passage(self.spelling(text)))
        for quote in quotes if citations else ():
            names = _cited_beside(answer, quote, citations)
            words = quote[quote.lastindex or 0]
            texts = self._quotable(sources, names)
            if any(self._is_span(words, passage(text)) for text in texts):
                yield None
            elif _is_quotation(answer, quote, is_cited=bool(names)):
                where = ", ".join(names) or "any retrieved chunk"
                yield f'quotes text that is not in {where}: "{words}"'

    def _quotable(self, sources: Sources, names: list[str]) -> Iterator[str]:
        """A quote with no citation beside it may come from any chunk, or from the user."""
        chunks = [chunk for chunk in sources.chunks if chunk.name in names or not names]
        for chunk in chunks:
            yield from (value for value in values.walk(chunk.fields) if isinstance(value, str))
        if not names:
            yield sources.context
        if not all(isinstance(chunk.fields.get(self.text_field), str) for chunk in chunks):
            raise GraderError(f"a cited chunk has no {self.text_field}; set textField")

    def _is_span(self, quote: str, source: Passage) -> bool:
        position = 0
        for written in _ALTERED.split(self.spelling(quote)):
            # Closing punctuation and the case of the first letter are often the answer's own.
            if part := written.strip(_CLOSING):
                spellings = (part, part[0].swapcase() + part[1:])
                ends = [
                    end for p in spellings if (end := source.find(p, position, whole_words=False))
                ]
                if not ends:
                    return False
                position = min(ends)
        return True


def _without_alterations(answer: str, retrieved: set[str]) -> str:
    """Brackets inside a quote hold the writer's changes, unless they hold an id."""

    def blank(change: re.Match[str]) -> str:
        is_id = change[0][1:-1] in retrieved or re.search(r"[A-Za-z]\S?\d", change[0][:256])
        return change[0] if is_id else " " * len(change[0])

    return _QUOTE.sub(lambda quote: _ALTERED.sub(blank, quote[0]), answer)


def _cited_beside(answer: str, quote: re.Match[str], citations: list[Citation]) -> list[str]:
    """The run of citations, such as [a, b][c], that comes right after a quote."""
    first = bisect_left(citations, quote.end(), key=lambda citation: citation.start)
    run = [Citation(-1, quote.end(), ""), *citations[first : first + MOST_TOGETHER]]
    names = []
    for previous, citation in pairwise(run):
        if citation.start - previous.end > _WIDEST_GAP:
            break
        if not all(c.isspace() or c in _BESIDE for c in answer[previous.end : citation.start]):
            break
        names.append(citation.name)
    return names


def _is_quotation(answer: str, quote: re.Match[str], *, is_cited: bool) -> bool:
    """Quotation marks also go round a term, and round wording that the answer suggests."""
    words = quote[quote.lastindex or 0]
    is_term = len(words.split()) <= _LONGEST_TERM and len(words.encode()) <= 30
    if is_term and not re.search(r"\d", words):
        return False
    lead_in = answer[max(quote.start() - _LEAD_IN, 0) : quote.start()]
    return is_cited or not _SUGGESTED.search(lead_in)
