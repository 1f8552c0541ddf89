"""A run: one attempt to judge one candidate, with a snapshot of all that it was asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Reason
from goldgate.gate.checks import SECURITY_ROUND
from goldgate.gate.decision import Decision, Finding, Verdict
from goldgate.gate.evidence import CaseInfo, GateInput
from goldgate.release.run_parts import (
    Consent,
    Note,
    Owner,
    RunKind,
    RunModels,
    RunSpec,
    RunStatus,
    Stage,
)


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
    """Of whoever asked for an override, or approved any other kind of run."""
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
        """What settled it."""
        note, decision = self.status.note, self.status.decision
        if note or decision is None:
            return note or Note(reason=Reason(self.stage.value), message="")
        first = decision.findings[0]
        return Note(reason=first.reason, message=first.message)

    @property
    def vetoed(self) -> bool:
        return bool(self.status.decision and self.status.decision.candidate.violations)

    @property
    def salt(self) -> str:
        """A gate never rolls the dice twice for one candidate. Each drift check has to."""
        return self.series if self.kind.is_drift else ""

    @property
    def try_id(self) -> str:
        """Equal for the runs that go on with, or decide again, the same trials."""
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
        """What serves was resolved when it was promoted."""
        models = replace(self.models, candidate=candidate, baseline=baseline, resolved=True)
        return replace(self, models=models)

    def on_runtime(self, runtime: list[dict[str, str]]) -> "Run":
        """Trials from another version of the engine are evidence of something else."""
        status = replace(self.status, evidence=digest_of([self.status.evidence, runtime]))
        return replace(self, models=replace(self.models, runtime=runtime), status=status)

    def as_revert(self) -> "Run":
        """Unlike an override, it can wait for all the security trials."""
        run = self._as_security_round(RunKind.REVERT, None, self.candidate)
        checks = self.asked.checks
        trials = {"security_trials": checks.security_trials, "greedy": checks.greedy}
        return replace(
            run, asked=replace(run.asked, checks=SECURITY_ROUND.model_copy(update=trials))
        )

    def as_override(self, consent: Consent, candidate: ModelIdentity) -> "Run":
        """It is bound to the bytes that the person saw."""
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
        """Concluded by its own job."""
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
        """A copy would only outweigh the other cases. A team's own agent reads the metadata."""
        if not self.asked.checks.demands_proof:
            return cases
        reads_all = self.asked.replay.engine.type == "agent"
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
            policy=asked.policy.model_copy(update={"thresholds": []}),
            trials=1,
        )
