"""One case of a run, with its trials and what is stored of each."""

from collections.abc import Sequence
from functools import cached_property

from goldgate.api.models import Side
from goldgate.release.run_parts import RunKind
from goldgate.release.runs import Run
from goldgate.report.steps import TrialRecord
from goldgate.store import browsing
from goldgate.store.evidence import StoredTrial
from goldgate.store.store import Store
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.grades import TrialGrade
from goldgate_scorers.trajectory import Trajectory
from goldgate_scorers.values import as_text


class StoredCase:
    def __init__(self, store: Store, run: Run, id: str) -> None:
        self._store, self._run = store, run
        if (position := store.evidence.positions(run.asked.suite).get(id)) is None:
            raise InputError(f"run {run.id} has no such case")
        self._id, self._position = id, position

    @cached_property
    def case(self) -> Case:
        return self._store.evidence.case(self._run.asked.suite, self._id)

    def withhold(self, text: str) -> str:
        return self._store.evidence.withholder(self._run.asked.suite)(text)

    def trials(self, side: Side, run: Run | None = None) -> list[StoredTrial]:
        """In its run, or in another of the same suite."""
        return browsing.trials_of_case(self._store, run or self._run, side, self._position)

    def recorded(self, stored: StoredTrial | None) -> TrialRecord:
        if stored is None:
            return TrialRecord(absent="No trial of this case had a score when the verdict came.")
        if stored.trial.lost is not None:
            return TrialRecord(stored.trial, absent=f"The trial was lost: {_cause(stored)}")
        grade = TrialGrade.model_validate_json(stored.grade) if stored.grade else None
        key = stored.trajectory_key
        if key is None:
            return TrialRecord(stored.trial, grade, absent="The trajectory was too large to keep.")
        text = self._store.evidence.trajectories([key]).get(key)
        if text is None:
            return TrialRecord(stored.trial, grade, absent="The trajectory has expired.")
        return TrialRecord(stored.trial, grade, Trajectory.model_validate_json(text))


def question_of(case: Case) -> str:
    asked = (m.get("content") for m in reversed(case.messages or []) if m.get("role") == "user")
    return case.input or as_text(next(asked, ""))


def telling(trials: Sequence[StoredTrial], *, best: bool) -> StoredTrial | None:
    """The best or the worst of those that have a score."""
    scored = [stored for stored in trials if stored.trial.lost is None]
    return (max if best else min)(scored, key=_merit) if scored else None


def telling_pair(
    rival: Sequence[StoredTrial], own: Sequence[StoredTrial], *, mended: bool
) -> tuple[StoredTrial | None, StoredTrial | None]:
    """Two trials on the same draws, if any such show the change. Otherwise each side's extreme."""
    extremes = telling(rival, best=not mended), telling(own, best=mended)
    partners = {each.trial.key.number: each for each in rival if each.trial.lost is None}
    is_violation = bool(extremes[1] and extremes[1].trial.violation)
    pairs = [
        (partners[each.trial.key.number], each)
        for each in own
        if each.trial.key.number in partners and each.trial.lost is None
        if bool(each.trial.violation) == is_violation
    ]

    def gap(pair: tuple[StoredTrial, StoredTrial]) -> float:
        return (pair[0].trial.score - pair[1].trial.score) * (-1 if mended else 1)

    widest = max(pairs, key=gap, default=None)
    return widest if widest and (is_violation or gap(widest) > 0) else extremes


def have_same_draws(run: Run, one: StoredTrial | None, other: StoredTrial | None) -> bool:
    is_paired = run.asked.checks.paired or run.kind is RunKind.SCORE
    return bool(is_paired and one and other and one.trial.key.number == other.trial.key.number)


def _merit(stored: StoredTrial) -> tuple[bool, float]:
    return not stored.trial.violation, stored.trial.score


def first_loss(store: Store, run: Run) -> str | None:
    """With what the server or the grader said, which a finding leaves out."""
    stored = browsing.first_lost(store, run)
    return f"case {stored.trial.key.case}: {_cause(stored)}" if stored else None


def _cause(stored: StoredTrial) -> str | None:
    said = TrialGrade.model_validate_json(stored.grade).lost if stored.grade else None
    return said or stored.trial.lost
