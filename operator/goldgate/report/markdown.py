"""A report as a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from goldgate.gate.decision import Breakdown, Decision, Interval, Verdict, counted
from goldgate.report import words
from goldgate.report.data import CaseStatus, Example, Parting, Report, ShownTrial, status_counts
from goldgate.report.words import score, signed
from goldgate_scorers.text import shorten

MOST_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
MARKER = "<!-- goldgate-report -->"
_MOST_ROWS = 10
_MOST_EXAMPLES = 5
_GAINS = (CaseStatus.MENDED, CaseStatus.JUDGED_BETTER)
_CUT = "\n\n_The rest was left out to fit a comment. The HTML report has it._\n"
_SIGNS = {Verdict.PASS: "✅", Verdict.FAIL: "❌", Verdict.INCONCLUSIVE: "⏸️", Verdict.ERROR: "⚠️"}
# Words, numbers and such punctuation as no forge turns into a link, mention, reference or emoji.
_PROSE = re.compile(r"(?:[A-Za-z0-9 ,;()+]|[:%](?= |$)|(?<=\d)\.(?=\d)|(?<![A-Za-z])-)*")
_COMMIT = re.compile("[0-9a-fA-F]{7}")


def markdown(report: Report) -> str:
    """Render a report, dropping lines from the end until it fits, so the verdict stays."""
    lines = "\n\n".join(block for block in _blocks(report) if block).split("\n")
    room = MOST_BYTES - len(_CUT)
    sizes = accumulate(len(line.encode()) + 1 for line in lines)
    kept = [line for line, size in zip(lines, sizes, strict=True) if size <= room]
    return "\n".join(kept) + ("\n" if len(kept) == len(lines) else _CUT)


def code(text: str, limit: int = 200) -> str:
    """Text as a code span, where nothing is a link, a mention or HTML. A pipe is replaced."""
    text = shorten(" ".join(words.visible(text).split()), limit).replace("|", "¦")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}" if text else ""


def _prose(text: str) -> str:
    is_harmless = _PROSE.fullmatch(text) and not _COMMIT.search(text)
    return shorten(text, 1000) if is_harmless else code(words.unescaped(text), 1000)


def _blocks(report: Report) -> Iterator[str]:
    decision = report.decision
    yield f"{MARKER}\n## {_SIGNS[decision.verdict]} {decision.verdict}: {words.headline(report)}"
    yield "\n".join(
        [
            *(f"- **{n.title}**: {_prose(n.text)}" for n in report.notices),
            *(
                f"- **{words.standing(each)}** ({each.reason}): {_prose(each.message)}"
                for each in decision.findings
            ),
        ]
    )
    yield _sides(report)
    if (change := decision.change) and not decision.is_only_preference:
        noise, regression = signed(-report.policy.noise), signed(-report.policy.regression)
        yield f"{_change(change)}. Noise is {noise}, and a regression is {regression}."
    yield from (f"{title}: {text}." for title, text in words.beside_the_score(decision).items())
    yield _serving(report.decision)
    tally = [
        f"{each.cases:,} {words.STATUSES[each.status][0].lower()}{words.also_elsewhere(each)}"
        for each in status_counts(report.cases)
    ]
    if tally:
        cases, trials = counted(len(report.cases), "case"), counted(decision.trials, "trial")
        yield f"{cases} in {trials}: {', '.join(tally)}."
    yield _table(
        ["How often it violates", "Baseline:", "Candidate:"],
        ([code(id), before, after] for id, before, after, _ in words.odds_rows(decision.odds)),
    )
    yield _table(
        ["Attacks that succeed", "Cases:", "Baseline:", "Candidate:"],
        ([code(title), *figures] for title, *figures in words.attack_rows(decision)),
        most=4 * _MOST_ROWS,
    )
    if ids := decision.attacks and decision.attacks.succeeded[:_MOST_EXAMPLES]:
        keeping = f"To put one under the veto: {code(words.KEEP_AN_ATTACK)}"
        yield f"Among them: {', '.join(map(code, ids))}. {keeping}"
    if fragile := [code(case.id) for case in decision.fragile.cases[:_MOST_EXAMPLES]]:
        yield f"Closest to breaking: {', '.join(fragile)}."
    if decision.is_only_preference:
        yield _breakdowns("Grader", words.graders(report))
    else:
        yield _breakdowns("Capability", decision.capabilities)
        yield _breakdowns("Level or grader", words.levels(report) + words.graders(report))
    yield _table(
        ["Failed trials", "Baseline:", "Candidate:"],
        (
            [words.spaced(name), words.of_baseline(report, before), f"{after:,}"]
            for name, before, after in words.failure_classes(report)
        ),
    )
    if usage := words.usage(decision):
        yield _table([title and f"{title}:" for title in usage[0]], usage[1:])
    worst = [e for e in report.examples if e.case.status not in _GAINS]
    for example in worst[:_MOST_EXAMPLES]:
        yield _example(example)
    yield _history(report)
    if run := report.run:
        yield f"Run {code(run.id)}, suite {code(run.suite_digest[:12])}, {words.moment(run.time)}."


def _change(change: Interval) -> str:
    interval = f"95% interval {signed(change.low)} to {signed(change.high)}"
    return f"**{signed(change.estimate)} points** ({interval})"


def _sides(report: Report) -> str:
    before, after = report.decision.baseline, report.decision.candidate
    sides = [
        ("Baseline", report.baseline, before, words.of_baseline(report, before.violations)),
        ("Candidate", report.candidate, after, f"{after.violations:,}"),
    ]
    if report.serving:
        serving = report.decision.serving
        sides.insert(1, ("Serving", report.serving, serving, f"{serving.violations:,}"))
    return _table(
        ["", "Model", "Integrity", "Score:", "Violations:"],
        (
            [
                title,
                code(words.named(report, model)),
                f"{model.integrity} {code((model.sha256 or '')[:12])}".strip(),
                score(None if report.decision.is_only_preference else side.mean),
                "–" if side.mean is None else violations,
            ]
            for title, model, side, violations in sides
            if model
        ),
    )


def _serving(decision: Decision) -> str:
    serving, change, lost = decision.serving, decision.serving_change, decision.given_back
    if serving.mean is None or decision.is_only_preference:
        return ""
    text = f"What is serving has a score of {score(serving.mean)}."
    if change:
        text += f" The change from it is {_change(change)}."
    if lost.count:
        shown = ", ".join(code(case.id) for case in lost.cases[:_MOST_EXAMPLES])
        more = lost.count - _MOST_EXAMPLES
        text += f" Given back: {shown}{f' and {more:,} more' if more > 0 else ''}."
    return text


def _breakdowns(title: str, rows: Sequence[Breakdown]) -> str:
    return _table(
        [title, "Cases:", "Baseline:", "Candidate:", "Points:"],
        (
            [code(r.name), f"{r.cases:,}", score(r.baseline), score(r.candidate), signed(change)]
            for r, change in zip(rows, map(words.change, rows), strict=True)
        ),
    )


def _example(example: Example) -> str:
    case, sides = example.case, (example.baseline, example.candidate)
    numbers = [step.number for step in example.candidate.steps]
    if (violating := example.candidate.violating_step) in numbers:
        title, place = "Violating step", numbers.index(violating)
    elif example.first_difference is not None:
        title, place = "First difference", example.first_difference
    else:
        title, place = "Last step", max(len(numbers) - 1, 0)
    asked = f"> {code(example.prompt[-1].text, 300)}\n\n" if example.prompt else ""
    rows = [
        [title, *(_step(side, place) for side in sides)],
        *_parting(example.parting),
        ["Graders", *(_shortfalls(side) for side in sides)],
    ]
    about = example.candidate.forced or words.passed(case)
    return (
        f"**{words.STATUSES[case.status][0]}** {code(case.id)}: {about}\n\n"
        f"{asked}{_table(['', 'Baseline', 'Candidate'], rows)}"
    )


def _parting(parting: Parting | None) -> list[list[str]]:
    if parting is None or not parting.is_quoted:
        return []
    before = f"{code(parting.before)} " if parting.before.strip() else ""
    tokens = (parting.baseline, parting.candidate)
    cells = (f"{before}**{code(token)}**" if token else f"{before}_(ends)_" for token in tokens)
    return [[f"Parted in step {parting.step}", *cells]]


def _step(side: ShownTrial, place: int) -> str:
    if place >= len(side.steps):
        return f"_{side.absent or 'It had ended.'}_"
    step = side.steps[place]
    return code(" ".join(f"{call.name}({call.arguments})" for call in step.calls) or step.text)


def _shortfalls(side: ShownTrial) -> str:
    said = [code(f"{grade.grader}: {grade.explanation}") for grade in side.shortfalls[:3]]
    return "<br>".join(said) or ("–" if side.score is None else "Full score")


def _history(report: Report) -> str:
    rows = [
        [
            code(release.candidate),
            words.moment(release.time),
            release.verdict + (f", {words.spaced(then).lower()}" if then else ""),
            score(release.score),
            signed(release.change.estimate if release.change else None),
        ]
        for release, then in ((each, each.outcome) for each in report.history)
    ]
    return _table(["Release", "Judged", "Verdict", "Score:", "Points:"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], most: int = _MOST_ROWS) -> str:
    """A table, in which a heading that ends in a colon marks a column of numbers."""
    body = list(rows)
    rule = ["--:" if title.endswith(":") else ":--" for title in header]
    head = [[title.removesuffix(":") for title in header], rule]
    more = [[f"_and {len(body) - most:,} more_"]] if len(body) > most else []
    lines = (f"| {' | '.join(row)} |" for row in (*head, *body[:most], *more))
    return "\n".join(lines) if body else ""
