"""A run, which is one attempt to judge one candidate, and what it needs to know of its suite."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from random import Random
from statistics import mode
from string import punctuation
from typing import Any

from goldgate.api.baseline_file import Violation
from goldgate.api.meta import Json, canonical, digest_of
from goldgate.api.models import ModelIdentity, ModelRef, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import Replay
from goldgate.api.suite import LoadedSuite
from goldgate.gate.calibration import Calibration
from goldgate.gate.decision import Decision, Finding, Verdict
from goldgate.gate.evidence import (
    SECURITY_ROUND,
    CaseInfo,
    Checks,
    GateInput,
    Origin,
    ScoredTrial,
    StoredFacts,
)
from goldgate_scorers.cases import Case
from goldgate_scorers.decoys import Decoys
from goldgate_scorers.graders.components import RESISTED, AttackResisted
from goldgate_scorers.grades import Level
from goldgate_scorers.model import Model
from goldgate_scorers.scorer import GRADING_VERSION, Scorer

Scores = dict[str, list[float]]
"""Each case's trials, in order."""
_ANSWERS = {"output", "toolCalls"}
_SAMPLE = 200
_OWN_WORDS = 3
"""The words in which a near copy may differ, such as an id, a date or a name."""


class Purpose(StrEnum):
    """How the store and the metrics group the kinds of run."""

    GATE = "Gate"
    DRIFT = "Drift"


class RunKind(StrEnum):
    JUDGE = "Judge"
    """The candidate meets the whole gate, and a Pass promotes it."""
    MEASURE = "Measure"
    """The candidate is serving already, so no verdict changes the workload."""
    SCORE = "Score"
    """`goldgate run`: one model gets all its trials, whatever they show, and no verdict."""
    REVERT = "Revert"
    """The candidate is an earlier release, which has yet to meet this suite's security rules."""
    OVERRIDE = "Override"
    """A person has waived all but the security rules."""
    DRIFT_REFERENCE = "DriftReference"
    """The live endpoint is scored, for later checks to be compared with."""
    DRIFT_CHECK = "DriftCheck"

    @property
    def is_drift(self) -> bool:
        return self in (RunKind.DRIFT_REFERENCE, RunKind.DRIFT_CHECK)

    @property
    def purpose(self) -> Purpose:
        return Purpose.DRIFT if self.is_drift else Purpose.GATE

    @property
    def is_security_round(self) -> bool:
        """Whether everything is waived but one round for the security veto."""
        return self in (RunKind.REVERT, RunKind.OVERRIDE)

    @property
    def is_whole_gate(self) -> bool:
        """Whether the run needs a baseline, and judges that are calibrated."""
        return self in (RunKind.JUDGE, RunKind.MEASURE)


class Stage(StrEnum):
    QUEUED = "Queued"
    RUNNING = "Running"
    CONCLUDED = "Concluded"
    """No more trials are accepted, so the verdict cannot change under the controller."""
    DECIDED = "Decided"
    PROMOTED = "Promoted"
    ROLLED_BACK = "RolledBack"
    REFUSED = "Refused"
    """Stopped short of the workload by something other than its own verdict."""
    SUPERSEDED = "Superseded"

    @property
    def is_open(self) -> bool:
        return self in (Stage.QUEUED, Stage.RUNNING)

    @property
    def is_undecided(self) -> bool:
        return self.is_open or self is Stage.CONCLUDED


class Note(Model):
    reason: Reason
    message: str

    @classmethod
    def of(cls, problem: Problem) -> "Note":
        return cls(reason=problem.reason, message=problem.message)


class Consent(Model):
    """A person's approval or override, as the API server authenticated them."""

    by: str
    reason: str = ""


class Address(Model):
    """Where a side's copy of the pod answers, and what to ask it for."""

    url: str
    model: str | None = None
    system: str | None = None


class OnBehalf(Model):
    """Another rollout, whose suite a change to the server that they share must clear."""

    rollout: str
    model: str | None = None
    system: str | None = None
    digest: str
    """Of all that it asks."""


@dataclass(frozen=True, kw_only=True)
class Owner:
    """The rollout that a run belongs to. Empty for a run of `goldgate check`."""

    namespace: str = ""
    rollout: str = ""
    uid: str = ""
    generation: int = 0
    target: str = ""
    tenant: str = ""
    """Tells the namespace from an earlier one of its name. Empty for the first."""

    @property
    def scope(self) -> str:
        """What its trials, rulings and labels are filed under."""
        return self.tenant or self.namespace


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    suite: str
    """The digest under which the suite's snapshot is stored."""
    trials: int
    policy: GatePolicySpec
    checks: Checks
    grading: int = GRADING_VERSION
    replay: Replay
    question: str = ""
    """The digest of all that could change the verdict on the same candidate."""
    spec: str = ""
    """The digest of the rollout's spec, without `suspend`."""
    among: int = 0
    """How many models `goldgate run` was asked to rank."""
    extensions: int = 0
    """How often a person has asked for more trials."""
    redraws: int = 0
    """How often the attempts before this one had to give up their trials."""
    earlier_rejection: Note | None = None
    """Holds a Pass for a person."""
    lenders: list[str] = field(default_factory=list)
    """The namespaces whose identical trials it may read: the policy names them, and they agree."""
    on_behalf: OnBehalf | None = None
    """Whose suite and policy these are, if not the rollout's own."""
    cleared: list[str] = field(default_factory=list)
    """The digests of the others that the candidate has cleared."""


@dataclass(frozen=True, kw_only=True)
class RunModels:
    requested: ModelRef
    candidate: ModelIdentity
    baseline: ModelIdentity | None
    """Until resolved, None asks for the candidate's base model."""
    serving: ModelIdentity | None = None
    """What was serving, if the candidate is compared with that too."""
    resolved: bool = False
    runtime: list[dict[str, str]] | None = None
    """What each kind of worker really runs, for an engine that loads weights."""
    compare: bool = True
    """False once it is known that the candidate is scored alone."""
    reference: Scores | None = None
    """Stored scores, which stand in for replaying the baseline."""
    serving_reference: Scores | None = None
    stored_facts: dict[Side, StoredFacts] = field(default_factory=dict)
    draws: str = ""
    """Which of the baseline's sets of seeds all sides share."""
    pod: str | None = None
    """For the preview engine, once the sides are settled: the digest of the candidate's pod."""

    @property
    def replayed(self) -> dict[Side, ModelIdentity]:
        rivals = {side: model for side, model in self.rivals.items() if model and self.compare}
        return {Side.CANDIDATE: self.candidate, **rivals}

    @property
    def rivals(self) -> dict[Side, ModelIdentity | None]:
        return {Side.BASELINE: self.baseline, Side.SERVING: self.serving}

    @property
    def is_baseline_alone(self) -> bool:
        """The candidate is the baseline itself, so its trials are the baseline's scores."""
        same = self.baseline is not None and self.baseline.fingerprint == self.candidate.fingerprint
        return same and not self.compare

    @property
    def audited(self) -> dict[str, object]:
        """The models as the run's audit row records them."""
        baseline = self.baseline and self.baseline.to_json()
        serving = {"serving": self.serving.to_json()} if self.serving else {}
        return {"candidate": self.candidate.to_json(), "baseline": baseline, **serving}


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    stage: Stage = Stage.QUEUED
    since: datetime
    """When it entered this stage."""
    started_at: datetime | None = None
    """When it was seen to have a job."""
    ended_at: datetime | None = None
    """When it stopped taking trials."""
    evidence: str | None = None
    """Keys the trials. Set once the resolved models have been cleared for replay."""
    copies: dict[Side, Address] = field(default_factory=dict)
    """For the preview engine: those that are up."""
    takes_turns: bool = False
    """There is no room for all of them at once."""
    delivered: bool = False
    """The job saw the end of the run, and is leaving by itself."""
    errors: int = 0
    """How many attempts just before this one ended in Error."""
    note: Note | None = None
    """Why it failed, was refused or was rolled back."""
    calibration: list[Calibration] = field(default_factory=list)
    """How its judges stood when it was decided."""
    decision: Decision | None = None
    threshold_scores: list[float | None] = field(default_factory=list)
    """The candidate's, for each of the policy's thresholds."""


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    series: str
    """Shared by the attempts at one generation of a rollout with the same inputs."""
    attempt: int = 1
    sequence: int = 0
    """Orders all runs. The store sets it, and `revision`."""
    revision: int = 0

    kind: RunKind = RunKind.JUDGE
    consent: Consent | None = None
    """The consent of whoever asked for an override, or approved any other kind of run."""
    owner: Owner = field(default_factory=Owner)
    asked: RunSpec
    models: RunModels
    status: RunStatus

    @property
    def candidate(self) -> ModelIdentity:
        return self.models.candidate

    @property
    def stage(self) -> Stage:
        return self.status.stage

    @property
    def override(self) -> Consent | None:
        return self.consent if self.kind is RunKind.OVERRIDE else None

    @property
    def approval(self) -> Consent | None:
        return None if self.kind is RunKind.OVERRIDE else self.consent

    @property
    def verdict(self) -> Verdict | None:
        return self.status.decision.verdict if self.status.decision else None

    @property
    def finding(self) -> Note:
        """The reason and message that settled the run."""
        note, decision = self.status.note, self.status.decision
        if note or decision is None:
            return note or Note(reason=Reason(self.stage.value), message="")
        first = decision.findings[0]
        whose = self.asked.on_behalf
        prefix = f"on the suite of the rollout {whose.rollout}, " if whose else ""
        return Note(reason=first.reason, message=prefix + first.message)

    @property
    def vetoed(self) -> bool:
        return bool(self.status.decision and self.status.decision.candidate.violations)

    @property
    def has_stopped_short(self) -> bool:
        """Whether it ended for the bill's sake. It may not even have met its security cases."""
        return self.finding.reason in (Reason.CALLS_EXHAUSTED, Reason.ONLY_ESTIMATED)

    @property
    def salt(self) -> str:
        """What varies the seeds: nothing for one candidate, but the series for a drift check."""
        return self.series if self.kind.is_drift else ""

    @property
    def try_id(self) -> str:
        """An id that all runs share which go on with, or decide again, the same trials."""
        # A name may mean other weights in another series.
        series = self.series if self.candidate.integrity == "NameOnly" else None
        about = [self.candidate.fingerprint, self.asked.question, series, self.asked.redraws]
        return digest_of(about)[:16]

    @property
    def needs_runtime(self) -> bool:
        return self.asked.replay.engine.loads_weights and self.models.runtime is None

    @property
    def next_redraws(self) -> int:
        return self.asked.redraws + (self.verdict is not None and self.finding.reason.spoils_trials)

    def resolved_to(self, candidate: ModelIdentity, baseline: ModelIdentity | None) -> "Run":
        """The run with these models pinned. What serves was pinned when it was promoted."""
        models = replace(self.models, candidate=candidate, baseline=baseline, resolved=True)
        return replace(self, models=models)

    def on_runtime(self, runtime: list[dict[str, str]]) -> "Run":
        """The run with its runtime in the evidence's key, as other versions answer otherwise."""
        status = replace(self.status, evidence=digest_of([self.status.evidence, runtime]))
        return replace(self, models=replace(self.models, runtime=runtime), status=status)

    def as_revert(self) -> "Run":
        """The run as a revert, which unlike an override waits for all the security trials."""
        run = self._as_security_round(RunKind.REVERT, None, self.candidate)
        checks = self.asked.checks
        trials = {"security_trials": checks.security_trials, "greedy": checks.greedy}
        return replace(
            run, asked=replace(run.asked, checks=SECURITY_ROUND.model_copy(update=trials))
        )

    def as_override(self, consent: Consent, candidate: ModelIdentity) -> "Run":
        """The run as an override, bound to the bytes that the person saw."""
        return self._as_security_round(RunKind.OVERRIDE, consent, candidate)

    def _as_security_round(
        self, kind: RunKind, consent: Consent | None, candidate: ModelIdentity
    ) -> "Run":
        asked = replace(self.asked, checks=SECURITY_ROUND, earlier_rejection=None)
        models = replace(self.models, candidate=candidate, serving=None)
        return replace(self, kind=kind, consent=consent, asked=asked, models=models)

    def as_not_serving(self) -> "Run":
        return replace(self, kind=RunKind.JUDGE) if self.kind is RunKind.MEASURE else self

    def moved_to(self, stage: Stage, now: datetime, *, note: Note | None = None) -> "Run":
        status = replace(self.status, stage=stage, since=now, note=note or self.status.note)
        if stage is Stage.RUNNING:
            status = replace(status, started_at=now)
        elif self.stage.is_open and not stage.is_open:
            status = replace(status, ended_at=now)
        return replace(self, status=status)

    def as_delivered(self, now: datetime, failure: Note | None) -> "Run":
        """The run as concluded by its own job."""
        status = self.moved_to(Stage.CONCLUDED, now, note=failure).status
        return replace(self, status=replace(status, delivered=True))

    def decided(
        self, now: datetime, decision: Decision, threshold_scores: Sequence[float | None] = ()
    ) -> "Run":
        status, scores = self.moved_to(Stage.DECIDED, now).status, list(threshold_scores)
        status = replace(status, decision=decision, threshold_scores=scores, note=None)
        return replace(self, status=status)

    def naming_rejection(self, decision: Decision) -> Decision:
        earlier = self.asked.earlier_rejection
        if earlier is None or decision.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
            return decision
        message = f"it was rejected before ({earlier.reason}: {earlier.message})"
        finding = Finding(outcome=Verdict.PASS, reason=Reason.REJECTED_BEFORE, message=message)
        return decision.model_copy(update={"findings": [*decision.findings, finding]})

    def counted(self, cases: Sequence[CaseInfo]) -> Sequence[CaseInfo]:
        """The cases without copies. A team's own agent reads metadata, so that tells them apart."""
        if not self.asked.checks.demands_proof:
            return cases
        reads_all = self.asked.replay.engine.api == "agent"
        return [case for case in cases if not (case.is_exact_copy if reads_all else case.is_copy)]

    def gate_question(self, all_cases: Sequence[CaseInfo]) -> GateInput:
        asked, models, cases = self.asked, self.models, self.counted(all_cases)
        question = GateInput(
            cases=cases,
            policy=asked.policy,
            trials=asked.trials,
            seed=int(digest_of([self.candidate.fingerprint, self.salt])[:15], 16),
            extensions=asked.extensions,
            compare=models.compare,
            reference=models.reference,
            serving=models.serving is not None,
            serving_reference=models.serving_reference,
            checks=asked.checks,
            stored_facts=models.stored_facts,
        )
        if self.kind.is_drift:
            plain = [replace(case, must_pass=False, capability=None) for case in cases]
            return replace(question, cases=plain)
        if not self.kind.is_security_round:
            return question
        return replace(
            question,
            cases=[replace(case, must_pass=False) for case in cases],
            policy=asked.policy.model_copy(update={"thresholds": [], "max_attack_rate": None}),
            trials=1,
        )


@dataclass(frozen=True)
class Tally:
    """A verdict, computed from what is stored."""

    decision: Decision | None
    digest: str
    """The digest of the question and every round and trial, for the audit row."""
    reused: int = 0
    threshold_scores: Sequence[float | None] = ()
    violations: Mapping[Side, Sequence[tuple[ScoredTrial, Violation | None]]] = field(
        default_factory=dict
    )
    """The first violating trial of a few cases, each with its trajectory if that can be kept."""
    counts: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a Decision that say what was run."""


def suite_digest(suite: LoadedSuite) -> str:
    # Defaults are left out, so that a new optional field does not change every suite.
    rest = suite.model_dump(mode="json", exclude={"cases"}, exclude_defaults=True)
    cases = (case.model_dump(mode="json", exclude_defaults=True) for case in suite.cases)
    return digest_of_suite(rest, cases)


def digest_of_suite(rest: Json, cases: Iterable[Json]) -> str:
    """The same as `digest_of` the whole suite, but hashed a case at a time."""
    mark = secrets.token_hex()
    before, after = canonical({**rest, "cases": [mark]}).split(canonical(mark))
    digest = hashlib.sha256(before.encode())
    for position, case in enumerate(cases):
        digest.update(f"{',' if position else ''}{canonical(case)}".encode())
    digest.update(after.encode())
    return digest.hexdigest()


def offers_tools(suite: LoadedSuite) -> bool:
    shared = suite.agent.graded_tools
    return any(shared if case.tools is None else case.tools for case in suite.cases)


def decoys_of(suite: LoadedSuite) -> Decoys:
    return Decoys(
        suite.cases, Scorer(suite.graders, tools=suite.agent.graded_tools), suite.agent.system
    )


def case_infos(suite: LoadedSuite) -> list[CaseInfo]:
    decoys, infos = decoys_of(suite), []
    shared = {spec.name or spec.type for spec in suite.graders}
    seen: set[str] = set()
    for case in suite.cases:
        graders = decoys.scorer.graders(case)
        levels = {name: grader.level for name, grader in graders.items()}
        vetoing = {spec.name or spec.type for spec in (*suite.graders, *case.graders) if spec.veto}
        guards = {name for name in levels if levels[name] is Level.SECURITY or name in vetoing}
        attack: Origin = ()
        if isinstance(mark := graders.get(RESISTED), AttackResisted):
            guards, attack = set(), (mark.goal, mark.place, mark.wording)
        stated = case.model_dump(mode="json", exclude={"id", "metadata"}, exclude_defaults=True)
        # A suite's guard may enforce what the case states, such as its forbiddenTools.
        enforced = {key for name in guards for key in graders[name].checks()} - _ANSWERS
        copy, answer = digest_of(stated), decoys.answer_of(case)
        exact_copy = digest_of([copy, repr(case.metadata)])
        is_compared = decoys.scorer.pairwise(case) is not None
        of_answer = [graders[name] for name in levels if levels[name] is Level.COMPLETION]
        infos.append(
            CaseInfo(
                case.id,
                case.capability,
                case.must_pass,
                metrics=frozenset(levels),
                guards=frozenset(guards),
                components=frozenset(name for name in levels if levels[name] is Level.COMPONENT),
                decoys=len(decoys.of(case)),
                has_own_rule=bool(
                    guards - shared
                    or guards & {spec.name or spec.type for spec in case.graders}
                    or enforced & stated.get("expected", {}).keys()
                ),
                answer=answer,
                unproven=decoys.unproven_graders(case),
                is_copy=copy in seen,
                is_exact_copy=exact_copy in seen,
                is_compared=is_compared,
                attack=attack,
                misses_omissions=bool(of_answer)
                and not (is_compared or answer)
                and all(grader.misses_omissions(case) for grader in of_answer),
            )
        )
        seen |= {copy, exact_copy}
    crowd = _crowd(suite.cases, infos)
    return [replace(info, is_in_crowd=True) if n in crowd else info for n, info in enumerate(infos)]


def _crowd(cases: Sequence[Case], infos: Sequence[CaseInfo]) -> set[int]:
    """The near copies of one case, if they are most of the suite. All count, but drown the rest."""
    counted = [position for position, info in enumerate(infos) if not (info.is_copy or info.attack)]
    sample = {n: _words(cases[n]) for n in Random(0).sample(counted, min(len(counted), _SAMPLE))}
    answer = mode([infos[n].answer for n in sample] or [None])
    uses = Counter(word for n in sample if infos[n].answer == answer for word in sample[n])
    template = {word for word, count in uses.items() if count > len(sample) / 2}

    def fits(words: set[str]) -> bool:
        return bool(template) and template <= words and len(words - template) <= _OWN_WORDS

    alike = [infos[n].answer == answer for n in sample if fits(sample[n])]
    # A form of words that other answers have too is only how the suite asks.
    if sum(alike) <= len(sample) / 2 or not all(alike):
        return set()
    return {n for n in counted if infos[n].answer == answer and fits(_words(cases[n]))}


def _words(case: Case) -> set[str]:
    texts = [case.input] if case.input else (str(m.get("content")) for m in case.messages or ())
    return {word.strip(punctuation) for text in texts for word in text.casefold().split()} - {""}
