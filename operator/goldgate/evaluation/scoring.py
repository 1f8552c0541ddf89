"""`goldgate run`: models on the same cases, with no baseline and no verdict."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from fnmatch import fnmatchcase

from goldgate.api.models import ModelIdentity, ModelRef, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.local import LocalGate, LocalResult
from goldgate.gate.findings import listed
from goldgate.release.run_parts import RunKind
from goldgate.replay.protocol import Models
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.fields import did_you_mean

_Resolved = tuple[ModelRef, ModelIdentity]


def selected(suite: LoadedSuite, globs: Sequence[str], capabilities: Sequence[str]) -> LoadedSuite:
    """The cases that match any glob, and have any of the capabilities."""
    ids = [case.id for case in suite.cases]
    known = sorted({case.capability for case in suite.cases if case.capability})
    wanted: set[str] = set()
    for glob in globs:
        # An id may have brackets of its own.
        if not (found := [id for id in ids if id == glob or fnmatchcase(id, glob)]):
            hint = did_you_mean(glob, ids) or f"; the suite has {listed(ids)}"
            raise InputError(f"no case matches {glob!r}{hint}")
        wanted.update(found)
    if unknown := [name for name in capabilities if name not in known]:
        has = listed(known, 20) or "none"
        raise InputError(f"no case has the capability {unknown[0]!r}; the suite has {has}")
    cases = [
        case
        for case in suite.cases
        if (not globs or case.id in wanted)
        and (not capabilities or case.capability in capabilities)
    ]
    if not cases:
        raise InputError("no case matches both --case and --capability")
    return suite.model_copy(update={"cases": cases})


async def score(gate: LocalGate, refs: Sequence[ModelRef]) -> list[LocalResult]:
    """A run for each model, all of one series. It stops at one that a Problem ended."""
    models = [
        (await gate.resolve(Models(candidate=ref.unresolved(), baseline=None), ())).candidate
        for ref in refs
    ]
    series = f"score-{secrets.token_hex(6)}"
    outcomes: list[LocalResult] = []
    for group in _by_base(list(zip(refs, models, strict=True))):
        named = {f"model{n}" if n else Side.CANDIDATE: each[1] for n, each in enumerate(group)}
        async with aclosing(gate.worker(named)) as worker:
            for name, (ref, model) in zip(named, group, strict=True):
                id = f"{series}-{len(outcomes) + 1}" if len(models) > 1 else series
                run = gate.plan_scoring(model, GatePolicySpec(), gate.suite.trials)
                run = replace(
                    run,
                    id=id,
                    series=series,
                    kind=RunKind.SCORE,
                    models=replace(run.models, requested=ref, baseline=None),
                )
                unchecked = _each_as_candidate(group) if name is Side.CANDIDATE else []
                outcomes.append(await gate.replay(run, worker, unchecked, name))
                if outcomes[-1].problem:
                    return outcomes
    return outcomes


def _each_as_candidate(group: Sequence[_Resolved]) -> list[dict[Side, ModelIdentity]]:
    """Where a server lists no models, only a candidate with a rival has its name tested."""
    models = [model for _, model in group]
    return [{Side.CANDIDATE: each, Side.BASELINE: models[n - 1]} for n, each in enumerate(models)]


def _by_base(models: Sequence[_Resolved]) -> list[list[_Resolved]]:
    """Adapters share their base. Whole models take turns, as each may fill the GPU."""
    groups = defaultdict(list)
    for ref, model in models:
        groups[model.base_sha256 or model.sha256].append((ref, model))
    return list(groups.values())
