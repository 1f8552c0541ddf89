"""The cost of the harness itself: whole processes, on an endpoint that answers at once.

python -m benchmarks.harness [--lm-eval PROGRAM] [--inspect PROGRAM] [--promptfoo PROGRAM]

The other tools report home by default, so with them run this in a network namespace:
unshare -rn sh -c 'ip link set lo up; python -m benchmarks.harness ...'
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.instant_endpoint import case, running, stats

CALLS, IN_FLIGHT = 5000, 32
LONG_SECONDS = 20
"""A run this long is not repeated."""
GOLDGATE = str(Path(sys.executable).with_name("goldgate"))
QUIET = {
    **dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), "1"),
    **dict.fromkeys(("PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE"), "1"),
    "AWS_EC2_METADATA_DISABLED": "true",
}
Setup = Callable[[Path, str, int], list[str]]
"""Writes a tool's files for that many calls, and gives its arguments."""


def write(path: Path, *documents: object) -> None:
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))


def goldgate(folder: Path, url: str, calls: int) -> list[str]:
    # With every setting at its default, a suite this large and steady passes after one round.
    write(folder / "cases.jsonl", *map(case, range(calls // 2)))
    source = {"uri": "cases.jsonl", "fields": {"expected.output": "target"}}
    spec = {"cases": [source], "graders": [{"type": "exact"}]}
    kind = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite"}
    write(folder / "suite.json", kind | {"metadata": {"name": "orders"}, "spec": spec})
    models = ["--candidate", "candidate", "--baseline", "baseline", "--endpoint", url]
    return [
        "check",
        "--suite",
        "suite.json",
        *models,
        "--concurrency",
        str(IN_FLIGHT),
        "--no-cache",
    ]


def lm_eval(folder: Path, url: str, calls: int) -> list[str]:
    write(folder / "cases.jsonl", *map(case, range(calls)))
    task = {
        "task": "orders",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "cases.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "input",
        "doc_to_target": "target",
        "metric_list": [{"metric": "exact_match"}],
    }
    write(folder / "orders.yaml", task)
    model = f"model=candidate,base_url={url}/chat/completions,num_concurrent={IN_FLIGHT}"
    return [
        *("--model", "local-chat-completions", "--model_args", f"{model},tokenized_requests=False"),
        *("--include_path", ".", "--tasks", "orders", "--apply_chat_template"),
        *("--log_samples", "--output_path", "out"),
    ]


def inspect(folder: Path, url: str, calls: int) -> list[str]:
    write(folder / "cases.jsonl", *map(case, range(calls)))
    (folder / "orders.py").write_text(
        "import inspect_ai\nfrom inspect_ai import dataset, scorer, task\n"
        "@task\ndef orders():\n"
        "    return inspect_ai.Task(dataset.json_dataset('cases.jsonl'), scorer=scorer.exact())\n"
    )
    model = ["--model", "openai-api/openai/candidate", "--model-base-url", url]
    return ["eval", "orders.py", *model, "--max-connections", str(IN_FLIGHT), "--display", "none"]


def promptfoo(folder: Path, url: str, calls: int) -> list[str]:
    tests = [
        {"vars": {"input": each["input"]}, "assert": [{"type": "equals", "value": each["target"]}]}
        for each in map(case, range(calls))
    ]
    write(folder / "tests.jsonl", *tests)
    provider = {"id": "openai:chat:candidate", "config": {"apiBaseUrl": url}}
    config = {"prompts": ["{{input}}"], "providers": [provider], "tests": "file://tests.jsonl"}
    write(folder / "config.json", config)
    quiet = ["--no-cache", "--no-table", "--no-progress-bar", "--no-share"]
    return ["eval", "-c", "config.json", "-j", str(IN_FLIGHT), *quiet]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    calls: int = 0
    """As the endpoint counted them."""


def run(command: list[str], folder: Path) -> Cost:
    private = {"HOME": str(folder), "XDG_CACHE_HOME": str(folder), "OPENAI_API_KEY": "unused"}
    with (folder / "log").open("w") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | QUIET | private, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{command[0]} failed:\n{(folder / 'log').read_text()[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure(program: str, setup: Setup, url: str, calls: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        result = run([program, *setup(Path(name), url, calls)], Path(name))
    return result._replace(calls=int(stats(url)["calls"]))


def median_seconds(runs: list[Cost]) -> float:
    return statistics.median(each.seconds for each in runs)


def row(name: str, runs: list[Cost]) -> str:
    seconds, cpu_seconds, mb, calls = zip(*runs, strict=True)
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(runs) > 1 else ""
    times = f"{median_seconds(runs):.1f}{spread} | {statistics.median(cpu_seconds):.1f}"
    return f"| {name} | {calls[0]:,} | {times} | {max(mb):.0f} |"


def main() -> None:
    peers = {"lm-eval": lm_eval, "inspect": inspect, "promptfoo": promptfoo}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in peers:
        parser.add_argument(f"--{name}", dest=name, metavar="PROGRAM")
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    # As pip does on installing, which a checkout may lack.
    for source in ("operator", "scorers"):
        compileall.compile_dir(Path(__file__).parents[1] / source, quiet=1)
    ours: list[Cost] = []
    theirs: dict[str, list[Cost]] = {name: [] for name in peers if options[name]}
    with running() as url:
        # In turns, as a shared machine's speed drifts.
        for _ in range(options["repeats"]):
            ours.append(measure(GOLDGATE, goldgate, url, CALLS))
            for name, runs in theirs.items():
                if not runs or runs[0].seconds < LONG_SECONDS:
                    # The gate decides how many calls it needs, and the others are given as many.
                    runs.append(measure(options[name], peers[name], url, ours[0].calls))
        large = measure(GOLDGATE, goldgate, url, 10 * CALLS)
    if len(counts := {each.calls for runs in (ours, *theirs.values()) for each in runs}) > 1:
        sys.exit(f"the runs made different numbers of calls: {sorted(counts)}")
    print("| Tool | Calls | Seconds (range) | CPU seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    for name, runs in (("goldgate", ours), ("goldgate", [large]), *theirs.items()):
        print(row(name, runs))
    for name, runs in theirs.items():
        print(f"\n{median_seconds(runs) / median_seconds(ours):.1f} times as fast as {name}")
    with tempfile.TemporaryDirectory() as name:
        start_up = statistics.median(run([GOLDGATE, "--help"], Path(name))[0] for _ in range(11))
    print(f"\ngoldgate --help: {start_up:.2f} s")


if __name__ == "__main__":
    main()
