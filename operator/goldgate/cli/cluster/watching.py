"""Showing and following rollouts, with no right but to read them."""

import time
from collections.abc import Callable
from typing import Any

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import CANARY_VERIFIED, Phase, SeenRollout
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.output import ExitCode, Format, print_json, print_table, progress
from goldgate.kube.client import ROLLOUT
from goldgate.report.standing import status_steps, status_text
from goldgate_scorers.errors import InputError

_POLL_SECONDS = 1
_EXIT_CODES: dict[Phase | None, ExitCode] = {
    Phase.PROMOTED: ExitCode.PASS,
    Phase.PASSED: ExitCode.PASS,
    Phase.REJECTED: ExitCode.FAIL,
    Phase.ROLLED_BACK: ExitCode.FAIL,
    Phase.INCONCLUSIVE: ExitCode.INCONCLUSIVE,
    Phase.AWAITING_APPROVAL: ExitCode.INCONCLUSIVE,
    Phase.PENDING: ExitCode.INCONCLUSIVE,
}


def exit_code(settled: SeenRollout) -> ExitCode:
    return _EXIT_CODES.get(settled.status.phase, ExitCode.ERROR)


def until_settled(cluster: Cluster, name: str, timeout: float | None) -> SeenRollout:
    return _until(cluster, name, timeout, lambda rollout: rollout.is_settled)


def canary_result(cluster: Cluster, name: str, timeout: float) -> tuple[bool, str]:
    if not cluster.rollout(name).spec.get("verify", {}).get("canary"):
        raise InputError(f"{name} does not check its canary: set spec.verify.canary")

    def is_answered(rollout: SeenRollout) -> bool:
        said = rollout.status.condition(CANARY_VERIFIED)
        return said.status != "Unknown" if said else rollout.is_current

    said = _until(cluster, name, timeout, is_answered).status.condition(CANARY_VERIFIED)
    return (said.status == "True", said.message) if said else (True, "no candidate is on trial")


def _until(
    cluster: Cluster, name: str, timeout: float | None, is_done: Callable[[SeenRollout], bool]
) -> SeenRollout:
    began, rollout, said = time.monotonic(), cluster.rollout(name), ""
    line = _line(rollout)
    while not is_done(rollout):
        if line != said:
            progress(said := line)
        if timeout is not None and time.monotonic() - began > timeout:
            raise Problem(Reason.TIMED_OUT, f"{name} has not settled in {timeout:g} s ({line})")
        time.sleep(_POLL_SECONDS)
        try:
            rollout = cluster.rollout(name)
            line = _line(rollout)
        except Problem as problem:
            # An evaluation can outlast a restart of the API server.
            if problem.reason is Reason.FORBIDDEN:
                raise
            line = str(problem)
    return rollout


def _line(rollout: SeenRollout) -> str:
    if not rollout.is_current:
        return "waiting for the operator to see the latest change"
    return f"{rollout.status.phase}: {rollout.status.message}"


def print_one(rollout: SeenRollout, output: Format) -> None:
    output.show(_summary(rollout), status_text(rollout))


def print_all(cluster: Cluster, namespace: str | None, output: Format) -> None:
    found = cluster.call(cluster.kube.list(ROLLOUT, namespace))
    rollouts = [SeenRollout.model_validate(each) for each in found]
    if output is Format.JSON:
        print_json([_summary(each) for each in rollouts])
    elif not rollouts:
        progress(
            f"There are no rollouts in {f'namespace {namespace}' if namespace else 'the cluster'}."
        )
    else:
        header = ["NAME", "PHASE", "REASON", "SERVING", "CANDIDATE", "VERDICT", "SCORE", "BASELINE"]
        print_table(header, (_row(each, qualified=namespace is None) for each in rollouts))


def _row(rollout: SeenRollout, *, qualified: bool) -> list[object]:
    meta, status = rollout.metadata, rollout.status
    name = f"{meta.namespace}/{meta.name}" if qualified else meta.name
    serving = status.short and status.short.serving
    if not rollout.is_current:
        return [name, Phase.PENDING, Reason.NOT_YET_SEEN, serving, None, None, None, None]
    scores = (None if s is None else f"{s:.3f}" for s in (status.score, status.baseline_score))
    candidate = status.short.candidate if status.short else status.candidate
    return [name, status.phase, status.reason, serving, candidate, status.verdict, *scores]


def _summary(rollout: SeenRollout) -> dict[str, Any]:
    return {
        "rollout": rollout.metadata.name,
        "namespace": rollout.metadata.namespace,
        "current": rollout.is_current,
        "settled": rollout.is_settled,
        **rollout.status.model_dump(mode="json"),
        "next": status_steps(rollout),
    }
