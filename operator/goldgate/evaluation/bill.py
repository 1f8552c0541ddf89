"""What a check that stopped short has cost, and what its verdict will."""

from goldgate.gate.decision import line
from goldgate.gate.evidence import ScoredTrial
from goldgate.gate.forecast import TrialsAhead
from goldgate_scorers.model import Model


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
    """One run in twenty costs more."""
    wider: Cost
    """The likely cost, if the policy's `regression` were `wider_line`."""
    wider_line: float

    def facts(self) -> dict[str, str]:
        wider = f"{self.wider}, with a regression of {line(self.wider_line)}"
        return {"Likely cost": str(self.likely), "High cost": str(self.high), "Wider lines": wider}


def bill_of(ahead: TrialsAhead, fresh: list[ScoredTrial]) -> Bill | None:
    """`fresh` is all that was not taken from the cache."""
    trials = [each for each in fresh if each.key.is_trial]
    if not trials:
        return None
    # Decoys, searches and the timing come once. Pairwise rulings come with every round.
    is_once = [not (each.key.is_trial or each.key.is_pair) for each in fresh]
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
