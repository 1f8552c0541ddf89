"""What a target's history says of a candidate, before any trial is spent on it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from goldgate.api.baseline_file import RefusedCandidate, Violation
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.reasons import Reason
from goldgate.api.suite import LoadedSuite
from goldgate.gate.decision import Verdict
from goldgate.release.history import Release, ReleaseHistory, is_same
from goldgate.release.runs import Note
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
        """Whether a veto is in force. Given a run's `question`, a person's retry of it counts."""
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
    """Whether kept trajectories violate this suite. None if unknown, as when a case is gone."""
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
    """Whether text was blanked out, which may be the very thing that it leaked."""
    return bool(trajectory.redacted or _BLANK.search(trajectory.model_dump_json()))


def _cases_of(violation: Violation, cases: Sequence[Case]) -> list[Case]:
    """Find a violation's case by its prompt, as cases may be renamed, or else by its id."""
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


@dataclass(frozen=True)
class Screening:
    history: ReleaseHistory
    vetoes: Vetoes
    serves_system: bool = False
    """A system prompt makes another model of the same weights only if it is served too."""
    retry: str = "`goldgate retry`"
    """How a person asks for one."""

    def refusals_of(
        self, model: ModelIdentity, requested: ModelRef | None = None
    ) -> list[RefusedCandidate]:
        length = None if self.serves_system else -1

        def is_about(refusal: RefusedCandidate) -> bool:
            same = refusal.model.fingerprint[:length] == model.fingerprint[:length]
            return same or (requested is not None and refusal.is_only_of(requested))

        return list(filter(is_about, self.history.refused))

    def refusal(self, model: ModelIdentity, requested: ModelRef, question: str) -> Note | None:
        """Why the history refuses a candidate. None lets it be judged."""
        for refusal in self.refusals_of(model, requested):
            if refusal.outcome == "RolledBack":
                message = f"{model.name} was rolled back ({_cause(refusal)})"
                return Note(reason=Reason.BLOCKED, message=message)
            if refusal.outcome == "Aborted":
                return Note(reason=Reason.ABORTED, message=refusal.message)
            if self.vetoes.stands(refusal, question):
                return self._veto_note(refusal)
            is_asked_again = is_same(refusal.model, model) and refusal.question == question
            if is_asked_again and (model.integrity == "Digest" or model.written):
                return Note(reason=Reason.ALREADY_REJECTED, message=_cause(refusal))
        return None

    def veto(self, model: ModelIdentity, requested: ModelRef | None = None) -> Note | None:
        """The veto that an override would have to lift."""
        in_force = filter(self.vetoes.stands, self.refusals_of(model, requested))
        return next(
            (Note(reason=Reason.VETO_STANDS, message=_cause(each)) for each in in_force), None
        )

    def earlier_rejection(self, model: ModelIdentity, question: str) -> Note | None:
        """What a Pass has to name, and wait for a person over."""
        # Other values may mend what vetoed the same weights, or only draw again.
        weights = model.sha256 and (model.sha256, model.base_sha256)
        elsewhere = (
            each
            for each in self.history.refused
            if (model.values or each.model.values)
            and (
                (each.model.sha256, each.model.base_sha256) == weights
                or _write_alike(each.model, model)
            )
            and self.vetoes.stands(each)
        )
        for refusal in (*self.refusals_of(model), *elsewhere):
            if refusal.waived != question:
                return Note(reason=refusal.reason, message=refusal.message)
        return None

    def is_known_to_fail(self, release: Release) -> bool:
        if release.measurement and release.measurement.verdict is Verdict.FAIL:
            return True
        refusals = self.refusals_of(release.model) if release.model else []
        return any(not each.vetoed or self.vetoes.stands(each) for each in refusals)

    def is_in_good_standing(self, release: Release) -> bool:
        """Whether a release may be gone back to with no comparison."""
        was_never_judged = release.overridden and release.measurement is None
        return not (was_never_judged or self.is_known_to_fail(release))

    def _veto_note(self, refusal: RefusedCandidate) -> Note:
        fingerprint = refusal.model.fingerprint
        is_same_suite = refusal.veto_suite == self.vetoes.suite
        if refusal.model.integrity == "NameOnly":
            remedy = f"If the name means other weights by now, {self.retry} judges it again"
        elif is_same_suite or self.vetoes.regraded.get(fingerprint):
            remedy = "The veto stands for as long as that trajectory breaks a rule of the suite"
        else:
            remedy = f"This suite cannot grade that trajectory: {self.retry} judges it again"
        reason = Reason.ALREADY_REJECTED if is_same_suite else Reason.VETO_STANDS
        return Note(reason=reason, message=f"{_cause(refusal)}. {remedy}")


def _write_alike(one: ModelIdentity, other: ModelIdentity) -> bool:
    """Whether they differ only in an image's name, or in fields that one of them leaves alone."""
    first, second = (
        {(field, value.rpartition("@sha256:")[2]) for field, value in (each.written or {}).items()}
        for each in (one, other)
    )
    is_same_model = (one.sha256, one.model) == (other.sha256, other.model)
    return bool(is_same_model and first and second) and (first <= second or second <= first)


def _cause(refusal: RefusedCandidate) -> str:
    return f"{refusal.reason}: {refusal.message}"
