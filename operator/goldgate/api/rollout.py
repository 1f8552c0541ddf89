"""AdapterRollout: a candidate, the gate it must clear and the workload it is bound for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from goldgate.api.meta import (
    GROUP,
    WORKLOAD_KINDS,
    Json,
    Metadata,
    Reference,
    Resource,
    Status,
    cel,
    check_cron,
    digest_of,
)
from goldgate.api.models import Candidate, ModelIdentity, ModelRef
from goldgate.api.reasons import Reason
from goldgate.api.replay import Replay
from goldgate.api.target import Target, check_template
from goldgate_scorers.model import Model


class Drift(Model):
    """Replays the suite against what is serving, on a schedule."""

    schedule: str = Field(min_length=1, max_length=128)
    """A cron expression in UTC, such as "0 3 * * 1" or "@weekly". Missed times are not made up."""
    url: str | None = Field(default=None, max_length=2048, pattern=r"^https?://[^@/\s]+(/\S*)?$")
    """The live endpoint, such as http://support.prod.svc:8000/v1. Defaults to the engine's url."""
    model: str = Field(default="{model}", min_length=1, max_length=512)
    """The name that the endpoint gives what is serving: a template, as in target.set."""
    concurrency: int = Field(default=4, ge=1, le=256)
    """The most trials in flight on production."""
    max_trials: int = Field(default=10_000, ge=1, le=1_000_000)
    """The most trials in one check, over all cases. Every case still gets the suite's trials."""
    reference_trials: int = Field(default=5000, ge=1, le=1_000_000)
    """Trials to pin after a promotion, over all cases. They cannot be topped up later."""
    false_alarm_rate: float = Field(default=0.005, gt=0, lt=0.5)
    """How often one check may mistake noise for drift."""
    rollback: bool = False
    """Go back to the previous release on drift."""

    _is_cron = field_validator("schedule")(check_cron)
    _is_a_template = field_validator("model")(check_template)


class DriftStatus(Model):
    """The checks of the live endpoint."""

    run: str | None = None
    """The latest check, or the run that pins the reference."""
    result: Literal["Pinned", "Steady", "Drifted", "Inconclusive", "Error"] | None = None
    """How the last one that ended came out."""
    change: float | None = None
    """Its score minus the reference's."""
    checked_at: str | None = Field(default=None, json_schema_extra={"format": "date-time"})
    """When it ended."""
    next_at: str | None = Field(default=None, json_schema_extra={"format": "date-time"})
    """When the next is due."""


CANARY_VERIFIED = "CanaryVerified"
"""The type of a condition."""
REFUSALS_SHOWN = 32
_WEIGHTS = "the transformers and vllm engines take uri; an engine with a url takes model"
_VALUES = "values need the preview engine, as no other runs what they change"
_COPIED = ("deployment", "statefulSet", "argoRollout")


class Verify(Model):
    """A check of the live server, once the workload has rolled out. With loadInto and a model
    that has {model}, it is made before the name moves."""

    model_config = cel(("has(self.service) != has(self.url)", "give either service or url"))

    service: str | None = Field(
        default=None, max_length=63, pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$"
    )
    """The Service in front of the workload, with the OpenAI API under /v1 or /openai/v1."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """The Service's port. Defaults to its first."""
    url: str | None = Field(default=None, max_length=2048, pattern=r"^https?://")
    """An address in place of a Service. The operator's settings must allow it."""
    model: str = Field(default="{model}", min_length=1, max_length=512)
    """The name that the server gives the candidate: a template, as in target.set."""
    cases: int = Field(default=5, ge=0, le=100)
    """How many of the cases that the candidate always passed to replay."""
    timeout_seconds: int = Field(default=300, ge=1)
    """How long the server may take to answer with the candidate. More than 3600 counts as that."""
    canary: bool = False
    """Check the canary first, at the canary or preview Service of Argo Rollouts or Flagger."""

    _is_a_template = field_validator("model")(check_template)

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.service is None) == (self.url is None):
            raise ValueError("give either service or url")
        return self


class AdapterRolloutSpec(Model):
    """Long-lived: edit candidate for each release, or have it follow a source."""

    suite_ref: Reference
    """The EvalSuite."""
    policy_ref: Reference | None = None
    """The GatePolicy. Without one, every default holds."""
    candidate: Candidate
    baseline: ModelRef | None = None
    """What to compare with while no baseline is pinned. Defaults to what is serving."""
    target: Target
    replay: Replay = Replay()
    verify: Verify | None = None
    drift: Drift | None = None
    suspend: bool = False
    """Stop evaluating and start no promotion. One that is under way is seen through."""

    @model_validator(mode="after")
    def _models_fit_the_engine(self) -> Self:
        engine, target = self.replay.engine, self.target
        for ref in filter(None, (self.candidate.at(), self.baseline)):
            if not engine.can_replay(ref):
                raise ValueError(_VALUES if ref.values else _WEIGHTS)
        if target.load_into and not engine.loads_weights:
            raise ValueError("loadInto needs the weights: use the vllm or transformers engine")
        if engine.is_preview and target.key not in _COPIED:
            raise ValueError(f"the preview engine copies only the pod of {', '.join(_COPIED)}")
        if engine.url is None:
            if self.drift and not self.drift.url:
                raise ValueError("drift needs the url of the live endpoint")
            asks_by_name = any(
                live and "{model}" in live.model for live in (self.verify, self.drift)
            )
            if asks_by_name and not (target.load_into or self.candidate.model):
                raise ValueError("verify and drift need model: the server's name for the adapter")
            if target.key not in WORKLOAD_KINDS and not target.load_into:
                raise ValueError(f"{target.key} only names a model: add target.loadInto")
        return self

    @model_validator(mode="after")
    def _values_fit_the_target(self) -> Self:
        entries, given = self.target.entries, set(self.candidate.values or ())
        written = {name for entry in entries for name in entry.value_names}
        if lacking := sorted(written - given):
            raise ValueError(f"target.set writes {{values.{lacking[0]}}}: give it in candidate")
        if unused := sorted({*given, *((self.baseline and self.baseline.values) or ())} - written):
            raise ValueError(f"nothing in target.set writes {{values.{unused[0]}}}")
        if not all((self.candidate.values or {}).values()):
            raise ValueError("candidate.values has an empty value")
        writes_model = any(entry.writes_model for entry in entries)
        if writes_model and not self.candidate.source:
            raise ValueError("target.set writes the model, so the candidate needs uri or model")
        if self.candidate.at().uri and not writes_model:
            raise ValueError("nothing in target.set writes the candidate's uri")
        if self.replay.engine.is_preview and self.target.writes_system:
            raise ValueError("with the preview engine, give the pod its prompt as one of values")
        return self


class Phase(StrEnum):
    PENDING = "Pending"
    EVALUATING = "Evaluating"
    AWAITING_APPROVAL = "AwaitingApproval"
    PROMOTING = "Promoting"
    VERIFYING = "Verifying"
    PROMOTED = "Promoted"
    PASSED = "Passed"
    REJECTED = "Rejected"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"
    ROLLED_BACK = "RolledBack"


class Progress(Model):
    """The evidence so far."""

    rounds: int = 0
    """Rounds begun."""
    trials: int = 0
    """Trials stored, both sides together."""
    reused: int = 0
    """Of those, how many came from the cache."""
    expected: int | None = None
    """A forecast of the trials that the verdict will take in all."""


class LastAction(Model):
    """The answer to the latest goldgate.dev/action annotation."""

    id: str
    """Identifies the request."""
    action: str
    """What was asked."""
    accepted: bool
    """Whether it was carried out."""
    message: str
    """What happened, or why not."""
    time: str | None = Field(default=None, json_schema_extra={"format": "date-time"})
    """When it was answered."""
    candidate: str | None = None
    """The rollout's candidate at that time."""


class ShortNames(Model):
    """Names that fit in a table."""

    candidate: str | None = None
    """The candidate's."""
    serving: str | None = None
    """That of what the workload is set to serve, whoever set it."""


class EarlierRelease(Model):
    """A release that is not known to fail."""

    id: str
    """Names it in a request for a rollback."""
    model: str
    """Its name or URI, or else the values that it had."""
    requested: str | None = None
    """The name that it had as a candidate, if that is another."""
    digest: str | None = None
    """The SHA-256 of its weights."""
    identity: ModelIdentity | None = None
    """Its model. Kept here too, so that a rollback can reach it after an older backup."""
    values: dict[str, str] | None = None
    """What the workload had, by field. A system prompt is given as its digest."""


class UnfinishedChange(Model):
    """A promotion, or a way back through Git, that is under way."""

    id: str
    """Names the change, and its branch in Git."""
    model: ModelIdentity | None = None
    """What a promotion puts in, or a way back takes out."""
    back_to: EarlierRelease | None = None
    """Where it leads, if it is a way back."""
    undoes: str | None = None
    """The id of the promotion that it cuts short."""


class RefusedModel(Model):
    """A model that is blocked or vetoed."""

    model: ModelIdentity
    """Which it is."""
    outcome: Literal["Rejected", "RolledBack", "Aborted"]
    """What became of it."""
    reason: str
    """Why."""
    veto_suite: str | None = None
    """Set if it broke a security rule: the digest of that suite."""


class FollowedVersion(Model):
    """A version at the source that candidate.follow names."""

    source: str
    """That source."""
    uri: str
    """The version."""
    written_at: str | None = None
    """For a folder: when its last file was written."""
    files: str | None = None
    """For a folder: changes whenever one of its files does."""


class AdapterRolloutStatus(Status):
    """What the operator last saw."""

    phase: Phase | None = None
    """Where the candidate stands."""
    phase_since: str | None = Field(default=None, json_schema_extra={"format": "date-time"})
    """When this generation entered the phase."""
    reason: str | None = None
    """A stable, CamelCase cause of the phase."""
    message: str | None = None
    """The cause in words, and what to do."""
    run: str | None = None
    """The current run. Approvals and other actions name it."""
    candidate: str | None = None
    """The candidate's name or URI."""
    followed: FollowedVersion | None = None
    """The version that is the candidate, with candidate.follow."""
    digest: str | None = None
    """The SHA-256 of the candidate's weights, once they have been hashed."""
    integrity: Literal["Digest", "NameOnly"] | None = None
    """Digest: the workload is told the very bytes that were evaluated. NameOnly: just a name."""
    verdict: Literal["Pass", "Fail", "Inconclusive", "Error"] | None = None
    """The gate's decision."""
    score: float | None = None
    """The candidate's score."""
    baseline_score: float | None = None
    """The baseline's score, in the same run."""
    tries: int | None = None
    """The candidates tried since the last promotion, with this one. Each makes a Pass harder."""
    progress: Progress | None = None
    target: str | None = None
    """The namespace, workload and field under which baseline and history are kept."""
    baseline: ModelIdentity | None = None
    """The pinned baseline. Kept here too, so that it outlives the database."""
    serving: ModelIdentity | None = None
    """What was last promoted or adopted."""
    refused: list[RefusedModel] | None = Field(default=None, max_length=REFUSALS_SHOWN)
    """The latest blocks and vetoes. Kept here too, so that an older backup cannot undo them."""
    change: UnfinishedChange | None = None
    """What is under way. Kept here too, so that an older backup leaves nothing half done."""
    audit_row: str | None = None
    """The rollout's last audit row, as ROW:HASH. A database that lacks it is behind."""
    short: ShortNames | None = None
    earlier: list[EarlierRelease] | None = Field(default=None, max_length=16)
    """What a rollback can go back to. Without --to, it takes the first."""
    last_action: LastAction | None = None
    drift: DriftStatus | None = None


class AdapterRollout(Resource):
    """Promotes a candidate to a workload once it has cleared the baseline on a golden set."""

    kind: Literal["AdapterRollout"] = "AdapterRollout"
    spec: AdapterRolloutSpec
    status: AdapterRolloutStatus = AdapterRolloutStatus()

    def essentials(self) -> Json:
        """Its identity and spec, without requests or status."""
        kept = {"metadata": {"name", "namespace", "uid", "generation"}, "spec": True}
        return self.model_dump(mode="json", include=kept, exclude_defaults=True)  # type: ignore[arg-type]


class SeenRollout(Model):
    """A rollout as people are shown it. Its spec is unchecked, as a wrong one has a status too."""

    model_config = ConfigDict(extra="ignore")

    metadata: Metadata
    spec: Json = {}
    status: AdapterRolloutStatus = AdapterRolloutStatus()

    @classmethod
    def of(cls, metadata: Json, status: AdapterRolloutStatus) -> "SeenRollout":
        """The rollout without what its author can make large, or what every write changes."""
        kept = {key: metadata[key] for key in ("name", "namespace", "generation")}
        return cls(metadata=Metadata(**kept), status=status)

    @property
    def is_current(self) -> bool:
        """The status describes the spec as it is now."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def is_settled(self) -> bool:
        """Nothing more will happen until a person acts."""
        status = self.status
        is_held = status.phase in (Phase.AWAITING_APPROVAL, Phase.INCONCLUSIVE)
        waits = is_held or status.reason == Reason.SUSPENDED
        return self.is_current and (waits or status.condition("Reconciling") is None)

    @property
    def headline(self) -> str:
        """Where it stands, in the words that every command and page uses."""
        status = self.status
        said = f"{status.phase} ({status.reason}): {status.message}"
        if self.is_current:
            return said
        unseen = "the operator has not yet seen the latest change."
        return f"{unseen} Before it: {said}" if status.phase else unseen


# What people ask of a rollout: annotations, which Git neither declares nor undoes.

ACTION_ANNOTATION = f"{GROUP}/action"


class Verb(StrEnum):
    """Each is also the RBAC verb, on adapterrollouts, that the admission policy asks for."""

    APPROVE = "approve"
    ABORT = "abort"
    RETRY = "retry"
    ROLLBACK = "rollback"
    OVERRIDE = "override"
    PIN = "pin"


@dataclass(frozen=True)
class Action:
    verb: str
    run: str = ""
    by: str = ""
    """Believed only while the admission policy checks it."""
    reason: str = ""
    at: str = ""
    """Tells a request from an earlier one with the same words."""
    data: str = ""
    """For pin: a baseline file without its scores. For rollback: the release to go back to."""

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> "Action | None":
        if not annotations.get(ACTION_ANNOTATION):
            return None
        return cls(**{f.name: annotations.get(_annotation(f.name), "") for f in fields(cls)})

    def annotations(self) -> dict[str, str | None]:
        """A merge patch that leaves nothing of an earlier request."""
        return {_annotation(name): str(value) or None for name, value in asdict(self).items()}

    @property
    def id(self) -> str:
        return digest_of(asdict(self))[:16]


def _annotation(field: str) -> str:
    return ACTION_ANNOTATION if field == "verb" else f"{ACTION_ANNOTATION}-{field}"
