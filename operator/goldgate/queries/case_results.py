"""How each case of a run went, without reading the trials that got the full score."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from goldgate.api.models import Side
from goldgate.gate.evidence import ScoredTrial
from goldgate.release.runs import Run
from goldgate.report.cases import case_result, worst_first
from goldgate.report.data import CaseResult
from goldgate.store import browsing
from goldgate.store.store import Store

# At a kilobyte each, in the operator's memory.
_MOST_CASES_KEPT = 20_000


def case_results(store: Store, run: Run) -> Sequence[CaseResult]:
    """The worst first. Empty for a run that has no trial."""
    is_large = len(store.evidence.cases(run.asked.suite)) > _MOST_CASES_KEPT
    return (_gathered if is_large else _kept)(store, run)


def _gathered(store: Store, run: Run) -> Sequence[CaseResult]:
    before, after = (_trials(store, run, side) for side in (Side.BASELINE, Side.CANDIDATE))
    has_trials = any((*before, *after))
    return tuple(sorted(_results(store, run, before, after), key=worst_first)) if has_trials else ()


_kept = browsing.kept_once_closed(_gathered)
_Trials = tuple[dict[int, int], dict[str, list[ScoredTrial]]]


def _trials(store: Store, run: Run, side: Side) -> _Trials:
    short = defaultdict(list)
    for trial in browsing.short_trials(store, run, side):
        short[trial.key.case].append(trial)
    return browsing.full_scores(store, run, side), short


def _results(store: Store, run: Run, before: _Trials, after: _Trials) -> Iterator[CaseResult]:
    question = run.gate_question(store.evidence.cases(run.asked.suite))
    reprieved = set(run.status.decision.reprieved if run.status.decision else ())
    failed = set(run.status.decision.must_pass_failed if run.status.decision else ())
    reference = run.models.reference or {}
    positions = store.evidence.positions(run.asked.suite)
    for case in question.cases:
        position = positions[case.id]
        baseline = reference.get(case.id) or [
            *[1.0] * before[0].get(position, 0),
            *(trial.score for trial in before[1].get(case.id, ()) if trial.lost is None),
        ]
        yield case_result(
            case,
            after[1].get(case.id, ()),
            baseline,
            question.trials,
            full=after[0].get(position, 0),
            reprieved=case.id in reprieved,
            failed=case.id in failed,
        )
