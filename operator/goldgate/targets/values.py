"""From a model to the text that a workload is given, and back."""

import re
from collections.abc import Sequence

from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.target import TargetEntry, Values
from goldgate.api.uris import hub_place_in, names_commit
from goldgate.targets.kserve import READ_BY_BOTH, from_kserve, to_kserve

_SCHEME_AND_HOST = re.compile(r"^(?:\w+://[^/]*/|file://)")
_LONGEST_SHORT_NAME = 32
REVERSIBLE = (None, "{uri}", "{model}", "{repo}@{revision}")
"""The templates that say which model they were filled with, and nothing else."""


def placeholders(model: ModelRef) -> dict[str, str | None]:
    """None where the model has no such thing."""
    place = hub_place_in(model.uri)
    return {
        "uri": model.uri,
        "digest": model.sha256,
        "repo": place and place.repo,
        "revision": place and place.revision,
        "path": place.folder if place else model.uri and _SCHEME_AND_HOST.sub("", model.uri),
        "baseModel": model.base_model,
        "system": model.system,
        "model": model.model,
    }


def fill(template: str, model: ModelIdentity) -> str:
    known = {name: text for name, text in placeholders(model).items() if text is not None}
    try:
        return template.format_map(known)
    except KeyError as error:
        name = error.args[0]
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"the template {template!r} needs {{{name}}}, and {model.name} has none: use another"
            " placeholder, or give the candidate one",
        ) from None


def render(entries: Sequence[TargetEntry], model: ModelIdentity) -> Values:
    values: Values = {}
    for entry in entries:
        text = fill(entry.value, model) if entry.value else model.value
        if entry.is_kserve_uri:
            text = to_kserve(text if entry.value else _downloadable(model))
        values[entry.field] = escape(text) if entry.env or entry.flag else text
    return values


def _downloadable(model: ModelIdentity) -> str:
    if not model.name.startswith(READ_BY_BOTH):
        raise Problem(
            Reason.UNWRITABLE_VALUE,
            f"KServe cannot load {model.name}: use hf:// or s3://, or say in"
            " target.set[].value where it finds the model, such as pvc://models/{path}",
        )
    return model.name


def escape(text: str) -> str:
    """Kubernetes expands $(NAME) in env, command and args, which could expose a Secret."""
    return text.replace("$", "$$")


def unescape(text: str) -> str:
    return text.replace("$$", "$")


def parse(entry: TargetEntry, value: str, *, loads_weights: bool) -> ModelRef | None:
    """The model that a value names, where the entry's template can be read backwards."""
    text = unescape(value)
    if entry.value == "{repo}@{revision}":
        text = f"hf://{text}"
    if entry.value not in REVERSIBLE or not (entry.env or entry.flag or entry.is_kserve_uri):
        return None
    if entry.is_kserve_uri:
        text = from_kserve(text)
    if not loads_weights:
        return ModelRef(model=text) if len(text) <= 512 else None
    match = re.fullmatch(r"(.{1,2048}?)(?:#sha256=([0-9a-f]{64}))?", text)
    return ModelRef(uri=match[1], sha256=match[2]) if match else None


def always_means(ref: ModelRef, model: ModelIdentity) -> bool:
    """Whether resolving the reference again could give nothing but this identity."""
    if ref.uri is None or ref.sha256 or "#sha256=" in ref.uri:
        return True
    return names_commit(placeholders(ref)["revision"], placeholders(model)["revision"])


def describe(values: Values) -> str:
    return ", ".join(f"{field}={'(unset)' if v is None else v}" for field, v in values.items())


def short_name(name: str) -> str:
    """What tells one release from the next is at the end of a URI."""
    name = name.partition("#sha256=")[0].partition("?")[0].rstrip("/")
    name = re.sub(r"(?<=[@:])([0-9a-f]{7})[0-9a-f]{33}\b", r"\1", name)
    # A password can only come before the host.
    name = re.sub(r"^(?!hf:)(\w+://)[^/]*@", r"\1", name)
    while len(name) > _LONGEST_SHORT_NAME and "/" in name:
        name = name.partition("/")[2].lstrip("/")
    return name if len(name) <= _LONGEST_SHORT_NAME else f"…{name[1 - _LONGEST_SHORT_NAME :]}"
