import pytest
from scipy import stats

from goldgate.gate.estimates import binomial_tail, normal_limit, student_limit

TAILS = (0.499, 0.4, 0.04, 0.025, 0.008, 1e-4, 1e-9)


def test_the_normal_limit_is_scipys():
    assert list(map(normal_limit, TAILS)) == pytest.approx(stats.norm.isf(TAILS), rel=1e-12)


@pytest.mark.parametrize("freedom", [1, 2, 3, 4.5, 9, 49, 398, 2499, 10**5, 10**7])
def test_students_limit_is_scipys(freedom):
    found = [student_limit(freedom, tail) for tail in TAILS]
    close = 1e-9 if freedom < 10**5 else 1e-6
    assert found == pytest.approx(stats.t.isf(TAILS, freedom), rel=close, abs=close)


@pytest.mark.parametrize("trials", [0, 1, 2, 7, 150, 6000, 10**6])
@pytest.mark.parametrize("chance", [0, 1e-5, 0.05, 0.5, 0.99, 1])
def test_the_binomial_tail_is_scipys(trials, chance):
    mean = round(trials * chance)
    counts = [0, 1, 2, mean - 9, mean, mean + 9, mean + 400, trials, trials + 1]
    wanted = stats.binom.sf([each - 1 for each in counts], trials, chance)
    found = [binomial_tail(each, trials, chance) for each in counts]
    assert found == pytest.approx(wanted, rel=1e-7, abs=1e-200)
