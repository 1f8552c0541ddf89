"""Runs for tests that do not care which part holds a field."""

from dataclasses import fields, replace
from datetime import UTC, datetime

from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import Replay
from goldgate.gate.evidence import NO_CHECKS
from goldgate.release.runs import Run, RunModels, RunSpec, RunStatus


def changed(run, **changes):
    for name in ("owner", "asked", "models", "status"):
        part = getattr(run, name)
        own = {f.name: changes.pop(f.name) for f in fields(part) if f.name in changes}
        changes[name] = replace(part, **own)
    return replace(run, **changes)


def a_run(id, **changes):
    model = ModelIdentity(model="m")
    run = Run(
        id=id,
        series=id,
        asked=RunSpec(
            suite="s", trials=3, policy=GatePolicySpec(), checks=NO_CHECKS, replay=Replay()
        ),
        models=RunModels(requested=model.as_ref(), candidate=model, baseline=None),
        status=RunStatus(since=datetime.now(UTC), evidence="e"),
    )
    return changed(run, **changes)
