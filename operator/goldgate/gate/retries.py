"""The check that retries are not hiding a candidate whose requests fail."""

from collections.abc import Sequence

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.decision import Finding, Verdict
from goldgate.gate.distributions import binomial_tail
from goldgate.gate.findings import SIDES, counted
from goldgate.gate.ledger import Sheet

_TOLERATED = 0.05
"""The share of its trials that a candidate may need retries in, beyond a rival's share."""
_RETRY_FALSE_ALARMS = 1e-4


def retry_findings(sheets: Sequence[Sheet]) -> list[Finding]:
    """It counts trials and not requests, as the retries of one trial tend to share a cause."""
    if not any(Side.CANDIDATE in sheet.retried for sheet in sheets):
        return []
    rivals = [side for side in sheets[0].sides if side is not Side.CANDIDATE]
    for rival in rivals:
        shared = [sheet for sheet in sheets if rival in sheet.sides]
        trials, own, other = _trials(shared), _retried(shared), _retried(shared, rival)
        # If the server is at fault, a retried trial is as likely to be either side's.
        is_marked = own - other > _TOLERATED * trials
        if is_marked and binomial_tail(own, own + other, 0.5) < _RETRY_FALSE_ALARMS:
            return [_unreliable(own, trials, f"and {SIDES[rival]} in {other:,}")]
    trials, own = _trials(sheets), _retried(sheets)
    if not rivals and binomial_tail(own, trials, _TOLERATED) < _RETRY_FALSE_ALARMS:
        return [
            _unreliable(own, trials, f"where {_TOLERATED:.0%} is allowed with no model beside it")
        ]
    return []


def _trials(sheets: Sequence[Sheet]) -> int:
    return sum(sheet.cases for sheet in sheets)


def _retried(sheets: Sequence[Sheet], side: Side = Side.CANDIDATE) -> int:
    return sum(sheet.retried.get(side, 0) for sheet in sheets)


def _unreliable(retried: int, trials: int, contrast: str) -> Finding:
    message = (
        f"the candidate needed retries in {retried:,} of {counted(trials, 'trial')}, {contrast}; "
        "the server's log should say why its requests fail"
    )
    return Finding(
        outcome=Verdict.INCONCLUSIVE, reason=Reason.UNRELIABLE_CANDIDATE, message=message
    )
