"""When a followed source's newest version becomes the candidate, and what the source is told."""

from dataclasses import replace

from goldgate.api.models import ModelRef, registered_model
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import FollowedVersion, Phase
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Claim, Record, Wait, entry
from goldgate.release.audit import AuditAction
from goldgate.release.following import SourceRequest, Standing, WriteBack, recency
from goldgate.release.phases import phase_of
from goldgate.release.runs import Note

_STANDINGS_KEPT = 16
_FOLDERS = ("/", "s3://", "gs://")


def before_a_run(seen: Observed) -> Record | Wait | None:
    """Have the version that a new run is to be about."""
    source, newest = seen.spec.candidate.follow, seen.sources.newest
    if seen.state.followed and not seen.followed:
        # If the rollout came back to that source, it would be taken for the newest.
        return Record(state=replace(seen.state, followed=None))
    if source is None:
        return None
    if source.startswith("models:/") and (standings := _standings(seen)) != seen.state.standings:
        return Record(state=replace(seen.state, standings=standings))
    if newest is None:
        return Wait.pending(Problem(Reason.AWAITING_VERSION, f"looking at {source}"))
    if isinstance(newest, Problem) and not seen.followed:
        return Wait.pending(newest)
    return _take(seen)


def after_a_run(seen: Observed, wait: Wait) -> Record | None:
    """Go on to the newest version, unless the present one is on its way in."""
    is_on_its_way = wait.phase is Phase.PROMOTING or wait.reason is Reason.WINDOW_CLOSED
    return None if is_on_its_way else _take(seen)


def _take(seen: Observed) -> Record | None:
    newest = seen.sources.newest
    if not isinstance(newest, FollowedVersion) or newest == seen.followed:
        return None
    if _passed_over(seen, newest):
        return None
    note = Note(reason=Reason.NEW_VERSION, message=f"{newest.source} is at {newest.uri}")
    row = entry(seen, AuditAction.NOTICE, note, None).model_copy(update={"candidate": newest.uri})
    return Record(row, state=replace(seen.state, followed=newest, standings=_standings(seen)))


def _passed_over(seen: Observed, newest: FollowedVersion) -> str | None:
    """Why the source's newest version is not to be the candidate."""
    history, present = seen.state.history, seen.followed
    if present is None or newest == present:
        return None

    def is_it(ref: ModelRef | None) -> bool:
        return ref is not None and ref.uri == newest.uri

    if newest.files is None:
        is_refused = any(is_it(each.requested) for each in history.refused)
        return "was refused, and is not tried again" if is_refused else None
    # Neither deleting a folder nor touching one asks for an older release back.
    if recency(newest) <= recency(present):
        return f"is no newer than {present.uri}"
    if any(each and is_it(each.requested) for each in (history.served, *history.previous)):
        return "has been released before, so new weights need a new folder"
    return None


def claims(seen: Observed) -> list[Claim]:
    newest, found = seen.sources.newest, []
    if isinstance(newest, FollowedVersion) and (remark := _passed_over(seen, newest)):
        message = f"{newest.source} is at {newest.uri}, which {remark}"
        found.append(Claim("VersionPassedOver", "True", Reason.NEW_VERSION, message))
    is_followed = seen.spec.candidate.follow is not None
    if is_followed and isinstance(newest, Problem) and newest.reason is not Reason.AWAITING_VERSION:
        found.append(Claim("SourceUnavailable", "True", newest.reason, newest.message))
    elif problem := seen.sources.not_written:
        found.append(Claim("NotWrittenBack", "True", problem.reason, problem.message))
    if note := seen.state.overwritten:
        found.append(Claim("WeightsOverwritten", "True", note.reason, note.message))
    return found


def watch_files(seen: Observed) -> Record | None:
    """Report it when the promoted folder comes to hold other bytes."""
    served, said = seen.state.history.served, seen.state.overwritten
    model = served.model if served else None
    digest = seen.sources.digests.get(model.name) if model else None
    note = None
    if model and digest and digest != model.sha256:
        note = Note(
            reason=Reason.WEIGHTS_OVERWRITTEN,
            message=f"{model.name} no longer holds the files that were promoted, so a new pod"
            " fails or serves what was never judged: restore them, or release a new folder",
        )
    is_unknown = model and not digest and said and said.message.startswith(f"{model.name} ")
    if note == said or is_unknown:
        return None
    row = entry(seen, AuditAction.NOTICE, note, None, digest=digest) if note else None
    return Record(row, state=replace(seen.state, overwritten=note))


def request_of(seen: Observed) -> SourceRequest | None:
    """What is to be polled. Only a rollout that its workload lets in has anything."""
    source, served = seen.spec.candidate.follow, seen.state.history.served
    uri = served.model.uri if served and served.model else None
    folder = uri if uri and uri.startswith(_FOLDERS) else None
    if isinstance(seen.refs.serving, Problem) or seen.is_deleted or not (source or folder):
        return None
    # What an older database remembers must not replace what the registry has been told since.
    is_behind = seen.stored.lost_head or seen.stored.lost_row
    is_told = source and source.startswith("models:/") and not is_behind
    write_back = _write_back(seen, registered_model(source).name) if source and is_told else None
    return SourceRequest(seen.spec.replay.secret_refs, source, write_back, folder)


def _write_back(seen: Observed, name: str) -> WriteBack:
    meta, history, prefix = seen.rollout.metadata, seen.state.history, f"models:/{name}/"
    standings = _standings(seen)
    for each in history.refused:
        if each.outcome == "RolledBack" and (before := standings.get(each.model.name)):
            update = {"phase": Phase.ROLLED_BACK, "reason": each.reason.value}
            standings[each.model.name] = before.model_copy(update=update)
    tags = {
        uri.removeprefix(prefix): {
            f"goldgate.{meta.namespace}.{meta.name}.{key}": value or ""
            for key, value in standing.model_dump(mode="json").items()
        }
        for uri, standing in standings.items()
        if uri.startswith(prefix)
    }
    if history.served is None:
        return WriteBack(tags, None, None)
    alias = seen.spec.candidate.serving_alias or f"serving-{meta.namespace}-{meta.name}"
    values = seen.state.foreign or history.served.values
    held = next((r for r in (history.served, *history.previous) if r.values == values), None)
    model, pin = (held.model, held.baseline) if held else (None, None)
    if model is None and pin and seen.spec.target.load_into:
        # Only the rollout's baseline says what a pool's clients had before the first release.
        model = pin.model
    uri = model.name if model else ""
    version = uri.removeprefix(prefix) if uri.startswith(prefix) else None
    return WriteBack(tags, alias.replace(".", "_"), version)


def _standings(seen: Observed) -> dict[str, Standing]:
    """Kept before a run begins, as that hides the last, perhaps before the registry was told."""
    run, known = seen.gate.run, dict(seen.state.standings)
    phase = run and not run.stage.is_undecided and phase_of(run)
    # Without a verdict of its own, it may only repeat what an earlier run found.
    if not (run and phase) or (run.verdict is None and run.candidate.name in known):
        return known
    standing = Standing(phase=phase, reason=run.finding.reason, verdict=run.verdict, run=run.id)
    return dict([*(known | {run.candidate.name: standing}).items()][-_STANDINGS_KEPT:])
