"""The HTTP client for models, agents, judges and simulated users.

It uses aiohttp, as it is on the path of every model call and httpx takes twice the CPU.
"""

import asyncio
import email.utils
import json
import random
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import ClassVar, Literal, NamedTuple, Self

import aiohttp
from yarl import URL

from goldgate_scorers.completions import gathered, has_begun, status_within
from goldgate_scorers.errors import GraderError, Unscored
from goldgate_scorers.metering import Callee, count_call

_LONGEST_WAIT = 120
# Most rate limits are counted by the minute, so this outlasts two of their windows.
_THROTTLED_SECONDS = 120


class Retries:
    """The repeats of one request: one for each of `waits`, and more while it is throttled."""

    def __init__(self, waits: Sequence[float]) -> None:
        self._waits = waits
        self._throttles = 0
        self._throttled_seconds = 0.0
        self.attempts = 0
        self.failures = 0
        """Repeats after a timeout, a transport error or 5xx. Being told to slow down is none."""

    def next_wait(
        self, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> float | None:
        """The seconds until the next attempt, or None to give up. No status means no answer."""
        self.attempts += 1
        if not self._waits:
            return None
        planned = self._waits[min(self.attempts, len(self._waits)) - 1]
        wait = max(planned, retry_after(headers or {}))
        if status == 429:
            return self._slow_down(wait)
        if self.attempts - self._throttles > len(self._waits):
            return None
        self.failures += status is None or status == 408 or status >= 500
        return wait

    def _slow_down(self, wait: float) -> float | None:
        if self._throttles >= len(self._waits) and self._throttled_seconds >= _THROTTLED_SECONDS:
            return None
        self._throttles += 1
        wait = max(wait, doubling(self._throttles, first=0.5)[-1])
        self._throttled_seconds += wait
        return wait


def doubling(count: int, *, first: float = 0.25, longest: float = 30) -> list[float]:
    """Waits with jitter, so that requests which failed together do not return together."""
    return [
        min(first * 2 ** min(n, 32), longest) * random.uniform(0.75, 1.25) for n in range(count)
    ]


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks us to wait, within reason."""
    seconds = 0.0
    with suppress(KeyError, ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(headers["retry-after"])
        seconds = date.timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after-ms"]) / 1000
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0


ENDPOINT_KEY = "OPENAI_API_KEY"

_CONNECT_SECONDS = 10
_LARGEST_BODY = 8 * 2**20
_TRANSPORT_ERRORS = (aiohttp.ClientError, TimeoutError)
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    # Headers, because OpenAI refuses a body with a key that it does not know, such as LiteLLM's
    # `cache`. LiteLLM reads the standard one, and Cloudflare's gateway only its own.
    "cache-control": "no-cache, no-store",
    "cf-aig-skip-cache": "true",
}

Outage = Literal["unauthorized", "unreachable", "quota"]
"""A failure that every request to the server would meet."""


class Response(NamedTuple):
    status: int
    body: bytes
    retries: int = 0
    """Earlier attempts that the server failed. Being told to slow down is no failure."""
    headers: Mapping[str, str] = MappingProxyType({})
    first_seconds: float | None = None
    """For a stream, how long its first token took."""


class ApiKey(NamedTuple):
    name: str
    value: str | None

    @classmethod
    def find(
        cls, keys: Mapping[str, str], name: str, url: str = "", endpoint: str | None = None
    ) -> Self:
        """Without a key of that name, a `url` on the server of `endpoint` gets the endpoint's."""
        is_shared = endpoint and _origin(url) == _origin(endpoint)
        if is_shared and name not in keys and ENDPOINT_KEY in keys:
            name = ENDPOINT_KEY
        return cls(name, keys.get(name))


class Client:
    """JSON to one server, with bounded concurrency, timeouts and retries. Made in an event loop.

    It raises GraderError. A subclass chooses other errors with `outage` and `loss`.
    """

    callee: ClassVar[Callee] = "judge"

    def __init__(
        self, url: str, key: ApiKey, *, concurrency: int, retries: int, timeout_seconds: float
    ) -> None:
        try:
            self.url = URL(url)
        except ValueError as error:
            raise self.outage("unreachable", f"The url is invalid: {error}.") from error
        # A query may hold a key.
        self.name = str(self.url.with_query(None))
        self.retries = retries
        self._key_name, self._key = key.name, (key.value or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise self.outage("unauthorized", f"{key.name} is not one line of ASCII. Set it again.")
        self._slots = asyncio.Semaphore(concurrency)
        self._last_heard = 0.0
        host = self.url.host or ""
        is_direct = host in ("127.0.0.1", "localhost") or urllib.request.proxy_bypass(host)
        self._session = aiohttp.ClientSession(
            headers=_HEADERS | ({"authorization": f"Bearer {self._key}"} if self._key else {}),
            # Looked up once: with trust_env, aiohttp would do it in a thread for each request.
            proxy=None if is_direct else urllib.request.getproxies().get(self.url.scheme),
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout_seconds, connect=_CONNECT_SECONDS),
            auto_decompress=False,
        )

    async def aclose(self) -> None:
        await self._session.close()

    def outage(self, kind: Outage, message: str) -> Exception:
        return GraderError(message)

    def loss(self, cause: str, retries: int = 0, quoting: str = "") -> Exception:
        """The error for one request that failed, where the next may not."""
        return GraderError(cause, quoting=quoting)

    def route(self, path: str) -> URL:
        return self.url.with_path(f"{self.url.path.rstrip('/')}/{path}", keep_query=True)

    async def post(
        self,
        url: URL,
        body: object,
        *,
        more: Mapping[str, str] | None = None,
        once: bool = False,
        check: Callable[[Response], object] | None = None,
    ) -> Response:
        """The first answer that a retry would not change.

        `more` are headers. With `once`, it is repeated only if it cannot have been acted on.
        `check` raises Unscored for an HTTP 200 that is of no use, which is then repeated too.
        """
        content, started = json.dumps(body).encode(), time.monotonic()
        retries = Retries(doubling(self.retries))
        # The slot is kept while waiting, so a server that asks for less gets less.
        async with self._slots:
            while True:
                await count_call(self.callee)
                try:
                    response = await self._send("POST", url, content, more)
                except _TRANSPORT_ERRORS as error:
                    fault = Unscored(self._describe(error))
                    refused = isinstance(error, _NEVER_CONNECTED)
                    wait = None if once and not refused else retries.next_wait()
                else:
                    if (found := self._transient_fault(response, check)) is None:
                        return response._replace(retries=retries.failures)
                    fault, refused, status = found, False, response.status
                    may_repeat = not once or status == 429
                    wait = retries.next_wait(status, response.headers) if may_repeat else None
                if wait is None:
                    break
                await asyncio.sleep(wait)
        if refused and self._last_heard < started:
            raise self._unreachable(fault.public)
        attempts = "not repeated" if once else f"attempt {retries.attempts}, the last"
        cause = f"{self.name}: {fault.public} ({attempts})"
        raise self.loss(cause, retries.failures, self.quoted(fault.quoting))

    async def probe(self, url: URL) -> Response:
        """One quick GET."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._send("GET", url)
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(self._describe(error)) from error

    def require_access(self, response: Response) -> None:
        """Raises if the server refused the key or redirected, which is never followed."""
        if response.status in (401, 403):
            state = "refused the key in" if self._key else "needs a key, and there is no"
            raise self.outage(
                "unauthorized",
                f"{self.name} {state} {self._key_name} (HTTP {response.status}). Put a valid one "
                "in a Secret of replay.secretRefs, or in the environment on the command line.",
            )
        if 300 <= response.status < 400:
            raise self._unreachable(f"it redirects (HTTP {response.status})")

    def said(self, response: Response) -> str:
        return self.quoted(response.body[:4096].decode(errors="replace"))

    def quoted(self, text: str) -> str:
        """What the server said, in one short line."""
        return " ".join(self.without_key(text).split())[:300]

    def without_key(self, text: str) -> str:
        """Some servers echo the key."""
        return text.replace(self._key, "***") if self._key else text

    async def _send(
        self,
        method: str,
        url: URL,
        content: bytes | None = None,
        more: Mapping[str, str] | None = None,
    ) -> Response:
        started = time.monotonic()
        async with self._session.request(
            method, url, data=content, headers=more, allow_redirects=False
        ) as reply:
            body, began = await self._read_body(reply)
        self._last_heard = time.monotonic()
        status = reply.status
        if status == 200 and url.path.endswith("/chat/completions"):
            body = gathered(body, content)
            # A gateway that has sent its headers can no longer change the status.
            status = status_within(body)
        return Response(status, body, 0, reply.headers, began and began - started)

    async def _read_body(self, reply: aiohttp.ClientResponse) -> tuple[bytes, float | None]:
        """The one place where a reply is read. A stream comes with the time of its first token."""
        body, began = bytearray(), None
        while chunk := await reply.content.readany():
            body += chunk
            if began is None and has_begun(body):
                began = time.monotonic()
            if len(body) > _LARGEST_BODY:
                raise self.loss(f"{self.name} sent more than {_LARGEST_BODY >> 20} MiB")
        return bytes(body), began

    def _transient_fault(
        self, response: Response, check: Callable[[Response], object] | None
    ) -> Unscored | None:
        if response.status == 429 and b"insufficient_quota" in response.body:
            raise self.outage("quota", f"The account at {self.name} is out of quota. Top it up.")
        # An OpenAI-compatible server's 409 is a lock that timed out.
        if is_transient(response.status) or response.status == 409:
            return Unscored(f"HTTP {response.status}", quoting=self.said(response))
        if check and response.status == 200:
            try:
                check(response)
            except Unscored as fault:
                return fault
        return None

    def _describe(self, error: Exception) -> str:
        if type(error) is TimeoutError:
            return "no answer in time"
        if not isinstance(error, OSError):
            # These quote the part of an answer that was read.
            return f"its answer broke off or was not HTTP ({type(error).__name__})"
        return str(error).replace(self.url.raw_query_string or "\0", "") or type(error).__name__

    def _unreachable(self, cause: str) -> Exception:
        return self.outage(
            "unreachable",
            f"Cannot reach {self.name}: {cause}. Check the URL, and that the server is running.",
        )


def _origin(address: str) -> object:
    try:
        url = URL(address)
    except ValueError:
        return address
    return url.scheme, url.host, url.port
