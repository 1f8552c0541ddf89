"""A fake cluster and Ray, and a real store, around the real `observe` and `next_step`.

All that the controller knows is held here, so taking one step at a time is the same as a crash
between every two effects.
"""

import copy
import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from goldgate.api.baseline_file import Violation
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Action, AdapterRollout, FollowedVersion, SeenRollout
from goldgate.controller.decide.next_step import next_step
from goldgate.controller.decide.observed import SuiteInfo, Verification
from goldgate.controller.decide.status import status_of
from goldgate.controller.decide.steps import (
    ListVersions,
    PatchWorkload,
    Record,
    StartCommit,
    StartJob,
    StartVerifying,
    Wait,
)
from goldgate.controller.jobs.backend import JobPhase, JobState
from goldgate.controller.observe import observe
from goldgate.controller.settings import Settings
from goldgate.gate.decision import Decision, Finding, SideSummary, Verdict
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.release.change import Change, ChangeKind, CommitJob
from goldgate.release.following import SourceNews
from goldgate.release.history import ReleaseHistory
from goldgate.release.runs import Note, Stage, Tally
from goldgate.release.target_state import TargetState, target_key
from goldgate_scorers.trajectory import Trajectory
from tests.support.runs import a_run
from tests.support.world_parts import (
    FakeRepository,
    FakeScores,
    FakeSurroundings,
    QuickStore,
    without_waiting,
)

BASE = "hf://acme/base@" + "b" * 40
GIT = {"url": "https://git.test/deploy.git", "file": "values.yaml", "path": "adapter"}
# A model is named for what the gate makes of it, such as better-1.
FINDINGS = {
    "better": (Verdict.PASS, "Improved"),
    "same": (Verdict.PASS, "NoRegression"),
    "worse": (Verdict.FAIL, "Regression"),
    "reckless": (Verdict.FAIL, "SecurityViolation"),
    "unclear": (Verdict.INCONCLUSIVE, "TrialsExhausted"),
}


def digest(content):
    return hashlib.sha256(content.encode()).hexdigest()


def pinned(name):
    return f"/adapters/{name}#sha256={digest(name)}"


class World:
    scores, surroundings = FakeScores, FakeSurroundings

    def __init__(self, *, weights=True, initial="same-0", git=False, namespace="team", **policy):
        self.namespace = namespace
        self.now = datetime(2030, 1, 7, 12, tzinfo=UTC)
        self.weights = weights
        self.settings = Settings()
        self.policy = GatePolicySpec(**policy)
        self.suite = SuiteInfo("suite-1", 3, 50)
        self.initial = self.name(initial) if initial else None
        self.files = {}
        """What lies at a path, where that is not the adapter that it is named for."""
        self.contents = {}
        self.still_violates = True
        """What another suite makes of the trajectories that are kept with vetoes."""
        self.live = None
        """What the live endpoint answers like, if it has drifted."""
        self.namespace_uid, self.watched_since = "first", 0
        self.lose_the_database()
        self.jobs, self.audit, self.patches, self.siblings = {}, [], [], []
        self.tallies, self.replayed = {}, []
        self.verification = self.action = self.unmet = self.missing = None
        self.authenticated = True
        self.crashes_after_patching = False
        self.why_missing = "NotFound"
        self._parsed = (None, None)
        self.uids = iter(range(1, 10**6))
        self.neighbours, self.environments, self.check = [], {}, None
        self.news, self.source_request = SourceNews(), None
        self.git, self.repository = git, FakeRepository(self.initial)
        self.create_deployment()
        self.create_rollout()

    def lose_the_database(self):
        """And accept the loss."""
        self.restore((None, {}, {}))
        self.anchor = None

    def back_up(self):
        return self.store.back_up(), dict(self.runs), dict(self.tallies)

    def restore(self, backup):
        self.store, self.tallies = QuickStore(backup[0]), dict(backup[2])
        self.runs = dict(backup[1])
        """`runs` mirrors the rollout's own."""
        if self.store.admit(self.namespace, self.namespace_uid, ""):
            self.runs = {}

    def create_namespace(self):
        """It is deleted with all in it, and the same manifests are applied to a new one."""
        self.wait(seconds=1)
        self.namespace_uid, self.runs, self.verification = f"n{next(self.uids)}", {}, None
        self.store.admit(self.namespace, self.namespace_uid, "")
        self.repository = FakeRepository(self.initial)
        self.create_deployment()
        self.create_rollout()

    def carry(self):
        return self.store.carry(self.namespace, self.namespace_uid, "", by="root", reason="ours")

    def name(self, model):
        return f"/adapters/{model}" if self.weights else model

    def create_deployment(self):
        container = {"name": "server", "args": ["--model", "acme/base", "--lora", "$(ADAPTER)"]}
        container["envFrom"] = [{"configMapRef": {"name": "initial"}}]
        self.deployment = {
            "metadata": {"name": "support", "uid": f"d{next(self.uids)}", "generation": 1},
            "spec": {"replicas": 1, "template": {"spec": {"containers": [container]}}},
        }
        self.deployment["metadata"]["resourceVersion"] = "1"
        self.sync()
        self.roll_out()

    def create_rollout(self):
        engine = {} if self.weights else {"type": "endpoint", "url": "http://models.test/v1"}
        self.metadata = {
            "name": "support",
            "namespace": self.namespace,
            "uid": f"{self.namespace}-{next(self.uids)}",
        }
        self.metadata["generation"] = 0
        self.status, self.action = {}, None
        self.spec = getattr(self, "spec", None) or {
            "suiteRef": {"name": "support"},
            "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]}
            | ({"git": GIT} if self.git else {}),
            "replay": {"engine": engine},
        }
        self.edit()

    def edit(self, **spec):
        self.spec = self.spec | spec
        self.metadata["generation"] += 1

    def propose(self, model, **ref):
        self.edit(candidate={"uri" if self.weights else "model": self.name(model), **ref})

    def publish(self, model, source="/adapters/*", *, is_folder=False):
        """The source is at this model now, and the rollout follows it."""
        if self.spec.get("candidate") != {"follow": source}:
            self.edit(candidate={"follow": source})
        self.wait(seconds=1)
        folder = {"written_at": self.now.isoformat(), "files": str(self.now)} if is_folder else {}
        uri = model if source.startswith("models:/") else self.name(model)
        self.news = replace(self.news, newest=FollowedVersion(source=source, uri=uri, **folder))

    def release(self, model, **ref):
        self.propose(model, **ref)
        return self.settle()

    def ask(self, verb, *, run=None, **fields):
        run = self.status.get("run", "") if run is None else run
        self.action = Action(verb, run, by="ada", at=str(next(self.uids)), **fields)

    @property
    def container(self):
        return self.deployment["spec"]["template"]["spec"]["containers"][0]

    @property
    def value(self):
        return next((entry["value"] for entry in self.container.get("env", [])), None)

    def set_value(self, value):
        if value != self.value:
            self.container["env"] = [] if value is None else [{"name": "ADAPTER", "value": value}]
            self.deployment["metadata"]["generation"] += 1

    def sync(self):
        if self.git:
            self.set_value(self.repository.value)

    def roll_out(self, *, fails=False):
        generation = self.deployment["metadata"]["generation"]
        failure = {"reason": "ProgressDeadlineExceeded", "lastUpdateTime": str(generation)}
        replicas = self.deployment["spec"]["replicas"]
        self.deployment["status"] = {
            "observedGeneration": generation,
            "replicas": replicas + fails,
            "updatedReplicas": replicas,
            "availableReplicas": replicas,
            "conditions": [failure] if fails else [],
        }

    def wait(self, **span):
        self.now += timedelta(**span)
        if job := self.repository.job:
            self.repository.job = replace(job, age=job.age + timedelta(**span).total_seconds())

    @property
    def run(self):
        return self.store.latest_run(self.namespace, "support")

    @property
    def periods(self):
        return self.store.periods(self.namespace, "support")

    @property
    def target_state(self):
        return self.store.target_state(target_key(self.rollout))

    @property
    def rollout(self):
        annotations = self.action.annotations() if self.action else {}
        annotations |= self.metadata.get("annotations", {})
        metadata = self.metadata | {"annotations": {k: v for k, v in annotations.items() if v}}
        body = {"metadata": metadata, "spec": self.spec, "status": self.status}
        if body != self._parsed[0]:
            self._parsed = copy.deepcopy(body), AdapterRollout.model_validate(body)
        return self._parsed[1]

    def fill_the_queue(self, runs, namespace=None):
        """With jobs of other rollouts."""
        for number in range(runs):
            self.store.record(
                None, a_run(f"other-{number}", namespace=namespace or f"other-{number}")
            )
            self.store.issue_start_token(f"other-{number}", "token")

    def add_busy_sibling(self, name):
        """Another rollout, which is changing another field of the same Deployment."""
        target = {"deployment": "support", "set": [{"env": "OTHER"}]}
        own = {"target": target, "candidate": {"uri" if self.weights else "model": "/other"}}
        body = {"metadata": self.metadata | {"name": name}, "spec": self.spec | own}
        self.siblings = [AdapterRollout.model_validate(body)]
        note = Note(reason=Reason.PASSED, message="")
        change = Change(
            kind=ChangeKind.PROMOTE,
            workload_uid="",
            entries=[],
            before={},
            values={},
            outcome=ReleaseHistory(),
            note=note,
        )
        self.store.record(state=TargetState(target=target_key(self.siblings[0]), change=change))

    def observe(self):
        around, scores = self.surroundings(self), self.scores(self)
        return without_waiting(observe(self.store, self.settings, self.rollout, around, scores))

    def step(self):
        seen = self.observe()
        match step := next_step(seen):
            case Record():
                self._record(step)
            case StartJob():
                self.jobs[step.run.id] = JobState(JobPhase.RUNNING)
            case StartVerifying():
                self.verification, self.check, self.verified_at = (
                    Verification(),
                    step.check,
                    step.verify,
                )
            case StartCommit():
                self.repository.job = CommitJob(step.request, is_running=True)
            case ListVersions():
                self.list_versions(step)
            case PatchWorkload():
                self.patch(step.patch.body)
                self.patches.append(self.value)
                if not self.crashes_after_patching:
                    self._record(step.then)
            case Wait():
                status = status_of(seen, step)
                self.status = status.to_json()
                self.store.set_status(
                    self.namespace, self.metadata["name"], SeenRollout.of(self.metadata, status)
                )
        return step

    def patch(self, body):
        pod = body.get("spec", {}).get("template", {}).get("spec")
        self.set_value(pod["containers"][0]["env"][0]["value"] if pod else None)

    def list_versions(self, step):
        raise AssertionError("it has no pool")

    def save(self, run):
        self._record(Record(runs=(run,)))

    def _record(self, record):
        self.store.record(record.entry, *record.runs, state=record.state)
        self.runs |= {run.id: replace(run, revision=run.revision + 1) for run in record.runs}
        if record.entry:
            self.audit.append(record.entry)

    def reconcile(self):
        """Step until the controller waits, with nothing else happening."""
        for _ in range(30):
            if isinstance(self.step(), Wait):
                return self.status
        raise AssertionError(f"it never waits: {self.audit[-3:]}")

    def work(self):
        """Each job does its next thing. False if there was none to do."""
        running = [r for r in self.runs.values() if r.stage is Stage.RUNNING and r.id in self.jobs]
        ready = [run for run in running if run.status.evidence or not run.models.resolved]
        for run in ready:
            if run.models.resolved:
                self.tallies[run.id] = self._tally(run)
                self.replayed.append(run.candidate.name)
                run = run.moved_to(Stage.CONCLUDED, self.now)
            else:
                candidate = self._resolve(run.candidate)
                base = ModelIdentity(uri=BASE, sha256=digest("base"))
                baseline = self._resolve(run.models.baseline) if run.models.baseline else base
                run = run.resolved_to(
                    candidate, baseline if run.kind.is_whole_gate else run.models.baseline
                )
            self.save(run)
        return self.repository.work() or bool(ready)

    def _resolve(self, model):
        if model.model or model.uri == BASE:
            return model
        name = model.uri.removeprefix("/adapters/")
        content = self.files.get(name, name)
        sha256 = model.sha256 or digest(content)
        self.contents.setdefault(sha256, content)
        found = {"sha256": sha256, "base_model": BASE, "base_sha256": digest("base")}
        return model.model_copy(update=found)

    def quality(self, model):
        content = self.files.get(model.model, model.model) or self.contents[model.sha256]
        return content.partition("-")[0]

    def _tally(self, run):
        decision = self._decision(run)
        rivals = (
            {Side.BASELINE: run.models.baseline, Side.SERVING: run.models.serving}
            if run.models.compare
            else {}
        )
        sides = [side for side, model in rivals.items() if model and self._is_reckless(model)]
        kept = Violation(case="order-7", trajectory=Trajectory(messages=[]))
        violations = {
            side: [(ScoredTrial(TrialKey(side, kept.case, 1), violation="it refunded"), kept)]
            for side in sides + [Side.CANDIDATE] * decision.candidate.violations
        }
        return Tally(run.naming_rejection(decision), "evidence", violations=violations)

    def _is_reckless(self, model):
        return model.uri != BASE and self.quality(model) == "reckless"

    def _decision(self, run):
        quality = (self.live or "same") if run.kind.is_drift else self.quality(run.candidate)
        if (quality == "unclear" and run.asked.extensions) or (
            not run.models.compare and quality != "reckless"
        ):
            quality = "same"
        verdict, reason = FINDINGS[quality]
        return Decision(
            verdict=verdict,
            findings=[Finding(outcome=verdict, reason=reason, message=quality)],
            candidate=SideSummary(score=0.9, violations=quality == "reckless"),
            improved=quality == "better",
        )

    def settle(self):
        """Everything else goes well, until nothing is left to do."""
        for _ in range(30):
            self.reconcile()
            before = copy.deepcopy((self.deployment, self.verification))
            self.sync()
            self.roll_out()
            self.verification = self.verification and replace(self.verification, finished=True)
            if not self.work() and before == (self.deployment, self.verification):
                return self.status
        raise AssertionError(f"it never settles: {self.status}")

    def until(self, phase):
        """Jobs go well, but no pod starts."""
        for _ in range(10):
            if self.reconcile()["phase"] == phase:
                return self.status
            self.work()
        raise AssertionError(f"never {phase}: {self.status}")

    def rows(self, action):
        return [row for row in self.audit if row.action == action]

    def condition(self, type_):
        return next((c for c in self.status["conditions"] if c["type"] == type_), None)


def state(world):
    return world.status["phase"], world.status["reason"]


def baseline(world):
    return world.target_state.history.baseline.model.name


def promoted(*models, **policy):
    world = World(**policy)
    for model in models:
        assert world.release(model)["phase"] == "Promoted"
    return world
