"""Deployments, StatefulSets, Argo Rollouts and LeaderWorkerSets."""

from dataclasses import replace

from goldgate.api.meta import (
    ARGO_ROLLOUT,
    DEPLOYMENT,
    LEADER_WORKER_SET,
    POD,
    SERVICE,
    STATEFUL_SET,
    Json,
    Kind,
)
from goldgate.api.reasons import Reason
from goldgate.targets.workload import (
    UNSEEN,
    Neighbours,
    RolloutFailure,
    RolloutProgress,
    Workload,
    at,
    carries,
    is_ready,
    unsupported,
)

# An Argo Rollout. The canary is Argo's, and goldgate follows it.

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


# A Deployment: with pods of its own, or as the template of Flagger or an Argo Rollout.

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


# A StatefulSet. It has no deadline of its own, and will not replace a pod that is not ready.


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


# A LeaderWorkerSet, whose replicas are groups of pods. It has no deadline of its own.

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
