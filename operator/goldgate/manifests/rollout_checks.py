"""The checks that the operator would make of a rollout, made on the manifests around it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from goldgate.api.meta import Kind
from goldgate.api.models import base_uri, check_typed, has_scheme
from goldgate.api.policy import GatePolicySpec
from goldgate.api.pool import config_map_of
from goldgate.api.reasons import Problem
from goldgate.api.rollout import AdapterRollout
from goldgate.gate.calibration import check_independent
from goldgate.manifests.kube_shapes import as_workload, initial_values
from goldgate.manifests.reading import Manifest, Manifests, find, namesakes
from goldgate.release.permissions import (
    check_pool,
    check_restrictions,
    check_workload,
    verify_under,
)
from goldgate.replay.engines.settings import check_settings
from goldgate.targets.fit import as_problem, known_differences, missing_parser
from goldgate.targets.loadable import unloadable
from goldgate.targets.pool import Pool
from goldgate.targets.serving import Serving, render
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.fields import did_you_mean
from goldgate_scorers.graders.judge import NamedJudge

_SIDES = ("candidate", "baseline")


def rollout_errors(
    rollout: Manifest[AdapterRollout], manifests: Manifests, judges: Sequence[NamedJudge]
) -> Iterator[str]:
    resource, spec = rollout.resource, rollout.resource.spec
    checks: dict[tuple[str, ...], Callable[[], None]] = {
        ("candidate",): partial(check_independent, spec.candidate, judges),
        ("replay", "engine"): partial(check_settings, spec.replay.engine),
    }
    for side in _SIDES:
        if (ref := getattr(spec, side)) and ref.uri:
            checks[side, "uri"] = partial(check_typed, ref.uri)
        if ref and ref.uri and ref.base_model:
            checks[side, "baseModel"] = partial(check_typed, base_uri(ref.base_model))
    if policy := policy_of(rollout, manifests):
        key = "policyRef" if spec.policy_ref else "candidate"
        if spec.verify and verify_under(policy, spec.verify) != spec.verify:
            key = "verify"
        checks[key,] = partial(check_restrictions, resource, policy)
    for keys, check in checks.items():
        try:
            check()
        except (Problem, InputError) as error:
            yield f"{rollout.document.place('spec', *keys)}: {error}"
    try:
        yield from _pool_errors(rollout, manifests)
        if workload := _workload(rollout, manifests):
            yield from _target_errors(rollout, workload, manifests)
    except InputError as error:
        yield str(error)


def _workload(rollout: Manifest[AdapterRollout], manifests: Manifests) -> Manifest[Any] | None:
    target = rollout.resource.spec.target
    if target.load_into and not pool_in(manifests, rollout):
        return None
    return _only(manifests, target.kind, target.name, rollout.namespace)


def pool_in(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> Manifest[Any] | None:
    pool = rollout.resource.spec.target.load_into
    return _only(manifests, pool.kind, pool.pool, rollout.namespace) if pool else None


def _only(
    manifests: Manifests, kind: Kind, name: str, namespace: str | None
) -> Manifest[Any] | None:
    named = namesakes(manifests.of_kind(kind), name, namespace)
    # Several are a base and its patches, of which none is the whole truth.
    return named[0] if len(named) == 1 else None


def serving_in(
    manifests: Manifests, workload: Manifest[Any], rollout: Manifest[AdapterRollout]
) -> Serving:
    """What a new cluster would serve. Raises InputError."""
    stored = as_workload(workload.document)
    config_maps = initial_values(manifests, stored, workload.namespace)
    return Serving(
        stored, rollout.resource.spec.target.entries, config_maps, _pool(manifests, rollout)
    )


def _pool(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> Pool | None:
    load_into, found = rollout.resource.spec.target.load_into, pool_in(manifests, rollout)
    if not (load_into and found):
        return None
    stored = as_workload(found.document)
    return Pool(stored, load_into, initial_values(manifests, stored, found.namespace), {})


def _pool_errors(rollout: Manifest[AdapterRollout], manifests: Manifests) -> Iterator[str]:
    if not (pool := _pool(manifests, rollout)):
        return
    place = rollout.document.place("spec", "target", "loadInto")
    others = [each.resource for each in manifests.rollouts if each.namespace == rollout.namespace]
    try:
        check_pool(rollout.resource, pool, others)
        yield from (f"{place}: {pool.workload.title} {fault}" for fault in pool.faults())
    except Problem as problem:
        yield f"{place}: {problem}"


def _target_errors(
    rollout: Manifest[AdapterRollout], workload: Manifest[Any], manifests: Manifests
) -> Iterator[str]:
    serving = serving_in(manifests, workload, rollout)
    target = rollout.resource.spec.target
    siblings = [
        other.resource
        for other in manifests.rollouts
        if other.namespace == rollout.namespace
        and other.resource.spec.target.workload == target.workload
    ]
    try:
        check_workload(rollout.resource, serving.workload.body, siblings)
    except Problem as problem:
        place = workload.document.place("metadata", "annotations")
        yield f"{place}: for AdapterRollout {rollout.name}, {problem}"
    about = f"{serving.title} at {workload.document.place()}"
    try:
        serving.check(through_git=target.git is not None)
    except Problem as problem:
        place = rollout.document.place("spec", "target", "set")
        yield f"{place}: {problem.reason}: {about} {problem.message}"


def policy_of(rollout: Manifest[AdapterRollout], manifests: Manifests) -> GatePolicySpec | None:
    """The rollout's policy, or None if it names one that is not among the manifests."""
    if not (reference := rollout.resource.spec.policy_ref):
        return GatePolicySpec()
    found = find(manifests.policies, reference.name, rollout.namespace)
    return found.resource.spec if found else None


def serving_differences(
    rollout: Manifest[AdapterRollout], manifests: Manifests, *, uses_tools: bool
) -> Iterator[tuple[str, bool]]:
    """How the server differs from the replay, and whether each is sure to hold a promotion."""
    if not (workload := _workload(rollout, manifests)):
        return
    try:
        serving = serving_in(manifests, workload, rollout)
    except InputError:
        return  # It is among the errors already.
    spec, policy = rollout.resource.spec, policy_of(rollout, manifests)
    engine, accepted = spec.replay.engine, policy.accept_differences if policy else []
    for found in known_differences(serving, spec.candidate.at(), engine, accepted):
        is_base = found.name in ("baseModel", "revision")
        keys = ("candidate", "baseModel") if is_base else ("replay", "engine")
        place = rollout.document.place("spec", *keys)
        yield f"{place}: {as_problem([found])}", found.is_certain and policy is not None
    if uses_tools and (problem := missing_parser(serving, engine, accepted)):
        yield f"{rollout.document.place('spec', 'replay', 'engine')}: {problem}", policy is not None


def rollout_warnings(rollout: Manifest[AdapterRollout], manifests: Manifests) -> Iterator[str]:
    yield from _missing_references(rollout, manifests)
    spec = rollout.resource.spec
    for side in _SIDES:
        uri = (ref := getattr(spec, side)) and ref.uri
        if uri and not has_scheme(uri) and not uri.startswith(("/", ".", "~")):
            yield (
                f"{rollout.document.place('spec', side, 'uri')}: {uri} is read as a relative path;"
                f" for a model on the Hub, write hf://{uri}"
            )
    if workload := _workload(rollout, manifests):
        # These are among the errors already.
        with suppress(Problem, InputError):
            yield from _target_warnings(rollout, serving_in(manifests, workload, rollout))
    if not (suite := find(manifests.suites, spec.suite_ref.name, rollout.namespace)):
        return
    for position, source in enumerate(suite.resource.spec.cases):
        if source.uri and "://" not in source.uri:
            yield (
                f"{suite.document.place('spec', 'cases', position)}: the operator cannot read the "
                f"path {source.uri}; in a cluster, use a ConfigMap or a URL"
            )


def _missing_references(rollout: Manifest[AdapterRollout], manifests: Manifests) -> Iterator[str]:
    spec = rollout.resource.spec
    policy = spec.policy_ref.name if spec.policy_ref else None
    service = spec.verify.service if spec.verify else None
    references: list[tuple[str, str | None, Sequence[Manifest[Any]], tuple[str, ...]]] = [
        ("GatePolicy", policy, manifests.policies, ("policyRef",)),
        ("EvalSuite", spec.suite_ref.name, manifests.suites, ("suiteRef",)),
    ]
    # The serving manifests are often kept elsewhere, so these count only if some were given.
    if manifests.workloads:
        target = spec.target
        among = manifests.of_kind(target.kind)
        references += [(target.kind.name, target.name, among, ("target", target.key))]
        if pool := target.load_into:
            keys: tuple[str, ...] = ("target", "loadInto")
            references += [(pool.kind.name, pool.pool, manifests.of_kind(pool.kind), keys)]
            references += [("ConfigMap", config_map_of(pool.pool), manifests.config_maps, keys)]
    if manifests.services:
        references += [("Service", service, manifests.services, ("verify", "service"))]
    for kind, name, given, keys in references:
        if name and not find(given, name, rollout.namespace):
            others = [found.name for found in given]
            hint = "; it is in another namespace" if name in others else did_you_mean(name, others)
            yield (
                f"{rollout.document.place('spec', *keys)}: {kind} {name} is not among the"
                f" manifests, and the rollout stays Pending until it exists{hint}"
            )


def _target_warnings(rollout: Manifest[AdapterRollout], serving: Serving) -> Iterator[str]:
    candidate = rollout.resource.spec.candidate
    if candidate.uri and not serving.pool:
        model = candidate.unresolved().model_copy(update={"sha256": candidate.sha256 or "DIGEST"})
        with suppress(Problem):
            if problem := unloadable(serving, model, render(serving.entries, model)):
                yield f"{rollout.document.place('spec', 'candidate', 'uri')}: {problem}"
    if rollout.resource.spec.target.git:
        return
    for position, entry in enumerate(serving.entries):
        place = rollout.document.place("spec", "target", "set", position)
        is_declared = serving.explicit[entry.field] is not None
        if (entry.is_kserve_uri or entry.key or entry.rewrite) and is_declared:
            yield (
                f"{place}: {serving.title} declares {entry.field}, so applying it again undoes a"
                " promotion; set target.git"
            )
        if not entry.is_own_variable:
            continue
        if is_declared:
            yield (
                f"{place}: {serving.title} declares {entry.env} in env, so applying it again undoes"
                " a promotion; give the first value through envFrom, or set target.git"
            )
        elif serving.effective[entry.field] is None and not serving.has_unread_sources:
            yield (
                f"{place}: nothing gives {entry.env} a first value; add that key to a ConfigMap"
                f" in the envFrom of {serving.title}"
            )
