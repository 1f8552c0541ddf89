"""A run of the preview engine: its sides' copies, and the suites of all who share the server."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from goldgate.api.meta import API_VERSION, GROUP, Json, digest_of
from goldgate.api.models import ModelIdentity, Side, with_prompt
from goldgate.api.reasons import Course, Problem, Reason
from goldgate.api.replay import Preview
from goldgate.api.rollout import Phase
from goldgate.controller.decide.observed import Observed, Sibling
from goldgate.controller.decide.steps import DeletePods, Record, StartCopy, Step, Wait, entry
from goldgate.gate.decision import SIDES, Verdict
from goldgate.gate.evidence import Checks
from goldgate.release.audit import AuditAction
from goldgate.release.history import Release
from goldgate.release.phases import may_reach_deployment, phase_of
from goldgate.release.runs import Address, Note, OnBehalf, Run, RunKind, RunStatus, Stage
from goldgate.targets import copies
from goldgate.targets.serving import Serving, render

_POLL_SECONDS = 1


def settle_sides(seen: Observed, serving: Serving, run: Run) -> Step:
    """Say exactly what each side writes. A tag means what the candidate's own copy has pulled."""
    entries, candidate = serving.entries, copies.as_candidate(run.candidate, serving)
    name = _name(_pod(seen, serving, run, Side.CANDIDATE, candidate))
    # An earlier run's copy pulled what the tag meant then.
    pod = next((each for each in _live(seen) if _name(each) == name), None)
    if pod and copies.unpinned(candidate, entries) and not _is_of(run, pod):
        return _remove(pod)
    if copies.awaits_images(candidate, entries, pod):
        waiting = _waiting(Reason.STARTING, "waiting for the digest of the candidate's image")
        return _arrange(seen, serving, run, {Side.CANDIDATE: candidate}, [Side.CANDIDATE], waiting)
    candidate = copies.pinned(candidate, entries, [pod] if pod else [])

    def settled(model: ModelIdentity | None) -> ModelIdentity | None:
        if model is None:
            return None
        rival = copies.pinned(copies.as_rival(model, serving), entries, seen.copies.serving)
        sides = [(render(entries, each), each.system) for each in (rival, candidate)]
        return candidate if sides[0] == sides[1] else rival

    models = replace(
        run.models,
        candidate=candidate,
        baseline=settled(run.models.baseline),
        serving=settled(run.models.serving),
        pod=copies.pod_digest(serving, candidate),
    )
    run, row = replace(run, models=models), None
    if tags := copies.unpinned(candidate, entries):
        message = f"the node knows no digest of {tags[0]}, so a promotion writes the tag alone"
        row = entry(seen, AuditAction.NOTICE, Note(reason=Reason.UNVERIFIED, message=message), run)
    return Record(row, (run,))


def is_written_anew(served: Release | None, serving: Serving) -> bool:
    """Whether an edit of target.set has made a change of the very candidate that serves."""
    if not (served and served.model):
        return False
    try:
        model = copies.as_candidate(served.model, serving)
        values = render(serving.entries, model)
    except Problem:
        return True
    return model != served.model or (served.patched and values != served.values)


def is_outdated(seen: Observed, run: Run) -> bool:
    """Whether a run that may yet promote is about another pod than would now go out."""
    serving = seen.refs.serving
    if not run.models.pod or isinstance(serving, Problem) or seen.state.change:
        return False
    is_pending = phase_of(run) in (Phase.PROMOTING, Phase.AWAITING_APPROVAL)
    is_live = run.stage.is_undecided or is_pending
    return is_live and copies.pod_digest(serving, run.candidate) != run.models.pod


def why_stranded(seen: Observed, run: Run) -> Note | None:
    """What keeps a run from tending its copies, which would hold their GPUs until it is fixed."""
    refs = seen.refs
    if run.asked.replay.engine.is_preview and run.stage is Stage.RUNNING:
        for each in (refs.serving, refs.policy, refs.suite, refs.unmet):
            if isinstance(each, Problem) and each.reason.course is not Course.WAIT:
                return Note(reason=Reason.SUPERSEDED, message=each.message)
    return None


def keep_copies(seen: Observed, serving: Serving, run: Run, meanwhile: Wait) -> Step:
    return _arrange(seen, serving, run, run.models.replayed, seen.copies.demand, meanwhile)


def _arrange(
    seen: Observed,
    serving: Serving,
    run: Run,
    models: Mapping[Side, ModelIdentity],
    demand: Sequence[Side],
    meanwhile: Wait,
) -> Step:
    """Give a copy to each side in `demand`, which have trials to run, longest waiting first."""
    wanted = {side: _pod(seen, serving, run, side, model) for side, model in models.items()}
    live = {_name(pod): pod for pod in _live(seen)}
    pods = {
        side: pod
        for side, body in wanted.items()
        if (pod := live.get(_name(body))) and copies.runs_images_of(pod, body)
    }
    states = {side: copies.state_of(pod) for side, pod in pods.items()}
    for side, state in states.items():
        if failure := state.failure or _lateness(seen, run, state):
            # Its log may hold the workload's Secrets, so none of that is quoted.
            log = f"kubectl logs -f -l {copies.COPY_LABEL} --all-containers"
            cause = f"the copy for {SIDES[side]} failed: {failure}. On the next try, run `{log}`"
            return _fail(seen, run, cause) if _is_of(run, pods[side]) else _remove(pods[side])
    up = {s: _address(seen, serving, run, s, pods[s]) for s in pods if not states[s].waiting}
    if run.status.evidence and up != run.status.copies:
        return Record(runs=(replace(run, status=replace(run.status, copies=up)),))
    others = [pod for pod in live.values() if pod not in pods.values()]
    for pod in others:
        # Until the sides are settled, it may turn out to be one of theirs.
        if run.status.evidence or _name(pod) in map(_name, wanted.values()):
            return _remove(pod)

    placed = [side for side in states if states[side].has_room]
    working = [side for side in demand if side in placed]
    for side in reversed(working):
        if states[side].waiting and not (run.status.takes_turns and up.keys() & working):
            said = f"the copy for {SIDES[side]}: {states[side].waiting}"
            meanwhile = _waiting(Reason.STARTING, said)
    lacking = next((side for side in demand if side not in placed), None)
    if lacking is None:
        return meanwhile
    if len(live) < len(seen.copies.own):
        return meanwhile if working else _waiting(Reason.STARTING, "waiting for a copy to end")
    idle = [*others, *(pod for side, pod in pods.items() if side not in demand)]
    is_stalled = bool(placed) and up.keys() == set(placed) and not run.status.takes_turns
    if is_stalled and run.status.evidence:
        crowded: Step | None = Record(runs=(_taking_turns(run),))
    else:
        crowded = _remove(idle[0]) if idle else meanwhile if working else None
    if lacking not in states:
        return StartCopy(wanted[lacking], run, crowded)
    # A node may be on its way, and with it the sides can be timed.
    waited = seen.seconds_since(states[lacking].since or seen.now)
    is_patient = is_stalled and waited < run.asked.replay.engine.startup_seconds / 3
    return (None if is_patient else crowded) or _no_room(states[lacking].waiting or "")


def _taking_turns(run: Run) -> Run:
    return replace(run, status=replace(run.status, takes_turns=True))


def after_refusal(seen: Observed, step: StartCopy, refusal: Problem) -> Step:
    if refusal.reason is Reason.NO_ROOM:
        return step.if_no_room or _no_room(refusal.message)
    return _fail(seen, step.run, f"a copy of the pod was refused: {refusal.message}")


def _no_room(cause: str) -> Wait:
    return _waiting(Reason.NO_ROOM, f"waiting for room for a copy of the pod: {cause}")


def _name(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def _is_of(run: Run, pod: Json) -> bool:
    return bool(pod["metadata"].get("annotations", {}).get(copies.RUN_ANNOTATION) == run.id)


def _live(seen: Observed) -> list[Json]:
    return [pod for pod in seen.copies.own if "deletionTimestamp" not in pod["metadata"]]


def _pod(seen: Observed, serving: Serving, run: Run, side: Side, model: ModelIdentity) -> Json:
    meta, view = seen.rollout.metadata, seen.copies
    labels = copies.labels_of_a_copy(serving, view.services, view.network_policies)
    pod = copies.copy_of(serving, model, labels, f"{meta.uid}/{side}")
    owner = {"apiVersion": API_VERSION, "kind": seen.rollout.kind, "controller": True}
    pod["metadata"]["ownerReferences"] = [owner | {"name": meta.name, "uid": meta.uid}]
    pod["metadata"]["annotations"] |= {copies.RUN_ANNOTATION: run.id, f"{GROUP}/side": side}
    # So that it frees its GPU even if the operator never comes back.
    pod["spec"]["activeDeadlineSeconds"] = int(seen.profile.run_seconds) + 1
    return pod


def _address(seen: Observed, serving: Serving, run: Run, side: Side, pod: Json) -> Address:
    url = copies.url_of(pod, serving, run.asked.replay.engine.preview or Preview())
    if sibling := run.asked.on_behalf:
        return Address(url=url, model=sibling.model, system=sibling.system)
    model = run.models.replayed[side]
    name = copies.name_on(pod["spec"], serving, seen.spec, model)
    return Address(url=url, model=name, system=model.system)


def _lateness(seen: Observed, run: Run, state: copies.CopyState) -> str | None:
    limit = run.asked.replay.engine.startup_seconds
    if state.waiting and state.has_room and seen.seconds_since(state.since or seen.now) > limit:
        return f"after {limit:g} s, {state.waiting}. Raise replay.engine.startupSeconds"
    return None


def _fail(seen: Observed, run: Run, cause: str) -> Record:
    note = Note(reason=Reason.PREVIEW_FAILED, message=cause)
    return Record(runs=(run.moved_to(Stage.CONCLUDED, seen.now, note=note),))


def _remove(pod: Json) -> DeletePods:
    # The next look withdraws its address.
    return DeletePods([_name(pod)], then=Record())


def _waiting(reason: Reason, message: str) -> Wait:
    return Wait(Phase.EVALUATING, reason, message, requeue_after=_POLL_SECONDS)


# A change to a server must also clear the suite of each rollout whose model it holds. Each gets a
# run of its own, on the same copies. The rollout's own is then decided again, on its stored trials.


def next_sibling(seen: Observed, serving: Serving, run: Run, again: Run) -> Record | None:
    """The run that follows one which cleared its suite. None once the change may be made."""
    has_cleared = run.verdict is Verdict.PASS or may_reach_deployment(run)
    if not (run.kind is RunKind.JUDGE and run.stage is Stage.DECIDED and has_cleared):
        return None
    done = run.asked.on_behalf
    cleared = [*run.asked.cleared, *([done.digest] if done else [])]
    sibling, behalf = None, None
    for each in seen.siblings if copies.changes_the_server(serving) else ():
        if isinstance(each, Problem):
            raise each
        if (asks := _on_behalf(serving, each)).digest not in cleared:
            sibling, behalf = each, asks
            break
    if not (done or behalf):
        return None
    asked = replace(again.asked, cleared=cleared, extensions=run.asked.extensions)
    again = replace(again, asked=asked, models=run.models)
    status = RunStatus(since=seen.now, errors=run.status.errors)
    if sibling is None or behalf is None:
        return Record(runs=(replace(again, status=status),))
    own, engine = asked.policy, asked.replay.engine
    # Its rules for a verdict, and this rollout's for what a verdict leads to.
    approval = "Never" if "Never" in (own.approval, sibling.policy.approval) else "OnInconclusive"
    kept = {"mode": own.mode, "override": own.override, "max_calls": own.max_calls}
    policy = sibling.policy.model_copy(update=kept | {"approval": approval, "requires": []})
    its = sibling.rollout.spec.replay
    replay = asked.replay.model_copy(
        update={
            "engine": engine.model_copy(update={"extra_body": its.engine.extra_body}),
            "secret_refs": [*asked.replay.secret_refs, *its.secret_refs][-16:],
        }
    )
    checks = Checks.of(policy, sibling.suite.temperature, timed=True)
    asked = replace(
        asked,
        on_behalf=behalf,
        suite=sibling.suite.digest,
        trials=sibling.suite.trials,
        policy=policy,
        checks=checks.model_copy(update={"earlier_tries": run.asked.checks.earlier_tries}),
        replay=replay,
    )
    sides = [model.fingerprint for model in run.models.replayed.values()]
    about = [run.series, run.owner.tenant, run.models.pod, sides, asked.redraws, behalf.digest]
    status = replace(status, evidence=digest_of([*about, asked.checks.to_json()]))
    return Record(runs=(replace(again, asked=asked, status=status),))


def _on_behalf(serving: Serving, sibling: Sibling) -> OnBehalf:
    rollout, pod = sibling.rollout, serving.workload.pod
    model = with_prompt(rollout.status.serving, [rollout.spec.candidate.system])
    name = copies.name_on(pod, serving, rollout.spec, model or rollout.status.serving)
    system = model.system if model and not rollout.spec.target.writes_system else None
    about = [rollout.metadata.uid, sibling.suite.digest, sibling.policy.digest, name, system]
    return OnBehalf(
        rollout=rollout.metadata.name, model=name, system=system, digest=digest_of(about)
    )
