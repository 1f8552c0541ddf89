"""The JSON of runs and target states. Its keys never change, as every release reads old rows."""

from dataclasses import replace
from datetime import datetime
from operator import not_

from pydantic import Field, TypeAdapter, field_validator

from goldgate.api.first_defaults import FIRST_DEFAULTS
from goldgate.api.models import ModelIdentity, ModelRef, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import Replay
from goldgate.gate.calibration import Calibration
from goldgate.gate.checks import Checks
from goldgate.gate.decision import Decision
from goldgate.gate.evidence import StoredFacts
from goldgate.release.run_parts import (
    Asked,
    Consent,
    Note,
    Owner,
    Purpose,
    RunKind,
    RunModels,
    RunStatus,
    Scores,
    Stage,
)
from goldgate.release.runs import Run
from goldgate.release.target_state import TargetState
from goldgate_scorers.model import Model

_TARGET_STATE = TypeAdapter(TargetState)


def dump_target_state(state: TargetState) -> str:
    return _TARGET_STATE.dump_json(state, by_alias=True, exclude={"revision"}).decode()


def load_target_state(text: str, revision: int) -> TargetState:
    return replace(_TARGET_STATE.validate_json(text), revision=revision)


class _StoredRun(Model):
    """Flat, with the kind spread over `purpose`, `override` and three flags."""

    id: str
    series: str
    attempt: int = 1
    purpose: Purpose = Purpose.GATE
    namespace: str = ""
    rollout: str = ""
    uid: str = ""
    generation: int = 0
    target: str = ""
    tenant: str = Field(default="", exclude_if=not_)
    suite: str
    trials: int
    policy: GatePolicySpec
    checks: Checks
    grading: int = 1
    spec: str = ""
    replay: Replay
    requested: ModelRef
    candidate: ModelIdentity
    baseline: ModelIdentity | None
    serving: ModelIdentity | None = None
    resolved: bool = False
    runtime: list[dict[str, str]] | None = None
    question: str = ""
    evidence: str | None = None
    compare: bool = True
    reference: Scores | None = None
    serving_reference: Scores | None = None
    stored_facts: dict[Side, StoredFacts] = {}
    draws: str = ""
    extensions: int = 0
    redraws: int = 0
    measuring: bool = False
    reverting: bool = False
    scoring: bool = False
    lenders: list[str] = []
    earlier_rejection: Note | None = None
    override: Consent | None = None
    approval: Consent | None = None
    stage: Stage = Stage.QUEUED
    since: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    delivered: bool = False
    errors: int = 0
    note: Note | None = None
    calibration: list[Calibration] = []
    decision: Decision | None = None
    threshold_scores: list[float | None] = []

    @field_validator("policy", mode="before")
    @classmethod
    def _as_it_was_then(cls, policy: object) -> object:
        return FIRST_DEFAULTS["GatePolicySpec"] | policy if isinstance(policy, dict) else policy

    @property
    def kind(self) -> RunKind:
        if self.purpose is Purpose.DRIFT:
            return RunKind.DRIFT_CHECK if self.compare else RunKind.DRIFT_REFERENCE
        # An old security round may be `measuring` too. Its verdict was a security round's.
        if self.override:
            return RunKind.OVERRIDE
        if self.reverting:
            return RunKind.REVERT
        if self.scoring:
            return RunKind.SCORE
        return RunKind.MEASURE if self.measuring else RunKind.JUDGE


def dump_run(run: Run) -> str:
    owner, asked, models, status = run.owner, run.asked, run.models, run.status
    return _StoredRun(
        id=run.id,
        series=run.series,
        attempt=run.attempt,
        purpose=run.kind.purpose,
        measuring=run.kind is RunKind.MEASURE,
        reverting=run.kind is RunKind.REVERT,
        scoring=run.kind is RunKind.SCORE,
        override=run.override,
        approval=run.approval,
        namespace=owner.namespace,
        rollout=owner.rollout,
        uid=owner.uid,
        generation=owner.generation,
        target=owner.target,
        tenant=owner.tenant,
        suite=asked.suite,
        trials=asked.trials,
        policy=asked.policy,
        checks=asked.checks,
        grading=asked.grading,
        spec=asked.spec,
        replay=asked.replay,
        question=asked.question,
        extensions=asked.extensions,
        redraws=asked.redraws,
        lenders=asked.lenders,
        earlier_rejection=asked.earlier_rejection,
        requested=models.requested,
        candidate=models.candidate,
        baseline=models.baseline,
        serving=models.serving,
        resolved=models.resolved,
        runtime=models.runtime,
        compare=models.compare,
        reference=models.reference,
        serving_reference=models.serving_reference,
        stored_facts=models.stored_facts,
        draws=models.draws,
        stage=status.stage,
        since=status.since,
        started_at=status.started_at,
        ended_at=status.ended_at,
        evidence=status.evidence,
        delivered=status.delivered,
        errors=status.errors,
        note=status.note,
        calibration=status.calibration,
        decision=status.decision,
        threshold_scores=status.threshold_scores,
    ).model_dump_json()


def load_run(text: str, sequence: int, revision: int) -> Run:
    row = _StoredRun.model_validate_json(text)
    return Run(
        id=row.id,
        series=row.series,
        attempt=row.attempt,
        sequence=sequence,
        revision=revision,
        kind=row.kind,
        consent=row.override or row.approval,
        owner=Owner(
            namespace=row.namespace,
            rollout=row.rollout,
            uid=row.uid,
            generation=row.generation,
            target=row.target,
            tenant=row.tenant,
        ),
        asked=Asked(
            suite=row.suite,
            trials=row.trials,
            policy=row.policy,
            checks=row.checks,
            grading=row.grading,
            spec=row.spec,
            replay=row.replay,
            question=row.question,
            extensions=row.extensions,
            redraws=row.redraws,
            lenders=row.lenders,
            earlier_rejection=row.earlier_rejection,
        ),
        models=RunModels(
            requested=row.requested,
            candidate=row.candidate,
            baseline=row.baseline,
            serving=row.serving,
            resolved=row.resolved,
            runtime=row.runtime,
            compare=row.compare,
            reference=row.reference,
            serving_reference=row.serving_reference,
            stored_facts=row.stored_facts,
            draws=row.draws,
        ),
        status=RunStatus(
            stage=row.stage,
            since=row.since,
            started_at=row.started_at,
            ended_at=row.ended_at,
            evidence=row.evidence,
            delivered=row.delivered,
            errors=row.errors,
            note=row.note,
            calibration=row.calibration,
            decision=row.decision,
            threshold_scores=row.threshold_scores,
        ),
    )
