"""A run with all its cases, to be searched and filtered."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, fsum

from pydantic import Field

from goldgate.gate.findings import clipped
from goldgate.queries import query
from goldgate.queries.ranking import ranking_of
from goldgate.queries.report import without_cases
from goldgate.queries.runs import RunChoice, RunView, find_run, line_of, with_siblings
from goldgate.queries.stored_case import question_of
from goldgate.release.run_parts import RunKind
from goldgate.release.runs import Run
from goldgate.report.data import CaseResult
from goldgate.report.viewer import data
from goldgate.report.viewer.filters import FILTERS, Show
from goldgate.store.evidence import EvidenceStore
from goldgate.store.store import Store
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
def run_page(store: Store, params: CasesChoice) -> data.RunPage:
    view = RunView(store, find_run(store, params))
    run, results, decision = view.judged, view.cases, view.judged.status.decision
    found = matching(store, run, results, params)
    kept = list(filter(FILTERS[params.show].keeps, found))
    pages = max(ceil(len(kept) / CASES_A_PAGE), 1)
    page = min(params.page, pages)
    is_ranked = run.kind is RunKind.SCORE and len(with_siblings(store, run)) > 1
    return data.RunPage(
        line=line_of(view.run),
        summary=view.summary,
        report=without_cases(view, decision) if decision else None,
        ranking=ranking_of(store, run) if is_ranked else None,
        statuses=Counter(str(case.status) for case in results),
        trials=sum(case.trials for case in results),
        mean=_mean([case.candidate for case in results]),
        baseline_mean=_mean([case.baseline for case in results]),
        capabilities=sorted({case.capability for case in results if case.capability}),
        counts={show: sum(map(each.keeps, found)) for show, each in FILTERS.items()},
        cases=[
            data.CaseLine(**dict(each), question=clipped(_question(store, run, each.id), 160))
            for each in kept[(page - 1) * CASES_A_PAGE : page * CASES_A_PAGE]
        ],
        page=page,
        pages=pages,
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if known else None


def _question(store: Store, run: Run, id: str) -> str:
    suite = run.asked.suite
    return store.evidence.withholder(suite)(question_of(store.evidence.case(suite, id)))


def matching(
    store: Store, run: Run, results: Sequence[CaseResult], wanted: Narrowed
) -> Sequence[CaseResult]:
    if wanted.capability:
        results = [case for case in results if case.capability == wanted.capability]
    for word in _folded(wanted.q).split():
        index = _index(store.evidence, run.asked.suite)
        results = [c for c in results if word in index[c.id] or word in (c.failure or "").lower()]
    return results


@lru_cache(maxsize=2)
def _index(evidence: EvidenceStore, suite: str) -> dict[str, str]:
    """Of what may be shown, or a search could spell a protected string out."""
    withhold = evidence.withholder(suite)
    index = {}
    for case in evidence.each_case(suite):
        text = withhold(f"{case.capability or ''}\n{question_of(case)}")
        index[case.id] = _folded(f"{case.id} {text[:_SEARCHED_LENGTH]}")
    return index


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else plain(text, ignore_case=True, fold_diacritics=True)
