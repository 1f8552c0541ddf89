"""The JSON of runs, target states and timelines. Renaming a key needs a migration."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError, model_validator

from goldgate.api.meta import Json
from goldgate.api.policy import FIRST_DEFAULTS
from goldgate.api.rollout import SeenRollout
from goldgate.release.history import Outcome, Period, Timeline
from goldgate.release.runs import Run
from goldgate.release.target_state import TargetState
from goldgate_scorers.model import Model

_TARGET_STATE = TypeAdapter(TargetState)
_TIMELINE = TypeAdapter(Timeline)
_FLAT_KEYS = {
    "owner": "namespace rollout uid generation target tenant",
    "asked": "suite trials policy checks grading spec replay question extensions redraws lenders"
    " earlierRejection",
    "models": "requested candidate baseline serving resolved runtime compare reference"
    " servingReference storedFacts draws",
    "status": "stage since startedAt endedAt evidence delivered errors note calibration decision"
    " thresholdScores",
}


def dump_target_state(state: TargetState) -> str:
    return _TARGET_STATE.dump_json(state, by_alias=True, exclude={"revision"}).decode()


def load_target_state(text: str, revision: int) -> TargetState:
    return replace(_TARGET_STATE.validate_json(text), revision=revision)


def dump_timeline(timeline: Timeline) -> str:
    return _TIMELINE.dump_json(timeline, exclude_defaults=True).decode()


def load_timeline(text: str | None) -> Timeline:
    try:
        return _TIMELINE.validate_json(text or "{}")
    except ValidationError:
        # It is written with every change, and must not stand in the way of a rollback.
        return Timeline(periods=[Period(outcome=Outcome.GAP)])


def load_status(text: str | None) -> SeenRollout | None:
    """Read a stored status. None if it is unreadable: the operator then stores it afresh."""
    try:
        return SeenRollout.model_validate_json(text) if text else None
    except ValidationError:
        return None


class _StoredRun(Model):
    v: Literal[2] = 2
    run: Run

    @model_validator(mode="before")
    @classmethod
    def _as_it_was_meant(cls, stored: Any) -> Any:
        try:
            run = stored["run"] if "v" in stored else _from_flat(stored)
            run["asked"]["policy"] = FIRST_DEFAULTS["GatePolicySpec"] | run["asked"]["policy"]
        except (LookupError, TypeError) as error:
            raise ValueError(f"this is no run: {error!r}") from None
        return {"v": stored.get("v", 2), "run": run}


def dump_run(run: Run) -> str:
    stored = _StoredRun.model_construct(run=run)
    return stored.model_dump_json(exclude={"run": {"sequence", "revision"}})


def load_run(text: str, sequence: int, revision: int) -> Run:
    return replace(_StoredRun.model_validate_json(text).run, sequence=sequence, revision=revision)


def _from_flat(old: Json) -> Json:
    """The first form had no parts, and spread the kind over `purpose`, `override` and flags."""
    old = {"grading": 1, **old}
    # In this order, as a security round may be `measuring` too.
    flags = {"override": "Override", "reverting": "Revert", "scoring": "Score"}
    flags["measuring"] = "Measure"
    kind = next((kind for flag, kind in flags.items() if old.get(flag)), "Judge")
    if old.get("purpose") == "Drift":
        kind = "DriftCheck" if old.get("compare", True) else "DriftReference"
    for finding in (old.get("decision") or {}).get("findings", ()):
        if finding["message"].startswith("against what is serving, "):
            finding["side"] = "serving"
    parts = {
        part: {k: old[k] for k in keys.split() if k in old} for part, keys in _FLAT_KEYS.items()
    }
    names = {key: old[key] for key in ("id", "series", "attempt") if key in old}
    return names | parts | {"kind": kind, "consent": old.get("override") or old.get("approval")}
