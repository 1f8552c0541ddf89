"""Since when the operator has been watching without a break."""

import time

BEAT_SECONDS = 10
_BREAK_SECONDS = 3 * BEAT_SECONDS


class Uptime:
    """Within one stretch, any change of a workload has brought a look at its rollout."""

    def __init__(self) -> None:
        # The wall clock, which goes on while a machine is suspended.
        self._began = self._last = time.time()

    def beat(self) -> None:
        """The cluster and the database have just answered."""
        self._began, self._last = self.stretch(), time.time()

    def stretch(self) -> float:
        """When the present one began."""
        now = time.time()
        return now if now - self._last > _BREAK_SECONDS else self._began
