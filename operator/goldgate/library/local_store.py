"""The database in which `check` and `run` keep their trials."""

import os
from pathlib import Path

from goldgate.store.store import Store

_TRAJECTORY_DAYS = 30
_TRAJECTORY_BYTES = 4 * 2**30


def open_local_store(url: str | None) -> Store:
    if url:
        return Store.open(url)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    store = Store.open(f"sqlite:///{cache / 'goldgate' / 'checks.db'}", is_cache=True)
    store.retention.expire(days=_TRAJECTORY_DAYS)
    store.retention.shed(store.retention.usage().trajectories.total() - _TRAJECTORY_BYTES)
    return store
