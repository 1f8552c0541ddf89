"""What a candidate waits for: another environment, a window, or its turn on a Ray profile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, croniter

from goldgate.api.meta import GROUP, digest_of, for_croniter, length_of
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import Requirement, Window
from goldgate.api.reasons import Reason
from goldgate.api.rollout import AdapterRollout
from goldgate.gate.decision import Verdict
from goldgate.release.history import RELEASES_KEPT, is_same
from goldgate.release.runs import Note
from goldgate.release.target_state import Pods, Soak, TargetState

PROMOTES_TO = f"{GROUP}/promotes-to"
# Windows can be written so that they never open.
_MOST_STEPS = 64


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
    """The soaks after a reconcile, which has a `witness` if it saw pods serving the release.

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
    """The models that have lost all their soaks by doing badly."""
    refused = {_key(each.model) for each in state.history.refused}
    return {*refused, None if _is_sound(state) else _serving(state)}


def _is_sound(state: TargetState) -> bool:
    """Whether what serves has passed the gate, and pods run it undisturbed."""
    served = state.history.served
    if not (served and served.measurement) or state.foreign or state.pods is Pods.ABSENT:
        return False
    was_approved = served.patched and not served.overridden
    verdicts = (Verdict.PASS, Verdict.INCONCLUSIVE) if was_approved else (Verdict.PASS,)
    return served.measurement.verdict in verdicts and not (state.drift and state.drift.alarm)


def _key(model: ModelIdentity) -> str:
    return digest_of(model.fingerprint)


def is_open(windows: Sequence[Window], now: datetime) -> bool:
    """Whether a policy's windows let a promotion begin, by the rules of Argo CD's sync windows."""
    return _closed_until(windows, now) is None


def next_opening(windows: Sequence[Window], now: datetime) -> datetime | None:
    """When the windows next open, or None if that is not in sight."""
    for _ in range(_MOST_STEPS):
        if (until := _closed_until(windows, now)) is None:
            return now
        if until == now:
            break
        now = until
    return None


def _closed_until(windows: Sequence[Window], now: datetime) -> datetime | None:
    """The first time at which the windows could be open: None if they are, `now` if never."""
    if ends := [end for each in windows if each.kind == "deny" and (end := _end(each, now))]:
        return max(ends)
    allowing = [each for each in windows if each.kind == "allow"]
    if not allowing or any(_end(each, now) for each in allowing):
        return None
    return min(filter(None, (_start(each, now, is_next=True) for each in allowing)), default=now)


def _end(window: Window, now: datetime) -> datetime | None:
    """When the window ends, if it is under way, as it is from the very second that it begins."""
    start = _start(window, now.replace(microsecond=0) + timedelta(seconds=1), is_next=False)
    end = start and start + length_of(window.duration)
    return end if end and end > now else None


def _start(window: Window, now: datetime, *, is_next: bool) -> datetime | None:
    times = croniter(for_croniter(window.schedule), now.astimezone(ZoneInfo(window.time_zone)))
    try:
        start: datetime = times.get_next(datetime) if is_next else times.get_prev(datetime)
    except CroniterBadDateError:
        return None
    return start.astimezone(UTC)


class Entrant(NamedTuple):
    """An open run."""

    id: str
    namespace: str
    has_job: bool


@dataclass(frozen=True)
class Queue:
    """Whose turn it is on a Ray profile. No namespace can keep the others waiting."""

    entrants: Sequence[Entrant] = ()
    """In the order in which they came."""

    def place(
        self, run: str, slots: int, *, is_urgent: bool = False, is_shared: bool = True
    ) -> int:
        """0: it may start now. Otherwise its place in the queue, from 1.

        It `is_shared` if another namespace may use the profile, whether or not one has yet.
        """
        running = Counter(e.namespace for e in self.entrants if e.has_job and e.id != run)
        if is_urgent:
            # It skips the queue, but a team cannot start any number by calling them urgent.
            own = next((e.namespace for e in self.entrants if e.id == run), "")
            return int(running[own] > slots)
        waiting = [e for e in self.entrants if not e.has_job or e.id == run]
        # A namespace's nth run goes after every other namespace's earlier ones.
        turns, ahead = {}, running.copy()
        for entrant in waiting:
            turns[entrant.id] = ahead[entrant.namespace]
            ahead[entrant.namespace] += 1
        # The last slot is kept for someone else, as a run may hold its own for hours.
        share = max(slots - 1, 1) if is_shared else slots
        # Nor can a team take that slot with urgent runs.
        free, place = slots - sum(min(count, share) for count in running.values()), 0
        for id in sorted(turns, key=turns.__getitem__):
            starts = free > 0 and turns[id] < share
            free -= starts
            place += not starts
            if id == run:
                return 0 if starts else place
        return 0
