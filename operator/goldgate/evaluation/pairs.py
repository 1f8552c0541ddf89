"""The pairs that a pairwise judge is asked about, each of which waits for its trials."""

from collections import defaultdict

from goldgate.api.models import Side
from goldgate.gate.evidence import GateInput, TrialKey
from goldgate.replay.protocol import Assignment
from goldgate.store.evidence import EvidenceStore, StoredTrial
from goldgate_scorers.graders.pairwise import Spoiling, spoilt
from goldgate_scorers.trajectory import Trajectory


def trials_of(pair: TrialKey) -> list[TrialKey]:
    """The candidate's and its partner. A decoy has only the one that is spoilt."""
    if pair.side is Side.DECOY:
        return [TrialKey(Side.BASELINE, pair.case, 1)]
    return [TrialKey(side, pair.case, -pair.number) for side in (Side.CANDIDATE, pair.side)]


class Pairs:
    def __init__(self, question: GateInput) -> None:
        self._compared = {question.cases[position].id for position in question.compared}
        self._places: dict[TrialKey, str | None] = {}
        """The key of each stored trial's trajectory, if it has a score and one is kept."""
        self._waiting: dict[TrialKey, list[TrialKey]] = defaultdict(list)
        """By a trial that they need."""
        self._ready: list[TrialKey] = []

    def expect(self, pair: TrialKey) -> None:
        missing = next((key for key in trials_of(pair) if key not in self._places), None)
        (self._waiting[missing] if missing else self._ready).append(pair)

    def note(self, stored: StoredTrial) -> None:
        key = stored.trial.key
        if key.is_trial and key.case in self._compared:
            self._places[key] = stored.trajectory_key if stored.trial.lost is None else None
            for pair in self._waiting.pop(key, ()):
                self.expect(pair)

    def take_ready(self) -> list[TrialKey]:
        ready, self._ready = self._ready, []
        return ready

    def assignment(self, pair: TrialKey, store: EvidenceStore) -> Assignment:
        texts = [text for _, text in store.with_trajectories(trials_of(pair), self._places.get)]
        if pair.side is Side.DECOY:
            real = Trajectory.model_validate_json(texts[0]) if texts[0] else None
            texts.append(spoilt(real, Spoiling(-pair.number)).model_dump_json() if real else None)
        # With no trajectory at all, it would be sent to an engine.
        return Assignment(key=pair, seed=0, trajectory=texts[0] or "", partner=texts[1])
