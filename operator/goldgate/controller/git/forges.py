"""Pull requests on GitHub, GitLab and Gitea."""

import asyncio
import json
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import httpx

from goldgate.api.meta import Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import GitPlace
from goldgate.controller.git.program import authorization
from goldgate.release.permissions import under_any

_SECONDS = 15
_MOST_BYTES = 4 * 2**20


class PullRequest(NamedTuple):
    number: int
    is_open: bool
    url: str


class _Api:
    """One repository's API. No redirect is followed, as the token would go along."""

    def __init__(self, url: str, credentials: str, trust: ssl.SSLContext) -> None:
        self._url, self._credentials, self._trust = url, credentials, trust

    async def call(self, method: str, path: str = "", **given: Any) -> Any:
        """Make a request, and return its JSON. None if what is to be read is not there."""
        headers, body = {"Authorization": self._credentials}, b""
        try:
            async with (
                asyncio.timeout(_SECONDS),
                httpx.AsyncClient(verify=self._trust, headers=headers, timeout=None) as client,
                client.stream(method, self._url + path, **given) as response,
            ):
                if method == "GET" and response.status_code == 404:
                    return None
                if not response.is_success:
                    raise _failed(
                        f"its API answered {response.status_code}: let the Secret's token read and"
                        " write pull requests"
                    )
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) > _MOST_BYTES:
                        raise _failed("its API gave too long an answer")
            return json.loads(body)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError) as error:
            # Its text could hold the token.
            raise _failed(f"its API gave no usable answer ({type(error).__name__})") from None


class _GitHub:
    def __init__(self, api: _Api, owner: str, base: str) -> None:
        self.api, self._owner, self._base = api, owner, base

    async def find(self, branch: str) -> PullRequest | None:
        query = {"head": f"{self._owner}:{branch}", "base": self._base, "state": "all"}
        found = await self.api.call("GET", "/pulls", params=query)
        return self._read(found[0]) if found else None

    async def open(self, branch: str, title: str, text: str) -> PullRequest:
        body = {"head": branch, "base": self._base, "title": title, "body": text}
        return self._read(await self.api.call("POST", "/pulls", json=body))

    async def close(self, number: int) -> None:
        await self.api.call("PATCH", f"/pulls/{number}", json={"state": "closed"})

    def _read(self, found: Json) -> PullRequest:
        return PullRequest(int(found["number"]), found["state"] == "open", str(found["html_url"]))


class _Gitea(_GitHub):
    async def find(self, branch: str) -> PullRequest | None:
        found = await self.api.call("GET", f"/pulls/{quote(self._base, safe='')}/{branch}")
        return self._read(found) if found else None


class _GitLab(_GitHub):
    async def find(self, branch: str) -> PullRequest | None:
        query = {"source_branch": branch, "target_branch": self._base, "state": "all"}
        found = await self.api.call("GET", "/merge_requests", params=query)
        # A fork can have a branch of the same name.
        own = (each for each in found or [] if each["source_project_id"] == each["project_id"])
        return next(map(self._read, own), None)

    async def open(self, branch: str, title: str, text: str) -> PullRequest:
        body = {"source_branch": branch, "target_branch": self._base, "title": title}
        body["description"] = text
        return self._read(await self.api.call("POST", "/merge_requests", json=body))

    async def close(self, number: int) -> None:
        await self.api.call("PUT", f"/merge_requests/{number}", json={"state_event": "close"})

    def _read(self, found: Json) -> PullRequest:
        # It is locked while it is being merged.
        is_open = found["state"] in ("opened", "locked")
        return PullRequest(int(found["iid"]), is_open, str(found["web_url"]))


def apis_of(url: str) -> list[tuple[type[_GitHub], str]]:
    """Where a repository's API can be. Only GitHub's own service has it on another host."""
    parts = urlsplit(url)
    names = [unquote(name) for name in parts.path.strip("/").removesuffix(".git").split("/")]
    repository = "/".join(quote(name, safe="") for name in names[-2:])
    if parts.netloc.lower() == "github.com" or parts.netloc.lower().endswith(".ghe.com"):
        return [(_GitHub, f"https://api.{parts.netloc.lower()}/repos/{repository}")]
    origin = f"{parts.scheme}://{parts.netloc}"
    root = "/".join([origin, *(quote(name, safe="") for name in names[:-2])])
    return [
        (_Gitea, f"{root}/api/v1/repos/{repository}"),
        (_GitLab, f"{origin}/api/v4/projects/{quote('/'.join(names), safe='')}"),
        (_GitHub, f"{origin}/api/v3/repos/{repository}"),
    ]


class Forge:
    """Whichever of the three holds the repository. What cannot be done raises a Problem."""

    def __init__(
        self, place: GitPlace, secret: Mapping[str, str], allowed_urls: Sequence[str]
    ) -> None:
        self._place, self._secret, self._allowed_urls = place, secret, allowed_urls
        self._found: tuple[_GitHub, Json] | Problem | None = None

    async def find(self, branch: str) -> PullRequest | None:
        """The branch's pull request, whether open or not."""
        with _understood():
            return await (await self._known())[0].find(branch)

    async def open(self, branch: str, title: str, text: str) -> PullRequest:
        with _understood():
            return await (await self._known())[0].open(branch, title[:250], text)

    async def close(self, pull: PullRequest) -> None:
        await (await self._known())[0].close(pull.number)

    async def forbids_pushing(self) -> bool:
        try:
            with _understood():
                return (await self._known())[1]["permissions"]["push"] is False
        except Problem:
            return False

    async def _known(self) -> tuple[_GitHub, Json]:
        if self._found is None:
            try:
                self._found = await self._recognise()
            except Problem as problem:
                self._found = problem
        if isinstance(self._found, Problem):
            raise self._found
        return self._found

    async def _recognise(self) -> tuple[_GitHub, Json]:
        url, secret = self._place.url, dict(self._secret)
        if url.startswith("ssh:"):
            url = f"https://{urlsplit(url).hostname}{urlsplit(url).path}"
            # There it unlocks the key, and is not the server's to see.
            secret.pop("password", None)
        token = secret.get("bearerToken") or secret.get("password") or secret.get("token")
        if not token:
            raise _failed("the Secret has no token for its API: add bearerToken")
        if not under_any(url, self._allowed_urls):
            raise _failed(f"the operator's allowedUrls do not cover {url}: have it added to them")
        trust, failures = await asyncio.to_thread(_trust, secret.get("ca.crt")), []
        for kind, address in apis_of(url):
            # Gitea also takes an account's password.
            credentials = authorization(secret) if kind is _Gitea else None
            api = _Api(address, credentials or f"Bearer {token}", trust)
            try:
                about = await api.call("GET")
            except Problem as problem:
                failures.append(problem)
                continue
            if isinstance(about, dict) and "id" in about:
                owner = urlsplit(url).path.removesuffix(".git").split("/")[1]
                return kind(api, owner, self._place.branch), about
        unknown = _failed("no API of GitHub, GitLab or Gitea shows the repository to the token")
        raise next(iter(failures), unknown)


def _trust(authority: str | None) -> ssl.SSLContext:
    """Trust the same authorities as git does."""
    try:
        file = None if authority else os.environ.get("GIT_SSL_CAINFO")
        return ssl.create_default_context(cafile=file, cadata=authority)
    except (OSError, TypeError):
        raise _failed("ca.crt holds no certificate: give it one, as PEM") from None


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError):
        raise _failed("its API gave an answer that goldgate does not understand") from None


def _failed(cause: str) -> Problem:
    return Problem(Reason.GIT_UNAVAILABLE, cause)
