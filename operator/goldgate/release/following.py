"""What a rollout asks of the places that its weights come from, and what they answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from goldgate.api.meta import Reference
from goldgate.api.reasons import Problem
from goldgate.api.rollout import FollowedVersion, Phase
from goldgate_scorers.model import Model


class Standing(Model):
    """What became of a version. Others read it, so it has nothing that a model or a case said."""

    phase: Phase
    reason: str
    verdict: str | None = None
    run: str | None = None


@dataclass(frozen=True)
class WriteBack:
    """What MLflow is to show."""

    tags: Mapping[str, Mapping[str, str]]
    """By version."""
    alias: str | None
    """None while it is not known what serves."""
    serving: str | None
    """The version to have the alias, if one of this model's serves."""


@dataclass(frozen=True)
class SourceRequest:
    secret_refs: Sequence[Reference] = ()
    follow: str | None = None
    write_back: WriteBack | None = None
    served: str | None = None
    """The folder of what was promoted, where its files could be overwritten."""


@dataclass(frozen=True)
class SourceNews:
    """What the last poll found. What is None has not been found out."""

    newest: FollowedVersion | Problem | None = None
    not_written: Problem | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    """Of the served folder, by its URI."""


def recency(version: FollowedVersion) -> tuple[str, list[str]]:
    """Orders folders by when they were written, and then by name, with v10 after v9."""
    parts = re.split(r"([0-9]+)", version.uri)
    return version.written_at or "", [p.zfill(40) if p.isdecimal() else p for p in parts]
