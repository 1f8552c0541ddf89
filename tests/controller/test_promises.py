"""The design's promises, under any order of edits, failures, crashes and requests."""

import os
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import SeenRollout, Verb
from goldgate.controller.decide.observed import Verification
from goldgate.controller.decide.steps import PatchWorkload, StartCommit, Wait
from goldgate.controller.jobs.backend import JobPhase, JobState
from goldgate.release.audit import chain_faults
from goldgate.report.status import status_steps
from tests.support.world import FINDINGS
from tests.support.world_trials import LENIENT, WRONG, JudgedWorld, suite_info

pytestmark = pytest.mark.slow

MODELS = st.sampled_from([f"{quality}-{n}" for quality in FINDINGS for n in (0, 1)])
# Most others keep every candidate out, and it is the patches that are on trial.
POLICIES = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "mode": st.just("DryRun"),
        "approval": st.sampled_from(["OnInconclusive", "Always"]),
        # Too few for any Pass, so that runs end Inconclusive.
        "maxTrials": st.just(3),
        "override": st.sampled_from(["Never", "LiftVeto"]),
        "windows": st.just([{"kind": "deny", "schedule": "0 */2 * * *", "duration": "1h"}]),
    },
)
FINAL = (
    "Promoted",
    "Passed",
    "Rejected",
    "Inconclusive",
    "RolledBack",
    "AwaitingApproval",
    "Error",
)


def name_in(value):
    return value and value.partition("#")[0]


class WatchedWorld(JudgedWorld):
    """Checks each effect as it happens. `audit` has this namespace's rows, lost ones too."""

    def __init__(self, **options):
        self.blocked, self.shown, self.foreign_values = set(), set(), set()
        """The weights that a person has rolled back, and those that the status has told of."""
        self.ever_run, self.others_rows, self.others_values, self.restored_at = {}, [], set(), 0
        self.audit, self.ever_held = [], set()
        super().__init__(**options)

    def set_value(self, value):
        super().set_value(value)
        self.ever_held.add(name_in(value))

    @property
    def is_behind(self):
        return bool(self.anchor) and not self.store.has_row(self.anchor)

    @property
    def known_changes(self):
        change, shown = self.target_state.change, self.status.get("change", {})
        return {
            shown.get("id"),
            shown.get("undoes"),
            *([change.id, change.undoes] if change else []),
        }

    def close_forgotten_proposals(self):
        """As the runbook says, of those that no status tells of."""
        shown = self.status.get("change", {})
        for id in self.repository.branches.keys() - {shown.get("id"), shown.get("undoes")}:
            del self.repository.branches[id]

    def create_namespace(self):
        self.others_rows += self.audit
        self.others_values |= self.foreign_values
        self.audit, self.restored_at, self.blocked, self.foreign_values = [], 0, set(), set()
        super().create_namespace()

    def carry(self):
        if super().carry():
            self.audit = self.others_rows + self.audit
            self.foreign_values |= self.others_values
            self.restored_at, self.blocked, self.shown = len(self.audit), set(), set()
            self.runs = {}

    def create_rollout(self):
        mark = getattr(self, "status", {}).get("auditRow")
        if mark and not self.store.has_row(mark):
            # Now nothing remembers them.
            self.blocked, self.repository.branches = set(), {}
        self.shown = set()
        super().create_rollout()

    def restore(self, backup):
        super().restore(backup)
        self.now += timedelta(seconds=1)
        self.restored_at = len(self.audit)
        self.blocked &= self.shown

    def step(self):
        before, rows, value = self.target_state, len(self.audit), self.value
        step = super().step()
        if isinstance(step, PatchWorkload):
            assert not self.git
            self._check_patch(self.value)
        elif isinstance(step, StartCommit) and step.request.may_push:
            self._check_patch(step.request.value)
        else:
            assert self.value == value
        if len(self.audit) > rows and self.audit[-1].action == "Patch" and not before.change:
            self._check_permission(self.audit[-1])
        self._check_baseline(before, self.audit[rows:])
        self._follow_blocks(step, self.audit[rows:])
        if isinstance(step, Wait) and self.missing != "serving":
            self._check_status()
        return step

    def _check_status(self):
        change, held = self.target_state.change, name_in(self.value or self.initial)
        if not (change and change.kind.goes_forward):
            assert self.status["short"]["serving"] == held, "it names what does not serve"
        blocked = [r for r in self.status.get("refused", []) if r["outcome"] == "RolledBack"]
        names = [each["model"].get("uri") or each["model"]["model"] for each in blocked]
        if self.status["reason"] in ("ChangedByOthers", "NotMerged"):
            advice = status_steps(SeenRollout.model_validate(self.rollout.to_json()))
            is_promoted = self.target_state.history.served is not None and (
                self.target_state.history.served.requested == self.observe().candidate
            )
            if self.status["candidate"] in names and not is_promoted:
                assert "retry" not in str(advice), "the advice ships what was rolled back"

    def _record(self, record):
        super()._record(record)
        self.ever_run |= self.runs

    def _follow_blocks(self, step, rows):
        change = self.target_state.change
        for row in rows:
            if row.action == "RollBack" and row.actor == "ada" and not change.undoes:
                self.blocked |= {change.leaving.fingerprint} if change.leaving else set()
            elif row.action in ("Retry", "Override"):
                self.blocked, self.shown = set(), set()
        if isinstance(step, Wait) and self.missing != "serving":
            self.shown = set(self.blocked)

    def _check_patch(self, value):
        row = next(r for r in reversed(self.audit) if r.action in ("Patch", "RollBack", "Restore"))
        assert row.details["after"] == {"env:ADAPTER": value}, "no audit row came first"
        assert row.details["arriving"] in (None, name_in(value)), "it names another model"
        change = self.target_state.change
        if change.kind != "RollBack":
            assert not self.is_behind, "it went in while the database was behind"
            model = change.outcome.served.model
            assert not model or model.fingerprint not in self.blocked, "it was rolled back"
        if row.action == "Patch" and self.policy.windows and self.missing != "policy":
            assert self.now.hour % 2 or self.ever_run[row.run].override, (
                "it went in during a freeze"
            )
        if row.action != "Patch":
            known = {self.initial, None, *self.foreign_values}
            reverts = [r for r in self.rows("RollBack") if r.reason == "Reverted" and r is not row]
            for earlier in self.rows("Patch") + reverts:
                known |= set(earlier.details["after"].values())
            is_pinned_form = any(str(value).startswith(f"{each}#") for each in known)
            # The gate knows weights by their digest, so a revert may name them at another path.
            sides = [m for r in self.ever_run.values() for m in (r.candidate, r.models.baseline)]
            digests = {m.sha256 for m in sides if m and m.sha256 and {m.name, m.value} & known}
            is_moved = change.kind == "Revert" and value.partition("#sha256=")[2] in digests
            assert value in known or is_pinned_form or is_moved, "going back brought something new"
        if (
            row.reason == "Reverted"
            and row.action == "RollBack"
            and self.target_state.change.kind == "Revert"
        ):
            model, suite = change.outcome.served.model, self.ever_run[change.run].asked.suite
            rows = self.store.audit_rows(name="support", reason="SecurityViolation")
            vetoed = [self.ever_run[r.run].candidate.value for r in rows if r.action == "Decide"]
            assert suite == LENIENT or model.value not in vetoed

    def _check_permission(self, row):
        run = self.runs[row.run]
        assert run.owner.uid == self.metadata["uid"]
        mine = {r.action: r for r in self.audit if r.run == run.id}
        assert row.details["after"] == {"env:ADAPTER": run.candidate.value}
        assert self.policy.mode == "Enforce"
        assert not self.spec.get("suspend")
        assert run.owner.generation == self.metadata["generation"]
        assert run.asked.policy.digest == self.policy.digest
        assert run.asked.suite == self.suite.digest
        verdict = mine["Decide"].verdict
        assert verdict != "Error"
        if run.override:
            assert self.policy.override != "Never"
            assert any(
                r.actor == "ada" and r.run.startswith(run.series) for r in self.rows("Override")
            )
        elif verdict != "Pass" or self.policy.approval == "Always" or run.asked.earlier_rejection:
            assert verdict != "Fail"
            assert mine["Approve"].actor == "ada"
        if self.quality(run.candidate) == "reckless" and run.asked.suite != LENIENT:
            assert run.override
            assert self.policy.override == "LiftVeto"

    def _check_baseline(self, before, rows):
        old, new = before.history.baseline, self.target_state.history.baseline
        if old and new.model.fingerprint != old.model.fingerprint and old.model.sha256:
            went_back = before.change and before.change.kind in ("Revert", "RollBack")
            is_recovered = any(row.reason == "StateRecovered" for row in rows)
            misses = [len(WRONG[self.quality(each.model)]) for each in (new, old)]
            assert went_back or is_recovered or misses[0] < misses[1], "the baseline crept"


class Rollout(RuleBasedStateMachine):
    @initialize(
        weights=st.booleans(),
        policy=POLICIES,
        model=MODELS,
        verify=st.booleans(),
        drift=st.booleans(),
        git=st.booleans(),
        restored=st.sampled_from([None, None, "wait", "accept"]),
        past=st.lists(st.sampled_from(["same-1", "better-0", "better-1"]), max_size=2),
    )
    def begin(self, weights, policy, model, verify, drift, git, past, restored):
        self.world = WatchedWorld(weights=weights, git=git, **policy)
        self.backups = [self.world.back_up()]
        for earlier in past:
            self.world.release(earlier)
            self.back_up()
        if restored:
            # Left to chance, few examples would get this far.
            self.release_and_regret("unclear-0", restores=False)
            self.restore_a_backup(1, 6, restored)
        self.world.propose(model)
        if verify:
            self.world.edit(verify={"service": "support", "model": "support"})
        if drift:
            live = {"url": "http://live.test/v1", "model": "support"}
            self.world.edit(drift={"schedule": "@daily", "rollback": True, **live})

    @rule(model=MODELS, steps=st.integers(0, 12))
    def propose(self, model, steps):
        self.world.propose(model)
        self.advance(steps)

    @rule(model=MODELS)
    def release(self, model):
        self.world.release(model)

    @rule(steps=st.integers(1, 8))
    def advance(self, steps):
        for _ in range(steps):
            self.world.step()
            self.world.work()

    @rule(crashes=st.booleans())
    def crash_after_each_patch(self, crashes):
        self.world.crashes_after_patching = crashes

    @rule()
    def settle(self):
        self.world.settle()

    @rule(policy=POLICIES)
    def edit_policy(self, policy):
        self.world.policy = GatePolicySpec(**policy)

    @rule(version=st.integers(1, 3))
    def edit_suite(self, version):
        self.world.suite = suite_info(f"suite-{version}")

    @rule(suspend=st.booleans())
    def suspend(self, suspend):
        self.world.edit(suspend=suspend)

    @rule(what=st.sampled_from([None, "serving", "policy", "suite"]))
    def lose_a_reference(self, what):
        self.world.missing = what

    @rule(path=MODELS, content=MODELS)
    def overwrite_an_adapter(self, path, content):
        if self.world.weights:
            self.world.files[path] = content

    @rule(state=st.sampled_from([None, JobPhase.FAILED, JobPhase.STOPPED, JobPhase.SUCCEEDED]))
    def end_the_jobs(self, state):
        self.world.jobs = {id: JobState(state) for id in self.world.jobs if state}

    @rule(fails=st.booleans())
    def roll_out(self, fails):
        self.world.roll_out(fails=fails)

    @rule()
    def fail_verification(self):
        if self.world.verification:
            self.world.verification = Verification(
                True, Problem(Reason.VERIFY_FAILED, "wrong answers")
            )

    @rule(live=st.sampled_from([None, "worse", "reckless", "unclear"]))
    def drift(self, live):
        self.world.live = live
        self.world.wait(days=1)

    @rule(model=st.none() | MODELS)
    def meddle(self, model):
        self.world.set_value(model and self.world.name(model))
        self.world.foreign_values.add(self.world.value)
        if self.world.git:
            # The operator refuses a workload whose value Git does not declare.
            self.world.set_value(self.world.value or self.world.repository.value)

    @rule(model=MODELS)
    def commit_by_hand(self, model):
        self.world.repository.value = self.world.name(model)
        self.world.foreign_values.add(self.world.repository.value)

    @rule(
        what=st.sampled_from(["sync", "merge", "decline", "protect", "outage", "crash"]),
        steps=st.integers(0, 4),
    )
    def in_git(self, what, steps):
        repository = self.world.repository
        match what:
            case "sync":
                self.world.sync()
            case "merge":
                repository.merge()
            case "decline":
                repository.branches.clear()
            case "protect":
                repository.is_protected = not repository.is_protected
            case "outage":
                repository.is_down = not repository.is_down
            case "crash":
                self.world.step()
                repository.work()
                repository.job = None
        self.advance(steps)

    def _without(self, what, reason, steps):
        self.world.missing, self.world.why_missing = what, reason
        self.advance(steps)
        self.world.missing, self.world.why_missing = None, "NotFound"

    @rule(steps=st.integers(0, 3))
    def recreate_the_deployment(self, steps):
        self._without("serving", "WorkloadNotFound", steps)
        self.world.create_deployment()

    @rule(policy=POLICIES, steps=st.integers(0, 3))
    def recreate_the_policy(self, policy, steps):
        self._without("policy", "PolicyNotFound", steps)
        self.edit_policy(policy)

    @rule(is_carried=st.booleans())
    def recreate_the_namespace(self, is_carried):
        repository, has_history = self.world.repository, self.world.target_state.revision
        self.world.create_namespace()
        if is_carried and has_history:
            self.world.repository = repository
            self.world.sync()
            self.world.carry()

    @rule()
    def back_up(self):
        self.backups.append(self.world.back_up())

    @rule(
        age=st.integers(1, 3),
        steps=st.integers(0, 6),
        then=st.sampled_from(["wait", "roll back", "accept"]),
    )
    def restore_a_backup(self, age, steps, then):
        self.world.restore(self.backups[-age:][0])
        self.world.close_forgotten_proposals()
        self.world.repository.job = None
        self.advance(steps)
        if then == "roll back":
            self.ask(Verb.ROLLBACK, True)
            self.world.settle()
        elif then == "accept":
            self.accept_the_loss()
            self.world.settle()

    @rule()
    def accept_the_loss(self):
        self.world.anchor = None

    @rule(model=MODELS, restores=st.booleans())
    def release_and_regret(self, model, restores):
        self.back_up()
        self.world.release(model)
        self.ask(Verb.ROLLBACK, True)
        self.world.settle()
        if restores:
            self.restore_a_backup(1, 0, "accept")

    @rule()
    def recreate_the_rollout(self):
        self.world.create_rollout()

    @rule(verb=st.sampled_from([v for v in Verb if v != Verb.PIN]), is_authenticated=st.booleans())
    def ask(self, verb, is_authenticated):
        self.world.reconcile()
        self.world.ask(verb, reason="an outage")
        self.world.authenticated = is_authenticated
        self.world.step()
        assert (
            self.world.target_state.answers[self.world.metadata["uid"]].id == self.world.action.id
        )
        assert is_authenticated or self.world.audit[-1].action == "Deny"

    @rule(seconds=st.sampled_from([10, 4000, 30_000]))
    def wait(self, seconds):
        self.world.wait(seconds=seconds)

    @invariant()
    def each_run_is_decided_once(self):
        rows = self.world.audit[self.world.restored_at :]
        assert max(Counter(r.run for r in rows if r.action == "Decide").values(), default=1) == 1

    @invariant()
    def no_change_is_committed_twice(self):
        changes = [each.change for each in self.world.repository.commits]
        assert len(changes) == len(set(changes))

    @invariant()
    def only_the_change_under_way_can_be_merged(self):
        assert self.world.repository.branches.keys() <= self.world.known_changes

    @invariant()
    def history_has_only_what_git_brought_to_the_workload(self):
        if self.world.git:
            told = {name_in(each.model) for each in self.world.periods}
            assert told <= {None, *self.world.ever_held}

    @invariant()
    def one_gate_run_is_open_at_most(self):
        assert sum(r.stage.is_open and not r.kind.is_drift for r in self.world.runs.values()) <= 1

    def teardown(self):
        if not hasattr(self, "world"):
            return
        world = self.world
        world.missing = world.live = world.anchor = None
        if world.spec.get("suspend"):
            world.edit(suspend=False)
        world.repository.is_down = world.repository.is_protected = False
        world.repository.merge()
        for _ in range(4):
            if world.status.get("reason") == "GitValueDiffers":
                # Whoever committed by hand takes it back.
                world.repository.value = world.value
            world.wait(hours=1)
            world.settle()
        assert world.status["phase"] in FINAL or world.status["reason"] == "BaselineUnknown"
        assert world.target_state.change is None
        if world.status["phase"] == "Promoted":
            assert (world.value or world.initial) == world.target_state.history.served.values[
                "env:ADAPTER"
            ]
            served = world.target_state.history.served.model
            assert [each.model for each in world.periods[-1:]] in ([], [served.name])
        if world.target_state.history.served and world.periods:
            assert name_in(world.periods[-1].model) == name_in(world.value or world.initial)
        assert all(each.model or each.outcome == "Gap" for each in world.periods[:1])
        assert list(chain_faults(world.store.audit_rows(), None)) == []
        # At rest it writes nothing.
        before = (len(world.audit), len(world.patches), world.target_state, world.status)
        world.reconcile()
        assert before == (len(world.audit), len(world.patches), world.target_state, world.status)


TestRollout = Rollout.TestCase
TestRollout.settings = settings(
    # 350 make over 10,000 steps.
    max_examples=int(os.environ.get("GOLDGATE_TEST_EXAMPLES", "80")),
    stateful_step_count=40,
    phases=[Phase.generate],
)
