"""A run's view of the cache of judgements. Its job has no database, so they travel with trials."""

from collections.abc import Callable, Sequence

from goldgate.api.meta import digest_of
from goldgate.api.suite import LoadedSuite
from goldgate.replay.protocol import Assignment, Result
from goldgate.store.evidence import EvidenceStore
from goldgate_scorers.cases import Case
from goldgate_scorers.graders.judge import Judge, Ruling
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory

_GUESSES = 16


class RulingCache:
    def __init__(
        self, store: EvidenceStore, namespace: str, suite: LoadedSuite, case: Callable[[str], Case]
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)
        self._case = case

    def attach(self, assignment: Assignment) -> Assignment:
        """Those of its trajectory or, if it has none yet, the latest of its case."""
        case = self._case(assignment.key.case)
        judges = [each for each in self._scorer.graders(case).values() if isinstance(each, Judge)]
        if not judges:
            return assignment
        keys = None
        if assignment.trajectory is not None:
            trajectory = Trajectory.model_validate_json(assignment.trajectory)
            keys = [request.key for request in self._scorer.requests(case, trajectory)]
        known = self._store.judgements(self._subject(case.id), keys, limit=_GUESSES * len(judges))
        return assignment.model_copy(update={"judgements": known})

    def keep(self, results: Sequence[Result]) -> None:
        new: dict[tuple[str, str], Ruling] = {
            (self._subject(result.trial.key.case), key): ruling
            for result in results
            for key, ruling in result.judgements.items()
        }
        if new:
            self._store.add_judgements(new, self._namespace)

    def _subject(self, case: str) -> str:
        # A job could report anything, so what it reports serves its own namespace only.
        return digest_of([self._namespace, case])
