"""Posting to one receiver. Its URL is a secret, so no error's text is ever repeated."""

import asyncio
import logging
import os
import ssl
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import httpx

from goldgate.api.meta import Json
from goldgate.controller.notifications.receivers import Receiver
from goldgate_scorers.errors import InputError
from goldgate_scorers.retries import Retries, is_transient

log = logging.getLogger(__name__)

# httpx logs the URL of every request.
_url_is_secret = ContextVar("url_is_secret", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _url_is_secret.get())


@dataclass(frozen=True)
class DeliveryLimits:
    timeout_seconds: float = 10
    waits: tuple[float, ...] = (2, 4, 8, 16, 32, 64, 128, 256, 300)
    """The seconds between attempts."""


def address_of(name: str, receiver: Receiver) -> httpx.URL:
    text, source = receiver.url or "", "url"
    if receiver.url_env:
        text, source = os.environ.get(receiver.url_env, ""), f"the variable {receiver.url_env}"
    # A Secret that was made from a file ends in a newline.
    words = text.split()
    with suppress(ValueError, httpx.InvalidURL):
        url = httpx.URL(words[0] if len(words) == 1 else "")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    fault = "is not one http:// or https:// URL" if words else "is not set, or is empty"
    raise InputError(f"notifications.{name}: {source} {fault}")


async def deliver(name: str, url: httpx.URL, body: Json, patience: DeliveryLimits) -> str | None:
    """Returns why it was given up, if it was."""
    retries = Retries(patience.waits)
    while True:
        try:
            response = await _post(url, body, patience.timeout_seconds)
        except Exception as error:
            cause, wait = type(error).__name__, retries.next_wait()
        else:
            if response.is_success:
                return None
            cause = f"HTTP {response.status_code}"
            if not is_transient(response.status_code):
                return cause
            wait = retries.next_wait(response.status_code, response.headers)
        if wait is None:
            return cause
        log.warning("the receiver %s failed (%s): trying again in %g s", name, cause, wait)
        await asyncio.sleep(wait)


async def _post(url: httpx.URL, body: Json, seconds: float) -> httpx.Response:
    """The answer's body is never read, so it can be of any size."""
    secrecy = _url_is_secret.set(True)
    try:
        async with (
            httpx.AsyncClient(verify=_system_trust(), timeout=None) as client,
            asyncio.timeout(seconds),
            client.stream("POST", url, json=body) as response,
        ):
            return response
    finally:
        _url_is_secret.reset(secrecy)


@cache
def _system_trust() -> ssl.SSLContext:
    """A private authority is installed there, and not in the bundle that httpx brings."""
    return ssl.create_default_context()
