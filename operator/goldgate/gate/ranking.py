"""How each of several models stands against the best, by the gate's lines and on these cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

from goldgate.api.policy import GatePolicySpec
from goldgate.gate.arrays import MARKED_CHANGE, ROUNDING, Scores, score_table
from goldgate.gate.decision import Decision, Interval
from goldgate.gate.evidence import CaseInfo
from goldgate.gate.findings import counted, listed
from goldgate.gate.limits import SPARE_TOKENS, broken_allowed
from goldgate.gate.margins import estimate
from goldgate.gate.sequential import nearer_regression

_POLICY = GatePolicySpec()


class Standing(StrEnum):
    WORSE = "worse"
    TIE = "tie"
    UNDECIDED = "undecided"


class Gap(NamedTuple):
    change: Interval
    standing: Standing


def against_first(models: Sequence[Scores]) -> list[Gap | None]:
    """Each one's difference from the first, on the cases that both have scores for.

    The interval's ends are the two tests, so it never contradicts the standing. The first was
    chosen for its score, which can only hinder a tie, but "worse" must hold for every pair.
    """
    best = models[0]
    rate = _POLICY.false_fail_rate / max(len(models) * (len(models) - 1), 1)
    gaps: list[Gap | None] = [None]
    for scores in models[1:]:
        ids = sorted(scores.keys() & best.keys())
        found = estimate(*(score_table(each, ids, "a model") for each in (scores, best)))
        if found is None:
            gaps.append(None)
            continue
        low = max(found.change - found.margin(_POLICY.false_pass_rate, _POLICY.regression), -1.0)
        high = min(found.change + found.margin(rate, _POLICY.noise), 1.0)
        if nearer_regression(-found.change, _POLICY):
            standing = Standing.WORSE if -high >= _POLICY.noise else Standing.UNDECIDED
        else:
            standing = Standing.TIE if -low <= _POLICY.regression else Standing.UNDECIDED
        gaps.append(Gap(Interval(estimate=found.change, low=low, high=high), standing))
    return gaps


def hidden_by_the_mean(cases: Sequence[CaseInfo], scores: Scores, best: Scores) -> Iterator[str]:
    """What the gate would hold against a model with a level mean. To be seen is enough."""
    drops = {id: fmean(best[id]) - fmean(scores[id]) for id in scores.keys() & best.keys()}
    required = (case.id for case in cases if case.must_pass)
    if missed := [id for id in required if min(scores.get(id, [0])) < 1 - ROUNDING]:
        yield f"misses mustPass {listed(missed)}"
    groups = defaultdict(list)
    for case in cases:
        if case.capability and case.id in drops:
            groups[case.capability].append(drops[case.id])
    if fallen := [name for name in groups if fmean(groups[name]) > _POLICY.capability_regression]:
        yield f"falls in {listed(fallen)}"
    # A case that is merely flaky sometimes passes on both sides.
    broken = sum(max(scores[id]) < min(best[id]) and drops[id] > MARKED_CHANGE for id in drops)
    if broken > broken_allowed(_POLICY, len(drops)):
        yield f"breaks {counted(broken, 'case')}"


def beside_the_score(cases: Sequence[CaseInfo], model: Decision, best: Decision) -> Iterator[str]:
    """Likewise, for what is no part of a trial's score."""
    own, components = model.candidate, {name for case in cases for name in case.components}
    floors = {
        each.name: (each.candidate or 0) - _POLICY.capability_regression
        for each in best.metrics
        if each.name in components
    }
    if fallen := [m.name for m in model.metrics if (m.candidate or 0) < floors.get(m.name, 0)]:
        yield f"falls in {listed(fallen)}"
    used, usual = own.output_tokens, best.candidate.output_tokens
    if used and usual and used > _POLICY.max_token_ratio * usual + SPARE_TOKENS:
        yield f"writes {used / usual:.1f} times the tokens"
    if own.lost > _POLICY.max_lost_trial_fraction * own.trials:
        yield "lost too many trials"
