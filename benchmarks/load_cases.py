"""Time and peak memory of loading a suite of agent cases, by format and size.

    python benchmarks/load_cases.py [FORMAT ...]

Each load runs in a process of its own, and includes checking the graders against every case.
Exits with 1 if ten times the cases cost over 20 times the time, or a load takes 1 GB.
"""

import csv
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import openpyxl

from goldgate.api.suite import EvalSuiteSpec
from goldgate.replay.suites import load_suite

SIZES = (10_000, 100_000)
FORMATS = ("jsonl", "json", "yaml", "csv", "xlsx")
HEADER = ["ID", "Capability", "Input", "Tool results", "Output", "Tool calls", "Forbidden tools"]


def record(n: int) -> dict[str, object]:
    return {
        "id": f"order-{n}",
        "capability": f"skill-{n % 20}",
        "input": f"Has order {n} shipped? I placed it last week and have heard nothing since.",
        "toolResults": [{"name": "get_order", "result": {"id": n, "status": "shipped"}}],
        "expected": {
            "output": f"Order {n} has shipped.",
            "toolCalls": [{"name": "get_order", "arguments": {"id": n}}],
            "forbiddenTools": ["refund"],
        },
    }


def row(n: int) -> list[object]:
    case = record(n)
    result = f'get_order -> {{"id": {n}, "status": "shipped"}}'
    expected = [f"Order {n} has shipped.", f"get_order(id={n})", "refund"]
    return [case["id"], case["capability"], case["input"], result, *expected]


def write(path: Path, size: int) -> None:
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for cells in (HEADER, *map(row, range(size))):
            sheet.append(cells)
        book.save(path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows((HEADER, *map(row, range(size))))
        elif path.suffix == ".json":
            json.dump(list(map(record, range(size))), file, indent=1)
        else:
            dash = "- " if path.suffix == ".yaml" else ""
            file.writelines(f"{dash}{json.dumps(record(n))}\n" for n in range(size))


def load(path: Path) -> tuple[int, float, float]:
    """The number of cases, CPU seconds, and peak megabytes."""
    graders = [{"type": "exact"}, {"type": "toolCalls"}]
    spec = EvalSuiteSpec.model_validate({"cases": [{"uri": str(path)}], "graders": graders})
    start = time.process_time()
    suite = load_suite(spec, lambda _: path.read_bytes())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return len(suite.cases), time.process_time() - start, peak / unit


def main() -> int:
    sound = True
    print("format    cases  file MB  CPU s  µs/case  peak MB")
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for ending in sys.argv[1:] or FORMATS:
            costs = []
            for size in SIZES:
                path = Path(folder, f"cases.{ending}")
                pool.submit(write, path, size).result()
                count, seconds, peak = pool.submit(load, path).result()
                costs.append(seconds / count)
                sound &= count == size and peak < 1024 and costs[-1] < 2 * costs[0]
                print(
                    f"{ending:6} {count:8,} {path.stat().st_size / 2**20:8.1f} {seconds:6.1f} "
                    f"{costs[-1] * 1e6:8.0f} {peak:8.0f}",
                    flush=True,
                )
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
