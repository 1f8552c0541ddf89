"""What `goldgate rollback` can go back to, alike for the status and for the request."""

from goldgate.api.meta import digest_of
from goldgate.api.prompts import without_prompt
from goldgate.api.rollout import EarlierRelease
from goldgate.controller.decide.changes import way_out, ways_back
from goldgate.controller.decide.observed import Observed
from goldgate.release.history import Release
from goldgate.targets.serving import Serving


def releases(seen: Observed, serving: Serving) -> list[Release]:
    change = seen.state.change
    if change is None:
        return ways_back(seen, serving)
    # A change that is under way can only be undone.
    before = way_out(seen, serving, change) if change.kind.goes_forward else None
    return [before] if before else []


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
        identity=without_prompt(model),
        values={field: value for field, value in seen.public(release.values).items() if value}
        or None,
    )
