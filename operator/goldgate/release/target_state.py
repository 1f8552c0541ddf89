"""What the gate remembers about one field of one workload. It outlives the rollout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field, with_config

from goldgate.api.baseline_file import VIOLATIONS_KEPT, BaselineFile, PinnedScores, Refusal, Tries
from goldgate.api.git import GitTarget
from goldgate.api.meta import Json
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.rollout import AdapterRollout, LastAction
from goldgate.api.target import TargetEntry, Values
from goldgate.gate.decision import Verdict
from goldgate.release.run_parts import Note
from goldgate.release.runs import Run
from goldgate_scorers.model import Model

RELEASES_KEPT = 5
REFUSALS_KEPT = 100
ANSWERS_KEPT = 8
VIOLATION_BYTES_KEPT = 4 * 2**20


def is_same(one: ModelIdentity | None, other: ModelIdentity | None) -> bool:
    return one is not None and other is not None and one.fingerprint == other.fingerprint


@dataclass(frozen=True, kw_only=True)
class Pin:
    model: ModelIdentity
    run: str | None = None
    """The run whose baseline trials are its scores."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """How a release last did on the suite."""

    inputs: str
    verdict: Verdict
    finding: Note
    score: float | None = None
    baseline_score: float | None = None


@dataclass(frozen=True, kw_only=True)
class Release:
    """Something that is or was serving."""

    values: Values
    model: ModelIdentity | None = None
    """Unknown for some of what served before goldgate came."""
    requested: ModelRef | None = None
    baseline: Pin | None = None
    """The baseline of its time."""
    measurement: Measurement | None = None
    patched: bool = False
    """goldgate wrote the values, rather than finding them."""
    overridden: bool = False
    suite: str | None = None
    """The suite on which it last showed no security violation."""
    is_compared: bool = True
    """While it serves, a candidate must hold its level too. Choosing a baseline waives that."""
    draws: str | None = None
    """The set of seeds on which it won its place, if that is known."""

    def is_candidate_of(self, run: Run) -> bool:
        return is_same(self.model, run.candidate)


@dataclass(frozen=True, kw_only=True)
class ReleaseHistory:
    baseline: Pin | None = None
    served: Release | None = None
    previous: list[Release] = field(default_factory=list)
    """Newest first."""
    refused: list[Refusal] = field(default_factory=list)
    tries: Tries = field(default_factory=Tries)

    @classmethod
    def of_file(cls, file: BaselineFile) -> "ReleaseHistory":
        served = Release(
            values={}, model=file.served, is_compared=file.compare_served, draws=file.served_draws
        )
        return cls(
            baseline=Pin(model=file.baseline),
            served=served if file.served else None,
            refused=file.refused,
            tries=file.tries,
        )

    def as_file(
        self, baseline: ModelIdentity, scores: PinnedScores | None, served: PinnedScores | None
    ) -> BaselineFile:
        """`served` are the scores of what is serving."""
        return BaselineFile(
            baseline=baseline,
            scores=scores,
            served=self.served.model if self.served else None,
            served_scores=served,
            served_draws=self.served.draws if self.served else None,
            compare_served=self.served is None or self.served.is_compared,
            refused=self.refused,
            tries=self.tries,
        )

    def serving(self, release: Release, earlier: Sequence[Release]) -> "ReleaseHistory":
        previous = [
            each
            for each in earlier
            if not is_same(each.model, release.model) and each.values != release.values
        ]
        baseline = release.baseline or self.baseline
        return replace(self, served=release, baseline=baseline, previous=previous[:RELEASES_KEPT])

    def refusing(self, refusal: Refusal) -> "ReleaseHistory":
        """A veto outlives whatever is said of the model later."""
        for earlier in self.refused:
            if earlier.vetoed and is_same(earlier.model, refusal.model):
                refusal = _with_veto_of(earlier, refusal)
        refused = [refusal, *self.forgiving(refusal.model).refused]
        # A run of plain rejections must not push out a block, and nothing pushes out a veto.
        refused.sort(key=lambda each: not (each.is_blocked or each.vetoed))
        kept = [*refused[:REFUSALS_KEPT], *(r for r in refused[REFUSALS_KEPT:] if r.vetoed)]
        return replace(self, refused=list(_within_size(kept)))

    def vetoing(self, veto: Refusal) -> "ReleaseHistory":
        """Of a model that was not the candidate, and that stays blocked if it was."""
        earlier = next((each for each in self.refused if is_same(each.model, veto.model)), None)
        if earlier and earlier.is_blocked:
            veto = veto.model_copy(update={"outcome": earlier.outcome})
        return self.refusing(veto)

    def forgiving(self, model: ModelIdentity) -> "ReleaseHistory":
        refused = [each for each in self.refused if not is_same(each.model, model)]
        return replace(self, refused=refused)

    def unblocking(self, refusal: Refusal, waived: str | None = None) -> "ReleaseHistory":
        """A block is lifted. A rejection is remembered, and no longer keeps it from a run."""
        if refusal.is_blocked and not refusal.vetoed:
            return self.forgiving(refusal.model)
        update = {"outcome": "Rejected", "question": None, "waived": waived}
        return self.refusing(refusal.model_copy(update=update))


def _within_size(refused: Sequence[Refusal]) -> Iterator[Refusal]:
    """Every reconcile reads them. A veto that loses its trajectories still stands."""
    room = VIOLATION_BYTES_KEPT
    for refusal in refused:
        kept = []
        for violation in refusal.violations:
            room -= len(violation.model_dump_json().encode())
            if room > 0:
                kept.append(violation)
        yield refusal.model_copy(update={"violations": kept})


def _with_veto_of(earlier: Refusal, refusal: Refusal) -> Refusal:
    new = {violation.case for violation in refusal.violations}
    violations = [*refusal.violations, *(v for v in earlier.violations if v.case not in new)]
    update = {
        "vetoed": True,
        "veto_suite": refusal.veto_suite or earlier.veto_suite,
        "violations": violations[:VIOLATIONS_KEPT],
    }
    return refusal.model_copy(update=update)


class ChangeKind(StrEnum):
    PROMOTE = "Promote"
    REVERT = "Revert"
    """The candidate is an earlier release."""
    ROLL_BACK = "RollBack"
    RESTORE = "Restore"
    """The workload has lost the promoted value."""

    @property
    def goes_forward(self) -> bool:
        """It puts the candidate in, and is undone if the pods do not take it."""
        return self in (ChangeKind.PROMOTE, ChangeKind.REVERT)


@dataclass(frozen=True, kw_only=True)
class Change:
    """A patch or commit that has its audit row, and is not yet seen through."""

    id: str = ""
    kind: ChangeKind
    run: str | None = None
    deployment_uid: str
    entries: list[TargetEntry]
    """It is seen through with these, even if the rollout's have been edited."""
    before: Values
    values: Values
    outcome: ReleaseHistory
    """How things stand once it is through."""
    note: Note
    leaving: ModelIdentity | None = None
    """The model that it replaces."""
    undoes: str | None = None
    """The id of the change that it cuts short."""
    cause: str = ""
    """As a commit's message. Its first line is the workload's change-cause."""
    git: GitTarget | None = None
    replaces: list[str] = field(default_factory=list)
    """The values that may be overwritten in Git."""
    is_proposed: bool = False
    """It is on a branch of its own, and waits to be merged."""
    stale_failure: str | None = None
    """Marks a failure that the workload reported before it had the values."""
    patched_at: datetime | None = None
    """Or when it was found on the branch."""
    synced_at: datetime | None = None
    """When it came from Git to the workload."""
    is_paused: bool = False
    resumed_at: datetime | None = None
    stuck_pods: list[str] = field(default_factory=list)
    """Those that an audit row says are to be deleted."""
    has_replaced_pods: bool = False
    canary_ready_at: datetime | None = None
    is_canary_verified: bool = False
    rolled_out_at: datetime | None = None
    rollout: Json | None = None
    """As it was when it began this, which is seen through even if it is deleted."""

    @property
    def check(self) -> str | None:
        """Names the check of the live server that is due, if one is."""
        if self.rolled_out_at:
            return self.run
        return (
            f"{self.run}/canary" if self.canary_ready_at and not self.is_canary_verified else None
        )


class Pods(StrEnum):
    """Why none may be running what is said to serve."""

    ABSENT = "Absent"
    """The workload was scaled to zero when it was promoted, and has been since."""
    RETURNING = "Returning"
    """A rollback is written, and still rolling out."""


@dataclass(frozen=True, kw_only=True)
class Soak:
    """A time in which a model served with no rollback or drift."""

    model: str
    """The digest of its fingerprint."""
    since: datetime
    until: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class DriftState:
    """The drift checks of one release."""

    subject: str
    reference: str | None = None
    """The run whose trials later checks are compared with."""
    grading: int = 1
    """The version of the graders that scored them."""
    run: str | None = None
    began_at: datetime
    checked_at: datetime | None = None
    result: str | None = None
    note: Note | None = None
    change: float | None = None
    alarm: Note | None = None


@with_config(Model.model_config)
@dataclass(frozen=True, kw_only=True)
class TargetState:
    """It is stored as it stands, parts and all, so a field that is renamed needs an alias."""

    target: str
    revision: int = 0
    history: Annotated[ReleaseHistory, Field(alias="standing")] = ReleaseHistory()
    change: Change | None = None
    deployment_uid: str | None = None
    """The workload that was given the served values."""
    foreign: Values | None = None
    """Someone else's values, already reported."""
    mismatch: Note | None = None
    """How the serving container differs from the replay, already reported."""
    patch_was_undone: bool = False
    pods: Pods | None = None
    git: GitTarget | None = None
    """Where the last change was committed."""
    soaks: list[Soak] = field(default_factory=list)
    """Newest first."""
    inherited: tuple[str, int] | None = None
    """The target and revision of the state that was last carried over to this one."""
    pins: int = 0
    """How often a person has moved the baseline, which starts the current run afresh."""
    answers: dict[str, LastAction] = field(default_factory=dict)
    """By the UID of the rollout, as any rollout can name this target."""
    drift: Annotated[DriftState | None, Field(alias="watch")] = None

    def answering(self, uid: str, answer: LastAction) -> "TargetState":
        others = [each for each in self.answers.items() if each[0] != uid]
        return replace(self, answers=dict([*others, (uid, answer)][-ANSWERS_KEPT:]))

    def refusing(self, refusal: Refusal) -> "TargetState":
        return replace(self, history=self.history.refusing(refusal))


def target_key(rollout: AdapterRollout) -> str:
    target = rollout.spec.target
    return f"{rollout.metadata.namespace}/{target.workload}/{target.set[0].field}"
