"""A report as JUnit XML, which is red exactly when the verdict is not Pass."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from goldgate.gate.decision import Finding, Verdict
from goldgate.report import words
from goldgate.report.data import CaseResult, CaseStatus, Example, Report
from goldgate.report.words import visible

_TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "failure", Verdict.ERROR: "error"}
_TO_BLAME = (
    CaseStatus.VIOLATION,
    CaseStatus.MUST_PASS_FAILED,
    CaseStatus.BROKE,
    CaseStatus.JUDGED_WORSE,
)
_NO_PASS = (CaseStatus.VIOLATION, CaseStatus.AT_RISK, CaseStatus.JUDGED_WORSE, CaseStatus.UNSCORED)


def junit(report: Report) -> str:
    root = Element("testsuites", name="goldgate")
    decision = report.decision
    gate = SubElement(root, "testsuite", name="goldgate.verdict")
    properties = SubElement(gate, "properties")
    for name, value in _properties(report).items():
        SubElement(properties, "property", name=name, value=visible(value))
    settling = decision.findings[0]
    _add_finding(gate, "verdict", settling, decision.verdict)
    for finding in decision.findings[1:]:
        outcome = Verdict.PASS if decision.verdict is Verdict.PASS else finding.outcome
        _add_finding(gate, f"{finding.reason}: {finding.message}", finding, outcome)
    if report.cases:
        cases = SubElement(root, "testsuite", name="goldgate.cases")
        examples = {example.case.id: example for example in report.examples}
        for case in report.cases:
            _add_case(cases, case, examples.get(case.id), decision.verdict)
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for group in (root, *root):
        group.attrib |= {name: str(len(list(group.iter(tag)))) for name, tag in counts.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _properties(report: Report) -> dict[str, str]:
    found = {"verdict": report.decision.verdict.value, "run": report.run and report.run.id}
    for side, model in {"candidate": report.candidate, "baseline": report.baseline}.items():
        if model:
            found |= {side: model.full_name, f"{side}.integrity": model.integrity}
    found |= {notice.title: notice.text for notice in report.notices}
    return {name: value for name, value in found.items() if value}


def _add_finding(suite: Element, name: str, finding: Finding, outcome: Verdict) -> None:
    test = SubElement(suite, "testcase", classname="goldgate.verdict", name=visible(name))
    message = visible(f"{words.standing(finding)} ({finding.reason}): {finding.message}")
    if outcome is Verdict.PASS:
        SubElement(test, "system-out").text = message
    else:
        SubElement(test, _TAGS[outcome], type=finding.reason, message=message).text = message


def _add_case(suite: Element, case: CaseResult, example: Example | None, verdict: Verdict) -> None:
    group = f"goldgate.cases.{case.capability}" if case.capability else "goldgate.cases"
    test = SubElement(suite, "testcase", classname=visible(group), name=visible(case.id))
    if case.status not in _NO_PASS and 0 < case.trials == case.passes:
        return
    label, meaning = words.STATUSES[case.status]
    scores = f"candidate {words.score(case.candidate)}, baseline {words.score(case.baseline)}"
    figures = "" if case.is_only_compared else f" ({words.passed(case)}; {scores})"
    message = f"{label}: {meaning}{figures}"
    # A case that falls short without blocking is skipped: neither red, nor claimed as a pass.
    if verdict is Verdict.FAIL and case.status in _TO_BLAME:
        result = SubElement(test, "failure", type=case.failure or case.status, message=message)
    else:
        result = SubElement(test, "skipped", message=message)
    if example:
        lines = (f"{grade.grader}: {grade.explanation}" for grade in example.candidate.shortfalls)
        result.text = visible("\n".join(lines))
