"""Kubernetes manifests from files and folders, read as the cluster would get them."""

import base64
import json
import math
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml
from pydantic import ConfigDict

from goldgate.api.meta import CONFIG_MAP, GROUP, MODEL_REWRITE, Kind, Metadata
from goldgate.api.policy import GatePolicy, GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRollout
from goldgate.api.suite import CaseSource, ConfigMapKey, EvalSuite, LoadedSuite, config_map_file
from goldgate.replay.suites import SuiteError, load_suite
from goldgate.targets.kinds import WORKLOADS, kind_of
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import (
    Bare,
    Document,
    as_written,
    decode,
    error_at,
    json_documents,
    read_file,
    yaml_documents,
)
from goldgate_scorers.golden.fields import Invalid, did_you_mean, validate
from goldgate_scorers.golden.foreign import Warn
from goldgate_scorers.golden.reading import is_text_field, log_warning
from goldgate_scorers.model import Model

# YAML as kubectl reads it.

_BOOLEANS = {
    spelling: value
    for words, value in ((("y", "yes", "on"), True), (("n", "no", "off"), False))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(
    r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]+)|[1-9]\d*)"
)
_REAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_DECIMAL = re.compile(
    r"[-+]?((0|[1-9][0-9]{0,2}(_[0-9]{3})+|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)"
)


class KubectlDialect:
    """Reads as kubectl does, which is YAML 1.1, and keeps a list of the surprises."""

    def __init__(self) -> None:
        self.surprises: list[tuple[int, str]] = []

    def __call__(self, bare: Bare) -> Any:
        value = _as_kubectl(bare)
        if isinstance(value, str):
            return value
        shown = json.dumps(value)
        if shown != bare.text and _is_surprising(bare, value):
            cause = f'kubectl reads {bare.text} as {shown}; write "{bare.text}" if it is text'
            self.surprises.append((bare.line, cause if bare.is_key else f"{cause}, or {shown}"))
        return shown if bare.is_key else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would leave y, 1e3 and 089 bare.
        is_text = _as_kubectl(Bare(data, (), 0, is_key=False)) == data and data.isprintable()
        # PyYAML falls back on quotes where a block would not give the same text.
        is_block = "\n" in data and data.replace("\n", "").isprintable()
        style = None if is_text else "|" if is_block else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(value: object) -> str:
    """YAML in which kubectl reads all text as text."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _is_surprising(bare: Bare, value: object) -> bool:
    if bare.is_key:
        return True
    if value is None:
        return False
    if is_text_field(bare.keys):
        return True
    return value != as_written(bare) and not _DECIMAL.fullmatch(bare.text)


def _as_kubectl(bare: Bare) -> Any:
    text = bare.text
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if text[:1] not in set("+-.0123456789") or not text.isascii():
        return as_written(bare._replace(is_key=False))
    digits = text if text.startswith("._") else text.replace("_", "")
    with suppress(ValueError):
        if integer := _INTEGER.fullmatch(digits):
            number = int(digits, 8 if integer["octal"] else 0)
            if -(2**63) <= number < 2**63:
                return number
    if _REAL.fullmatch(digits) and math.isfinite(real := float(digits)):
        # It goes to the cluster as JSON, where Go writes 2.0 as 2.
        return int(real) if real.is_integer() and abs(real) < 2**53 else real
    return text


# A kustomization's namespace and ConfigMaps. Its patches and other changes are not applied.

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


class _Part(Model):
    model_config = ConfigDict(extra="ignore")


class _Options(_Part):
    disable_name_suffix_hash: bool = False


class _Generator(_Part):
    name: str
    namespace: str | None = None
    behavior: str | None = None
    files: list[str] | None = None
    literals: list[str] | None = None
    envs: list[str] | None = None
    options: _Options | None = None


class _Kustomization(_Part):
    namespace: str | None = None
    config_map_generator: list[_Generator] | None = None
    generator_options: _Options | None = None
    configurations: list[str] | None = None


@dataclass(frozen=True)
class Generated:
    document: Document
    """The ConfigMap, at the lines of its generator."""
    files: dict[str, Path]
    is_renamed: bool
    """Whether its name gains a hash that kustomize will not put into an EvalSuite."""


def _generated(whole: _Kustomization, document: Document, folder: Path) -> Iterator[Generated]:
    for position, generator in enumerate(whole.config_map_generator or []):
        place = document.child("configMapGenerator").child(position)
        named = (entry.rpartition("=") for entry in generator.files or [])
        files = {key or Path(path).name: folder / path for key, _, path in named}
        try:
            binary = {key: base64.b64encode(read_file(at)).decode() for key, at in files.items()}
            lines = [
                line.lstrip()
                for name in generator.envs or []
                for line in decode(read_file(folder / name), name).splitlines()
            ]
        except InputError as error:
            raise place.error(error) from None
        data = dict(line.split("=", 1) for line in lines if "=" in line and line[0] != "#")
        for key, _, text in (literal.partition("=") for literal in generator.literals or []):
            is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
            data[key] = text[1:-1] if is_quoted else text
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": generator.name, "namespace": generator.namespace},
            "data": data,
            "binaryData": binary,
        }
        options = filter(None, (generator.options, whole.generator_options))
        keeps_name = any(each.disable_name_suffix_hash for each in options)
        # An overlay's generator goes by its base's options.
        is_overlay = generator.behavior in ("merge", "replace")
        is_renamed = not (keeps_name or is_overlay or whole.configurations)
        yield Generated(replace(place, value=config_map), files, is_renamed)


# The manifests themselves.

T = TypeVar("T")
_OWN_KINDS: dict[str, type[AdapterRollout | EvalSuite | GatePolicy]] = {
    "EvalSuite": EvalSuite,
    "GatePolicy": GatePolicy,
    "AdapterRollout": AdapterRollout,
}
_RAW_KINDS = {
    (MODEL_REWRITE.api_version, MODEL_REWRITE.name),
    ("v1", "ConfigMap"),
    ("v1", "Service"),
}
_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "ownerReferences"),
    *("finalizers", "uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
OBJECT_NAME = re.compile(rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*")
_STDIN = Path("-")


@dataclass(frozen=True)
class Manifest(Generic[T]):
    """A resource and where it is written."""

    resource: T
    name: str
    namespace: str | None
    """None if the manifest leaves it to kubectl or kustomize."""
    file: Path
    document: Document
    generated: Generated | None = None


def namesakes(among: Sequence[Manifest[T]], name: str, namespace: str | None) -> list[Manifest[T]]:
    """The resources that a name may mean. One without a namespace can be applied to any."""
    named = [found for found in among if found.name == name]
    exact = [found for found in named if found.namespace == namespace]
    return exact or [found for found in named if None in (found.namespace, namespace)]


def find(among: Sequence[Manifest[T]], name: str, namespace: str | None) -> Manifest[T] | None:
    return next(iter(namesakes(among, name, namespace)), None)


@dataclass(frozen=True)
class Manifests:
    suites: list[Manifest[EvalSuite]] = field(default_factory=list)
    policies: list[Manifest[GatePolicy]] = field(default_factory=list)
    rollouts: list[Manifest[AdapterRollout]] = field(default_factory=list)
    config_maps: list[Manifest[dict[str, Any]]] = field(default_factory=list)
    workloads: list[Manifest[dict[str, Any]]] = field(default_factory=list)
    services: list[Manifest[dict[str, Any]]] = field(default_factory=list)
    rewrites: list[Manifest[dict[str, Any]]] = field(default_factory=list)
    other_files: set[Path] = field(default_factory=set)
    """Files that hold something, but no Kubernetes object."""
    kustomized: dict[Path, str | None] = field(default_factory=dict)
    """The namespace that a folder's kustomization gives to all that is in it."""

    def of_kind(self, kind: Kind) -> list[Manifest[dict[str, Any]]]:
        if kind in (CONFIG_MAP, MODEL_REWRITE):
            return self.config_maps if kind == CONFIG_MAP else self.rewrites
        return [each for each in self.workloads if kind_of(each.resource) == kind]

    def load_suite(
        self, suite: Manifest[EvalSuite], *, without: Collection[int] = (), warn: Warn = log_warning
    ) -> LoadedSuite:
        """Reads ConfigMaps from these manifests, and paths relative to the suite's file.

        `without` lists the positions of sources to leave out, and with them go the twins.
        """
        spec = suite.resource.spec
        kept = [position for position in range(len(spec.cases)) if position not in without]
        changes = {
            "cases": [_anchored(spec.cases[position], suite.file.parent) for position in kept],
            "stability": None if without else spec.stability,
            "attacks": None if without else spec.attacks,
        }

        def place(*keys: Any) -> str:
            written = ("cases", kept[keys[1]], *keys[2:]) if keys[0] == "cases" else keys
            return suite.document.place("spec", *written)

        def read(source: CaseSource) -> bytes:
            wanted = source.config_map
            return self._config_map_file(wanted, suite) if wanted else read_uri(source)

        try:
            return load_suite(spec.model_copy(update=changes), read, place=place, warn=warn)
        except SuiteError as error:
            raise SuiteError(error.reason, self._located(error.message, suite)) from None

    def _located(self, message: str, suite: Manifest[EvalSuite]) -> str:
        """A fault in a ConfigMap's file is shown where that file is written."""
        start = re.match(r"configmap/([^/]+)/([-.\w]+)", message)
        if not (start and (found := find(self.config_maps, start[1], suite.namespace))):
            return message
        if found.generated and (file := found.generated.files.get(start[2])):
            return message.replace(start[0], str(file))
        part = "data" if start[2] in (found.resource.get("data") or {}) else "binaryData"
        return f"{found.document.place(part, start[2])}: {message}"

    def _config_map_file(self, wanted: ConfigMapKey, suite: Manifest[EvalSuite]) -> bytes:
        if not (named := namesakes(self.config_maps, wanted.name, suite.namespace)):
            cause = f"ConfigMap {wanted.name} is not among the manifests; give its file too"
            raise suite.document.error(cause, "spec", "cases")
        found = named[0]
        if len(named) > 1:
            raise _defined_twice("ConfigMap", found, named[1].document)
        try:
            return config_map_file(found.resource, wanted)
        except Problem as problem:
            raise found.document.error(problem.message, "data") from None


def read_uri(source: CaseSource) -> bytes:
    """A local file, or a remote one with the credentials in the environment."""
    uri = source.uri or ""
    if "://" not in uri:
        return read_file(Path(uri))
    from goldgate.replay.remote import read_url

    try:
        return read_url(uri, credentials=os.environ, allows=None)
    except Problem as problem:
        if problem.reason is Reason.UNSUPPORTED_URI:
            raise InputError(str(problem)) from None
        raise


def read_manifests(paths: Sequence[Path], *, errors: list[InputError] | None = None) -> Manifests:
    """Raises the first InputError, or collects them in `errors` and returns what was sound."""
    manifests = Manifests()
    for file in _files(paths):
        for problem in _add_file(manifests, file):
            if errors is None:
                raise problem
            errors.append(problem)
    return manifests


def read_suite(path: Path) -> LoadedSuite:
    """The one EvalSuite in a file or folder, with its cases."""
    manifests = read_manifests([path])
    return manifests.load_suite(_only(manifests.suites, "EvalSuite", path))


def read_policy(path: Path) -> GatePolicySpec:
    """The one GatePolicy in a file or folder."""
    return _only(read_manifests([path]).policies, "GatePolicy", path).resource.spec


def _only(among: Sequence[Manifest[T]], kind: str, path: Path) -> Manifest[T]:
    if not among:
        raise InputError(f"{path}: no {kind} with apiVersion {GROUP}/v1alpha1 in it")
    if len(among) > 1:
        names = ", ".join(found.name for found in among)
        raise InputError(f"{path}: one {kind} is needed, and it has several: {names}")
    return among[0]


def _anchored(source: CaseSource, folder: Path) -> CaseSource:
    if source.uri is None or "://" in source.uri:
        return source
    return source.model_copy(update={"uri": (folder / source.uri).as_posix()})


def _files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        for file in _in_folder(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    # Kustomizations first, as they give their neighbours a namespace.
    return sorted(files.values(), key=lambda file: file.name not in KUSTOMIZATIONS)


def _in_folder(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            # A Helm chart's templates are not YAML until they are rendered.
            if not path.is_symlink() and not (path / "Chart.yaml").exists():
                yield from _in_folder(path)
        elif path.suffix.lower() in (".yaml", ".yml"):
            yield path


def _add_file(manifests: Manifests, file: Path) -> Iterator[InputError]:
    dialect = KubectlDialect()
    is_object: list[bool] = []
    try:
        data = sys.stdin.buffer.read() if file == _STDIN else read_file(file)
        is_json = file.suffix.lower() == ".json"
        name = "stdin" if file == _STDIN else str(file)
        for top in json_documents(data, name) if is_json else yaml_documents(data, name, dialect):
            documents = list(_objects(top))
            is_object.append(
                file.name in KUSTOMIZATIONS
                or any("apiVersion" in d.value or _is_ours(d) for d in documents)
            )
            if any(map(_is_ours, documents)):
                yield from (error_at(name, line, cause) for line, cause in dialect.surprises)
                documents = [] if dialect.surprises else documents
            dialect.surprises.clear()
            for document in documents:
                try:
                    _add(manifests, document, file)
                except Invalid as error:
                    yield from error.faults
                except InputError as error:
                    yield error
    except InputError as error:
        yield error
    else:
        if is_object and not any(is_object):
            manifests.other_files.add(file)


def _objects(document: Document) -> Iterator[Document]:
    value = document.value
    if isinstance(value, dict):
        if value.get("kind") == "List" and isinstance(value.get("items"), list):
            for item in document.child("items").children():
                yield from _objects(item)
        else:
            yield document


def _is_ours(document: Document) -> bool:
    version = str(document.value.get("apiVersion", ""))
    return version.startswith("goldgate") or str(document.value.get("kind")) in _OWN_KINDS


def _add(manifests: Manifests, document: Document, file: Path) -> None:
    resource = value = document.value
    kind = str(value.get("kind"))
    if file.name in KUSTOMIZATIONS:
        whole = validate(_Kustomization, document)
        manifests.kustomized[file.parent] = whole.namespace
        for each in _generated(whole, document, file.parent):
            made, names = each.document, each.document.value["metadata"]
            name, home = names["name"], whole.namespace or names["namespace"]
            manifests.config_maps.append(Manifest(made.value, name, home, file, made, each))
        return
    if _is_ours(document):
        if kind not in _OWN_KINDS:
            raise document.error(f"kind must be one of {', '.join(_OWN_KINDS)}", "kind")
        if "apiVersion" not in value:
            raise document.error(f"add apiVersion: {GROUP}/v1alpha1")
        resource = validate(_OWN_KINDS[kind], document, strict=True)
        metadata = resource.metadata
        _check_metadata(document.child("metadata"))
    elif (str(value.get("apiVersion")), kind) in _RAW_KINDS or kind_of(value):
        metadata = validate(Metadata, _identity(document))
    else:
        return
    namespace = manifests.kustomized.get(file.parent) or value["metadata"].get("namespace")
    lists: dict[str, list[Manifest[Any]]] = {
        "EvalSuite": manifests.suites,
        "GatePolicy": manifests.policies,
        "AdapterRollout": manifests.rollouts,
        "ConfigMap": manifests.config_maps,
        **{each.name: manifests.workloads for each in WORKLOADS},
        "Service": manifests.services,
        MODEL_REWRITE.name: manifests.rewrites,
    }
    first = find(lists[kind], metadata.name, namespace)
    if kind in _OWN_KINDS and first and first.namespace == namespace:
        raise _defined_twice(kind, first, document)
    lists[kind].append(Manifest(resource, metadata.name, namespace, file, document))


def _check_metadata(metadata: Document) -> None:
    for key in metadata.value:
        if key not in _METADATA:
            raise metadata.error(f"metadata.{key}: unknown key{did_you_mean(key, _METADATA)}", key)
        if key in ("name", "namespace") and not OBJECT_NAME.fullmatch(metadata.value[key]):
            raise metadata.error(f"metadata.{key}: use lower-case letters, digits and -", key)


def _defined_twice(kind: str, first: Manifest[Any], second: Document) -> InputError:
    return second.error(f"{kind} {first.name} is also defined at {first.document.place()}")


def _identity(document: Document) -> Document:
    if not isinstance(metadata := document.value.get("metadata"), dict):
        raise document.error("metadata.name is missing")
    names = {key: metadata[key] for key in ("name", "namespace") if metadata.get(key)}
    return replace(document.child("metadata"), value=names)
