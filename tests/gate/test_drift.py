"""A quick version of benchmarks/drift.py, and the rule for a single case."""

import pytest

from benchmarks.drift import GRADUAL, SUDDEN, UNCHANGED, share
from goldgate.gate.gate import lone_case

pytestmark = pytest.mark.slow

STEADY = {f"case-{n}": [1.0] * 100 for n in range(10)}


def check(**scores):
    return {id: scores.get(id.replace("-", ""), [1.0] * 4) for id in STEADY}


@pytest.mark.parametrize(
    ("live", "lone"),
    [
        (check(case3=[0.0] * 4), "case-3"),
        (check(case3=[0.0] * 4, case4=[1.0, 0.0, 1.0, 0.0]), None),
        (check(**{f"case{n}": [0.9] * 4 for n in range(10)}), None),
        (check(**{f"case{n}": [0.9] * 4 for n in range(1, 10)}, case0=[0.0] * 4), None),
    ],
)
def test_a_drop_is_set_aside_only_if_one_case_is_all_there_is_to_it(live, lone):
    assert lone_case(STEADY, live, 0.005) == lone


def test_an_unchanged_model_seldom_raises_an_alarm_in_a_year():
    assert share(50, UNCHANGED, "spread", 20)[0] <= 0.05


@pytest.mark.parametrize("drops", [SUDDEN, GRADUAL])
@pytest.mark.parametrize("shape", ["concentrated", "spread"])
def test_three_points_are_caught_within_two_checks(drops, shape):
    assert share(200, drops, shape, 20)[0] >= 0.95
