"""Pinning the models before any trial, for the job and `check` alike. It loads no Ray."""

import asyncio
from collections.abc import Collection, Mapping

from goldgate.api.models import ModelIdentity, Side, base_of
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.replay.protocol import (
    Models,
)
from goldgate.replay.weights.models import resolve


async def resolve_models(
    models: Models, engine: EngineSpec, credentials: Mapping[str, str], rivals: Collection[Side]
) -> Models:
    """Pin and hash the candidate, and those of its `rivals` that will be replayed."""

    async def resolved(model: ModelIdentity, role: str, remedy: str = "") -> ModelIdentity:
        try:
            found = await asyncio.to_thread(resolve, model, engine, credentials)
            kept = ("endpoint", "values", "written")
            return found.model_copy(update={name: getattr(model, name) for name in kept})
        except Problem as problem:
            raise Problem(problem.reason, f"{role}{problem.message}{remedy}") from problem

    candidate = await resolved(models.candidate, "")
    baseline, serving = models.baseline, models.serving
    if Side.BASELINE in rivals:
        baseline = await resolved(baseline, "the baseline: ") if baseline else base_of(candidate)
    if Side.SERVING in rivals and serving:
        remedy = " To compare with the baseline alone, choose it with `goldgate baseline set`."
        serving = await resolved(serving, "what is serving: ", remedy)
    return Models(candidate=candidate, baseline=baseline, serving=serving)


def sides(models: Models, rivals: Collection[Side]) -> dict[Side, ModelIdentity]:
    """The models that an engine has to answer for."""
    others = {Side.BASELINE: models.baseline, Side.SERVING: models.serving}
    replayed = {side: model for side, model in others.items() if model and side in rivals}
    return {Side.CANDIDATE: models.candidate, **replayed}
