"""A StatefulSet. It has no deadline of its own, and will not replace a pod that is not ready."""

from dataclasses import replace

from goldgate.api.kinds import POD, STATEFUL_SET
from goldgate.api.meta import Json
from goldgate.targets.workload import UNSEEN, Neighbours, RolloutProgress, Workload, at, is_ready


class StatefulSet(Workload):
    kind = STATEFUL_SET
    is_built_in = True

    async def headway(self, around: Neighbours) -> RolloutProgress:
        if not self.is_seen:
            return RolloutProgress(UNSEEN, stuck_pods=None)
        status, wanted = self.status, self.spec.get("replicas", 1)
        headway = counted_headway(
            wanted,
            status.get("replicas", 0),
            status.get("updatedReplicas", 0),
            status.get("availableReplicas", 0),
            kept=wanted if self._is_on_delete else self._partition,
        )
        if self._is_on_delete:
            cause = f"{headway.waiting}, and its updateStrategy is OnDelete: delete the others"
            return replace(headway, waiting=cause) if headway.is_paused else headway
        if headway.waiting is None:
            return headway
        selector = at(self.spec, "selector.matchLabels") or {}
        labels = ",".join(f"{key}={value}" for key, value in selector.items())
        stuck = [
            pod["metadata"]["name"] for pod in await around.list(POD, labels) if self._blocks(pod)
        ]
        return replace(headway, stuck_pods=stuck)

    @property
    def _is_on_delete(self) -> bool:
        return bool(at(self.spec, "updateStrategy.type") == "OnDelete")

    @property
    def _partition(self) -> int:
        return at(self.spec, "updateStrategy.rollingUpdate.partition") or 0

    def _blocks(self, pod: Json) -> bool:
        """Its own, out of date and not ready: the controller would wait for it for ever."""
        meta = pod["metadata"]
        owners = [each["uid"] for each in meta.get("ownerReferences", []) if each.get("controller")]
        if owners != [self.body["metadata"]["uid"]] or "deletionTimestamp" in meta:
            return False
        position = int(meta["name"].rpartition("-")[2]) - (at(self.spec, "ordinals.start") or 0)
        return (
            position >= self._partition
            and at(meta, "labels.controller-revision-hash") != self.status.get("updateRevision")
            and not is_ready(pod)
        )


def counted_headway(
    wanted: int, present: int, updated: int, ready: int, *, kept: int
) -> RolloutProgress:
    """`kept` replicas are left as they are until a person says otherwise."""
    waiting = None
    if updated < wanted:
        waiting = f"{updated} of {wanted} replicas are updated"
    elif ready < wanted:
        waiting = f"{ready} of {wanted} new replicas are ready"
    elif present > wanted:
        waiting = f"{present - wanted} old replicas remain"
    is_paused = wanted - kept <= updated < wanted <= ready
    if is_paused and kept < wanted:
        waiting = f"{waiting}, and its partition keeps the others: lower it"
    return RolloutProgress(
        waiting, is_paused=is_paused, has_pods=wanted > 0, is_only_scaling=present <= updated
    )
