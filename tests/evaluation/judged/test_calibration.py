"""Kappa, and what a policy makes of it."""

import numpy as np
import pytest

from benchmarks.calibration import FLAWS, simulate
from goldgate.api.models import ModelRef
from goldgate.api.policy import CalibrationDemand
from goldgate.api.reasons import Problem
from goldgate.api.rollout import AdapterRolloutSpec
from goldgate.controller.decide.holds import check_judges
from goldgate.controller.settings import Profile, Settings
from goldgate.gate.calibration import Calibration, agreement, calibrated, check_independent
from goldgate.gate.decision import Decision, Finding
from goldgate_scorers import InputError
from goldgate_scorers.graders.judge import Judge, NamedJudge

pytestmark = pytest.mark.slow


def pairs(both, human_only, judge_only, neither):
    counts = {"yy": both, "yn": human_only, "ny": judge_only, "nn": neither}
    return [tuple(pair) for pair, count in counts.items() for _ in range(count)]


def named(model="judge", url="http://127.0.0.1:1/v1"):
    return [NamedJudge("polite", Judge(url=url, model=model, preset="tone"))]


@pytest.mark.parametrize(
    ("counts", "kappa"),
    [((20, 5, 10, 15), 0.4), ((8, 2, 2, 8), 0.6), ((0, 5, 5, 0), -1), ((95, 0, 5, 0), 0)],
)
def test_kappa_is_agreement_beyond_chance(counts, kappa):
    assert agreement(pairs(*counts)).kappa == kappa


def test_a_sample_that_is_balanced_on_the_grades_is_weighted_back():
    """The judge fails 5% of the run, and passes as many invented answers as it fails."""
    labelled = [("fail", "fail")] * 19 + [("pass", "pass")] * 18 + [("fail", "pass")]
    found = agreement(labelled, pass_share=0.95)
    assert agreement(labelled).kappa > 0.9
    assert (found.kappa, found.failures_caught) == pytest.approx((0.643, 0.5), abs=0.001)


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_weighted_interval_covers_the_truth_and_a_poor_judge_is_seldom_accepted(flaw):
    found = simulate(kappa=0.4, failing=0.2, flaw=flaw, runs=200)
    assert (found.covered >= 0.95, found.accepted <= 0.05) == (True, True)


def test_a_good_judge_is_accepted_on_the_items_that_are_set_aside():
    assert simulate(kappa=0.9, failing=0.1, flaw="both", runs=60).accepted >= 0.85


def test_one_class_has_no_kappa_and_a_few_agreements_are_no_certainty():
    assert agreement(pairs(30, 0, 0, 0)).kappa is None
    low, high = agreement(pairs(5, 0, 0, 5)).interval
    assert (low < 0.5, high) == (True, 1)


@pytest.mark.parametrize(
    ("shares", "kappa"), [((0.45, 0.05, 0.05, 0.45), 0.8), ((0.72, 0.08, 0.08, 0.12), 0.5)]
)
def test_the_interval_of_thirty_labels_covers_the_true_kappa(shares, kappa):
    tables = np.random.default_rng(1).multinomial(30, shares, 200)
    intervals = [agreement(pairs(*table)).interval for table in tables]
    assert 0.92 <= np.mean([low <= kappa <= high for low, high in intervals]) < 1


@pytest.mark.parametrize(
    ("before", "facts", "after", "reason"),
    [
        ("Pass", {"labels": 30, "kappa": 0.6}, "Pass", "Settled"),
        ("Pass", {"labels": 30, "kappa": 0.599}, "Inconclusive", "JudgeDisagrees"),
        ("Pass", {"labels": 30}, "Inconclusive", "JudgeDisagrees"),
        ("Pass", {"labels": 29, "kappa": 1}, "Inconclusive", "TooFewLabels"),
        ("Pass", {"labels": 29, "stale": 1, "kappa": 1}, "Inconclusive", "LabelsStale"),
        ("Fail", {}, "Fail", "Settled"),
        ("Error", {}, "Error", "Settled"),
        ("Inconclusive", {}, "Inconclusive", "Settled"),
    ],
)
def test_one_judge_among_many_that_falls_short_holds_only_a_pass(before, facts, after, reason):
    finding = Finding(outcome=before, reason="Settled", message="")
    sound = Calibration(name="sound", model="m", identity="a", labels=99, kappa=0.9)
    judges = [*[sound] * 9, Calibration(name="polite", model="m", identity="b", **facts)]
    decision = calibrated(Decision(verdict=before, findings=[finding]), CalibrationDemand(), judges)
    assert (decision.verdict, decision.findings[0].reason) == (after, reason)


@pytest.mark.parametrize(
    "candidate",
    [{"model": "acme/Support"}, {"uri": "hf://acme/support"}, {"uri": "hf://acme/support@3f9c2e1"}],
)
def test_the_candidate_cannot_be_its_own_judge(candidate):
    check_independent(ModelRef(**candidate), named("acme/support-large"))
    with pytest.raises(InputError, match="cannot be its own judge"):
        check_independent(ModelRef(**candidate), named("acme/support"))


@pytest.mark.parametrize(
    ("judges", "reason"),
    [(named("good"), "OwnJudge"), (named(url="http://127.0.0.1:12/v1"), "URLNotAllowed")],
)
def test_the_operator_refuses_a_judge_that_is_the_candidate_or_outside_the_profile(judges, reason):
    target = {"deployment": "support", "set": [{"env": "ADAPTER"}]}
    spec = AdapterRolloutSpec(suite_ref={"name": "s"}, candidate={"uri": "good"}, target=target)
    settings = Settings(profiles={"default": Profile(allowed_urls=["http://127.0.0.1:1"])})
    check_judges(spec, settings, named())
    with pytest.raises(Problem) as refusal:
        check_judges(spec, settings, judges)
    assert refusal.value.reason == reason
