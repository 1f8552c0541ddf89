"""How near the forecast of a verdict's trials comes, in runs that outlast the opening rounds."""

import numpy as np

from goldgate.api.policy import GatePolicySpec
from goldgate.gate.evidence import NO_CHECKS, CaseInfo, GateInput
from goldgate.gate.gate import Gate

RUNS, OPENING = 100, 3


def one(seed: int, cases: int, flaky: float, drop: float) -> tuple[int, int, int] | None:
    rng = np.random.default_rng(seed)
    chances = np.where(rng.random(cases) < flaky, rng.uniform(0.2, 0.9, cases), 1.0)
    sides = np.array([chances * (1 - drop / chances.mean()), chances])
    infos = [CaseInfo(str(number)) for number in range(cases)]
    gate = Gate(GateInput(infos, GatePolicySpec(), OPENING, seed, checks=NO_CHECKS))
    ahead = None
    while planned := gate.plan_round():
        gate.add_scores(planned, (rng.random(sides.shape) < sides).astype(float))
        if planned.number == OPENING and gate.verdict() is None:
            ahead = gate.trials_ahead()
    return (ahead.likely, ahead.high, gate.progress().trials) if ahead else None


if __name__ == "__main__":
    print("cases flaky drop  runs  within 2x  under the high  median forecast/actual")
    for setting in [(n, f, d) for n in (40, 200) for f in (0.1, 0.4) for d in (0, 0.02, 0.05)]:
        runs = [run for seed in range(RUNS) if (run := one(seed, *setting))]
        likely, high, took = np.array(runs).T
        near = np.mean((likely <= 2 * took) & (took <= 2 * likely))
        shares = f"{near:.0%} {np.mean(took <= high):.0%}"
        print(*setting, len(runs), shares, f"{np.median(likely / took):.2f}")
