"""A stored run's trials, for other commands to read or grade again.

Nothing is withheld from a trajectory, or no leak could be graded.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from goldgate.api.models import Side
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.caches import RulingCache, request_digest
from goldgate.gate.decision import counted, named_cases
from goldgate.release.runs import Run
from goldgate.replay.protocol import Assignment
from goldgate.store.evidence import StoredTrial, trajectory_key
from goldgate.store.store import Store
from goldgate_scorers.graders.judge import Ruling
from goldgate_scorers.graders.registry import judges_in
from goldgate_scorers.traces.recording import Recording
from goldgate_scorers.trajectory import Trajectory
from goldgate_scorers.withholding import Withholder


class Replayed(NamedTuple):
    """One model's trials in a run."""

    model: str
    run: Run
    trials: list[StoredTrial]


def replayed_in(store: Store, runs: Sequence[Run]) -> list[Replayed]:
    found = []
    for run in runs:
        trials = list(_with_vetoes(store.evidence.evidence_of(run)))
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


def _with_vetoes(evidence: Iterable[StoredTrial]) -> Iterator[StoredTrial]:
    """The trials. A search that vetoed follows as its case's last, so that the veto travels."""
    last, vetoes = Counter[tuple[Side, str]](), []
    for stored in evidence:
        if stored.trial.key.is_trial:
            last[stored.trial.key[:2]] = stored.trial.key.number
            yield stored
        elif stored.trial.violation:
            vetoes.append(stored)
    for stored in vetoes:
        key = stored.trial.key._replace(number=last[stored.trial.key[:2]] + 1)
        yield replace(stored, trial=replace(stored.trial, key=key))


def secret_metrics(store: Store, run: Run) -> set[str]:
    """A field's metric is named after an expected answer, which may be what a case protects."""
    names = {name for case in store.evidence.cases(run.asked.suite) for name in case.components}
    withheld = Withholder.of(store.evidence.each_case(run.asked.suite) if names else ())
    return {name for name in names if withheld(name) != name}


def best_decoys(store: Store, run: Run) -> dict[str, float]:
    """The best decoy's score, for each case whose decoys the run graded."""
    best: dict[str, float] = {}
    for trial in (stored.trial for stored in store.evidence.evidence_of(run)):
        if trial.key.side is Side.DECOY and trial.lost is None and not trial.key.is_pair:
            best[trial.key.case] = max(trial.score, best.get(trial.key.case, 0.0))
    return best


# The trials of a stored run, to be graded under an edited suite with no call to their model.


@dataclass(frozen=True)
class Regradable:
    recording: Recording
    before: float | None = None
    """Its score in the stored run."""
    rulings: dict[str, Ruling] = field(default_factory=dict)
    """What judges have said of it, so that only one whose rubric changed is asked again."""


def regradable(
    store: Store, runs: Sequence[Run], suite: LoadedSuite
) -> tuple[list[Regradable], list[str]]:
    """The stored trials of the cases that still ask the same, and warnings."""
    digest, namespace = runs[0].asked.suite, runs[0].owner.scope
    now = {case.id: request_digest(case) for case in suite.cases}
    then = {case.id: request_digest(case) for case in store.evidence.each_case(digest)}
    unchanged = {id for id in now if then.get(id) == now[id]}
    has_judge = bool(judges_in(suite.graders, suite.cases))
    cases = {case.id: case for case in suite.cases}
    cache = RulingCache(store.evidence, namespace, suite, cases.__getitem__) if has_judge else None
    found, gone = [], 0
    for model, _, trials in replayed_in(store, runs):
        wanted = [each for each in trials if each.trial.key.case in unchanged]
        for stored, text in store.evidence.with_trajectories(wanted, trajectory_key):
            if text is None:
                gone += 1
                continue
            key = stored.trial.key
            before = stored.trial.score if stored.trial.lost is None else None
            recording = Recording(Trajectory.model_validate_json(text), key.case, key.number, model)
            asked = Assignment(key=key, seed=0, trajectory=text)
            rulings = cache.attach(asked).judgements if cache else {}
            found.append(Regradable(recording, before, rulings))
    warnings = []
    if changed := [id for id in now if id in then and id not in unchanged]:
        warnings.append(
            f"the input or tools of {named_cases(changed)} have changed, so the stored trials are"
            " left out: `goldgate run` draws new ones"
        )
    if store.evidence.suite(digest).agent != suite.agent:
        warnings.append("the suite's agent has changed, and these are the old one's trials")
    if gone:
        warnings.append(f"no trajectory is kept of {counted(gone, 'trial')}, lost or expired")
    return found, warnings
