"""Whether a policy's windows let a promotion begin, by the rules of Argo CD's sync windows."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, croniter

from goldgate.api.policy import Window
from goldgate.api.times import for_croniter, length_of

# Windows can be written so that they never open.
_MOST_STEPS = 64


def is_open(windows: Sequence[Window], now: datetime) -> bool:
    return _closed_until(windows, now) is None


def next_opening(windows: Sequence[Window], now: datetime) -> datetime | None:
    """None if there is none in sight."""
    for _ in range(_MOST_STEPS):
        if (until := _closed_until(windows, now)) is None:
            return now
        if until == now:
            break
        now = until
    return None


def _closed_until(windows: Sequence[Window], now: datetime) -> datetime | None:
    """None if they are open. Otherwise the first time at which they could be, or `now` if never."""
    if ends := [end for each in windows if each.kind == "deny" and (end := _end(each, now))]:
        return max(ends)
    allowing = [each for each in windows if each.kind == "allow"]
    if not allowing or any(_end(each, now) for each in allowing):
        return None
    return min(filter(None, (_start(each, now, is_next=True) for each in allowing)), default=now)


def _end(window: Window, now: datetime) -> datetime | None:
    """If it is under way, which it is from the very second that it begins."""
    start = _start(window, now.replace(microsecond=0) + timedelta(seconds=1), is_next=False)
    end = start and start + length_of(window.duration)
    return end if end and end > now else None


def _start(window: Window, now: datetime, *, is_next: bool) -> datetime | None:
    times = croniter(for_croniter(window.schedule), now.astimezone(ZoneInfo(window.time_zone)))
    try:
        start: datetime = times.get_next(datetime) if is_next else times.get_prev(datetime)
    except CroniterBadDateError:
        return None
    return start.astimezone(UTC)
