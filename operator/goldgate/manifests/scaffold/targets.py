"""A workload's context, the field that gates what it serves, or a patch to give it one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from goldgate.api.meta import DEPLOYMENT, WORKLOAD_KINDS, Json, Kind
from goldgate.api.models import ModelRef, base_uri, check_typed, has_scheme, split_digest
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry
from goldgate.manifests.kube_shapes import as_stored, as_workload, initial_values
from goldgate.manifests.reading import Manifest, as_yaml, find, read_manifests
from goldgate.targets.commands import Command, commands_in, is_shared, on_volume
from goldgate.targets.kinds import kind_of
from goldgate.targets.kinds.apps import ArgoRollout
from goldgate.targets.kinds.kserve import READ_BY_BOTH, from_kserve
from goldgate.targets.servers import HUB_NAME, MODEL_FLAGS, Served
from goldgate.targets.serving import Serving, unescape
from goldgate.targets.slots import containers, env_entry, refers_to, words
from goldgate.targets.workload import Workload, at
from goldgate_scorers.errors import InputError

_KINDS = ", ".join(kind.name for kind in WORKLOAD_KINDS.values())
_SHORT_NAMES = {
    **{"deploy": "deployment", "sts": "statefulSet", "lws": "leaderWorkerSet"},
    **{"ro": "argoRollout", "isvc": "inferenceService", "llmisvc": "llmInferenceService"},
}


@dataclass(frozen=True)
class WorkloadContext:
    workload: Workload
    namespace: str | None
    config_maps: dict[str, dict[str, str]]
    services: list[Json]
    existing: set[tuple[str, str]]
    """The kind and name of each suite, rollout and ConfigMap beside it."""
    policies: dict[str, GatePolicySpec]

    @property
    def key(self) -> str:
        """The field of `target` that names the workload."""
        return next(key for key, kind in WORKLOAD_KINDS.items() if kind == self.workload.kind)


def kind_and_name(text: str) -> tuple[Kind | None, str]:
    """Split NAME, or KIND/NAME as kubectl takes it."""
    given, _, name = text.rpartition("/")
    word = given.lower().partition(".")[0]
    for key, kind in WORKLOAD_KINDS.items():
        if word in (key.lower(), kind.name.lower(), kind.plural) or _SHORT_NAMES.get(word) == key:
            return kind, name
    if given:
        raise InputError(f"{text} is not the name of a {_KINDS}: give a file with -f")
    return None, name


def template_holder(workload: Workload) -> str | None:
    """The Deployment to gate in its place, if it takes its pods from one."""
    return workload.referenced_deployment if isinstance(workload, ArgoRollout) else None


def from_files(
    paths: Sequence[Path], kind: Kind | None, name: str, namespace: str | None
) -> WorkloadContext:
    manifests = read_manifests(paths)

    def resolved(found: Manifest[Any]) -> Manifest[Any]:
        is_rollout = found.resource["kind"] == "Rollout"
        holder = template_holder(as_workload(found.document)) if is_rollout else None
        return (holder and find(manifests.of_kind(DEPLOYMENT), holder, found.namespace)) or found

    named = (
        resolved(each)
        for each in manifests.workloads
        if name in ("", each.name)
        and kind in (None, kind_of(each.resource))
        and (namespace is None or each.namespace in (None, namespace))
    )
    chosen = list({id(each): each for each in named}.values())
    if not chosen:
        known = [f"{w.namespace or ''}/{w.name}".lstrip("/") for w in manifests.workloads]
        cause = f"the manifests have {', '.join(known)}" if known else f"give a {_KINDS} with -f"
        raise InputError(f"no such workload: {cause}")
    if len(chosen) > 1:
        places = ", ".join(
            f"{each.resource['kind'].lower()}/{each.name} at {each.document.place()}"
            for each in chosen
        )
        raise InputError(f"there are several workloads, {places}: name one, or render overlays")
    [found] = chosen
    workload, namespace = as_workload(found.document), found.namespace or namespace

    def is_beside(other: str | None) -> bool:
        return None in (other, namespace) or other == namespace

    own: list[Manifest[Any]] = [*manifests.suites, *manifests.rollouts, *manifests.config_maps]
    return WorkloadContext(
        workload,
        namespace,
        initial_values(manifests, workload, namespace),
        [as_stored(each.document) for each in manifests.services if is_beside(each.namespace)],
        {(each.document.value["kind"], each.name) for each in own if is_beside(each.namespace)},
        {each.name: each.resource.spec for each in manifests.policies if is_beside(each.namespace)},
    )


# The patch that would let a workload be gated, for one that `goldgate init` has to refuse.

IMAGE = "REGISTRY/goldgate"
UNKNOWN_URI = "hf://OWNER/NAME"
_SOURCE = re.compile(r"(hf|s3|gs)://[^\s\"']+")


def _patch_advice(before: Workload, after: Workload, config_map: Json, steps: list[str]) -> str:
    """How to get from one to the other. `steps` are what the patch cannot know."""
    advice = (
        "To make it fit, add this ConfigMap and apply this JSON patch (kustomize's `patches`, or"
        " `kubectl patch --type=json --patch-file`), then run init again."
    )
    patch = as_yaml(json_patch(before, after))
    return "\n".join([advice, *steps, f"---\n{as_yaml(config_map)}---\n{patch}".rstrip()])


class CannotGate(InputError):
    def __init__(self, cause: str, remedy: str | None) -> None:
        general = "Have it read the model from $(MODEL), with a value in an envFrom ConfigMap."
        super().__init__(f"{cause}. {remedy or general}")


def _by_variable(site: WorkloadContext, served: Served) -> str | None:
    """Advice to put a variable in place of the location, in each container that names it."""
    after, variable = site.workload.copy(), _variable(site, served)
    changed = [each for each in containers(after.pod) if _redirect(each, served, f"$({variable})")]
    if not changed:
        return None
    value = served.command.expanded(served.text)
    config_map = _config_map(site, variable, value or UNKNOWN_URI)
    for container in changed:
        container.setdefault("envFrom", []).append(_source(config_map))
    steps = [] if value else [f"Put what is serving in place of {UNKNOWN_URI}."]
    return _patch_advice(site.workload, after, config_map, steps)


def _redirect(container: Json, served: Served, new: str) -> bool:
    """Replace the text where it is the location, and not a name. Returns whether any was."""
    leads = "|".join(map(re.escape, (*MODEL_FLAGS, "--model_path", "--model_id", "serve", "fetch")))
    lead = rf"(?:{leads})(?:=|[\s\\]+)"
    if served.is_adapter and not served.is_fetched:
        name = re.escape(served.name)
        lead = rf'(?:{name}=|{name}",\s*"(?:lora_)?path":\s*)'
    place = re.compile(rf"""((?:^|[\s"'=]){lead}["']?){re.escape(served.text)}(?![^\s"';&|,])""")
    earlier, is_changed = "", False
    for line in (container.get(key, []) for key in ("command", "args")):
        for position, word in enumerate(line):
            # Where the location is a word by itself, the word before it says what it is.
            is_alone = word == served.text and (not earlier or place.search(f"{earlier} {word}"))
            line[position] = new if is_alone else place.sub(lambda found: found[1] + new, word)
            earlier, is_changed = word, is_changed or line[position] != word
    return is_changed


def by_fetching(site: WorkloadContext, served: Served | None) -> str | None:
    """Advice to have `goldgate fetch` bring the weights, in place of any other downloader."""
    after, variable = site.workload.copy(), _variable(site, served)
    pods = [pod for path in after.pod_paths if (pod := at(after.body, path))]
    name = served.command.container["name"] if served else None
    servers = [(p, c) for p in pods for c in p.get("containers", []) if name in (None, c["name"])]
    if not servers:
        return None
    pod, server = servers[0]
    path = (served.command.expanded(served.text) or served.text) if served else ""
    steps = [f"Put the image of goldgate's operator in place of {IMAGE}."]
    earlier = pod.setdefault("initContainers", [])
    former, source = _downloader(earlier, on_volume(server, path), site)
    fetch: Json
    if former:
        fetch = {key: former[key] for key in ("name", "env", "envFrom") if key in former}
        earlier[earlier.index(former)] = fetch
    else:
        # A path in the Hub's download cache says where it came from.
        source = base_uri(path) if base_uri(path).startswith("hf://") and path else UNKNOWN_URI
        fetch = {"name": f"fetch-{variable.lower().replace('_', '-')}"}
        earlier.append(fetch)
        path = f"/{fetch['name']}/weights"
        pod.setdefault("volumes", []).append({"name": fetch["name"], "emptyDir": {}})
        mount = {"name": fetch["name"], "mountPath": f"/{fetch['name']}"}
        server.setdefault("volumeMounts", []).append(mount)
        if not (served and _redirect(server, served, path)):
            steps.append(f"Have the container {server['name']} load its weights from {path}.")
    if source == UNKNOWN_URI:
        steps.append(f"Put where the present weights are published in place of {UNKNOWN_URI}.")
    config_map, volume = _config_map(site, variable, source), on_volume(server, path)[0]
    fetch |= {
        "image": IMAGE,
        "command": ["goldgate", "fetch", f"$({variable})", path],
        "envFrom": [*fetch.get("envFrom", []), _source(config_map)],
        "volumeMounts": [
            {key: value for key, value in each.items() if key != "readOnly"}
            for each in server["volumeMounts"]
            if each["name"] == volume
        ],
    }
    return _patch_advice(site.workload, after, config_map, steps)


def _downloader(
    among: list[Json], place: tuple[str, str], site: WorkloadContext
) -> tuple[Json | None, str]:
    """The container that downloads one thing, to this place on a volume, and from where."""
    for container in among if place[0] else ():
        commands = list(commands_in({"containers": [container]}, site.config_maps))
        found = [(command, uri) for command in commands for uri in _sources(command)]
        if len(found) == 1:
            command, uri = found[0]
            paths = ((command.expanded(word) or word).rpartition("=")[2] for word in command.words)
            if place in (on_volume(container, path) for path in paths):
                return container, uri
    return None, UNKNOWN_URI


def _sources(command: Command) -> Iterator[str]:
    words = [command.expanded(word) or word for word in command.words]
    for earlier, word in pairwise(words):
        if _SOURCE.fullmatch(word):
            yield word
        elif HUB_NAME.fullmatch(word) and earlier == "download":
            revision = command.setting("--revision")
            yield f"hf://{word}@{revision}" if revision else f"hf://{word}"


def _variable(site: WorkloadContext, served: Served | None) -> str:
    """A name for a variable that the workload does not mention."""
    stem = "MODEL" if served and not served.is_adapter else "ADAPTER"
    used = str([site.workload.spec, site.config_maps])
    names = (stem, f"GATED_{stem}", *(f"GATED_{stem}_{n}" for n in range(2, 100)))
    return next(name for name in names if not re.search(rf"\b{name}\b", used))


def _config_map(site: WorkloadContext, variable: str, value: str) -> Json:
    metadata = {"name": f"{site.workload.name}-{variable.lower().replace('_', '-')}"}
    metadata |= {"namespace": site.namespace} if site.namespace else {}
    data = {variable: value}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _source(config_map: Json) -> Json:
    return {"configMapRef": {"name": config_map["metadata"]["name"]}}


def json_patch(before: Workload, after: Workload) -> list[Json]:
    return list(_operations(before.body, after.body, ""))


def _operations(before: Any, after: Any, path: str) -> Iterator[Json]:
    """A JSON patch, which unlike a merge patch can change one item of a custom resource's list."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() <= after.keys():
        for key, value in after.items():
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key in before:
                yield from _operations(before[key], value, inner)
            else:
                yield {"op": "add", "path": inner, "value": value}
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for position, (old, new) in enumerate(zip(before, after, strict=False)):
            yield from _operations(old, new, f"{path}/{position}")
        yield from ({"op": "add", "path": f"{path}/-", "value": v} for v in after[len(before) :])
    elif before != after:
        yield {"op": "replace", "path": path, "value": after}


# The field to gate, and the candidate that equals what it holds.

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
    """The fields to gate. Raises InputError or Problem, whose message follows the name."""
    gated = _in_kserve_field(site, served, by_name) or _in_pod(site, served, by_name)
    gated.if_patched = _ownership(site, served, gated.entries[0])
    return gated


def gate_in_pool(site: WorkloadContext, served: Served) -> Gated:
    """The adapter as it is served now, which its first release loads under a name of its own."""
    notes: list[str] = []
    if not (text := served.command.expanded(served.text)):
        raise InputError(
            f"loads {served.name} from {served.text}, which cannot be read: with -f, give the"
            " ConfigMap that holds it too"
        )
    uri, sha256 = split_digest(_uri(site, served, text, notes))
    base = _base(site, served.base, notes) if served.base else None
    return Gated([], ModelRef(uri=uri, sha256=sha256, base_model=base), True, notes)


def _in_pod(site: WorkloadContext, served: Served, by_name: bool) -> Gated:
    entry = _entry(site, served)
    try:
        [text] = _read(site, [entry])
    except Problem as problem:
        if problem.reason is not Reason.SHELL_STRING:
            raise
        cause = f"has {entry['flag']} inside a shell string, which cannot be edited safely"
        raise CannotGate(cause, _by_variable(site, served)) from None
    if text is None:
        raise InputError(
            f"gives {entry['env']} no value that can be read: put what is serving in a ConfigMap"
            " of its envFrom, and with -f give that manifest too"
        )
    if by_name:
        return _by_name(entry, text, is_location=served.is_fetched or served.is_adapter)

    notes: list[str] = []
    entries, sha256 = [entry], None
    try:
        uri = _uri(site, served, text, notes)
    except _OutOfReach as error:
        raise CannotGate(str(error), by_fetching(site, served)) from None
    if served.is_fetched or "#sha256=" in text:
        uri, sha256 = split_digest(uri)
    elif has_scheme(text) or text.startswith("/"):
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
            f" judged, and each release needs a name of its own. To fix both, {_USE_FETCH}."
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


def _by_name(entry: dict[str, Any], text: str, *, is_location: bool) -> Gated:
    """A path or URI keeps its folder, and the endpoint knows each release by what follows."""
    folder, _, name = text.partition("#")[0].rstrip("/").rpartition("/")
    if not (is_location and (text.startswith("/") or "://" in text)) or not text.endswith(name):
        candidate, template = text, None
    else:
        candidate, template = name, folder.replace("{", "{{").replace("}", "}}") + "/{model}"
    note = (
        f"The endpoint must serve {text} as {candidate}, and each later release likewise."
        " Nothing checks that it has the same weights."
    )
    target, notes = TargetEntry(**entry, value=template), [note] if is_location else []
    return Gated([target], ModelRef(model=candidate), template is not None, notes)


def _in_kserve_field(site: WorkloadContext, served: Served, by_name: bool) -> Gated | None:
    entry: dict[str, Any] = {"adapterUri": served.name} if served.is_adapter else {"modelUri": True}
    try:
        [text] = _read(site, [entry])
    except Problem:
        return None
    if text is None:
        return None
    if by_name:
        return _by_name(entry, text, is_location=True)
    notes: list[str] = []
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
        raise CannotGate(f"builds {served.text} from a variable", _by_variable(site, served))
    if served.field is None:
        cause = f"names {served.text} in a place that goldgate cannot write"
        raise CannotGate(cause, _by_variable(site, served))
    return dict(served.field)


def _variable_entry(served: Served, name: str) -> dict[str, Any]:
    container = served.command.container
    is_referred_to = any(refers_to(word, name) for word in words(container))
    return {"env": name} if is_referred_to else {"env": name, "container": container["name"]}


def _read(site: WorkloadContext, entries: list[dict[str, Any]]) -> list[str | None]:
    """The values of these entries, as the operator will read them."""
    targets = [TargetEntry(**entry) for entry in entries]
    values = Serving(site.workload, targets, site.config_maps).effective.values()
    return [unescape(value) if value else None for value in values]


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
    if has_scheme(text):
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
