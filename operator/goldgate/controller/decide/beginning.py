"""Beginning a change: what it will write, its audit row, and the words that go with it."""

from dataclasses import replace

from goldgate.api.git import GitPlace
from goldgate.api.meta import Json, digest_of
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.target import Values
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, entry
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import Change, ChangeKind
from goldgate.release.history import ReleaseHistory
from goldgate.release.run_parts import Note
from goldgate.release.runs import Run
from goldgate.targets.fit import integrity
from goldgate.targets.serving import Serving
from goldgate.targets.values import short_name

_ACTIONS = {
    ChangeKind.PROMOTE: (AuditAction.PATCH, "Promote {model} to {workload}"),
    ChangeKind.REVERT: (AuditAction.ROLL_BACK, "Roll {workload} back to {model}"),
    ChangeKind.ROLL_BACK: (AuditAction.ROLL_BACK, "Roll {workload} back to {model}"),
    ChangeKind.RESTORE: (AuditAction.RESTORE, "Restore {model} to {workload}"),
}


def plan(
    seen: Observed,
    serving: Serving,
    kind: ChangeKind,
    values: Values,
    outcome: ReleaseHistory,
    note: Note,
    run: Run | None,
) -> Change:
    """Raises a Problem now, rather than after the audit row, if the values cannot be written."""
    serving.patched(values)
    served = seen.state.history.served
    # After an edit by hand, Git still has what was promoted.
    in_git = served.values if served and kind is ChangeKind.ROLL_BACK else {}
    return Change(
        id=new_id(seen, serving),
        kind=kind,
        since=seen.now,
        run=run.id if run else None,
        workload_uid=serving.uid,
        entries=list(serving.entries),
        before=serving.explicit,
        values=values,
        outcome=outcome,
        note=note,
        leaving=served.model if served else None,
        git=seen.spec.target.git,
        is_own_place=has_committed_to(seen, seen.spec.target.git),
        replaces=[value for value in (*serving.explicit.values(), *in_git.values()) if value],
    )


def new_id(seen: Observed, serving: Serving) -> str:
    occasion = digest_of([seen.state.target, seen.state.revision, seen.now.isoformat()])
    return f"{seen.rollout.metadata.namespace}-{serving.name}"[:100] + f"-{occasion[:12]}"


def has_committed_to(seen: Observed, place: GitPlace | None) -> bool:
    return bool(place and seen.state.git and place.is_at(seen.state.git))


def begin(
    seen: Observed, serving: Serving, change: Change, run: Run | None, actor: str = OPERATOR
) -> Record:
    if change.git and not all(change.values.values()):
        raise Problem(Reason.UNWRITABLE_VALUE, "that release had no value which Git could be given")
    model, action = change.outcome.served and change.outcome.served.model, _ACTIONS[change.kind][0]
    row = entry(
        seen,
        action,
        change.note,
        run,
        actor=actor,
        before=seen.public(change.before),
        after=seen.public(change.values),
        integrity=integrity(serving, model, change.values) if model else "NameOnly",
        leaving=_leaving(seen, serving, change),
        arriving=model and model.name,
        workload=reference_to(serving),
        git=change.git and change.git.url,
    )
    if action is AuditAction.ROLL_BACK:
        # Always the model that is rolled back, whichever the run is about.
        leaving = change.leaving
        details = row.details | {"weights": leaving and leaving.sha256}
        row = row.model_copy(update={"candidate": leaving and leaving.name, "details": details})
    cause = _cause(seen, serving, change, run, actor)
    begun = replace(change, rollout=seen.rollout.essentials(), cause=cause)
    return Record(row, (run,) if run else (), replace(seen.state, change=begun))


def _leaving(seen: Observed, serving: Serving, change: Change) -> str | None:
    model = change.leaving or serving.named(seen.spec.replay.engine)
    return model.name if model else None


def reference_to(serving: Serving) -> Json:
    """A row that has this is also an Event on the workload."""
    kind = serving.workload.kind
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "name": serving.name,
        "uid": serving.uid,
    }


def _cause(seen: Observed, serving: Serving, change: Change, run: Run | None, actor: str) -> str:
    """Whoever reads the repository reads this, so it has nothing that a model or a case said."""
    meta, model = seen.rollout.metadata, change.outcome.served and change.outcome.served.model
    name = short_name(model.name if model else seen.describe(change.values))
    subject = _ACTIONS[change.kind][1].format(model=name, workload=serving.title)
    judged = run if change.kind is ChangeKind.PROMOTE else None
    facts = {
        "Rollout": f"{meta.namespace}/{meta.name}",
        "Reason": change.note.reason,
        "By": actor,
        "Verdict": judged and judged.verdict,
        "Run": change.run,
        "Model": model and model.name,
        "Weights": model and model.sha256,
        "Base": model and model.base_sha256,
        "Suite": judged and judged.asked.suite,
        "Policy": judged and judged.asked.policy.digest,
    }
    lines = [subject, "", *(f"Goldgate-{key}: {value}" for key, value in facts.items() if value)]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
