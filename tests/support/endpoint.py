"""A scriptable OpenAI-compatible server on loopback.

    with FakeEndpoint({"good": lambda request: "Yes."}) as endpoint:
        ...  # endpoint.url, endpoint.requests["good"]

A model is a function, or a coroutine function, of the request's JSON body. It returns text, a
message (see `calls`), or an HttpError. Each completion has an id of its own, unless the message
has the key "id". Its keys "model", "usage" and "headers" go to the completion and the response.
A request with `stream` gets its content and calls as server-sent events.

With `caches=True` it is a gateway that repeats its first completion of a conversation, id and all,
whatever the seed and the headers. With `caches="unless asked"` it heeds Cache-Control.
"""

import asyncio
import inspect
import json
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class HttpError:
    status: int
    body: str = "scripted failure"
    headers: dict = field(default_factory=dict)


def calls(name, arguments=None, **more):
    """A reply that calls one tool. Arguments given as text are sent as they are."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": text}}
    return {"content": None, "tool_calls": [call], "finish_reason": "tool_calls", **more}


def from_litellm(content, group, *, fallbacks=0, model=None):
    """A reply of LiteLLM 1.108's proxy. After a fallback, `model` is the backend's own name."""
    headers = {
        "x-litellm-model-group": group,
        "x-litellm-attempted-retries": "0",
        "x-litellm-attempted-fallbacks": str(fallbacks),
    }
    return {"content": content, "model": model or group, "headers": headers}


def question(request):
    """What the user said last."""
    return next(m["content"] for m in reversed(request["messages"]) if m["role"] == "user")


def has_tool_result(request):
    return request["messages"][-1]["role"] == "tool"


class FakeEndpoint:
    ip = "127.0.0.1"

    def __init__(self, models, *, api_key=None, lists_models=True, delay=0.0, port=0, caches=False):
        self.models = dict(models)
        self.api_key = api_key
        self.lists_models = lists_models
        self.delay = delay
        self.port = port
        self.caches = caches
        self._cached = {}
        self.requests = Counter()
        self.last_request = None
        self.in_flight = self.most_in_flight = 0
        self._thread = None

    @property
    def url(self):
        return f"http://{self.ip}:{self.port}/v1"

    def start(self):
        """Listen, on the same port as before if it has been stopped."""
        listening = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(listening)), daemon=True
        )
        self._thread.start()
        assert listening.wait(30), f"could not listen on port {self.port}"
        return self

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    def restart(self):
        self.stop()
        self.start()

    def count_afresh(self):
        """A run that ended early may have left requests that are still to be read."""
        if self._thread:
            self.restart()
        self.requests.clear()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def routes(self):
        return [
            web.get("/v1/models", self._list),
            web.post("/v1/chat/completions", self._complete),
        ]

    async def _serve(self, listening):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**26)
        app.add_routes(self.routes())
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True
        )
        await runner.setup()
        await web.TCPSite(runner, self.ip, self.port, backlog=1024).start()
        self.port = runner.addresses[0][1]
        listening.set()
        await self._stopping.wait()
        await runner.cleanup()

    def _authorize(self, request):
        if self.api_key and request.headers.get("authorization") != f"Bearer {self.api_key}":
            raise web.HTTPUnauthorized(text=f"bad key: {request.headers.get('authorization')}")

    async def _list(self, request):
        if not self.lists_models:
            raise web.HTTPNotFound
        self._authorize(request)
        return web.json_response({"object": "list", "data": [{"id": n} for n in self.models]})

    async def _complete(self, request):
        self._authorize(request)
        body = self.last_request = await request.json()
        self.requests[body["model"]] += 1
        if body["model"] not in self.models:
            return web.json_response({"error": {"type": "NotFoundError"}}, status=404)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
            reply = self.models[body["model"]](body)
            reply = await reply if inspect.isawaitable(reply) else reply
            if isinstance(reply, HttpError):
                return web.Response(status=reply.status, text=reply.body, headers=reply.headers)
            completion = _completion(reply)
            headers = completion.pop("headers", None)
            completion = self._through_cache(request, body, completion)
            if body.get("stream"):
                text = "".join(f"data: {data}\n\n" for data in _events(completion, body))
                return web.Response(text=text, content_type="text/event-stream", headers=headers)
            return web.json_response(completion, headers=headers)
        finally:
            self.in_flight -= 1

    def _through_cache(self, request, body, completion):
        asked = "no-cache" in request.headers.get("cache-control", "")
        if not self.caches or (self.caches == "unless asked" and asked):
            return completion
        return self._cached.setdefault(json.dumps([body["model"], body["messages"]]), completion)


def _events(completion, request):
    """The completion as a stream, a character at a time."""
    [choice] = completion["choices"]
    deltas = [{"role": "assistant"}, *({"content": c} for c in choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        opening = call | {"function": call["function"] | {"arguments": ""}}
        rest = ({"function": {"arguments": c}} for c in call["function"]["arguments"])
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in (opening, *rest)]
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        ending = None if delta else choice["finish_reason"]
        yield json.dumps(
            chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}
        )
    if request.get("stream_options", {}).get("include_usage"):
        yield json.dumps(chunk | {"choices": [], "usage": completion["usage"]})
    yield "[DONE]"


def _completion(reply):
    message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
    choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop"), "message": message}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    name = message.pop("id", f"chatcmpl-{uuid.uuid4().hex}")
    given = {key: message.pop(key) for key in ("model", "usage", "headers") if key in message}
    return {"id": name, "object": "chat.completion", "choices": [choice], "usage": usage} | given
