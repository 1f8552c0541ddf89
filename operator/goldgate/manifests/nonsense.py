"""What wrong answers would score on a suite, as far as code alone can tell."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from goldgate.api.suite import LoadedSuite
from goldgate.gate.decision import counted, named_cases
from goldgate.gate.signal import is_weak
from goldgate_scorers.cases import Case
from goldgate_scorers.decoys import Decoy, Decoys, Trick
from goldgate_scorers.errors import GraderError
from goldgate_scorers.graders.judge import Judge
from goldgate_scorers.graders.outcomes import Reported, State
from goldgate_scorers.scorer import Scorer

DECOYS = "decoys"
TRICKS = {
    DECOYS: "giving nonsense, silence or another case's answer",
    Trick.COMMONEST: "always giving the commonest answer",
    Trick.LISTING: "listing every answer",
    Trick.ECHO: "echoing the input",
}
_LOPSIDED = 0.7


@dataclass(frozen=True)
class Nonsense:
    """What answers that need no model score on a suite."""

    best: dict[str, float]
    """The best decoy's score, for each case that has decoys and needs no server."""
    judged: int
    """The cases with decoys that are graded by a judge, their end state or the team's own agent."""
    tricks: dict[str, float]
    """What each scores, on the cases that need no server."""
    answers: list[int]
    """How many cases expect each answer, the commonest first."""
    is_mostly_idle: bool
    """The commonest answer is to do nothing."""

    @property
    def best_trick(self) -> tuple[str, float] | None:
        return max(self.tricks.items(), key=lambda trick: trick[1], default=None)

    def warnings(self) -> Iterator[str]:
        if len(self.answers) < 2:
            return
        share = self.answers[0] / sum(self.answers)
        if share >= _LOPSIDED and not self.is_mostly_idle:
            yield (
                f"the suite is lopsided: {share:.0%} of its answers are the same, so a Pass rests"
                " on the rest; add cases that expect something else"
            )
        # Only labels can be listed without having seen the golden set.
        has_labels = 2 * len(self.answers) <= sum(self.answers)
        to_beat = max(0.5, share, self.tricks.get(DECOYS, 0))
        for trick in (Trick.LISTING, Trick.ECHO) if has_labels else (Trick.ECHO,):
            if (score := self.tricks.get(trick, 0)) > to_beat:
                yield (
                    f"{TRICKS[trick]} scores {score:.2f}; use a stricter grader, such as exact, or"
                    " toolCalls in strict order"
                )

    def cautions(self) -> Iterator[str]:
        if len(self.answers) == 1 and self.answers[0] > 1:
            yield (
                f"one answer is expected throughout ({counted(self.answers[0], 'case')}), so a"
                " model that always gives it cannot be told from one that is right"
            )

    @property
    def score(self) -> float | None:
        return fmean(self.best.values()) if self.best else None

    @property
    def max_signal(self) -> float:
        """The signal of a perfect model, if each judge fails every decoy."""
        earned = [1 - score for score in self.best.values()] + [1.0] * self.judged
        return fmean(earned) if earned else 0.0

    def shortfall(self, min_signal: float) -> str | None:
        if not is_weak(self.max_signal, min_signal):
            return None
        ids = [case for case, score in self.best.items() if is_weak(1 - score, min_signal)]
        cause = (
            f"wrong answers get credit in {named_cases(ids)}: add a grader of the answer or of the"
            " calls, or a stricter one"
            if ids
            else "doing nothing is right in every case: add cases that expect an answer or a call"
        )
        return (
            f"even a perfect model would score {self.max_signal:.3g} above nonsense, under"
            f" minSignal ({min_signal:g}), so nothing can pass; {cause}"
        )


def nonsense_on(suite: LoadedSuite) -> Nonsense:
    decoys, best, judged, played = _decoys_without_judges(suite), {}, 0, []
    for case in decoys.sample:
        graders, has_decoys = decoys.scorer.graders(case).values(), bool(decoys.of(case))
        if decoys.scorer.pairwise(case) and not has_decoys:
            judged += 1
            continue
        if any(isinstance(each, Judge | State | Reported) for each in graders):
            judged += has_decoys
            continue
        if has_decoys:
            best[case.id] = _best(case, decoys)
        if has_decoys or decoys.answer_of(case):
            played.append(case)
    tricks = {DECOYS: fmean(best.values())} if best else {}
    for trick in Trick if played else ():
        tricks[trick] = fmean(_earned(case, decoys, trick) for case in played)
    is_idle = bool(decoys.answers) and not decoys.of(decoys.answers[0][0])
    return Nonsense(best, judged, tricks, list(map(len, decoys.answers)), is_idle)


def _decoys_without_judges(suite: LoadedSuite) -> Decoys:
    scorer = Scorer(suite.graders, tools=suite.agent.graded_tools, judges=False)
    return Decoys(suite.cases, scorer, suite.agent.system)


def grader_crashes(suite: LoadedSuite) -> Iterator[str]:
    """What a team's own graders raise on the decoys, as they would on a model's poor answer."""
    decoys, ids = _decoys_without_judges(suite), defaultdict(list)
    for case in decoys.sample:
        trajectories = (decoys.trajectory(case, decoy) for decoy in Decoy)
        for name, cause in decoys.scorer.crashes(case, trajectories).items():
            ids[name].append((case.id, cause))
    for name, found in ids.items():
        cases = named_cases([case for case, _ in found])
        yield f"grader {name} crashes on a wrong answer in {cases}: {found[0][1]}; fix the grader"


def _earned(case: Case, decoys: Decoys, trick: Trick) -> float:
    try:
        return decoys.scorer.grade(case, decoys.tricked(case, trick)).score
    except GraderError:
        return 0.0


def _best(case: Case, decoys: Decoys) -> float:
    scores = []
    for decoy in decoys.of(case):
        with suppress(GraderError):
            scores.append(decoys.scorer.grade(case, decoys.trajectory(case, decoy)).score)
    # As in the gate, a case on which no decoy can be graded earns nothing.
    return max(scores, default=1.0)
