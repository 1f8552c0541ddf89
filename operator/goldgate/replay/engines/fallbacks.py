"""Whether a reply is from the model that was asked. A gateway answers for one that fails with
another, and says so only in its headers or in the reply's `model`."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.replay.engines.names import MADE_UP, QUESTION, Ask, answers_differ
from goldgate.replay.engines.server import ModelServer
from goldgate_scorers.client import Response
from goldgate_scorers.retries import doubling

_FALLBACKS, _GROUP = "x-litellm-attempted-fallbacks", "x-litellm-model-group"
# These count from 0, and a later route may well lead to the same model at another provider.
_ROUTES = ("x-portkey-last-used-option-index", "cf-aig-step")
# A file's ending, Ollama's default tag, and OpenRouter's ways to choose a provider.
_TRIMMINGS = re.compile(r"^~|(\.gguf|:(latest|free|nitro|floor|exacto|online))$")
_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d\d-\d{4}|\d{8}|\d{3,4})$")


def is_spelling(one: str, other: str) -> bool:
    """Of one name, with or without a provider or a folder before it."""
    one, other = (f"/{_TRIMMINGS.sub('', name.lower()).strip('/')}" for name in (one, other))
    return one.endswith(other) or other.endswith(one)


def may_mean(name: str, other: str) -> bool:
    """Also where one of the two has a date, or asks for the latest of a family."""
    if name.endswith("-latest"):
        family, words = (set(re.findall(r"[^\W_]+", n.lower())) for n in (name, other))
        return family - {"latest"} <= words
    pairs = ((name, other), (_DATE.sub("", name), other), (name, _DATE.sub("", other)))
    return any(is_spelling(*pair) for pair in pairs)


def named_in(response: Response) -> str | None:
    try:
        name = json.loads(response.body)["model"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return name[:512] if isinstance(name, str) and name else None


def declared_fallback(asked: str, named: str | None, headers: Mapping[str, str]) -> str | None:
    """The model that stood in, where the headers say that one did."""

    def is_counted(header: str) -> bool:
        return bool(re.search("[1-9]", headers.get(header, "")))

    # LiteLLM also counts a step to the next deployment of the same group.
    if is_counted(_FALLBACKS) and headers.get(_GROUP) != asked:
        return headers.get(_GROUP) or named or "another model"
    if any(map(is_counted, _ROUTES)) and not (named and may_mean(asked, named)):
        return named or "another model"
    return None


def others_called(named: str, asked: str, names: Iterable[str]) -> list[str]:
    """Those of the `names` that a reply's `model` points at, rather than at what was asked."""
    if named == asked:
        return []
    fits = is_spelling if may_mean(asked, named) else may_mean
    return [name for name in names if name != asked and fits(name, named)]


async def own_reply(
    server: ModelServer,
    asked: str,
    send: Callable[[], Awaitable[Response]],
    stand_in: Callable[[str, Response], Awaitable[str | None]],
    *,
    once: bool = False,
) -> Response:
    """A fallback hides a failure of the model's server, so it is repeated and counted like one."""
    waits, failures = iter(doubling(0 if once else server.retries)), 0
    while True:
        response = await send()
        failures += response.retries
        if response.status != 200 or not (other := await stand_in(asked, response)):
            return response._replace(retries=failures)
        if (wait := next(waits, None)) is None:
            raise _wrong_model(server, asked, f"as {server.quoted(other)!r}")
        failures += 1
        await asyncio.sleep(wait)


class FallbackDetector:
    """Keeps the name that each side of an endpoint answers under.

    An alias is answered under another name too. But it keeps to one, and that one is neither
    another side's nor a model that the server offers beside it.
    """

    def __init__(self, server: ModelServer, ask: Ask, names: Collection[str]) -> None:
        self._server, self._ask, self._names = server, ask, names
        self._known_as: dict[str, str] = {}
        self._is_foreign: dict[tuple[str, str], bool] = {}
        self._doubt: Problem | None = None
        self._lock = asyncio.Lock()

    async def stand_in(self, asked: str, response: Response) -> str | None:
        """The model that gave this reply, if it is not the one that was asked."""
        named = named_in(response)
        if other := declared_fallback(asked, named, response.headers):
            return other
        # The deployments of a LiteLLM group each have a name of their own.
        if named is None or response.headers.get(_GROUP) == asked:
            return None
        if (asked, named) not in self._is_foreign:
            async with self._lock:
                if (asked, named) not in self._is_foreign:
                    self._is_foreign[asked, named] = await self._judge(asked, named)
        if self._doubt:
            raise self._doubt
        return named if self._is_foreign[asked, named] else None

    async def _judge(self, asked: str, named: str) -> bool:
        is_own, before = may_mean(asked, named), self._known_as.get(asked)
        if before and may_mean(asked, before) and not is_own:
            return True
        for other in await self._suspects(asked, named):
            if not await self._is_told_apart(asked, other, named):
                return True
        if before and not (may_mean(asked, before) or may_mean(before, named)):
            # Replies have been counted already, and those may be the wrong ones.
            both = " and as ".join(repr(self._server.quoted(each)) for each in (before, named))
            self._doubt = _wrong_model(self._server, asked, f"both as {both}")
        self._known_as.setdefault(asked, named)
        return False

    async def _suspects(self, asked: str, named: str) -> list[str]:
        """The other names whose model may have given a reply that is `named` so."""
        sides = others_called(named, asked, self._names)
        if may_mean(asked, named):
            return sides
        if offered := await self._offered_as(asked, named):
            return [offered]
        alike = (name for name, known in self._known_as.items() if is_spelling(known, named))
        return [*sides, *(name for name in alike if name != asked and name not in sides)]

    async def _offered_as(self, asked: str, named: str) -> str | None:
        listing = await self._server.probe(self._server.route("models"))
        listed, roots = self._server.listed(listing), self._server.listed(listing, "root") or {}
        if listed and asked in listed:
            # vLLM answers each of a model's served names under the first.
            if roots[asked] and roots[asked] == roots.get(named) and not listed[asked]:
                return None
            found = [named] if named in listed else others_called(named, asked, listed)
            return next(iter(found), None)
        # Azure lists models that cannot be asked for, and other servers take any name.
        if (await self._ask(named, QUESTION)).status != 200:
            return None
        is_offered = named in (listed or ()) or (await self._ask(MADE_UP, QUESTION)).status != 200
        return named if is_offered else None

    async def _is_told_apart(self, asked: str, other: str, named: str) -> bool:
        """TGI answers for an adapter under its base's name, so only the answers can tell."""
        heard: dict[str, set[str]] = {asked: set(), other: set()}

        async def ask(name: str, question: dict[str, object]) -> Response:
            response = await self._ask(name, question)
            if response.status == 200:
                heard[name].add(named_in(response) or name)
            return response

        differ = await answers_differ(ask, (asked, other))
        if heard[asked] != {named}:
            return False
        # The other is the same family at another date.
        is_another = heard[other] and not any(may_mean(each, named) for each in heard[other])
        return differ or bool(is_another)


def _wrong_model(server: ModelServer, asked: str, how: str) -> Problem:
    return Problem(
        Reason.WRONG_MODEL_ANSWERED,
        f"{server.name} answered a request for {asked!r} {how}. If a gateway fell back, mend that "
        "model's server, or call it directly. If it is an alias, give the model's own name.",
    )
