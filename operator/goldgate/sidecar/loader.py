"""Keeps one server's adapters as the pool's ConfigMap lists them."""

import asyncio
import logging
import math
import shutil
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from goldgate.api.pool import PodReport, Role, Version, mark_of_versions, read_versions
from goldgate.api.reasons import Problem, Reason
from goldgate.replay.weights.models import fetch
from goldgate.sidecar.server import ModelServer
from goldgate_scorers.errors import InputError

log = logging.getLogger(__name__)

ReadListing = Callable[[], Awaitable[Mapping[str, str]]]
"""The ConfigMap's data as it is now. Raises a Problem."""

# Each look is a line in the server's log, and no server restarts within the longer time.
_LOOK_SECONDS, _LOOK_SECONDS_WHEN_READY = 0.5, 2
_LONGEST_WAIT_SECONDS = 60
# A request that is under way may have the server read an unloaded adapter's files again.
_FILES_KEPT_SECONDS = 600
_TRIES = {Reason.WEIGHTS_UNREACHABLE: math.inf, Reason.ENDPOINT_UNREACHABLE: 2}
"""For what may pass, until the operator's own deadline. Any other failure is reported at once."""
_FOLDER_PREFIX = "adapter."


@dataclass(frozen=True)
class _Failure:
    version: Version
    problem: Problem
    count: int
    at: float

    @property
    def is_due(self) -> bool:
        wait = _LONGEST_WAIT_SECONDS if self.is_reported else 2 ** min(self.count - 1, 4)
        return bool(time.monotonic() - self.at >= wait)

    @property
    def is_reported(self) -> bool:
        return self.count >= _TRIES.get(self.problem.reason, 1)


class Loader:
    def __init__(
        self, server: ModelServer, read: ReadListing, folder: Path, credentials: Mapping[str, str]
    ) -> None:
        self._server = server
        self._read = read
        self._folder = folder
        self._credentials = credentials
        self._texts: dict[str, str] | None = None
        self._versions: dict[str, list[Version]] = {}
        self._is_garbled = False
        self._loaded: set[str] = set()
        self._failures: dict[str, _Failure] = {}
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._reading = asyncio.Lock()
        self._has_news = asyncio.Event()
        self._read_problem: str | None = None
        self.lack: str | None = "it has only just started"
        """Why the pod is not ready. Once it is, only the server's loss of adapters changes that."""

    @property
    def report(self) -> PodReport:
        failures = self._failures.items()
        return PodReport(
            is_ready=self.lack is None,
            seen={key: mark_of_versions(text) for key, text in (self._texts or {}).items()},
            loaded=sorted(self._loaded & self._wanted.keys()),
            failed={name: each.problem.message for name, each in failures if each.is_reported},
            retried={name: each.problem.message for name, each in failures if not each.is_reported},
        )

    def manages(self, model: str) -> bool:
        """Whether this is the name of a version of one of the pool's adapters, loaded or not."""
        return model.rpartition("-")[0] in self._versions

    @property
    def _wanted(self) -> dict[str, Version]:
        return {each.name: each for versions in self._versions.values() for each in versions}

    async def refresh(self) -> None:
        """Read the listing. While that fails, the last one holds."""
        async with self._reading:
            try:
                data = await self._read()
            except Problem as problem:
                if problem.message != self._read_problem:
                    log.warning("%s", problem.message)
                self._read_problem = problem.message
                return
            self._read_problem = None
            self._take(data)

    def _take(self, data: Mapping[str, str]) -> None:
        # A key that is gone is kept, as a ConfigMap that was made anew must unload nothing.
        texts, self._is_garbled = dict(self._texts or {}), False
        for key, text in data.items():
            try:
                self._versions[key], texts[key] = read_versions(text), text
            except ValueError:
                self._is_garbled = self._is_garbled or key not in texts
        if texts != self._texts:
            self._has_news.set()
        self._texts, wanted = texts, self._wanted
        self._failures = {n: f for n, f in self._failures.items() if wanted.get(n) == f.version}

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            await self.look()
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    _LOOK_SECONDS if self.lack else _LOOK_SECONDS_WHEN_READY
                ):
                    await self._has_news.wait()

    async def look(self) -> None:
        """Compare the server with the listing, and begin whatever is lacking."""
        busy = set(self._busy)
        try:
            models = await self._server.models()
        except TimeoutError:
            # A server that is only busy has lost nothing.
            return
        except (aiohttp.ClientError, Problem, LookupError, ValueError, TypeError) as error:
            if isinstance(error, aiohttp.ClientConnectorError) or self.lack:
                self._loaded = set()
                self._lacks(error.message if isinstance(error, Problem) else "the server is not up")
            return
        loaded = {name for name, path in models.items() if path == str(self._path(name))}
        wanted = self._wanted
        if lost := sorted((self._loaded - loaded - busy) & self._needed):
            self._lacks(f"the server has lost {lost[0]}")
        self._loaded = loaded
        for name in wanted.keys() - loaded - busy:
            if name not in self._failures or self._failures[name].is_due:
                self._begin(name, self._load(wanted[name]))
        for name in loaded - wanted.keys() - busy:
            if self.manages(name):
                self._begin(name, self._unload(name))
        if self._texts is not None:
            self._remove_old_files({*wanted, *loaded, *self._busy})
        if self.lack:
            await self._admit()

    @property
    def _needed(self) -> set[str]:
        return {name for name, each in self._wanted.items() if each.role is Role.SERVING}

    async def _admit(self) -> None:
        if self._needed <= self._loaded:
            # The operator counts on this: a pod that turns ready knows all that was listed before.
            await self.refresh()
        if self._texts is None or self._is_garbled:
            self._lacks(self._read_problem or "a key of the ConfigMap is no list of versions")
        elif missing := sorted(self._needed - self._loaded):
            failure = self._failures.get(missing[0])
            self._lacks(f"{missing[0]}: {failure.problem.message if failure else 'not loaded yet'}")
        else:
            log.info("ready, with %s", ", ".join(sorted(self._loaded)) or "no adapter")
            self.lack = None

    def _lacks(self, cause: str) -> None:
        if cause != self.lack:
            log.info("not ready: %s", cause)
        self.lack = cause

    def _begin(self, name: str, work: Awaitable[None]) -> None:
        """In a task, so that a slow download or an unload that hangs holds up no other."""

        async def then_look() -> None:
            try:
                await work
            finally:
                del self._busy[name]
                self._has_news.set()

        self._busy[name] = asyncio.create_task(then_look())

    def _path(self, name: str) -> Path:
        # A parent for each, as `fetch` locks that.
        return self._folder / f"{_FOLDER_PREFIX}{name}" / "files"

    async def _load(self, version: Version) -> None:
        name = version.name
        try:
            await asyncio.to_thread(self._fetch, version)
            if name not in self._wanted:
                return
            await self._server.load(name, self._path(name))
            if (await self._server.models()).get(name) != str(self._path(name)):
                raise Problem(Reason.ADAPTER_LOAD_FAILED, "the server does not list it afterwards")
        except Problem as problem:
            self._fail(version, problem)
        except Exception as error:
            is_network = isinstance(error, aiohttp.ClientError | TimeoutError)
            cause = "the server went away or hung as it loaded" if is_network else "it failed"
            message = f"{cause} ({type(error).__name__})"
            self._fail(version, Problem(Reason.ENDPOINT_UNREACHABLE, message))
        else:
            log.info("loaded %s", name)
            self._failures.pop(name, None)

    def _fetch(self, version: Version) -> None:
        """Files that are there already are hashed again, and replaced if they differ."""
        path = self._path(version.name)
        try:
            fetch(version.source, path, self._credentials)
        except InputError:
            shutil.rmtree(path)
            fetch(version.source, path, self._credentials)

    def _fail(self, version: Version, problem: Problem) -> None:
        log.warning("cannot load %s: %s", version.name, problem)
        before = self._failures.get(version.name)
        if wanted := self._wanted.get(version.name):
            count = before.count + 1 if before else 1
            self._failures[version.name] = _Failure(wanted, problem, count, time.monotonic())

    async def _unload(self, name: str) -> None:
        try:
            await self._server.unload(name)
        except (Problem, aiohttp.ClientError, TimeoutError) as error:
            log.warning("cannot unload %s: %r", name, error)
            await asyncio.sleep(_LONGEST_WAIT_SECONDS)
        else:
            log.info("unloaded %s", name)
            self._loaded.discard(name)

    def _remove_old_files(self, in_use: set[str]) -> None:
        with suppress(OSError):
            for folder in self._folder.glob(f"{_FOLDER_PREFIX}*"):
                if folder.name.removeprefix(_FOLDER_PREFIX) in in_use:
                    folder.touch()
                elif time.time() - folder.stat().st_mtime > _FILES_KEPT_SECONDS:
                    shutil.rmtree(folder)
