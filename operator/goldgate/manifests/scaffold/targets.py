"""From what is served to the field that gates it, and a candidate that equals it."""

import re
from dataclasses import dataclass, field
from typing import Any

from goldgate.api.models import ModelRef
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.target import TargetEntry
from goldgate.api.uris import base_uri, check_typed, split_digest
from goldgate.manifests.scaffold.patches import CannotGate, by_fetching, by_variable
from goldgate.manifests.scaffold.site import WorkloadContext
from goldgate.targets.kserve import READ_BY_BOTH, from_kserve
from goldgate.targets.mounts import is_shared, on_volume
from goldgate.targets.served import HUB_NAME, Served
from goldgate.targets.serving import Serving
from goldgate.targets.slots import env_entry, refers_to, words
from goldgate_scorers.errors import InputError

_USE_FETCH = (
    "add an init container that runs `goldgate fetch $(ADAPTER) DIR`, give ADAPTER the present"
    " weights' URI in an envFrom ConfigMap, and have the server load DIR (docs/targets.md)"
)
_CLAIM = "pvc://"


class _OutOfReach(InputError):
    pass


@dataclass
class Gated:
    entries: list[TargetEntry]
    candidate: ModelRef
    needs_baseline: bool
    """Whether the operator could not read the same model, on the same base, from the field."""
    notes: list[str] = field(default_factory=list)
    if_patched: list[str] = field(default_factory=list)
    """Notes that do not hold for a promotion through Git."""


def gate_for(site: WorkloadContext, served: Served, *, by_name: bool) -> Gated:
    """Raises InputError or Problem, whose message follows the workload's name."""
    gated = _in_kserve_field(site, served, by_name=by_name) or _in_pod(
        site, served, by_name=by_name
    )
    gated.if_patched = _ownership(site, served, gated.entries[0])
    return gated


def _in_pod(site: WorkloadContext, served: Served, *, by_name: bool) -> Gated:
    entry = _entry(site, served)
    try:
        [text] = _read(site, [entry])
    except Problem as problem:
        if problem.reason is not Reason.SHELL_STRING:
            raise
        cause = f"has {entry['flag']} inside a shell string, which cannot be edited safely"
        raise CannotGate(cause, by_variable(site, served)) from None
    if text is None:
        raise InputError(
            f"gives {entry['env']} no value that can be read: put what is serving in a ConfigMap"
            " of its envFrom, and with -f give that manifest too"
        )
    notes: list[str] = []
    if by_name:
        return _by_name(entry, text, notes, is_location=served.is_fetched or served.is_adapter)

    entries, sha256 = [entry], None
    try:
        uri = _uri(site, served, text, notes)
    except _OutOfReach as error:
        raise CannotGate(str(error), by_fetching(site, served)) from None
    if served.is_fetched or "#sha256=" in text:
        uri, sha256 = split_digest(uri)
    elif "://" in text or text.startswith("/"):
        # Only `goldgate fetch` reads the default's #sha256=.
        entry["value"] = "{uri}"
    elif served.takes_revision:
        entry["value"] = "{repo}@{revision}"
    else:
        entry["value"] = "{repo}"
        if revision := _revision(site, served):
            entries.append(revision[0] | {"value": "{revision}"})
            uri = f"{uri}@{revision[1]}"
    if entry.get("value") in ("{uri}", "{repo}") and len(entries) == 1:
        notes.append(
            "The server is told only a name, so nothing checks that it loads the bytes that were"
            f" judged, and each release needs a name of its own. To mend both, {_USE_FETCH}."
        )
    base = _base(site, served.base, notes) if served.base else None
    if served.server is None:
        notes.append(
            "The server's base model is not seen. If this is an adapter, promotions are held until"
            " the pod's arguments or environment name its base (docs/targets.md)."
        )
    candidate = ModelRef(uri=uri, sha256=sha256, base_model=base)
    needs_baseline = entry.get("value") == "{repo}"
    return Gated([TargetEntry(**each) for each in entries], candidate, needs_baseline, notes)


def _by_name(entry: dict[str, Any], text: str, notes: list[str], *, is_location: bool) -> Gated:
    """A path or URI keeps its folder, and the endpoint knows each release by what follows."""
    folder, _, name = text.partition("#")[0].rstrip("/").rpartition("/")
    if not (is_location and (text.startswith("/") or "://" in text)) or not text.endswith(name):
        candidate, template = text, None
    else:
        candidate, template = name, folder.replace("{", "{{").replace("}", "}}") + "/{model}"
    if is_location:
        notes.append(
            f"The endpoint must serve {text} as {candidate}, and each later release likewise."
            " Nothing checks that it has the same weights."
        )
    target = TargetEntry(**entry, value=template)
    return Gated([target], ModelRef(model=candidate), template is not None, notes)


def _in_kserve_field(site: WorkloadContext, served: Served, *, by_name: bool) -> Gated | None:
    entry: dict[str, Any] = {"adapterUri": served.name} if served.is_adapter else {"modelUri": True}
    try:
        [text] = _read(site, [entry])
    except Problem:
        return None
    if text is None:
        return None
    notes: list[str] = []
    if by_name:
        return _by_name(entry, text, notes, is_location=True)
    uri, base = _kserve_source(text, notes), None
    if served.is_adapter and (under := _read(site, [{"modelUri": True}])[0]):
        base = _kserve_source(under, notes)
    is_on_a_claim = text.startswith(_CLAIM)
    target = TargetEntry(**entry, value="pvc:/{path}" if is_on_a_claim else None)
    return Gated([target], ModelRef(uri=uri, base_model=base), is_on_a_claim, notes)


def _kserve_source(text: str, notes: list[str]) -> str:
    if text.startswith(_CLAIM):
        claim = text.removeprefix(_CLAIM).partition("/")[0]
        notes.append(f"Ray's workers must see {text} too: mount that claim at /{claim} there.")
        return f"/{text.removeprefix(_CLAIM)}"
    if not text.startswith(READ_BY_BOTH):
        raise InputError(
            f"loads {text}, which no Ray worker can read: publish it at hf://, s3:// or gs://, or"
            " give a server that has it with --endpoint"
        )
    return from_kserve(text)


def _entry(site: WorkloadContext, served: Served) -> dict[str, Any]:
    command = served.command
    if variable := command.variable(served.text):
        return _variable_entry(served, variable)
    if command.has_variables(served.text):
        raise CannotGate(f"builds {served.text} from a variable", by_variable(site, served))
    if served.field is None:
        cause = f"names {served.text} in a place that goldgate cannot write"
        raise CannotGate(cause, by_variable(site, served))
    return dict(served.field)


def _variable_entry(served: Served, name: str) -> dict[str, Any]:
    container = served.command.container
    is_referred_to = any(refers_to(word, name) for word in words(container))
    return {"env": name} if is_referred_to else {"env": name, "container": container["name"]}


def _read(site: WorkloadContext, entries: list[dict[str, Any]]) -> list[str | None]:
    """As the operator will."""
    targets = [TargetEntry(**entry) for entry in entries]
    values = Serving(site.workload, targets, site.config_maps).effective.values()
    return [value.replace("$$", "$") if value else None for value in values]


def _ownership(site: WorkloadContext, served: Served, entry: TargetEntry) -> list[str]:
    if entry.is_own_variable and not env_entry(served.command.container, entry.env or ""):
        client_side = (
            f"Sync {site.workload.title} with server-side apply, as a client-side one removes what"
            " goldgate has set in a custom resource (docs/targets.md)."
        )
        return [] if site.workload.is_built_in else [client_side]
    return [
        f"If Git declares {entry.env or entry.flag or entry.field} in {site.workload.title}, its"
        " next sync undoes a promotion. Give --git-url, --git-file and --git-path, which set"
        " target.git and pin it in the policy, so that a promotion is a commit (docs/gitops.md)."
    ]


def _uri(site: WorkloadContext, served: Served, text: str, notes: list[str]) -> str:
    """Where the Ray workers would find it."""
    if "://" in text:
        check_typed(text)
        return text
    if not served.is_fetched and HUB_NAME.fullmatch(text.partition("@")[0]):
        return f"hf://{text}"
    if not text.startswith("/"):
        raise InputError(
            f"names {text}, which is neither a URI, a Hub repository nor an absolute path. If a"
            " server knows a model by that name, give that server with --endpoint"
        )
    name, _ = on_volume(served.command.container, text.partition("#")[0])
    if not is_shared(site.workload.server_pod, name):
        where = f"the pod's own volume {name}" if name else "its image"
        raise _OutOfReach(
            f"loads {text} from {where}, which no Ray worker can read and no release can reach"
        )
    notes.append(f"Ray's workers must see {text} too: mount the volume {name} there.")
    return text


def _revision(site: WorkloadContext, served: Served) -> tuple[dict[str, Any], str] | None:
    """The field that holds a whole model's commit, and that commit."""
    if served.is_adapter or not (text := _revision_text(served)):
        return None
    variable = served.command.variable(text)
    entry = _variable_entry(served, variable) if variable else {"flag": "--revision"}
    [commit] = _read(site, [entry])
    if not re.fullmatch(r"[0-9a-f]{40}", commit or ""):
        raise InputError(
            f"serves the revision {commit or text}, which does not say for good what is serving:"
            " write the commit's 40 digits there"
        )
    return entry, commit or ""


def _revision_text(model: Served) -> str | None:
    in_environment = "$(REVISION)" if "REVISION" in model.command.environment else None
    # Only the server that reads MODEL_ID reads REVISION.
    default = None if model.command.is_vllm else in_environment
    return next(iter(model.command.values("--revision")), default)


def _base(site: WorkloadContext, base: Served, notes: list[str]) -> str | None:
    text = base.command.expanded(base.text) or base.text
    try:
        uri, _ = split_digest(_uri(site, base, text, notes))
    except (InputError, Problem):
        notes.append(
            f"The base model {text} cannot be read from outside the pod, so promotions are held."
            " Have `goldgate fetch` load it, or name a copy in candidate.baseModel and the policy's"
            " restrictions.baseModel, and add baseModel to acceptDifferences (docs/targets.md)."
        )
        return None
    if HUB_NAME.fullmatch(text):
        return base_uri(text, base.command.expanded(_revision_text(base) or ""))
    return uri
