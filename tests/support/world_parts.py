"""What a World gives the operator's `observe`: a real store, and fake surroundings and scores."""

import copy
import shutil
import sqlite3
import tempfile
import weakref
from contextlib import closing
from functools import cache
from pathlib import Path

from goldgate.api.reasons import Problem, Reason
from goldgate.release.change import CommitJob, CommitResult, CommitState
from goldgate.release.following import SourceNews
from goldgate.store.store import Store
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.serving import Serving


@cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        Store.open(f"sqlite:///{folder}/empty.db").database.engine.dispose()
        return Path(folder, "empty.db").read_bytes()


def _remove(engine, folder):
    engine.dispose()
    shutil.rmtree(folder)


class QuickStore(Store):
    """SQLite, with each read kept until what it is about is written."""

    def __init__(self, backup=None):
        folder = tempfile.mkdtemp(prefix="goldgate-world-")
        Path(folder, "world.db").write_bytes(backup or _empty_database())
        super().__init__(f"sqlite:///{folder}/world.db", is_cache=True)
        weakref.finalize(self, _remove, self.database.engine, folder)
        self._of_runs, self._states, self._of_rows = {}, {}, {}

    def back_up(self):
        with tempfile.TemporaryDirectory() as folder:
            with closing(sqlite3.connect(self.database.volume.file)) as live:
                live.execute("VACUUM INTO ?", [f"{folder}/copy.db"])
            return Path(folder, "copy.db").read_bytes()

    def record(self, entry=None, *changed, state=None):
        super().record(entry, *changed, state=state)
        if changed:
            self._of_runs.clear()
        if state:
            self._states.clear()
        if entry:
            self._of_rows.clear()

    def admit(self, *namespace):
        self._of_runs, self._states, self._of_rows = {}, {}, {}
        return super().admit(*namespace)

    def carry(self, *namespace, **why):
        self._of_runs, self._states, self._of_rows = {}, {}, {}
        return super().carry(*namespace, **why)

    def _kept(self, answers, read, *arguments):
        key = (read.__name__, *arguments)
        if key not in answers:
            answers[key] = read(*arguments)
        return answers[key]

    def chain_head(self):
        return self._kept(self._of_rows, super().chain_head)

    def has_row(self, mark):
        return self._kept(self._of_rows, super().has_row, mark)

    def last_mark(self, namespace, rollout):
        return self._kept(self._of_rows, super().last_mark, namespace, rollout)

    def run(self, id):
        return self._kept(self._of_runs, super().run, id)

    def latest_run(self, namespace, rollout):
        return self._kept(self._of_runs, super().latest_run, namespace, rollout)

    def open_runs(self):
        return self._kept(self._of_runs, super().open_runs)

    def attempts(self, series):
        return self._kept(self._of_runs, super().attempts, series)

    def target_state(self, target):
        return self._kept(self._states, super().target_state, target)


class FakeNeighbours:
    def __init__(self, objects):
        self._objects = objects

    async def get(self, kind, name):
        return next((o for o in await self.list(kind) if o["metadata"]["name"] == name), None)

    async def list(self, kind, labels=""):
        wanted = dict(pair.split("=") for pair in labels.split(",") if pair)
        of_kind = (each for each in self._objects if each["kind"] == kind.name)
        return [o for o in of_kind if wanted.items() <= o["metadata"].get("labels", {}).items()]


class FakeRepository:
    """One value on one branch. test_repository.py has these rules on real repositories."""

    def __init__(self, value):
        self.value, self.is_protected, self.is_down = value, False, False
        self.commits, self.branches, self.job = [], {}, None
        """The changes that were committed, on whichever branch, and those not yet merged."""
        self._landed = set()

    def work(self):
        if self.job and self.job.is_running:
            self.job = CommitJob(self.job.request, result=self._carry_out(self.job.request))
            return True
        return False

    def _carry_out(self, request):
        if self.is_down:
            return Problem(Reason.GIT_UNAVAILABLE, "it is down")
        self.branches.pop(request.withdraws, None)
        if self.value == request.value:
            is_own = request.change in self._landed or request.change in self.branches
            return CommitResult(CommitState.LANDED, "c" * 40, is_own)
        if request.change in self.branches:
            return CommitResult(CommitState.PROPOSED, "c" * 40)
        if request.change in self._landed or not request.may_push:
            return CommitResult(CommitState.ABSENT)
        if self.value not in request.replaces:
            return Problem(Reason.GIT_VALUE_DIFFERS, "it has another value")
        self.commits.append(request)
        self.branches[request.change] = request.value
        if self.is_protected:
            return CommitResult(CommitState.PROPOSED, "c" * 40)
        self.merge()
        return CommitResult(CommitState.LANDED, "c" * 40)

    def merge(self):
        if self.branches:
            change, self.value = self.branches.popitem()
            self._landed.add(change)


class FakeSurroundings:
    def __init__(self, world):
        self._world = world

    def now(self):
        return self._world.now

    def watched_since(self):
        return self._world.watched_since

    def have_looked_at(self, requirement):
        pass

    async def off_loop(self, work):
        return work()

    def neighbours(self):
        return FakeNeighbours(self._world.neighbours)

    async def workload(self):
        return Deployment(copy.deepcopy(self._world.deployment))

    async def siblings(self, workload):
        return self._world.siblings

    async def serving(self, entries, workload, siblings):
        initial = {"ADAPTER": self._world.initial} if self._world.initial else {}
        return self._found("serving", Serving(workload, entries, {"initial": initial}))

    async def required(self, requirement):
        other = self._world.environments.get(requirement.namespace)
        return other and other.rollout

    def commit(self, *, is_wanted):
        return self._world.repository.job

    def sources(self, request):
        self._world.source_request = request
        return self._world.news if request else SourceNews()

    async def policy(self):
        return self._found("policy", self._world.policy)

    async def suite(self, policy):
        return self._found("suite", self._world.suite)

    def _found(self, name, value):
        if self._world.missing == name:
            raise Problem(Reason(self._world.why_missing), f"there is no {name}")
        if isinstance(value, Problem):
            raise value
        return value

    async def check_prerequisites(self, suite):
        if self._world.unmet:
            raise self._world.unmet

    async def job(self, run):
        return self._world.jobs.get(run.id)

    def progress(self, run):
        return None

    def verification(self, check):
        if check is None or self._world.check not in (None, check):
            self._world.verification = None
        return self._world.verification

    async def lost_head(self):
        world = self._world
        if world.anchor and not world.store.has_row(world.anchor):
            return world.anchor
        head = world.store.chain_head()
        world.anchor = head.mark if head.sequence else None
        return None

    async def is_guarded(self):
        return self._world.authenticated


class FakeScores:
    def __init__(self, world):
        self._world = world

    def with_calibration(self, run):
        return run

    def tally(self, run):
        return self._world.tallies.get(run.id)

    def live(self, run):
        return {}

    def reference(self, run_id):
        return {"a": [1.0, 1.0], "b": [1.0, 1.0]}

    def still_violates(self, violations, suite):
        return self._world.still_violates


def without_waiting(coroutine):
    """Nothing in a World blocks, so it needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("it waited for something")
