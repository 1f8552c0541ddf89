"""What keeps a candidate waiting: another environment, the time, its profile or the database."""

from collections.abc import Sequence

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRollout, AdapterRolloutSpec, Phase
from goldgate.api.suite import Agent
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, Wait, timestamp
from goldgate.controller.settings import Settings
from goldgate.release.audit import AuditAction
from goldgate.release.change import ChangeKind
from goldgate.release.holds import is_open, next_opening
from goldgate.release.permissions import check_placed, check_user, under_any
from goldgate.release.runs import Run

# Nothing is watched on behalf of another namespace.
_ASK_AGAIN_SECONDS = 10
_LOOK_AGAIN_SECONDS = 3600


def before_trials(seen: Observed, run: Run) -> Wait | None:
    if run.override or not seen.may_patch:
        return None
    for environment in seen.stored.environments:
        if lack := environment.lack(run.candidate, seen.rollout.metadata.namespace):
            return Wait(Phase.PENDING, lack.reason, lack.message, _ASK_AGAIN_SECONDS)
    return None


def before_patch(seen: Observed, run: Run) -> Wait | None:
    policy = run.asked.policy if isinstance(seen.refs.policy, Problem) else seen.refs.policy
    if run.override or is_open(policy.windows, seen.now):
        return before_trials(seen, run)
    opening = next_opening(policy.windows, seen.now)
    until = f"until {timestamp(opening)}" if opening else "for as far as can be seen"
    message = f"{run.candidate.name} may be promoted, and the policy's windows are closed {until}"
    seconds = -seen.seconds_since(opening) if opening else _LOOK_AGAIN_SECONDS
    return Wait(Phase.PENDING, Reason.WINDOW_CLOSED, message, requeue_after=seconds)


def unless_held(seen: Observed, step: Step) -> Step:
    """Every run and every change begins with a Record, so this is the one place to stop them."""
    if not (seen.hold and isinstance(step, Record)):
        return step
    is_held = _begins_something(step) or (seen.stored.no_room and _can_pile_up(seen, step))
    return Wait.pending(seen.hold) if is_held else step


def _can_pile_up(seen: Observed, record: Record) -> bool:
    """Edits can bring any number of these. The others end a run or a change, or undo a release."""
    row = record.entry
    if record.state and record.state.revision == 0:
        return True
    if row is None or row.reason is Reason.STATE_RECOVERED:
        return False
    is_report = row.action in (AuditAction.NOTICE, AuditAction.PIN) and not seen.state.change
    return is_report or row.reason.repeats_patch


def _begins_something(record: Record) -> bool:
    change, action = record.state and record.state.change, record.entry and record.entry.action
    is_written = action in (AuditAction.PATCH, AuditAction.RESTORE, AuditAction.ROLL_BACK)
    if is_written and change and change.kind is not ChangeKind.ROLL_BACK:
        return True
    return any(run.revision == 0 for run in record.runs)


def lenders(seen: Observed) -> list[str]:
    """Trials that ran on another profile are only as sound as whoever runs that Ray."""
    same = (each for each in seen.stored.environments if each.profile == seen.spec.replay.profile)
    return sorted({each.tenant for each in same} - {seen.owner.scope})


def check_profile(rollout: AdapterRollout, settings: Settings, endpoints: Sequence[str]) -> None:
    """`endpoints` are those that its Secrets name."""
    spec, namespace = rollout.spec, rollout.metadata.namespace
    usable = {
        name: profile
        for name, profile in settings.profiles.items()
        if profile.namespaces is None or namespace in profile.namespaces
    }
    profile = usable.get(spec.replay.profile)
    if profile is None:
        raise Problem(
            Reason.PROFILE_NOT_ALLOWED,
            f"this namespace has no Ray profile {spec.replay.profile}: set replay.profile to one of"
            f" {', '.join(usable) or 'those that the operator is given for it'}",
        )
    refs = [ref for ref in (spec.candidate, spec.baseline) if ref]
    places = [
        spec.replay.engine.url,
        spec.drift.url if spec.drift else None,
        *(r.uri for r in refs),
        *(r.base_model for r in refs),
    ]
    for place in filter(None, places):
        if profile.allowed_urls is not None and not under_any(place, profile.allowed_urls):
            raise Problem(
                Reason.URL_NOT_ALLOWED,
                f"the profile {spec.replay.profile} does not allow {place}: use one of"
                f" {', '.join(profile.allowed_urls)}",
            )
    if profile.allowed_urls is not None and not all(
        under_any(e, profile.allowed_urls) for e in endpoints
    ):
        raise Problem(
            Reason.URL_NOT_ALLOWED,
            f"a Secret names an endpoint that the profile {spec.replay.profile} does not allow",
        )


def check_suite_servers(spec: AdapterRolloutSpec, settings: Settings, agent: Agent) -> None:
    """Its tool servers and its simulated user, which the job will call."""
    check_placed(agent)
    check_user(agent, spec.candidate)
    profile = settings.profiles.get(spec.replay.profile)
    allowed = profile.allowed_urls if profile else None
    for url in agent.urls:
        if allowed is not None and not under_any(url, allowed):
            raise Problem(
                Reason.URL_NOT_ALLOWED,
                f"the profile {spec.replay.profile} does not allow the suite's server {url}: use"
                f" one of {', '.join(allowed)}",
            )
