"""What a verdict has cost, what it may still spend, and what it is likely to cost in all."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil, inf

from goldgate.api.models import Side
from goldgate.gate.decision import line
from goldgate.gate.evidence import ScoredTrial
from goldgate.gate.forecast import TrialsAhead
from goldgate.release.runs import Run
from goldgate.store.store import Store
from goldgate_scorers.metering import CallCap, capped
from goldgate_scorers.model import Model

_MOST_AT_ONCE = 100
_PARTS_EACH = 16


def calls_spent(store: Store, run: Run) -> int:
    """The calls that the run's verdict has taken, in this attempt and in earlier ones."""
    if (own := store.calls_spent([run.id])) is not None:
        return own
    # An override is another verdict, which a spent limit must not stand in the way of.
    earlier = [each.id for each in store.series_of(run) if each.kind is run.kind]
    # Under no limit the operator keeps no count, and only the trials tell.
    trials = (each.trial for each in store.evidence.evidence_of(run))
    shown = sum(trial.model_calls + trial.judge_calls for trial in trials)
    return max(store.calls_spent(earlier) or 0, shown)


def allow_calls(store: Store, run: Run) -> int:
    """Give one of a job's processes a part of what is left. It counts as spent, used or not.

    The parts are small, and shrink towards the end, as one is wasted if its holder dies or idles.
    """
    spent = calls_spent(store, run)
    if (left := (run.asked.policy.max_calls or 0) - spent) <= 0:
        return 0
    part = min(max(left // (_PARTS_EACH * (run.asked.replay.workers + 1)), 1), _MOST_AT_ONCE)
    store.spend_calls(run.id, spent, spent + part)
    return part


@contextmanager
def booked_ahead(store: Store, run: Run, cap: CallCap) -> Iterator[None]:
    """Cap a run in this process. Calls are stored before they are made, as it may be killed."""
    booked, most = 0, run.asked.policy.max_calls

    async def book() -> int:
        nonlocal booked
        share = inf if most is None else max(most - cap.made, 0) / _PARTS_EACH
        part = ceil(min(share, _MOST_AT_ONCE))
        store.spend_calls(run.id, booked, cap.made + part)
        booked = cap.made + part
        return part

    cap.most, cap.ask_for_more = cap.made, book
    try:
        with capped(cap):
            yield
    finally:
        store.spend_calls(run.id, booked, cap.made)


class Cost(Model):
    """Of a whole verdict, with the trials that have run already."""

    trials: int
    calls: int
    """To models, judges and simulated users."""
    tokens: int | None
    """Those of the models that are compared. None if they report none."""

    def __str__(self) -> str:
        tokens = "" if self.tokens is None else f", {self.tokens:,} tokens"
        return f"{self.trials:,} trials, {self.calls:,} calls{tokens}"


class Bill(Model):
    likely: Cost
    high: Cost
    """Few runs cost more, but only `maxCalls` is a limit."""
    wider: Cost
    """The likely cost, if the policy's `regression` were `wider_line`."""
    wider_line: float

    def facts(self) -> dict[str, str]:
        wider = f"{self.wider}, with a regression of {line(self.wider_line)}"
        high = f"{self.high}, which is no limit: --max-calls is"
        return {"Likely cost": str(self.likely), "High cost": high, "Wider lines": wider}


def bill_of(ahead: TrialsAhead, fresh: list[ScoredTrial]) -> Bill | None:
    """`fresh` is all that was not taken from the cache."""
    trials = [each for each in fresh if each.key.is_trial]
    if not trials:
        return None
    # Decoys, searches and the timing come once. Pairwise rulings come with every round.
    keys = [each.key for each in fresh]
    is_once = [key.side is Side.DECOY or not (key.is_trial or key.is_pair) for key in keys]
    calls = [each.model_calls + each.judge_calls for each in fresh]
    once = sum(count for count, flag in zip(calls, is_once, strict=True) if flag)
    tokens = [
        (t.input_tokens or 0) + t.output_tokens for t in trials if t.output_tokens is not None
    ]

    def cost(count: int) -> Cost:
        return Cost(
            trials=count,
            calls=once + round(count * (sum(calls) - once) / len(trials)),
            tokens=round(count * sum(tokens) / len(tokens)) if tokens else None,
        )

    likely, high, wider = map(cost, (ahead.likely, ahead.high, ahead.wider))
    return Bill(likely=likely, high=high, wider=wider, wider_line=ahead.wider_line)
