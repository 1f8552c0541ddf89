"""What served when, who let it in, and on which run."""

from goldgate.queries import query
from goldgate.queries.runs import RunChoice, find_run, namespace_of
from goldgate.release.history import Period
from goldgate.store.store import Store


@query()
def releases(store: Store, params: RunChoice) -> list[Period]:
    """Oldest first."""
    periods = store.periods(namespace_of(store, params), params.rollout or "")
    if not periods:
        # Raises if there is no such rollout.
        find_run(store, params)
    return periods
