"""Several models on the same cases, from the request to their ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from goldgate.api.models import ModelRef
from goldgate.api.reasons import Problem
from goldgate.evaluation.local import LocalGate, LocalResult, score
from goldgate.gate.decision import Verdict
from goldgate.gate.evidence import CaseInfo
from goldgate.library.blocking import finished
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import ranking
from goldgate.queries.runs import RunChoice
from goldgate.report.data import Ranked, Ranking
from goldgate.report.status import scoring_text
from goldgate.report.text import ranking_text
from goldgate_scorers.errors import InputError

_MOST_CASES_SHOWN = 100


@dataclass(frozen=True, repr=False)
class RunResult:
    ranking: Ranking
    problem: Problem | None
    """Why a model's figures are not to be trusted, such as too many lost trials."""
    outcomes: Sequence[LocalResult]
    _cases: Sequence[Any]
    _failures: str

    @property
    def models(self) -> list[Ranked]:
        """The best first."""
        return self.ranking.models

    @property
    def best(self) -> Ranked:
        return self.models[0]

    def to_json(self) -> dict[str, Any]:
        """What `goldgate run -o json` prints."""
        return self.ranking.model_dump(mode="json") | {
            "reused": sum(each.reused for each in self.outcomes),
            "cases": [case.model_dump(mode="json") for case in self._cases],
        }

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, (self._failures, ranking_text(self.ranking))))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def check_rankable(cases: Sequence[CaseInfo]) -> None:
    """Where nothing is scored, the first model would be named the best."""
    if all(case.is_compared and not case.metrics for case in cases):
        raise InputError(
            "only a pairwise judge grades these cases, and it gives no score to rank by: compare"
            " two models with `goldgate check`, or add another grader"
        )


def rank(gate: LocalGate, models: Sequence[ModelRef]) -> RunResult:
    if len(models) > 1:
        check_rankable(gate.store.evidence.cases(gate.suite_digest))
    outcomes, store = finished(score(gate, models)), gate.store
    if problem := outcomes[-1].problem:
        raise problem
    ranked = ranking.answer(store, RunChoice(run=outcomes[0].run.id))
    wanted = ExplainChoice(run=ranked.run, cases=_MOST_CASES_SHOWN)
    if len(gate.suite.cases) == 1:
        # There is room for its whole answer, even if that is right.
        wanted = wanted.model_copy(update={"passing": True, "characters": 100_000})
    answer = explanation.answer(store, wanted)
    failures = scoring_text(answer, ranked.models[0].model, ranked.models[0].failing)
    return RunResult(ranked, _first_problem(gate, outcomes), outcomes, answer.worst_cases, failures)


def _first_problem(gate: LocalGate, outcomes: Sequence[LocalResult]) -> Problem | None:
    for outcome in outcomes:
        if errors := [each for each in outcome.decision.findings if each.outcome is Verdict.ERROR]:
            said = explanation.answer(gate.store, ExplainChoice(run=outcome.run.id, cases=0))
            cause = said.first_loss or errors[0].message
            return Problem(
                errors[0].reason, f"{outcome.run.candidate.name}: {errors[0].reason}: {cause}"
            )
    return None
