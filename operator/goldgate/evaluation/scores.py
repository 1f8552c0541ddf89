"""The pinned baseline with its scores, in the form that is kept in Git."""

from collections import defaultdict

from goldgate.api.baseline_file import BaselineFile, PinnedScores
from goldgate.api.models import Side
from goldgate.evaluation.stored_scores import engine_digest, has_repeats
from goldgate.gate.evidence import ScoredTrial
from goldgate.gate.signal import stock_replies
from goldgate.gate.sums import mean_tokens
from goldgate.release.history import ReleaseHistory
from goldgate.release.runs import Run
from goldgate.store.store import Store


def scores_of(store: Store, run: Run, side: Side) -> dict[str, list[float]]:
    trials = _scored(store, run, side)
    return {case: [trial.score for trial in each] for case, each in trials.items()}


def _scored(store: Store, run: Run, side: Side) -> dict[str, list[ScoredTrial]]:
    trials = defaultdict(list)
    for stored in store.evidence.trials(run):
        if stored.trial.key.side is side and stored.trial.lost is None:
            trials[stored.trial.key.case].append(stored.trial)
    return dict(trials)


def baseline_scores(store: Store, run: Run) -> PinnedScores | None:
    """None unless the run has scored the baseline on every case, and on most of them repeatedly."""
    is_alone = run.models.is_baseline_alone
    cases = run.counted(store.evidence.cases(run.asked.suite))
    trials = _scored(store, run, Side.CANDIDATE if is_alone else Side.BASELINE)
    scores = {case: [trial.score for trial in each] for case, each in trials.items()}
    if len(scores) < len(cases) or not has_repeats(scores, run.asked.trials):
        return None
    replies = {at: reply for at, case in enumerate(cases) if (reply := trials[case.id][0].reply)}
    stock = set(stock_replies(cases, replies))
    components = {name for case in cases for name in case.components}
    rows = run.status.decision.metrics if run.status.decision else []
    levels = {row.name: row.candidate if is_alone else row.baseline for row in rows}
    return PinnedScores(
        suite=run.asked.suite,
        grading=run.asked.grading,
        engine=engine_digest(run.asked.replay.engine, run.models.runtime),
        components={name: level for name in sorted(components) if (level := levels.get(name))},
        hedged=[
            case.id
            for position, case in enumerate(cases)
            if position in stock or any(trial.hedged for trial in trials[case.id])
        ],
        tokens={case: found for case, each in trials.items() if (found := mean_tokens(each))},
        cases=scores,
    )


def export(store: Store, history: ReleaseHistory) -> BaselineFile | None:
    """None while no baseline is pinned."""
    pin = history.baseline
    if pin is None:
        return None
    run = store.run(pin.run) if pin.run else None
    return history.as_file(pin.model, baseline_scores(store, run) if run else None, None)
