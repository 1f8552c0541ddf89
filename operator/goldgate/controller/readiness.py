"""The Ready condition of a suite or policy."""

from datetime import UTC, datetime

from goldgate.api.kinds import Kind
from goldgate.api.meta import Json, Status
from goldgate.api.problem import Problem
from goldgate.api.reasons import Course, Reason
from goldgate.controller.context import Context
from goldgate.controller.decide.conditions import conditions, kstatus


async def publish_readiness(
    context: Context, kind: Kind, body: Json, state: Problem | str, fields: Json | None = None
) -> None:
    """`state` is what is wrong, or else what to say of a resource that is ready."""
    old, generation = Status.model_validate(body["status"]), body["metadata"]["generation"]
    if isinstance(state, Problem):
        # Anything that may yet appear leaves the resource Reconciling.
        stalled = state.reason.course is Course.FINAL
        claims = kstatus(state.reason, state.message, ready=False, stalled=stalled)
    else:
        claims = kstatus(Reason.READY, state, ready=True)
    new = conditions(old, claims, generation, datetime.now(UTC))
    status = Status(observed_generation=generation, conditions=new).to_json() | (fields or {})
    if status == body["status"]:
        return
    before = old.condition("Ready")
    if isinstance(state, Problem) and not (before and before.reason == state.reason):
        await context.announcer.warn(body, state.reason, state.message)
    await context.kube.write_status(kind, body, status)
