import copy
import pickle
from pathlib import Path

import pytest
from pydantic import ValidationError

from goldgate.api.doc_tables import reasons_page
from goldgate.api.reasons import Course, Problem, Reason
from goldgate.gate.decision import Finding


def test_the_docs_list_every_reason():
    written = (Path(__file__).parents[2] / "docs/reasons.md").read_text(encoding="utf-8")
    assert written == reasons_page(), "run scripts/generate"


def test_a_reason_is_spelled_like_its_name():
    for name, reason in Reason.__members__.items():
        assert name.replace("_", "") == reason.upper()


@pytest.mark.parametrize("text", ["Regression", "FromALaterVersion"])
def test_a_reason_loads_pickles_and_prints_whether_or_not_it_is_known(text):
    stored = f'{{"outcome":"Fail","reason":"{text}","message":"m"}}'
    finding = Finding.model_validate_json(stored)
    assert finding.model_dump_json() == stored
    assert copy.deepcopy(finding) == finding
    problem = pickle.loads(pickle.dumps(Problem(finding.reason, "m")))
    assert (type(problem.reason), str(problem)) == (Reason, f"{text}: m")
    assert {text: 1}[problem.reason]


def test_no_rule_applies_to_an_unknown_reason():
    unknown = Reason("FromALaterVersion")
    rules = [name for name, value in vars(Reason).items() if isinstance(value, property)]
    assert rules
    assert not any(getattr(unknown, rule) for rule in rules)
    assert unknown.course is Course.ERROR
    assert unknown not in list(Reason)


def test_a_reason_is_text():
    with pytest.raises(ValidationError):
        Finding(outcome="Fail", reason=3, message="m")
