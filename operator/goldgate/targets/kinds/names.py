"""Objects with no pods, from which clients learn a model's name."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldgate.api.meta import CONFIG_MAP, MODEL_REWRITE, Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry
from goldgate.targets.slots import Slot, Substring
from goldgate.targets.workload import Neighbours, RolloutProgress, Workload, at, unsupported


@dataclass
class _Key:
    """A key of a ConfigMap, which may be absent."""

    body: Json
    name: str

    def read(self) -> str | None:
        value: str | None = self.body.get("data", {}).get(self.name)
        return value

    def write(self, value: str | None) -> None:
        if value is None:
            self.body.get("data", {}).pop(self.name, None)
        else:
            self.body.setdefault("data", {})[self.name] = value


class NamesConfigMap(Workload):
    kind = CONFIG_MAP
    pod_paths = ()
    is_built_in = True

    def check(self) -> None:
        if self.body.get("immutable"):
            raise unsupported("is immutable: make it anew without that")

    def slots(self, entry: TargetEntry) -> list[Slot]:
        return [_Key(self.body, entry.key or "")]

    async def headway(self, around: Neighbours) -> RolloutProgress:
        return RolloutProgress()


class ModelRewrite(Workload):
    """llm-d's InferenceModelRewrite. Its router writes no status, so there is none to wait for."""

    kind = MODEL_REWRITE
    pod_paths = ()

    def slots(self, entry: TargetEntry) -> list[Slot]:
        rule = next((r for r in self._rules if entry.rewrite in _matches(r)), None)
        if rule is None:
            raise Problem(
                Reason.TARGET_NOT_FOUND,
                f"has no rule that matches the model {entry.rewrite}: add one, or name the model"
                " that clients ask for in target.set[].rewrite",
            )
        if len(targets := rule.get("targets", [])) != 1:
            raise Problem(
                Reason.TARGET_AMBIGUOUS,
                f"sends {entry.rewrite} to {len(targets)} models: give that rule one target",
            )
        if others := [each for each in _matches(rule) if each != entry.rewrite]:
            raise Problem(
                Reason.TARGET_AMBIGUOUS,
                f"has one rule for {entry.rewrite} and {others[0]}, whose clients would get this"
                " release too: give each a rule of its own",
            )
        return [Substring(targets[0], "modelRewrite")]

    def narrowed_to(self, entries: Sequence[TargetEntry]) -> Workload:
        gated = {entry.rewrite for entry in entries}
        rules = [rule for rule in self._rules if gated.intersection(_matches(rule))]
        return ModelRewrite(self.body | {"spec": self.body["spec"] | {"rules": rules}})

    async def headway(self, around: Neighbours) -> RolloutProgress:
        for other in map(ModelRewrite, await around.list(self.kind)):
            is_older = other._age < self._age and other._pool == self._pool
            if is_older and (shared := sorted(other._models & self._models)):
                waiting = f"the older {other.title} also matches {shared[0]}, and wins: remove that"
                return RolloutProgress(waiting, is_paused=True)
        return RolloutProgress()

    @property
    def _rules(self) -> list[Json]:
        return at(self.body, "spec.rules") or []

    @property
    def _models(self) -> set[str]:
        return {model for rule in self._rules for model in _matches(rule)}

    @property
    def _pool(self) -> object:
        return at(self.body, "spec.poolRef.name")

    @property
    def _age(self) -> tuple[str, str]:
        return self.body["metadata"].get("creationTimestamp", ""), self.name


def _matches(rule: Json) -> list[str]:
    return [at(match, "model.value") for match in rule.get("matches", [])]
