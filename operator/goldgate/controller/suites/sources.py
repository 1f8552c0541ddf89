"""A suite's files, fetched into a folder. A source that hangs holds no thread, and no memory."""

import asyncio
import hashlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from goldgate.api.config_maps import config_map_file
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.suite import CaseSource
from goldgate.controller.context import Context
from goldgate.controller.loop.work_queue import Key
from goldgate.controller.suites.reader import Files, address_of
from goldgate.kube.client import CONFIG_MAP
from goldgate.kube.secrets import read_secrets
from goldgate.release.url_prefixes import under_any
from goldgate.replay.remote import start_download

MAX_SUITE_BYTES = 200 * 2**20


class Version(NamedTuple):
    """What a file held."""

    source: CaseSource
    sha256: str
    tag: str | None = None
    """Its server's name for that, which spares the next download."""


class SuiteFiles:
    """For one look at one suite."""

    def __init__(self, context: Context, key: Key, folder: Path) -> None:
        self._context = context
        self._key = key
        self._folder = folder
        self.files: Files = {}
        self.versions: list[Version] = []

    async def is_unchanged(self, known: Version) -> bool:
        found = await self._fetch(known.source, known)
        return found.sha256 == known.sha256

    async def fetch(self, source: CaseSource) -> None:
        """Raises Problem."""
        if address_of(source) not in self.files:
            await self._fetch(source, None)

    async def _fetch(self, source: CaseSource, known: Version | None) -> Version:
        path, tag = self._folder / str(len(self.files)), None
        if wanted := source.config_map:
            body = await self._context.read(self._key, CONFIG_MAP, wanted.name)
            path.write_bytes(config_map_file(body, wanted))
        else:
            tag = await self._download(source, path, known.tag if known else None)
            if known and tag and tag == known.tag:
                return known
        self.files[address_of(source)] = path
        if sum(each.stat().st_size for each in self.files.values()) > MAX_SUITE_BYTES:
            raise Problem(
                Reason.SOURCE_TOO_LARGE,
                f"its files are larger than the limit of {MAX_SUITE_BYTES // 2**20} MB in all",
            )
        self.versions.append(Version(source, await asyncio.to_thread(_sha256, path), tag))
        return self.versions[-1]

    async def _download(self, source: CaseSource, path: Path, unless: str | None) -> str | None:
        refs = [source.secret_ref] if source.secret_ref else []
        credentials = await read_secrets(self._context.kube, self._key.namespace, refs)
        allows = partial(under_any, prefixes=self._context.settings.allowed_urls)
        with path.open("wb") as file:
            start = partial(start_download, credentials=credentials, allows=allows, unless=unless)
            return await asyncio.wrap_future(await asyncio.to_thread(start, source.uri or "", file))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
