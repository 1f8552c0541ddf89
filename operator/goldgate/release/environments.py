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

    def lack(self, model: ModelIdentity, namespace: str) -> Note | None:
        wanted, state = self.requirement, self.state
        there = f"{wanted.namespace}/{wanted.rollout}"
        if state is None:
            message = (
                f"the policy requires the rollout {there}, which does not exist or lacks the"
                f" annotation {PROMOTES_TO}: {namespace}"
            )
            return Note(reason=Reason.NOT_ASKABLE, message=message)
        length = length_of(wanted.soak)
        soaks = [each for each in _standing(state) if each.model == _key(model)]
        # A rollback through Git can take a while.
        if state.change and any(is_same(r.model, model) for r in state.change.outcome.refused):
            soaks = []
        if any(each.length >= length for each in soaks):
            return None
        if soaks and soaks[0].until is None and soaks[0].witness is None:
            cause = f"has not soaked in {there} yet, and is not seen serving there just now"
        elif soaks and soaks[0].until is None:
            end = soaks[0].since + length + timedelta(seconds=1)
            cause = f"is soaking in {there} until {end:%Y-%m-%dT%H:%M:%SZ}"
        else:
            how = f", and must serve there for {wanted.soak}" if length else ""
            cause = f"must first be promoted in {there}{how} with no rollback or drift"
        return Note(reason=Reason.AWAITING_ENVIRONMENT, message=f"{model.name} {cause}")


def soaks_at(state: TargetState, now: datetime, witness: str | None) -> list[Soak]:
    """After a look, which has a `witness` if it found pods running what is said to serve.

    The time since the last look counts only if that had the same witness.
    """
    soaks, serving = _standing(state), _serving(state)
    if soaks and soaks[0].until is None:
        last, *earlier = soaks
        if witness is None:
            return [replace(last, witness=None), *earlier]
        since = last.since if witness == last.witness else now - last.length
        return [replace(last, since=since, seen_at=now, witness=witness), *earlier]
    if witness is None or serving is None or serving in _lost(state):
        return soaks
    return [Soak(model=serving, since=now, seen_at=now, witness=witness), *soaks[:RELEASES_KEPT]]


def _standing(state: TargetState) -> list[Soak]:
    serving, lost = _serving(state), _lost(state)
    return [
        each if each.model == serving else replace(each, until=each.since + each.length)
        for each in state.soaks
        if each.model not in lost
    ]


def _serving(state: TargetState) -> str | None:
    served = state.history.served
    return _key(served.model) if served and served.model else None


def _lost(state: TargetState) -> set[str | None]:
    """A model that does badly loses all of its soaks."""
    refused = {_key(each.model) for each in state.history.refused}
    return {*refused, None if _is_sound(state) else _serving(state)}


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
