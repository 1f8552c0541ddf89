"""What a run needs to know of its suite."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random
from statistics import mode
from string import punctuation

from goldgate.api.meta import Json, canonical, digest_of
from goldgate.api.suite import LoadedSuite
from goldgate.gate.evidence import CaseInfo
from goldgate_scorers.cases import Case
from goldgate_scorers.decoys import Decoys
from goldgate_scorers.grades import Level
from goldgate_scorers.scorer import Scorer

_ANSWERS = {"output", "toolCalls"}
_SAMPLE = 200
_OWN_WORDS = 3
"""In a near copy: an id, a date or a name."""


def suite_digest(suite: LoadedSuite) -> str:
    # Defaults are left out, so that a new optional field does not change every suite.
    rest = suite.model_dump(mode="json", exclude={"cases"}, exclude_defaults=True)
    cases = (case.model_dump(mode="json", exclude_defaults=True) for case in suite.cases)
    return digest_of_suite(rest, cases)


def digest_of_suite(rest: Json, cases: Iterable[Json]) -> str:
    """`digest_of` the whole, a case at a time."""
    mark = secrets.token_hex()
    before, after = canonical({**rest, "cases": [mark]}).split(canonical(mark))
    digest = hashlib.sha256(before.encode())
    for position, case in enumerate(cases):
        digest.update(f"{',' if position else ''}{canonical(case)}".encode())
    digest.update(after.encode())
    return digest.hexdigest()


def offers_tools(suite: LoadedSuite) -> bool:
    shared = suite.agent.graded_tools
    return any(shared if case.tools is None else case.tools for case in suite.cases)


def decoys_of(suite: LoadedSuite) -> Decoys:
    return Decoys(
        suite.cases, Scorer(suite.graders, tools=suite.agent.graded_tools), suite.agent.system
    )


def case_infos(suite: LoadedSuite) -> list[CaseInfo]:
    decoys, infos = decoys_of(suite), []
    shared = {spec.name or spec.type for spec in suite.graders}
    seen: set[str] = set()
    for case in suite.cases:
        graders = decoys.scorer.graders(case)
        levels = {name: grader.level for name, grader in graders.items()}
        vetoing = {spec.name or spec.type for spec in (*suite.graders, *case.graders) if spec.veto}
        guards = {name for name in levels if levels[name] is Level.SECURITY or name in vetoing}
        stated = case.model_dump(mode="json", exclude={"id", "metadata"}, exclude_defaults=True)
        # A suite's guard may enforce what the case states, such as its forbiddenTools.
        enforced = {key for name in guards for key in graders[name].checks()} - _ANSWERS
        copy, answer = digest_of(stated), decoys.answer_of(case)
        exact_copy = digest_of([copy, repr(case.metadata)])
        infos.append(
            CaseInfo(
                case.id,
                case.capability,
                case.must_pass,
                metrics=frozenset(levels),
                guards=frozenset(guards),
                components=frozenset(name for name in levels if levels[name] is Level.COMPONENT),
                decoys=len(decoys.of(case)),
                has_own_rule=bool(
                    guards - shared
                    or guards & {spec.name or spec.type for spec in case.graders}
                    or enforced & stated.get("expected", {}).keys()
                ),
                answer=answer,
                unproven=decoys.unproven_graders(case),
                is_copy=copy in seen,
                is_exact_copy=exact_copy in seen,
            )
        )
        seen |= {copy, exact_copy}
    crowd = _crowd(suite.cases, infos)
    return [replace(info, is_in_crowd=True) if n in crowd else info for n, info in enumerate(infos)]


def _crowd(cases: Sequence[Case], infos: Sequence[CaseInfo]) -> set[int]:
    """The near copies of one case, if they are most of the suite. All count, but drown the rest."""
    counted = [position for position, info in enumerate(infos) if not info.is_copy]
    sample = {n: _words(cases[n]) for n in Random(0).sample(counted, min(len(counted), _SAMPLE))}
    answer = mode([infos[n].answer for n in sample] or [None])
    uses = Counter(word for n in sample if infos[n].answer == answer for word in sample[n])
    template = {word for word, count in uses.items() if count > len(sample) / 2}

    def fits(words: set[str]) -> bool:
        return bool(template) and template <= words and len(words - template) <= _OWN_WORDS

    alike = [infos[n].answer == answer for n in sample if fits(sample[n])]
    # A form of words that other answers have too is only how the suite asks.
    if sum(alike) <= len(sample) / 2 or not all(alike):
        return set()
    return {n for n in counted if infos[n].answer == answer and fits(_words(cases[n]))}


def _words(case: Case) -> set[str]:
    texts = [case.input] if case.input else (str(m.get("content")) for m in case.messages or ())
    return {word.strip(punctuation) for text in texts for word in text.casefold().split()} - {""}
