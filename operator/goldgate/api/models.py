"""Models as people name them and as they resolve, their URIs, and their private prompts."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote

from pydantic import Field, model_validator

from goldgate.api.meta import Sha256, cel, digest_of
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry, Values
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

MOST_NAMES = 64
MOST_WRITTEN = 8192
"""The characters of all that one change writes, as a status lists many changes."""
_Name = Annotated[str, Field(max_length=128)]
_Value = Annotated[str, Field(max_length=MOST_WRITTEN)]
_LONGEST_SHOWN = 160
_ONE_MODEL = "give either uri or model"


class Side(StrEnum):
    CANDIDATE = "candidate"
    BASELINE = "baseline"
    SERVING = "serving"
    """What serves now, where that is not the baseline."""
    DECOY = "decoy"
    """Made-up wrong answers, which are graded with no call to a model."""


class ModelRef(Model):
    """An adapter or model, with whatever else changes its answers."""

    model_config = cel(
        ("has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)", _ONE_MODEL),
        ("has(self.uri) || !has(self.sha256)", "sha256 needs uri"),
    )

    uri: str | None = Field(default=None, min_length=1, max_length=2048)
    """An adapter or a whole model: hf://org/repo[@revision][/folder], s3://, gs://, https://,
    oci://host/repo:tag, MLflow's models:/name/version or models:/name@alias, or a path mounted on
    the Ray workers."""
    sha256: Sha256 | None = None
    """Refuse the weights unless `goldgate digest` gives this."""
    model: str | None = Field(default=None, min_length=1, max_length=512)
    """A name that the engine's endpoint serves."""
    base_model: str | None = Field(default=None, min_length=1, max_length=2048)
    """The model under the adapter. Defaults to the one that the adapter names."""
    system: str | None = Field(default=None, max_length=262_144)
    """A system prompt in place of the suite's."""
    values: dict[str, _Value] | None = Field(
        default=None, min_length=1, max_length=32, exclude_if=lambda values: values is None
    )
    """For the preview engine: an image, flags or anything else that target.set writes as
    {values.NAME}. The status and the audit table show them, so give no secret."""

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if (self.uri and self.model) or not (self.source or self.values):
            raise ValueError(_ONE_MODEL)
        if self.sha256 and not self.uri:
            raise ValueError("sha256 needs uri")
        return self

    @property
    def source(self) -> str:
        """The weights' URI or name. Empty for a change of values alone."""
        return self.uri or self.model or ""

    @property
    def name(self) -> str:
        values = ", ".join(f"{k}={_shown(v)}" for k, v in sorted((self.values or {}).items()))
        return " with ".join(filter(None, [self.source, values]))

    def unresolved(self) -> "ModelIdentity":
        return ModelIdentity(**dict(self))


def _shown(value: str) -> str:
    is_plain = len(value) <= _LONGEST_SHOWN and value.isprintable()
    return (value or "(unset)") if is_plain else f"(text {prompt_digest(value)[7:15]})"


_ONE_SOURCE = "give either uri or model, or else follow or values"
_FOLLOWED = r"^(models:/[^/:@?#]+@[-_A-Za-z0-9]+|(hf|oci)://[^*?# ]+|(s3://|gs://|/)[^*?#]+/[*])$"
_OWN_ALIAS = "servingAlias goes with a follow of MLflow, and must not be the alias that is followed"


class Candidate(ModelRef):
    """The adapter or model to release, or where each new version of it appears."""

    model_config = cel(
        (
            "[has(self.uri), has(self.model), has(self.follow)].filter(x, x).size() in"
            " (has(self.values) ? [0, 1] : [1])",
            _ONE_SOURCE,
        ),
        ("has(self.uri) || !has(self.sha256)", "sha256 needs uri"),
    )

    follow: str | None = Field(default=None, max_length=1024, pattern=_FOLLOWED)
    """In place of uri: models:/name@alias, hf://org/repo@branch, oci://host/repo:tag, or the newest
    folder of s3://bucket/prefix/*, gs://bucket/prefix/* or /path/*."""
    serving_alias: str | None = Field(default=None, max_length=255, pattern=r"^[-_A-Za-z0-9]+$")
    """The MLflow alias to keep on what is serving. Defaults to serving-NAMESPACE-ROLLOUT."""

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        sources = len([each for each in (self.uri, self.model, self.follow) if each])
        if sources > 1 or not (sources or self.values):
            raise ValueError(_ONE_SOURCE)
        if self.sha256 and not self.uri:
            raise ValueError("sha256 needs uri")
        try:
            check_typed(self.follow or "/")
        except InputError as error:
            raise ValueError(str(error)) from None
        followed = _REGISTERED.fullmatch(self.follow or "")
        if self.serving_alias and (not followed or followed["alias"] == self.serving_alias):
            raise ValueError(_OWN_ALIAS)
        return self

    @property
    def source(self) -> str:
        return self.follow or super().source

    def unresolved(self) -> "ModelIdentity":
        return self.at().unresolved()

    def at(self, version: str | None = None) -> ModelRef:
        """The one model that it means. Until a version is known, the source stands for that."""
        fields = {name: getattr(self, name) for name in ModelRef.model_fields}
        fields["uri"] = (version or self.follow) if self.follow else self.uri
        return ModelRef(**fields)


class Lora(Model):
    """What a server must be able to do to apply an adapter."""

    rank: int
    """The highest of its ranks."""
    modules: list[_Name] = Field(default=[], max_length=MOST_NAMES)
    """The kinds of layer that it changes, such as q_proj."""
    extras: list[_Name] = Field(default=[], max_length=MOST_NAMES)
    """What it has beyond plain LoRA, such as DoRA."""


class ModelIdentity(ModelRef):
    """A reference after resolution: `uri` and `base_model` are pinned, and weights are hashed."""

    base_sha256: Sha256 | None = None
    """The digest of an adapter's base model."""
    lora: Lora | None = Field(default=None, exclude_if=lambda lora: lora is None)
    """Read from an adapter's files, so its digest covers it."""
    endpoint: str | None = Field(default=None, exclude_if=lambda url: url is None)
    """The server that answers for it, if that is not the engine's."""
    written: dict[str, _Value] | None = Field(
        default=None, max_length=32, exclude_if=lambda written: written is None
    )
    """With values: all that the workload is given, by field, with images pinned by digest."""

    @property
    def integrity(self) -> Literal["Digest", "NameOnly"]:
        return "Digest" if self.sha256 else "NameOnly"

    @property
    def value(self) -> str:
        """What a Deployment is given to serve exactly this."""
        return f"{self.uri}#sha256={self.sha256}" if self.sha256 else self.source

    @property
    def full_name(self) -> str:
        """Its name, with the digest of its weights."""
        return self.value + self.name.removeprefix(self.source) if self.source else self.name

    def as_ref(self) -> ModelRef:
        return ModelRef(**self.model_dump(exclude={"base_sha256", "lora", "endpoint", "written"}))

    def resolves(self, asked: ModelRef) -> bool:
        """Whether this can be what `asked` turned out to be."""
        same_bytes = asked.sha256 in (None, self.sha256) and bool(self.uri) == bool(self.sha256)
        fields = {"model", "system", "values", "written"} & type(asked).model_fields.keys()
        is_alike = all(getattr(self, name) == getattr(asked, name) for name in fields)
        return same_bytes and is_alike and self.endpoint is None

    @property
    def fingerprint(self) -> tuple[str | None, ...]:
        """Equal for two models that answer alike, wherever their files lie."""
        name = f"{self.name} at {self.endpoint}" if self.endpoint else self.name
        own = self.sha256 or name
        if self.values:
            own = digest_of([self.sha256 or self.source, self.written or self.values])
        return (own, self.base_sha256, self.system)

    @property
    def is_unresolved(self) -> bool:
        return bool((self.uri and not self.sha256) or (self.values and not self.written))


def base_of(identity: ModelIdentity) -> ModelIdentity:
    """The bare model under an adapter. It answers to the suite's system prompt."""
    if identity.base_sha256 is None:
        raise Problem(
            Reason.BASELINE_UNKNOWN,
            f"{identity.name} has no base model to be compared with. Set spec.baseline.",
        )
    return ModelIdentity(uri=identity.base_model, sha256=identity.base_sha256)


def told_apart(models: Sequence[ModelIdentity]) -> list[str]:
    """A name for each model. Where names are the same, it has what differs."""

    def name(model: ModelIdentity) -> str:
        alike = [each for each in models if each.name == model.name]
        words = model.name
        if len({each.endpoint for each in alike}) > 1:
            words += f" at {model.endpoint or 'the usual server'}"
        if len({each.system for each in alike}) > 1:
            prompt = model.system and f"the prompt {prompt_digest(model.system)[7:15]}"
            words += f" with {prompt or 'the usual prompt'}"
        return words

    return list(map(name, models))


# URIs of weights and files.

_SCHEMES = ("hf", "s3", "gs", "https", "http", "file", "oci")
_MLFLOW = "models:/"
_REGISTERED = re.compile(
    r"models:/(?P<name>[^/:@?#\x00-\x1f]+)(?:/(?P<version>[0-9]{1,18})|@(?P<alias>[-\w]+))"
)
_OCI = re.compile(
    r"oci://(?P<host>[A-Za-z0-9][-.A-Za-z0-9]*(?::[0-9]{1,5})?)"
    r"/(?P<repository>[a-z0-9][-._a-z0-9]*(?:/[a-z0-9][-._a-z0-9]*)*)"
    r"(?::(?P<tag>\w[-.\w]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_HUB = re.compile(
    r"hf://(?P<repo>(?:(?:datasets|spaces)/)?[\w.-]+/[\w.-]+|[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?"
    r"(?:/(?P<folder>.+))?"
)
_HUB_CACHE = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/([0-9a-f]{40})/?$")


class HubPlace(NamedTuple):
    repo: str
    revision: str | None
    folder: str
    """Or the file, within the repository."""

    @property
    def uri(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://{self.repo}{revision}/{self.folder}".rstrip("/")


class RegisteredModel(NamedTuple):
    """A version in MLflow's registry, by its number or by an alias."""

    name: str
    version: str | None = None
    alias: str | None = None

    @property
    def uri(self) -> str:
        return _MLFLOW + self.name + (f"@{self.alias}" if self.alias else f"/{self.version}")


def registered_model(uri: str) -> RegisteredModel:
    if not (parts := _REGISTERED.fullmatch(uri)):
        message = f"{uri} is not of the form models:/name/version or models:/name@alias."
        raise Problem(Reason.INVALID_URI, message)
    return RegisteredModel(**parts.groupdict())


class OciPlace(NamedTuple):
    host: str
    repository: str
    reference: str
    """A tag or a digest."""

    @property
    def is_pinned(self) -> bool:
        return ":" in self.reference

    @property
    def uri(self) -> str:
        return (
            f"oci://{self.host}/{self.repository}{'@' if self.is_pinned else ':'}{self.reference}"
        )


def oci_place(uri: str) -> OciPlace:
    if not (parts := _OCI.fullmatch(uri)):
        message = f"{uri} is not of the form oci://host/repo:tag or oci://host/repo@sha256:digest."
        raise Problem(Reason.INVALID_URI, message)
    return OciPlace(parts["host"], parts["repository"], parts["digest"] or parts["tag"] or "latest")


def has_scheme(text: str) -> bool:
    """Whether it is a URI, and not a path or a name."""
    return "://" in text or text.startswith(_MLFLOW)


def split_digest(value: str) -> tuple[str, str | None]:
    """The URI and digest of `URI#sha256=DIGEST`, which is what a Deployment is given."""
    uri, marker, digest = value.strip().partition("#sha256=")
    if marker and not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise Problem(
            Reason.INVALID_URI, "#sha256= needs the 64 digits that `goldgate digest` prints."
        )
    if re.fullmatch(r"\$\(\w+\)", uri):
        raise Problem(
            Reason.INVALID_URI, f"Kubernetes left {uri} as it is. Give it a value in envFrom."
        )
    if not uri:
        raise Problem(Reason.INVALID_URI, "The URI is empty. Name an adapter or a model.")
    return uri, digest.lower() or None


def check_typed(value: str) -> None:
    """Raise InputError for a URI that someone typed and that can never be read."""
    try:
        uri, _ = split_digest(value)
        forms = {"hf": hub_place, "oci": oci_place, "models": registered_model}
        if read := forms.get(scheme_of(uri)):
            read(uri)
    except Problem as problem:
        raise InputError(str(problem)) from None


def scheme_of(uri: str) -> str:
    if uri.startswith(_MLFLOW):
        return "models"
    scheme, marker, rest = uri.partition("://")
    if not marker:
        return "file"
    if scheme not in _SCHEMES:
        raise Problem(
            Reason.INVALID_URI,
            f"Cannot read weights from {scheme}://. Use hf://, s3://, gs://, https://, oci://,"
            " models:/ or a path.",
        )
    if scheme not in ("hf", "file") and ("@" in rest.partition("/")[0] or "?" in rest):
        raise Problem(
            Reason.INVALID_URI,
            "A URI with a password or a query would be shown in status and audit. Name the "
            "folder alone, and put credentials in a Secret of replay.secretRefs.",
        )
    return scheme


def hub_place(uri: str) -> HubPlace:
    parts = _HUB.fullmatch(uri.rstrip("/"))
    if parts is None or ".." in uri.split("/"):
        raise Problem(
            Reason.INVALID_URI, f"{uri} is not of the form hf://org/repo[@revision][/folder]."
        )
    revision = parts["revision"] and unquote(parts["revision"])
    return HubPlace(parts["repo"], revision, parts["folder"] or "")


def hub_place_in(value: str | None) -> HubPlace | None:
    """The place on the Hub that a name or URI gives, with or without a digest, or None."""
    try:
        return hub_place((value or "").partition("#sha256=")[0])
    except Problem:
        return None


def is_commit(revision: str | None) -> bool:
    """Whether a revision looks like a commit. A short one of digits alone is more likely a tag."""
    return bool(re.fullmatch(r"(?!\d{7,14}$)[0-9a-f]{7,40}", revision or ""))


def names_commit(revision: str | None, commit: str | None) -> bool:
    """Whether the revision is this commit, in full or cut short."""
    if revision is None or commit is None:
        return False
    return bool(re.fullmatch(r"[0-9a-f]{7,40}", revision)) and commit.startswith(revision)


def base_uri(name: str, revision: str | None = None) -> str:
    """A base model as PEFT records it or people type it, where a bare name means the Hub."""
    if cached := _HUB_CACHE.search(name):
        # The training machine's download cache, which no other machine has.
        return f"hf://{cached[1]}/{cached[2]}@{cached[3]}"
    if has_scheme(name) or name.startswith(("/", ".", "~")):
        return name
    return f"hf://{name}@{revision}" if revision and "@" not in name else f"hf://{name}"


# A candidate's system prompt is private. What is permanent or broadcast has only its digest.

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def prompt_digest(text: str) -> str:
    if _DIGEST.fullmatch(text):
        return text
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def without_prompt(model: ModelIdentity | None) -> ModelIdentity | None:
    if model is None or not model.system:
        return model
    return model.model_copy(update={"system": prompt_digest(model.system)})


def with_prompt(model: ModelIdentity | None, known: Iterable[str | None]) -> ModelIdentity | None:
    """Undoes `without_prompt`. None if its prompt is not among the `known`."""
    if model is None or not _DIGEST.fullmatch(model.system or ""):
        return model
    found = next((text for text in known if text and prompt_digest(text) == model.system), None)
    return model.model_copy(update={"system": found}) if found else None


def without_prompts(values: Values, entries: Sequence[TargetEntry]) -> Values:
    """The values with each prompt as its digest. A field that no entry names counts as one."""
    public = {entry.field for entry in entries if not entry.writes("system")}
    public -= {entry.field for entry in entries if entry.writes("system")}
    return {
        field: prompt_digest(value) if value and field not in public else value
        for field, value in values.items()
    }
