"""Whether a workload's pods could load a model at all, from the place that they would be told."""

from collections.abc import Iterator
from posixpath import dirname

from goldgate.api.models import ModelIdentity, has_scheme
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import Values
from goldgate.targets.commands import commands_in, on_volume
from goldgate.targets.servers import Served, served_by
from goldgate.targets.serving import Serving, unescape
from goldgate.targets.workload import Workload

# vLLM and SGLang can stream a whole model from a bucket, and nothing else from any URL.
_NEVER_READ = ("hf://", "http://", "https://", "oci://", "models:/", "file://")
_USE_FETCH = "have `goldgate fetch` bring it, or use target.loadInto"


def unloadable(serving: Serving, model: ModelIdentity, values: Values) -> Problem | None:
    """Why the pods could never load the model, with these values written. May raise Problem."""
    if serving.pool:
        return serving.pool.obstacle(model)
    # A controller that downloads for the server, as KServe's does, tells it another place.
    own = (values[e.field] for e in serving.entries if e.env or e.flag)
    written = [unescape(value) for value in own if value]
    before = [place for _, place in _places(serving, serving.workload)]
    # Its image may hold several releases side by side, or be replaced with them.
    in_image = {dirname(place) for place in before}
    is_new_image = any(entry.image for entry in serving.entries)
    for served, place in _places(serving, serving.patched(values)):
        if place in before or not any(value in place for value in written):
            continue
        fault = _unreadable(served, place)
        path = place.partition("#")[0].removeprefix("file://")
        is_elsewhere = path.startswith("/") and not on_volume(served.command.container, path)[0]
        if is_elsewhere and not (fault or is_new_image or dirname(place) in in_image):
            fault = f"mounts nothing at {path}: mount that volume, or {_USE_FETCH}"
        if fault:
            name = served.command.container["name"]
            return Problem(Reason.UNWRITABLE_VALUE, f"container {name} {fault}")
    return None


def _places(serving: Serving, workload: Workload) -> Iterator[tuple[Served, str]]:
    """What `goldgate fetch` or a known server is told to load. Other programs may read anything."""
    pod = workload.server_pod
    for served in served_by(pod, list(commands_in(pod, serving.config_maps))):
        place = served.command.expanded(served.text)
        if place and (served.is_fetched or served.command.is_server):
            yield served, place


def _unreadable(served: Served, place: str) -> str | None:
    if served.is_fetched:
        return None
    if place.startswith(_NEVER_READ) or (served.is_adapter and has_scheme(place)):
        return f"reads a path or a name on the Hub, and would be given {place}: {_USE_FETCH}"
    if "#sha256=" in place:
        return f"would take the digest for a part of {place}: give target.set the value {{uri}}"
    return None
