"""`goldgate.check` and `goldgate.run`: from Python's objects to a request."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar, runtime_checkable

from pydantic import ValidationError

from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import EvalSuiteSpec, LoadedSuite
from goldgate.evaluation.check import CheckRequest
from goldgate.evaluation.local import LocalGate, ProgressListener, selected
from goldgate.library.checking import CheckResult, judge
from goldgate.library.functions import IN_PROCESS, AgentFunction, Functions
from goldgate.library.local_store import open_local_store
from goldgate.library.progress import shown_progress
from goldgate.library.requests import CheckFlags, engine_of, read_models, read_request
from goldgate.library.reserve import for_choosing, for_gating
from goldgate.library.scoring import RunResult, rank
from goldgate.manifests.outputs import read_baseline_file
from goldgate.manifests.reading import read_policy, read_suite, read_uri
from goldgate.release.permissions import read_places
from goldgate.replay.engines.opening import Opener
from goldgate.replay.suites import load_suite
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.model import Model

M = TypeVar("M", bound=Model)
File = str | os.PathLike[str]


@runtime_checkable
class InMemory(Protocol):
    """A model of PEFT's or transformers'."""

    def save_pretrained(self, save_directory: str) -> object: ...


ModelLike = File | InMemory | AgentFunction
"""A path, a URI, a name at the endpoint, a PEFT model, or a plain or async function."""
SuiteLike = File | Mapping[str, Any] | EvalSuiteSpec | LoadedSuite
"""A file with an EvalSuite, or the resource or its `spec` as a dict."""
PolicyLike = File | Mapping[str, Any] | GatePolicySpec


def check(
    *,
    suite: SuiteLike,
    candidate: ModelLike,
    baseline: ModelLike | None = None,
    policy: PolicyLike | None = None,
    base_model: File | None = None,
    baseline_file: File | None = None,
    endpoint: str | None = None,
    engine: Mapping[str, Any] | None = None,
    tool_servers: Mapping[str, str] | None = None,
    reserved: bool = False,
    max_calls: int | None = None,
    estimate: bool = False,
    resume: str | None = None,
    retry: bool = False,
    cache: bool = True,
    database_url: str | None = None,
    progress: bool = True,
) -> CheckResult:
    """Judge a candidate against a baseline, as `goldgate check` does.

    `engine` has the keys of a rollout's `replay.engine`. Bad input raises InputError. Any verdict,
    Error included, is returned.
    """
    file = read_baseline_file(Path(baseline_file)) if baseline_file else None
    given = [candidate] if baseline is None else [candidate, baseline]
    with _named(given, endpoint, engine) as named:
        flags = CheckFlags(
            suite=for_gating(suite_of(suite)) if reserved else suite_of(suite),
            policy=_policy(policy),
            candidate=named.names[0],
            baseline=None if baseline is None else named.names[1],
            base_model=os.fspath(base_model) if base_model else None,
            engine=named,
        )
        request = replace(read_request(flags), resume=resume).with_max_calls(max_calls)
        gate = _gate(request, named, tool_servers, database_url, cache=cache)
        gate.only_estimates = estimate
        with _shown(gate, 1, is_wanted=progress):
            return judge(gate, request, file, retry=retry)


def run(
    *,
    suite: SuiteLike,
    models: Sequence[ModelLike],
    cases: Sequence[str] = (),
    trials: int | None = None,
    base_model: File | None = None,
    endpoint: str | None = None,
    engine: Mapping[str, Any] | None = None,
    tool_servers: Mapping[str, str] | None = None,
    cache: bool = True,
    database_url: str | None = None,
    progress: bool = True,
) -> RunResult:
    """Score models on the same cases and rank them, as `goldgate run` does.

    `cases` are ids or globs. It raises Problem if a model cannot be scored.
    """
    if isinstance(models, str) or not isinstance(models, Sequence) or not models:
        raise InputError("models must be a list of at least one model")
    if trials is not None and not 1 <= trials <= 100:
        raise InputError("trials must be from 1 to 100")
    with _named(models, endpoint, engine) as named:
        base = os.fspath(base_model) if base_model else None
        flags = CheckFlags(suite=suite_of(suite), base_model=base, engine=named)
        request, refs = read_models(flags, named.names)
        gate = _gate(request, named, tool_servers, database_url, cache=cache)
        globs = [cases] if isinstance(cases, str) else cases
        chosen = for_choosing(selected(request.suite, globs, []), globs)
        gate.suite = chosen.model_copy(update={"trials": trials or chosen.trials})
        with _shown(gate, len(refs), is_wanted=progress):
            result = rank(gate, refs)
    if result.problem:
        raise result.problem
    return result


def suite_of(suite: SuiteLike) -> LoadedSuite:
    if isinstance(suite, LoadedSuite):
        return suite
    if isinstance(suite, str | os.PathLike):
        return read_suite(Path(suite))
    spec = _spec(EvalSuiteSpec, suite, "suite")
    if any(source.config_map for source in spec.cases):
        raise InputError("suite: a configMap is read from manifests, so give their file or folder")
    return load_suite(spec, read_uri)


def _policy(policy: PolicyLike | None) -> GatePolicySpec:
    if isinstance(policy, str | os.PathLike):
        return read_policy(Path(policy))
    return _spec(GatePolicySpec, policy or {}, "policy")


def _spec(kind: type[M], given: object, title: str) -> M:
    is_resource = isinstance(given, Mapping) and "kind" in given
    try:
        return kind.model_validate(given.get("spec", {}) if is_resource else given)  # type: ignore[attr-defined]
    except ValidationError as error:
        raise InputError(f"{title}: {describe(error)}") from None


@dataclass(frozen=True)
class _Named:
    """Models by the names that a command line would give them, and the engine that knows those."""

    names: list[str]
    engine: EngineSpec
    opener: Opener | None = None

    def over(self, given: EngineSpec | None) -> EngineSpec:
        return self.engine


@contextmanager
def _named(
    models: Sequence[ModelLike], endpoint: str | None, engine: Mapping[str, Any] | None
) -> Iterator[_Named]:
    settings = dict(engine or {})
    functions = [each for each in models if callable(each) and not isinstance(each, InMemory)]
    if functions:
        if len(functions) < len(models) or endpoint or settings.keys() & {"type", "url"}:
            raise InputError(
                "a function is compared only with functions, and needs no endpoint: wrap the other"
                " model in a function too"
            )
        known = Functions()
        yield _Named([*map(known.add, functions)], engine_of(IN_PROCESS | settings), known.open)
        return
    spec = engine_of(({"type": "endpoint", "url": endpoint} if endpoint else {}) | settings)
    with ExitStack() as stack:
        yield _Named([*map(partial(_name, stack, spec), models)], spec)


def _name(stack: ExitStack, engine: EngineSpec, model: object) -> str:
    if isinstance(model, str | os.PathLike):
        return str(os.fspath(model))
    if not isinstance(model, InMemory):
        raise InputError(
            f"{type(model).__name__} is no model: give a path, a URI, a name, a PEFT model or a"
            " function"
        )
    if not engine.loads_weights:
        raise InputError("a model in memory is not at the endpoint: leave endpoint out")
    if [*getattr(model, "peft_config", ())] != ["default"]:
        raise InputError(
            "a model in memory must be a PEFT model with one adapter, named default: save any"
            " other, and give its path"
        )
    # What is judged is what would be shipped, and it is known by the same digest.
    folder = stack.enter_context(TemporaryDirectory(prefix="goldgate-in-memory-"))
    model.save_pretrained(folder)
    return folder


def _gate(
    request: CheckRequest,
    named: _Named,
    tool_servers: Mapping[str, str] | None,
    database_url: str | None,
    *,
    cache: bool,
) -> LocalGate:
    pairs = [f"{name}={place}" for name, place in (tool_servers or {}).items()]
    places = read_places(pairs, request.suite.agent)
    store, suite = open_local_store(database_url), request.suite
    return LocalGate(
        store, suite, request.engine, os.environ, cache, tool_servers=places, opener=named.opener
    )


@contextmanager
def _shown(gate: LocalGate, runs: int, *, is_wanted: bool) -> Iterator[None]:
    with ExitStack() as stack:
        shown = stack.enter_context(shown_progress(runs)) if is_wanted else ProgressListener()
        gate.listener = shown
        yield
