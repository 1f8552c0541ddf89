"""One trial's connection to one MCP server. No call is ever repeated on it."""

import asyncio
import logging
import shlex
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import httpx2
from mcp import Client, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from goldgate.api.reasons import Problem, Reason
from goldgate.api.suite import ToolServer
from goldgate.release.permissions import is_url
from goldgate.replay.agent import TRIAL_HEADER, TrialLost
from goldgate_scorers import values
from goldgate_scorers.client import doubling

TRIAL_VARIABLE = "GOLDGATE_TRIAL"
# A result comes as text and as structured content, and each may be escaped.
_LARGEST_BODY = 8 * 2**20

# The SDK logs what it cannot parse, which may be anything in a trial. Every such fault is raised.
for _name in ("mcp", "client", "httpx2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


@dataclass
class Wire:
    """What was seen below the SDK, which reports most faults alike."""

    status: int | None = None
    """Of the last POST."""
    is_too_long: bool = False
    last_words: str = ""


@dataclass(frozen=True)
class Address:
    server: ToolServer
    place: str
    """A URL, or a command."""
    keys: Mapping[str, str]

    @property
    def is_program(self) -> bool:
        return not is_url(self.place)

    @property
    def key(self) -> str:
        key = self.keys.get(self.server.key_name, "").strip()
        if not (key.isascii() and key.isprintable()):
            message = f"{self.server.key_name} is not one line of ASCII. Set it again."
            raise Problem(Reason.UNAUTHORIZED, message)
        return key

    def open(self, trial: str, wire: Wire) -> Any:
        return (_program if self.is_program else _http)(self, trial, wire)


@asynccontextmanager
async def _program(address: Address, trial: str, wire: Wire) -> AsyncIterator[Any]:
    command, *args = shlex.split(address.place)
    env = {**address.keys, TRIAL_VARIABLE: trial}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            parameters = StdioServerParameters(command=command, args=args, env=env)
            async with stdio_client(parameters, errlog=log) as streams:
                yield streams
        finally:
            log.seek(0)
            wire.last_words = " ".join(log.read()[-300:].split())


@asynccontextmanager
async def _http(address: Address, trial: str, wire: Wire) -> AsyncIterator[Any]:
    async def watch(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            wire.status = response.status_code
        # The SDK would follow a redirect to a path that allowedUrls may not cover.
        if (
            response.is_redirect
            or response.headers.get("content-encoding", "identity") != "identity"
        ):
            raise httpx2.DecodingError("it redirects, or compresses unasked")
        response.stream = _Bounded(response.stream, wire)

    headers = {TRIAL_HEADER: trial, "accept-encoding": "identity"}
    async with (
        httpx2.AsyncClient(
            headers=headers | ({"authorization": f"Bearer {address.key}"} if address.key else {}),
            verify=_trust(),
            # A call has one limit over all of it. An idle connection is not reused for long, as
            # a call that meets one that is closing cannot be sent again.
            timeout=None,
            limits=httpx2.Limits(keepalive_expiry=1),
            mounts={"all://127.0.0.1": None, "all://localhost": None},
            event_hooks={"response": [watch]},
        ) as http,
        streamable_http_client(
            address.place,
            http_client=http,
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@cache
def _trust() -> ssl.SSLContext:
    """Made once, as it takes longer than a trial's calls."""
    return httpx2.create_ssl_context()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, wire: Wire) -> None:
        self._stream, self._wire = stream, wire

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > _LARGEST_BODY:
                self._wire.is_too_long = True
                raise httpx2.ReadError("too long")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


T = TypeVar("T")
Mode = Literal["legacy", "auto"]

LARGEST_RESULT = 2**20
MOST_TOOLS = 512
_CLOSE_SECONDS = 10
_RECONNECTS = 3


class ToolAnswer(NamedTuple):
    text: str
    """As a model reads it."""
    data: str
    """As a program does: the structured content as JSON, if there is any."""
    failed: bool


class McpConnection:
    def __init__(self, address: Address, client: Client, wire: Wire) -> None:
        self._address, self._client, self._wire = address, client, wire
        self._name = f"the tool server {address.server.name}"

    async def tools(self) -> list[dict[str, Any]]:
        """In MCP's form."""
        found: dict[str, dict[str, Any]] = {}
        cursor = None
        for _ in range(MOST_TOOLS):
            page = await self._within_limits("tools/list", self._page(cursor))
            listed = {t.name: t.model_dump(by_alias=True, exclude_none=True) for t in page.tools}
            # An empty cursor is a cursor. A server that meant the end by it now starts over.
            is_over = cursor == "" and listed.keys() <= found.keys()
            if is_over and (listed or not page.next_cursor):
                return list(found.values())
            found |= listed
            if len(found) > MOST_TOOLS or len(values.as_text(found)) > LARGEST_RESULT:
                break
            if (cursor := page.next_cursor) is None:
                return list(found.values())
        limits = f"{MOST_TOOLS} tools, or {LARGEST_RESULT >> 20} MiB of them"
        raise TrialLost(f"{self._name} lists more than {limits}")

    async def _page(self, cursor: str | None) -> types.ListToolsResult:
        try:
            return await self._client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or error.code != types.INVALID_PARAMS:
                raise
            return types.ListToolsResult(tools=[])

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolAnswer:
        """`name` must be one that the server lists, as it is shown in messages."""
        answer = await self._within_limits(name, self._call(name, arguments))
        if max(len(answer.text), len(answer.data)) > LARGEST_RESULT:
            raise self._too_long(name)
        return answer

    async def _call(self, name: str, arguments: dict[str, Any]) -> ToolAnswer:
        try:
            return _answer(await self._client.call_tool(name, arguments))
        except MCPError as error:
            # Many servers refuse bad arguments in the protocol, and that is the caller's doing.
            if error.code != types.INVALID_PARAMS:
                raise
            return ToolAnswer(error.message, error.message, failed=True)

    async def _within_limits(self, what: str, work: Awaitable[T]) -> T:
        seconds = self._address.server.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await work
        except TimeoutError:
            message = f"{self._name} did not answer {what} within its timeoutSeconds ({seconds:g})"
            raise TrialLost(message) from None
        except Exception as error:
            if self._wire.is_too_long:
                raise self._too_long(what) from None
            status = self._wire.status or 0
            http = f" (HTTP {status})" if status >= 300 else ""
            said = _said(error, self._address)
            raise TrialLost(f"{self._name} failed on {what}{http}", quoting=said) from None

    def _too_long(self, what: str) -> TrialLost:
        return TrialLost(f"{self._name} answered {what} with more than {LARGEST_RESULT >> 20} MiB")


@asynccontextmanager
async def connected(address: Address, trial: str, mode: Mode) -> AsyncIterator[McpConnection]:
    """Raises a Problem if the server cannot be reached. Nothing has been called, so it retries."""
    waits = [] if address.is_program else doubling(_RECONNECTS)
    while True:
        wire, is_over = Wire(), asyncio.Event()
        ready: asyncio.Future[Client] = asyncio.Future()
        # In a task of its own, or the SDK's task groups would wrap and cancel the trial's code.
        holder = asyncio.create_task(_hold(address.open(trial, wire), mode, ready, is_over))
        either: list[asyncio.Future[Any]] = [ready, holder]
        try:
            await asyncio.wait(
                either,
                timeout=address.server.timeout_seconds,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if ready.done():
                yield McpConnection(address, ready.result(), wire)
                return
            error = holder.result() if holder.done() else None
        finally:
            is_over.set()
            if ready.done():
                await asyncio.wait([holder], timeout=_CLOSE_SECONDS)
            holder.cancel()
            await asyncio.wait([holder], timeout=_CLOSE_SECONDS)
        if error is None:
            name = f"the tool server {address.server.name}"
            raise TrialLost(f"{name} did not open a session within its timeoutSeconds")
        if not waits or (wire.status and wire.status < 500 and wire.status != 429):
            raise _unreachable(address, wire, error)
        await asyncio.sleep(waits.pop(0))


async def _hold(
    transport: Any, mode: Mode, ready: "asyncio.Future[Client]", is_over: asyncio.Event
) -> Exception | None:
    try:
        async with Client(
            transport, mode=mode, cache=None, validate_tool_results=False, middleware=[_mended]
        ) as client:
            ready.set_result(client)
            await is_over.wait()
    except Exception as error:
        return error
    return None


async def _mended(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list for one schema that does not say that it is of an object."""
    result = await call_next(message)
    if message.method == "tools/list":
        # What has another shape is left for the SDK to refuse.
        with suppress(AttributeError, KeyError, TypeError):
            for tool in result["tools"]:
                schema = tool.get("inputSchema") or {"properties": {}}
                tool["inputSchema"] = {"type": "object", **schema}
                # Results are not checked against it.
                tool.pop("outputSchema", None)
    return result


def _unreachable(address: Address, wire: Wire, error: Exception) -> Problem:
    server = address.server
    if wire.status in (401, 403):
        state = "refused the key in" if address.key else "needs a key, and there is no"
        return Problem(
            Reason.UNAUTHORIZED,
            f"The tool server {server.name} {state} {server.key_name} (HTTP {wire.status}). Put a"
            " valid one in a Secret of replay.secretRefs, or in the environment on the command"
            " line.",
        )
    # Nothing of a trial has been sent yet, so its words may be shown.
    cause = wire.last_words or _said(error, address)
    remedy = "Check the URL, which often ends in /mcp, and that the server is running."
    if address.is_program:
        remedy = "Check that the command starts an MCP server on stdio."
    elif wire.status and 300 <= wire.status < 400:
        cause, remedy = "it redirects", "Give its final URL, with or without the last /."
    elif wire.status == 421:
        cause, remedy = "HTTP 421", "Add this host name to the server's allowed hosts."
    elif wire.status and wire.status >= 400:
        cause = f"HTTP {wire.status}"
    at = "" if address.is_program else f" at {address.place}"
    return Problem(
        Reason.TOOL_SERVER_UNREACHABLE,
        f"Cannot open the tool server {server.name}{at}: {cause}. {remedy}",
    )


def _said(error: BaseException, address: Address) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = " ".join((str(error.__cause__ or "") or str(error) or type(error).__name__).split())
    return (text.replace(address.key, "***") if address.key else text)[:300]


def _answer(result: types.CallToolResult) -> ToolAnswer:
    parts = [_text(part) for part in result.content]
    text, data = "\n".join(parts), result.structured_content
    if data is None:
        # Python's SDK sends each item of a list as a part.
        with suppress(ValueError):
            data = [values.parse(part) for part in parts] if len(parts) > 1 else None
        return ToolAnswer(text, values.as_text(data or text), result.is_error)
    is_shown = any(_says(part, data) for part in parts)
    if isinstance(data, dict) and data.keys() == {"result"} and not _says(text, data):
        # Python's SDK puts what is no object under this key. The text shows if it did.
        data = data["result"]
        items = data if isinstance(data, list) else [data]
        is_itemised = len(items) == len(parts) and all(map(_says, parts, items))
        is_shown = is_shown or is_itemised or _says(text, data)
    written = values.as_text(data)
    if text and not is_shown:
        text = f"{text}\n{written}"
    return ToolAnswer(text or written, written, result.is_error)


def _says(text: str, value: Any) -> bool:
    with suppress(ValueError):
        return bool(text == value or values.parse(text) == value)
    return False


def _text(part: Any) -> str:
    """A trajectory is text, so a picture or a sound is only named."""
    holder = getattr(part, "resource", part)
    if isinstance(text := getattr(holder, "text", None), str):
        return text
    about = (getattr(holder, key, None) for key in ("uri", "name", "title", "description"))
    return f"[{' '.join(map(str, filter(None, (part.type, *about))))}]"
