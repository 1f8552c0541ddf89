"""Rollouts that cannot begin. No run is made for them, so they have no audit row."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from goldgate.api.meta import Json, digest_of
from goldgate.api.reasons import Reason
from goldgate.api.rollout import AdapterRolloutStatus, Phase
from goldgate.controller.decide.conditions import timestamp
from goldgate.controller.notifications.notification import Notification
from goldgate.controller.notifications.receivers import Event

# A sync applies its objects one by one, so something is often missing for a moment.
_STUCK_AFTER = timedelta(minutes=5)


class StuckRollouts:
    def __init__(self) -> None:
        self._since: dict[str, datetime] = {}
        self._told: set[str] = set()

    def newly_stuck(self, rollouts: Iterable[Json], now: datetime) -> list[Notification]:
        """Given every rollout, from time to time."""
        stuck = {said.id: said for body in rollouts if (said := _if_stuck(body, now))}
        self._since = {id: self._since.get(id, now) for id in stuck}
        due = {id for id, since in self._since.items() if now - since >= _STUCK_AFTER}
        new, self._told = due - self._told, due
        return [said for id, said in stuck.items() if id in new]


def _if_stuck(body: Json, now: datetime) -> Notification | None:
    meta, status = body["metadata"], AdapterRolloutStatus.model_validate(body["status"])
    ready, reason = status.condition("Ready"), Reason(status.reason or "")
    is_held_up = status.phase is Phase.PENDING and not reason.is_intended
    if not (ready and (is_held_up or reason is Reason.INVALID_SPEC)):
        return None
    occasion = [meta["uid"], status.observed_generation, ready.reason, ready.last_transition_time]
    return Notification(
        id=digest_of(occasion),
        time=timestamp(now),
        event=Event.STUCK,
        namespace=meta["namespace"],
        rollout=meta["name"],
        reason=ready.reason,
        message=ready.message,
        candidate=status.candidate,
    )
