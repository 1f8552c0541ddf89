"""The workload that a rollout names, the fields that it writes there, and their place in Git."""

import posixpath
import re
import string
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from goldgate.api.meta import (
    DEPLOYMENT,
    STATEFUL_SET,
    TARGET_KINDS,
    Kind,
    ObjectName,
    Reference,
    cel,
)
from goldgate.api.pool import DIGEST_LENGTH
from goldgate_scorers.model import Model

_HOST_AND_PATH = r"[A-Za-z0-9][-.A-Za-z0-9]*(:[0-9]{1,5})?/[_~A-Za-z0-9][-+._~%/A-Za-z0-9]*"
_URL = rf"^(https?://|ssh://([_A-Za-z0-9][-._A-Za-z0-9]*@)?){_HOST_AND_PATH}$"
_STEP = re.compile(
    r'(?:^|\.)(?P<key>[^.\[\]"]+)|\.?\[(?:"(?P<quoted>[^"]+)"|(?P<index>[0-9]{1,6})'
    r'|(?P<where>[^=\[\]"]+)=(?P<equals>[^\[\]]+))\]'
)


class Where(NamedTuple):
    """Chooses a list's item, or a document, by what it holds."""

    keys: tuple[str, ...]
    equals: str


PathStep = str | int | Where


def path_steps(path: str) -> list[PathStep]:
    steps: list[PathStep] = []
    position = 0
    while position < len(path):
        if not (step := _STEP.match(path, position)):
            raise ValueError("write keys with dots between them, and [0] or [name=x] for a list")
        if step["where"]:
            steps.append(Where(tuple(step["where"].split(".")), step["equals"]))
        else:
            steps.append(step["key"] or step["quoted"] or int(step["index"]))
        position = step.end()
    return steps


class GitPlace(Model):
    """One value in one YAML file of a repository."""

    url: str = Field(max_length=1024, pattern=_URL)
    """https://host/repo.git or ssh://git@host/repo.git, under the operator's allowedUrls."""
    branch: str = Field(default="main", max_length=200, pattern=r"^[_A-Za-z0-9][-+._/A-Za-z0-9]*$")
    """The branch that the GitOps tool syncs."""
    file: str = Field(max_length=1024, pattern=r"^[^-/:\x00-\x1f][^\x00-\x1f]*$")
    """The file, from the repository's root."""
    path: str = Field(min_length=1, max_length=1024)
    """The value in it, such as adapter or spec.template.spec.containers[name=server].args[1]."""

    @field_validator("url", "file")
    @classmethod
    def _stays_inside(cls, value: str) -> str:
        if {".", "..", ".git"} & set(value.lower().replace("%2e", ".").split("/")):
            raise ValueError("leave out the folders ., .. and .git")
        return value

    @field_validator("branch")
    @classmethod
    def _is_a_branch(cls, value: str) -> str:
        if re.search(r"\.\.|/[./]|\.lock(/|$)|[./]$|^HEAD$|^refs/", value):
            raise ValueError("name a branch, such as main")
        return value

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, value: str) -> str:
        path_steps(value)
        return value

    def is_at(self, other: "GitPlace") -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in GitPlace.model_fields)

    def shares_file_with(self, other: "GitPlace") -> bool:
        """Whether both name one file, however they spell the repository's URL."""
        (scheme, port, file), (its_scheme, its_port, its_file) = self._file(), other._file()
        return file == its_file and (port == its_port or scheme != its_scheme)

    def _file(self) -> tuple[str, str, tuple[str, ...]]:
        url = urlsplit(self.url.lower())
        host, _, port = url.netloc.rpartition("@")[2].partition(":")
        repository = posixpath.normpath(unquote(url.path)).removesuffix(".git")
        usual = {"http": "80", "https": "443", "ssh": "22"}[url.scheme]
        return url.scheme, port or usual, (host, repository, self.branch, self.file)


class GitTarget(GitPlace):
    """Commit the value here instead of patching the workload, and wait for it to be synced."""

    secret_ref: Reference | None = None
    """With password (and username) or bearerToken, and any ca.crt. For SSH, with identity and
    known_hosts. To sign commits, with signingKey and authorEmail."""


_IDENTIFYING = ("uri", "digest", "shortDigest", "repo", "revision", "path", "model")
_PLACEHOLDERS = (*_IDENTIFYING, "baseModel", "system")

Values = dict[str, str | None]
"""What the fields hold, by field. None is an environment variable that is not set."""

_ONE_FIELD = (
    "give exactly one of env, flag, image, imageVolume, subPath, modelUri and adapterUri, or else"
    " key or rewrite"
)
_ONE_WORKLOAD = f"give exactly one of {', '.join(TARGET_KINDS)}"
_ONE_VALUE = "git commits one value, so set must have one entry"
_ONE_POOL = "give either deployment or statefulSet"
_NEEDS_SET = "set must name the fields to write"
_ITEM = "item goes with env or flag"


_OWN_FIELDS = {"configMap": "key", "inferenceModelRewrite": "rewrite"}


_OF_VALUES = re.compile(r"values\.([A-Za-z][-A-Za-z0-9_]*)")


def check_template(template: str) -> str:
    for _, name, spec, conversion in string.Formatter().parse(template):
        is_known = name is None or name in _PLACEHOLDERS or _OF_VALUES.fullmatch(name)
        if spec or conversion or not is_known:
            known = ", ".join(f"{{{p}}}" for p in (*_PLACEHOLDERS, "values.NAME"))
            raise ValueError(f"unknown placeholder {{{name}}}: use {known}, or {{{{ for a brace")
    return template


class TargetEntry(Model):
    """One field, and what to write there."""

    model_config = cel(
        (
            "[has(self.env), has(self.flag), has(self.image), has(self.imageVolume),"
            " has(self.subPath), has(self.modelUri), has(self.adapterUri), has(self.key),"
            " has(self.rewrite)]"
            ".filter(x, x).size() == 1",
            _ONE_FIELD,
        ),
        ("!has(self.item) || has(self.env) || has(self.flag)", _ITEM),
    )

    env: str | None = Field(default=None, max_length=253, pattern=r"^[A-Za-z_][-.A-Za-z0-9_]*$")
    """An environment variable. Without item, one that Git does not declare: it is set in each
    container whose command or args refer to it."""
    flag: str | None = Field(default=None, max_length=253, pattern=r"^--?[A-Za-z][-.A-Za-z0-9_]*$")
    """A flag in command or args, such as --model or --lora-modules."""
    item: str | None = Field(default=None, min_length=1, max_length=253)
    """The one entry to change, by name, where the flag or variable lists several."""
    image: str | None = Field(default=None, min_length=1, max_length=63)
    """The container whose image is set."""
    image_volume: str | None = Field(default=None, min_length=1, max_length=63)
    """The image volume whose reference is set."""
    sub_path: str | None = Field(default=None, min_length=1, max_length=1024)
    """The mountPath of the volume mount whose subPath is set."""
    model_uri: Literal[True] | None = None
    """KServe's own field for the model: storageUri, or an LLMInferenceService's model.uri."""
    adapter_uri: str | None = Field(default=None, min_length=1, max_length=253)
    """The adapter, by name, in an LLMInferenceService's model.lora.adapters whose uri is set."""
    key: str | None = Field(default=None, max_length=253, pattern=r"^[-._A-Za-z0-9]+$")
    """The key of a configMap."""
    rewrite: str | None = Field(default=None, min_length=1, max_length=253)
    """The model that clients ask for, whose rule in an inferenceModelRewrite is set."""
    container: str | None = Field(default=None, min_length=1, max_length=63)
    """Write in this container or init container only."""
    value: str | None = Field(default=None, min_length=1, max_length=4096)
    """A template over {uri}, {digest}, {shortDigest}, {repo}, {revision}, {path}, {baseModel},
    {system}, {model} and {values.NAME}. Defaults to the model's name, which loadInto gives it too,
    or its pinned URI with #sha256=<digest>, which KServe's own fields get without the digest."""

    @field_validator("value")
    @classmethod
    def _is_a_template(cls, value: str | None) -> str | None:
        return value and check_template(value)

    @model_validator(mode="after")
    def _names_one_field(self) -> Self:
        if len(self._named()) != 1:
            raise ValueError(_ONE_FIELD)
        if self.item and not (self.env or self.flag):
            raise ValueError(_ITEM)
        return self

    def _named(self) -> list[str]:
        fields = {
            "env": self.env,
            "flag": self.flag,
            "image": self.image,
            "imageVolume": self.image_volume,
            "subPath": self.sub_path,
            "adapterUri": self.adapter_uri,
            "key": self.key,
            "rewrite": self.rewrite,
        }
        named = [f"{kind}:{name}" for kind, name in fields.items() if name]
        return [*named, "modelUri"] if self.model_uri else named

    @property
    def field(self) -> str:
        """Names the field in status, audit rows and the gate's memory, such as env:ADAPTER."""
        item = f"[{self.item}]" if self.item else ""
        container = f"@{self.container}" if self.container else ""
        return f"{self._named()[0]}{item}{container}"

    @property
    def is_own_variable(self) -> bool:
        """Whether goldgate owns the whole field, so that Git need not ignore anything."""
        return self.env is not None and self.item is None

    @property
    def is_kserve_uri(self) -> bool:
        return bool(self.model_uri or self.adapter_uri)

    @property
    def _placeholders(self) -> list[str]:
        return [name for _, name, _, _ in string.Formatter().parse(self.value or "") if name]

    def writes(self, *placeholders: str) -> bool:
        return any(name in placeholders for name in self._placeholders)

    @property
    def writes_model(self) -> bool:
        return self.value is None or self.writes(*_IDENTIFYING)

    @property
    def value_names(self) -> list[str]:
        """The keys of candidate.values that it writes."""
        return [found[1] for found in map(_OF_VALUES.fullmatch, self._placeholders) if found]

    def overlaps(self, other: "TargetEntry") -> bool:
        pairs = ((self.item, other.item), (self.container, other.container))
        return self._named() == other._named() and all(None in p or p[0] == p[1] for p in pairs)


class LoadInto(Model):
    """The servers that load the adapter, with no restart, before the target is given its name.
    They need goldgate's sidecar, and must opt in as the target does."""

    model_config = cel(("has(self.deployment) != has(self.statefulSet)", _ONE_POOL))

    deployment: ObjectName | None = None
    """A Deployment of vLLM or SGLang."""
    stateful_set: ObjectName | None = None
    """Or a StatefulSet."""
    name: str = Field(max_length=100, pattern=r"^[A-Za-z0-9][-._A-Za-z0-9]*$")
    """Each version is loaded as NAME-DIGEST, and that is what {model} stands for."""

    @model_validator(mode="after")
    def _names_one_pool(self) -> Self:
        if (self.deployment is None) == (self.stateful_set is None):
            raise ValueError(_ONE_POOL)
        return self

    @property
    def kind(self) -> Kind:
        return DEPLOYMENT if self.deployment else STATEFUL_SET

    @property
    def pool(self) -> str:
        return self.deployment or self.stateful_set or ""

    def name_of(self, digest: str) -> str:
        """Never the same for other weights, as vLLM keys its prefix cache on it."""
        return f"{self.name}-{digest[:DIGEST_LENGTH]}"

    def is_named_in(self, values: Values, digest: str | None) -> bool:
        return bool(digest) and any(
            self.name_of(digest or "") in (v or "") for v in values.values()
        )

    def spelled_out(self, template: str) -> str:
        """The template with what {model} stands for."""
        name = f"{self.name}-{{shortDigest}}"
        return re.sub(r"\{\{|\{model\}", lambda m: m[0] if m[0] == "{{" else name, template)


class Target(Model):
    """What serves the model, or tells clients its name. It must opt in, with the annotation
    rollout.goldgate.dev/<rollout>: <policy, or "*">."""

    model_config = cel(
        (
            f"[{', '.join(f'has(self.{key})' for key in TARGET_KINDS)}].filter(x, x).size() == 1",
            _ONE_WORKLOAD,
        ),
        ("!has(self.git) || !has(self.set) || size(self.set) == 1", _ONE_VALUE),
        ("has(self.set) || has(self.configMap) || has(self.inferenceModelRewrite)", _NEEDS_SET),
    )

    deployment: ObjectName | None = None
    """A Deployment, also one that Flagger or an Argo Rollout's workloadRef takes its pods from."""
    stateful_set: ObjectName | None = None
    """A StatefulSet."""
    leader_worker_set: ObjectName | None = None
    """A LeaderWorkerSet."""
    argo_rollout: ObjectName | None = None
    """An Argo Rollout with a pod template of its own."""
    inference_service: ObjectName | None = None
    """A KServe InferenceService."""
    llm_inference_service: ObjectName | None = None
    """A KServe LLMInferenceService."""
    config_map: ObjectName | None = None
    """A ConfigMap from which clients read the model's name."""
    inference_model_rewrite: ObjectName | None = None
    """An InferenceModelRewrite of llm-d."""
    load_into: LoadInto | None = None
    set: list[TargetEntry] = Field(
        default=[], min_length=1, max_length=16, exclude_if=lambda entries: not entries
    )
    """The fields to write, all in one patch. The first one keys the baseline and history. For a
    configMap or inferenceModelRewrite, it defaults to the key or model of loadInto's name."""
    timeout_seconds: int = Field(default=3600, ge=1)
    """Roll back if the pods take longer than this, or a commit does to reach the workload. It
    starts anew after a canary's pause."""
    git: GitTarget | None = None

    @model_validator(mode="after")
    def _names_one_workload(self) -> Self:
        if len(self._named()) != 1:
            raise ValueError(_ONE_WORKLOAD)
        if self.git and len(self.set) > 1:
            raise ValueError(_ONE_VALUE)
        return self

    def _named(self) -> list[tuple[str, str]]:
        given = {to_camel(name): value for name, value in self}
        return [(key, given[key]) for key in TARGET_KINDS if given[key]]

    @property
    def key(self) -> str:
        """The field that names the workload, such as statefulSet."""
        return self._named()[0][0]

    @property
    def kind(self) -> Kind:
        return TARGET_KINDS[self.key]

    @property
    def name(self) -> str:
        return self._named()[0][1]

    @property
    def workload(self) -> str:
        """Identifies the workload in its namespace. What is stored is kept under this."""
        return self.deployment or f"{self.key}:{self.name}"

    @property
    def title(self) -> str:
        return f"{self.kind.name} {self.name}"

    @model_validator(mode="after")
    def _entries_are_distinct(self) -> Self:
        own = _OWN_FIELDS.get(self.key)
        if not (self.set or own):
            raise ValueError(_NEEDS_SET)
        for position, entry in enumerate(self.set):
            if next((name for name in _OWN_FIELDS.values() if getattr(entry, name)), None) != own:
                raise ValueError(
                    f"{self.key} has no field {entry.field}" + f": use {own}" * bool(own)
                )
            if any(entry.overlaps(earlier) for earlier in self.set[:position]):
                raise ValueError(f"set names {entry.field} twice")
        if not any(entry.writes_model or entry.value_names for entry in self.entries):
            raise ValueError("no value in set names the candidate: use {uri}, {path} or {model}")
        is_told = any(entry.value is None or entry.writes("model") for entry in self.set)
        if self.load_into and self.set and not is_told:
            raise ValueError("with loadInto, a value in set must have {model}")
        if self.load_into and (self.load_into.kind, self.load_into.pool) == (self.kind, self.name):
            raise ValueError(
                "with loadInto, the target is where clients learn the name, not the pool"
            )
        return self

    @property
    def entries(self) -> list[TargetEntry]:
        """`set`, with its defaults and with the name that loadInto gives."""
        pool, own = self.load_into, _OWN_FIELDS.get(self.key, "")
        entries = self.set or [TargetEntry.model_validate({own: pool.name if pool else self.name})]
        if pool is None:
            return entries
        return [
            e.model_copy(update={"value": pool.spelled_out(e.value or "{model}")}) for e in entries
        ]

    def spelled_out(self, template: str) -> str:
        return self.load_into.spelled_out(template) if self.load_into else template

    @property
    def writes_system(self) -> bool:
        return any(entry.writes("system") for entry in self.set)
