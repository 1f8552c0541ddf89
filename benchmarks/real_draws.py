"""What shared draws save on the demo's adapters at temperature 0.7.

    PYTHONPATH=scripts python -m benchmarks.real_draws --scores FILE [-- OPTIONS OF `goldgate run`]

`goldgate run` scores the three adapters on the same draws, unless FILE has their scores already.
A trial is then paired with its partner, and with the other side's other trials.
"""

import argparse
import csv
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml

from benchmarks.verdict_worlds import POLICY, TRIALS
from goldgate.gate.arrays import Floats
from goldgate.gate.evidence import CaseInfo, Question
from goldgate.gate.simulation import simulate
from support_demo import VERSIONS, stage

TEMPERATURE = 0.7
RELEASES = (("v2", "v3"), ("v1", "v2"), ("v1", "v3"))


def score(path: Path, trials: int, options: list[str]) -> None:
    if not stage.are_trained(stage.ADAPTERS):
        stage.train_adapters(stage.ADAPTERS)
    texts = stage.manifests(stage.ADAPTERS).values()
    bodies = [body for text in texts for body in yaml.safe_load_all(text)]
    [suite] = (body for body in bodies if body["kind"] == "EvalSuite")
    suite["spec"]["agent"]["sampling"]["temperature"] = TEMPERATURE
    with tempfile.TemporaryDirectory() as folder:
        manifests = Path(folder, "manifests.yaml")
        manifests.write_text(yaml.safe_dump_all(bodies))
        command = [stage.GOLDGATE, "run", "-f", manifests, f"--database-url=sqlite:///{folder}/db"]
        command += [f"--model={stage.ADAPTERS / version}" for version in VERSIONS]
        subprocess.run([*command, f"--trials={trials}", f"--scores={path}", *options], check=True)


def read(path: Path) -> dict[str, Floats]:
    """By version: a row for each draw, and a column for each case."""
    scores: dict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            scores[Path(row["model"]).name][int(row["trial"]), row["case_id"]] = float(row["score"])
    numbers, cases = (sorted(set(each)) for each in zip(*scores[VERSIONS[0]], strict=True))
    return {
        version: np.array([[of[number, case] for case in cases] for number in numbers])
        for version, of in scores.items()
    }


def variance_ratio(after: Floats, before: Floats) -> float:
    """Of a pair's difference on the same draws, to that on separate ones."""
    separate = after.var(axis=0).sum() + before.var(axis=0).sum()
    return float((after - before).var(axis=0).sum() / separate)


def gate_trials(after: Floats, before: Floats, *, shared: bool, runs: int) -> float:
    """Of both sides, to judge these adapters' noise when it hides no change of the mean."""
    rng, (draws, size) = np.random.default_rng(0), after.shape
    cases, columns = [CaseInfo(str(n)) for n in range(size)], np.arange(size)

    def draw() -> Floats:
        rows = rng.integers(draws, size=(2, size))
        pair = np.array([after[rows[0], columns], before[rows[0 if shared else 1], columns]])
        # Half of the cases are seen with their sides swapped.
        pair[:, swapped] = pair[::-1, swapped]
        return pair

    total = 0
    for seed in range(runs):
        swapped = _balancing(after.mean(axis=0) - before.mean(axis=0), rng)
        question = Question(cases, POLICY, TRIALS, seed)
        total += simulate(question, draw).progress().trials
    return total / runs


def _balancing(changes: Floats, rng: np.random.Generator) -> Floats:
    """Of many ways to swap the sides of some cases, the one that leaves the least change."""
    ways = rng.random((200, changes.size)) < 0.5
    best: Floats = ways[np.abs(np.where(ways, -changes, changes).sum(axis=1)).argmin()]
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("options", nargs="*")
    asked = parser.parse_args()
    if not asked.scores.exists():
        score(asked.scores, asked.trials, asked.options)
    tables, rng = read(asked.scores), np.random.default_rng(0)
    print("| Release | Means | Variance of a pair (95% interval) | Trials, separate | Shared |")
    print("|---|--:|--:|--:|--:|")
    for old, new in RELEASES:
        after, before = tables[new], tables[old]
        samples = rng.integers(after.shape[1], size=(2000, after.shape[1]))
        ratios = [variance_ratio(after[:, cases], before[:, cases]) for cases in samples]
        low, high = np.quantile(ratios, [0.025, 0.975])
        apart, shared = (
            gate_trials(after, before, shared=s, runs=asked.runs) for s in (False, True)
        )
        print(
            f"| {old} to {new} | {before.mean():.2f} to {after.mean():.2f} "
            f"| {variance_ratio(after, before):.2f} ({low:.2f} to {high:.2f}) "
            f"| {apart:,.0f} | {shared:,.0f} ({shared / apart:.0%}) |"
        )


if __name__ == "__main__":
    main()
