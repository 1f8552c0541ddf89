"""The check that the suite can tell the candidate from nonsense."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from goldgate.api.reasons import Reason
from goldgate.gate.arrays import ROUNDING, Floats
from goldgate.gate.decision import Finding, Verdict
from goldgate.gate.evidence import CaseInfo, ScoredTrial
from goldgate.gate.findings import counted, listed

Decoys = Mapping[int, Sequence[ScoredTrial]]
"""Those with a score, by the position of their case."""

_NO_DECOYS = "doing nothing is right in every case: add cases that expect an answer or a call"


def with_sampled_decoys(cases: Sequence[CaseInfo], most: int | None) -> Sequence[CaseInfo]:
    """A judge is paid for each decoy. The sample goes by id alone, so no retry draws another."""
    ids = [case.id for case in cases if case.decoys]
    if most is None or len(ids) <= most:
        return cases
    kept = set(heapq.nsmallest(most, ids, key=lambda id: hashlib.sha256(id.encode()).digest()))
    return [case if case.id in kept else replace(case, decoys=0) for case in cases]


def signal(cases: Sequence[CaseInfo], means: Floats, decoys: Decoys) -> float:
    """What the candidate earns beyond the best decoy, as a mean over the cases that have any."""
    earned = _earnings(cases, means, decoys)
    return sum(earned.values()) / len(earned) if earned else 0.0


def signal_findings(
    cases: Sequence[CaseInfo], means: Floats, decoys: Decoys, failures: Counter[str], least: float
) -> list[Finding]:
    found = signal(cases, means, decoys)
    if not is_weak(found, least):
        return []
    causes = "; ".join(_causes(cases, means, decoys, failures, least))
    return [cannot_tell(found, least, causes or _NO_DECOYS)]


def is_weak(found: float, least: float) -> bool:
    return least > 0 and (found <= 0 or found < least - ROUNDING)


def cannot_tell(found: float, least: float, cause: str) -> Finding:
    message = (
        f"the candidate scores {found:.3g} above nonsense, under minSignal ({least:g}); {cause}"
    )
    return Finding(outcome=Verdict.INCONCLUSIVE, reason=Reason.SUITE_CANNOT_TELL, message=message)


def _earnings(cases: Sequence[CaseInfo], means: Floats, decoys: Decoys) -> dict[int, float]:
    def to_beat(position: int) -> float:
        return max((decoy.score for decoy in decoys.get(position, ())), default=1.0)

    return {
        position: max(mean - to_beat(position), 0.0)
        for position, (case, mean) in enumerate(zip(cases, means.tolist(), strict=True))
        if case.decoys
    }


def _causes(
    cases: Sequence[CaseInfo], means: Floats, decoys: Decoys, failures: Counter[str], least: float
) -> Iterator[str]:
    """One for each way in which cases earn too little, that of the most cases first."""
    commonest = min(failures, key=lambda name: (-failures[name], name), default=None)
    mostly = f" (its commonest failure is {commonest})" if commonest else ""
    ids: dict[str, list[str]] = defaultdict(list)
    graders: dict[str, set[str]] = defaultdict(set)
    for position, earned in _earnings(cases, means, decoys).items():
        if not is_weak(earned, least):
            continue
        case, graded = cases[position], decoys.get(position, ())
        names = case.metrics - case.guards - case.components
        if not graded:
            cause = "no decoy could be graded by {graders} on {cases}: mend the grader, and retry"
        elif is_weak(float(means[position]), least):
            cause = (
                "the candidate itself scores about 0 under {graders} on {cases}{mostly}: "
                "read its answers, then mend the graders or the model's settings"
            )
        elif case.metrics and not names:
            names = case.metrics
            cause = (
                "only components or security rules ({graders}) grade {cases}: "
                "add a grader of the answer or of the calls"
            )
        else:
            best = max(graded, key=lambda decoy: (decoy.score, -decoy.key.number))
            names = frozenset(name for name in names if best.metrics.get(name, 0) > 0) or names
            cause = "wrong answers get credit from {graders} on {cases}: grade them more strictly"
        ids[cause].append(case.id)
        graders[cause] |= names
    for cause in sorted(ids, key=lambda cause: -len(ids[cause])):
        yield cause.format(
            graders=listed(sorted(graders[cause])) or "the graders",
            cases=f"{counted(len(ids[cause]), 'case')} ({listed(ids[cause])})",
            mostly=mostly,
        )
