"""What the preview engine makes of an edit of target.set between two releases."""

import pytest

from goldgate.api.models import ModelIdentity
from goldgate.controller.decide.preview import is_written_anew
from goldgate.release.history import Release
from goldgate.targets.copies import as_rival
from goldgate.targets.serving import render
from tests.targets.pods import serving

POD = {"name": "server", "image": "server:1", "args": ["--model", "v1", "--cache", "auto"]}
MODEL = {"flag": "--model", "value": "{values.model}"}
OF_VALUES = ModelIdentity(values={"model": "v1"}, written={"flag:--model": "v1"})
BY_NAME = ModelIdentity(model="v1")


def target(first, cache):
    return serving(POD, entries=[first, {"flag": "--cache", "value": cache}])


@pytest.mark.parametrize(
    ("model", "first", "cache"),
    [
        (OF_VALUES, MODEL, "fp8"),
        (OF_VALUES, MODEL, "{values.model}"),
        (BY_NAME, {"flag": "--model"}, "fp8"),
    ],
)
def test_a_rival_is_not_given_a_value_that_it_never_had(model, first, cache):
    edited = target(first, cache)
    assert render(edited.entries, as_rival(model, edited)) == edited.effective


def test_a_fixed_value_that_is_in_place_makes_no_other_rival():
    assert as_rival(BY_NAME, target({"flag": "--model"}, "auto")) == BY_NAME


@pytest.mark.parametrize(("model", "first"), [(OF_VALUES, MODEL), (BY_NAME, {"flag": "--model"})])
def test_the_candidate_that_serves_is_a_change_once_it_writes_more(model, first):
    served = Release(values={"flag:--model": "v1"}, model=model, patched=True)
    assert not is_written_anew(served, serving(POD, entries=[first]))
    assert is_written_anew(served, target(first, "fp8"))
