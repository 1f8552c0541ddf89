"""The server of a model or an agent, and what its refusals mean for a run."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, aclosing

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.replay import EngineSpec
from goldgate.replay.lost import ContextFull, TrialLost
from goldgate_scorers.client import ApiKey, Client, Outage, Response

_CONTEXT_FULL = re.compile(rb"context[ _](length|size|window)|maximum model length", re.IGNORECASE)
_LONGEST_ID = 128
_REASONS: dict[Outage, Reason] = {
    "unauthorized": Reason.UNAUTHORIZED,
    "unreachable": Reason.ENDPOINT_UNREACHABLE,
    "quota": Reason.QUOTA_EXHAUSTED,
}


class ModelServer(Client):
    callee = "model"

    def outage(self, kind: Outage, message: str) -> Problem:
        return Problem(_REASONS[kind], message)

    def loss(self, cause: str, retries: int = 0, quoting: str = "") -> TrialLost:
        return TrialLost(cause, retries, quoting=quoting)

    def listed(self, listing: Response, key: str = "parent") -> dict[str, str | None] | None:
        """Each model that the server lists, with that key: an adapter's parent is its base."""
        # A key may be allowed to ask and not to list.
        if listing.status != 403:
            self.require_access(listing)
        try:
            models = json.loads(listing.body)["data"]
            return {str(model["id"]): model.get(key) or None for model in models}
        except (ValueError, KeyError, TypeError):
            return None

    def refusal(self, model: str, response: Response) -> Exception:
        """What an answer other than 200 means."""
        self.require_access(response)
        status = f"HTTP {response.status}"
        if response.status in (404, 405):
            return self.not_served(model, status)
        is_full = _CONTEXT_FULL.search(response.body)
        cause = f"{self.name} refused the request{' as too long' if is_full else ''}: {status}"
        kind = ContextFull if is_full else TrialLost
        return kind(cause, response.retries, quoting=self.said(response))

    def not_served(self, model: str, detail: str) -> Problem:
        return Problem(
            Reason.MODEL_NOT_SERVED,
            f"{self.name} does not serve {model!r} ({detail}). Load the model there, or correct "
            "its name or the URL; an endpoint's usually ends in /v1.",
        )


def connect(spec: EngineSpec, key: ApiKey) -> AbstractAsyncContextManager[ModelServer]:
    limits = spec.model_dump(include={"concurrency", "retries", "timeout_seconds"}, by_alias=False)
    return aclosing(ModelServer(spec.url or "", key, **limits))


def describe_listing(names: Iterable[str]) -> str:
    return f"it lists {', '.join(sorted(names)[:10])[:400] or 'none'}"


def reply_id(value: object) -> str | None:
    """An id that can be stored. A long one is hashed, as ids may differ only at their end."""
    if not isinstance(value, str | int) or value == "":
        return None
    text = str(value)
    if len(text) <= _LONGEST_ID and text.isprintable():
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
