"""Whether a model has served long enough elsewhere, which is all one namespace tells another."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from goldgate.api.meta import GROUP, digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import Requirement
from goldgate.api.reasons import Reason
from goldgate.api.rollout import AdapterRollout
from goldgate.api.times import length_of
from goldgate.gate.decision import Verdict
from goldgate.release.history import RELEASES_KEPT, is_same
from goldgate.release.run_parts import Note
from goldgate.release.target_state import Pods, Soak, TargetState

PROMOTES_TO = f"{GROUP}/promotes-to"


def agrees(asked: AdapterRollout, namespace: str) -> bool:
    named = asked.metadata.annotations.get(PROMOTES_TO, "").replace(",", " ").split()
    return namespace in (asked.metadata.namespace, *named)


@dataclass(frozen=True)
class Environment:
    requirement: Requirement
    state: TargetState | None = None
    """None if the rollout is not there or does not agree, which must look alike."""
    profile: str | None = None
    tenant: str = ""
    """The key under which its trials are filed."""

    def lack(self, model: ModelIdentity, namespace: str, now: datetime) -> Note | None:
        wanted, state = self.requirement, self.state
        there = f"{wanted.namespace}/{wanted.rollout}"
        if state is None:
            message = (
                f"the policy requires the rollout {there}, which does not exist or lacks the"
                f" annotation {PROMOTES_TO}: {namespace}"
            )
            return Note(reason=Reason.NOT_ASKABLE, message=message)
        length = length_of(wanted.soak)
        soaks = [each for each in soaks_at(state, now) if each.model == _key(model)]
        # A rollback through Git can take a while.
        if state.change and any(is_same(r.model, model) for r in state.change.outcome.refused):
            soaks = []
        if any((each.until or now) - each.since >= length for each in soaks):
            return None
        if soaks and soaks[0].until is None:
            end = soaks[0].since + length + timedelta(seconds=1)
            cause = f"is soaking in {there} until {end:%Y-%m-%dT%H:%M:%SZ}"
        else:
            how = f", and must serve there for {wanted.soak}" if length else ""
            cause = f"must first be promoted in {there}{how} with no rollback or drift"
        return Note(reason=Reason.AWAITING_ENVIRONMENT, message=f"{model.name} {cause}")


def soaks_at(state: TargetState, now: datetime) -> list[Soak]:
    """The state's soaks, brought up to date. A model that does badly loses all of its own."""
    served, is_sound = state.history.served, _is_sound(state)
    serving = _key(served.model) if served and served.model else None
    lost = {_key(each.model) for each in state.history.refused} | {None if is_sound else serving}
    soaks = [
        each if each.until or each.model == serving else replace(each, until=now)
        for each in state.soaks
        if each.model not in lost
    ]
    if serving is None or serving in lost or (soaks and soaks[0].until is None):
        return soaks
    return [Soak(model=serving, since=now), *soaks[:RELEASES_KEPT]]


def _is_sound(state: TargetState) -> bool:
    """What serves was let in by the gate or passed it since, and pods run it undisturbed."""
    served = state.history.served
    if not (served and served.measurement) or state.foreign or state.pods is Pods.ABSENT:
        return False
    was_approved = served.patched and not served.overridden
    verdicts = (Verdict.PASS, Verdict.INCONCLUSIVE) if was_approved else (Verdict.PASS,)
    return served.measurement.verdict in verdicts and not (state.drift and state.drift.alarm)


def _key(model: ModelIdentity) -> str:
    return digest_of(model.fingerprint)
