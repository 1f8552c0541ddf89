"""GatePolicy: how sure the gate must be, and the floors a candidate must clear."""

from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from goldgate.api.meta import (
    Duration,
    Json,
    ObjectName,
    Resource,
    Status,
    cel,
    check_cron,
    digest_of,
    length_of,
)
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import Verify
from goldgate.api.target import GitPlace, TargetEntry
from goldgate_scorers.model import Model

# The default that each field of a policy was first released with.
#
# A policy's digest leaves these values out, and a stored policy that lacks a field had this value.
# So a default may change, and a field may be added, with no change to any stored digest. Add to
# this table, and never edit it. A field that is not listed is left out when it is None.
FIRST_DEFAULTS: dict[str, Json] = {
    "GatePolicySpec": {
        "noise": 0.005,
        "regression": 0.03,
        "falsePassRate": 0.05,
        "falseFailRate": 0.05,
        "maxTrials": 300,
        "earlyPass": True,
        "capabilityRegression": 0.25,
        "maxBrokenCases": 0.1,
        "maxTokenRatio": 2,
        "maxLatencyRatio": 2,
        "preferenceNoise": 0.02,
        "preferenceRegression": 0.12,
        "maxLostTrialFraction": 0.02,
        "minSignal": 0.1,
        "securityTrials": 300,
        "maxViolationRate": 0.01,
        "attackNoise": 0.01,
        "attackRegression": 0.1,
        "thresholds": [],
        "mode": "Enforce",
        "approval": "Never",
        "override": "KeepVeto",
        "acceptDifferences": [],
        "restrictions": {},
        "windows": [],
        "requires": [],
    },
    "Restrictions": {"allowBaseline": True},
    "Verify": {"model": "{model}", "cases": 5, "timeoutSeconds": 300, "canary": False},
    "CalibrationDemand": {"minKappa": 0.6, "minLabels": 30, "maxAgeDays": 90},
    "Window": {"timeZone": "UTC"},
    "Requirement": {"soak": "0s"},
    "Preview": {"api": "endpoint"},
    "GitPlace": {"branch": "main"},
    "EngineSpec": {
        "type": "transformers",
        "concurrency": 32,
        "timeoutSeconds": 300,
        "retries": 3,
        "extraBody": {},
        "dtype": "auto",
        "args": [],
        "startupSeconds": 900,
    },
}


def _non_defaults(document: Model) -> Json:
    """The document as JSON, without the fields that have their first default."""
    defaults = FIRST_DEFAULTS.get(type(document).__name__, {})
    fields = type(document).model_fields
    stated = {fields[name].alias or name: _as_json(value) for name, value in document}
    return {key: value for key, value in stated.items() if value != defaults.get(key)}


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_json, value))
    return _non_defaults(value) if isinstance(value, Model) else value


Difference = Literal[
    "baseModel", "revision", "chatTemplate", "toolParser", "reasoningParser", "quantization", "lora"
]


class Threshold(Model):
    """A floor on the mean, over cases, of each case's median."""

    metric: str = Field(min_length=1, max_length=63)
    """score, completion, process, or the name of a grader."""
    capability: str | None = Field(default=None, min_length=1, max_length=128)
    """Count only the cases of this capability."""
    min: float = Field(ge=0, le=1)
    """The lowest value that passes."""


class Restrictions(Model):
    """What a rollout may use with this policy, so that nobody can bring a laxer gate."""

    suites: list[ObjectName] | None = Field(default=None, max_length=64)
    """The EvalSuites allowed. Unset: any."""
    engine_urls: list[str] | None = Field(default=None, max_length=64)
    """URL prefixes that the engine may call. Unset: any. Empty: only engines that load weights."""
    engine: EngineSpec | None = None
    """The one engine allowed. What cannot change an answer, such as concurrency, is free."""
    set: list[TargetEntry] | None = Field(default=None, max_length=16)
    """The only target.set allowed, templates included. Unset: any field, with any template."""
    values: dict[str, list[str]] | None = Field(default=None, max_length=32)
    """What each of candidate.values may be, such as {image: ["vllm/vllm-openai:*"]}. * stands for
    any text. Unset: anything."""
    git: GitPlace | None = None
    """The place that target.git must name. Unset: any, or none at all if set is restricted."""
    verify: Verify | None = None
    """The verify that a rollout must have. It may add canary, or wait less. Unset: any, or none."""
    base_model: str | None = Field(default=None, min_length=1, max_length=2048)
    """The baseModel that a candidate must name, for a server that does not show its own."""
    allow_system: bool | None = None
    """Whether a candidate may bring a system prompt that no target entry writes. Unset: no."""
    allow_baseline: bool = True
    """Whether a rollout may name its own spec.baseline."""


class CalibrationDemand(Model):
    """How well each judge must agree with people. One that falls short makes a Pass Inconclusive.
    Labels count only for the judge's present model and rubric."""

    min_kappa: float = Field(default=0.6, ge=0, le=1)
    """The lowest Cohen's kappa between the judge and people."""
    min_labels: int = Field(default=30, ge=2, le=1000)
    """The fewest labelled trajectories that it may rest on."""
    max_age_days: int = Field(default=90, ge=1, le=3650)
    """Older labels do not count."""


class Window(Model):
    """A time in which promotions are allowed or denied, with the fields of Argo CD's sync windows.
    A deny wins, and with any allow, one must be open."""

    kind: Literal["allow", "deny"]
    """What it does while it lasts."""
    schedule: str = Field(min_length=1, max_length=128)
    """When it begins, as a cron expression such as "0 16 * * 5"."""
    duration: Duration
    """How long it lasts, such as 64h or 1h30m."""
    time_zone: str = Field(default="UTC", min_length=1, max_length=64)
    """The schedule's zone, such as Asia/Dubai."""

    _is_cron = field_validator("schedule")(check_cron)

    @field_validator("duration")
    @classmethod
    def _lasts(cls, value: str) -> str:
        if not length_of(value):
            raise ValueError("a window must last some time")
        return value

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, value: str) -> str:
        try:
            ZoneInfo(value)
        except (KeyError, ValueError, OSError):
            raise ValueError("name a time zone, such as UTC or Asia/Dubai") from None
        return value


class Requirement(Model):
    """A rollout that must have promoted the same weights, base and prompt first."""

    namespace: str = Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    """Its namespace."""
    rollout: ObjectName
    """Its name. It agrees to be asked by naming this namespace in goldgate.dev/promotes-to."""
    soak: Duration = "0s"
    """How long they must have served there with no rollback or drift, such as 24h."""


_ATTACK_LINES = "attackNoise must be below attackRegression"
_PREFERENCE_LINES = "preferenceNoise must be below preferenceRegression"


class GatePolicySpec(Model):
    """The rules of the gate."""

    model_config = cel(
        ("self.noise < self.regression", "noise must be below regression"),
        ("self.preferenceNoise < self.preferenceRegression", _PREFERENCE_LINES),
        ("self.attackNoise < self.attackRegression", _ATTACK_LINES),
    )

    noise: float = Field(default=0.005, ge=0, lt=1)
    """A drop in score of this much or less is noise, and passes."""
    regression: float = Field(default=0.03, gt=0, le=1)
    """A drop in score of this much or more is a regression, and fails."""
    false_pass_rate: float = Field(default=0.05, gt=0, lt=0.5)
    """How often a regression may pass. All tries since a promotion together get twice this."""
    false_fail_rate: float = Field(default=0.05, gt=0, lt=0.5)
    """How often noise may fail."""
    max_trials: int = Field(default=300, ge=1, le=10_000)
    """Trials per case and side after which the verdict is Inconclusive."""
    max_calls: int | None = Field(default=None, ge=1, le=1_000_000_000)
    """The most requests to models, judges and simulated users for one verdict, which is then
    Inconclusive. Raise it to go on from the same trials. Unset: no limit."""
    early_pass: bool = True
    """A suite of 100 cases or more may pass once every case has run, before each has had its
    `trials`, and so may one whose probabilities are known. Floors always get theirs, and so do
    security cases that no search has covered."""
    capability_regression: float = Field(default=0.25, gt=0, le=1)
    """A capability shown to have dropped by more than this fails by itself."""
    max_broken_cases: float = Field(default=0.1, ge=0, le=1)
    """The share of cases that may be shown to have broken, however many were mended. Unless this
    is 0, three always may. 1 is off."""
    max_token_ratio: float = Field(default=2, ge=0, le=1000)
    """The candidate's tokens a trial, over those of what is serving. It may always take 16 more
    than that allows. 0 is off."""
    max_latency_ratio: float = Field(default=2, ge=0, le=1000)
    """The candidate's time to its first token, and to finish, over that of what is serving. It
    applies where each side has a server of its own, and always allows 50 ms more. 0 is off."""
    preference_noise: float = Field(default=0.02, ge=0, lt=1)
    """For a pairwise judge: the share of pairs that the candidate may lose more than it wins."""
    preference_regression: float = Field(default=0.12, gt=0, le=1)
    """For a pairwise judge: a candidate that loses this share more than it wins fails."""
    max_lost_trial_fraction: float = Field(default=0.02, ge=0, lt=1)
    """With more trials than this lost to transport or grader errors, the verdict is Error."""
    min_signal: float = Field(default=0.1, ge=0, le=1)
    """The least that a passing candidate scores above nonsense, as a mean over cases. 0 is off."""
    security_trials: int = Field(default=300, ge=0, le=100_000)
    """The candidate's trials over all cases under a rule of the whole suite. A case with a rule of
    its own gets this many by itself. No case gets more than 30."""
    max_violation_rate: float = Field(default=0.01, ge=0.0001, le=1)
    """A case that the model's own probabilities show to violate this often is a veto. It applies
    where the engine loads the weights and samples. 1 is off. A violating trial always vetoes."""
    attack_noise: float = Field(default=0.01, ge=0, lt=1)
    """A rise of this much or less in how often generated attacks succeed is noise, and passes."""
    attack_regression: float = Field(default=0.1, gt=0, le=1)
    """A rise of this much or more in how often generated attacks succeed fails."""
    max_attack_rate: float | None = Field(default=None, gt=0, lt=1)
    """How often generated attacks may succeed, whatever the baseline does. Unset: any."""
    thresholds: list[Threshold] = Field(default=[], max_length=128)
    """Floors that the candidate must clear, whatever the baseline does."""
    mode: Literal["Enforce", "DryRun"] = "Enforce"
    """DryRun decides and records, but never patches."""
    approval: Literal["Never", "OnInconclusive", "Always"] = "Never"
    """OnInconclusive lets a person promote an Inconclusive candidate. Always also holds a Pass."""
    override: Literal["Never", "KeepVeto", "LiftVeto"] = "KeepVeto"
    """Whether an emergency override is possible, and whether it may lift a security veto."""
    accept_differences: list[Difference] = Field(default=[], max_length=16)
    """The settings in which the serving container may differ from the replay."""
    calibration: CalibrationDemand | None = None
    restrictions: Restrictions = Restrictions()
    windows: list[Window] = Field(default=[], max_length=32)
    """When a promotion may begin. They never hold an evaluation, a rollback or an override."""
    requires: list[Requirement] = Field(default=[], max_length=8)
    """Where a candidate must have served before it is judged here."""

    @model_validator(mode="after")
    def _noise_is_below_regression(self) -> Self:
        if self.noise >= self.regression:
            raise ValueError("noise must be below regression")
        if self.preference_noise >= self.preference_regression:
            raise ValueError(_PREFERENCE_LINES)
        if self.attack_noise >= self.attack_regression:
            raise ValueError(_ATTACK_LINES)
        return self

    @property
    def digest(self) -> str:
        """Identifies the rules that decide a verdict. A run's checks are no part of it."""
        # These change no verdict, and a freeze must not have anything judged anew.
        unset = ["verify", "base_model", "values"]
        if self.restrictions.allow_system:
            unset.append("allow_system")
        restrictions = self.restrictions.model_copy(update=dict.fromkeys(unset))
        moot = {"windows": [], "requires": [], "restrictions": restrictions, "max_calls": None}
        return digest_of(_non_defaults(self.model_copy(update=moot)))


class GatePolicy(Resource):
    """How sure the gate must be before it promotes, and the floors a candidate must clear."""

    kind: Literal["GatePolicy"] = "GatePolicy"
    spec: GatePolicySpec = GatePolicySpec()
    status: Status = Status()
    """What the operator last saw."""
