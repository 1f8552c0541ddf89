"""All the receivers of one operator."""

from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter

from goldgate.controller.notifications.delivery import DeliveryLimits
from goldgate.controller.notifications.sender import Sender
from goldgate.controller.notifications.stuck import StuckRollouts
from goldgate.controller.settings import Settings
from goldgate.kube.client import ROLLOUT, Kube
from goldgate.store.store import Store

_PATIENCE = DeliveryLimits()


class Notifier:
    def __init__(
        self,
        kube: Kube,
        settings: Settings,
        store: Store,
        registry: CollectorRegistry,
        patience: DeliveryLimits = _PATIENCE,
    ) -> None:
        """A receiver that is new hears of what happens from now on."""
        outcomes = Counter(
            "goldgate_notifications",
            "Notifications that a receiver accepted, or that were given up.",
            ["receiver", "outcome"],
            registry=registry,
        )
        self.senders = [
            Sender(name, receiver, store, outcomes, settings.max_attempts, patience)
            for name, receiver in settings.notifications.items()
        ]
        self._kube, self._namespaces = kube, settings.namespaces
        self._stuck = StuckRollouts()
        store.cursors.keep_only(settings.notifications)
        for name in settings.notifications:
            store.cursors.open(name)

    async def find_stuck_rollouts(self) -> None:
        if not self.senders:
            return
        places: list[str | None] = [*self._namespaces] if self._namespaces else [None]
        rollouts = [body for place in places for body in await self._kube.list(ROLLOUT, place)]
        for said in self._stuck.newly_stuck(rollouts, datetime.now(UTC)):
            for sender in self.senders:
                sender.add(said)
