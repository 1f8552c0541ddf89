"""A pool's promises, under any order of versions, pods, crashes, losses and requests."""

import os

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Verb
from goldgate.controller.decide.observed import Verification
from goldgate.release.following import SourceNews
from tests.support.world_pool import STATIC, Pod, PoolWorld, loaded_name

pytestmark = pytest.mark.slow

PASSING = ["same-1", "same-2", "same-3", "better-1"]
MODELS = st.sampled_from([*PASSING, *PASSING, "worse-1", "reckless-1", "unclear-1"])
STEPS = st.integers(0, 14)


class WatchedPool(PoolWorld):
    """Checks its promises after every effect."""

    def step(self):
        step = super().step()
        self.check_promises()
        return step

    def check_promises(self):
        let_in = {row.candidate.removeprefix("/adapters/") for row in self.rows("Patch")}
        assert self.roles.keys() <= let_in <= set(PASSING), "it was listed before it had passed"
        for pod in self.pods:
            is_served = self.value == STATIC or self.value in pod.loaded
            assert is_served or not pod.is_ready, f"{pod} lacks {self.value}"


class Releases(RuleBasedStateMachine):
    @initialize(verify=st.booleans(), follows=st.booleans(), past=st.integers(0, 3))
    def begin(self, verify, follows, past):
        self.world, self.follows = WatchedPool(), follows
        if verify:
            self.world.edit(verify={"service": "vllm"})
        self.backups = [self.world.back_up()]
        for model in PASSING[:past]:
            self.propose(model, 0)
            self.world.settle()
            self.back_up()
        self.propose("better-1", 0)

    @rule(model=MODELS, steps=STEPS)
    def propose(self, model, steps):
        (self.world.publish if self.follows else self.world.propose)(model)
        self.advance(steps, True)

    @rule(steps=STEPS, pods_keep_up=st.booleans())
    def advance(self, steps, pods_keep_up):
        for _ in range(steps):
            self.world.step()
            self.world.work() if pods_keep_up else super(PoolWorld, self.world).work()

    @rule()
    def settle(self):
        self.world.settle()

    @rule(which=st.integers(0, 2), what=st.sampled_from(["load", "restart", "add", "mute"]))
    def pod(self, which, what):
        pods = self.world.pods
        which %= len(pods)
        match what:
            case "load":
                self.world.load(pods[which])
            case "restart":
                pods[which] = Pod(pods[which].name)
            case "add":
                pods[2:] = [Pod("new")]
                self.world.load(pods[2])
            case "mute":
                pods[which].answers = not pods[which].answers

    @rule(models=st.sets(st.sampled_from(PASSING), max_size=1))
    def spoil_a_source(self, models):
        self.world.unloadable = set(map(loaded_name, models))

    @rule(crashes=st.booleans())
    def crash_after_each_patch(self, crashes):
        self.world.crashes_after_patching = crashes

    @rule()
    def fail_verification(self):
        if self.world.verification:
            self.world.verification = Verification(True, Problem(Reason.VERIFY_FAILED, "wrong"))

    @rule(verb=st.sampled_from([Verb.ROLLBACK, Verb.ABORT, Verb.RETRY]), steps=STEPS)
    def ask(self, verb, steps):
        self.world.reconcile()
        self.world.ask(verb)
        self.advance(steps, False)

    @rule(minutes=st.sampled_from([3, 90]))
    def wait(self, minutes):
        self.world.wait(minutes=minutes)

    @rule()
    def take_the_source_down(self):
        self.world.news = SourceNews(Problem(Reason.WEIGHTS_UNREACHABLE, "it is down"))

    @rule()
    def recreate_the_rollout(self):
        self.world.create_rollout()

    @rule()
    def back_up(self):
        self.backups.append(self.world.back_up())

    @rule(age=st.integers(1, 3), steps=STEPS)
    def restore_a_backup(self, age, steps):
        self.world.restore(self.backups[-age:][0])
        self.advance(steps, True)
        self.world.anchor = None

    @invariant()
    def ready_pods_serve_what_clients_ask_for(self):
        self.world.check_promises()

    def teardown(self):
        if not hasattr(self, "world"):
            return
        world = self.world
        world.unloadable, world.pods = set(), [Pod("a"), Pod("b")]
        for _ in range(3):
            world.settle()
            world.wait(hours=2)
        world.settle()
        assert world.target_state.change is None
        assert all(pod.is_ready for pod in world.pods)
        roles = list(world.roles.values())
        assert roles.count("Serving") == (world.value != STATIC)
        assert set(roles) <= {"Serving", "Spare"}
        assert len(roles) <= 2 + bool(world.target_state.foreign)


TestReleases = Releases.TestCase
TestReleases.settings = settings(
    max_examples=int(os.environ.get("GOLDGATE_TEST_EXAMPLES", "12")),
    stateful_step_count=25,
    phases=[Phase.generate],
)
