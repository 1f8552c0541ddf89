"""What `goldgate rollback` can go back to, alike for the status and for the request."""

from goldgate.api.meta import digest_of
from goldgate.api.rollout import EarlierRelease
from goldgate.controller.decide.changes import ways_back
from goldgate.controller.decide.observed import Observed
from goldgate.release.history import Release
from goldgate.targets.serving import Serving


def releases(seen: Observed, serving: Serving) -> list[Release]:
    change = seen.state.change
    if change is None:
        return ways_back(seen, serving)
    if not change.kind.goes_forward:
        return []
    # A change that is under way can only be undone.
    before = seen.state.history.served or next(iter(change.outcome.previous), None)
    if before is None or seen.state.foreign:
        return [Release(values=change.before)]
    return [before]


def id_of(release: Release) -> str:
    return digest_of([release.values, release.model and release.model.fingerprint])[:12]


def listed(seen: Observed, release: Release) -> EarlierRelease:
    model, requested = release.model, release.requested.name if release.requested else None
    name = model.name if model else seen.describe(release.values)
    return EarlierRelease(
        id=id_of(release),
        model=name,
        requested=None if requested == name else requested,
        digest=model.sha256 if model else None,
    )
