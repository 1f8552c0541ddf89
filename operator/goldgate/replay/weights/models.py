"""Pins, hashes, checks and fetches weights. Nothing here needs torch."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from goldgate.api.models import (
    ModelIdentity,
    ModelRef,
    base_of,
    base_uri,
    has_scheme,
    scheme_of,
    split_digest,
)
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay import bounds
from goldgate.replay.weights.checks import (
    check_fit,
    check_layout,
    check_replayable,
    check_templates,
    check_trained,
    describe_lora,
    is_adapter,
    shapes_of,
)
from goldgate.replay.weights.folders import (
    ADAPTER_CONFIG,
    MODEL_CONFIG,
    Folder,
    cache_root,
    digest_folder,
    is_model_file,
    local_folder,
    staging,
)
from goldgate_scorers.errors import InputError


def _open_folder(uri: str, credentials: Mapping[str, str], cache: Path | None = None) -> Folder:
    """The checked folder at a URI. Downloads go under `cache`, or else the user's own."""
    folder = _folder_at(uri, credentials, cache)
    check_layout(folder)
    return folder


def _folder_at(uri: str, credentials: Mapping[str, str], cache: Path | None) -> Folder:
    scheme = scheme_of(uri)
    bounds.current().check_url(uri)
    if scheme == "file":
        return local_folder(uri)
    if scheme == "hf":
        from goldgate.replay.weights.hub import hub_folder

        return hub_folder(uri, credentials, cache)
    from goldgate.replay.weights import downloads, mlflow, oci

    uri, root = uri.rstrip("/"), cache or cache_root()
    if scheme == "models":
        return mlflow.mlflow_folder(
            uri, credentials, root, lambda at: _folder_at(at, credentials, cache)
        )
    download = {"oci": oci.oci_folder, "s3": downloads.bucket_folder, "gs": downloads.bucket_folder}
    return download.get(scheme, downloads.web_folder)(uri, credentials, root)


def _verify(uri: str, actual: str, *expected: str | None) -> None:
    for digest in expected:
        if digest and digest != actual:
            raise Problem(
                Reason.DIGEST_MISMATCH,
                f"{uri} has digest {actual}, not {digest}: its files have changed. Restore them, "
                "or publish the new ones under a new name and gate those.",
            )


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Problem(
            Reason.WEIGHTS_UNREACHABLE, f"{error}. Check the mount, its permissions and free space."
        ) from error


class ModelFiles(NamedTuple):
    model: Path
    """A whole model: the one named, or the base of the adapter."""
    model_digest: str
    adapter: Path | None


def resolve(ref: ModelRef, engine: EngineSpec, credentials: Mapping[str, str]) -> ModelIdentity:
    """Say exactly what `ref` is. Given an identity, confirm that it still is that."""
    _check_engine(ref, engine)
    if ref.uri is None:
        return ModelIdentity(**{name: getattr(ref, name) for name in ModelRef.model_fields})
    with _disk_errors():
        folder, digest = _pin(ref.uri, ref.sha256, credentials)
        identity = ModelIdentity(uri=folder.uri, sha256=digest, system=ref.system)
        if not is_adapter(folder):
            if ref.base_model:
                raise Problem(
                    Reason.INVALID_MODEL, f"{folder.uri} is a whole model. Remove baseModel."
                )
            shapes_of(folder)  # Finds a truncated file.
            check_templates(folder, engine)
            return identity
        check_trained(folder)
        base, base_digest = _pin_base(ref, folder, credentials)
        check_templates(base, engine)
        base_shapes = shapes_of(base)
        check_fit(folder, base, base_shapes)
        lora = describe_lora(folder, base_shapes)
        check_replayable(folder.uri, lora, engine)
        found = {"base_model": base.uri, "base_sha256": base_digest, "lora": lora}
        return identity.model_copy(update=found)


def identify(uri: str, credentials: Mapping[str, str]) -> ModelIdentity:
    """Pin and hash one folder, with no regard to its base model."""
    with _disk_errors():
        folder, digest = _pin(uri, None, credentials)
    return ModelIdentity(uri=folder.uri, sha256=digest)


def files_of(identity: ModelIdentity, credentials: Mapping[str, str]) -> ModelFiles:
    """The very bytes that were resolved, on this machine."""
    path = _verified_copy(identity, credentials)
    if identity.base_sha256 is None:
        return ModelFiles(path, identity.sha256 or "", None)
    return ModelFiles(_verified_copy(base_of(identity), credentials), identity.base_sha256, path)


def _check_engine(ref: ModelRef, engine: EngineSpec) -> None:
    if engine.can_replay(ref):
        return
    if ref.values:
        raise Problem(
            Reason.INVALID_MODEL,
            f"Only the preview engine can replay {ref.name}. Name a model or weights in its place.",
        )
    if engine.loads_weights:
        raise Problem(
            Reason.INVALID_MODEL,
            f"The {engine.type} engine loads weights, and {ref.model!r} is only a name. Give a "
            "uri, or use the endpoint engine.",
        )
    raise Problem(
        Reason.INVALID_MODEL,
        f"The {engine.type} engine cannot load a uri. Give the model's name on the server, "
        "or use the vllm or transformers engine.",
    )


def _pin(value: str, sha256: str | None, credentials: Mapping[str, str]) -> tuple[Folder, str]:
    uri, stated = split_digest(value)
    folder = _open_folder(uri, credentials)
    digest = folder.digest()
    _verify(folder.uri, digest, stated, sha256)
    return folder, digest


def _pin_base(ref: ModelRef, adapter: Folder, credentials: Mapping[str, str]) -> tuple[Folder, str]:
    settings = adapter.settings(ADAPTER_CONFIG)
    named = str(settings.get("base_model_name_or_path") or "")
    if ref.base_model:
        uri = base_uri(ref.base_model)
    elif named and not has_scheme(named):  # An adapter does not choose where credentials are sent.
        uri = base_uri(named, settings.get("revision"))
    else:
        raise Problem(
            Reason.BASE_MODEL_UNKNOWN,
            f"{adapter.uri} names no Hub model or path as its base. Set baseModel.",
        )
    pinned = ref.base_sha256 if isinstance(ref, ModelIdentity) else None
    try:
        base, digest = _pin_or_snapshot(uri, ref.base_model or named, pinned, credentials)
    except Problem as problem:
        message = f"The base model (baseModel) of {adapter.uri}: {problem.message}"
        raise Problem(problem.reason, message) from problem
    if is_adapter(base):
        raise Problem(
            Reason.INVALID_MODEL, f"{base.uri} is an adapter. Set baseModel to a whole model."
        )
    return base, digest


def _pin_or_snapshot(
    uri: str, written: str, sha256: str | None, credentials: Mapping[str, str]
) -> tuple[Folder, str]:
    """A folder in a download cache stands for its commit, and for itself if the Hub is away."""
    try:
        return _pin(uri, sha256, credentials)
    except Problem as problem:
        is_snapshot = uri != written and "/snapshots/" in written and Path(written).is_dir()
        if problem.reason != Reason.WEIGHTS_UNREACHABLE or not is_snapshot:
            raise
        return _pin(written, sha256, credentials)


def _verified_copy(identity: ModelIdentity, credentials: Mapping[str, str]) -> Path:
    with _disk_errors():
        path = _open_folder(identity.name, credentials).download()
        _verify(identity.name, digest_folder(path), identity.sha256)
        return path


# Puts verified weights where a server will read them.

_FILLING = ".goldgate-filling-"


def fetch(value: str, target: Path, credentials: Mapping[str, str]) -> ModelIdentity:
    """`target` ends up with the verified files, or with nothing that could be loaded."""
    uri, expected = split_digest(value)
    target = target.resolve()
    if target.is_file():
        raise InputError(f"{target} is a file. Name a folder.")
    with _disk_errors(), _locked(target if target.exists() else target.parent):
        if not target.exists():
            with staging(target.parent) as partial:
                model = _download(value, partial, credentials)
                partial.rename(target)
            return model
        _clear_killed_fetch(target)
        if all(entry.name == "lost+found" for entry in target.iterdir()):
            return _fill(value, target, credentials)
        # An init container runs again whenever its pod restarts.
        model = ModelIdentity(uri=uri, sha256=expected) if expected else identify(uri, credentials)
        if digest_folder(target) != model.sha256:
            raise InputError(f"{target} holds other files. Empty it, or name a new folder.")
        return model


def _download(value: str, into: Path, credentials: Mapping[str, str]) -> ModelIdentity:
    uri, expected = split_digest(value)
    # A cache of its own, as this may be the only place that an init container can write to.
    with staging(into) as cache:
        folder = _open_folder(uri, credentials, cache)
        source = folder.download()
        for name in folder.names:
            shutil.copyfile(source / name, into / name)
    # The copy is what is hashed, as the source could change in between.
    digest = digest_folder(into)
    _verify(folder.uri, digest, expected)
    return ModelIdentity(uri=folder.uri, sha256=digest)


def _fill(value: str, target: Path, credentials: Mapping[str, str]) -> ModelIdentity:
    """A mount point cannot be replaced. No loader starts without the config, so that goes last."""
    with staging(target, _FILLING) as partial:
        model = _download(value, partial, credentials)
        configs = (ADAPTER_CONFIG, MODEL_CONFIG)
        for file in sorted(partial.iterdir(), key=lambda file: file.name in configs):
            file.rename(target / file.name)
    return model


def _clear_killed_fetch(target: Path) -> None:
    """Filling starts only in an empty folder, so model files beside its remains are its own."""
    for remains in list(target.glob(f"{_FILLING}*")):
        for file in [file for file in target.iterdir() if is_model_file(file.name)]:
            file.unlink()
        shutil.rmtree(remains)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock a folder, so that replicas that share a volume take turns."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
