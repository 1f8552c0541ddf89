"""Asks judges over HTTP, from any number of threads."""

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import httpx

from goldgate_scorers.chat import refuses_max_tokens, with_completion_limit
from goldgate_scorers.errors import GraderError
from goldgate_scorers.graders.judge import DEFAULT_KEY, Judge, Request, Ruling
from goldgate_scorers.metering import count_call
from goldgate_scorers.retries import Retries, doubling, is_model_busy
from goldgate_scorers.text import shorten

_LARGEST_REPLY = 2**20
_LONGEST_REASON = 1000
_REMEMBERED = 10_000


class _Transient(GraderError):
    def __init__(
        self, cause: str, response: httpx.Response | None = None, *, quoting: str = ""
    ) -> None:
        super().__init__(cause, quoting=quoting)
        self.status = response.status_code if response else None
        self.headers = response.headers if response else None


@dataclass
class _Asked:
    turn: threading.Lock = field(default_factory=threading.Lock)
    ruling: Ruling | None = None


class JudgeClient:
    """Asks once about the same text, so two sides that answer alike are graded alike."""

    def __init__(self, credentials: Mapping[str, str], *, endpoint: str | None = None) -> None:
        """A judge on the same server as `endpoint` may use that server's OPENAI_API_KEY."""
        self._credentials = credentials
        self._endpoint = endpoint
        self._http = httpx.Client(
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
            mounts={"all://127.0.0.1": None, "all://localhost": None},
        )
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._asked: OrderedDict[str, _Asked] = OrderedDict()
        self._slots: dict[tuple[str, str], threading.Semaphore] = {}
        self._refusing_max_tokens: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._http.close()

    def ask(self, request: Request) -> Ruling:
        """Raises GraderError for anything but a verdict. Errors are not remembered."""
        judge, key = request.judge, request.key
        with self._lock:
            asked = self._asked.setdefault(key, _Asked())
            if len(self._asked) > _REMEMBERED:
                self._asked.popitem(last=False)
            slots = self._slots.setdefault(
                (judge.url, judge.model), threading.Semaphore(judge.concurrency)
            )
        with asked.turn:
            if asked.ruling is None:
                with slots:
                    asked.ruling = self._with_retries(request)
            return asked.ruling

    def _with_retries(self, request: Request) -> Ruling:
        retries = Retries(doubling(request.judge.retries))
        while True:
            try:
                return self._ask_once(request)
            except _Transient as error:
                wait = retries.next_wait(error.status, error.headers)
                if wait is None or self._closed.wait(wait):
                    raise

    def _ask_once(self, request: Request) -> Ruling:
        judge = request.judge
        key = self._key(judge)
        is_renamed = (judge.url, judge.model) in self._refusing_max_tokens
        body = with_completion_limit(request.body) if is_renamed else request.body
        response, text = self._post(request._replace(body=body), key)
        # Some servers echo the key.
        text = text.replace(key, "***") if key else text
        status = response.status_code
        if status == 400 and not is_renamed and refuses_max_tokens(text):
            self._refusing_max_tokens.add((judge.url, judge.model))
            return self._ask_once(request)
        if status in (401, 403):
            state = "refused the key in" if key else "needs a key, and there is no"
            raise GraderError(
                f"{judge.url} {state} {judge.key_name} (HTTP {status}): put one in a Secret of"
                " replay.secretRefs, or in the environment on the command line"
            )
        if 300 <= status < 400:
            raise GraderError(f"{judge.url} redirects (HTTP {status}): give its final URL")
        if status != 200:
            cause, said = (
                f"{judge.url} answered HTTP {status}",
                shorten(" ".join(text.split()), 200),
            )
            if is_model_busy(status, text.encode()):
                raise _Transient(cause, response, quoting=said)
            raise GraderError(cause, quoting=said)
        return _ruling(text)

    def _post(self, request: Request, key: str) -> tuple[httpx.Response, str]:
        judge, body = request.judge, bytearray()
        deadline = time.monotonic() + judge.timeout_seconds
        count_call("judge")
        try:
            with self._http.stream(
                "POST",
                f"{judge.url.rstrip('/')}/chat/completions",
                json=request.body,
                headers={"authorization": f"Bearer {key}"} if key else {},
                timeout=judge.timeout_seconds,
            ) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise GraderError(f"{judge.url} sent more than 1 MiB")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("timed out")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _Transient(f"no answer from {judge.url}", quoting=str(error)) from None
        return response, body.decode(errors="replace")

    def _key(self, judge: Judge) -> str:
        name = judge.key_name
        is_shared = self._endpoint and _origin(self._endpoint) == _origin(judge.url)
        if is_shared and name == DEFAULT_KEY and name not in self._credentials:
            name = "OPENAI_API_KEY"
        key = self._credentials.get(name, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise GraderError(f"{name} is not one line of ASCII: set it again")
        return key


def _origin(address: str) -> tuple[str, str, int | None]:
    url = httpx.URL(address)
    return url.scheme, url.host, url.port


def _ruling(completion: str) -> Ruling:
    try:
        [choice] = json.loads(completion)["choices"]
        reply, ending = choice["message"]["content"] or "", choice.get("finish_reason")
    except (ValueError, LookupError, TypeError, RecursionError):
        said = repr(shorten(completion, 120))
        raise _Transient("it sent no chat completion", quoting=said) from None
    if ending not in ("stop", None):
        if ending == "length":
            raise _Transient("its reply was cut off (length): raise max_tokens in extraBody")
        raise _Transient("its reply was cut off", quoting=str(ending))
    try:
        ruling = Ruling.read(reply)
    except GraderError as error:
        said = f"{error.quoting} {shorten(str(reply), 120)!r}".lstrip()
        raise _Transient(error.public, quoting=said) from None
    return ruling.model_copy(update={"reason": shorten(ruling.reason, _LONGEST_REASON)})
