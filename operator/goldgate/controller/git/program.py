"""Runs git without this machine's configuration, and with credentials only in its environment."""

import asyncio
import base64
import os
import re
import resource
import shlex
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from goldgate.api.reasons import Problem, Reason

_MOST_FILE_BYTES = 256 * 2**20
_MOST_OUTPUT_BYTES = 4 * 2**20
_PASSED_ON = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_SETTINGS = {
    # A redirect could lead outside allowedUrls.
    "http.followRedirects": "false",
    # One pack, which the limit on a file's size then bounds.
    "fetch.unpackLimit": "1",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_PUBLIC_KEYS = ("username", "authorName", "authorEmail")
_MOVED = (
    ". The repository has moved, and goldgate follows no redirect: put its present URL, with .git"
    " at the end, in target.git.url"
)


class GitResult(NamedTuple):
    is_ok: bool
    output: bytes
    complaint: str
    """Its stderr, without credentials."""

    def failure(self, verb: str) -> Problem:
        advice = _MOVED if re.search(r"returned error: 30[12378]\b", self.complaint) else ""
        return Problem(Reason.GIT_UNAVAILABLE, f"git {verb} failed: {self.complaint}{advice}")


@asynccontextmanager
async def repository_at(url: str, secret: Mapping[str, str]) -> AsyncIterator["Git"]:
    """An empty repository in a temporary folder, with that remote."""
    with TemporaryDirectory(prefix="goldgate-git-") as folder:
        git = Git(Path(folder), url, secret)
        await git.unlock("identity", "password")
        await git.output("init", "--bare", "--quiet", "--template=")
        await git.output("remote", "add", "--", "origin", url)
        yield git


class Git:
    def __init__(self, folder: Path, url: str, secret: Mapping[str, str]) -> None:
        self._folder = folder
        self._secret = secret
        private = (value for key, value in secret.items() if key not in _PUBLIC_KEYS)
        self._private = [line for value in private for line in value.splitlines() if line]
        settings = _SETTINGS | {
            "user.name": secret.get("authorName") or "goldgate",
            "user.email": secret.get("authorEmail") or "goldgate@goldgate.invalid",
        }
        if key := secret.get("signingKey"):
            settings |= {"gpg.format": "ssh", "user.signingKey": self._keep("signingKey", key)}
        self._environment = {
            **{k: v for k, v in os.environ.items() if k in _PASSED_ON or k.lower() in _PROXIES},
            "HOME": str(folder),
            "LC_ALL": "C",
            "GIT_DIR": str(folder / "repository"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_ALLOW_PROTOCOL": url.partition(":")[0],
        }
        if url.startswith("ssh:"):
            self._environment["GIT_SSH_COMMAND"] = self._ssh(secret)
        elif credentials := authorization(secret):
            settings["http.extraHeader"] = f"Authorization: {credentials}"
            self._private.append(credentials.partition(" ")[2])
        if authority := secret.get("ca.crt"):
            self._environment["GIT_SSL_CAINFO"] = self._keep("ca.crt", authority)
        self._environment["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            self._environment |= {
                f"GIT_CONFIG_KEY_{number}": key,
                f"GIT_CONFIG_VALUE_{number}": value,
            }

    def _ssh(self, secret: Mapping[str, str]) -> str:
        key, hosts = (
            secret.get("identity") or secret.get("ssh-privatekey"),
            secret.get("known_hosts"),
        )
        if not (key and hosts):
            message = "for SSH, target.git.secretRef needs the keys identity and known_hosts"
            raise Problem(Reason.GIT_UNAVAILABLE, message)
        options = (
            *("BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=yes"),
            f"IdentityFile={self._keep('identity', key)}",
            f"UserKnownHostsFile={self._keep('known_hosts', hosts)}",
        )
        return shlex.join(["ssh", "-F", os.devnull, *(f"-o{option}" for option in options)])

    def _keep(self, name: str, text: str) -> str:
        path = self._folder / name
        path.touch(0o600)
        path.write_text(text + "\n")
        return str(path)

    async def unlock(self, key: str, passphrase: str) -> None:
        """Takes the passphrase off this folder's copy of a key, if the Secret has that key."""
        if not (file := self._folder / key).exists():
            return
        given = f"{self._secret.get(passphrase, '')}\n".encode()
        ran = await self._start("ssh-keygen", ("-p", "-N", "", "-f", str(file)), given)
        if not ran.is_ok:
            message = (
                f"the Secret's {key} cannot be read: give it a private SSH key, and put any"
                f" passphrase in {passphrase}"
            )
            raise Problem(Reason.GIT_UNAVAILABLE, message)

    async def commit(self, parent: str, tree: str, message: str) -> str:
        await self.unlock("signingKey", "signingPassword")
        signed = ["-S"] if self._secret.get("signingKey") else []
        return await self.text("commit-tree", *signed, "-p", parent, tree, given=message.encode())

    async def output(self, *arguments: str, given: bytes = b"") -> bytes:
        ran = await self.run(*arguments, given=given)
        if not ran.is_ok:
            raise ran.failure(arguments[0])
        return ran.output

    async def text(self, *arguments: str, given: bytes = b"") -> str:
        return (await self.output(*arguments, given=given)).decode(errors="replace").strip()

    async def run(self, *arguments: str, given: bytes = b"") -> GitResult:
        return await self._start("git", arguments, given)

    async def _start(self, program: str, arguments: Sequence[str], given: bytes) -> GitResult:
        # Through files, so that a server which never stops talking fills no memory.
        source, out, errors = (self._folder / name for name in ("in", "out", "errors"))
        source.write_bytes(given)
        with source.open("rb") as stdin, out.open("wb") as stdout, errors.open("wb") as stderr:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(program, *arguments),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self._folder,
                    env=self._environment,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise Problem(
                    Reason.GIT_UNAVAILABLE, f"the operator has no {program}: install it"
                ) from None
        try:
            with suppress(ProcessLookupError):
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (_MOST_FILE_BYTES,) * 2)
            await process.wait()
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if max(out.stat().st_size, errors.stat().st_size) > _MOST_OUTPUT_BYTES:
            raise Problem(Reason.GIT_UNAVAILABLE, f"git {arguments[0]} gave too long an answer")
        return GitResult(
            process.returncode == 0, out.read_bytes(), self.public(errors.read_bytes())
        )

    def public(self, said: bytes) -> str:
        """The end of git's output without credentials, as a server may repeat what it was sent."""
        text = said.decode(errors="replace")
        for private in sorted(self._private, key=len, reverse=True):
            text = text.replace(private, "[redacted]")
        return " ".join(text.replace(str(self._folder), "").split())[-400:]


def authorization(secret: Mapping[str, str]) -> str | None:
    if token := secret.get("bearerToken"):
        if not token.isprintable():
            raise Problem(Reason.GIT_UNAVAILABLE, "the Secret's bearerToken must be one line")
        return f"Bearer {token}"
    if password := secret.get("password") or secret.get("token"):
        pair = f"{secret.get('username') or 'git'}:{password}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}"
    return None
