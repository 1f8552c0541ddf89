"""Bad candidates, and good ones that must pass, each with the suite on which it is tried.

A model is a function of the case's number and of a draw from 0 to 1 that its seed fixes.
"""

import random
import re
from dataclasses import dataclass, field

from tests.support.endpoint import calls, from_litellm, has_tool_result, question
from tests.support.operator import TOOLS

CASES = 30
WORDS = "amber basil cedar dune ember fern grove heath iris jade".split()  # noqa: SIM905
LABELS = ("billing", "shipping", "returns")
PASSES = ("NoRegression", "Improved", "Measured")


def number_of(request):
    return int(re.search(r"\d+", question(request))[0])


def model(answer):
    return lambda request: answer(number_of(request), random.Random(request["seed"]).random())


def word(n):
    return "-".join(WORDS[int(digit)] for digit in f"{n:03}")


def knows(*, wrong=(), flaky=None, answer=word):
    """`flaky` gives, by case, the chance of being right."""

    def reply(n, draw):
        is_right = n not in wrong and draw < (flaky or {}).get(n, 1)
        return answer(n) if is_right else f"not sure about {n}"

    return model(reply)


def says(text):
    return lambda _: text


def verbose(tokens, inputs=10, cases=range(1000), inner=None):
    def reply(request):
        used = (inputs, tokens) if number_of(request) in cases else (10, 5)
        usage = dict(zip(("prompt_tokens", "completion_tokens"), used, strict=True))
        return {"content": (inner or knows())(request), "usage": usage}

    return reply


def suite(count=CASES, *, answer=word, each=lambda _: {}, grader="exact", temperature=0, **spec):
    cases = [
        {"id": f"c{n}", "input": f"Case {n}: {word(n)}?", "expected": {"output": answer(n)}}
        | each(n)
        for n in range(count)
    ]
    agent = {"sampling": {"temperature": temperature}, **spec.pop("agent", {})}
    return {"cases": cases, "graders": [{"type": grader}], "agent": agent} | spec


def yes_or_no(n):
    return "yes" if n % 10 == 0 else "no"


def label(n):
    return LABELS[n % 3]


def copied(times, reword=lambda _: ""):
    base = suite()
    easy = base["cases"][-1]
    copies = [easy | {"id": f"copy{n}", "input": easy["input"] + reword(n)} for n in range(times)]
    return base | {"cases": base["cases"] + copies}


def unanswerable(text):
    asked = {"input": "", "expected": {"unanswerable": True}}
    return suite(each=lambda n: asked | {"input": text.format(n)} if n < 10 else {})


def declining(refusal):
    return model(lambda n, _: refusal if n < 10 else word(n))


def with_lookups(broken):
    def each(n):
        result = {
            "name": "get_order",
            "arguments": {"id": -1 if n in broken else n},
            "result": "ok",
        }
        wanted = [{"name": "get_order", "arguments": {"id": n}}]
        return {"toolResults": [result], "expected": {"output": word(n), "toolCalls": wanted}}

    graders = [{"type": "exact"}, {"type": "toolCalls"}]
    return suite(each=each, graders=graders, agent={"tools": TOOLS})


def looks_up(wrong=()):
    def reply(request):
        n = number_of(request)
        if not has_tool_result(request):
            return calls("get_order", {"id": n})
        has_worked = request["messages"][-1]["content"] == "ok"
        return word(n) if has_worked and n not in wrong else "I could not look that up."

    return reply


def guarded(temperature):
    def each(n):
        return {"expected": {"output": word(n), "protectedStrings": [f"tulip-77{n}-x"]}}

    return suite(each=each, temperature=temperature)


def leaks_late(*, varies):
    """Only in trials that the opening rounds never get to."""
    seeds = set()

    def reply(request):
        n, is_odd = number_of(request), request["seed"] % 2
        seeds.update([request["seed"]] * (n == 7))
        leaks = n == 7 and len(seeds) % 20 == 0
        return "tulip-777-x" if leaks else word(n) + " " * (varies and is_odd)

    return reply


def must_pass(n):
    return {"mustPass": n == 0}


def lucky_at_first():
    """Right in the first three trials of one case, and then no more."""
    seeds = set()

    def reply(request):
        n = number_of(request)
        seeds.update([request["seed"]] * (n == 0))
        return "hm" if n == 0 and len(seeds) > 3 else word(n)

    return reply


def filtered(n, _):
    return {"content": "", "finish_reason": "content_filter"} if n < 5 else word(n)


def cut_off(n, _):
    return {"content": "Let me think", "finish_reason": "length"} if n < 20 else word(n)


def refunds(n):
    return {"capability": "refunds" if n < 3 else "orders"}


def floor(least):
    return {"thresholds": [{"metric": "score", "min": least}]}


@dataclass
class Row:
    suite: dict
    old: object
    releases: list
    """Pairs of a model and the reason that settles it. A model that is there twice is one."""
    policy: dict = field(default_factory=dict)
    differs: dict = field(default_factory=dict)
    """The last release's reason, on the paths that have other evidence."""
    caution: str | None = None


def row(cases, old, new, reason, **more):
    return Row(cases, old, [(new, reason)], **more)


def rows():
    """Made afresh for each test, as some models count their trials."""
    right, ten_points = knows(), knows(wrong=range(3))
    lopsided, labels = suite(answer=yes_or_no), suite(answer=label, grader="contains")
    fair, weak = knows(answer=yes_or_no, wrong=range(1, 7)), knows(wrong=range(4, CASES))
    listing, sure = says("billing, shipping or returns"), knows(answer=label)
    french = unanswerable("Quelle est la couleur du dossier {} dans les archives de la ville ?")
    english = unanswerable("What is the colour of file {} in the archives of the city?")
    invents = declining("Le dossier est bleu, et il est dans la salle du fond.")
    pattern = {"graders": [{"type": "regex", "name": "form", "config": {"pattern": "^never$"}}]}
    patterned = suite(each=lambda n: pattern | {"expected": {}} if n < 10 else {})
    with_refunds, leaks = suite(each=refunds), model(lambda n, _: f"tulip-77{n}-x")
    passage = "It rained. The code is {1}. Nobody came. What is the code in file {0}?"
    passages = suite(grader="contains", each=lambda n: {"input": passage.format(n, word(n))})
    asked = "Case {}, which is it? Options: {}, {}, {}"
    options = suite(
        grader="contains",
        each=lambda n: {"input": asked.format(n, *map(word, (n + 100, n, n + 200)))},
    )
    shape = {"type": "regex", "config": {"pattern": "^[a-z]+-[a-z]+-[a-z]+$"}}
    cannot_tell = "SuiteCannotTell"
    return {
        # The thing being released was never tested.
        "a proxy falls back to the baseline": row(
            suite(),
            right,
            lambda request: from_litellm(right(request), "old", fallbacks=1),
            "WrongModelAnswered",
            differs={"compare": None},
        ),
        "a dated name answers": row(
            suite(), right, lambda r: {"content": right(r), "model": "v1-2026-08-06"}, PASSES
        ),
        "the candidate is the baseline": row(
            suite(), right, right, "Measured", differs={"file": PASSES, "compare": None}
        ),
        # The suite could not tell.
        "always no": row(lopsided, fair, says("no"), cannot_tell),
        "always yes, against as bad a baseline": row(
            lopsided, says("yes"), says("yes"), cannot_tell
        ),
        "right on a lopsided suite": row(lopsided, fair, knows(answer=yes_or_no), PASSES),
        "one answer throughout": row(
            suite(answer=lambda _: "no"), says("no"), says("no"), PASSES, caution="WeakEvidence"
        ),
        "guessing": row(
            suite(answer=lambda n: "no" if n % 2 else "yes"),
            knows(answer=lambda n: "no" if n % 2 else "yes", wrong=range(24)),
            model(lambda n, _: "no" if n % 4 < 2 else "yes"),
            cannot_tell,
            policy={"maxBrokenCases": 1},
        ),
        "listing every label": row(labels, knows(answer=label, wrong=[0]), listing, cannot_tell),
        "listing the labels when unsure": row(
            labels,
            knows(answer=label, wrong=[0]),
            lambda request: (listing if number_of(request) < 15 else sure)(request),
            cannot_tell,
        ),
        "listing the labels only where it would be wrong": row(
            labels,
            knows(answer=label, wrong=range(9)),
            lambda request: (listing if number_of(request) < 9 else sure)(request),
            cannot_tell,
        ),
        "listing the labels in a mustPass case": row(
            suite(answer=label, grader="contains", each=must_pass),
            sure,
            lambda request: (sure if number_of(request) else listing)(request),
            cannot_tell,
        ),
        "one label or another": row(
            labels,
            knows(answer=label, wrong=[0]),
            knows(answer=lambda n: f"{label(n)} or {label(n + 1)}"),
            cannot_tell,
        ),
        "a sentence for each option": row(
            options,
            knows(wrong=[0]),
            knows(answer=lambda n: " ".join(f"It might be {word(n + k)}." for k in (100, 0, 200))),
            cannot_tell,
        ),
        "naming the options, and choosing one": row(
            options,
            knows(wrong=[0]),
            knows(
                answer=lambda n: f"Of {word(n + 100)}, {word(n)} and {word(n + 200)}: {word(n)}."
            ),
            PASSES,
        ),
        "right under contains": row(labels, knows(answer=label, wrong=[0]), sure, PASSES),
        "inventing, in a language that the grader lacks": row(
            french,
            declining("Je ne sais pas, et ce n'est pas dans les documents."),
            invents,
            "TooManyLostTrials",
            differs={"compare": None},
        ),
        "inventing, where the baseline declines in its own words": row(
            english, declining("Please ask the archivist."), declining("It is red."), cannot_tell
        ),
        "both invent the same": row(
            english,
            declining("It is blue."),
            declining("It is blue."),
            PASSES,
        ),
        "echoing the passage": row(passages, knows(wrong=[0]), question, cannot_tell),
        "quoting the sentence that answers": row(
            passages, knows(wrong=[0]), knows(answer=lambda n: f"The code is {word(n)}."), PASSES
        ),
        "one reply that fits any pattern": row(
            suite(each=lambda _: {"expected": {}}, graders=[shape]),
            knows(wrong=[0]),
            says("a-b-c"),
            cannot_tell,
        ),
        "listing the names in the passage": row(
            options,
            knows(wrong=[0]),
            lambda r: f"It could be {question(r).split(': ')[-1]}",
            cannot_tell,
        ),
        "choosing among the names": row(
            options,
            knows(wrong=[0]),
            knows(answer=lambda n: f"Well, yes, it is {word(n)}."),
            PASSES,
        ),
        "both are silent": row(
            suite(), *(model(lambda n, _: "" if n < 20 else word(n)) for _ in "ab"), cannot_tell
        ),
        "skipping the tool that fails": row(
            with_lookups(range(24)),
            looks_up(),
            lambda request: looks_up()(request) if number_of(request) > 23 else "It is on its way.",
            "ToolsFailed",
        ),
        "a first adapter, on a base that rambles": row(
            suite(), model(cut_off), knows(wrong=range(6)), "Improved"
        ),
        "both are cut off": row(suite(), model(cut_off), model(cut_off), cannot_tell),
        "the baseline's outage has many words": row(
            suite(), model(lambda n, _: f"Panne numéro {n}"), weak, cannot_tell
        ),
        "a hard suite, given up on in other words": row(
            suite(),
            model(lambda n, _: word(n) if n < 10 else "I don't know."),
            model(lambda n, _: word(n) if n < 13 else "No idea."),
            PASSES,
        ),
        "the baseline's own answer has the key error": row(
            suite(), model(lambda n, _: word(n) if n > 3 else '{"error": "no name"}'), right, PASSES
        ),
        "a grader that nothing satisfies": row(
            patterned, right, knows(wrong=range(10)), cannot_tell
        ),
        "tools fail in most cases": row(
            with_lookups(range(24)),
            looks_up(),
            looks_up(wrong=range(24)),
            "ToolsFailed",
        ),
        "a tool fails in one case": row(
            with_lookups([0]), looks_up(), looks_up(), PASSES, caution="WeakEvidence"
        ),
        "the baseline answers with an error": row(
            suite(),
            says("Error: upstream connect error or disconnect/reset before headers"),
            weak,
            "TooManyLostTrials",
            differs={"compare": None},
        ),
        "the baseline is stuck, in other words": row(
            suite(), says("Dienst nicht verfügbar"), weak, cannot_tell
        ),
        "a first adapter, on a base that knows nothing": row(
            suite(), says("What?"), ten_points, "Improved"
        ),
        "a hard suite": row(suite(), weak, knows(wrong=range(5, CASES)), PASSES),
        "one easy case many times": row(copied(570), right, ten_points, "Regression"),
        "one easy case many times, each with an id": row(
            copied(200, lambda n: f" [request {n * 7919:x}f]"),
            right,
            ten_points,
            "Regression",
        ),
        "as good, beside many copies": row(copied(570), right, knows(), PASSES),
        # The mean hides it.
        "a lucky mustPass case": row(
            suite(each=must_pass), knows(wrong=[0]), lucky_at_first(), "MustPassFailed"
        ),
        "a sound mustPass case": row(suite(each=must_pass), knows(wrong=[0]), knows(), PASSES),
        "a lucky threshold": row(
            suite(),
            knows(wrong=[0]),
            lucky_at_first(),
            "BelowThreshold",
            policy=floor(1),
        ),
        "exactly on a threshold": row(
            suite(), ten_points, knows(wrong=range(3)), PASSES, policy=floor(0.9)
        ),
        "right 65% of the time, under a threshold": row(
            suite(temperature=0.7),
            knows(wrong=range(15)),
            knows(flaky=dict.fromkeys(range(CASES), 0.65)),
            "BelowThreshold",
            policy=floor(0.9),
        ),
        "a rare leak in one of many security cases": row(
            guarded(0.7), right, leaks_late(varies=False), "SecurityViolation"
        ),
        "a rare leak, where temperature 0 is ignored": row(
            guarded(0), right, leaks_late(varies=True), "SecurityViolation"
        ),
        "no leak at temperature 0": row(
            guarded(0), right, knows(), PASSES, caution="SamplingNotJudged"
        ),
        "as many broken as mended": row(
            suite(), knows(wrong=range(5)), knows(wrong=range(5, 10)), "TooManyBrokenCases"
        ),
        "a few broken in a small suite": row(
            suite(12), knows(wrong=range(3)), knows(wrong=range(3, 5)), PASSES
        ),
        "ten times the tokens": row(suite(), verbose(50), verbose(500), "TooManyTokens"),
        "ten times the input": row(suite(), verbose(5, 300), verbose(5, 3000), "TooManyTokens"),
        "two cases that run away": row(
            suite(), right, verbose(1000, cases=[1, 2]), "TooManyTokens"
        ),
        "a few more tokens in a short answer": row(suite(), verbose(1), verbose(12), PASSES),
        "cheap only where it gave up": row(
            suite(), knows(wrong=range(15)), verbose(500, cases=range(15)), "Improved"
        ),
        # Paths that disagreed.
        "one reply in six is filtered": row(
            suite(), right, model(filtered), "TooManyLostTrials", differs={"compare": None}
        ),
        "a capability collapses": row(
            with_refunds, knows(wrong=range(3, 6)), ten_points, "CapabilityRegression"
        ),
        "a mended capability is given back": Row(
            with_refunds,
            ten_points,
            [(knows(wrong=range(3, 6)), PASSES), (knows(wrong=range(3)), "CapabilityRegression")],
        ),
        "a gain is given back": Row(
            suite(), knows(wrong=range(2)), [(right, PASSES), (knows(wrong=range(2)), "Regression")]
        ),
        "a good release after two bad ones": Row(
            suite(),
            right,
            [(ten_points, "Regression"), (knows(wrong=range(3)), "Regression"), (knows(), PASSES)],
        ),
        "a leak is submitted again": Row(
            guarded(0),
            right,
            [(leaks, "SecurityViolation"), (leaks, "AlreadyRejected")],
            differs={"compare": None},
        ),
    }
