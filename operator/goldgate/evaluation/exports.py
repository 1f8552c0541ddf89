"""A run's trials for other commands to read. Nothing is withheld, or no leak could be graded."""

from collections.abc import Sequence
from typing import NamedTuple

from goldgate.api.models import Side
from goldgate.release.runs import Run
from goldgate.store.evidence import StoredTrial
from goldgate.store.store import Store


class Replayed(NamedTuple):
    """One model's trials in a run."""

    model: str
    run: Run
    trials: list[StoredTrial]


def replayed_in(store: Store, runs: Sequence[Run]) -> list[Replayed]:
    found = []
    for run in runs:
        trials = list(store.evidence.trials(run))
        sides = {
            side: (model.name, own)
            for side, model in {Side.CANDIDATE: run.models.requested, **run.models.rivals}.items()
            if model and (own := [each for each in trials if each.trial.key.side is side])
        }
        are_distinct = len({name for name, _ in sides.values()}) == len(sides)
        found += [
            Replayed(name if are_distinct else side.value, run, own)
            for side, (name, own) in sides.items()
        ]
    return found


def best_decoys(store: Store, run: Run) -> dict[str, float]:
    """Their scores, for the cases whose decoys the run graded."""
    best: dict[str, float] = {}
    for trial in (stored.trial for stored in store.evidence.trials(run, decoys=True)):
        if trial.key.side is Side.DECOY and trial.lost is None:
            best[trial.key.case] = max(trial.score, best.get(trial.key.case, 0.0))
    return best
