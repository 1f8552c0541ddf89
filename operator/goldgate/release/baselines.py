"""What a candidate is compared with."""

from collections.abc import Callable
from typing import Any, NamedTuple

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.policy import GatePolicySpec
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.uris import base_uri
from goldgate.release.history import ReleaseHistory, is_same
from goldgate.targets.servers import Weights, servers_in
from goldgate.targets.serving import Serving

_FIRST_SET, _SECOND_SET = "", "second"


class Rivals(NamedTuple):
    baseline: ModelIdentity | None
    """None asks for the candidate's base model."""
    serving: ModelIdentity | None = None
    """What serves, where that is not the baseline: its gains must not be given back."""


def choose_rivals(
    history: ReleaseHistory,
    candidate: ModelRef,
    stated: ModelRef | None,
    target: Serving | None,
    engine: EngineSpec,
) -> Rivals:
    """The pin, or else the `stated` baseline, or else what the target shows."""
    if history.baseline:
        baseline: ModelIdentity | None = history.baseline.model
    else:
        baseline = stated.unresolved() if stated else _shown(target, candidate, engine)
    served = history.served
    model = served.model if served and served.is_compared else None
    can_be_replayed = model and (model.uri is not None) == engine.loads_weights
    return Rivals(baseline, model if can_be_replayed and not is_same(model, baseline) else None)


def choose_draws(
    history: ReleaseHistory, candidate: ModelIdentity, baseline: ModelIdentity | None
) -> str:
    """A set of the baseline's seeds on which what serves was not picked, as it was lucky there.

    Two sets take turns, so the baseline's trials are paid for twice at most.
    """
    served = history.served
    if not (served and served.model) or is_same(served.model, baseline):
        return _FIRST_SET
    if is_same(served.model, candidate):
        return served.draws or _FIRST_SET
    if not served.is_compared:
        return _FIRST_SET
    if served.draws is None:
        return digest_of(served.model.fingerprint)
    return _SECOND_SET if served.draws == _FIRST_SET else _FIRST_SET


def inputs_digest(suite: str, policy: GatePolicySpec) -> str:
    return digest_of([suite, policy.digest])


def question_digest(inputs: str | None, engine: dict[str, Any], rivals: Rivals) -> str:
    """Of all that could change the verdict on the same candidate."""
    baseline, serving = (model and model.to_json() for model in rivals)
    return digest_of([inputs, engine, baseline, *filter(None, [serving])])


def on_served_base(
    model: ModelRef,
    target: Serving,
    proposed: str | None,
    can_read: Callable[[Weights], bool] = lambda weights: not weights.is_private,
) -> ModelRef:
    """A baseline on the workload's base, as it would share the faults of the `proposed` one.

    That stands in only where the workload's is unknown, or out of the replay's reach.
    """
    served = _served_base(target, proposed)
    bases = [each for each in (proposed, served and served.uri) if each]
    if model.uri is None or any(Weights(place=base).is_at(model.uri) for base in bases):
        return model.model_copy(update={"base_model": None})
    is_other = served and can_read(served) and not (proposed and served.is_at(proposed))
    return model.model_copy(update={"base_model": served.uri if served and is_other else proposed})


def _served_base(target: Serving, proposed: str | None) -> Weights | None:
    servers = servers_in(target.workload.server_pod, target.entries, target.config_maps)
    # Where a whole model is gated, what the server loads is under nothing.
    under = (s.weights for s in servers if s.takes_adapters or (proposed and s.command.is_server))
    return next((weights for weights in under if weights.place), None)


def _shown(target: Serving | None, candidate: ModelRef, engine: EngineSpec) -> ModelIdentity | None:
    if target is None:
        raise _unknown("the workload is not among the manifests", "add it to them")
    if named := target.named(engine):
        return on_served_base(named, target, candidate.base_model).unresolved()
    field = target.entries[0].field
    if engine.loads_weights and not (target.effective[field] or target.has_unread_sources):
        base, proposed = _served_base(target, candidate.base_model), candidate.base_model
        if base is None or base.is_private or (proposed and base.is_at(proposed)):
            return None
        return ModelIdentity(uri=base_uri(base.place or ""), sha256=base.digest)
    raise _unknown(
        f"{field} of {target.title} does not show what is serving",
        "give it a first value in an envFrom ConfigMap",
    )


def _unknown(cause: str, remedy: str) -> Problem:
    message = f"{cause}, so there is nothing to compare with: set spec.baseline, or {remedy}"
    return Problem(Reason.BASELINE_UNKNOWN, message)
