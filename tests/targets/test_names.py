"""Targets from which clients learn a name: their schema, their fields and their patches."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from goldgate.api.pool import Version, write_versions
from goldgate.api.reasons import Problem
from goldgate.api.rollout import AdapterRollout, AdapterRolloutSpec
from goldgate.api.target import Target
from goldgate.release.permissions import check_pool
from goldgate.release.target_state import target_key
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.kinds.names import ModelRewrite
from goldgate.targets.pool import Pool
from goldgate.targets.serving import Serving, render
from tests.support.pools import pool_deployment
from tests.support.world_parts import FakeNeighbours, without_waiting
from tests.targets.pods import ADAPTER

POOL = {"loadInto": {"deployment": "vllm", "name": "tickets"}}
TARGET = Target(inferenceModelRewrite="any", **POOL)
SPEC = {"suiteRef": {"name": "s"}, "candidate": {"uri": "/a"}}
NAME = f"tickets-{ADAPTER.sha256[:12]}"


def rule(model, *targets):
    matches = [{"model": {"value": model}}] if model else []
    return {"matches": matches, "targets": [{"modelRewrite": each} for each in targets]}


def rewrite(*rules, name="own", pool="p", made="2030"):
    metadata = {"name": name, "resourceVersion": "7", "creationTimestamp": made}
    spec = {"poolRef": {"name": pool}, "rules": list(rules)}
    return {"kind": "InferenceModelRewrite", "metadata": metadata, "spec": spec}


def test_only_the_adapters_own_rule_is_rewritten():
    others = [rule(None, "base"), rule("billing", "b1", "b2")]
    serving = Serving(ModelRewrite(rewrite(*others, rule("tickets", "old"))), TARGET.entries, {})
    patch = serving.patch(render(TARGET.entries, ADAPTER))

    assert patch.body["spec"] == {"rules": [*others, rule("tickets", NAME)]}
    assert (patch.body["metadata"]["resourceVersion"], patch.server_side) == ("7", False)


@pytest.mark.parametrize(
    ("only", "reason"),
    [
        (rule(None, "a"), "TargetNotFound"),
        (rule("tickets", "a", "b"), "TargetAmbiguous"),
        (
            rule(None, "a") | {"matches": rule("tickets")["matches"] + rule("eu")["matches"]},
            "TargetAmbiguous",
        ),
    ],
)
def test_a_catch_all_a_shared_rule_and_a_split_of_traffic_are_left_alone(only, reason):
    with pytest.raises(Problem, match=reason):
        Serving(ModelRewrite(rewrite(only)), TARGET.entries, {}).check(through_git=False)


@pytest.mark.parametrize(
    ("other", "is_masked"),
    [({"made": "2029"}, True), ({"made": "2031"}, False), ({"made": "2029", "pool": "q"}, False)],
)
def test_a_rewrite_that_an_older_one_masks_has_not_rolled_out(other, is_masked):
    own = rewrite(rule("tickets", "a"))
    around = FakeNeighbours([own, rewrite(rule("tickets", "b"), name="other", **other)])
    assert bool(without_waiting(ModelRewrite(own).headway(around)).waiting) == is_masked


def test_a_clash_over_another_model_holds_nothing_up():
    own = rewrite(rule("sql", "a"), rule("tickets", "a"))
    around = FakeNeighbours([own, rewrite(rule("sql", "b"), name="other", made="2029")])
    gated = ModelRewrite(own).narrowed_to(TARGET.entries)
    assert without_waiting(gated.headway(around)).waiting is None


def test_a_clients_workload_gets_the_name_in_its_own_words():
    entries = [{"env": "A"}, {"env": "B", "value": "{{model}}=openai/{model}"}]
    values = render(Target(deployment="app", set=entries, **POOL).entries, ADAPTER)
    assert list(values.values()) == [NAME, f"{{model}}=openai/{NAME}"]


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ({"configMap": "names"}, "add target.loadInto"),
        ({"configMap": "names", "set": [{"env": "A"}], **POOL}, "use key"),
        ({"deployment": "app", "set": [{"key": "A"}]}, "has no field key:A"),
        ({"deployment": "app", **POOL}, "set must name"),
        (
            {"deployment": "app", "set": [{"env": "A", "value": "{uri}"}], **POOL},
            "must have {model}",
        ),
        ({"deployment": "vllm", "set": [{"env": "A"}], **POOL}, "not the pool"),
    ],
)
def test_a_target_that_would_release_nothing_is_refused(target, said):
    with pytest.raises(ValidationError, match=said):
        AdapterRolloutSpec(**SPEC, target=target)


def test_a_pool_lets_in_only_who_it_names_and_one_rollout_for_each_adapter():
    first, second = (
        AdapterRollout(metadata={"name": name}, spec=SPEC | {"target": {"configMap": name, **POOL}})
        for name in "ab"
    )
    pool = Pool(Deployment(pool_deployment()), TARGET.load_into, {}, {})
    with pytest.raises(Problem, match="NotOptedIn"):
        check_pool(first, pool, [])
    pool.workload.body["metadata"]["annotations"] = {f"rollout.goldgate.dev/{n}": "*" for n in "ab"}
    check_pool(first, pool, [second])
    with pytest.raises(Problem, match="FieldTaken"):
        check_pool(second, pool, [first])

    released = Version(name=NAME, source=ADAPTER.value, role="Serving", target=target_key(second))
    pool = replace(pool, listing={"data": {"tickets": write_versions([released])}})
    check_pool(second, pool, [first])
    with pytest.raises(Problem, match="FieldTaken"):
        check_pool(first, pool, [second])
