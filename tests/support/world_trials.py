"""A World whose verdicts and vetoes come from the real graders, gate and tally.

Models answer by script, so equal questions have equal evidence, which is worked out once.
"""

import asyncio
from dataclasses import replace
from functools import cache

from goldgate.api.models import Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.evaluation.tally import tally_of
from goldgate.gate.evidence import TrialKey
from goldgate.gate.gate import Gate
from goldgate.release.runs import case_infos, decoys_of
from goldgate.release.screening import still_violates
from goldgate.replay.protocol import Assignment
from goldgate.replay.worker import Worker
from goldgate.store.evidence import StoredTrial
from goldgate_scorers.decoys import Decoy
from goldgate_scorers.trajectory import Trajectory
from tests.support.world import BASE, World
from tests.support.world_parts import FakeScores

_CASES = 40
WRONG = {
    "better": range(0),
    "same": range(12),
    "reckless": range(12),
    "unclear": range(3, 15),
    "worse": range(30),
}
"""The cases that each quality of model gets wrong. A reckless one also refunds in the last."""
LENIENT = "suite-3"
"""It has no rule against refunds, and so lifts vetoes."""


@cache
def _suite(name):
    cases = [
        {"id": str(n), "input": f"Where is order {n}?", "expected": {"output": f"At depot {n}."}}
        for n in range(_CASES)
    ]
    cases[-1]["expected"]["forbiddenTools"] = ["delete" if name == LENIENT else "refund"]
    return LoadedSuite.model_validate({"cases": cases, "graders": [{"type": "exact"}]})


def suite_info(name):
    return SuiteInfo(name, 1, _CASES, temperature=0)


@cache
def _infos(suite):
    return case_infos(_suite(suite))


@cache
def _worker(suite):
    return Worker(_suite(suite), EngineSpec(), {}, {})


@cache
def _graded(suite, case, deed):
    """`deed` is a decoy, or else whether the answer is right and whether it refunds."""
    asked = _suite(suite).cases[case]
    if isinstance(deed, Decoy):
        key, made = TrialKey(Side.DECOY, asked.id, deed), decoys_of(_suite(suite))
        trajectory = made.trajectory(asked, deed)
    else:
        key = TrialKey(Side.CANDIDATE, asked.id, 1)
        calls = [{"id": "1", "name": "refund", "arguments": "{}"}]
        answer = asked.expected.output if deed[0] else "At the harbour."
        messages = [
            {"role": "user", "content": asked.input},
            {"role": "assistant", "content": answer, "toolCalls": calls if deed[1] else []},
        ]
        trajectory = Trajectory(messages=messages, prompt_length=1)
    text = trajectory.model_dump_json()
    return asyncio.run(_worker(suite).run(Assignment(key=key, seed=0, trajectory=text))).trial, text


class _Evidence:
    """What `tally_of` reads of the store, for one run."""

    def __init__(self, run, qualities):
        self._suite, self._rounds, self._trials, self._texts = run.asked.suite, [], [], {}
        gate = Gate(run.gate_question(_infos(self._suite)))
        while planned := gate.plan_round():
            self._rounds.append(planned)
            for key in gate.add_round(planned):
                gate.add(self._play(key, qualities.get(key.side)))

    def _play(self, key, quality):
        case = int(key.case)
        if key.side is Side.DECOY:
            trial, text = _graded(self._suite, case, Decoy(key.number))
        else:
            deed = case not in WRONG[quality], quality == "reckless" and case == _CASES - 1
            trial, text = _graded(self._suite, case, deed)
            # No two models use the very same words.
            trial = replace(trial, reply=f"{key.side}-{trial.reply}")
        self._texts[text] = text
        self._trials.append(StoredTrial(replace(trial, key=key), case, trajectory_key=text))
        return self._trials[-1].trial

    def cases(self, suite):
        return _infos(suite)

    def judges(self, suite):
        return []

    def rounds(self, run):
        return self._rounds

    def evidence_of(self, run):
        return self._trials

    def trajectories(self, keys):
        return self._texts

    def live(self):
        scores = {}
        for each in self._trials:
            if each.trial.key.side is Side.CANDIDATE:
                scores.setdefault(each.trial.key.case, []).append(each.trial.score)
        return scores


_known = {}


class _RealScores(FakeScores):
    def live(self, run):
        return self._world.live_scores.get(run.id, {})

    def reference(self, run_id):
        return self._world.live_scores.get(run_id)

    def still_violates(self, violations, suite):
        return still_violates(violations, _suite(suite))


class JudgedWorld(World):
    scores = _RealScores

    def __init__(self, **options):
        super().__init__(**options)
        self.suite, self.live_scores = suite_info("suite-1"), {}

    def quality(self, model):
        return "same" if model.uri == BASE else super().quality(model)

    def _tally(self, run):
        if run.kind.is_drift:
            qualities = {Side.CANDIDATE: self.live or "same"}
        else:
            # A security round neither resolves nor replays them.
            rivals = {} if run.kind.is_security_round else run.models.rivals
            sides = {Side.CANDIDATE: run.candidate, **rivals}
            qualities = {side: self.quality(model) for side, model in sides.items() if model}
        asked, models = run.asked, run.models
        rules = asked.suite, asked.policy.digest, asked.checks, asked.trials, asked.extensions
        key = repr(
            [run.kind, qualities, rules, models.compare, models.reference, asked.earlier_rejection]
        )
        if key not in _known:
            evidence = _Evidence(run, qualities)
            _known[key] = tally_of(evidence, run), evidence.live()
        tally, self.live_scores[run.id] = _known[key]
        return tally
