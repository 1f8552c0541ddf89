"""What keeps a candidate waiting: another environment, the time, its profile or the database."""

from collections.abc import Sequence

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRollout, AdapterRolloutSpec, Phase
from goldgate.api.suite import Agent
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, Wait, timestamp
from goldgate.controller.settings import Settings
from goldgate.gate.calibration import check_independent
from goldgate.release.audit import AuditAction
from goldgate.release.change import ChangeKind
from goldgate.release.holds import is_open, next_opening
from goldgate.release.permissions import check_placed, check_user, under_any
from goldgate.release.runs import Run
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.judge import NamedJudge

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
    """Stop new runs and changes while the database holds them. Each begins with a Record."""
    if not (seen.hold and isinstance(step, Record)):
        return step
    is_held = _begins_something(step) or (seen.stored.no_room and _can_pile_up(seen, step))
    return Wait.pending(seen.hold) if is_held else step


def _can_pile_up(seen: Observed, record: Record) -> bool:
    """Whether edits could bring any number of such records, and so fill the database."""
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
    """The tenants whose trials may be reused. Another profile's Ray is not trusted."""
    same = (each for each in seen.stored.environments if each.profile == seen.spec.replay.profile)
    return sorted({each.tenant for each in same} - {seen.owner.scope})


def check_profile(rollout: AdapterRollout, settings: Settings, endpoints: Sequence[str]) -> None:
    """Check that the rollout may use its profile, with the `endpoints` that its Secrets name."""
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
    refs = [ref for ref in (spec.candidate.at(), spec.baseline) if ref]
    places = [
        spec.replay.engine.url,
        spec.drift.url if spec.drift else None,
        *(r.uri for r in refs),
        *(r.base_model for r in refs),
    ]
    for place in filter(None, places):
        _require_allowed(spec, settings, place)
    allowed = profile.allowed_urls
    if allowed is not None and not all(under_any(each, allowed) for each in endpoints):
        raise Problem(
            Reason.URL_NOT_ALLOWED,
            f"a Secret names an endpoint that the profile {spec.replay.profile} does not allow",
        )


def check_suite_servers(spec: AdapterRolloutSpec, settings: Settings, agent: Agent) -> None:
    """Check the tool servers and the simulated user, which the job will call."""
    check_placed(agent)
    check_user(agent, spec.candidate)
    for url in agent.urls:
        _require_allowed(spec, settings, url, "the suite's server ")


def check_judges(
    spec: AdapterRolloutSpec, settings: Settings, judges: Sequence[NamedJudge]
) -> None:
    try:
        check_independent(spec.candidate, judges)
    except InputError as error:
        raise Problem(Reason.OWN_JUDGE, str(error)) from None
    for name, judge in judges:
        _require_allowed(spec, settings, judge.url, f"the judge {name} at ")


def _require_allowed(spec: AdapterRolloutSpec, settings: Settings, url: str, of: str = "") -> None:
    profile = settings.profiles.get(name := spec.replay.profile)
    allowed = profile.allowed_urls if profile else None
    if allowed is not None and not under_any(url, allowed):
        message = f"the profile {name} does not allow {of}{url}: use one of {', '.join(allowed)}"
        raise Problem(Reason.URL_NOT_ALLOWED, message)
