"""A Deployment: with pods of its own, or as the template of Flagger or an Argo Rollout."""

from dataclasses import replace

from goldgate.api.kinds import ARGO_ROLLOUT, DEPLOYMENT, Kind
from goldgate.api.meta import Json
from goldgate.api.reasons import Reason
from goldgate.targets.kinds.argo_rollout import ArgoRollout
from goldgate.targets.workload import (
    Neighbours,
    RolloutFailure,
    RolloutProgress,
    Workload,
    at,
    carries,
)

FLAGGER_CANARY = Kind("flagger.app/v1beta1", "Canary", "canaries")
_ON_TRIAL = ("Progressing", "WaitingPromotion")
_WAITS_FOR_PEOPLE = ("Waiting", "WaitingPromotion")
_AT_REST = ("Initialized", "Succeeded", "Failed")


class Deployment(Workload):
    kind = DEPLOYMENT
    is_built_in = True

    def pause(self) -> str | None:
        is_paused = self.spec.get("paused")
        return "is paused: `kubectl rollout resume` lets it go on" if is_paused else None

    async def headway(self, around: Neighbours) -> RolloutProgress:
        primary = await around.get(DEPLOYMENT, f"{self.name}-primary")
        for owner in at(primary, "metadata.ownerReferences") or []:
            is_flaggers = owner.get("apiVersion", "").startswith(f"{FLAGGER_CANARY.group}/")
            canary = await around.get(FLAGGER_CANARY, owner["name"]) if is_flaggers else None
            if primary and canary and at(canary, "spec.targetRef.name") == self.name:
                return self._under_flagger(canary, Deployment(primary))
        rollouts = [ArgoRollout(each) for each in await around.list(ARGO_ROLLOUT)]
        generation = self.body["metadata"]["generation"]
        followed = [
            await each.following(around, generation)
            for each in rollouts
            if each.referenced_deployment == self.name
        ]
        return slowest([*followed, self.own_headway()])

    def own_headway(self) -> RolloutProgress:
        """By the rules of `kubectl rollout status`."""
        status, wanted = self.status, self.spec.get("replicas", 1)
        updated, available = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
        old = status.get("replicas", 0) - updated
        waiting = None
        if not self.is_seen:
            waiting = "the Deployment controller has not seen the change yet"
        elif updated < wanted:
            waiting = f"{updated} of {wanted} replicas are updated"
        elif available < updated:
            waiting = f"{available} of {updated} new replicas are available"
        elif old > 0:
            waiting = f"{old} old replicas remain"
        failures = (
            RolloutFailure(str(each.get("lastUpdateTime")), "passed its progress deadline")
            for each in status.get("conditions", [])
            if each.get("reason") == "ProgressDeadlineExceeded"
        )
        return RolloutProgress(
            waiting,
            next(failures, None),
            has_pods=wanted > 0,
            is_only_scaling=self.is_seen and old <= 0,
        )

    def _under_flagger(self, canary: Json, primary: "Deployment") -> RolloutProgress:
        """It has no observed generation, so only what the primary holds can show a promotion."""
        name, phase = canary["metadata"]["name"], at(canary, "status.phase")
        serving, own = primary.own_headway(), self.own_headway()
        waiting = serving.waiting and f"{primary.name}: {serving.waiting}"
        if phase not in _AT_REST:
            weight = at(canary, "status.canaryWeight") or 0
            waiting = f"Flagger's Canary {name} is {phase}, with {weight}% of the traffic"
        elif not (carries(primary.pod, self.pod) and carries(self.pod, primary.pod)):
            waiting = f"Flagger's Canary {name} has not taken up the change yet"
        failure = None
        if phase == "Failed":
            # While it is Failed, Flagger keeps moving the status's own hash and time.
            times = [each.get("lastUpdateTime") for each in at(canary, "status.conditions") or []]
            text = f"was given up by Flagger's Canary {name}"
            failure = RolloutFailure(str(times), text, Reason.CANARY_ABORTED)
        service = f"{at(canary, 'spec.service.name') or self.name}-canary"
        is_on_trial = phase in _ON_TRIAL and own.has_pods and not own.waiting
        return RolloutProgress(
            waiting,
            failure,
            is_paused=phase in _WAITS_FOR_PEOPLE or bool(at(canary, "spec.suspend")),
            has_pods=serving.has_pods,
            has_canary=True,
            canary_service=service if is_on_trial else None,
            new_pods=None if is_on_trial else primary.pod_labels,
        )


def slowest(parts: list[RolloutProgress]) -> RolloutProgress:
    """Of several sets of pods that all have to take a change."""
    last = min(parts, key=lambda each: (not each.waiting, not each.failure, each.is_paused))
    return replace(
        last,
        has_pods=any(each.has_pods for each in parts),
        is_only_scaling=not any(each.has_old_pods for each in parts),
        has_canary=any(each.has_canary for each in parts),
        canary_service=next(filter(None, (each.canary_service for each in parts)), None),
        new_pods=next(filter(None, (each.new_pods for each in parts)), None),
    )
