"""Builders for cases and trajectories."""

import json

from goldgate_scorers import Case, GraderSpec, Message, Scorer, ToolCall, Trajectory


def case(**expected):
    return full_case(expected=expected)


def full_case(**fields):
    return Case.model_validate({"id": "c1", "input": "Hello", **fields})


def call(tool, arguments=None, *, result="ok", failed=False):
    """A call and its result. Arguments given as text are kept as written."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    content = result if isinstance(result, str) else json.dumps(result)
    return [
        Message(role="assistant", tool_calls=[ToolCall(id="1", name=tool, arguments=text)]),
        Message(role="tool", tool_call_id="1", content=content, failed=failed),
    ]


def unrecorded(tool):
    return [Message(role="assistant", tool_calls=[ToolCall(id="1", name=tool, arguments=None)])]


def user(text):
    return [Message(role="user", content=text)]


def run(*steps, **fields):
    """A trajectory in which text stands for the agent's words."""
    messages = user("Hello")
    for step in steps:
        messages += [Message(role="assistant", content=step)] if isinstance(step, str) else step
    return Trajectory(messages=messages, prompt_length=1, **fields)


def scorer(*graders, tools=()):
    specs = [{"type": grader} if isinstance(grader, str) else grader for grader in graders]
    return Scorer([GraderSpec.model_validate(spec) for spec in specs], tools=tools)


def judge(kind, config, golden, trajectory, tools=()):
    """One grader's grade."""
    graded = scorer({"type": kind, "config": config}, tools=tools).grade(golden, trajectory)
    return next(grade for grade in graded.grades if grade.grader == kind)


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}
