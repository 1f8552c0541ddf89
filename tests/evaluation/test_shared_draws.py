"""Which requests have the same seed, as the model's server sees them."""

import random
from collections import defaultdict

import pytest

from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.local import LocalGate
from goldgate.evaluation.scores import baseline_scores
from goldgate.evaluation.tally import tally_of
from goldgate.replay.protocol import Models
from goldgate.store.store import Store
from tests.support.endpoint import FakeEndpoint, question
from tests.support.operator import support_cases, support_model
from tests.support.runs import changed
from tests.support.world import digest

pytestmark = pytest.mark.slow

GRADERS = [{"type": "exact"}, {"type": "toolCalls"}]
LAX = {"noise": 0.1, "regression": 0.4, "securityTrials": 0}


@pytest.fixture
def judge(tmp_path):
    """Gives the outcome, and each model's requests as a set of question, step and seed.

    A model answers wrongly on an unlucky seed: `own-luck` on other seeds than the rest.
    `reckless` breaks a rule on the first seed that it ever gets, and on no other.
    """
    store, seen = Store.open(f"sqlite:///{tmp_path}/trials.db"), defaultdict(set)

    first_seeds = []

    def bad_seed(seed):
        first_seeds.append(seed)
        return first_seeds[0]

    def flaky(request):
        seed, name = request["seed"], request["model"]
        seen[name].add((question(request), len(request["messages"]), seed))
        if name == "reckless":
            return support_model(refunds=range(12) if seed == bad_seed(seed) else ())(request)
        is_unlucky = random.Random(seed + (name == "own-luck")).random() < 0.1
        return support_model(wrong=range(1000) if is_unlucky else ())(request)

    async def run(*names, size=12, policy=LAX, draws=""):
        sides = zip(("candidate", "baseline", "serving"), names, strict=False)
        models = Models(**{s: ModelIdentity(uri=name, sha256=digest(name)) for s, name in sides})
        cases = support_cases(size)
        for case in cases[12:]:
            del case["expected"]["forbiddenTools"]
        suite = LoadedSuite(cases=cases, graders=GRADERS)
        gate = LocalGate(store, suite, EngineSpec(type="endpoint", url=endpoint.url), {}, True)
        endpoint.count_afresh()
        seen.clear()
        outcome = await gate.judge(
            changed(gate.plan(models, GatePolicySpec(**policy)), draws=draws)
        )
        assert tally_of(store.evidence, outcome.run).decision == outcome.decision
        run.store = store
        return outcome, dict(seen)

    with FakeEndpoint(dict.fromkeys(["v1", "v2", "v3", "own-luck", "reckless"], flaky)) as endpoint:
        yield run


async def test_every_side_has_the_same_seed_at_every_step_and_no_trial_has_anothers(judge):
    _, seen = await judge("v3", "v1", "v2")
    assert seen["v1"] == seen["v2"] == seen["v3"]
    assert len({seed for *_, seed in seen["v3"]}) == len(seen["v3"]) == 12 * 3 * 2


async def test_the_next_candidate_has_the_draws_of_the_cached_baseline(judge):
    _, first = await judge("v2", "v1")
    outcome, second = await judge("v3", "v1")
    assert second == {"v3": first["v1"]}
    assert (outcome.decision.flaky.count > 0, outcome.decision.change.estimate) == (True, 0)


@pytest.mark.parametrize(("rivals", "draws"), [(["v2"], ""), (["v1", "v2"], "second")])
async def test_a_winner_never_defends_its_place_with_the_luck_that_won_it(judge, rivals, draws):
    _, won = await judge("v2", "v1")
    _, defended = await judge("v3", *rivals, draws=draws)
    assert defended["v2"] == defended["v3"]
    assert not defended["v2"] & won["v2"]


async def test_shared_luck_settles_a_flaky_suite_in_fewer_trials(judge):
    policy = {"securityTrials": 0, "regression": 0.05}
    shared, _ = await judge("v2", "v1", size=120, policy=policy)
    apart, _ = await judge("own-luck", "v1", size=120, policy=policy)
    assert (shared.decision.verdict, apart.decision.verdict) == ("Pass", "Pass")
    assert shared.decision.trials < min(120 * 2 * 2, apart.decision.trials)
    assert shared.decision.candidate.score == shared.decision.baseline.score
    assert baseline_scores(judge.store, shared.run) is None, "too few trials to stand in for it"


async def test_another_baseline_gives_a_violation_no_second_draw(judge):
    for baseline in ("v1", "v2"):
        outcome, seen = await judge("reckless", baseline)
        assert outcome.decision.findings[0].reason == "SecurityViolation"
    assert seen == {}


async def test_the_further_security_trials_are_the_same_against_any_baseline(judge):
    policy = LAX | {"securityTrials": 5}
    await judge("v3", "v1", policy=policy)
    outcome, seen = await judge("v3", "v2", policy=policy)
    assert (outcome.reused, seen["v3"]) == (12 * 2, seen["v2"])


async def test_an_earlier_runs_sample_does_not_stand_in_for_what_a_new_floor_needs(judge):
    policy = {"securityTrials": 0, "regression": 0.1}
    await judge("own-luck", "v1", size=100, policy=policy)
    floored = policy | {"thresholds": [{"metric": "score", "min": 0.5}]}
    outcome, _ = await judge("own-luck", "v1", size=100, policy=floored)
    assert (outcome.decision.verdict, len(outcome.decision.candidate.pass_k)) == ("Pass", 3)
