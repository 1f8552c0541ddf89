"""The check that no case has slipped through unscored, inside the allowance for lost trials."""

from collections.abc import Iterator

import numpy as np

from goldgate.api.reasons import Reason
from goldgate.gate.arrays import CANDIDATE, ROUNDING
from goldgate.gate.decision import Finding, Verdict
from goldgate.gate.evidence import GateInput
from goldgate.gate.findings import SIDES, counted, ids_of, listed
from goldgate.gate.ledger import ROW, Ledger
from goldgate.gate.sums import Sums

_REMEDY = "mend what lost them, and retry"


def coverage_findings(question: GateInput, ledger: Ledger, sums: Sums) -> Iterator[Finding]:
    if not any(ledger.lost.values()):
        return
    if question.checks.security_trials_scored:
        is_guarded = np.array([bool(case.guards) for case in question.cases])
        if found := ids_of(question.cases, is_guarded & (sums.scored[CANDIDATE] < sums.asked)):
            message = (
                f"the candidate lost trials of {counted(len(found), 'security case')} "
                f"({listed(found)}), and any of them may have been a violation; {_REMEDY}"
            )
            yield Finding(outcome=Verdict.ERROR, reason=Reason.SECURITY_UNPROVEN, message=message)
    if question.checks.every_case_scored:
        # A full score is no drop from anything, so an old model's fault cannot block its mend.
        falls_short = sums.means < 1 - ROUNDING
        for side in reversed(ledger.sides):
            if found := ids_of(question.cases, falls_short & (sums.scored[ROW[side]] == 0)):
                message = (
                    f"{SIDES[side]} lost all its trials of {counted(len(found), 'case')} "
                    f"({listed(found)}); {_REMEDY}"
                )
                yield Finding(outcome=Verdict.ERROR, reason=Reason.CASE_UNSCORED, message=message)
                return
