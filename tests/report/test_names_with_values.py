"""Releases that differ in one of several values must not look alike."""

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity
from goldgate.api.rollout import EarlierRelease
from goldgate.cli.commands.actions import choose, route_to
from goldgate.report import words
from goldgate.report.status import baseline_summary, models_text
from goldgate.targets.serving import short_name, short_names


def model(tag, **others):
    values = {"image": f"acme/server:{tag}", "weights": "/models/base/F32.gguf"}
    return ModelIdentity(values=values, **others)


OLD, NEW = model(1).name, model(2).name


def test_a_table_shows_the_values_that_differ():
    assert short_names([OLD, None, NEW]) == {OLD: "image=acme/server:1", NEW: "image=acme/server:2"}
    assert words.distinct(OLD, [OLD, NEW]) == "image=acme/server:1"
    assert short_names([OLD]) == {OLD: OLD} == {OLD: words.short(OLD)}


def test_a_rollback_does_not_take_one_for_the_other_and_knows_them_as_a_table_does():
    old, new = EarlierRelease(id="a", model=OLD), EarlierRelease(id="b", model=NEW)

    assert "has already" not in route_to(old, short_name(NEW))
    assert choose([new, old], "image=acme/server:1") == old


def test_summaries_name_the_values_with_weights_or_without():
    weighed = model(2, uri="s3://models/v2", sha256="a" * 64)

    assert OLD in baseline_summary(BaselineFile(baseline=model(1)))
    assert OLD in (said := models_text(weighed, model(1), None))
    assert f"s3://models/v2#sha256={'a' * 64} with {NEW}" in said


def test_a_short_name_has_the_first_value_and_a_mark_of_them_all():
    assert short_name(OLD).startswith("server:1+")
    assert short_name(OLD) != short_name(OLD.replace("F32", "Q8_0"))
