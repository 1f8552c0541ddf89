"""Whether a workload would serve a model as it was evaluated."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal

from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.policy import Difference
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.target import Values
from goldgate.api.uris import base_uri, hub_place_in, names_commit
from goldgate.targets.commands import commands_in
from goldgate.targets.differences import SettingDifference, differences, tool_parser
from goldgate.targets.flags import Flags
from goldgate.targets.servers import Server, Weights, servers_in
from goldgate.targets.serving import Serving

_LONGEST_CLAUSE = 500


def mismatch(
    serving: Serving,
    model: ModelIdentity,
    engine: EngineSpec,
    accepted: Collection[Difference],
    values: Values | None = None,
    *,
    offers_tools: bool = False,
) -> Problem | None:
    """Looks at the pod with `values` written, or as it is. Raises if they cannot be written."""
    for entry in serving.entries:
        value = (values or {}).get(entry.field)
        if value and (cause := serving.workload.inability(entry, value)):
            return Problem(Reason.PLATFORM_UNSUPPORTED, f"{serving.title} {cause}")
    problem = as_problem(list(_unaccepted(serving, model, engine, accepted, values)))
    return problem or (missing_parser(serving, engine, accepted) if offers_tools else None)


def foreseen(
    serving: Serving, asked: ModelRef, engine: EngineSpec, accepted: Collection[Difference]
) -> list[SettingDifference]:
    """The differences that show before the weights are resolved."""
    base = asked.base_model and base_uri(asked.base_model)
    if not base or any(entry.writes("baseModel") for entry in serving.entries):
        # The weights that the pod names may be the ones that a promotion replaces.
        accepted = [*accepted, "baseModel", "revision"]
    model = asked.unresolved().model_copy(update={"base_model": base})
    return list(_unaccepted(serving, model, engine, accepted, None))


def _unaccepted(
    serving: Serving,
    model: ModelIdentity,
    engine: EngineSpec,
    accepted: Collection[Difference],
    values: Values | None,
) -> Iterator[SettingDifference]:
    # Nothing is known of how the server behind an engine's url is set up.
    if not engine.loads_weights:
        return
    servers = _servers(serving, values)
    for server in servers:
        for found in differences(server, model, engine):
            if found.name not in accepted:
                yield _about(server, found)
    base = None if servers or "baseModel" in accepted else model.base_model
    if base and not _mentions(serving, values, base):
        yield SettingDifference(
            "baseModel",
            f"no container shows the base model that it loads, and the replay's is {base}: name"
            " that in the server's arguments or environment",
        )


def _mentions(serving: Serving, values: Values | None, base: str) -> bool:
    """All that can be asked of a program whose flags are not known."""
    workload = serving.workload if values is None else serving.patched(values)
    commands = list(commands_in(workload.server_pod, serving.config_maps))
    texts = [re.sub(r"^--?[-\w]+=", "", word) for each in commands for word in each.words]
    texts += [value for each in commands for value in each.environment.values()]
    place = hub_place_in(base)
    names = [base, *([place._replace(revision=None).uri] if place else [])]
    return any(Weights(place=text).is_at(name) for text in texts for name in names)


def missing_parser(
    serving: Serving, engine: EngineSpec, accepted: Collection[Difference]
) -> Problem | None:
    """For a suite that offers tools: transformers reads calls that this server would not."""
    if engine.type != "transformers" or "toolParser" in accepted:
        return None
    text = (
        "has no tool parser, and the replay reads tool calls: give it --enable-auto-tool-choice"
        " and --tool-call-parser"
    )
    return as_problem(
        [
            _about(server, SettingDifference("toolParser", text))
            for server in _servers(serving, None)
            if server.command.is_vllm and tool_parser(server.flags) == tool_parser(Flags(()))
        ]
    )


def as_problem(found: list[SettingDifference]) -> Problem | None:
    if not found:
        return None
    clauses = "; ".join(dict.fromkeys(each.text for each in found))
    names = ", ".join(dict.fromkeys(each.name for each in found))
    return Problem(
        Reason.SERVING_MISMATCH,
        f"{clauses}. To promote all the same, set acceptDifferences: [{names}] in the GatePolicy",
    )


def integrity(
    serving: Serving, model: ModelIdentity, values: Values
) -> Literal["Digest", "NameOnly"]:
    """Digest only if no other weights, base or prompt could answer to what the pod is told."""
    is_pinned = (
        _is_written(model.uri, model.sha256, values)
        and (model.system is None or any(entry.writes("system") for entry in serving.entries))
        and (model.base_model is None or _pins_base(serving, model, values))
    )
    return "Digest" if is_pinned else "NameOnly"


def _is_written(uri: str | None, digest: str | None, values: Values) -> bool:
    place = hub_place_in(uri)
    marks = [mark for mark in (digest, place and place.revision) if mark]
    return bool(digest) and any(m in (value or "") for m in marks for value in values.values())


def _pins_base(serving: Serving, model: ModelIdentity, values: Values) -> bool:
    place = hub_place_in(model.base_model)
    writes_base = any(entry.writes("baseModel") for entry in serving.entries)
    if writes_base and _is_written(model.base_model, model.base_sha256, values):
        return True
    shown = []
    # A release from before target.set was edited has other fields.
    with suppress(Problem, KeyError):
        shown = [server.weights for server in _servers(serving, values)]
    return bool(shown and model.base_sha256) and all(
        each.digest == model.base_sha256 or names_commit(each.revision, place and place.revision)
        for each in shown
    )


def _servers(serving: Serving, values: Values | None) -> list[Server]:
    workload = serving.workload if values is None else serving.patched(values)
    return servers_in(workload.server_pod, serving.entries, serving.config_maps)


def _about(server: Server, found: SettingDifference) -> SettingDifference:
    text = found.text
    if len(text) > _LONGEST_CLAUSE:
        text = f"{text[: _LONGEST_CLAUSE // 2]}…{text[-_LONGEST_CLAUSE // 2 :]}"
    return found._replace(text=f"container {server.command.container['name']} {text}")
