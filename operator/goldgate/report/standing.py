"""A rollout's status and its baseline, for a terminal."""

from statistics import fmean

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity
from goldgate.api.rollout import AdapterRolloutStatus, Phase, SeenRollout
from goldgate.gate.findings import counted
from goldgate.report.advice import next_steps
from goldgate.report.terminal import facts, paragraphs, steps_block

_USUAL_CONDITIONS = ("Ready", "Reconciling", "Stalled")
_INTEGRITY = {"Digest": "served by digest", "NameOnly": "served by name only"}


def status_steps(rollout: SeenRollout, *, has_evidence: bool = False) -> list[str]:
    status, it = rollout.status, f"{rollout.metadata.name} -n {rollout.metadata.namespace}"
    if not rollout.is_current:
        return ["If this lasts, check that the operator runs and watches this namespace."]
    if status.phase is Phase.ERROR and status.condition("Reconciling"):
        return ["Mend the cause. It tries again by itself."]
    steps = next_steps(status.phase, status.reason, it, status.run)
    is_doubted = status.verdict in ("Fail", "Inconclusive")
    if not has_evidence and (is_doubted or status.phase is Phase.AWAITING_APPROVAL):
        steps.insert(0, f"See the evidence with `goldgate explain {it}`.")
    drifted = status.condition("Drifted")
    if drifted and drifted.status == "True" and status.drift:
        steps.append(f"See what drifted with `goldgate explain {it} --run {status.drift.run}`.")
    return steps


def status_text(rollout: SeenRollout) -> str:
    return paragraphs(
        [f"{rollout.metadata.name}: {rollout.headline}"],
        _facts(rollout.status),
        status_warnings(rollout.status),
        steps_block(status_steps(rollout)),
    )


def status_warnings(status: AdapterRolloutStatus) -> list[str]:
    return [
        f"Warning ({c.type}): {c.message}"
        for c in status.conditions
        if c.type not in _USUAL_CONDITIONS and c.status != "False"
    ]


def _facts(status: AdapterRolloutStatus) -> list[str]:
    so_far, drift, last = status.progress, status.drift, status.last_action
    score = "" if status.score is None else f", with a score of {status.score:.3f}"
    against = "" if status.baseline_score is None else f" against {status.baseline_score:.3f}"
    served = f" ({_INTEGRITY[status.integrity]})" if status.integrity else ""
    return facts(
        {
            "Candidate": status.candidate and status.candidate + served,
            "Digest": status.digest,
            "Verdict": status.verdict and status.verdict + score + against,
            "Evidence": so_far
            and f"{counted(so_far.trials, 'trial')} ({so_far.reused:,} reused),"
            f" {counted(so_far.rounds, 'round')} begun",
            "Tries": status.tries and f"{status.tries:,} since the last promotion",
            "Serving": _serving(status),
            "Baseline": status.baseline and status.baseline.value,
            "Drift": drift
            and f"{drift.result or 'not checked yet'}; next check at {drift.next_at}",
            "Run": status.run,
            "Last request": last
            and last.candidate == status.candidate
            and f"{last.message} ({last.time})",
        }
    )


def _serving(status: AdapterRolloutStatus) -> str | None:
    shown = status.short.serving if status.short else None
    if status.condition("ServingChanged"):
        return f"{shown or 'nothing'} (set by someone else)"
    return status.serving.value if status.serving else shown


def models_text(
    candidate: ModelIdentity, baseline: ModelIdentity | None, serving: ModelIdentity | None
) -> str:
    """What was compared with what."""

    def named(model: ModelIdentity | None) -> str | None:
        if model is None:
            return None
        return model.value + (f" on {model.base_model}" if model.base_model else "")

    about = {
        "Candidate": named(candidate),
        "Baseline": named(baseline) or "unknown",
        "Serving": named(serving),
    }
    return paragraphs(facts(about))


def baseline_summary(file: BaselineFile) -> str:
    model, scores = file.baseline, "not measured yet"
    if file.scores and (cases := file.scores.cases.values()):
        scores = (
            f"a mean of {fmean(map(fmean, cases)):.3f} in {counted(sum(map(len, cases)), 'trial')}"
            f" of {counted(len(cases), 'case')}, on suite {file.scores.suite[:12]}"
        )
    about = {
        "Baseline": model.value + ("" if model.sha256 else " (known by name only)"),
        "Base model": model.base_model,
        "System prompt": model.system and f"its own, of {counted(len(model.system), 'character')}",
        "Scores": scores,
        "Serving": file.served and file.served.value,
    }
    refused = [f"  {r.model.value}: {r.outcome} ({r.reason}): {r.message}" for r in file.refused]
    return paragraphs(facts(about), refused and ["Refused, newest first:", *refused])
