"""When an HTTP request is repeated, and after how long."""

import email.utils
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_LONGEST_WAIT = 120
# Most rate limits are counted by the minute, so this outlasts two of their windows.
_THROTTLED_SECONDS = 120


class Retries:
    """The repeats of one request: one for each of `waits`, and more while it is throttled."""

    def __init__(self, waits: Sequence[float]) -> None:
        self._waits = waits
        self._throttles = 0
        self._throttled_seconds = 0.0
        self.attempts = 0
        self.failures = 0
        """Repeats after a timeout, a transport error or 5xx. Being told to slow down is none."""

    def next_wait(
        self, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> float | None:
        """The seconds until the next attempt, or None to give up. No status means no answer."""
        self.attempts += 1
        if not self._waits:
            return None
        planned = self._waits[min(self.attempts, len(self._waits)) - 1]
        wait = max(planned, retry_after(headers or {}))
        if status == 429:
            return self._slow_down(wait)
        if self.attempts - self._throttles > len(self._waits):
            return None
        self.failures += status is None or status == 408 or status >= 500
        return wait

    def _slow_down(self, wait: float) -> float | None:
        if self._throttles >= len(self._waits) and self._throttled_seconds >= _THROTTLED_SECONDS:
            return None
        self._throttles += 1
        wait = max(wait, doubling(self._throttles, first=0.5)[-1])
        self._throttled_seconds += wait
        return wait


def doubling(count: int, *, first: float = 0.25, longest: float = 30) -> list[float]:
    """Waits with jitter, so that requests which failed together do not return together."""
    return [
        min(first * 2 ** min(n, 32), longest) * random.uniform(0.75, 1.25) for n in range(count)
    ]


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks us to wait, within reason."""
    seconds = 0.0
    with suppress(KeyError, ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(headers["retry-after"])
        seconds = date.timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after-ms"]) / 1000
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0
