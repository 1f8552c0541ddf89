"""The database in which `goldgate check` keeps its trials."""

import os
from pathlib import Path

from goldgate.store.store import Store

_TRAJECTORY_DAYS = 30


def open_local_store(url: str | None) -> Store:
    if url:
        return Store.open(url)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    store = Store.open(f"sqlite:///{cache / 'goldgate' / 'checks.db'}", is_cache=True)
    store.evidence.expire_trajectories(days=_TRAJECTORY_DAYS)
    return store
