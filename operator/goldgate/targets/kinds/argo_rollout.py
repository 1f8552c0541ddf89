"""An Argo Rollout. The canary is Argo's, and goldgate follows it."""

from goldgate.api.kinds import ARGO_ROLLOUT, POD, SERVICE
from goldgate.api.reasons import Reason
from goldgate.targets.workload import (
    Neighbours,
    RolloutFailure,
    RolloutProgress,
    Workload,
    at,
    is_ready,
    unsupported,
)

_HASH_LABEL = "rollouts-pod-template-hash"


class ArgoRollout(Workload):
    kind = ARGO_ROLLOUT

    @property
    def referenced_deployment(self) -> str | None:
        reference = self.spec.get("workloadRef", {})
        return reference.get("name") if reference.get("kind") == "Deployment" else None

    def check(self) -> None:
        # Under two names, one field would have two histories, and a veto would hold in only one.
        if name := self.referenced_deployment:
            raise unsupported(
                f"takes its pods from Deployment {name}: set target.deployment to {name}, and"
                " goldgate follows this Rollout from there"
            )
        if "workloadRef" in self.spec:
            raise unsupported("takes its pods from neither a template nor a Deployment")

    def pause(self) -> str | None:
        return "is paused: unset its spec.paused" if self.spec.get("paused") else None

    async def headway(self, around: Neighbours) -> RolloutProgress:
        return await self.following(around, None)

    async def following(
        self, around: Neighbours, workload_generation: int | None
    ) -> RolloutProgress:
        """With the generation of the Deployment that it refers to, if it does."""
        status, strategy = self.status, self.spec.get("strategy", {})
        service = at(strategy, "canary.canaryService") or at(strategy, "blueGreen.previewService")
        # Argo writes generations as text.
        is_seen = status.get("observedGeneration") == str(self.body["metadata"]["generation"]) and (
            workload_generation is None
            or status.get("workloadObservedGeneration") == str(workload_generation)
        )
        if not is_seen:
            waiting = f"Argo's Rollout {self.name} has not seen the change yet"
            return RolloutProgress(waiting, has_canary=bool(service))
        phase, current = status.get("phase"), status.get("currentPodHash")
        is_stable, cause = status.get("stableRS") == current, status.get("message") or phase
        failure = None
        if phase == "Degraded":
            reason = Reason.CANARY_ABORTED if status.get("abort") else Reason.ROLLOUT_FAILED
            mark = f"{current} {status.get('abortedAt')}"
            failure = RolloutFailure(mark, "was given up by Argo Rollouts", reason)
        found = await around.get(SERVICE, service) if service and not is_stable else None
        is_on_trial = found is not None and at(found, f"spec.selector.{_HASH_LABEL}") == current
        # A preview Service is switched before any new pod is ready, and so is updatedReplicas.
        pods = await around.list(POD, f"{_HASH_LABEL}={current}") if is_on_trial else []
        is_done = phase == "Healthy" and is_stable
        return RolloutProgress(
            None if is_done else f"Argo's Rollout {self.name} is {phase}: {cause}",
            failure,
            is_paused=phase == "Paused",
            has_pods=self.spec.get("replicas", 1) > 0,
            is_only_scaling=is_stable,
            has_canary=bool(service),
            canary_service=service if any(map(is_ready, pods)) else None,
            new_pods={_HASH_LABEL: current},
            # When it only scales, Argo stores the new generation beside the old hashes.
            revision=current,
        )
