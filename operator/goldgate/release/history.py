"""A target's releases: its baseline, what serves, what served before and what was refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from goldgate.api.baseline_file import VIOLATIONS_KEPT, BaselineFile, PinnedScores, Refusal, Tries
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.target import Values
from goldgate.gate.decision import Verdict
from goldgate.release.run_parts import Note
from goldgate.release.runs import Run

RELEASES_KEPT = 5
REFUSALS_KEPT = 100
VIOLATION_BYTES_KEPT = 4 * 2**20


def is_same(one: ModelIdentity | None, other: ModelIdentity | None) -> bool:
    return one is not None and other is not None and one.fingerprint == other.fingerprint


@dataclass(frozen=True, kw_only=True)
class Pin:
    model: ModelIdentity
    run: str | None = None
    """The run whose baseline trials are its scores."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """How a release last did on the suite."""

    inputs: str
    verdict: Verdict
    finding: Note
    score: float | None = None
    baseline_score: float | None = None


@dataclass(frozen=True, kw_only=True)
class Release:
    """Something that is or was serving."""

    values: Values
    model: ModelIdentity | None = None
    """Unknown for some of what served before goldgate came."""
    requested: ModelRef | None = None
    baseline: Pin | None = None
    """The baseline of its time."""
    measurement: Measurement | None = None
    patched: bool = False
    """goldgate wrote the values, rather than finding them."""
    overridden: bool = False
    suite: str | None = None
    """The suite on which it last showed no security violation."""
    is_compared: bool = True
    """While it serves, a candidate must hold its level too. Choosing a baseline waives that."""
    draws: str | None = None
    """The set of seeds on which it won its place, if that is known."""
    unverified: str | None = None
    """Why the check of the live server showed nothing."""

    def is_candidate_of(self, run: Run) -> bool:
        return is_same(self.model, run.candidate)


@dataclass(frozen=True, kw_only=True)
class ReleaseHistory:
    baseline: Pin | None = None
    served: Release | None = None
    previous: list[Release] = field(default_factory=list)
    """Newest first."""
    refused: list[Refusal] = field(default_factory=list)
    tries: Tries = field(default_factory=Tries)

    @classmethod
    def of_file(cls, file: BaselineFile) -> "ReleaseHistory":
        served = Release(
            values={}, model=file.served, is_compared=file.compare_served, draws=file.served_draws
        )
        return cls(
            baseline=Pin(model=file.baseline),
            served=served if file.served else None,
            refused=file.refused,
            tries=file.tries,
        )

    def as_file(
        self, baseline: ModelIdentity, scores: PinnedScores | None, served: PinnedScores | None
    ) -> BaselineFile:
        """`served` are the scores of what is serving."""
        return BaselineFile(
            baseline=baseline,
            scores=scores,
            served=self.served.model if self.served else None,
            served_scores=served,
            served_draws=self.served.draws if self.served else None,
            compare_served=self.served is None or self.served.is_compared,
            refused=self.refused,
            tries=self.tries,
        )

    def serving(self, release: Release, earlier: Sequence[Release]) -> "ReleaseHistory":
        previous = [
            each
            for each in earlier
            if not is_same(each.model, release.model) and each.values != release.values
        ]
        baseline = release.baseline or self.baseline
        return replace(self, served=release, baseline=baseline, previous=previous[:RELEASES_KEPT])

    def refusing(self, refusal: Refusal) -> "ReleaseHistory":
        """A veto outlives whatever is said of the model later."""
        for earlier in self.refused:
            if earlier.vetoed and is_same(earlier.model, refusal.model):
                refusal = _with_veto_of(earlier, refusal)
        refused = [refusal, *self.forgiving(refusal.model).refused]
        # A run of plain rejections must not push out a block, and nothing pushes out a veto.
        refused.sort(key=lambda each: not (each.is_blocked or each.vetoed))
        kept = [*refused[:REFUSALS_KEPT], *(r for r in refused[REFUSALS_KEPT:] if r.vetoed)]
        return replace(self, refused=list(_within_size(kept)))

    def vetoing(self, veto: Refusal) -> "ReleaseHistory":
        """Of a model that was not the candidate, and that stays blocked if it was."""
        earlier = next((each for each in self.refused if is_same(each.model, veto.model)), None)
        if earlier and earlier.is_blocked:
            veto = veto.model_copy(update={"outcome": earlier.outcome})
        return self.refusing(veto)

    def forgiving(self, model: ModelIdentity) -> "ReleaseHistory":
        refused = [each for each in self.refused if not is_same(each.model, model)]
        return replace(self, refused=refused)

    def unblocking(self, refusal: Refusal, waived: str | None = None) -> "ReleaseHistory":
        """A block is lifted. A rejection is remembered, and no longer keeps it from a run."""
        if refusal.is_blocked and not refusal.vetoed:
            return self.forgiving(refusal.model)
        update = {"outcome": "Rejected", "question": None, "waived": waived}
        return self.refusing(refusal.model_copy(update=update))


def _within_size(refused: Sequence[Refusal]) -> Iterator[Refusal]:
    """Every reconcile reads them. A veto that loses its trajectories still stands."""
    room = VIOLATION_BYTES_KEPT
    for refusal in refused:
        kept = []
        for violation in refusal.violations:
            room -= len(violation.model_dump_json().encode())
            if room > 0:
                kept.append(violation)
        yield refusal.model_copy(update={"violations": kept})


def _with_veto_of(earlier: Refusal, refusal: Refusal) -> Refusal:
    new = {violation.case for violation in refusal.violations}
    violations = [*refusal.violations, *(v for v in earlier.violations if v.case not in new)]
    update = {
        "vetoed": True,
        "veto_suite": refusal.veto_suite or earlier.veto_suite,
        "violations": violations[:VIOLATIONS_KEPT],
    }
    return refusal.model_copy(update=update)
