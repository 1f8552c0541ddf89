"""Finds out what the models are, and that they can be reached, before any GPU is asked for."""

import asyncio
from collections.abc import Mapping

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.problem import Problem
from goldgate.api.replay import EngineSpec
from goldgate.replay.protocol import Models
from goldgate.replay.weights import base_of, resolve


async def resolve_models(
    models: Models, engine: EngineSpec, credentials: Mapping[str, str], *, needs_baseline: bool
) -> Models:
    candidate = await asyncio.to_thread(resolve, models.candidate, engine, credentials)
    if not needs_baseline:
        return Models(candidate=candidate, baseline=models.baseline)
    if models.baseline is None:
        return Models(candidate=candidate, baseline=base_of(candidate))
    try:
        baseline = await asyncio.to_thread(resolve, models.baseline, engine, credentials)
    except Problem as problem:
        raise Problem(problem.reason, f"the baseline: {problem.message}") from problem
    return Models(candidate=candidate, baseline=baseline)


def sides(models: Models, *, compare: bool) -> dict[Side, ModelIdentity]:
    """The models that an engine has to answer for."""
    if compare and models.baseline:
        return {Side.CANDIDATE: models.candidate, Side.BASELINE: models.baseline}
    return {Side.CANDIDATE: models.candidate}
