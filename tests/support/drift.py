"""Drift checks on a real operator."""


def check_drift_now(team):
    """Cron cannot tick faster than the minute, so the last check is moved into the past."""
    store = team.operator.store
    memory = store.memory(f"{team.namespace}/support/env:ADAPTER")
    long_ago = memory.watch.began_at.replace(year=2000, month=1)
    watch = memory.watch.model_copy(update={"began_at": long_ago, "checked_at": long_ago})
    store.record(memory=memory.but(watch=watch))
    touch = {"metadata": {"annotations": {"touched": memory.watch.run}}}
    team.cluster.patch("AdapterRollout", "support", team.namespace, touch)
