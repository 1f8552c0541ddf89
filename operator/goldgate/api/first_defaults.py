"""The default that each field of a policy was first released with.

A policy's digest leaves these values out, and a stored policy that lacks a field had this value.
So a default may change, and a field may be added, with no change to any stored digest. Add to this
table, and never edit it. A field that is not listed is left out when it is None.
"""

from typing import Any

from goldgate.api.meta import Json
from goldgate_scorers.model import Model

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
        "maxLostTrialFraction": 0.02,
        "minSignal": 0.1,
        "securityTrials": 300,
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


def departures(document: Model) -> Json:
    """The document as JSON, without the fields that have their first default."""
    defaults = FIRST_DEFAULTS.get(type(document).__name__, {})
    fields = type(document).model_fields
    stated = {fields[name].alias or name: _as_json(value) for name, value in document}
    return {key: value for key, value in stated.items() if value != defaults.get(key)}


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_json, value))
    return departures(value) if isinstance(value, Model) else value
