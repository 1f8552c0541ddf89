"""One run in progress: hands out the trials that the gate asks for, and stores what comes back."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from goldgate.api.meta import digest_of
from goldgate.api.models import Side
from goldgate.api.rollout import Progress
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.bill import Bill, bill_of
from goldgate.evaluation.caches import RulingCache, TrialCacheKeys
from goldgate.evaluation.copies import CopyRota
from goldgate.evaluation.labelling import set_aside
from goldgate.evaluation.pairs import Pairs
from goldgate.gate.decision import Decision
from goldgate.gate.evidence import Round, TrialKey
from goldgate.gate.gate import Gate
from goldgate.release.runs import Run, decoys_of
from goldgate.replay.protocol import Assignment, Result, WorkRequest, WorkResponse
from goldgate.store.evidence import EvidenceStore, StoredTrial
from goldgate_scorers.decoys import Decoy

_MOST_BYTES_HELD = 16 * 2**20
"""Of the stored trajectories that a job has been given and has yet to grade."""


class Session:
    """Holds nothing that is not stored, so a new one carries on where the last one stopped."""

    def __init__(
        self,
        store: EvidenceStore,
        run: Run,
        suite: LoadedSuite,
        *,
        reuse: bool = True,
        look_ahead: bool = False,
        stops_early: bool = True,
        last_round: int | None = None,
    ) -> None:
        """`look_ahead` begins a round that may not be needed, rather than let workers idle.

        Unless it `stops_early`, the trials that are planned run even after a verdict.
        """
        self._stops_early, self._last_round = stops_early, last_round
        self._store = store
        self._run = run
        self._suite = suite
        self._look_ahead = look_ahead
        caches = reuse and store.judges(run.asked.suite)
        self._keys = TrialCacheKeys(run, suite, reuse=reuse)
        self._positions = store.positions(run.asked.suite)
        # A stored suite's cases are read one by one, and a large one's must not pile up.
        self._case = lru_cache(maxsize=8)(lambda id: suite.cases[self._positions[id]])
        namespace = run.owner.scope
        self._rulings = RulingCache(store, namespace, suite, self._case) if caches else None
        self._handed_bytes: dict[TrialKey, int] = {}
        self._decoys = decoys_of(suite)
        store.fill_in_traits(run.asked.suite, suite)
        question = run.gate_question(store.cases(run.asked.suite))
        self._gate = Gate(question)
        kept = {self._keys.violation_key(c.id): c.id for c in question.cases if c.guards}
        self._violations = {
            TrialKey(Side.CANDIDATE, kept[key], 1): key for key in store.has_trajectories([*kept])
        }
        """One from an earlier run stands in for the case's first trial, and is graded again."""
        self._cached: OrderedDict[TrialKey, str] = OrderedDict()
        self._fresh: OrderedDict[TrialKey, str] = OrderedDict()
        self._borrowed: dict[TrialKey, str] = {}
        """Where another namespace, which has agreed to that, has the same trial."""
        self._trials = self._reused = 0
        self._expected: int | None = None
        self._pairs = Pairs(question)
        self.copies = CopyRota(question) if run.asked.replay.engine.is_preview else None

        rounds = store.rounds(run)
        # The path stands for the requests and the rounds so far.
        self._rounds, self._path = 0, self._keys.id
        if len(question.cases) < len(self._positions):
            self._path = digest_of([self._path, [case.id for case in question.cases]])
        self._cases = len(question.cases)
        missing = dict.fromkeys(key for each in rounds for key in self._add_round(each))
        for stored in store.evidence_of(run):
            del missing[stored.trial.key]
            self._count(stored)
        self._enqueue(missing)
        # Planned together, so that all their cached trials are graded before any model is called.
        while self._rounds < question.trials and self._plan_round():
            pass

    @property
    def progress(self) -> Progress:
        """Another thread may ask for it during an exchange."""
        so_far = {"rounds": self._rounds, "trials": self._trials, "reused": self._reused}
        return Progress(**so_far, expected=self._expected)

    def bill(self) -> Bill | None:
        """None before the first round is complete."""
        if not self._gate.progress().rounds:
            return None
        fresh = [each.trial for each in self._store.evidence_of(self._run) if not each.reused]
        return bill_of(self._gate.trials_ahead(), fresh)

    def decision(self) -> Decision | None:
        return self._gate.decision()

    def counts(self) -> dict[str, Any]:
        return self._gate.counts()

    def exchange(self, request: WorkRequest) -> WorkResponse:
        response = self._answer(request)
        self._expected = self._gate.trials_expected()
        return response

    def _answer(self, request: WorkRequest) -> WorkResponse:
        self._accept(request.results)
        if self._stops_early and self._gate.verdict() is not None:
            return self._finish()
        holding = set(request.holding)
        while self._needs_round(holding, request.room) and self._plan_round():
            pass
        if not (self._cached or self._fresh):
            return self._finish()
        # Cached trials may settle the verdict by themselves, at no cost in model calls.
        waiting: Iterable[TrialKey] = self._cached or self._fresh
        if (first := next(iter(self._fresh), None)) and first.is_timing:
            # Any other request would be load on one server and not on the other.
            waiting = [first]
        if self.copies and waiting is not self._cached:
            waiting = filter(self.copies.can_run, waiting)
        keys = list(islice((key for key in waiting if key not in holding), request.room))
        assignments = self._assign(keys, holding)
        if self.copies:
            self.copies.note(self._fresh)
            assignments = list(map(self.copies.addressed, assignments))
        return WorkResponse(assignments=assignments)

    def _finish(self) -> WorkResponse:
        set_aside(self._store, self._run, self._suite, self._case)
        return WorkResponse(done=True)

    def _needs_round(self, holding: set[TrialKey], room: int) -> bool:
        if self._cached:
            return False
        if not self._fresh:
            return True
        if self.copies and self.copies.is_idle(self._fresh):
            # A server is slow to start, so each turn lasts as many rounds as all before it.
            done = self._gate.progress().rounds
            return self._rounds - done <= done
        if len(self._fresh) >= len(holding) + room:
            return False
        if self._gate.rounds_needed:
            return True
        # Only as far ahead as fills the workers, or one slow trial would run up the bill.
        wanted = 2 * self._run.asked.replay.workers * self._run.asked.replay.engine.concurrency
        in_flight = self._rounds - self._gate.progress().rounds
        is_within_reach = (in_flight - 2) * self._cases < wanted
        return (
            self._look_ahead and self._trials > 0 and len(self._fresh) < wanted and is_within_reach
        )

    def _plan_round(self) -> bool:
        if self._last_round is not None and self._rounds >= self._last_round:
            return False
        planned = self._gate.plan_round()
        if planned is None:
            return False
        # Any sample is as fair as another, so that of an earlier run will do. It must have come
        # by the same path, or its chances could rest on the very trials that it now picks.
        is_any_sample = planned.sides is None and planned.number > self._run.asked.trials
        draws = self._path if is_any_sample else self._path_after(planned)
        self._enqueue(self._add_round(self._store.save_round(self._run, draws, planned)))
        return True

    def _add_round(self, round_: Round) -> list[TrialKey]:
        self._rounds += 1
        self._path = self._path_after(round_)
        keys = self._gate.add_round(round_)
        if round_.number > self._run.asked.trials and round_.sides == [Side.CANDIDATE]:
            self._keys.set_unpaired(keys)
        return keys

    def _path_after(self, round_: Round) -> str:
        return digest_of([self._path, round_.probabilities, round_.chosen, round_.sides])

    def _enqueue(self, keys: Iterable[TrialKey]) -> None:
        cache_keys = {}
        for key in keys:
            if key.is_timing:
                self._fresh[key] = ""
            elif key.is_pair:
                self._pairs.expect(key)
            elif key.side is Side.DECOY:
                # Like a cached trial, it needs only grading.
                self._cached[key] = ""
            else:
                cache_keys[key] = self._violations.get(key) or self._keys.cache_key(key)
        cached = self._store.has_trajectories(list(cache_keys.values()))
        lent = {
            borrowed: key
            for key, own in cache_keys.items()
            if own not in cached and self._run.asked.lenders
            for borrowed in self._keys.borrowed_keys(key)
        }
        found = sorted(self._store.has_trajectories(list(lent)))
        self._borrowed |= {lent[borrowed]: borrowed for borrowed in found}
        for key, cache_key in cache_keys.items():
            is_stored = cache_key in cached or key in self._borrowed
            (self._cached if is_stored else self._fresh)[key] = cache_key
        self._fresh |= dict.fromkeys(self._pairs.take_ready(), "")

    def _assign(self, keys: Sequence[TrialKey], holding: set[TrialKey]) -> list[Assignment]:
        handed = self._handed_bytes = {k: n for k, n in self._handed_bytes.items() if k in holding}
        assignments, room = [], _MOST_BYTES_HELD - sum(handed.values())
        for assignment in self._assignments(keys) if room > 0 else ():
            assignments.append(self._rulings.attach(assignment) if self._rulings else assignment)
            handed[assignment.key] = size = len(assignment.trajectory or "") + len(
                assignment.partner or ""
            )
            if (room := room - size) <= 0:
                break
        return assignments

    def _assignments(self, keys: Sequence[TrialKey]) -> Iterator[Assignment]:
        def place(key: TrialKey) -> str | None:
            return self._borrowed.get(key) or self._cached.get(key)

        policy = self._run.asked.policy
        for key, text in self._store.with_trajectories(keys, place):
            if key.is_pair:
                yield self._pairs.assignment(key, self._store)
            elif key.is_timing:
                yield Assignment(key=key, seed=0, limit=policy.max_latency_ratio)
            elif key.side is Side.DECOY:
                made = self._decoys.trajectory(self._case(key.case), Decoy(key.number))
                yield Assignment(key=key, seed=0, trajectory=made.model_dump_json())
            else:
                # One that has expired in the meantime is run afresh.
                seed, limit = self._keys.seed(key), policy.max_violation_rate
                yield Assignment(key=key, seed=seed, trajectory=text, limit=limit)

    def _accept(self, results: Sequence[Result]) -> None:
        batch: dict[TrialKey, StoredTrial] = {}
        texts: dict[str, str] = {}
        for result in results:
            key = result.trial.key
            cache_key = self._cached.get(key, self._fresh.get(key))
            if cache_key is None or key in batch:
                # Stored already: the job repeats a report whose answer it did not get.
                continue
            if result.partial:
                cache_key = digest_of([cache_key, self._run.id])
            reused = bool(self._cached.get(key)) and result.trajectory is None
            kept = cache_key if reused or result.trajectory else None
            texts |= self._to_keep(result, cache_key) if kept else {}
            position = self._positions[key.case]
            batch[key] = StoredTrial(result.trial, position, reused, result.grade, kept)
        if not batch:
            return
        if self._rulings:
            self._rulings.keep([each for each in results if each.trial.key in batch])
        self._store.add_trials(self._run, list(batch.values()), texts)
        for key, stored in batch.items():
            (self._cached if key in self._cached else self._fresh).pop(key)
            self._count(stored)
        self._fresh |= dict.fromkeys(self._pairs.take_ready(), "")

    def _to_keep(self, result: Result, cache_key: str) -> dict[str, str]:
        """The trial's trajectory, under each key that does not have it yet."""
        key, text = result.trial.key, result.trajectory
        # Of a borrowed one it keeps a copy, which the lender's budget cannot take away.
        places = [cache_key] if text is not None or key in self._borrowed else []
        is_whole_trial = key.is_trial and not result.partial
        if result.trial.violation and key.side is Side.CANDIDATE and is_whole_trial:
            places.append(self._keys.violation_key(key.case))
        if places and text is None:
            source = self._borrowed.get(key, cache_key)
            text = self._store.trajectories([source]).get(source)
        return {} if text is None else dict.fromkeys(places, text)

    def _count(self, stored: StoredTrial) -> None:
        self._gate.add(stored.trial)
        self._pairs.note(stored)
        self._trials += stored.trial.key.is_trial
        self._reused += stored.reused and stored.trial.key.is_trial
