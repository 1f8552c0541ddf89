"""Clients of buckets, and one file from a URI within limits of size and time."""

import asyncio
import io
import json
import os
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import httpx
from fsspec.asyn import get_loop

from goldgate.api.models import hub_place_in
from goldgate.api.reasons import Problem, Reason
from goldgate.release.permissions import shown_url
from goldgate_scorers.client import Retries, doubling
from goldgate_scorers.golden.documents import MAX_BYTES

_GOOGLE_STORAGE = "https://storage.googleapis.com"
_GOOGLE_TOKENS = "https://oauth2.googleapis.com/token"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
_ENDPOINT_KEYS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "gs": ("STORAGE_EMULATOR_HOST",),
    "hf": ("HF_ENDPOINT",),
}


def setting(credentials: Mapping[str, str], *keys: str) -> str | None:
    """The first of these that is set. A Secret made from a file often ends in a newline."""
    return next(filter(None, (credentials.get(key, "").strip() for key in keys)), None)


def own_endpoint(uri: str, credentials: Mapping[str, str]) -> str | None:
    """The server that the credentials name in place of the provider's."""
    endpoint = setting(credentials, *_ENDPOINT_KEYS.get(uri.partition("://")[0], ()))
    return endpoint and endpoint.rstrip("/")


def filesystem(uri: str, credentials: Mapping[str, str], *, pod_identity: bool = False) -> Any:
    """The fsspec filesystem of an s3:// or gs:// URI. With no key or identity it is anonymous."""
    scheme = uri.partition("://")[0]
    if scheme not in ("s3", "gs"):
        raise Problem(Reason.UNSUPPORTED_URI, "a bucket's URI starts with s3:// or gs://")
    endpoint = own_endpoint(uri, credentials)
    # The identity is never shown to a server that a Secret names.
    has_identity = pod_identity and endpoint == own_endpoint(uri, os.environ)
    try:
        return (_s3 if scheme == "s3" else _gs)(credentials, endpoint, has_identity)
    except ImportError:
        raise Problem(
            Reason.MISSING_EXTRA, f"{scheme}:// needs the extra goldgate[{scheme}]"
        ) from None


def _s3(credentials: Mapping[str, str], endpoint: str | None, has_identity: bool) -> Any:
    from aiobotocore.session import AioSession  # type: ignore[import-untyped]
    from s3fs import S3FileSystem

    key = setting(credentials, "AWS_ACCESS_KEY_ID")
    secret = setting(credentials, "AWS_SECRET_ACCESS_KEY")
    if (key is None) != (secret is None):
        # Given half, botocore would look for the rest in the environment.
        raise Problem(Reason.ACCESS_DENIED, "give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    no_profile = {
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
    }
    return S3FileSystem(
        anon=key is None and not has_identity,
        key=key,
        secret=secret,
        token=setting(credentials, "AWS_SESSION_TOKEN"),
        endpoint_url=endpoint,
        client_kwargs={
            "region_name": setting(credentials, "AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        },
        # The mode "auto" would ask the instance metadata service.
        config_kwargs={"ignore_configured_endpoint_urls": True, "defaults_mode": "legacy"},
        session=AioSession(no_profile),
        skip_instance_cache=True,
        use_listings_cache=False,
    )


def _gs(credentials: Mapping[str, str], endpoint: str | None, has_identity: bool) -> Any:
    # Even when anonymous, gcsfs's telemetry asks the instance metadata service.
    os.environ["GCSFS_NO_TELEMETRY"] = "true"
    from gcsfs.core import GCSFileSystem

    return GCSFileSystem(
        project="",
        access="read_only",
        token=_google_credentials(credentials) or (has_identity and _google_identity()) or "anon",
        endpoint_url=endpoint or _GOOGLE_STORAGE,
        skip_instance_cache=True,
        use_listings_cache=False,
    )


def _google_identity() -> Any:
    import google.auth
    from google.auth.exceptions import GoogleAuthError

    try:
        return google.auth.default([_GOOGLE_SCOPE])[0]
    except GoogleAuthError as error:
        cause = f"the pod has no Google identity ({type(error).__name__}): bind its service account"
        raise Problem(Reason.ACCESS_DENIED, cause) from None


def _google_credentials(credentials: Mapping[str, str]) -> Any:
    """The credentials as an object, as gcsfs takes a string for a file or a way to search."""
    from google.oauth2 import credentials as user
    from google.oauth2 import service_account

    users: Any = user.Credentials
    services: Any = service_account.Credentials
    if token := setting(credentials, "GOOGLE_OAUTH_ACCESS_TOKEN"):
        return users(token)
    if (key := setting(credentials, "GOOGLE_APPLICATION_CREDENTIALS")) is None:
        return None
    try:
        # A path in a Secret would name a file of the operator's.
        if credentials is os.environ and not key.startswith("{"):
            key = Path(key).read_text(encoding="utf-8")
        # The key must not choose where requests go.
        info = json.loads(key) | {"token_uri": _GOOGLE_TOKENS, "universe_domain": "googleapis.com"}
        if info["type"] == "authorized_user":
            return users.from_authorized_user_info(info)
        return services.from_service_account_info(info, scopes=[_GOOGLE_SCOPE])
    except (OSError, ValueError, KeyError, TypeError):
        cause = "GOOGLE_APPLICATION_CREDENTIALS must hold the JSON key of a service account"
        raise Problem(Reason.ACCESS_DENIED, cause) from None


# Downloads.

_SCHEMES = ("https://", "http://", "s3://", "gs://", "hf://")
_MAX_REDIRECTS = 10
_SECONDS = 120
_BYTES_PER_REQUEST = 8 * 2**20

Allows = Callable[[str], bool] | None


class Throttle:
    """The waits of one download that is told to slow down."""

    def __init__(self) -> None:
        self._retries = Retries(doubling(3))

    def next_wait(self, status: int, headers: Mapping[str, str]) -> float | None:
        if status != httpx.codes.TOO_MANY_REQUESTS:
            return None
        # The Hub says when its window ends in a header of its own: "api";r=0;t=55.
        if window := re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", "")):
            headers = {"retry-after": window[1]}
        return self._retries.next_wait(status, headers)


def read_url(
    uri: str, *, credentials: Mapping[str, str], allows: Allows, seconds: float = _SECONDS
) -> bytes:
    file = io.BytesIO()
    start_download(uri, file, credentials=credentials, allows=allows, seconds=seconds).result()
    return file.getvalue()


def start_download(
    uri: str,
    into: BinaryIO,
    *,
    credentials: Mapping[str, str],
    allows: Allows,
    unless: str | None = None,
    seconds: float = _SECONDS,
) -> Future[str | None]:
    """Gives the file's ETag, and writes nothing if that is `unless`.

    Raises Problem, whose message holds no credential and no URL's query. `allows` is asked for the
    URI, for an endpoint in the credentials, and for every redirect.
    """
    check_allowed(uri, credentials, allows)
    work: Coroutine[Any, Any, str | None]
    if uri.startswith(("s3://", "gs://")):
        work = _from_bucket(filesystem(uri, credentials), uri, into, unless)
    else:
        url, authorization = uri, setting(credentials, "HTTP_AUTHORIZATION")
        if uri.startswith("hf://"):
            token = setting(credentials, "HF_TOKEN")
            url, authorization = _hub_url(uri, credentials), token and f"Bearer {token}"
        given = {"Authorization": authorization, "If-None-Match": unless}
        work = _from_web(uri, url, {k: v for k, v in given.items() if v}, allows, into, seconds)

    async def in_time() -> str | None:
        try:
            async with asyncio.timeout(seconds):
                return await work
        except Problem:
            raise
        except Exception as error:  # Each storage client has errors of its own.
            raise _explained(uri, error) from None

    # Only a coroutine can be stopped while a server drips bytes. fsspec's live on this loop.
    return asyncio.run_coroutine_threadsafe(in_time(), get_loop())


def check_allowed(uri: str, credentials: Mapping[str, str], allows: Allows) -> None:
    """Refuse a URI that is not remote, or that could get round a list of allowed prefixes."""
    endpoint = own_endpoint(uri, credentials)
    for url in (uri, f"{endpoint}/") if endpoint else (uri,):
        if not url.startswith(_SCHEMES):
            cause = f"must start with one of {', '.join(_SCHEMES)}"
            raise _problem(Reason.UNSUPPORTED_URI, url, cause)
        host, _, path = re.split(r"[?#]", url)[0].partition("://")[2].partition("/")
        if not host or "@" in host or ".." in re.split(r"[/\\@]", unquote(path)):
            cause = "must have a host, no user or password, and no .. in its path"
            raise _problem(Reason.UNSUPPORTED_URI, url, cause)
        if allows and not allows(url):
            cause = "is not among the URL prefixes that the operator allows"
            raise _problem(Reason.URL_NOT_ALLOWED, url, cause)


def _hub_url(uri: str, credentials: Mapping[str, str]) -> str:
    file = hub_place_in(uri)
    if not (file and file.folder):
        form = "hf://datasets/OWNER/NAME[@REVISION]/PATH"
        raise _problem(Reason.UNSUPPORTED_URI, uri, f"does not name a file; write {form}")
    hub = own_endpoint(uri, credentials) or "https://huggingface.co"
    revision = quote(file.revision or "main", safe="")
    return f"{hub}/{file.repo}/resolve/{revision}/{quote(file.folder)}"


async def _from_web(
    uri: str, url: str, headers: dict[str, str], allows: Allows, into: BinaryIO, seconds: float
) -> str | None:
    deadline = time.monotonic() + seconds
    async with httpx.AsyncClient(timeout=30) as client:
        request = client.build_request("GET", url, headers=headers)
        for _ in range(_MAX_REDIRECTS + 1):
            response = await _send(client, request, deadline)
            try:
                if response.status_code == httpx.codes.NOT_MODIFIED and "If-None-Match" in headers:
                    return headers["If-None-Match"]
                if response.next_request is None:
                    await _body(uri, response, into)
                    # A server that ignores the condition may not mean much by its tag.
                    tag: str | None = response.headers.get("ETag")
                    return None if tag == headers.get("If-None-Match") else tag
            finally:
                await response.aclose()
            # httpx leaves Authorization out of a request to another origin.
            scheme, request = request.url.scheme, response.next_request
            if request.url.scheme not in ("https", scheme):
                cause = f"redirects from {scheme} to {request.url.scheme}"
                raise _problem(Reason.URL_NOT_ALLOWED, uri, cause)
            check_allowed(str(request.url), {}, allows)
    raise _problem(Reason.SOURCE_UNAVAILABLE, uri, f"redirects over {_MAX_REDIRECTS} times")


async def _send(
    client: httpx.AsyncClient, request: httpx.Request, deadline: float
) -> httpx.Response:
    throttle = Throttle()
    while True:
        response = await client.send(request, stream=True)
        wait = throttle.next_wait(response.status_code, response.headers)
        if wait is None or time.monotonic() + wait >= deadline:
            return response
        await response.aclose()
        await asyncio.sleep(wait)


async def _body(uri: str, response: httpx.Response, into: BinaryIO) -> None:
    if response.status_code != httpx.codes.OK:
        raise _refusal(uri, response.status_code)
    _check_size(uri, int(response.headers.get("Content-Length", 0)))
    async for chunk in response.aiter_bytes():
        _check_size(uri, into.tell() + into.write(chunk))


async def _from_bucket(files: Any, uri: str, into: BinaryIO, unless: str | None) -> str | None:
    info = await files._info(uri)
    if info["type"] != "file":
        raise _problem(Reason.SOURCE_NOT_FOUND, uri, "is a folder; name one file")
    _check_size(uri, size := info["size"])
    if (tag := _tag(info)) and tag == unless:
        return tag
    for start in range(0, size, _BYTES_PER_REQUEST):
        end = min(start + _BYTES_PER_REQUEST, size)
        into.write(await files._cat_file(uri, start=start, end=end))
    if into.tell() != size or _tag(await files._info(uri)) != tag:
        raise _problem(Reason.SOURCE_UNAVAILABLE, uri, "changed while it was read")
    return tag


def _tag(info: Mapping[str, Any]) -> str | None:
    return info.get("ETag") or info.get("etag")


def _check_size(uri: str, size: int) -> None:
    if size > MAX_BYTES:
        cause = f"is larger than the limit of {MAX_BYTES // 2**20} MB; split it"
        raise _problem(Reason.SOURCE_TOO_LARGE, uri, cause)


def _problem(reason: Reason, url: str, cause: str) -> Problem:
    """A Problem that names the URL without its password or query."""
    return Problem(reason, f"{shown_url(url)} {cause}")


def _refusal(uri: str, status: int) -> Problem:
    if status in (401, 403):
        return _problem(Reason.ACCESS_DENIED, uri, "refused access; check the credentials")
    if status in (404, 410):
        return _problem(Reason.SOURCE_NOT_FOUND, uri, "does not exist, or is private")
    return _problem(Reason.SOURCE_UNAVAILABLE, uri, f"answered HTTP {status}")


def status_of(error: Exception) -> int | None:
    """The HTTP status behind the error of a storage client, if there is one."""
    # gcsfs raises a bare OSError for 403, and an error with a code for other statuses.
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    code = 404 if isinstance(error, FileNotFoundError) else getattr(error, "code", None)
    return code if isinstance(code, int) else None


def _explained(uri: str, error: Exception) -> Problem:
    if (status := status_of(error)) is not None:
        return _refusal(uri, status)
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return _problem(Reason.SOURCE_UNAVAILABLE, uri, "took too long to read")
    # Other errors may quote a header or a signed URL.
    cause = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
    return _problem(Reason.SOURCE_UNAVAILABLE, uri, f"cannot be read: {cause}")
