"""Whether a name selects a model. Many servers answer a name that they do not know with their
base model, which would then be judged in the candidate's place."""

import json
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import combinations, product
from typing import Any, NamedTuple

from goldgate.api.models import Side
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.engines.server import ModelServer, describe_listing
from goldgate.replay.lost import TrialLost
from goldgate_scorers.client import Response

Ask = Callable[[str, dict[str, Any]], Awaitable[Response]]
"""Sends a chat request to the model of that name."""

MADE_UP = "goldgate-no-such-model"
QUESTION = {
    "messages": [{"role": "user", "content": "Has order 412 shipped? Say what you would do."}],
    "max_tokens": 16,
}
# Not in turns, which a balancer in front of two replicas would keep in step with.
_ORDER = (0, 1, 1, 0, 0, 1)
_LEAST_GAP = 0.05


class _Answer(NamedTuple):
    text: str
    logprobs: list[float]


async def require_selected(server: ModelServer, ask: Ask, names: Mapping[str, str]) -> None:
    listed = server.listed(await server.probe(server.route("models")))
    distinct = dict.fromkeys(names.values())
    try:
        if listed is not None:
            for name in distinct:
                await _require_one(server, ask, name, listed)
        elif len(distinct) > 1 and (candidate := names.get(Side.CANDIDATE)):
            # With no list, any other side may rightly be the base.
            with suppress(TrialLost):
                if (await ask(MADE_UP, QUESTION)).status == 200:
                    await _require_own_answer(server, ask, candidate, MADE_UP, "Correct the name")
    except TrialLost as error:
        raise Problem(
            Reason.ENDPOINT_UNREACHABLE,
            f"Cannot tell which model a name selects: {error}. Check that the server is healthy.",
        ) from error


async def _require_one(
    server: ModelServer, ask: Ask, name: str, listed: Mapping[str, str | None]
) -> None:
    base, _, adapter = name.partition(":")
    parent = listed.get(name)
    is_whole_model = name in listed and parent in (None, name)
    # Ollama's name without its default tag, and SGLang's for an adapter.
    if is_whole_model or f"{name}:latest" in listed or listed.get(adapter) == base:
        return
    made_up = f"{base}:{MADE_UP}" if adapter and base in listed else MADE_UP
    unknown = await ask(made_up, QUESTION)
    if unknown.status == 404 and name in listed:
        return
    own = await ask(name, QUESTION)
    if own.status == 404 or own.status == unknown.status != 200:
        if own.status in (401, 403) and name in listed:
            raise server.refusal(name, own)
        raise server.not_served(name, f"HTTP {own.status}, and {describe_listing(listed)}")
    if unknown.status == 200:
        remedy = (
            f"On SGLang, write {parent}:{name}"
            if parent
            else f"Load the model there, or correct its name; {describe_listing(listed)}"
        )
        await _require_own_answer(server, ask, name, made_up, remedy)


async def _require_own_answer(
    server: ModelServer, ask: Ask, name: str, made_up: str, remedy: str
) -> None:
    if not await answers_differ(ask, (name, made_up)):
        raise Problem(
            Reason.MODEL_NOT_SERVED,
            f"{server.name} answers to any name, and its answer to {name!r} cannot be told from "
            f"that to a made-up one, so its base model may be what answers. {remedy}.",
        )


async def answers_differ(ask: Ask, names: tuple[str, str]) -> bool:
    """By more than each differs from itself, as batching moves a server's numbers."""
    question = {**QUESTION, "temperature": 0, "seed": 0, "logprobs": True}
    if (await ask(names[0], question)).status != 200:
        del question["logprobs"]
    answers: tuple[list[_Answer], list[_Answer]] = ([], [])
    for which in _ORDER:
        answer = _read(await ask(names[which], question))
        if answer is None:
            return False
        answers[which].append(answer)
    noise = max(_gap(*pair) for own in answers for pair in combinations(own, 2))
    return min(_gap(*pair) for pair in product(*answers)) > max(_LEAST_GAP, 3 * noise)


def _read(response: Response) -> _Answer | None:
    try:
        choice = json.loads(response.body)["choices"][0]
        said = [choice["message"].get(k) for k in ("content", "reasoning", "reasoning_content")]
        tokens = (choice.get("logprobs") or {}).get("content") or ()
        return _Answer(json.dumps(said), [float(token["logprob"]) for token in tokens])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _gap(one: _Answer, other: _Answer) -> float:
    if one.text != other.text:
        return math.inf
    return max((abs(a - b) for a, b in zip(one.logprobs, other.logprobs, strict=False)), default=0)
