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

_HASH_LABEL = "rollouts-pod-template-hash"


class ArgoRollout(Workload):
    """An Argo Rollout. The canary is Argo's, and goldgate follows it."""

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

    async def headway(self, around: Neighbours, generation: int | None = None) -> RolloutProgress:
        """Its progress. `generation` is that of any Deployment that it refers to."""
        status, strategy = self.status, self.spec.get("strategy", {})
        service = at(strategy, "canary.canaryService") or at(strategy, "blueGreen.previewService")
        # Argo writes generations as text.
        is_seen = status.get("observedGeneration") == str(self.body["metadata"]["generation"]) and (
            generation is None or status.get("workloadObservedGeneration") == str(generation)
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
            has_pods=self.replicas > 0,
            is_only_scaling=is_stable,
            has_canary=bool(service),
            canary_service=service if any(map(is_ready, pods)) else None,
            new_pods={_HASH_LABEL: current},
            # When it only scales, Argo stores the new generation beside the old hashes.
            revision=current,
        )


FLAGGER_CANARY = Kind("flagger.app/v1beta1", "Canary", "canaries")
_ON_TRIAL = ("Progressing", "WaitingPromotion")
_WAITS_FOR_PEOPLE = ("Waiting", "WaitingPromotion")
_AT_REST = ("Initialized", "Succeeded", "Failed")


class Deployment(Workload):
    """A Deployment: with pods of its own, or as the template of Flagger or an Argo Rollout."""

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
            await each.headway(around, generation)
            for each in rollouts
            if each.referenced_deployment == self.name
        ]
        return slowest([*followed, self.own_progress()])

    def own_progress(self) -> RolloutProgress:
        """The progress of its own pods, by the rules of `kubectl rollout status`."""
        status, wanted = self.status, self.replicas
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
        """The progress under a Canary. With no observed generation, the primary must show it."""
        name, phase = canary["metadata"]["name"], at(canary, "status.phase")
        serving, own = primary.own_progress(), self.own_progress()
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
    """The joint progress of several sets of pods that all have to take a change."""
    last = min(parts, key=lambda each: (not each.waiting, not each.failure, each.is_paused))
    return replace(
        last,
        has_pods=any(each.has_pods for each in parts),
        is_only_scaling=not any(each.has_old_pods for each in parts),
        has_canary=any(each.has_canary for each in parts),
        canary_service=next(filter(None, (each.canary_service for each in parts)), None),
        new_pods=next(filter(None, (each.new_pods for each in parts)), None),
    )


class StatefulSet(Workload):
    """A StatefulSet. It has no deadline, and will not replace a pod that is not ready."""

    kind = STATEFUL_SET
    is_built_in = True

    async def headway(self, around: Neighbours) -> RolloutProgress:
        if not self.is_seen:
            return RolloutProgress(UNSEEN, stuck_pods=None)
        kept = self.replicas if self._is_on_delete else self._partition
        progress = _counted_progress(self, "availableReplicas", kept=kept)
        if self._is_on_delete:
            cause = f"{progress.waiting}, and its updateStrategy is OnDelete: delete the others"
            return replace(progress, waiting=cause) if progress.is_paused else progress
        if progress.waiting is None:
            return progress
        selector = at(self.spec, "selector.matchLabels") or {}
        labels = ",".join(f"{key}={value}" for key, value in selector.items())
        stuck = [
            pod["metadata"]["name"] for pod in await around.list(POD, labels) if self._blocks(pod)
        ]
        return replace(progress, stuck_pods=stuck)

    @property
    def _is_on_delete(self) -> bool:
        return bool(at(self.spec, "updateStrategy.type") == "OnDelete")

    @property
    def _partition(self) -> int:
        return at(self.spec, "updateStrategy.rollingUpdate.partition") or 0

    def _blocks(self, pod: Json) -> bool:
        """Whether its pod is outdated and not ready, so that the controller waits for ever."""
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


def _counted_progress(workload: Workload, ready_key: str, *, kept: int) -> RolloutProgress:
    """Progress by the status's counts. `kept` replicas stay until a person says otherwise."""
    wanted, keys = workload.replicas, ("replicas", "updatedReplicas", ready_key)
    present, updated, ready = (workload.status.get(key, 0) for key in keys)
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


_LEADER = "spec.leaderWorkerTemplate.leaderTemplate"
_WORKER = "spec.leaderWorkerTemplate.workerTemplate"


class LeaderWorkerSet(Workload):
    """A LeaderWorkerSet, whose replicas are groups of pods. It has no deadline of its own."""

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
        is_told = "observedGeneration" in self.status
        if not (self.is_seen if is_told else await self._has_handed_on(around)):
            return RolloutProgress(UNSEEN)
        kept = at(self.spec, "rolloutStrategy.rollingUpdateConfiguration.partition") or 0
        progress = _counted_progress(self, "readyReplicas", kept=kept)
        is_available = self.condition("Available").get("status") == "True"
        if self.replicas and not progress.waiting and not is_available:
            return RolloutProgress("it is not Available yet")
        return progress

    async def _has_handed_on(self, around: Neighbours) -> bool:
        """Whether its StatefulSets have the change. Before April 2026 it gave no generation."""
        templates, replicas = {self.name: self._leader}, self.replicas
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
