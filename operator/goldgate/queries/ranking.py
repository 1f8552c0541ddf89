"""The models of one `goldgate run`, ranked."""

from collections.abc import Sequence

from goldgate.api.models import Side
from goldgate.gate.arrays import Scores
from goldgate.gate.decision import SideSummary
from goldgate.gate.evidence import CaseInfo
from goldgate.gate.ranking import Standing, against_first, beside_the_score, hidden_by_the_mean
from goldgate.queries import query
from goldgate.queries.case_results import case_results
from goldgate.queries.runs import RunChoice, find_run, with_siblings
from goldgate.release.runs import Run
from goldgate.report.ranking import Ranked, Ranking
from goldgate.store import browsing
from goldgate.store.store import Store


@query()
def ranking(store: Store, params: RunChoice) -> Ranking:
    return ranking_of(store, find_run(store, params))


def ranking_of(store: Store, run: Run) -> Ranking:
    runs = with_siblings(store, run)
    results = [
        case_results(store, each) if _figures(each).mean is not None else () for each in runs
    ]
    listed = store.evidence.cases(run.asked.suite)
    infos = run.counted(listed)
    scores = [_scores(store, each, listed) if len(runs) > 1 else {} for each in runs]
    models = []
    for each, cases, own, gap in zip(runs, results, scores, against_first(scores), strict=True):
        standing = gap.standing if gap else None
        objections: list[str] = []
        decision, best = each.status.decision, runs[0].status.decision
        if standing is Standing.TIE and decision and best:
            objections += hidden_by_the_mean(infos, own, scores[0])
            objections += beside_the_score(infos, decision, best)
        models.append(
            Ranked(
                model=each.models.requested.name,
                run=each.id,
                **_figures(each).model_dump(include={"mean", "score", "violations", "lost"}),
                violation=each.finding.message if each.vetoed else None,
                cases=len(cases),
                failing=sum(not 0 < case.trials == case.passes for case in cases),
                change=gap.change if gap else None,
                best=each is runs[0],
                tied=standing is Standing.TIE and not objections and not each.vetoed,
                worse=standing is Standing.WORSE,
                objections=objections,
            )
        )
    passed = {case.id for cases in results for case in cases if case.passes}
    never = [case.id for case in results[0] if case.trials and case.id not in passed]
    return Ranking(run=runs[0].id, models=models, never_passed=never)


def _figures(run: Run) -> SideSummary:
    return run.status.decision.candidate if run.status.decision else SideSummary()


def _scores(store: Store, run: Run, cases: Sequence[CaseInfo]) -> Scores:
    """Every trial's, as the doubt on these cases is how much their trials vary."""
    if _figures(run).mean is None:
        return {}
    full = browsing.full_scores(store, run, Side.CANDIDATE)
    scores = {cases[position].id: [1.0] * count for position, count in full.items()}
    for trial in browsing.short_trials(store, run, Side.CANDIDATE):
        if trial.lost is None:
            scores.setdefault(trial.key.case, []).append(trial.score)
    return scores
