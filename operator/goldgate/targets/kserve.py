"""What KServe's two kinds share: their way to write a URI, and the fields that hold one."""

import re
from dataclasses import dataclass

from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.uris import hub_place_in

_STOP = "serving.kserve.io/stop"
READ_BY_BOTH = ("hf://", "s3://", "gs://")
"""The sources of weights that KServe and goldgate read alike."""


def to_kserve(uri: str) -> str:
    """It writes a revision after a colon."""
    if not (uri.startswith("hf://") and (place := hub_place_in(uri))):
        return uri
    if place.folder:
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"KServe loads a whole repository, and {uri} is a folder in one: publish it by itself",
        )
    return f"hf://{place.repo}:{place.revision}" if place.revision else place.uri


def from_kserve(uri: str) -> str:
    return re.sub(r"^(hf://[^:@]+):", r"\1@", uri)


def model_words(uri: str) -> list[str]:
    """The weights at a URI, as a server's command line would name them."""
    if not (place := hub_place_in(from_kserve(uri))):
        return [uri]
    return [place.repo, *([f"--revision={place.revision}"] if place.revision else [])]


def partial_if(has_unread_flags: object) -> list[str]:
    """A variable that nothing defines marks a command as known only in part."""
    return ["$(RUNTIME_ARGS)"] if has_unread_flags else []


def stop_of(body: Json) -> str | None:
    is_stopped = body["metadata"].get("annotations", {}).get(_STOP, "").lower() == "true"
    return f"is stopped, so no pod could take a change: remove {_STOP}" if is_stopped else None


@dataclass
class OptionalField:
    """A field that may be absent."""

    holder: Json
    key: str

    def read(self) -> str | None:
        return self.holder.get(self.key)

    def write(self, value: str | None) -> None:
        if value is None:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value
