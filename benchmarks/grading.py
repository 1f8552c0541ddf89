"""How the CPU time of `goldgate grade` grows with ten times the input.

python -m benchmarks.grading
"""

import gc
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.support.in_process import goldgate

Records = list[dict[str, Any]]


def case(id: str, calls: int) -> dict[str, Any]:
    wanted = [{"name": "get", "arguments": {"id": n}} for n in range(calls)]
    expected = {"output": "done", "toolCalls": wanted, "forbiddenTools": ["refund"]}
    return {"id": id, "input": "?", "expected": expected}


def chat(id: str, calls: int) -> dict[str, Any]:
    messages: Records = [{"role": "user", "content": "?"}]
    for n in range(calls):
        call = {"id": str(n), "function": {"name": "get", "arguments": {"id": n}}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    return {"case": id, "messages": [*messages, {"role": "assistant", "content": "done"}]}


def spans(calls: int) -> Records:
    attributes: Records = []
    for n in range(calls):
        call = {"type": "tool_call", "id": f"k{n}", "name": "get", "arguments": {"id": n}}
        asked = {"gen_ai.input.messages": [{"role": "user", "content": "?"}]}
        attributes.append(asked | {"gen_ai.output.messages": [{"parts": [call]}]})
        attributes.append({"gen_ai.tool.name": "get", "gen_ai.tool.call.result": "ok"})
    return [
        {"trace_id": "t", "span_id": n, "start_time": 2 * n, "end_time": 2 * n + 1, "attributes": a}
        for n, a in enumerate(attributes)
    ]


def many_runs(size: int) -> tuple[Records, Records]:
    ids = list(map(str, range(size)))
    return [chat(id, 1) for id in ids], [case(id, 1) for id in ids]


SHAPES: dict[str, tuple[int, Callable[[int], tuple[Records, Records]]]] = {
    "runs of one call": (1000, many_runs),
    "calls in one conversation": (1000, lambda size: ([chat("a", size)], [case("a", 1)])),
    "calls in one trace of spans": (100, lambda size: (spans(size), [case("a", 1)])),
    "calls of one tool, all expected": (100, lambda size: ([chat("a", size)], [case("a", size)])),
    "the same, with half missed": (100, lambda size: ([chat("a", size // 2)], [case("a", size)])),
}


def seconds(folder: Path, runs: Records, cases: Records) -> float:
    graders = [{"type": "exact"}, {"type": "toolCalls"}]
    kind = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite", "metadata": {"name": "a"}}
    suite = kind | {"spec": {"cases": [{"uri": "cases.jsonl"}], "graders": graders}}
    for name, records in {"runs.jsonl": runs, "cases.jsonl": cases, "suite.json": [suite]}.items():
        (folder / name).write_text("\n".join(map(json.dumps, records)))
    start = time.process_time()
    result = goldgate("grade", "--suite", "suite.json", "--trajectories", "runs.jsonl", cwd=folder)
    assert result.returncode == 0, result.stderr
    return time.process_time() - start


def main() -> None:
    # As the program sets it.
    gc.set_threshold(50_000, 10, 10)
    with tempfile.TemporaryDirectory() as folder:
        seconds(Path(folder), *many_runs(1))
        for title, (size, make) in SHAPES.items():
            small, large = (seconds(Path(folder), *make(n)) for n in (size, 10 * size))
            print(f"{size:6,} {title:32}{small:6.2f} s {large:6.2f} s {large / small:5.1f} times")


if __name__ == "__main__":
    main()
