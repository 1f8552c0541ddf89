"""Copies of a workload's pod, for the preview engine: what each runs, and how it is reached."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from goldgate.api.meta import GROUP, Json, digest_of
from goldgate.api.models import MOST_WRITTEN, ModelIdentity, ModelRef
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import Preview
from goldgate.api.rollout import AdapterRolloutSpec
from goldgate.api.target import TargetEntry, Values
from goldgate.targets.commands import commands_in, is_shared
from goldgate.targets.servers import Served, fetched_to, served_by
from goldgate.targets.serving import Serving, fill, has_digest, parse, render
from goldgate.targets.slots import containers, refers_to
from goldgate.targets.workload import Workload, at, is_ready, unsupported

COPY_LABEL = f"{GROUP}/preview"
"""Its value is the workload's name."""
RUN_ANNOTATION = f"{GROUP}/run"
_NEVER_SET = f"{GROUP}/takes-traffic"
_WILL_NOT_START = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STATUSES = ("initContainerStatuses", "containerStatuses")


# What a side is: all that it writes.


def as_it_stands(serving: Serving, candidate: ModelRef) -> ModelIdentity:
    """The workload with no change. Its weights need no reading, as its own pod loads them."""
    names = (
        parse(entry, value, loads_weights=False)
        for entry in serving.entries
        if candidate.model and (value := serving.effective[entry.field])
    )
    name = next((each.model for each in names if each), candidate.model)
    found = ModelIdentity(model=name, values=serving.as_values(serving.entries))
    return _writing(found, {field: value or "" for field, value in serving.effective.items()})


def as_candidate(model: ModelIdentity, serving: Serving) -> ModelIdentity:
    """The model with what today's templates write. Its images stay pinned if those still hold."""
    if not model.values:
        return model
    fresh = render(serving.entries, model.model_copy(update={"written": None}))
    known = model.written or {}
    holds = known.keys() == fresh.keys() and all(
        value in (known[field], _without_digest(known[field])) for field, value in fresh.items()
    )
    return model if holds else _writing(model, {f: v or "" for f, v in fresh.items()})


def as_rival(model: ModelIdentity, serving: Serving) -> ModelIdentity:
    """The model with the workload's own value in each field of which it says nothing."""
    values, silent = dict(model.written or {}), []
    for entry in serving.entries:
        own = serving.effective[entry.field]
        try:
            [value] = render([entry], model).values()
            is_silent = value != own and _is_not_its_own(entry, model)
        except Problem:
            is_silent = True
        if is_silent:
            value = own
            silent.append(entry)
        values[entry.field] = value or ""
    if not (model.values or silent):
        return model
    named = model.model_copy(update={"values": serving.as_values(silent) | (model.values or {})})
    return _writing(named, values)


def _is_not_its_own(entry: TargetEntry, model: ModelIdentity) -> bool:
    """Whether the template gives a value that the model never had, and so is part of the change."""
    if entry.writes_model or entry.field in (model.written or {}):
        return False
    return bool(model.written) or not (entry.value_names or entry.writes("baseModel"))


def _writing(model: ModelIdentity, values: dict[str, str]) -> ModelIdentity:
    if sum(map(len, values.values())) > MOST_WRITTEN:
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"the fields of target.set may hold {MOST_WRITTEN} characters in all: mount a long"
            " text as a file, and give its path",
        )
    return model.model_copy(update={"written": values})


def _without_digest(image: str) -> str:
    return image.partition("@sha256:")[0]


def _tags(model: ModelIdentity, entries: Sequence[TargetEntry]) -> dict[str, str]:
    """The images that it writes with no digest, by container."""
    images = {e.image: (model.written or {}).get(e.field) for e in entries if e.image}
    return {name: image for name, image in images.items() if image and not has_digest(image)}


def awaits_images(model: ModelIdentity, entries: Sequence[TargetEntry], pod: Json | None) -> bool:
    """Whether a node has yet to say which image one of its tags stands for."""
    return any(not _status_of(pod or {}, name).get("imageID") for name in _tags(model, entries))


def pinned(
    model: ModelIdentity, entries: Sequence[TargetEntry], pods: Sequence[Json]
) -> ModelIdentity:
    """The model with each tag pinned to what these pods run. The node has the registry's keys."""
    written = dict(model.written or {})
    for entry in entries:
        if tag := _tags(model, [entry]).get(entry.image or ""):
            digests = (_digest_in(pod, entry.image or "", tag) for pod in pods)
            if digest := next(filter(None, digests), None):
                written[entry.field] = f"{tag}@{digest}"
    return model.model_copy(update={"written": written or None})


def with_pins_of(model: ModelIdentity | None, values: Values) -> Values:
    """The values, with each tag pinned as the model has it."""
    written = (model and model.written) or {}
    return {
        field: pin if value and _without_digest(pin := written.get(field, "")) == value else value
        for field, value in values.items()
    }


def shares_a_tag(values: Values, pinned: Values) -> bool:
    """Whether one of the values is a tag that has been found to mean an image of `pinned`."""
    return any(pin and pin != values.get(f) == _without_digest(pin) for f, pin in pinned.items())


def unpinned(model: ModelIdentity, entries: Sequence[TargetEntry]) -> list[str]:
    return list(_tags(model, entries).values())


def _digest_in(pod: Json, container: str, image: str) -> str | None:
    """The digest under which the image's own repository has what the container runs."""
    runs = next((c.get("image") for c in containers(pod["spec"]) if c["name"] == container), None)
    place, _, digest = _status_of(pod, container).get("imageID", "").partition("@")
    is_its_own = digest and _last_name(place) == _last_name(image)
    return digest if runs and is_its_own and _last_part(runs) == _last_part(image) else None


def _last_part(image: str) -> str:
    """A webhook may have moved the image to a mirror, or pinned it."""
    return _without_digest(image).rpartition("/")[2]


def _last_name(image: str) -> str:
    return _last_part(image).partition(":")[0]


def _status_of(pod: Json, container: str) -> Json:
    return next((each for each in _statuses(pod) if each["name"] == container), {})


def _statuses(pod: Json) -> list[Json]:
    return [each for key in _STATUSES for each in at(pod, f"status.{key}") or []]


def serving_pods(pods: Sequence[Json]) -> Sequence[Json]:
    return [p for p in pods if is_ready(p) and COPY_LABEL not in p["metadata"].get("labels", {})]


# The pod itself.


def pod_digest(serving: Serving, model: ModelIdentity) -> str:
    """Changes with anything in the pod, or in its settings, that a promotion would go out with."""
    pod = serving.patched(render(serving.entries, model)).spec["template"]["spec"]
    return digest_of([pod, serving.config_maps])


def copy_of(serving: Serving, model: ModelIdentity, labels: Json, owner: str) -> Json:
    """The pod that the workload would make for the model. Its name tells `owner`'s copies apart."""
    workload = serving.patched(render(serving.entries, model))
    template = workload.spec["template"]
    spec = template["spec"]
    # It is never Ready, so not even a Service that is made later sends it anything.
    spec["readinessGates"] = [{"conditionType": _NEVER_SET}]
    spec["restartPolicy"] = "Never"
    for key in ("hostname", "subdomain"):
        spec.pop(key, None)
    for port in (port for each in containers(spec) for port in each.get("ports", [])):
        port.pop("hostPort", None)
    for claim in workload.spec.get("volumeClaimTemplates", []):
        name, own = claim["metadata"]["name"], {"volumeClaimTemplate": {"spec": claim["spec"]}}
        others = [each for each in spec.get("volumes", []) if each["name"] != name]
        spec["volumes"] = [*others, {"name": name, "ephemeral": own}]
    # Pinning a tag to what a copy runs must not make it another copy.
    plain = copy.deepcopy(spec)
    for container in containers(plain):
        container["image"] = _without_digest(container["image"])
    mark = digest_of([owner, plain, labels, serving.config_maps])[:10]
    metadata = {
        "name": f"{serving.name[:40].rstrip('.-')}-preview-{mark}",
        "labels": labels,
        "annotations": at(template, "metadata.annotations") or {},
    }
    return {"metadata": metadata, "spec": spec}


def runs_images_of(pod: Json, wanted: Json) -> bool:
    """Whether a copy of that name has the very images that are wanted now."""
    for container, own in zip(containers(wanted["spec"]), _namesakes(pod, wanted), strict=True):
        name, image = container["name"], container["image"]
        digests = (own.get("image", "").partition("@")[2], _digest_in(pod, name, image))
        if has_digest(image) and image.partition("@")[2] not in digests:
            return False
    return True


def _namesakes(pod: Json, wanted: Json) -> Iterator[Json]:
    own = {each["name"]: each for each in containers(pod["spec"])}
    return (own.get(each["name"], {}) for each in containers(wanted["spec"]))


def labels_of_a_copy(serving: Serving, services: Sequence[Json], policies: Sequence[Json]) -> Json:
    """The pod's labels, less any that lead traffic to it. Raises a Problem if no copy is safe."""
    workload, own = serving.workload, serving.workload.pod_labels
    selectors = [workload.spec.get("selector") or {}]
    selectors += [{"matchLabels": at(each, "spec.selector") or {}} for each in services]
    used = {key for each in selectors if _selects(each, own) for key in _keys_of(each)}
    name = serving.name[:63].rstrip(".-")
    labels = {key: value for key, value in own.items() if key not in used} | {COPY_LABEL: name}
    for way in ("Ingress", "Egress"):
        limiting = [each for each in policies if way in each["spec"].get("policyTypes", [])]
        of_own, of_copy = (
            [each for each in limiting if _selects(each["spec"].get("podSelector", {}), given)]
            for given in (own, labels)
        )
        if of_own and not of_copy:
            raise unsupported(
                f"NetworkPolicy {of_own[0]['metadata']['name']} limits the {way.lower()} of"
                f" {serving.title} by labels that would bring a copy traffic: add a policy for"
                f" pods with the label {COPY_LABEL}={name}"
            )
    if cause := _why_no_copy(workload, serving):
        raise unsupported(f"{serving.title} cannot be copied, as {cause}")
    return labels


def _why_no_copy(workload: Workload, serving: Serving) -> str | None:
    if at(workload.spec, "template.spec.hostNetwork"):
        return "a pod on the node's network would get the node's traffic"
    for volume in fetched_to(list(commands_in(workload.pod, serving.config_maps))):
        if is_shared(workload.pod, volume):
            return f"a copy would fetch over what serves from the volume {volume}: use an emptyDir"
    return None


def _keys_of(selector: Json) -> list[str]:
    expressions = selector.get("matchExpressions", [])
    return [*selector.get("matchLabels", {}), *(each["key"] for each in expressions)]


def _selects(selector: Json, labels: Json) -> bool:
    def holds(rule: Json) -> bool:
        key = rule["key"]
        is_met = labels.get(key) in rule["values"] if rule.get("values") else key in labels
        return is_met == (rule["operator"] in ("In", "Exists"))

    rules = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(map(holds, rules))


# How a copy stands.


class CopyState(NamedTuple):
    waiting: str | None = None
    """What it lacks before it can be called."""
    failure: str | None = None
    has_room: bool = True
    since: datetime | None = None
    """When its conditions last changed."""


def state_of(pod: Json) -> CopyState:
    status = pod.get("status", {})
    placing: Json = next(
        (c for c in status.get("conditions", []) if c["type"] == "PodScheduled"), {}
    )
    times = [each.get("lastTransitionTime") or "" for each in status.get("conditions", [])]
    since = datetime.fromisoformat(max([pod["metadata"]["creationTimestamp"], *times]))
    if placing.get("status") == "False":
        return CopyState(placing.get("message") or "no node has room", None, False, since)
    doing = "it is starting"
    for each in _statuses(pod):
        name, ended = each["name"], at(each, "state.terminated")
        reason = at(each, "state.waiting.reason")
        if ended and (ended["exitCode"] or each in status.get("containerStatuses", [])):
            how = f"exit code {ended['exitCode']}, {ended.get('reason', 'Error')}"
            return CopyState(failure=f"its container {name} has ended ({how})")
        if reason in _WILL_NOT_START:
            return CopyState(failure=f"its container {name} cannot get its image ({reason})")
        doing = f"its container {name} is waiting ({reason})" if reason else doing
    if status.get("phase") in ("Failed", "Succeeded"):
        return CopyState(failure=f"it has ended ({status.get('reason') or status['phase']})")
    main = status.get("containerStatuses", [])
    started = [each for each in _statuses(pod) if not at(each, "state.terminated")]
    is_up = status.get("podIP") and main and all(each.get("ready") for each in started)
    return CopyState(None if is_up else doing, since=since)


def url_of(pod: Json, serving: Serving, preview: Preview) -> str:
    ip, path = pod["status"]["podIP"], preview.path or ("/" if preview.api == "agent" else "/v1")
    port = preview.port or next(_ports(serving), 8000)
    return f"http://{f'[{ip}]' if ':' in ip else ip}:{port}{path}"


def _ports(serving: Serving) -> Iterator[int]:
    pod = serving.workload.pod
    commands = [each.command for each in serving.servers()] or [
        each
        for each in commands_in(pod, serving.config_maps)
        if each.container in pod["containers"]
    ]
    named = {entry.image or entry.container for entry in serving.entries}
    first = [each for each in pod["containers"] if each["name"] in named]
    for container in (*first, *(each.container for each in commands), *pod["containers"]):
        declared = sorted(container.get("ports", []), key=lambda port: port.get("name") != "http")
        probe = container.get("readinessProbe", {})
        flags = (each.setting("--port") for each in commands if each.container == container)
        ports = [port["containerPort"] for port in declared]
        ports += [at(probe, "httpGet.port"), at(probe, "tcpSocket.port"), *flags]
        yield from (int(port) for port in ports if re.fullmatch(r"[0-9]{1,5}", str(port)))


def name_on(
    pod: Json, serving: Serving, spec: AdapterRolloutSpec, model: ModelIdentity | None
) -> str | None:
    """The name under which a pod serves a rollout's model. None leaves that to the server."""
    engine, target, adapters = spec.replay.engine, spec.target, _adapters(pod, serving)

    def filled(*templates: str | None) -> Iterator[str]:
        for template in filter(None, templates):
            with suppress(Problem):
                yield fill(target.spelled_out(template), model or spec.candidate.unresolved())

    def only(among: Sequence[Served]) -> list[str]:
        return [among[0].name] if len({each.name for each in among}) == 1 else []

    # A name that is written into the pod may be a place there, and not what the server calls it.
    is_asked_for = target.load_into or engine.url or not any(e.writes_model for e in target.entries)
    names = (
        *filled((engine.preview or Preview()).model),
        *only(_gated_among(adapters, target.entries)),
        *filled(*(each.model for each in (spec.verify, spec.drift) if each)),
        *filled("{model}" if is_asked_for else None),
        *only(adapters),
    )
    return next(iter(names), None)


def changes_the_server(serving: Serving) -> bool:
    """Whether its fields reach beyond one adapter, to all that the server holds."""
    adapters = _adapters(serving.workload.pod, serving)
    return not all(_gated_among(adapters, [entry]) for entry in serving.entries)


def _adapters(pod: Json, serving: Serving) -> list[Served]:
    found = served_by(pod, list(commands_in(pod, serving.config_maps)))
    return [each for each in found if each.is_adapter]


def _gated_among(adapters: Sequence[Served], entries: Sequence[TargetEntry]) -> list[Served]:
    return [each for each in adapters if any(_writes(entry, each) for entry in entries)]


def _writes(entry: TargetEntry, adapter: Served) -> bool:
    if entry.item:
        return entry.item == (adapter.field or {}).get("item")
    return bool(entry.env and refers_to(adapter.text, entry.env))
