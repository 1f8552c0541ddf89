import pytest

from goldgate.api.meta import digest_of
from goldgate.api.suite import LoadedSuite
from goldgate.release.runs import suite_digest


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_suite_hashed_case_by_case_has_the_digest_of_the_whole(count):
    written = {
        "cases": [
            {"id": str(n), "input": "مرحبا", "expected": {"output": n}} for n in range(count)
        ],
        "agent": {"tools": [{"name": "f", "cases": []}]},
        "graders": [{"type": "exact"}],
        "trials": 5,
    }
    assert suite_digest(LoadedSuite.model_validate(written)) == digest_of(written)
