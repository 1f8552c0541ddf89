"""The place in a Git repository that a rollout commits to."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator

from goldgate.api.meta import Reference
from goldgate_scorers.model import Model

_HOST_AND_PATH = r"[A-Za-z0-9][-.A-Za-z0-9]*(:[0-9]{1,5})?/[_~A-Za-z0-9][-+._~%/A-Za-z0-9]*"
_URL = rf"^(https?://|ssh://([_A-Za-z0-9][-._A-Za-z0-9]*@)?){_HOST_AND_PATH}$"
_STEP = re.compile(
    r'(?:^|\.)(?P<key>[^.\[\]"]+)|\.?\[(?:"(?P<quoted>[^"]+)"|(?P<index>[0-9]{1,6})'
    r'|(?P<where>[^=\[\]"]+)=(?P<equals>[^\[\]]+))\]'
)


class Where(NamedTuple):
    """Chooses a list's item, or a document, by what it holds."""

    keys: tuple[str, ...]
    equals: str


PathStep = str | int | Where


def path_steps(path: str) -> list[PathStep]:
    steps: list[PathStep] = []
    position = 0
    while position < len(path):
        if not (step := _STEP.match(path, position)):
            raise ValueError("write keys with dots between them, and [0] or [name=x] for a list")
        if step["where"]:
            steps.append(Where(tuple(step["where"].split(".")), step["equals"]))
        else:
            steps.append(step["key"] or step["quoted"] or int(step["index"]))
        position = step.end()
    return steps


class GitPlace(Model):
    """One value in one YAML file of a repository."""

    url: str = Field(max_length=1024, pattern=_URL)
    """https://host/repo.git or ssh://git@host/repo.git, under the operator's allowedUrls."""
    branch: str = Field(default="main", max_length=200, pattern=r"^[_A-Za-z0-9][-+._/A-Za-z0-9]*$")
    """The branch that the GitOps tool syncs."""
    file: str = Field(max_length=1024, pattern=r"^[^-/:\x00-\x1f][^\x00-\x1f]*$")
    """The file, from the repository's root."""
    path: str = Field(min_length=1, max_length=1024)
    """The value in it, such as adapter or spec.template.spec.containers[name=server].args[1]."""

    @field_validator("url", "file")
    @classmethod
    def _stays_inside(cls, value: str) -> str:
        if {".", "..", ".git"} & set(value.lower().replace("%2e", ".").split("/")):
            raise ValueError("leave out the folders ., .. and .git")
        return value

    @field_validator("branch")
    @classmethod
    def _is_a_branch(cls, value: str) -> str:
        if re.search(r"\.\.|/[./]|\.lock(/|$)|[./]$|^HEAD$|^refs/", value):
            raise ValueError("name a branch, such as main")
        return value

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, value: str) -> str:
        path_steps(value)
        return value

    def is_at(self, other: "GitPlace") -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in GitPlace.model_fields)

    def shares_file_with(self, other: "GitPlace") -> bool:
        """However the two spell the repository's URL."""
        (scheme, port, file), (its_scheme, its_port, its_file) = self._file(), other._file()
        return file == its_file and (port == its_port or scheme != its_scheme)

    def _file(self) -> tuple[str, str, tuple[str, ...]]:
        url = urlsplit(self.url.lower())
        host, _, port = url.netloc.rpartition("@")[2].partition(":")
        repository = posixpath.normpath(unquote(url.path)).removesuffix(".git")
        usual = {"http": "80", "https": "443", "ssh": "22"}[url.scheme]
        return url.scheme, port or usual, (host, repository, self.branch, self.file)


class GitTarget(GitPlace):
    """Commit the value here instead of patching the workload, and wait for it to be synced."""

    secret_ref: Reference | None = None
    """With password (and username) or bearerToken, and any ca.crt. For SSH, with identity and
    known_hosts. To sign commits, with signingKey and authorEmail."""
