"""Everything that a decision about one rollout may rest on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from goldgate.api.baseline_file import Violation
from goldgate.api.meta import Json, digest_of
from goldgate.api.models import ModelRef, Side, without_prompts
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import (
    Action,
    AdapterRollout,
    AdapterRolloutSpec,
    FollowedVersion,
    LastAction,
    Progress,
)
from goldgate.api.target import TargetEntry, Values
from goldgate.controller.jobs.backend import JobState
from goldgate.controller.settings import Profile, Settings
from goldgate.gate.calibration import Calibration
from goldgate.release.change import CommitJob
from goldgate.release.following import SourceNews
from goldgate.release.history import inputs_digest
from goldgate.release.holds import Environment, Queue
from goldgate.release.runs import Owner, Run, Scores, Stage, Tally
from goldgate.release.screening import Fingerprint, Screening, Vetoes
from goldgate.release.target_state import TargetState
from goldgate.targets.pool import PoolPod
from goldgate.targets.serving import Serving, describe
from goldgate.targets.workload import RolloutProgress

_NOT_ASKED = RolloutProgress("nothing is known of its pods")


@dataclass(frozen=True)
class SuiteInfo:
    digest: str
    trials: int
    cases: int = 0
    temperature: float | None = None
    offers_tools: bool = False


@dataclass(frozen=True)
class Sibling:
    """Another rollout whose model the same server holds."""

    rollout: AdapterRollout
    suite: SuiteInfo
    policy: GatePolicySpec


@dataclass(frozen=True)
class Copies:
    """What an open run of the preview engine needs to know."""

    own: Sequence[Json] = ()
    serving: Sequence[Json] = ()
    """The workload's own pods that are ready."""
    services: Sequence[Json] = ()
    network_policies: Sequence[Json] = ()
    demand: Sequence[Side] = ()
    """The sides with trials to run, longest waiting first."""


@dataclass(frozen=True)
class Verification:
    """A check of the live server."""

    finished: bool = False
    failure: Problem | None = None
    violation: Violation | None = None
    held_up: str | None = None
    """Why the platform or the suite's own servers keep it from going on."""
    unverified: str | None = None
    """Why it has finished with nothing shown."""
    blocks: bool = True
    """Whether the failure speaks against the candidate."""


@dataclass(frozen=True)
class References:
    """What the rollout names in the cluster, or why it cannot be used."""

    serving: Serving | Problem
    policy: GatePolicySpec | Problem
    suite: SuiteInfo | Problem
    unmet: Problem | None = None
    """What a new job would lack, such as a Secret."""
    gated: Sequence[TargetEntry] = ()
    """The fields of the server that other rollouts gate."""


@dataclass(frozen=True)
class Stored:
    """What the store says, besides the target's state and the latest runs."""

    tenant: str = ""
    """The key under which the namespace's history is filed."""
    no_room: Problem | None = None
    """The namespace has had its share of the database, or that is full."""
    last_row: str | None = None
    """The mark of the rollout's last audit row."""
    lost_row: str | None = None
    """The audit row that the rollout's status names, if the database lacks it."""
    lost_head: str | None = None
    """The audit row that the cluster's anchor names, if the database lacks it."""
    former_state: TargetState | None = None
    """The state of the field that the rollout gated before target.set was edited."""
    regraded: Mapping[Fingerprint, bool | None] = field(default_factory=dict)
    """Whether the trajectories kept with each veto still violate the suite."""
    attempts: int = 0
    """The runs so far for the present generation and inputs."""
    busy_sibling: str | None = None
    """Another rollout that is changing the same workload."""
    environments: Sequence[Environment] = ()
    """The environments that the policy requires."""
    drift_reference: Scores | None = None
    """The pinned scores, unless a check is under way."""


@dataclass(frozen=True)
class ObservedRun:
    """A run, and what is known of it at its present stage."""

    run: Run | None = None
    queue: Queue = field(default_factory=Queue)
    job: JobState | Problem | None = None
    progress: Progress | None = None
    tally: Tally | None = None
    """The verdict of a concluded run, computed from the store."""
    live_scores: Scores = field(default_factory=dict)
    """The scores of a concluded drift check."""
    calibration: list[Calibration] = field(default_factory=list)
    """How the judges stand now, while they hold the run back."""


@dataclass(frozen=True)
class PendingAction:
    """An action that has not been answered."""

    action: Action
    is_authenticated: bool


@dataclass(frozen=True)
class Observed:
    now: datetime
    settings: Settings
    rollout: AdapterRollout
    state: TargetState
    refs: References
    stored: Stored = Stored()
    gate: ObservedRun = ObservedRun()
    """The rollout's latest run."""
    drift: ObservedRun = ObservedRun()
    """The target's latest drift check."""
    verification: Verification | None = None
    request: PendingAction | None = None
    readiness: RolloutProgress = _NOT_ASKED
    """How far the workload has rolled out. It is read only while something depends on it."""
    pool_pods: Sequence[PoolPod] = ()
    """They are asked only while a change waits for them."""
    copies: Copies = Copies()
    siblings: Sequence[Sibling | Problem] = ()
    """They are read only once a run of the preview engine is decided."""
    commit: CommitJob | None = None
    sources: SourceNews = field(default_factory=SourceNews)
    watched_since: float = 0
    """Since when the operator has missed no change in the cluster."""

    def view_of(self, run: Run) -> ObservedRun:
        return self.drift if run.kind.is_drift else self.gate

    @property
    def spec(self) -> AdapterRolloutSpec:
        return self.rollout.spec

    @property
    def followed(self) -> FollowedVersion | None:
        version = self.state.followed
        return version if version and version.source == self.spec.candidate.follow else None

    @cached_property
    def candidate(self) -> ModelRef:
        """What the spec names, or the version that it has followed to."""
        return self.spec.candidate.at(self.followed.uri if self.followed else None)

    @property
    def owner(self) -> Owner:
        meta = self.rollout.metadata
        return Owner(
            namespace=meta.namespace,
            rollout=meta.name,
            uid=meta.uid,
            generation=meta.generation,
            target=self.state.target,
            tenant="" if self.stored.tenant == meta.namespace else self.stored.tenant,
        )

    @property
    def profile(self) -> Profile:
        return self.settings.profiles.get(self.spec.replay.profile) or Profile()

    @cached_property
    def inputs(self) -> str | None:
        """The digest of suite and policy, while both can be read."""
        if isinstance(self.refs.suite, Problem) or isinstance(self.refs.policy, Problem):
            return None
        return inputs_digest(self.refs.suite.digest, self.refs.policy)

    @cached_property
    def series(self) -> str | None:
        if self.inputs is None:
            return None
        meta = self.rollout.metadata
        version = [self.followed.to_json()] if self.followed else []
        about = [meta.uid, meta.generation, self.inputs, self.state.pins, *version]
        return f"run-{digest_of(about)[:16]}"

    @property
    def current_run(self) -> Run | None:
        """The latest run, unless spec, suite or policy has moved on."""
        run, meta = self.gate.run, self.rollout.metadata
        if run is None or run.stage is Stage.SUPERSEDED:
            return None
        same_spec = (run.owner.uid, run.owner.generation) == (meta.uid, meta.generation)
        is_same_version = not self.followed or run.models.requested == self.candidate
        return run if same_spec and is_same_version and self.series in (None, run.series) else None

    @property
    def changing_run(self) -> Run | None:
        """The run whose change is under way."""
        run, change = self.gate.run, self.state.change
        return run if run and change and run.id == change.run else None

    @property
    def screening(self) -> Screening:
        suite = None if isinstance(self.refs.suite, Problem) else self.refs.suite.digest
        vetoes = Vetoes(suite, self.stored.regraded)
        return Screening(self.state.history, vetoes, self.spec.target.writes_system)

    @property
    def last_action(self) -> LastAction | None:
        meta, shown = self.rollout.metadata, self.rollout.status.last_action
        action = Action.read(meta.annotations)
        # An older database has forgotten the answer, and must not carry the request out again.
        is_answered = shown and action and shown.id == action.id
        return shown if is_answered else self.state.answers.get(meta.uid) or shown

    @property
    def hold(self) -> Problem | None:
        """Why nothing new may begin. A rollback still may."""
        if self.stored.no_room or not self.stored.lost_head:
            return self.stored.no_room
        return Problem(
            Reason.DATABASE_BEHIND,
            "the database lacks audit rows that the cluster remembers, so nothing is promoted."
            " An administrator restores a newer one, or accepts the loss by deleting the ConfigMap"
            " goldgate-audit-head beside the operator",
        )

    @property
    def may_patch(self) -> bool:
        return isinstance(self.refs.policy, GatePolicySpec) and self.refs.policy.mode == "Enforce"

    @property
    def is_deleted(self) -> bool:
        """Whether the rollout is deleted, so that only its change is left to see through."""
        return self.rollout.metadata.deletion_timestamp is not None

    def public(self, values: Values) -> Values:
        """The values without system prompts, as the status, Events and audit rows may show them."""
        changing = self.state.change.entries if self.state.change else []
        return without_prompts(values, [*self.spec.target.entries, *changing])

    def describe(self, values: Values) -> str:
        return describe(self.public(values))

    def seconds_since(self, moment: datetime) -> float:
        return (self.now - moment).total_seconds()
