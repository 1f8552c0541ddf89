"""The trials of a stored run, to be graded under an edited suite with no call to their model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.exports import replayed_in
from goldgate.evaluation.ruling_cache import RulingCache
from goldgate.evaluation.trial_cache import request_digest
from goldgate.gate.findings import counted, listed
from goldgate.release.runs import Run
from goldgate.replay.protocol import Assignment
from goldgate.store.evidence import trajectory_key
from goldgate.store.store import Store
from goldgate_scorers.graders.judge import Ruling, judges_in
from goldgate_scorers.traces.recording import Recording
from goldgate_scorers.trajectory import Trajectory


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
    """Those of the cases that still ask the same, and warnings. The runs share one suite."""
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
            key, before = (
                stored.trial.key,
                stored.trial.score if stored.trial.lost is None else None,
            )
            recording = Recording(Trajectory.model_validate_json(text), key.case, key.number, model)
            asked = Assignment(key=key, seed=0, trajectory=text)
            found.append(
                Regradable(recording, before, cache.attach(asked).judgements if cache else {})
            )
    warnings = []
    if changed := [id for id in now if id in then and id not in unchanged]:
        warnings.append(
            f"the input or tools of {counted(len(changed), 'case')} ({listed(changed)}) have"
            " changed, so the stored trials are left out: `goldgate run` draws new ones"
        )
    if store.evidence.agent(digest) != suite.agent:
        warnings.append("the suite's agent has changed, and these are the old one's trials")
    if gone:
        warnings.append(f"no trajectory is kept of {counted(gone, 'trial')}, lost or expired")
    return found, warnings
