"""Passes clients' requests to the server, which listens on loopback so that none can load."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from goldgate.sidecar.loader import Loader
from goldgate.sidecar.server import ModelServer

# What is not listed is refused, as each release of a server has new ways to change it.
_ABOUT_THE_SERVER = re.compile(
    r"/(health|health_generate|ping|version|load|metrics/?|v1/models|(get_)?model_info)"
)
_INFERENCE = re.compile(
    r"/(v[12]/)?(chat/completions|completions|embeddings|embed|responses(/[-\w]+(/cancel)?)?"
    r"|messages(/count_tokens)?|audio/(transcriptions|translations)|score|rerank|classify|pooling"
    r"|tokenize|detokenize|generate)|/inference/v1/generate"
)
_OF_ONE_CONNECTION = {"connection", "keep-alive", "te", "transfer-encoding", "upgrade", "expect"}
LARGEST_BODY = 2**28


class Relay:
    def __init__(self, client: aiohttp.ClientSession, server: ModelServer, loader: Loader) -> None:
        self._client = client
        self._server = server
        self._loader = loader

    async def handle(self, request: web.Request) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if not _ABOUT_THE_SERVER.fullmatch(path):
            if not _INFERENCE.fullmatch(path):
                return _error(
                    404, "goldgate's sidecar passes on only inference, health and metrics"
                )
            if self._loader.lack:
                # Its readiness takes a moment to reach every client.
                return _error(503, "this pod is still loading its adapters")
        headers, body = _passed_on(request.headers), await request.read()
        if base := self._server.sglang_base:
            if "Content-Encoding" in request.headers:
                return _error(415, "send the request uncompressed, so that its model can be read")
            # It splits the name at the first colon.
            body = self._for_sglang(body, base.rpartition(":")[2])
        url = URL(self._server.url + request.rel_url.raw_path_qs, encoded=True)
        try:
            answer = await self._client.request(
                request.method,
                url,
                headers=[pair for pair in headers if pair[0].lower() != "content-length"],
                data=body or None,
                allow_redirects=False,
                auto_decompress=False,
                skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
            )
        except aiohttp.ClientError:
            return _error(502, "the model server does not answer")
        async with answer:
            response = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
            try:
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            except (aiohttp.ClientError, ConnectionError):
                # An answer that was cut short must not look whole.
                if request.transport:
                    request.transport.close()
        return response

    def _for_sglang(self, body: bytes, base: str) -> bytes:
        """SGLang takes an adapter only as BASE:NAME, and has its base answer to any other name."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            asked = json.loads(body)
            if self._loader.manages(asked["model"]):
                return json.dumps(asked | {"model": f"{base}:{asked['model']}"}).encode()
        return body


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [pair for pair in headers.items() if pair[0].lower() not in _OF_ONE_CONNECTION]


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "code": status}}, status=status)
