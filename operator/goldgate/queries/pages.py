"""A run with all its cases, and a case with all its trials."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import ceil, fsum
from typing import NamedTuple

from pydantic import Field

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.decision import clipped
from goldgate.queries import query
from goldgate.queries.report import contest_of, without_cases
from goldgate.queries.runs import (
    RunChoice,
    RunView,
    StoredCase,
    case_results,
    find_run,
    guards_of,
    have_same_draws,
    line_of,
    question_of,
    telling_pair,
    with_siblings,
    withholder,
)
from goldgate.release.runs import Run, RunKind
from goldgate.report import viewer
from goldgate.report.data import CaseResult, CaseStatus, status_counts
from goldgate.report.steps import IN_THE_VIEWER, TrialRecord, about_case, side_by_side
from goldgate.report.viewer import FILTERS, Show
from goldgate.store.evidence import EvidenceStore, StoredTrial
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.text import plain

CASES_A_PAGE = 50
_SEARCHED_LENGTH = 2000


class Narrowed(RunChoice):
    show: Show = Show.ALL
    capability: str = ""
    q: str = Field(default="", max_length=200)
    """Words that a case's id, capability, question or class of failure must have."""


class CasesChoice(Narrowed):
    page: int = Field(default=1, ge=1)


@query()
def run_page(store: Store, params: CasesChoice) -> viewer.RunPage:
    view = RunView(store, find_run(store, params))
    run, results, decision = view.judged, view.cases, view.judged.status.decision
    found = matching(store, run, results, params)
    filters = filters_of(store, run)
    kept = list(filter(filters[params.show], found))
    pages = max(ceil(len(kept) / CASES_A_PAGE), 1)
    page = min(params.page, pages)
    siblings = with_siblings(store, run)
    # Between two models none is open, and a laptop that slept may wake up: only this is final.
    is_over = len(siblings) >= run.asked.among and not any(
        each.stage.is_undecided or each.finding.reason is Reason.NO_EVIDENCE for each in siblings
    )
    question = _questions(store, run)
    return viewer.RunPage(
        line=line_of(view.run),
        summary=view.summary,
        report=without_cases(view, decision) if decision else None,
        ranking=contest_of(store, run),
        is_followed=not is_over,
        statuses=status_counts(results),
        trials=sum(case.trials for case in results),
        mean=_mean([case.candidate for case in results]),
        baseline_mean=_mean([case.baseline for case in results]),
        capabilities=sorted({case.capability for case in results if case.capability}),
        counts={show: sum(map(keeps, found)) for show, keeps in filters.items()},
        cases=[
            viewer.CaseLine(**dict(each), question=question(each.id))
            for each in kept[(page - 1) * CASES_A_PAGE : page * CASES_A_PAGE]
        ],
        page=page,
        pages=pages,
    )


def filters_of(store: Store, run: Run) -> dict[Show, Callable[[CaseResult], bool]]:
    """In a ranked run, some of them are about the other models too."""
    filters = {show: each.keeps for show, each in FILTERS.items()}
    others = [case_results(store, each) for each in with_siblings(store, run) if each.id != run.id]
    if others:
        passed = {case.id for cases in others for case in cases if case.passes}
        means = {case.id: case.candidate for case in others[0] if case.trials}
        filters[Show.NEVER] = lambda c: FILTERS[Show.NEVER].keeps(c) and c.id not in passed
        filters[Show.DIFFER] = lambda c: c.trials > 0 and means.get(c.id) not in (None, c.candidate)
    return filters


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if known else None


def _questions(store: Store, run: Run) -> Callable[[str], str]:
    withhold = withholder(store.evidence, guards_of(store, run))
    return lambda id: clipped(withhold(question_of(store.evidence.case(run.asked.suite, id))), 160)


def matching(
    store: Store, run: Run, results: Sequence[CaseResult], wanted: Narrowed
) -> Sequence[CaseResult]:
    if wanted.capability:
        results = [case for case in results if case.capability == wanted.capability]
    for word in _folded(wanted.q).split():
        index = _index(store.evidence, run.asked.suite, guards_of(store, run))
        results = [c for c in results if word in index[c.id] or word in (c.failure or "").lower()]
    return results


@lru_cache(maxsize=2)
def _index(evidence: EvidenceStore, suite: str, guards: tuple[str, ...]) -> dict[str, str]:
    """The text to search in each case. A search must not find what is withheld."""
    withhold = withholder(evidence, guards)
    index = {}
    for case in evidence.each_case(suite):
        text = withhold(f"{case.capability or ''}\n{question_of(case)}")
        index[case.id] = _folded(f"{case.id} {text[:_SEARCHED_LENGTH]}")
    return index


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else plain(text, ignore_case=True, fold_diacritics=True)


class CaseChoice(Narrowed):
    case: str
    left: str = ""
    """A source's id, or that with a dot and a trial's number. Default: the most telling trial."""
    right: str = ""


class _Source(NamedTuple):
    title: str
    model: str
    trials: list[StoredTrial]


@query()
def case_page(store: Store, params: CaseChoice) -> viewer.CasePage:
    view = RunView(store, find_run(store, params))
    run, results, case = view.judged, view.cases, StoredCase(store, view.judged, params.case)
    unscored = CaseResult(id=params.case, status=CaseStatus.UNSCORED)
    result = next((each for each in results if each.id == params.case), unscored)
    sources, mended = _sources(store, run, case), result.status is CaseStatus.MENDED
    own = run.id if run.kind is RunKind.SCORE else Side.CANDIDATE.value
    rival = next((id for id, source in sources.items() if id != own and source.trials), None)
    # With nothing to compare with, a flaky case's good trial stands beside its bad one.
    wanted = params.left or rival or (own if 0 < result.passes < result.trials else None)
    before, after = telling_pair(
        case.as_judged(_offered(sources, wanted), result) if wanted else [],
        case.as_judged(offered := _offered(sources, params.right or own), result),
        mended=mended,
    )
    right, after = _column(params.right or own, after, offered)
    left, before = _column(wanted, before, _offered(sources, wanted)) if wanted else (None, None)
    keeps = filters_of(store, run)[params.show]
    kept = [case.id for case in matching(store, run, results, params) if keeps(case)]
    place = kept.index(params.case) + 1 if params.case in kept else None
    sides = case.recorded(before) if left else TrialRecord(), case.recorded(after)
    return viewer.CasePage(
        line=line_of(view.run),
        example=side_by_side(
            result,
            case.case,
            *sides,
            case.withhold,
            IN_THE_VIEWER,
            same_draws=have_same_draws(run, before, after),
        ),
        sources=[
            viewer.Source(id=id, title=title, model=model, trials=list(map(_line, trials)))
            for id, (title, model, trials) in sources.items()
        ],
        left=left,
        right=right,
        about=about_case(case.case),
        has_stored_baseline=run.models.reference is not None,
        place=place,
        count=len(kept),
        page=ceil((place or 1) / CASES_A_PAGE),
        previous=viewer.Neighbour(id=kept[place - 2]) if place and place > 1 else None,
        next=viewer.Neighbour(id=kept[place]) if place and place < len(kept) else None,
    )


def _sources(store: Store, run: Run, case: StoredCase) -> dict[str, _Source]:
    if run.kind is RunKind.SCORE:
        return {
            each.id: _Source("", each.models.requested.name, case.trials(Side.CANDIDATE, each))
            for each in with_siblings(store, run)
        }
    rivals = run.models.rivals if run.models.compare else {}
    return {
        side.value: _Source(side.value.capitalize(), model.name, case.trials(side))
        for side, model in {**rivals, Side.CANDIDATE: run.candidate}.items()
        if model
    }


def _offered(sources: dict[str, _Source], wanted: str) -> list[StoredTrial]:
    """A source's trials, or the one of them that is asked for."""
    id, _, number = wanted.partition(".")
    trials = sources[id].trials if id in sources else []
    numbered = [each for each in trials if str(each.trial.key.number) == number]
    if id not in sources or (number and not numbered):
        raise InputError("this case has no such trial")
    return numbered or trials


def _column(
    wanted: str, telling: StoredTrial | None, offered: list[StoredTrial]
) -> tuple[viewer.Column, StoredTrial | None]:
    stored = telling or next(iter(offered), None)
    number = stored.trial.key.number if stored else None
    return viewer.Column(id=wanted.partition(".")[0], trial=number), stored


def _line(stored: StoredTrial) -> viewer.TrialLine:
    trial = stored.trial
    score = trial.score if trial.lost is None and trial.key.is_trial else None
    return viewer.TrialLine(number=trial.key.number, score=score, violation=bool(trial.violation))
