"""Asks judges for their rulings: `Judges` in an event loop, and `JudgeClient` outside one."""

import asyncio
import json
import threading
from collections import OrderedDict
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from goldgate_scorers.cases import Case
from goldgate_scorers.chat import ending_of, refuses_max_tokens, with_completion_limit
from goldgate_scorers.client import ApiKey, Client, Response
from goldgate_scorers.completions import error_in
from goldgate_scorers.errors import GraderError
from goldgate_scorers.graders.judge import DEFAULT_KEY, Judge, JudgeRequest, Ruling
from goldgate_scorers.grades import TrialGrade
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.text import has_any, shorten
from goldgate_scorers.trajectory import Trajectory

_LONGEST_REASON = 1000
_FORMAT = ("response_format", "json_schema")
# How each complaint about what a judge wrote begins, unlike those about its server.
_OF_ITS_REPLY = "its reply "
_REMEMBERED = 10_000


@dataclass
class _Asked:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    ruling: Ruling | None = None


class Judges:
    """Asks once about the same text, so two sides that answer alike are graded alike."""

    def __init__(self, keys: Mapping[str, str], endpoint: str | None = None) -> None:
        """A judge on the same server as `endpoint` may use that server's OPENAI_API_KEY."""
        self._keys, self._endpoint = keys, endpoint
        self._asked: OrderedDict[str, _Asked] = OrderedDict()
        self._clients: dict[tuple[object, ...], Client] = {}
        self._slots: dict[tuple[str, str], asyncio.Semaphore] = {}
        self._refusing_max_tokens: set[tuple[str, str]] = set()
        self._ruling_by_call: set[tuple[str, str]] = set()

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def grade(
        self,
        scorer: Scorer,
        case: Case,
        trajectory: Trajectory,
        rulings: MutableMapping[str, Ruling],
    ) -> TrialGrade:
        """Fetches the rulings that `rulings` lacks, adds them to it, and then grades."""
        errors: dict[str, Exception] = {}
        for request in scorer.requests(case, trajectory):
            if (key := request.key) not in rulings:
                try:
                    rulings[key] = await self.ask(request)
                except Exception as error:
                    # The scorer decides what it means: a violation counts with the judge down.
                    errors[key] = error

        def fetched(request: JudgeRequest) -> Ruling:
            if (key := request.key) in errors:
                raise errors[key]
            return rulings[key]

        return scorer.grade(case, trajectory, fetched)

    async def ask(self, request: JudgeRequest) -> Ruling:
        """Raises GraderError for anything but a verdict. Errors are not remembered."""
        judge, asked = request.judge, self._asked.setdefault(request.key, _Asked())
        if len(self._asked) > _REMEMBERED:
            self._asked.popitem(last=False)
        # Graders that share a model share its slots, whatever their other settings.
        slots = self._slots.setdefault(
            (judge.url, judge.model), asyncio.Semaphore(judge.concurrency)
        )
        async with asked.turn:
            if asked.ruling is None:
                async with slots:
                    asked.ruling = await self._rule(request)
            return asked.ruling

    async def _rule(self, request: JudgeRequest) -> Ruling:
        """A judge that does not keep to the format is made to call a tool. No prose is read."""
        server = request.judge.url, request.judge.model
        if server in self._ruling_by_call:
            return await self._fetch(request.as_call())
        try:
            return await self._fetch(request)
        except GraderError as error:
            is_refused = "HTTP 4" in error.public and has_any(error.quoting, _FORMAT)
            if is_refused or _OF_ITS_REPLY in error.public:
                with suppress(GraderError):
                    ruling = await self._fetch(request.as_call())
                    self._ruling_by_call.add(server)
                    return ruling
            raise

    async def _fetch(self, request: JudgeRequest) -> Ruling:
        judge, client = request.judge, self._client(request.judge)

        def read(response: Response) -> Ruling:
            completion = client.without_key(response.body.decode(errors="replace"))
            return _ruling(completion, judge.verdicts)

        is_renamed = (judge.url, judge.model) in self._refusing_max_tokens
        body = with_completion_limit(request.body) if is_renamed else request.body
        response = await client.post(client.route("chat/completions"), body, check=read)
        if response.status == 200:
            return read(response)
        client.require_access(response)
        refusal = response.body.decode(errors="replace")
        if response.status == 400 and not is_renamed and refuses_max_tokens(refusal):
            self._refusing_max_tokens.add((judge.url, judge.model))
            return await self._fetch(request)
        cause = f"{client.name} refused the request: HTTP {response.status}"
        raise GraderError(cause, quoting=client.said(response))

    def _client(self, judge: Judge) -> Client:
        settings = judge.url, judge.model, judge.key_name, judge.retries, judge.timeout_seconds
        if settings not in self._clients:
            endpoint = self._endpoint if judge.key_name == DEFAULT_KEY else None
            self._clients[settings] = Client(
                judge.url,
                ApiKey.find(self._keys, judge.key_name, judge.url, endpoint),
                concurrency=judge.concurrency,
                retries=judge.retries,
                timeout_seconds=judge.timeout_seconds,
            )
        return self._clients[settings]


class JudgeClient:
    """`Judges` for synchronous code on any number of threads. It runs an event loop of its own."""

    def __init__(self, credentials: Mapping[str, str], *, endpoint: str | None = None) -> None:
        self._judges = Judges(credentials, endpoint)
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def ask(self, request: JudgeRequest) -> Ruling:
        """Raises GraderError for anything but a verdict."""
        return asyncio.run_coroutine_threadsafe(self._judges.ask(request), self._loop).result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())
            runner.run(self._judges.aclose())


def _ruling(completion: str, verdicts: Sequence[str]) -> Ruling:
    if failure := error_in(completion.encode()):
        said = shorten(json.dumps(failure), 120)
        raise GraderError("it sent no chat completion", quoting=said)
    try:
        [choice] = json.loads(completion)["choices"]
        if calls := choice["message"].get("tool_calls"):
            [call] = calls
            reply = call["function"]["arguments"]
        else:
            reply = choice["message"]["content"] or ""
        ending = choice.get("finish_reason")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        said = repr(shorten(completion, 120))
        raise GraderError("it sent no chat completion", quoting=said) from None
    if ending_of(ending) != "finished":
        if ending_of(ending) == "cutOff":
            raise GraderError("its reply was cut off (length): raise max_tokens in extraBody")
        raise GraderError("its reply was cut off", quoting=str(ending))
    try:
        ruling = Ruling.read(reply, verdicts)
    except GraderError as error:
        said = f"{error.quoting} {shorten(str(reply), 120)!r}".lstrip()
        raise GraderError(error.public, quoting=said) from None
    return ruling.model_copy(update={"reason": shorten(ruling.reason, _LONGEST_REASON)})
