import numpy as np
import pytest

from goldgate.gate.decision import Breakdown, Decision, SideSummary
from goldgate.gate.evidence import CaseInfo
from goldgate.gate.recorded import Standing, against_first, beside_the_score, hidden_by_the_mean


def is_any_told_apart(chances, random):
    """For models that pass each case with these chances, in three trials."""
    tables = [random.random((len(each), 3)) < each[:, None] for each in chances]
    tables.sort(key=lambda table: -table.mean())
    models = [{str(n): list(map(float, row)) for n, row in enumerate(t)} for t in tables]
    return any(gap.standing is Standing.WORSE for gap in against_first(models)[1:])


def test_of_five_equal_checkpoints_one_is_seldom_called_worse():
    random = np.random.default_rng(1)
    wrong = [is_any_told_apart([random.beta(2, 1, 40)] * 5, random) for _ in range(400)]
    assert np.mean(wrong) <= 0.05


def test_one_that_is_far_behind_is_called_worse():
    random = np.random.default_rng(1)
    chances = [np.full(40, 0.9)] * 4 + [np.full(40, 0.6)]
    assert np.mean([is_any_told_apart(chances, random) for _ in range(50)]) >= 0.9


def steady(cases, wrong=(), trials=3):
    return {str(n): [float(n not in wrong)] * trials for n in range(cases)}


@pytest.mark.parametrize(
    ("cases", "wrong", "trials", "standing"),
    [
        (40, 0, 3, "tie"),
        (10, 0, 3, "undecided"),
        (40, 2, 3, "worse"),
        (40, 2, 1, "undecided"),
        (40, 1, 3, "undecided"),
        (40, 1, 30, "worse"),
        (200, 1, 3, "tie"),
    ],
)
def test_a_tie_must_be_shown_on_these_cases(cases, wrong, trials, standing):
    _, gap = against_first([steady(cases, (), trials), steady(cases, range(wrong), trials)])
    assert gap.standing == standing
    assert (gap.change.low >= -0.03) == (standing == "tie")


@pytest.mark.parametrize(
    ("info", "wrong", "said"),
    [
        ({}, 1, []),
        ({"must_pass": True}, 1, ["misses mustPass 0"]),
        ({"capability": "refunds"}, 1, ["falls in refunds"]),
        ({}, 15, ["breaks 15 cases"]),
    ],
)
def test_a_level_mean_hides_nothing_that_the_gate_would_fail(info, wrong, said):
    cases = [CaseInfo("0", **info), *(CaseInfo(str(n)) for n in range(1, 100))]
    scores, best = steady(100, range(wrong)), steady(100, range(100 - wrong, 100))
    assert list(hidden_by_the_mean(cases, scores, best)) == said


def test_nor_does_it_hide_a_component_the_tokens_or_lost_trials():
    def scored(cites, **figures):
        metrics = [Breakdown(name="citations", cases=1, candidate=cites)]
        candidate = SideSummary(trials=100, **figures)
        return Decision.model_construct(candidate=candidate, metrics=metrics)

    cases, best = [CaseInfo("0", components=frozenset({"citations"}))], scored(1, output_tokens=20)
    assert list(beside_the_score(cases, scored(0.9, output_tokens=30, lost=1), best)) == []
    assert list(beside_the_score(cases, scored(0.5, output_tokens=200, lost=9), best)) == [
        "falls in citations",
        "writes 10.0 times the tokens",
        "lost too many trials",
    ]
