"""Weights in a bucket or on a web server, which must be downloaded to be hashed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import sleep

import httpx

from goldgate.api.meta import digest_of
from goldgate.api.reasons import Problem, Reason
from goldgate.replay import bounds
from goldgate.replay.remote import Throttle, filesystem, own_endpoint, setting, status_of
from goldgate.replay.weights.checks import tensor_files
from goldgate.replay.weights.folders import (
    SETTINGS_FILES,
    Folder,
    digest_folder,
    is_model_file,
    make_room,
    staging,
    use,
)


def bucket_folder(uri: str, credentials: Mapping[str, str], cache: Path) -> Folder:
    """A bucket's folder: listed every time to prove access, and downloaded when changed."""
    bucket = filesystem(uri, credentials, pod_identity=bounds.current().pod_identity)
    with storage_errors(uri):
        entries = {
            entry["name"].rpartition("/")[2]: entry
            for entry in bucket.ls(uri, detail=True)
            if entry["type"] == "file"
        }
        versions = {
            name: [str(entry.get(key)) for key in ("ETag", "etag", "LastModified", "size")]
            for name, entry in entries.items()
            if is_model_file(name)
        }
        path = cache / digest_of([own_endpoint(uri, credentials), uri, versions])
        if not path.exists():
            make_room(cache, sum(entries[name]["size"] for name in versions))
            with staging(path.parent) as partial:
                use(partial)
                for name in versions:
                    bucket.get_file(entries[name]["name"], str(partial / name))
                publish(partial, path)
    use(path)
    return Folder(uri, path, entries)


def web_folder(uri: str, credentials: Mapping[str, str], cache: Path) -> Folder:
    """A web server has no listing, so each name that a model file can have is asked for."""
    authorization = setting(credentials, "HTTP_AUTHORIZATION")
    headers = {"Authorization": authorization} if authorization else {}
    # It is called for every redirect too.
    hooks = {"request": [lambda request: bounds.current().check_url(str(request.url))]}
    make_room(cache, 0)
    with storage_errors(uri), staging(cache) as partial:
        use(partial)
        with httpx.Client(
            base_url=uri, headers=headers, timeout=60, follow_redirects=True, event_hooks=hooks
        ) as web:
            statuses = {name: _save(web, name, partial) for name in SETTINGS_FILES}
            found = [name for name, status in statuses.items() if status == 200]
            if not found and 403 in statuses.values():
                raise PermissionError
            wanted = filter(is_model_file, tensor_files(Folder(uri, partial, found)))
            found += [name for name in wanted if _save(web, name, partial) == 200]
        path = cache / digest_folder(partial)
        publish(partial, path)
    use(path)
    return Folder(uri, path, found)


def _save(web: httpx.Client, name: str, folder: Path) -> int:
    throttle = Throttle()
    while True:
        with web.stream("GET", name) as response:
            if (wait := throttle.next_wait(response.status_code, response.headers)) is None:
                # A bucket behind a web server says 403 for a file that it does not have.
                if response.status_code not in (403, 404):
                    response.raise_for_status()
                    with (folder / name).open("wb") as file:
                        file.writelines(response.iter_bytes())
                return response.status_code
        sleep(wait)


def publish(partial: Path, path: Path) -> None:
    try:
        partial.rename(path)
    except OSError:
        # Another worker on this machine was quicker.
        if not path.is_dir():
            raise


@contextmanager
def storage_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except Problem:
        raise
    except Exception as error:  # Each storage client has errors of its own.
        status = _status_of(error)
        if status in (401, 403):
            remedy = "Put credentials that may list and read it in a Secret of replay.secretRefs."
            raise Problem(Reason.UNAUTHORIZED, f"{uri} refused access. {remedy}") from None
        if status == 404:
            raise Problem(
                Reason.WEIGHTS_NOT_FOUND, f"{uri} does not exist. Correct the URI."
            ) from None
        # The error's own words may quote a header or a signed URL.
        cause = f"HTTP {status}" if status else getattr(error, "strerror", None)
        raise Problem(
            Reason.WEIGHTS_UNREACHABLE,
            f"Cannot download {uri} ({cause or type(error).__name__}). Check the network, and "
            "that GOLDGATE_CACHE_DIR is writable and has room.",
        ) from None


def _status_of(error: Exception) -> int | None:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code
    if isinstance(error, OSError) and error.filename:
        return None  # This machine's disk.
    return status_of(error)
