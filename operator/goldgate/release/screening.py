"""What a target's history says of a candidate, before any trial is spent on it."""

from dataclasses import dataclass

from goldgate.api.baseline_file import RefusedCandidate
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.reasons import Reason
from goldgate.gate.decision import Verdict
from goldgate.release.history import Release, ReleaseHistory, is_same
from goldgate.release.run_parts import Note
from goldgate.release.vetoes import Vetoes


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
        """None lets it be judged."""
        for refusal in self.refusals_of(model, requested):
            if refusal.outcome == "RolledBack":
                message = f"{model.name} was rolled back ({_cause(refusal)})"
                return Note(reason=Reason.BLOCKED, message=message)
            if refusal.outcome == "Aborted":
                return Note(reason=Reason.ABORTED, message=refusal.message)
            if self.vetoes.stands(refusal, question):
                return self._veto_note(refusal)
            is_asked_again = is_same(refusal.model, model) and refusal.question == question
            if is_asked_again and model.integrity == "Digest":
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
        for refusal in self.refusals_of(model):
            if refusal.waived != question:
                return Note(reason=refusal.reason, message=refusal.message)
        return None

    def is_known_to_fail(self, release: Release) -> bool:
        if release.measurement and release.measurement.verdict is Verdict.FAIL:
            return True
        refusals = self.refusals_of(release.model) if release.model else []
        return any(not each.vetoed or self.vetoes.stands(each) for each in refusals)

    def is_in_good_standing(self, release: Release) -> bool:
        """Such a release may be gone back to with no comparison."""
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


def _cause(refusal: RefusedCandidate) -> str:
    return f"{refusal.reason}: {refusal.message}"
