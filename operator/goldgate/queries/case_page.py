"""A case with all its trials, two of them side by side."""

from typing import NamedTuple

from goldgate.api.models import Side
from goldgate.queries import query
from goldgate.queries.run_page import Narrowed, matching
from goldgate.queries.runs import RunView, find_run, line_of, with_siblings
from goldgate.queries.stored_case import StoredCase, have_same_draws, telling_pair
from goldgate.release.run_parts import RunKind
from goldgate.release.runs import Run
from goldgate.report.data import CaseResult, CaseStatus
from goldgate.report.steps import IN_THE_VIEWER, TrialRecord, about_case, side_by_side
from goldgate.report.viewer import data
from goldgate.report.viewer.filters import FILTERS
from goldgate.store.evidence import StoredTrial
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError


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
def case_page(store: Store, params: CaseChoice) -> data.CasePage:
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
        _offered(sources, wanted) if wanted else [],
        offered := _offered(sources, params.right or own),
        mended=mended,
    )
    right, after = _column(params.right or own, after, offered)
    left, before = _column(wanted, before, _offered(sources, wanted)) if wanted else (None, None)
    kept = [c.id for c in matching(store, run, results, params) if FILTERS[params.show].keeps(c)]
    place = kept.index(params.case) + 1 if params.case in kept else None
    sides = case.recorded(before) if left else TrialRecord(), case.recorded(after)
    return data.CasePage(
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
            data.Source(id=id, title=title, model=model, trials=list(map(_line, trials)))
            for id, (title, model, trials) in sources.items()
        ],
        left=left,
        right=right,
        about=about_case(case.case),
        place=place,
        count=len(kept),
        previous=data.Neighbour(id=kept[place - 2]) if place and place > 1 else None,
        next=data.Neighbour(id=kept[place]) if place and place < len(kept) else None,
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
) -> tuple[data.Column, StoredTrial | None]:
    stored = telling or next(iter(offered), None)
    number = stored.trial.key.number if stored else None
    return data.Column(id=wanted.partition(".")[0], trial=number), stored


def _line(stored: StoredTrial) -> data.TrialLine:
    trial = stored.trial
    score = trial.score if trial.lost is None else None
    return data.TrialLine(number=trial.key.number, score=score, violation=bool(trial.violation))
