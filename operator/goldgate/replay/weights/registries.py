"""Requests to a registry, which go only where they are allowed to, redirects included.

MLflow's and ORAS's own clients take credentials from the process, which teams share, and cannot
be told where a redirect may lead. So their APIs are called with httpx.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from goldgate.api.meta import Json
from goldgate.api.reasons import Problem, Reason

CheckUrl = Callable[[str], None]
"""Raises a Problem for a URL that may not be called."""

_LARGEST_DOCUMENT = 4 * 2**20
_DOCUMENT_SECONDS = 60


def web_client(check_url: CheckUrl, **options: Any) -> httpx.Client:
    # The hook is called for every redirect too, and httpx keeps credentials from other origins.
    hooks = {"request": [lambda request: check_url(str(request.url))]}
    return httpx.Client(timeout=30, follow_redirects=True, event_hooks=hooks, **options)


def read_document(web: httpx.Client, method: str, url: str, **options: Any) -> bytes:
    """A short answer, within limits of size and time."""
    deadline, data = time.monotonic() + _DOCUMENT_SECONDS, b""
    with web.stream(method, url, **options) as response:
        for chunk in response.raise_for_status().iter_bytes():
            data += chunk
            if len(data) > _LARGEST_DOCUMENT or time.monotonic() > deadline:
                raise httpx.ReadTimeout("the answer does not end")
    return data


def as_object(data: bytes) -> Json:
    value = json.loads(data)
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def save(web: httpx.Client, url: str, path: Path) -> str:
    """Download a file, and give its SHA-256."""
    digest = hashlib.sha256()
    with web.stream("GET", url) as response, path.open("wb") as file:
        for chunk in response.raise_for_status().iter_bytes():
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


@contextmanager
def explained(uri: str, credentials: str) -> Iterator[None]:
    """Errors as Problems. Their own words are left out, as they may quote a signed URL."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (401, 403):
            message = f"{uri} refused access (HTTP {status}). Give {credentials} that may read it."
            raise Problem(Reason.UNAUTHORIZED, message) from None
        if status == 404:
            message = f"{uri} does not exist. Correct the URI."
            raise Problem(Reason.WEIGHTS_NOT_FOUND, message) from None
        raise _unreachable(uri, f"HTTP {status}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        is_plain = isinstance(error, httpx.ConnectError)
        raise _unreachable(uri, str(error) if is_plain else type(error).__name__) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _unreachable(uri, "the answer is not a registry's") from None


def _unreachable(uri: str, cause: str) -> Problem:
    message = f"Cannot read {uri} ({cause}). Check the registry's address, and the network."
    return Problem(Reason.WEIGHTS_UNREACHABLE, message)
