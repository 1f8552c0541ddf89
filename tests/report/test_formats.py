import re
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from goldgate.api.models import ModelIdentity
from goldgate.gate.calibration import Calibration, judge_findings
from goldgate.gate.decision import Decision, Finding, Interval, Verdict
from goldgate.report.data import CaseResult, CaseStatus, Report
from goldgate.report.html import MOST_CASE_ROWS, Axis, html
from goldgate.report.junit import junit
from goldgate.report.markdown import MOST_BYTES, markdown
from goldgate.report.text import decision_text
from tests.gate.driving import by_side, decided, question, suite
from tests.report.runs import saying

PIECES = [
    *("`", "``", "|", "\\", "\n", "\r", "\n\n# ", "\0", "\x1b[2J", "\ufffe", "\u202e", "]]>", "&"),
    *("@team", "#1", "GH-1", "deadbeef", ":tada:", "$x$", "*x*", "\\ud800", "دبي", " ", '"'),
    *("<b>", "<!--", "</details>", "[a](http://127.0.0.1/)", "www.example.com", "![](x)"),
]
awkward = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map(lambda p: f"q{''.join(p)}")


def with_verdict(report, verdict, *more):
    findings = [Finding(outcome=verdict, reason="Reason", message="why"), *more]
    decision = report.decision.model_copy(update={"verdict": verdict, "findings": findings})
    return report.model_copy(update={"decision": decision})


def parsed(text):
    """The structure of the Markdown, and its text outside code spans."""
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    tokens = [token for block in blocks for token in (block, *(block.children or []))]
    structure = [t.type for t in tokens if t.type not in ("text", "code_inline")]
    return structure, " ".join(t.content for t in tokens if t.type == "text")


@settings(max_examples=40)
@given(awkward)
@example("q " + " ".join(PIECES))
@example("q GH-1")
@example("q deadbeef")
def test_any_text_is_inert_in_markdown_and_valid_in_xml(regression, text):
    report = saying(regression, text)
    structure, prose = parsed(markdown(report))
    assert structure == parsed(markdown(saying(regression, "plain")))[0]
    assert not re.search(r"[@#$<`\\]|GH-1|deadbeef|:tada:|www\.|://", prose)
    assert len(fromstring(junit(report).encode()).findall(".//testcase")) == 13


def test_markdown_fits_a_comment_and_keeps_the_verdict(regression):
    many = [Finding(outcome=Verdict.FAIL, reason="BelowThreshold", message="ع" * 900)] * 128
    text = markdown(with_verdict(regression, Verdict.FAIL, *many))
    assert len(text.encode()) <= MOST_BYTES
    assert "Fail" in text.splitlines()[1]
    assert "left out" in text.splitlines()[-1]


@pytest.mark.parametrize(
    ("verdict", "failures", "errors"),
    [
        (Verdict.PASS, 0, 0),
        (Verdict.FAIL, 5, 0),
        (Verdict.INCONCLUSIVE, 1, 0),
        (Verdict.ERROR, 0, 1),
    ],
)
def test_junit_is_red_exactly_when_the_verdict_is_not_pass(regression, verdict, failures, errors):
    cases = [
        CaseResult(id=status, status=status, trials=3, passes=3 * (status == "Passing"))
        for status in CaseStatus
    ]
    root = fromstring(junit(with_verdict(regression, verdict).model_copy(update={"cases": cases})))
    assert (len(root.findall(".//failure")), len(root.findall(".//error"))) == (failures, errors)
    assert (root.get("failures"), root.get("errors")) == (str(failures), str(errors))
    assert root.find(".//testcase[@name='Flaky']/skipped") is not None
    assert len(root.find(".//testcase[@name='Passing']")) == 0


@pytest.mark.parametrize("render", [html, markdown, junit])
def test_an_uncalibrated_judge_is_marked_on_a_pass(regression, render):
    found = judge_findings(None, [Calibration(name="tone", model="small", identity="1")])
    text = render(with_verdict(regression, Verdict.PASS, *found))
    assert "Caution" in text
    assert "the judge tone (small) is uncalibrated" in text


@pytest.mark.parametrize("render", [html, markdown, junit])
def test_an_error_without_a_run_has_a_report(render):
    assert "no answer" in render(Report(decision=Decision.error("Unreachable", "no answer")))


@pytest.mark.parametrize("render", [html, markdown, junit])
def test_integrity_and_digests_are_shown(regression, render):
    weights = ModelIdentity(uri="hf://acme/lora@3f9c2e1", sha256="ab" * 32, base_model="hf://a/b")
    text = render(regression.model_copy(update={"candidate": weights}))
    assert all(word in text for word in ("Digest", "ab" * 6, "NameOnly"))


def text(report):
    return decision_text(report.decision)


@pytest.mark.parametrize("render", [html, markdown, text])
def test_what_is_serving_is_shown_with_the_cases_given_back(render):
    def worse(case, _):
        return case != 7

    answer = by_side(baseline=worse, candidate=worse)
    page = render(Report(decision=decided(question(suite(12), serving=True), answer)))
    assert re.search(r"Given back:\D+7", page)
    assert len(re.findall(r"[-−]8\.3", page)) >= 2
    assert ("is worse than what is serving" in page) == (render is not text)


@pytest.mark.parametrize("render", [html, markdown, text])
@pytest.mark.parametrize("seconds", [None, 1.25])
def test_every_side_has_its_retries_and_tokens_and_any_time(render, seconds):
    used = {"score": 1, "retries": 2, "input_tokens": 4321, "seconds": seconds}
    answer = by_side(candidate=used, baseline={"score": 1, "output_tokens": 987})
    page = render(Report(decision=decided(question(), answer))).lower()
    assert all(word in page for word in ("retries", "336", "4,321", "987"))
    assert ("seconds/trial" in page) == ("1.25" in page) == bool(seconds)


def test_the_page_of_a_large_suite_is_bounded_and_says_what_it_left_out(regression):
    cases = [CaseResult(id=f"case-{n}", status="Broke") for n in range(10_000)]
    page = html(regression.model_copy(update={"cases": cases}))
    assert len(page) < 200_000
    assert f"{10_000 - MOST_CASE_ROWS:,} cases left out" in page


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(0.001, 1))
def test_the_axis_holds_the_interval_and_both_lines(one, other, regression):
    low, high = sorted([one, other])
    axis = Axis.covering([Interval(estimate=low, low=low, high=high)], regression)
    assert all(0 <= float(axis.at(x)[:-1]) <= 100 for x in (low, high, -regression, 0))
    assert 3 <= len(axis.ticks) <= 10
