"""Simulated years of weekly drift checks, through the production gate and its drift settings.

python -m benchmarks.drift [--years N]
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.verdict_worlds import POLICY, SHAPES, TRIALS, World
from goldgate.api.rollout import Drift
from goldgate.gate.decision import Verdict
from goldgate.gate.evidence import BASELINE, CANDIDATE, GateInput
from goldgate.gate.gate import Gate, drift_policy, lone_case, reference_rounds

DRIFT = Drift(schedule="@weekly")
OUTCOMES = "20% flaky"
WEEKS = 52


class Release:
    """A pinned reference, and the checks against it."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        world = World.of(size, OUTCOMES)
        self._rng = rng
        cases = [replace(case, capability=None) for case in world.cases()]
        pinned = world.draw(rng, reference_rounds(DRIFT, size, TRIALS))[:, BASELINE]
        self._reference = {case.id: pinned[:, n].tolist() for n, case in enumerate(cases)}
        policy = drift_policy(POLICY, DRIFT, size)
        self._question = GateInput(cases, policy, TRIALS, seed=0, reference=self._reference)
        self.trials: list[int] = []

    def alarms(self, live: World) -> bool:
        gate = Gate(replace(self._question, seed=int(self._rng.integers(2**62))))
        rounds = []
        while (round_ := gate.plan_round()) is not None:
            rounds.append((round_.chosen, live.draw(self._rng)))
            gate.add_scores(round_, rounds[-1][1])
        self.trials.append(sum(len(chosen) for chosen, _ in rounds))
        if gate.verdict() is not Verdict.FAIL:
            return False
        scores: dict[str, list[float]] = {id: [] for id in self._reference}
        for chosen, drawn in rounds:
            for position in chosen:
                scores[self._question.cases[position].id].append(drawn[CANDIDATE, position])
        return lone_case(self._reference, scores, DRIFT.false_alarm_rate) is None


def share(size: int, drops: list[float], shape: str, runs: int) -> tuple[float, float]:
    """How many releases see an alarm over weeks with these drops, and the trials per check."""
    rng = np.random.default_rng([size, len(drops), SHAPES.index(shape)])
    worlds = [World.of(size, OUTCOMES, drop, shape) for drop in drops]
    releases = [Release(size, rng) for _ in range(runs)]
    alarmed = np.mean([any(map(release.alarms, worlds)) for release in releases])
    return float(alarmed), float(np.mean([n for release in releases for n in release.trials]))


UNCHANGED = [0.0] * WEEKS
# Each ends with the second check at 3 points or more.
SUDDEN = [0.03, 0.03]
GRADUAL = [0.005 * week for week in range(1, 8)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=400)
    runs = parser.parse_args().years
    print("| Cases | Years with a false alarm | Trials a check | Sudden | Gradual | One case |")
    print("|--:|--:|--:|--:|--:|--:|")
    for size in (50, 200):
        false_alarms, trials = share(size, UNCHANGED, "spread", runs)
        caught = [
            " / ".join(f"{share(size, drops, shape, runs)[0]:.1%}" for shape in SHAPES)
            for drops in (SUDDEN, GRADUAL)
        ]
        lone = share(size, [1 / size], "concentrated", runs)[0]
        cells = [size, f"{false_alarms:.1%}", f"{trials:,.0f}", *caught, f"{lone:.1%}"]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
