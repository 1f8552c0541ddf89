"""A suite of sums, and functions that answer it."""


def sums(count=40, **more):
    cases = [
        {"id": f"sum-{n}", "input": f"{n} + 100", "expected": {"output": str(n + 100)}}
        for n in range(count)
    ]
    return {"cases": [{"inline": cases}], "graders": [{"type": "exact"}], **more}


def right(messages):
    return str(sum(map(int, messages[-1]["content"].split("+"))))


async def also_right(messages):
    return [*messages, {"role": "assistant", "content": right(messages)}]


def half_right(messages):
    return right(messages) if int(right(messages)) % 2 else "7"
