"""Several people at one queue of items, on SQLite and on PostgreSQL."""

import time

import pytest
from sqlalchemy import insert

from goldgate.queries import labels
from goldgate.report.labelling import turns, withheld_by_turn
from goldgate.store import schema
from goldgate.store.labels import Item, Sample
from goldgate.store.store import Store
from goldgate_scorers.withholding import Withholder
from tests.report.runs import judged
from tests.support.operator import support_cases, support_model

SECRET = "ZEBRA-7731-QUARTZ"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def store(request, store):
    is_sqlite = request.param == "sqlite"
    return store if is_sqlite else Store.open(request.getfixturevalue("postgres").new_database())


@pytest.fixture
def queue(store):
    items = [Item(id=id, question="Right?", text=f"user: {id}?\nassistant: So.") for id in "abcd"]
    samples = [Sample(item, "exact", "v1", None, item.id, True, 1.0) for item in items]
    store.evidence.labels.set_aside("", samples, None)


def label(store, by, **given):
    labels.add.answer(store, labels.NewLabels(by=by, labels=given))


def offered(store, by, **where):
    answer = labels.next_item.answer(store, labels.Next(by=by, **where))
    return answer.item and answer.item.id


@pytest.mark.usefixtures("queue")
def test_nothing_is_passed_over_when_someone_else_labels_a_skipped_item(store):
    assert (offered(store, "ada"), offered(store, "ada", after="a")) == ("a", "b")
    label(store, "bo", a=True)
    label(store, "ada", b=True)
    assert offered(store, "ada", after="b") == "c"


@pytest.mark.usefixtures("queue")
def test_a_finished_queue_is_offered_to_a_second_person_and_listed_for_the_first(store):
    label(store, "ada", a=True, b=True, c=True)
    assert offered(store, "bo") == "d"
    label(store, "ada", d=False)
    label(store, "bo", a=False)
    assert (offered(store, "ada"), offered(store, "bo")) == (None, "b")
    assert offered(store, "bo", after="b", again=True) == "c"
    assert labels.queues.answer(store, labels.LabelScope()) == [""]
    latest, *rest = labels.own.answer(store, labels.OwnChoice(by="ada")).labels
    assert (latest.item, latest.passed, latest.opening, len(rest)) == ("d", False, "d? → So.", 3)


@pytest.mark.usefixtures("queue")
def test_a_name_has_one_vote_whichever_account_it_came_through(store):
    def votes():
        return {each.item: (each.by, each.human) for each in store.evidence.labels.labelled("")}

    for by in ("ada (via kubernetes-admin)", "ada", "Ada (via root)"):
        label(store, by, a=True)
    label(store, "ada (via root)", a=False)
    assert votes() == {"a": (["ada (via root)", "Ada (via root)"], False)}
    # As an earlier release stored them.
    for n, by in enumerate(("ada (via a)", "ada (via b)", "ada (via c)")):
        row = {"item": "b", "labeller": by, "passed": n < 2, "labelled_at": time.time() + n}
        store.database.write(insert(schema.labels).values(row))
    assert votes()["b"] == (["ada (via c)"], False)


def test_a_string_that_is_protected_later_is_withheld_from_the_queue(store):
    def shown():
        items = labels.items.answer(store, labels.SampleChoice(items=[leak.id], limit=1))
        one = labels.next_item.answer(store, labels.Next(by="ada", item=leak.id))
        own = labels.own.answer(store, labels.OwnChoice(by="ada"))
        return [SECRET in str(each) for each in (items, one, own)]

    cases, owner = support_cases(4), {"namespace": "team", "rollout": "support"}
    judged(store, cases, support_model(), lambda _: f"It is {SECRET}.", **owner)
    leak = next(i for i in store.evidence.labels.waiting("team", limit=50) if SECRET in i.text)
    label(store, "ada", **{leak.id: False})
    assert shown() == [True] * 3
    cases[0]["expected"]["protectedStrings"] = [SECRET]
    judged(store, cases, support_model(), support_model(wrong=range(4)), **owner)
    assert shown() == [False] * 3


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("Z E B R A 7731 quartz\n    Note: so.", "[withheld]\nNote: so."),
        ("It is ZEBRA\n    7731\n    QUARTZ", "[withheld]"),
        ("Fine:\n     indented", "Fine:\n indented"),
    ],
)
def test_a_respelt_secret_leaves_the_turns_as_they_were(answer, left):
    text = withheld_by_turn(f"user: Code?\nassistant: {answer}", Withholder([SECRET]).protected)
    assert turns(text) == [("user", "Code?"), ("assistant", left)]


def test_a_secret_that_is_spread_over_turns_takes_them_all():
    text = withheld_by_turn("assistant: ZEBRA-7731\nassistant: QUARTZ", Withholder([SECRET]))
    assert turns(text) == [("assistant", "[withheld]")] * 2


def test_the_models_words_name_no_speaker_in_an_item_of_an_earlier_release():
    assert turns("[withheld]\n    Note: so.") == [("", "[withheld]\nNote: so.")]
