"""A LeaderWorkerSet, whose replicas are groups of pods. It has no deadline of its own."""

from goldgate.api.kinds import LEADER_WORKER_SET, STATEFUL_SET
from goldgate.api.meta import Json
from goldgate.targets.kinds.stateful_set import counted_headway
from goldgate.targets.workload import UNSEEN, Neighbours, RolloutProgress, Workload, at, carries

_LEADER = "spec.leaderWorkerTemplate.leaderTemplate"
_WORKER = "spec.leaderWorkerTemplate.workerTemplate"


class LeaderWorkerSet(Workload):
    kind = LEADER_WORKER_SET
    pod_paths = (f"{_LEADER}.spec", f"{_WORKER}.spec")

    @property
    def _leader(self) -> Json:
        template: Json = at(self.body, _LEADER) or at(self.body, _WORKER)
        return template

    @property
    def pod_labels(self) -> Json:
        own = {"name": self.name, "worker-index": "0"}
        added = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in own.items()}
        return (at(self._leader, "metadata.labels") or {}) | added

    async def headway(self, around: Neighbours) -> RolloutProgress:
        status, wanted = self.status, self.spec.get("replicas", 1)
        is_told = "observedGeneration" in status
        if not (self.is_seen if is_told else await self._has_handed_on(around)):
            return RolloutProgress(UNSEEN)
        headway = counted_headway(
            wanted,
            status.get("replicas", 0),
            status.get("updatedReplicas", 0),
            status.get("readyReplicas", 0),
            kept=at(self.spec, "rolloutStrategy.rollingUpdateConfiguration.partition") or 0,
        )
        if wanted and not headway.waiting and self.condition("Available").get("status") != "True":
            return RolloutProgress("it is not Available yet")
        return headway

    async def _has_handed_on(self, around: Neighbours) -> bool:
        """Before April 2026 it reported no generation, and its counts may be the last one's."""
        templates = {self.name: self._leader}
        replicas = self.spec.get("replicas", 1)
        if replicas and (at(self.spec, "leaderWorkerTemplate.size") or 1) > 1:
            # The last group is the first to be updated.
            templates[f"{self.name}-{replicas - 1}"] = at(self.body, _WORKER)
        for name, template in templates.items():
            child = await around.get(STATEFUL_SET, name)
            if not (child and carries(at(child, "spec.template.spec"), template["spec"])):
                return False
            if replicas and not at(child, "status.updatedReplicas"):
                return False
            if at(child, "status.observedGeneration") != child["metadata"]["generation"]:
                return False
        return True
