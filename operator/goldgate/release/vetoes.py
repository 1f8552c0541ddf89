"""A veto stands for as long as the trajectory that earned it breaks a rule of the suite."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from goldgate.api.baseline_file import RefusedCandidate, Violation
from goldgate.api.suite import LoadedSuite
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, Trajectory

Fingerprint = tuple[str | None, ...]

_BLANK = re.compile(r"<[A-Z][A-Z0-9_]{2,}>")
"""A Secret's key in place of its value, in trajectories that were stored with no mark."""


@dataclass(frozen=True)
class Vetoes:
    """What the present suite makes of the vetoes that a target remembers."""

    suite: str | None = None
    """Its digest. None while it cannot be read, when every veto stands."""
    regraded: Mapping[Fingerprint, bool | None] = field(default_factory=dict)
    """By model, what `still_violates` says of a veto from another suite."""

    def stands(self, refusal: RefusedCandidate, question: str | None = None) -> bool:
        """Given the `question` of a full run, a person's retry of that question counts."""
        if not refusal.vetoed:
            return False
        violates = refusal.veto_suite == self.suite or self.regraded.get(refusal.model.fingerprint)
        if violates is False:
            return False
        # A name may mean other weights by now, and a deleted case shows nothing either way.
        is_in_doubt = violates is None or refusal.model.integrity == "NameOnly"
        return not (is_in_doubt and question and refusal.waived == question)


def to_regrade(refused: Iterable[RefusedCandidate], suite: str) -> list[RefusedCandidate]:
    return [each for each in refused if each.violations and each.veto_suite != suite]


def still_violates(violations: Sequence[Violation], suite: LoadedSuite) -> bool | None:
    """None if that cannot be told, as when the case is gone."""
    scorer = Scorer(suite.graders, tools=suite.agent.graded_tools, judges=False)
    found: list[bool | None] = []
    for violation in violations:
        cases = _cases_of(violation, suite.cases)
        found += [_violates(scorer, case, violation) for case in cases] or [None]
    return any(found) or (None if None in found else False)


def _violates(scorer: Scorer, case: Case, violation: Violation) -> bool | None:
    try:
        violates = scorer.violates(case, violation.trajectory)
    except (GraderError, InputError):
        return None
    return violates or (None if _is_redacted(violation.trajectory) else False)


def _is_redacted(trajectory: Trajectory) -> bool:
    """What was blanked out may be the very thing that it leaked."""
    return bool(trajectory.redacted or _BLANK.search(trajectory.model_dump_json()))


def _cases_of(violation: Violation, cases: Sequence[Case]) -> list[Case]:
    """By what was asked, as a case may be renamed and its id given to another. Else by id."""
    trajectory = violation.trajectory
    asked = _without_system(trajectory.messages[: trajectory.prompt_length])
    alike = [case for case in cases if _without_system(prompt_of(case, None)) == asked]
    return (
        [case for case in alike if case.id == violation.case]
        or alike
        or [case for case in cases if case.id == violation.case]
    )


def _without_system(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role != "system"]
