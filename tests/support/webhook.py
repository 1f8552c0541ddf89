"""A receiver of notifications on loopback."""

import asyncio

from aiohttp import web

from tests.support.endpoint import FakeEndpoint, HttpError

SECRET = "hush-hush"
HANG = "hang"


class Webhook(FakeEndpoint):
    """Gives each of `answers`, an HttpError or HANG, in turn, and then accepts everything."""

    def __init__(self, answers=()):
        super().__init__({})
        self.answers = iter(answers)
        self.attempts, self.accepted = [], []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/{SECRET}"

    @property
    def events(self):
        return [body["event"] for body in self.accepted]

    def routes(self):
        return [web.post(f"/{SECRET}", self._receive)]

    async def _receive(self, request):
        body = await request.json()
        self.attempts.append(body)
        match next(self.answers, None):
            case None:
                self.accepted.append(body)
                return web.Response(status=204)
            case HttpError(status, text, headers):
                return web.Response(status=status, text=text, headers=headers)
        return await asyncio.Event().wait()
