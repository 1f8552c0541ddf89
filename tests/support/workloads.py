"""Workloads whose controllers cannot run here, and the statuses that those would write.

Each script follows its project's source. The children are real, and so are their controllers.
"""

import copy

import yaml

from tests.support.cluster import NEVER_READY, deployment, rolled_out, wait_for

SERVER = {
    "name": "main",
    "image": "server:1",
    "args": ["--adapter", "$(ADAPTER)"],
    "env": [{"name": "SIBLING", "value": "kept"}],
    "envFrom": [{"configMapRef": {"name": "initial"}}],
}


def real_crd(file):
    """Without its conversion webhook, which is not running."""
    crd = yaml.load(file.read_text(), yaml.CSafeLoader)
    crd["spec"].pop("conversion", None)
    return crd


def template(name, **container):
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [SERVER | container]}}


class Scripted:
    """`name` is the workload's, and its rollout's."""

    entry = {"env": "ADAPTER"}
    failure = "RolloutTimedOut"
    survives_client_side_apply = False

    def __init__(self, team):
        self.team, self.name = team, self.key.lower()

    def manifest(self):
        metadata = {"name": self.name, "annotations": {f"rollout.goldgate.dev/{self.name}": "*"}}
        return {
            "apiVersion": self.version,
            "kind": self.kind,
            "metadata": metadata,
            "spec": self.spec(),
        }

    def live(self):
        return self.team.get(self.kind, self.name)

    def target(self, **more):
        return {self.key: self.name, "set": [self.entry], **more}

    def report(self, **status):
        self.team.cluster.patch(
            self.kind, self.name, self.team.namespace, {"status": status}, subresource="status"
        )

    def child(self, name, container, annotations=None, *, is_ready):
        container = copy.deepcopy(container)
        container.setdefault("env", []).append(
            {"name": "IS", "value": "ok" if is_ready else NEVER_READY}
        )
        body = deployment(name, container=container, progressDeadlineSeconds=600 if is_ready else 1)
        body["spec"]["template"]["metadata"]["annotations"] = annotations or {}
        self.team.apply(body)
        if is_ready:
            wait_for(lambda: rolled_out(self.team.get("Deployment", name)))


class StatefulSet(Scripted):
    """Its controller is real."""

    key, kind, version = "statefulSet", "StatefulSet", "apps/v1"
    survives_client_side_apply = True

    def spec(self):
        selector = {"matchLabels": {"app": self.name}}
        return {"replicas": 2, "selector": selector, "template": template(self.name)}

    def roll_out(self, *, succeeds):
        pass


class LeaderWorkerSet(Scripted):
    key, kind, version = "leaderWorkerSet", "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"

    def spec(self):
        templates = {"leaderTemplate": template(self.name), "workerTemplate": template(self.name)}
        return {"replicas": 2, "leaderWorkerTemplate": {"size": 2, **templates}}

    def roll_out(self, *, succeeds):
        available = {
            "type": "Available",
            "status": str(succeeds),
            "reason": "Groups",
            "message": "",
        }
        self.report(
            observedGeneration=self.live()["metadata"]["generation"],
            replicas=2,
            updatedReplicas=1 + succeeds,
            readyReplicas=1 + succeeds,
            conditions=[available | {"lastTransitionTime": "2030-01-07T12:00:00Z"}],
        )


class ArgoRollout(Scripted):
    key, kind, version = "argoRollout", "Rollout", "argoproj.io/v1alpha1"
    failure = "CanaryAborted"

    def spec(self):
        strategy = {"canary": {"canaryService": "canary", "steps": [{"setWeight": 25}]}}
        selector = {"matchLabels": {"app": self.name}}
        return {"selector": selector, "template": template(self.name), "strategy": strategy}

    def roll_out(self, *, succeeds):
        generation = str(self.live()["metadata"]["generation"])
        status = {"phase": "Healthy", "stableRS": generation} if succeeds else {"phase": "Degraded"}
        self.report(
            observedGeneration=generation, currentPodHash=generation, abort=not succeeds, **status
        )


class InferenceService(Scripted):
    key, kind, version = "inferenceService", "InferenceService", "serving.kserve.io/v1beta1"
    entry = {"modelUri": True, "value": "s3://models/{model}"}
    failure = "RolloutFailed"
    survives_client_side_apply = True

    def spec(self):
        model = {"modelFormat": {"name": "huggingface"}, "args": ["--model_name=support"]}
        own_image = {"image": "server:1", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        return {"predictor": {"model": model | own_image}}

    def roll_out(self, *, succeeds):
        model = self.live()["spec"]["predictor"]["model"]
        source = {
            "internal.serving.kserve.io/storage-initializer-sourceuri": model.get("storageUri", "")
        }
        # Ready from first to last, with a generation that is the child's.
        self.report(conditions=[{"type": "Ready", "status": "True"}], observedGeneration=99)
        container = {"name": "kserve-container", "args": ["--http_port=8080", *model["args"]]}
        # KServe picks the build for a GPU.
        container["image"] = f"{model['image']}-gpu"
        self.child(f"{self.name}-predictor", container, source, is_ready=succeeds)


class LlmInferenceService(Scripted):
    key, kind, version = "llmInferenceService", "LLMInferenceService", "serving.kserve.io/v1alpha2"
    entry = {"adapterUri": "support", "value": "s3://models/{model}"}
    failure = "RolloutFailed"
    survives_client_side_apply = True

    def spec(self):
        return {"model": {"uri": "hf://acme/base", "name": "base"}}

    def roll_out(self, *, succeeds):
        live, name = self.live(), f"{self.name}-kserve"
        model = live["spec"]["model"]
        sources = [model["uri"], *(a["uri"] for a in model.get("lora", {}).get("adapters", []))]
        primary = {"apiGroup": "apps", "kind": "Deployment", "name": name}
        self.report(
            observedGeneration=live["metadata"]["generation"], workloads={"primary": primary}
        )
        self.child(name, {"name": "storage-initializer", "args": sources}, is_ready=succeeds)


CUSTOM = {
    "lws": LeaderWorkerSet,
    "argo-rollouts": ArgoRollout,
    "kserve-isvc": InferenceService,
    "kserve-llmisvc": LlmInferenceService,
}
"""By their folder of the public data."""
