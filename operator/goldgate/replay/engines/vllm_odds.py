"""Reads from vLLM the probabilities that it draws with, and makes it go on from an opening."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from yarl import URL

from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import CHOICES, ChatRequest, Drawn, Opening, Reply, TrialLost, tool_names
from goldgate.replay.engines.calls import PROMPT_END, parse_generated
from goldgate.replay.engines.endpoint import Endpoint, Tap
from goldgate.replay.engines.server import ModelServer
from goldgate.replay.engines.settings import LocalBody, value_of
from goldgate_scorers.metering import unmetered

FLAGS = ("--logprobs-mode", "processed_logprobs", "--max-logprobs", str(CHOICES))
"""They change no answer. The probabilities are then those after temperature, top_p and the rest."""
_AS_IDS = {"return_tokens_as_token_ids": True}
_UNREAD = (ValueError, LookupError, TypeError, AttributeError)
_IMPOSSIBLE = -9999
_SYNTAX = frozenset("{(<[=")

T = TypeVar("T")


class OddsReader:
    def __init__(
        self, server: ModelServer, endpoint: Endpoint, names: Mapping[str, str], spec: EngineSpec
    ) -> None:
        self._server, self._endpoint, self._names = server, endpoint, names
        extra = spec.extra_body
        self._extra = {key: extra[key] for key in extra.keys() - {"chat_template_kwargs"}}
        # Others, such as a penalty or a grammar, would not count an opening as part of the reply.
        stated = {key for key, value in extra.items() if value is not None}
        is_strict = value_of(spec.args, "--tool-strict-level") is not None
        self._can_branch = stated <= LocalBody.model_fields.keys() and not is_strict
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}

    async def complete(self, request: ChatRequest) -> Reply:
        has_odds = request.sampling.temperature != 0 and await self._samples(request)
        if request.opening is None:
            # A stream has none for the tokens that its parser holds back.
            tap = Tap({"logprobs": True, "top_logprobs": 0, **_AS_IDS}, _drawn_in_chat)
            return await self._endpoint.complete(
                request, tap if has_odds and not request.stream else None
            )
        is_strict = any(tool["function"].get("strict") for tool in request.tools)
        if not (has_odds and self._can_branch) or is_strict:
            raise TrialLost("vLLM cannot be made to follow a branch with these settings")
        if request.opening.tokens:
            return await self._go_on(request, request.opening)
        keys = {"logprobs": True, "top_logprobs": CHOICES, "return_token_ids": True, **_AS_IDS}
        return await self._endpoint.complete(request, Tap(keys, _drawn_in_chat))

    async def _go_on(self, request: ChatRequest, opening: Opening) -> Reply:
        """vLLM's parsers read only what it has written itself, so goldgate's reads this."""
        tokens, room = opening.tokens, request.sampling.max_tokens - len(opening.tokens)
        choices: list[dict[int, float]] = []
        has_ended = await self._ends_a_reply(request, tokens[-1])
        if room > 0 and not has_ended:
            more = {"max_tokens": room, "seed": request.seed, "logprobs": CHOICES}
            choice = await self._completion(request, [*opening.prompt, *tokens], more)
            try:
                tokens += tuple(map(_id_of, choice["logprobs"]["tokens"]))
                choices = [_chances(each) for each in choice["logprobs"]["top_logprobs"]]
            except _UNREAD as error:
                raise TrialLost("vLLM gave no log probabilities") from error
            has_ended = choice.get("finish_reason") == "stop"
        end = opening.prompt[-PROMPT_END:]
        before = await self._once(end, lambda: self._text(request, end))
        text = await self._text(request, tokens[:-1] if has_ended else tokens)
        content, calls = parse_generated(before, text, request)
        names_a_tool = any(name in text for name in tool_names(request.tools))
        if has_ended and not calls and names_a_tool and _SYNTAX.intersection(text):
            raise TrialLost("a branch may hold a call that only vLLM's parser can read")
        drawn = Drawn(tokens, choices, opening.prompt)
        return Reply(content, calls, not has_ended, len(opening.prompt), len(tokens), drawn=drawn)

    async def _samples(self, request: ChatRequest) -> bool:
        """Whether it reports what it draws with. A model's own settings may make it greedy."""

        async def ask() -> bool:
            with unmetered(), suppress(TrialLost, *_UNREAD):
                probe = {"max_tokens": 1, "top_k": 1, "logprobs": 2}
                choice = await self._completion(request, "Name a colour:", probe)
                return bool(min(choice["logprobs"]["top_logprobs"][0].values()) <= _IMPOSSIBLE)
            return False

        return await self._once(request.sampling.temperature, ask)

    async def _ends_a_reply(self, request: ChatRequest, token: int) -> bool:
        async def ask() -> bool:
            with unmetered():
                only = {"max_tokens": 1, "allowed_token_ids": [token]}
                choice = await self._completion(request, [token], only)
            return bool(choice.get("finish_reason") == "stop")

        return await self._once(("ends", token), ask)

    async def _once(self, question: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(ask())
        answer: T = await asyncio.shield(self._answers[question])
        return answer

    async def _completion(
        self, request: ChatRequest, prompt: str | list[int], more: Mapping[str, Any]
    ) -> Any:
        sampling = {"temperature": request.sampling.temperature, "top_p": request.sampling.top_p}
        body = {"prompt": prompt, **sampling, **self._extra, **_AS_IDS, **more}
        return await self._post(request, self._server.route("completions"), body, "choices", 0)

    async def _text(self, request: ChatRequest, tokens: Sequence[int]) -> str:
        url = self._server.url.with_path("/detokenize")
        with unmetered():
            return str(await self._post(request, url, {"tokens": tokens}, "prompt"))

    async def _post(
        self, request: ChatRequest, url: URL, body: Mapping[str, Any], *keys: str | int
    ) -> Any:
        given = {key: value for key, value in body.items() if value is not None}
        response = await self._server.post(url, {**given, "model": self._names[request.side]})
        try:
            found = json.loads(response.body)
            for key in keys:
                found = found[key]
        except _UNREAD as error:
            said = self._server.said(response)
            raise TrialLost("vLLM did not follow a branch", quoting=said) from error
        return found


def _drawn_in_chat(body: bytes) -> Drawn | None:
    with suppress(*_UNREAD):
        completion = json.loads(body)
        places = completion["choices"][0]["logprobs"]["content"]
        if len(places) == completion["usage"]["completion_tokens"]:
            return Drawn(
                tuple(_id_of(place["token"]) for place in places),
                [
                    _chances({each["token"]: each["logprob"] for each in (*p["top_logprobs"], p)})
                    for p in places
                ],
                tuple(completion.get("prompt_token_ids") or ()),
            )
    return None


def _chances(log_probabilities: Mapping[str, float]) -> dict[int, float]:
    return {_id_of(token): math.exp(each) for token, each in log_probabilities.items()}


def _id_of(token: str) -> int:
    return int(token.removeprefix("token_id:"))
