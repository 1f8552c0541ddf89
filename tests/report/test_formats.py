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
        (Verdict.FAIL, 4, 0),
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
