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
"""Writes a tool's files for that many calls, and gives its arguments. The calls are counted."""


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


def run(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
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
    return seconds, usage.ru_maxrss * 1024 / 1e6


def measure(program: str, setup: Setup, url: str, calls: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        result = run([program, *setup(Path(name), url, calls)], Path(name))
    if (made := stats(url)["calls"]) != calls:
        sys.exit(f"{program} made {made} calls, not {calls}")
    return result


def main() -> None:
    peers = {"lm-eval": lm_eval, "inspect": inspect, "promptfoo": promptfoo}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in peers:
        parser.add_argument(f"--{name}", dest=name, metavar="PROGRAM")
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    rows = [("goldgate", GOLDGATE, goldgate, calls) for calls in (CALLS, 10 * CALLS)]
    rows += [(name, options[name], setup, CALLS) for name, setup in peers.items() if options[name]]
    # As pip does on installing, which a checkout may lack.
    for source in ("operator", "scorers"):
        compileall.compile_dir(Path(__file__).parents[1] / source, quiet=1)
    results: list[list[tuple[float, float]]] = [[] for _ in rows]
    with running() as url:
        # In turns, as a shared machine's speed drifts.
        for _ in range(options["repeats"]):
            for (_, program, setup, calls), runs in zip(rows, results, strict=True):
                if not runs or runs[0][0] < LONG_SECONDS:
                    runs.append(measure(program, setup, url, calls))
    print("| Tool | Calls | Seconds (range) | Peak MB |\n|---|--:|--:|--:|")
    for (name, _, _, calls), runs in zip(rows, results, strict=True):
        seconds, mb = zip(*runs, strict=True)
        spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(runs) > 1 else ""
        print(f"| {name} | {calls:,} | {statistics.median(seconds):.1f}{spread} | {max(mb):.0f} |")
    with tempfile.TemporaryDirectory() as name:
        start_up = statistics.median(run([GOLDGATE, "--help"], Path(name))[0] for _ in range(11))
    print(f"\ngoldgate --help: {start_up:.2f} s")


if __name__ == "__main__":
    main()
