"""Which trajectories people are asked to label, and how each judge stands against their labels."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from random import Random

from goldgate.api.meta import digest_of
from goldgate.api.models import Side
from goldgate.api.policy import CalibrationDemand
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.pairs import trials_of
from goldgate.gate.calibration import Calibration, agreement, labels_wanted
from goldgate.gate.evidence import TrialKey
from goldgate.release.runs import Run
from goldgate.report.labelling import withheld_by_turn
from goldgate.store.evidence import EvidenceStore, StoredTrial, trajectory_key
from goldgate.store.labels import Item, LabelStore, Sample, fresh_since
from goldgate_scorers.cases import Case
from goldgate_scorers.graders.base import Grader
from goldgate_scorers.graders.judge import Judge, NamedJudge
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory
from goldgate_scorers.trial import readable

_SAMPLE_SIZE = 20
# A steady model repeats itself, and looking for something new must end.
_LOOKS_PER_ITEM = 10
# A person cannot read more, and a spreadsheet's cell cannot hold it.
_LONGEST_TEXT = 30_000

_Shown = tuple[Grader, str, str]
"""With what a person is asked, and what they see."""


def set_aside(
    store: EvidenceStore, run: Run, suite: LoadedSuite, case: Callable[[str], Case]
) -> None:
    """Choose trajectories for people to label. The same trials give the same choice."""
    sampler = _Sampler(store, run, suite, case)
    demand = run.asked.policy.calibration
    by_grader: defaultdict[tuple[str, str], list[StoredTrial]] = defaultdict(list)
    for stored in store.trials(run):
        trial = stored.trial
        for name in trial.metrics.keys() - {"completion", "process"}:
            # Beside a violation, a judge that gave no verdict is recorded as a 0.
            if stored.trajectory_key and not (trial.violation and name in sampler.judges):
                own = sampler.own_settings(name, trial.key.case) if demand else ""
                by_grader[name, own].append(stored)
    chosen: list[Sample] = []
    for (name, _), trials in sorted(by_grader.items()):
        chosen += sampler.draw(name, trials, demand if name in sampler.judges else None)
    chosen += sampler.draw_pairs(demand) if sampler.judges else ()
    store.labels.set_aside(run.owner.scope, chosen, demand)


class _Sampler:
    def __init__(
        self, store: EvidenceStore, run: Run, suite: LoadedSuite, case: Callable[[str], Case]
    ) -> None:
        self._store = store
        self._run = run
        self._seed = digest_of([run.asked.suite, run.candidate.fingerprint])
        self._scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)
        self._case = case
        self._capabilities = {each.id: each.capability for each in store.cases(run.asked.suite)}
        self._withhold = store.withholder(run.asked.suite).protected
        self._places: dict[TrialKey, str | None] = {}
        self.own_settings = cache(self._own_settings)
        self.judges = {each.name for each in store.judges(run.asked.suite)}

    def _own_settings(self, name: str, case: str) -> str:
        """The digest of a case's own judge, which is calibrated apart from others of its name."""
        specs = self._case(case).graders if name in self.judges else ()
        return next((digest_of(s.config) for s in specs if (s.name or s.type) == name), "")

    def draw_pairs(self, demand: CalibrationDemand | None) -> list[Sample]:
        """A pair passes if its reply A won. Half of them have the candidate's as A."""
        stored = list(self._store.evidence_of(self._run))
        self._places = {each.trial.key: each.trajectory_key for each in stored}
        pairs: defaultdict[str, list[StoredTrial]] = defaultdict(list)
        for each in stored:
            key = each.trial.key
            if key.is_pair and key.side is not Side.DECOY and each.trial.lost is None:
                name, judge = self._scorer.pairwise(self._case(key.case)) or ("", None)
                won = each.trial.score == (1 if self._is_own_first(key) else 0)
                trial = replace(each.trial, metrics={name: float(won)})
                pairs[judge.identity if judge else ""].append(replace(each, trial=trial))
        named = ((next(iter(trials[0].trial.metrics)), trials) for trials in pairs.values())
        return [sample for name, trials in named for sample in self.draw(name, trials, demand)]

    def _is_own_first(self, pair: TrialKey) -> bool:
        return digest_of([self._seed, pair])[0] < "8"

    def draw(
        self, name: str, trials: Sequence[StoredTrial], demand: CalibrationDemand | None
    ) -> list[Sample]:
        """Failures and passes are drawn apart, as one kind is rare. Each item says how rare."""
        failed = [each for each in trials if each.trial.metrics[name] < 1]
        passed = [each for each in trials if each.trial.metrics[name] >= 1]
        share = len(passed) / len(trials)
        fails, passes = labels_wanted(demand, share) if demand else (0, 0)
        # Some to spare, as people skip what they cannot tell. One kind makes up for the other.
        least = max(_SAMPLE_SIZE, demand.min_labels * 5 // 4 if demand else 0)
        fails = max(fails, least // 2)
        failures = self._some(name, failed, max(fails, least), share)
        successes = self._some(name, passed, max(passes, least - len(failures[:fails])), share)
        return failures[: max(fails, least - len(successes))] + successes

    def _some(
        self, name: str, trials: Sequence[StoredTrial], size: int, share: float
    ) -> list[Sample]:
        found: dict[str, Sample] = {}
        order = self._spread(trials)[: size * _LOOKS_PER_ITEM]
        for stored, text in self._store.with_trajectories(order, trajectory_key):
            case, key = self._case(stored.trial.key.case), stored.trial.key
            shown = self._pair(case, key) if key.is_pair else self._trial(name, case, text)
            if shown and len(shown[2]) <= _LONGEST_TEXT:
                sample = self._sample(name, case, shown, stored.trial.metrics[name], share)
                found.setdefault(sample.item.id, sample)
            if len(found) == size:
                break
        return list(found.values())

    def _spread(self, trials: Sequence[StoredTrial]) -> list[StoredTrial]:
        """The trials in an order whose every start holds the capabilities in proportion."""
        shuffled = list(trials)
        Random(self._seed).shuffle(shuffled)
        groups: defaultdict[str | None, list[StoredTrial]] = defaultdict(list)
        for stored in sorted(shuffled, key=lambda each: each.trial.key.number):
            groups[self._capabilities[stored.trial.key.case]].append(stored)
        placed = [
            ((position + 0.5) / len(group), stored)
            for group in groups.values()
            for position, stored in enumerate(group)
        ]
        return [stored for _, stored in sorted(placed, key=itemgetter(0))]

    def _trial(self, name: str, case: Case, text: str | None) -> _Shown | None:
        grader = self._scorer.graders(case).get(name)
        if not (text and grader and (question := grader.question())):
            return None
        trial = self._scorer.trial(case, Trajectory.model_validate_json(text))
        return grader, question, readable(grader.shown(trial))

    def _pair(self, case: Case, pair: TrialKey) -> _Shown | None:
        keys = trials_of(pair) if self._is_own_first(pair) else trials_of(pair)[::-1]
        texts = [text for _, text in self._store.with_trajectories(keys, self._places.get) if text]
        trials = [self._scorer.trial(case, Trajectory.model_validate_json(t)) for t in texts]
        _, judge = self._scorer.pairwise(case) or ("", None)
        if not (judge and len(trials) == len(keys) and judge.requests(*trials)):
            return None
        return judge, *judge.for_a_person(*trials)

    def _sample(self, name: str, case: Case, shown: _Shown, score: float, share: float) -> Sample:
        grader, question, text = shown
        # It starts with a letter, or a spreadsheet could take it for a number.
        id = f"item-{digest_of([self._run.owner.scope, question, text])[:20]}"
        text = withheld_by_turn(text, self._withhold)
        item = Item(id=id, question=self._withhold(question), text=text)
        case_id = case.id.replace("\0", "")
        if isinstance(grader, Judge):
            return Sample(item, name, grader.identity, grader.model, case_id, score == 1, share)
        identity = digest_of([type(grader).__name__, grader.model_dump(mode="json", fallback=str)])
        return Sample(item, name, identity, None, case_id, score == 1, share)


# How each judge stands against the labels that people have given.


def calibrations(
    store: LabelStore,
    namespace: str,
    judges: Sequence[NamedJudge],
    demand: CalibrationDemand | None,
) -> list[Calibration]:
    if not judges:
        return []
    ever = store.labelled(namespace)
    fresh = store.labelled(namespace, since=fresh_since(demand, time.time()))
    waiting, shares = store.count_waiting(namespace), store.pass_shares(namespace)

    def calibration(named: NamedJudge) -> Calibration:
        identity = named.judge.identity
        pairs = [each.pair for each in fresh if each.identity == identity]
        found = agreement(pairs, shares.get(identity)) if pairs else None
        return Calibration(
            name=named.name,
            model=named.judge.model,
            identity=identity,
            labels=len(pairs),
            stale=sum(each.identity == identity for each in ever) - len(pairs),
            waiting=waiting.get(identity, 0),
            kappa=found.kappa if found else None,
            least_kappa=found.interval[0] if found and found.interval else None,
            failures_caught=found.failures_caught if found else None,
        )

    return list(map(calibration, judges))
