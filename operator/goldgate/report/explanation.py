"""Why a run came out as it did."""

from goldgate.api.rollout import Phase
from goldgate.gate.decision import Decision, GateProgress, Verdict
from goldgate.gate.findings import counted, points
from goldgate.report.data import CaseResult
from goldgate.report.terminal import facts, paragraphs, steps_block
from goldgate.report.text import decision_text, figures_text
from goldgate_scorers.grades import Grade
from goldgate_scorers.model import Model


class WorstCase(CaseResult):
    """A case with the candidate's worst trial of it, whose class of failure this has."""

    input: str
    calls: str | None = None
    output: str | None = None
    violation: str | None = None
    grades: list[Grade] = []
    """Those that fell short."""


class Explanation(Model):
    run: str
    rollout: str
    namespace: str
    candidate: str
    baseline: str | None = None
    serving: str | None = None
    """What was serving, if the candidate was compared with that too."""
    phase: Phase | None = None
    """The rollout's, or else where the run left its candidate. None if it steers no rollout."""
    status: str | None = None
    """As `goldgate status` says it, for a rollout's latest run."""
    summary: str
    verdict: Verdict | None = None
    judged_in: str | None = None
    """An earlier run of the same candidate, whose evidence this is."""
    decision: Decision | None = None
    progress: GateProgress | None = None
    """While there is no decision."""
    worst_cases: list[WorstCase] = []
    first_loss: str | None = None
    """Why the first of the lost trials was lost."""
    next: list[str] = []


def explanation_text(explained: Explanation) -> str:
    about = {
        "Status": explained.status,
        "Candidate": explained.candidate,
        "Baseline": explained.baseline,
        "Serving": explained.serving,
        "Run": explained.run,
        "Judged in": explained.judged_in,
        "Evidence": explained.progress and _progress(explained.progress),
        "First lost trial": explained.first_loss,
    }
    cases = [_case(case) for case in explained.worst_cases]
    if cases:
        cases[0].insert(0, "Worst cases:")
    parts = (
        paragraphs([explained.summary], facts(about)),
        explained.decision
        and (decision_text if explained.verdict else figures_text)(explained.decision),
        paragraphs(*cases, steps_block(explained.next)),
    )
    return "\n\n".join(part for part in parts if part)


def scoring_text(explained: Explanation, name: str, failing: int) -> str:
    """The failing cases of a model that `run` scored."""
    cases = [_case(case) for case in explained.worst_cases]
    if cases and failing:
        cases[0].insert(0, f"{name} falls short in {counted(failing, 'case')}:")
    more = [f"  ... and {failing - len(cases):,} more"] if 0 < len(cases) < failing else []
    return paragraphs(*cases, more, facts({"First lost trial": explained.first_loss}))


def _progress(so_far: GateProgress) -> str:
    change = "" if so_far.change is None else f"; {points(so_far.change)} points so far"
    rounds = f"{so_far.rounds:,} of at most {counted(so_far.max_rounds, 'round')} complete"
    return f"{counted(so_far.trials, 'trial')}, {rounds}{change}"


def _case(case: WorstCase) -> list[str]:
    name = f"{case.id} ({case.capability})" if case.capability else case.id
    against = "" if case.baseline is None else f" against {case.baseline:.2f}"
    failure = f", {case.failure}" if case.failure else ""
    graded = {f"{g.grader} {g.score:.2f}": g.explanation for g in case.grades}
    is_told = any(text in (case.violation or "") for text in graded.values())
    violation = None if is_told else case.violation
    said = {"Asked": case.input, "Called": case.calls, "Answered": case.output}
    details = {**said, "Violation": violation, **graded}
    passed = f" ({case.passes:,} of {counted(case.trials, 'trial')} passed)" if case.passes else ""
    return [
        f"  {name}: {case.candidate:.2f}{against}{failure}{passed}",
        *(f"    {line}" for line in facts(details)),
    ]
