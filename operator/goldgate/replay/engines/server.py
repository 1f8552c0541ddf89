"""JSON over HTTP, with bounded concurrency, timeouts and retries.

This is the one client on the path of every model call, and httpx, even on its aiohttp transport,
takes twice the CPU of aiohttp alone.
"""

import asyncio
import hashlib
import json
import re
import time
import urllib.request
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from types import MappingProxyType
from typing import NamedTuple

import aiohttp
from yarl import URL

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.lost import ContextFull, TrialLost
from goldgate_scorers.metering import count_call
from goldgate_scorers.retries import Retries, doubling, is_model_busy, is_out_of_quota

_CONNECT_SECONDS = 10
_LARGEST_BODY = 8 * 2**20
_CONTEXT_FULL = re.compile(rb"context[ _](length|size|window)|maximum model length", re.IGNORECASE)
_TRANSPORT_ERRORS = (aiohttp.ClientError, TimeoutError)
_LONGEST_ID = 128
# Headers, because OpenAI refuses a body with a key that it does not know, such as LiteLLM's
# `cache`. LiteLLM reads the standard one, and Cloudflare's gateway only its own.
_NO_CACHING = {"cache-control": "no-cache, no-store", "cf-aig-skip-cache": "true"}


class Response(NamedTuple):
    status: int
    body: bytes
    retries: int = 0
    """Earlier attempts that the server failed. Being told to slow down is no failure."""
    headers: Mapping[str, str] = MappingProxyType({})


class ApiKey(NamedTuple):
    name: str
    value: str | None


class Server:
    def __init__(self, spec: EngineSpec, key: ApiKey, session: aiohttp.ClientSession) -> None:
        self.url = URL(spec.url or "")
        # A query may hold a key.
        self.name = str(self.url.with_query(None))
        self._spec, self._key, self._session = spec, key, session
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._last_heard = 0.0
        self.retries = spec.retries

    def route(self, path: str) -> URL:
        return self.url.with_path(f"{self.url.path.rstrip('/')}/{path}", keep_query=True)

    async def post(
        self, url: URL, body: object, *, more: Mapping[str, str] | None = None, once: bool = False
    ) -> Response:
        """The first answer that a retry would not change.

        `more` are headers. With `once`, it is repeated only if it cannot have been acted on.
        """
        content, started = json.dumps(body).encode(), time.monotonic()
        retries = Retries(doubling(self._spec.retries))
        # The slot is kept while waiting, so a server that asks for less gets less.
        async with self._slots:
            while True:
                try:
                    response = await self._send("POST", url, content, more)
                except _TRANSPORT_ERRORS as error:
                    cause, said, refused = self._describe(error), "", _never_connected(error)
                    wait = None if once and not refused else retries.next_wait()
                else:
                    if not _is_transient(response):
                        return response._replace(retries=retries.failures)
                    cause, said, refused = f"HTTP {response.status}", self.said(response), False
                    may_repeat = not once or response.status == 429
                    status, headers = response.status, response.headers
                    wait = retries.next_wait(status, headers) if may_repeat else None
                if wait is None:
                    break
                await asyncio.sleep(wait)
        if refused and self._last_heard < started:
            raise self._unreachable(cause)
        attempts = "not repeated" if once else f"attempt {retries.attempts}, the last"
        raise TrialLost(f"{self.name}: {cause} ({attempts})", retries.failures, quoting=said)

    async def probe(self, url: URL) -> Response:
        """One quick GET."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._send("GET", url)
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(self._describe(error)) from error

    def listed(self, listing: Response, key: str = "parent") -> dict[str, str | None] | None:
        """Each model that the server lists, with that key: an adapter's parent is its base."""
        # A key may be allowed to ask and not to list.
        if listing.status != 403:
            self._require_access(listing)
        try:
            models = json.loads(listing.body)["data"]
            return {str(model["id"]): model.get(key) or None for model in models}
        except (ValueError, KeyError, TypeError):
            return None

    def refusal(self, model: str, response: Response) -> Exception:
        """What an answer other than 200 means."""
        self._require_access(response)
        status = f"HTTP {response.status}"
        if response.status in (404, 405):
            return self.not_served(model, status)
        is_full = _CONTEXT_FULL.search(response.body)
        cause = f"{self.name} refused the request{' as too long' if is_full else ''}: {status}"
        kind = ContextFull if is_full else TrialLost
        return kind(cause, response.retries, quoting=self.said(response))

    def not_served(self, model: str, detail: str) -> Problem:
        return Problem(
            Reason.MODEL_NOT_SERVED,
            f"{self.name} does not serve {model!r} ({detail}). Load the model there, or correct "
            "its name or the URL; an endpoint's usually ends in /v1.",
        )

    def _require_access(self, response: Response) -> None:
        if response.status in (401, 403):
            state = "refused the key in" if self._key.value else "needs a key, and there is no"
            raise Problem(
                Reason.UNAUTHORIZED,
                f"{self.name} {state} {self._key.name} (HTTP {response.status}). Put a valid one "
                "in a Secret of replay.secretRefs, or in the environment on the command line.",
            )
        if 300 <= response.status < 400:
            raise self._unreachable(f"it redirects (HTTP {response.status})")

    def said(self, response: Response) -> str:
        return self.quoted(response.body[:4096].decode(errors="replace"))

    def quoted(self, text: str) -> str:
        """What the server said, short and without the key that some servers echo."""
        if self._key.value:
            text = text.replace(self._key.value, "***")
        return " ".join(text.split())[:300]

    async def _send(
        self,
        method: str,
        url: URL,
        content: bytes | None = None,
        more: Mapping[str, str] | None = None,
    ) -> Response:
        if method == "POST":
            count_call("model")
        async with self._session.request(
            method, url, data=content, headers=more, allow_redirects=False
        ) as reply:
            body = bytearray()
            while chunk := await reply.content.readany():
                body += chunk
                if len(body) > _LARGEST_BODY:
                    raise TrialLost(f"{self.name} sent more than {_LARGEST_BODY >> 20} MiB")
        self._last_heard = time.monotonic()
        return Response(reply.status, bytes(body), headers=reply.headers)

    def _describe(self, error: Exception) -> str:
        if type(error) is TimeoutError:
            return "no answer in time"
        if not isinstance(error, OSError):
            # These quote the part of an answer that was read.
            return f"its answer broke off or was not HTTP ({type(error).__name__})"
        return str(error).replace(self.url.raw_query_string or "\0", "") or type(error).__name__

    def _unreachable(self, cause: str) -> Problem:
        return Problem(
            Reason.ENDPOINT_UNREACHABLE,
            f"Cannot reach {self.name}: {cause}. Check the URL, and that the server is running.",
        )


@asynccontextmanager
async def connect(spec: EngineSpec, key: ApiKey) -> AsyncIterator[Server]:
    try:
        url = URL(spec.url or "")
    except ValueError as error:
        raise Problem(
            Reason.ENDPOINT_UNREACHABLE, f"The engine's url is invalid: {error}."
        ) from error
    host = url.host or ""
    is_direct = host in ("127.0.0.1", "localhost") or urllib.request.proxy_bypass(host)
    key = key._replace(value=(key.value or "").strip())
    async with aiohttp.ClientSession(
        headers=_headers(key),
        # Looked up once: with trust_env, aiohttp would do it in a thread for each request.
        proxy=None if is_direct else urllib.request.getproxies().get(url.scheme),
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=spec.timeout_seconds, connect=_CONNECT_SECONDS),
        auto_decompress=False,
    ) as session:
        yield Server(spec, key, session)


def describe_listing(names: Iterable[str]) -> str:
    return f"it lists {', '.join(sorted(names)[:10])[:400] or 'none'}"


def reply_id(value: object) -> str | None:
    """An id that can be stored. A long one is hashed, as ids may differ only at their end."""
    if not isinstance(value, str | int) or value == "":
        return None
    text = str(value)
    if len(text) <= _LONGEST_ID and text.isprintable():
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _headers(key: ApiKey) -> dict[str, str]:
    headers = {"content-type": "application/json", "accept-encoding": "identity", **_NO_CACHING}
    if key.value:
        if not (key.value.isascii() and key.value.isprintable()):
            raise Problem(
                Reason.UNAUTHORIZED, f"{key.name} is not one line of ASCII. Set it again."
            )
        headers["authorization"] = f"Bearer {key.value}"
    return headers


def _is_transient(response: Response) -> bool:
    if is_out_of_quota(response.status, response.body):
        raise Problem(Reason.QUOTA_EXHAUSTED, "The endpoint's account is out of quota. Top it up.")
    return is_model_busy(response.status, response.body)


def _never_connected(error: Exception) -> bool:
    causes = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
    return isinstance(error, causes)
