"""Polls each rollout's sources in a task, so that a slow registry holds up no reconcile."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import FollowedVersion
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.settings import Settings
from goldgate.kube.client import Kube, read_secrets
from goldgate.release.following import SourceNews, SourceRequest, WriteBack
from goldgate.release.permissions import shown_url, under_any
from goldgate.replay.remote import own_endpoint
from goldgate.replay.weights.folders import digest_of_hashes, is_model_file
from goldgate.replay.weights.mlflow import mlflow_at
from goldgate.replay.weights.versions import Storage, mark_of, newest_version

log = logging.getLogger(__name__)

_THREADS, _AT_ONCE_PER_NAMESPACE = 32, 2
_MOST_BYTES_HASHED = 2 * 10**9
_NO_FILES = digest_of_hashes({})
_BUCKET_KEYS = ("AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_OAUTH_ACCESS_TOKEN")


class Poll:
    """Carries out one rollout's request again and again. Each call blocks."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unchanged: tuple[FollowedVersion, float] | None = None
        """The newest folder, and since when it has been as it is."""
        self._written: dict[str, str] = {}
        self._tagged: dict[tuple[str, str], Mapping[str, str]] = {}
        self._hashed: dict[tuple[str, str], str] = {}
        """The served folder's digest, by its URI and the mark of its files."""
        self._served: tuple[str, float, dict[str, str]] | None = None

    def __call__(
        self, request: SourceRequest, secrets: Mapping[str, str], now: float
    ) -> SourceNews:
        news = SourceNews()
        if request.follow:
            try:
                news = replace(news, newest=self._newest(request.follow, secrets, now))
            except Problem as problem:
                news = replace(news, newest=problem)
        if request.follow and request.write_back:
            try:
                self._write(request.follow, request.write_back, secrets)
            except Problem as problem:
                news = replace(news, not_written=problem)
        if uri := request.served:
            if not (self._served and self._served[0] == uri and now < self._served[1]):
                due = now + self._settings.source_poll_seconds
                self._served = uri, due, {}
                try:
                    self._served = uri, due, self._digests(uri, secrets)
                except Problem as problem:
                    # What the operator cannot read is left to the pods and jobs that do.
                    is_in_sight = uri in self._written
                    if is_in_sight and problem.reason is Reason.WEIGHTS_NOT_FOUND:
                        self._served = uri, due, {uri: _NO_FILES}
            news = replace(news, digests=self._served[2])
        return news

    def _check_url(self, url: str) -> None:
        if not under_any(url, self._settings.allowed_urls):
            message = f"the operator's allowedUrls do not cover {shown_url(url)}: have it added"
            raise Problem(Reason.URL_NOT_ALLOWED, message)

    def _newest(self, source: str, secrets: Mapping[str, str], now: float) -> FollowedVersion:
        version = newest_version(source, secrets, self._check_url, self._written)
        if self._unchanged is None or self._unchanged[0] != version:
            self._unchanged = version, now
        if version.files and now - self._unchanged[1] < self._settings.follow_seconds:
            message = f"{version.uri} is taken once its files have stopped changing"
            raise Problem(Reason.AWAITING_VERSION, message)
        return version

    def _write(self, source: str, wanted: WriteBack, secrets: Mapping[str, str]) -> None:
        try:
            with mlflow_at(source, secrets, self._check_url) as registry:
                for version, tags in wanted.tags.items():
                    if self._tagged.get((source, version)) != tags:
                        registry.tag(version, tags)
                if wanted.alias:
                    registry.point(wanted.alias, wanted.serving)
        except Problem as problem:
            if problem.reason is not Reason.UNAUTHORIZED:
                raise
            raise Problem(problem.reason, f"the credentials may not write to {source}") from None
        self._tagged = {(source, version): tags for version, tags in wanted.tags.items()}

    def _digests(self, uri: str, secrets: Mapping[str, str]) -> dict[str, str]:
        has_keys = own_endpoint(uri, secrets) or secrets.keys() & _BUCKET_KEYS
        if not (uri.startswith("/") or has_keys):
            # The workers may know the bucket's name from another server than the operator would.
            return {}
        storage = Storage(uri, secrets, self._check_url)
        files = {name: each for name, each in storage.files(0).items() if is_model_file(name)}
        if not files:
            raise Problem(Reason.WEIGHTS_NOT_FOUND, f"{uri} holds no model")
        if sum(each.size for each in files.values()) > _MOST_BYTES_HASHED:
            return {}
        key = uri, mark_of(files)
        self._hashed = {key: self._hashed.get(key) or storage.digest(files)}
        return {uri: self._hashed[key]}


class _Watch:
    def __init__(self, request: SourceRequest) -> None:
        self.request = request
        self.news = SourceNews()
        self.is_due = asyncio.Event()
        self.task: asyncio.Task[None] | None = None


class SourceWatcher:
    def __init__(self, kube: Kube, settings: Settings, queue: WorkQueue) -> None:
        self._kube = kube
        self._settings = settings
        self._queue = queue
        self._watches: dict[Key, _Watch] = {}
        # Its own, as a registry that hangs for many teams would take those of every reconcile.
        self._threads = ThreadPoolExecutor(_THREADS)
        self._turns = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_AT_ONCE_PER_NAMESPACE)
        )

    def news(self, key: Key, request: SourceRequest | None) -> SourceNews:
        """The latest news. The rollout is reconciled when there is more, until it asks nothing."""
        watch = self._watches.get(key)
        if watch and watch.task and (request is None or request.follow != watch.request.follow):
            watch.task.cancel()
            del self._watches[key]
            watch = None
        if request is None:
            return SourceNews()
        if watch is None:
            watch = self._watches[key] = _Watch(request)
            watch.task = asyncio.create_task(self._keep_polling(key, watch))
        elif watch.request != request:
            watch.request = request
            watch.is_due.set()
        return watch.news

    async def _keep_polling(self, key: Key, watch: _Watch) -> None:
        poll, settings = Poll(self._settings), self._settings
        while True:
            watch.is_due.clear()
            async with self._turns[key.namespace]:
                news = await self._once(key, poll, watch.request)
            # Problems are equal only to themselves.
            if repr(news) != repr(watch.news):
                watch.news = news
                self._queue.add(key)
            pause = (
                settings.follow_seconds if watch.request.follow else settings.source_poll_seconds
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await watch.is_due.wait()

    async def _once(self, key: Key, poll: Poll, request: SourceRequest) -> SourceNews:
        try:
            secrets = await read_secrets(self._kube, key.namespace, request.secret_refs)
            return await asyncio.get_running_loop().run_in_executor(
                self._threads, poll, request, secrets, time.monotonic()
            )
        except Problem as problem:
            return SourceNews(problem)
        except Exception as error:
            log.warning("%s: its source was not polled: %s", key, type(error).__name__)
            cause = f"the source could not be polled ({type(error).__name__})"
            return SourceNews(Problem(Reason.WEIGHTS_UNREACHABLE, cause))
