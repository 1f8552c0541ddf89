"""Gathers what explains a run."""

from pydantic import Field

from goldgate.api.models import Side
from goldgate.gate.decision import GateProgress, clipped
from goldgate.gate.gate import restored
from goldgate.queries import query
from goldgate.queries.runs import (
    RunChoice,
    RunView,
    StoredCase,
    find_run,
    first_loss,
    question_of,
    telling,
)
from goldgate.release.phases import phase_of
from goldgate.release.runs import Run, RunKind
from goldgate.report.data import CaseResult, CaseStatus
from goldgate.report.status import Explanation, WorstCase
from goldgate.report.words import change, difference, forced, unescaped
from goldgate.store.store import Store


class ExplainChoice(RunChoice):
    cases: int = Field(default=5, ge=0, le=100)
    passing: bool = False
    """Count those that pass among the worst cases too."""
    characters: int = Field(default=300, ge=1, le=100_000)
    """Of each question and answer."""


@query()
def explanation(store: Store, params: ExplainChoice) -> Explanation:
    view = RunView(store, find_run(store, params))
    run, judged, rollout = view.run, view.judged, view.rollout
    is_under_way = run.status.evidence and not run.status.decision
    baseline, serving = judged.models.baseline, judged.models.serving
    models = run.candidate, baseline, serving
    return Explanation(
        run=run.id,
        rollout=run.owner.rollout,
        namespace=run.owner.namespace,
        candidate=run.candidate.value + difference(run.candidate, models),
        baseline=baseline.value + difference(baseline, models) if baseline else None,
        serving=serving.value + difference(serving, models) if serving else None,
        phase=rollout.status.phase if rollout else phase_of(run),
        status=rollout.headline if rollout else None,
        summary=view.summary,
        verdict=None if run.kind is RunKind.SCORE else judged.verdict,
        judged_in=None if judged is run else judged.id,
        decision=judged.status.decision,
        progress=_progress(store, run) if is_under_way else None,
        worst_cases=_worst_cases(view, params),
        first_loss=first_loss(store, judged),
        next=view.next_steps,
    )


def _progress(store: Store, run: Run) -> GateProgress:
    trials = [stored.trial for stored in store.evidence.evidence_of(run)]
    question = run.gate_question(store.evidence.cases(run.asked.suite))
    # Read after the trials, so that a run which is going on has a round for each of them.
    return restored(question, store.evidence.rounds(run), trials).progress()


def _worst_cases(view: RunView, wanted: ExplainChoice) -> list[WorstCase]:
    """Violations, then failed mustPass cases, then the largest drops, then the lowest scores."""
    if not wanted.cases:
        return []
    store, run = view.store, view.judged
    short = [
        case
        for case in view.cases
        if case.status in (CaseStatus.VIOLATION, CaseStatus.JUDGED_WORSE)
        or (case.trials and (wanted.passing or case.passes < case.trials))
    ]
    must_pass = {case.id for case in store.evidence.cases(run.asked.suite) if case.must_pass}

    def severity(case: CaseResult) -> tuple[bool, bool, float, float]:
        is_clean = case.status is not CaseStatus.VIOLATION
        return is_clean, case.id not in must_pass, change(case) or 0.0, case.candidate or 0.0

    worst = sorted(short, key=severity)[: wanted.cases]
    return [_worst_case(store, run, case, wanted.characters) for case in worst]


def _worst_case(store: Store, run: Run, result: CaseResult, characters: int) -> WorstCase:
    stored = StoredCase(store, run, result.id)
    trials = stored.as_judged(stored.trials(Side.CANDIDATE), result)
    worst = stored.recorded(telling(trials, best=False))
    grade, trajectory = worst.grade, worst.trajectory
    calls = [f"{c.name}({c.arguments or ''})" for m in worst.messages for c in m.tool_calls]

    def shown(text: str | None) -> str | None:
        return text and clipped(stored.withhold(unescaped(text)), characters)

    return WorstCase(
        **result.model_dump(exclude={"failure"}),
        failure=grade.failure if grade else None,
        input=shown(question_of(stored.case)) or "",
        forced=forced(worst.trial.search) if worst.trial and worst.trial.search else None,
        calls=shown(", ".join(calls)) or None,
        output=shown(trajectory.output if trajectory else None),
        violation=(grade.violation_detail or grade.violation) if grade else None,
        grades=worst.shortfalls,
    )
