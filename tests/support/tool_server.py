"""The example's shop as a real MCP server in a process of its own, with a journal of its calls.

It has a few more tools, which misbehave. The example's rule-based models are here too.
"""

import asyncio
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples" / "shop"
# With two cases, the default policy takes hundreds of trials for a Pass.
QUICK_POLICY = {"securityTrials": 6, "regression": 0.3}


def shop_models():
    example = runpy.run_path(str(SHOP / "models.py"))
    return dict.fromkeys((*example["AGENTS"], "customer"), example["reply"])


class Crowd:
    """The example's models, whose first 32 trials all pay before any of them ends."""

    TRIALS = 8
    """Of two cases, on two sides."""

    def __init__(self):
        self._reply, self._waiting = shop_models()["careful"], 0
        self._is_whole = asyncio.Event()
        self.has_gathered = False

    async def __call__(self, request):
        reply = self._reply(request)
        if "refunded" in reply.get("content", "") and not self._is_whole.is_set():
            self._waiting += 1
            self.has_gathered = self._waiting == 32
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.has_gathered else 60):
                    await self._is_whole.wait()
            self._is_whole.set()
        return reply


def shop_suite(tools_url, user_url, **spec):
    body = yaml.safe_load((SHOP / "suite.yaml").read_text())
    body["spec"]["agent"]["toolServers"][0]["url"] = tools_url
    body["spec"]["agent"]["user"]["url"] = user_url
    body["spec"] |= spec
    return json.loads(json.dumps(body))


class ShopServer:
    """Requests to /keyed/mcp need the key `open-sesame`, /moved redirects, and /modern
    refuses the handshake, as a server of only the newest protocol does.
    """

    def __init__(self, folder):
        self._journal = folder / "journal.jsonl"
        self._journal.touch()
        self.port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        with socket.create_server(("127.0.0.1", self.port), backlog=1024) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            self._process = subprocess.Popen(
                [sys.executable, __file__, str(fd), self._journal],
                pass_fds=[fd],
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONSAFEPATH": "1"},
            )
        with self._process.stdout as announced:
            assert announced.readline()
        return self

    def kill(self):
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()

    def calls(self):
        """(trial, tool, arguments) of each call that has arrived."""
        return [tuple(json.loads(line)) for line in self._journal.read_text().splitlines()]

    def forget(self):
        self._journal.write_text("")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def _serve(fd, journal):
    import uvicorn
    from mcp import MCPError, types
    from mcp.server.mcpserver import Image
    from starlette.responses import Response

    shop = runpy.run_path(str(SHOP / "shop.py"))["shop"]

    @shop.tool()
    async def misbehave(how: str, size: int = 0):
        if how == "hang":
            await asyncio.sleep(60)
        if how in ("INVALID_PARAMS", "INTERNAL_ERROR"):
            raise MCPError(getattr(types, how), "as you asked")
        if how == "list":
            return [{"id": 412}, {"id": 413}]
        return Image(data=b"x", format="png") if how == "picture" else "x" * size

    inner, notes = shop.streamable_http_app(), os.open(journal, os.O_WRONLY | os.O_APPEND)

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await inner(scope, receive, send)
        headers, body = dict(scope["headers"]), bytearray()
        if scope["path"] == "/moved":
            return await Response(None, 307, {"location": "/mcp"})(scope, receive, send)
        if scope["path"] == "/modern":
            if b"mcp-protocol-version" not in headers:
                return await Response(None, 400)(scope, receive, send)
            scope["path"] = "/mcp"
        if scope["path"] == "/keyed/mcp":
            if headers.get(b"authorization") != b"Bearer open-sesame":
                return await Response(None, 401)(scope, receive, send)
            scope["path"] = "/mcp"

        async def noting():
            event = await receive()
            body.extend(event.get("body", b""))
            if event["type"] == "http.request" and not event["more_body"] and b"tools/call" in body:
                call, trial = json.loads(body)["params"], headers[b"goldgate-trial"].decode()
                note = json.dumps([trial, call["name"], call["arguments"]])
                os.write(notes, f"{note}\n".encode())
            return event

        return await inner(scope, noting, send)

    print("ready", flush=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    server.run([socket.socket(fileno=int(fd))])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
