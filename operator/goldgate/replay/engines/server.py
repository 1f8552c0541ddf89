"""JSON over HTTP, with bounded concurrency, timeouts and retries."""

import asyncio
import email.utils
import json
import random
import re
import time
import urllib.request
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from goldgate.api.problem import Problem
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import ContextFull, TrialLost

_CONNECT_SECONDS = 10
_LONGEST_WAIT = 120
_LARGEST_BODY = 32 * 2**20
_CONTEXT_FULL = re.compile(rb"context[ _](length|size|window)|maximum model length", re.IGNORECASE)
_TRANSPORT_ERRORS = (httpx.HTTPError, aiohttp.ClientError, TimeoutError)


class Response(NamedTuple):
    status: int
    body: bytes


class ApiKey(NamedTuple):
    name: str
    value: str | None


class Server:
    def __init__(self, spec: EngineSpec, key: ApiKey, transport: httpx.AsyncBaseTransport) -> None:
        self.url = httpx.URL(spec.url or "")
        # A query may hold a key.
        self.name = str(self.url.copy_with(query=None))
        self._spec, self._key, self._transport = spec, key, transport
        self._headers = _headers(key)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._last_heard = 0.0

    def route(self, path: str) -> httpx.URL:
        return self.url.copy_with(path=f"{self.url.path.rstrip('/')}/{path}")

    async def post(self, url: httpx.URL, body: object) -> Response:
        """The first answer that a retry would not change."""
        content, started = json.dumps(body).encode(), time.monotonic()
        # The slot is kept while waiting, so a server that asks for less gets less.
        async with self._slots:
            for attempt in range(self._spec.retries + 1):
                wait = min(0.25 * 2**attempt, 30) * random.uniform(0.75, 1.25)
                try:
                    response, headers = await self._send("POST", url, content)
                except _TRANSPORT_ERRORS as error:
                    cause, refused = self._describe(error), _never_connected(error)
                else:
                    if not _is_transient(response):
                        return response
                    cause, refused = self.complaint(response), False
                    wait = max(wait, retry_after(headers))
                if attempt < self._spec.retries:
                    await asyncio.sleep(wait)
        if refused and self._last_heard < started:
            raise self._unreachable(cause)
        raise TrialLost(f"{self.name}: {cause} (attempt {self._spec.retries + 1}, the last)")

    async def probe(self, url: httpx.URL) -> Response:
        """One quick GET."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return (await self._send("GET", url, b""))[0]
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(self._describe(error)) from error

    def require_served(self, names: Iterable[str], listing: Response) -> None:
        """Some servers answer for any name with their base model, so their list is what counts."""
        # A key may be allowed to ask and not to list.
        if listing.status != 403:
            self._require_access(listing)
        try:
            served = {model["id"] for model in json.loads(listing.body)["data"]}
        except (ValueError, KeyError, TypeError):
            return
        for name in names:
            if name not in served:
                listed = ", ".join(sorted(map(str, served))[:10]) or "none"
                raise self._not_served(name, f"it lists {listed[:400]}")

    def refusal(self, model: str, response: Response) -> Exception:
        """What an answer other than 200 means."""
        self._require_access(response)
        complaint = self.complaint(response)
        if response.status in (404, 405):
            return self._not_served(model, complaint)
        kind = ContextFull if _CONTEXT_FULL.search(response.body) else TrialLost
        return kind(f"{self.name} refused the request: {complaint}")

    def _not_served(self, model: str, detail: str) -> Problem:
        return Problem(
            "ModelNotServed",
            f"{self.name} does not serve {model!r} ({detail}). Load the model there, or correct "
            "its name or the URL; an endpoint's usually ends in /v1.",
        )

    def _require_access(self, response: Response) -> None:
        if response.status in (401, 403):
            state = "refused the key in" if self._key.value else "needs a key, and there is no"
            raise Problem(
                "Unauthorized",
                f"{self.name} {state} {self._key.name} (HTTP {response.status}). Put a valid one "
                "in a Secret of replay.secretRefs, or in the environment on the command line.",
            )
        if 300 <= response.status < 400:
            raise self._unreachable(f"it redirects (HTTP {response.status})")

    def complaint(self, response: Response) -> str:
        """What the server said, short and without the key that some servers echo."""
        text = response.body[:4096].decode(errors="replace")
        if self._key.value:
            text = text.replace(self._key.value, "***")
        return f"HTTP {response.status}: {' '.join(text.split())[:300]}"

    async def _send(
        self, method: str, url: httpx.URL, content: bytes
    ) -> tuple[Response, httpx.Headers]:
        # Straight to the transport: a client's cookies, auth and redirects would double the CPU.
        request = httpx.Request(
            method,
            url,
            headers=self._headers,
            content=content,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )
        async with asyncio.timeout(self._spec.timeout_seconds):
            response = await self._transport.handle_async_request(request)
            body = bytearray()
            try:
                async for chunk in cast(httpx.AsyncByteStream, response.stream):
                    body += chunk
                    if len(body) > _LARGEST_BODY:
                        raise TrialLost(f"{self.name} sent more than {_LARGEST_BODY >> 20} MiB")
            finally:
                await response.aclose()
        self._last_heard = time.monotonic()
        return Response(response.status_code, bytes(body)), response.headers

    def _describe(self, error: Exception) -> str:
        if type(error) is TimeoutError:
            return "no answer in time"
        return str(error).replace(str(self.url.query, "ascii") or "\0", "") or type(error).__name__

    def _unreachable(self, cause: str) -> Problem:
        return Problem(
            "EndpointUnreachable",
            f"Cannot reach {self.name}: {cause}. Check the URL, and that the server is running.",
        )


@asynccontextmanager
async def connect(spec: EngineSpec, key: ApiKey) -> AsyncIterator[Server]:
    try:
        url = httpx.URL(spec.url or "")
    except httpx.InvalidURL as error:
        raise Problem("EndpointUnreachable", f"The engine's url is invalid: {error}.") from error
    is_direct = url.host in ("127.0.0.1", "localhost") or urllib.request.proxy_bypass(url.host)
    proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
    transport = AiohttpTransport(
        # Reading the trust store is slow, and a plain URL is never redirected to need it.
        verify=url.scheme == "https",
        limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
        proxy=httpx.Proxy(proxy) if proxy else None,
    )
    async with transport:
        yield Server(spec, key._replace(value=(key.value or "").strip()), transport)


def retry_after(headers: httpx.Headers) -> float:
    """The seconds that a server asks us to wait, within reason."""
    seconds = 0.0
    with suppress(KeyError, ValueError):
        date = email.utils.parsedate_to_datetime(headers["retry-after"])
        seconds = date.timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after-ms"]) / 1000
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0


def _headers(key: ApiKey) -> httpx.Headers:
    headers = httpx.Headers({"content-type": "application/json", "accept-encoding": "identity"})
    if key.value:
        if not (key.value.isascii() and key.value.isprintable()):
            raise Problem("Unauthorized", f"{key.name} is not one line of ASCII. Set it again.")
        headers["authorization"] = f"Bearer {key.value}"
    return headers


def _is_transient(response: Response) -> bool:
    if response.status == 429 and b"insufficient_quota" in response.body:
        raise Problem("QuotaExhausted", "The endpoint's account is out of quota. Top it up.")
    return response.status in (408, 409, 429) or response.status >= 500


def _never_connected(error: Exception) -> bool:
    causes = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
    return isinstance(error.__cause__, causes)
