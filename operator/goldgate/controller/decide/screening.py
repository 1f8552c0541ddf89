"""What the gate's memory says of a candidate, before any trial is spent on it."""

from goldgate.api.baseline_file import Refusal
from goldgate.api.models import ModelIdentity
from goldgate.controller.decide import changes
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step
from goldgate.controller.target.deployment import Serving
from goldgate.controller.target.values import render
from goldgate.store.memory import Standing, is_same
from goldgate.store.runs import Note, Run, Stage

ALREADY_REJECTED = "AlreadyRejected"


def screen(seen: Observed, serving: Serving, run: Run) -> Step | None:
    """None lets it be replayed."""
    standing, candidate = seen.memory.standing, run.candidate
    if obstacle := changes.obstacle(serving, candidate):
        return changes.refuse(seen, run, obstacle)
    if is_serving(seen, serving, run):
        measured = standing.served and standing.served.measurement
        if not (measured and measured.inputs == seen.inputs):
            return None
        return Record(runs=(run.moved_to(Stage.PROMOTED, seen.now),))

    refusal = refusal_of(standing, candidate)
    if refusal and not run.override:
        if refusal.outcome == "RolledBack":
            message = f"{candidate.name} was rolled back ({refusal.message})"
            note = Note(reason="Blocked", message=message)
            return changes.refuse(seen, run, note, stage=Stage.ROLLED_BACK)
        if refusal.question == run.question and candidate.integrity == "Digest":
            message = f"nothing has changed since {refusal.reason}: {refusal.message}"
            return changes.refuse(seen, run, Note(reason=ALREADY_REJECTED, message=message))

    earlier = next((r for r in standing.previous if is_same(r.model, candidate)), None)
    return changes.revert(seen, serving, run, earlier) if earlier and seen.may_patch else None


def refusal_of(standing: Standing, model: ModelIdentity) -> Refusal | None:
    return next((r for r in standing.refused if is_same(r.model, model)), None)


def is_serving(seen: Observed, serving: Serving, run: Run) -> bool:
    """Whether there would be nothing to promote."""
    served, candidate = seen.memory.standing.served, run.candidate
    if served and not is_same(served.model, candidate):
        return False
    if served and served.requested == run.requested and not served.patched:
        return served.values.keys() == serving.effective.keys()
    if render(serving.entries, candidate) == (served.values if served else serving.effective):
        return True
    named = None if served else serving.named(seen.spec.replay.engine)
    return (
        named is not None
        and len(serving.entries) == 1
        and named.name in (run.requested.name, candidate.name)
        and named.sha256 in (None, candidate.sha256)
    )
