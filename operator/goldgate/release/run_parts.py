"""The parts of a run: its kind, whose it is, what is asked, the models, and how far it has come."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from goldgate.api.models import ModelIdentity, ModelRef, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import Replay
from goldgate.gate.calibration import Calibration
from goldgate.gate.checks import Checks
from goldgate.gate.decision import Decision
from goldgate.gate.evidence import StoredFacts
from goldgate_scorers.model import Model
from goldgate_scorers.scorer import GRADING_VERSION

Scores = dict[str, list[float]]
"""Each case's trials, in order."""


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
        """Everything is waived but one round for the security veto."""
        return self in (RunKind.REVERT, RunKind.OVERRIDE)

    @property
    def is_whole_gate(self) -> bool:
        """It needs a baseline, and judges that have earned their vote."""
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


@dataclass(frozen=True, kw_only=True)
class Owner:
    """Empty for a run of `goldgate check`."""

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
    extensions: int = 0
    """How often a person has asked for more trials."""
    redraws: int = 0
    """How often the attempts before this one had to give up their trials."""
    earlier_rejection: Note | None = None
    """Holds a Pass for a person."""
    lenders: list[str] = field(default_factory=list)
    """The namespaces whose identical trials it may read: the policy names them, and they agree."""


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
        """As the run's audit row records them."""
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
