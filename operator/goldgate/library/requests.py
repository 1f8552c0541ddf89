"""What to check, read from flags and manifests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from goldgate.api.models import ModelRef, base_uri, check_typed, has_scheme
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import AdapterRollout, AdapterRolloutSpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.check import CheckRequest
from goldgate.gate.floors import check_policy
from goldgate.manifests.reading import (
    Manifest,
    Manifests,
    find,
    read_manifests,
    read_policy,
    read_suite,
)
from goldgate.manifests.rollout_checks import pool_in, serving_in
from goldgate.manifests.scaffold.golden import read_agent
from goldgate.release.history import on_served_base
from goldgate.release.permissions import check_restrictions
from goldgate.release.runs import case_infos
from goldgate.replay.suites import check_tools_offered
from goldgate.replay.weights.folders import ADAPTER_CONFIG
from goldgate.targets.serving import Serving
from goldgate_scorers.errors import InputError, describe


class EngineChoice(Protocol):
    def over(self, given: EngineSpec | None) -> EngineSpec:
        """The engine to use, where a rollout has `given` its own."""


def engine_of(fields: Mapping[str, Any]) -> EngineSpec:
    try:
        return EngineSpec.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"the engine: {describe(error)}") from None


@dataclass(frozen=True, kw_only=True)
class CheckFlags:
    suite: Path | LoadedSuite | None
    manifests: list[Path] = field(default_factory=list)
    rollout: str | None = None
    base_model: str | None
    engine: EngineChoice
    policy: Path | GatePolicySpec | None = None
    candidate: str | None = None
    baseline: str | None = None


def read_models(flags: CheckFlags, names: Sequence[str]) -> tuple[CheckRequest, list[ModelRef]]:
    """Read the request and models of `run`. By default the model is the rollout's candidate."""
    if flags.suite and not names:
        raise InputError("--model is missing")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--model {twice[0]} is given twice")
    request = read_request(replace(flags, candidate=next(iter(names), None)))
    flags = replace(flags, base_model=flags.base_model or request.base_model)
    others = [_ref(name, flags, request.engine) for name in names[1:]]
    return request, [request.candidate, *filter(None, others)]


def read_request(flags: CheckFlags) -> CheckRequest:
    """Read what to check from the flags and manifests. A flag overrides the manifests."""
    if bool(flags.suite) == bool(flags.manifests):
        raise InputError("give either --suite FILE or -f MANIFESTS")
    request = _from_flags(flags, flags.suite) if flags.suite else _from_manifests(flags)
    for ref in (request.candidate, request.baseline):
        if ref and ref.uri:
            check_typed(ref.uri)
    if request.engine.type in ("endpoint", "vllm"):
        try:
            check_tools_offered(request.suite)
        except Problem as problem:
            raise InputError(str(problem)) from None
    if request.policy.thresholds:
        check_policy(request.policy, case_infos(request.suite))
    return request


def _from_flags(flags: CheckFlags, suite: Path | LoadedSuite) -> CheckRequest:
    engine = flags.engine.over(None)
    candidate = _ref(flags.candidate, flags, engine)
    if candidate is None:
        raise InputError("--candidate is missing")
    policy = _given_policy(flags) or GatePolicySpec()
    loaded = read_suite(suite) if isinstance(suite, Path) else suite
    return CheckRequest(loaded, policy, engine, candidate, _ref(flags.baseline, flags, engine))


def _given_policy(flags: CheckFlags) -> GatePolicySpec | None:
    return read_policy(flags.policy) if isinstance(flags.policy, Path) else flags.policy


def _from_manifests(flags: CheckFlags) -> CheckRequest:
    manifests = read_manifests(flags.manifests)
    rollouts = [r for r in manifests.rollouts if flags.rollout in (None, r.name)]
    if len(rollouts) != 1:
        names = ", ".join(r.name for r in manifests.rollouts) or "none"
        raise InputError(f"name one AdapterRollout with --rollout; the manifests have {names}")
    rollout = rollouts[0]
    spec = rollout.resource.spec
    suite = find(manifests.suites, spec.suite_ref.name, rollout.namespace)
    if suite is None:
        raise rollout.document.error(
            "this EvalSuite is not among the manifests", "spec", "suiteRef"
        )
    policy = _given_policy(flags) or _policy(manifests, rollout)
    try:
        check_restrictions(rollout.resource, policy)
    except Problem as problem:
        raise rollout.document.error(problem.message, "spec") from None
    if spec.candidate.name.endswith("/*") and not flags.candidate:
        raise InputError(
            f"the rollout follows {spec.candidate.name}: name a folder with --candidate"
        )
    engine = flags.engine.over(spec.replay.engine)
    if engine.is_preview:
        raise InputError(
            "only the operator can start copies of a pod: run the two servers yourself, and give"
            " --endpoint, --candidate-endpoint, --baseline and --candidate"
        )
    flags = replace(flags, base_model=flags.base_model or spec.candidate.base_model)
    loaded, target = manifests.load_suite(suite), _target(manifests, rollout)
    return CheckRequest(
        loaded,
        policy,
        engine,
        _ref(flags.candidate, flags, engine) or _on_base(spec.candidate.at(), flags),
        _baseline(flags, engine, spec, target),
        has_rollout=True,
        base_model=flags.base_model,
        target=target,
        serves_system=spec.target.writes_system,
        replays_as_the_rollout=engine.type == spec.replay.engine.type,
    )


def with_own(
    request: CheckRequest, endpoint: str | None, prompt: Path | None, baseline_prompt: Path | None
) -> CheckRequest:
    """The request with what only one side has."""

    def prompted(ref: ModelRef, path: Path | None) -> ModelRef:
        return ref.model_copy(update=read_agent(path, None))

    if endpoint and request.engine.loads_weights:
        raise InputError("--candidate-endpoint needs --endpoint, which is the baseline's server")
    if baseline_prompt and request.baseline is None:
        raise InputError("--baseline-system needs --baseline")
    own = endpoint and engine_of({"type": request.engine.type, "url": endpoint}).url
    is_another = own and own.rstrip("/") != (request.engine.url or "").rstrip("/")
    return replace(
        request,
        candidate=prompted(request.candidate, prompt),
        baseline=request.baseline and prompted(request.baseline, baseline_prompt),
        candidate_endpoint=own if is_another else None,
        # A prompt that is tried here is as much a part of the candidate as its weights.
        serves_system=request.serves_system or bool(prompt),
    )


def _on_base(candidate: ModelRef, flags: CheckFlags) -> ModelRef:
    base = flags.base_model if candidate.uri else candidate.base_model
    return candidate.model_copy(update={"base_model": base})


def _baseline(
    flags: CheckFlags, engine: EngineSpec, spec: AdapterRolloutSpec, target: Serving | None
) -> ModelRef | None:
    """The baseline, on the base that it has in production. --base-model is the candidate's."""
    given = _ref(flags.baseline, flags, engine)
    if not engine.loads_weights or (given is None and spec.baseline):
        return given or spec.baseline
    if target is None:
        stated = spec.candidate.base_model
        if given and given.base_model and stated and _is_within_reach(base_uri(stated)):
            return _ref(given.name, replace(flags, base_model=stated), engine)
        return given
    if given and Path(given.name).is_dir():
        if not Path(given.name, ADAPTER_CONFIG).exists():
            return given.model_copy(update={"base_model": None})
    elif given and not flags.base_model:
        # It may be a whole model, and an adapter names a base of its own.
        return given
    named = given or target.named(engine)
    return named and on_served_base(
        named, target, flags.base_model, lambda base: _is_within_reach(base_uri(base.place or ""))
    )


def _is_within_reach(uri: str) -> bool:
    """Whether this machine can read the weights, which it seldom can at a pod's path."""
    return has_scheme(uri) or Path(uri).is_dir()


def _policy(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> GatePolicySpec:
    ref = rollout.resource.spec.policy_ref
    if ref is None:
        return GatePolicySpec()
    if policy := find(manifests.policies, ref.name, rollout.namespace):
        return policy.resource.spec
    raise rollout.document.error("this GatePolicy is not among the manifests", "spec", "policyRef")


def _target(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> Serving | None:
    """What the workload among the manifests would start on."""
    target = rollout.resource.spec.target
    workload = find(manifests.of_kind(target.kind), target.name, rollout.namespace)
    if workload is None or (target.load_into and not pool_in(manifests, rollout)):
        return None
    try:
        serving = serving_in(manifests, workload, rollout)
        _ = serving.effective
    except Problem as problem:
        raise workload.document.error(f"{target.title} {problem.message}") from None
    return serving


def _ref(text: str | None, flags: CheckFlags, engine: EngineSpec) -> ModelRef | None:
    if text is None:
        return None
    is_the_base = flags.base_model and base_uri(flags.base_model) == text
    base = None if is_the_base else flags.base_model
    fields = {"uri": text, "baseModel": base} if engine.loads_weights else {"model": text}
    try:
        ref = ModelRef.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{text!r}: {describe(error)}") from None
    if ref.uri:
        check_typed(ref.uri)
    return ref
