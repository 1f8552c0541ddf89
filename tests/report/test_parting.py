"""The mark on the first token at which a pair parted."""

import random

import pytest

from goldgate.queries.report import run_report
from goldgate.report.html import html, marked
from goldgate.report.markdown import markdown
from goldgate.report.steps import parting
from goldgate_scorers.trajectory import Message, ToolCall
from tests.report.runs import judged
from tests.support.operator import support_cases, support_model


def said(text=None, arguments=None, **more):
    calls = [ToolCall(id=str(text), name="refund", arguments=arguments)] if arguments else []
    return Message(role="assistant", content=text, tool_calls=calls, **more)


def parted(one, other, safe=str, quotes_reasoning=False):
    found = parting(one, other, safe, first_step=2, quotes_reasoning=quotes_reasoning)
    return found and (found.step, found.before, found.baseline, found.candidate)


@pytest.mark.parametrize(
    ("one", "other", "marked"),
    [
        ("It has shipped.", "It has shipped.", None),
        ("It has shipped.", "It has shifted.", ("It has ", "shipped", "shifted")),
        ("It has shipped.", "It has shipped!", ("It has shipped", ".", "!")),
        ("It has", "It has shipped.", ("It has", "", " shipped")),
        ("It has a cat", "It has a cattle grid", ("It has a ", "cat", "cattle")),
        ("تم شحن الطلب", "تم شحن الطرد", ("تم شحن ", "الطلب", "الطرد")),
        ("订单已经发货", "订单已经取消", ("订单已经", "发", "取")),
        ("x" * 500 + "a", "x" * 500 + "b", ("…" + "x" * 60, "x" * 24 + "a", "x" * 24 + "b")),
    ],
)
def test_the_first_word_or_sign_that_differs_is_marked(one, other, marked):
    assert parted([said(one)], [said(other)]) == (marked and (2, *marked))


def test_a_pair_can_part_in_a_call_or_by_ending():
    same = said("Let me see.")
    calls = ([same, said(arguments=f'{{"id": {id}}}')] for id in (412, 421))
    assert parted(*calls) == (3, 'refund({"id": ', "412", "421")
    assert parted([same], [same, said("Done.")]) == (3, "", "", "Done")


def test_reasoning_comes_first_and_is_quoted_only_where_it_is_shown():
    pair = [said("Yes", reasoning="It is late")], [said("No", reasoning="It is early")]
    assert parted(*pair) == (2, "", "", "")
    assert parted(*pair, quotes_reasoning=True) == (2, "It is ", "late", "early")


def test_no_part_of_a_protected_string_is_quoted():
    pair = [said("The key is sk-12-34.")], [said("The key is hidden.")]
    found = parted(*pair, safe=lambda text: text.replace("sk-12-34", "█"))
    assert found == (2, "The key is ", "█", "hidden")


@pytest.mark.parametrize(
    ("before", "word", "shown"),
    [
        ("a <b> and", " <", "a &lt;b&gt; and <mark>&lt;</mark>"),
        ("It has", "", "It has"),
        ("iPhone لم يتم ", "p", '<p dir="rtl">iPhone لم يتم <mark>p</mark></p>'),
        (
            '{"name": "ليلى ',
            "حسن",
            '{&#34;name&#34;: &#34;<bdi dir="rtl">ليلى <mark>حسن</mark></bdi>',
        ),
        ("[1, ", "xدبي", '[1, <mark>x</mark><bdi dir="rtl"><mark>دبي</mark></bdi>'),
    ],
)
def test_the_marked_word_is_text_and_runs_the_way_of_its_phrase(before, word, shown):
    assert marked(before, word) == shown


def test_a_call_that_is_mostly_arabic_still_runs_left_to_right():
    calls = [[said("حسنًا", f'{{"name": "ليلى بنت {name}"}}')] for name in ("حسن", "حسين")]
    found = parting(*calls, str, first_step=1, quotes_reasoning=False)
    shown = marked(found.before, found.baseline, in_json=found.in_json)
    assert shown.endswith('name&#34;: &#34;<bdi dir="rtl">ليلى بنت <mark>حسن</mark></bdi>')
    words = [[said(text, "{}")] for text in ("حسنًا", "طيب")]
    assert not parting(*words, str, first_step=1, quotes_reasoning=False).in_json


def test_a_report_shows_a_pair_on_the_same_draws_and_where_it_parted(store):
    def wrong_in(share):
        def model(request):
            is_wrong = random.Random(request["seed"]).random() < share
            return support_model(wrong=range(12) if is_wrong else ())(request)

        return model

    report = run_report(store, judged(store, support_cases(12), wrong_in(0.3), wrong_in(0.9)))
    broke = [each for each in report.examples if each.case.status == "Broke"]
    assert {
        (each.baseline.trial - each.candidate.trial, each.parting.baseline) for each in broke
    } == {(0, "It")}
    assert "<mark>It</mark>" in html(report)
    assert "| **`It`** | **`I`** |" in markdown(report)
