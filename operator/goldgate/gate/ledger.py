"""The rounds that were asked for and the trials that came back, in whatever order."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from goldgate.api.models import Side
from goldgate.gate.arrays import BASELINE, CANDIDATE, ROUNDING, Floats
from goldgate.gate.evidence import Question, Round, Trial, TrialKey
from goldgate_scorers.errors import InputError

ROW = {Side.CANDIDATE: CANDIDATE, Side.BASELINE: BASELINE}


@dataclass(slots=True)
class Sheet:
    """One round's scores."""

    number: int
    chances: Floats
    chosen: Floats
    """1 where the case is run."""
    scores: Floats
    """A row for each side, a column for each case."""
    size: int
    awaited: int
    lost: int = 0


class Ledger:
    def __init__(self, question: Question) -> None:
        paired = question.compare and question.reference is None
        self.sides = (Side.BASELINE, Side.CANDIDATE) if paired else (Side.CANDIDATE,)
        self.sheets: list[Sheet] = []
        self.asked = self.received = 0
        self.lost = dict.fromkeys(Side, 0)
        self.first_loss: tuple[TrialKey, str] | None = None
        self.violations: dict[Side, dict[TrialKey, str]] = {side: {} for side in Side}
        self.failures: dict[Side, Counter[str]] = {side: Counter() for side in Side}
        self._question = question
        self._runs = np.zeros(len(question.cases))
        self._awaited: dict[TrialKey, tuple[Sheet, int]] = {}
        # Sparse, as every case may bring graders with names of its own.
        self._metrics: dict[str, list[tuple[int, int, int, float]]] = defaultdict(list)

    def open(self, round_: Round) -> list[TrialKey]:
        sheet = self._new_sheet(round_)
        keys = []
        for position in np.flatnonzero(sheet.chosen).tolist():
            for side in self.sides:
                key = TrialKey(side, self._question.cases[position].id, int(self._runs[position]))
                self._awaited[key] = sheet, position
                keys.append(key)
        return keys

    def add(self, trial: Trial) -> Sheet:
        key = trial.key
        if key not in self._awaited:
            raise InputError(
                f"trial {key.number} of case {key.case!r} for the {key.side} "
                "was added before, or no round asked for it"
            )
        sheet, position = self._awaited.pop(key)
        sheet.awaited -= 1
        self.received += 1
        if trial.violation is not None:
            self.violations[key.side][key] = trial.violation
        if (cause := _why_lost(trial)) is not None:
            sheet.lost += 1
            self.lost[key.side] += 1
            self.first_loss = min(self.first_loss or (key, cause), (key, cause))
            return sheet
        sheet.scores[ROW[key.side], position] = min(max(trial.score, 0.0), 1.0)
        if trial.failure:
            self.failures[key.side][trial.failure] += 1
        if sheet.number <= self._question.trials:
            for name, value in trial.metrics.items():
                self._metrics[name].append((ROW[key.side], sheet.number - 1, position, value))
        return sheet

    def add_whole(self, round_: Round, scores: Floats) -> Sheet:
        sheet = self._new_sheet(round_)
        rows = len(self.sides)
        usable = (np.abs(scores[:rows] - 0.5) <= 0.5) & (sheet.chosen > 0)
        np.copyto(sheet.scores[:rows], scores[:rows], where=usable)
        sheet.awaited = 0
        sheet.lost = sheet.size - int(np.count_nonzero(usable))
        self.received += sheet.size
        if sheet.lost:
            for side in self.sides:
                self.lost[side] += sheet.size // rows - int(np.count_nonzero(usable[ROW[side]]))
        return sheet

    def table(self, side: Side) -> Floats:
        """Every score of one side, a row for each round."""
        return np.array([sheet.scores[ROW[side]] for sheet in self.sheets])

    def metric_names(self) -> list[str]:
        return sorted(self._metrics)

    def opening(self, metric: str) -> Floats:
        """A metric in the first `trials` rounds: by side, round and case."""
        values = np.full((2, self._question.trials, len(self._question.cases)), np.nan)
        if metric == "score":
            for row, sheet in enumerate(self.sheets[: self._question.trials]):
                values[:, row] = sheet.scores
        else:
            for side, row, position, value in self._metrics.get(metric, ()):
                values[side, row, position] = value
        return values

    def _new_sheet(self, round_: Round) -> Sheet:
        cases, number = len(self._question.cases), len(self.sheets) + 1
        if round_.number != number:
            raise InputError(f"round {round_.number} is out of turn: round {number} is next")
        chances = np.array(round_.probabilities, dtype=np.float64)
        positions = round_.chosen
        if (
            chances.shape != (cases,)
            or not 0 <= min(positions, default=-1) <= max(positions) < cases
        ):
            raise InputError(f"round {number} was not planned for these {cases} cases")
        chosen = np.zeros(cases)
        chosen[list(positions)] = 1
        least = chances.min()
        if not (least > 0 and chances.max() <= 1 and (chances - chosen).max() < 1):
            raise InputError(f"the cases of round {number} cannot come from its probabilities")
        if number <= self._question.trials and least < 1:
            raise InputError(f"round {number} must run every case")
        size = int(np.count_nonzero(chosen)) * len(self.sides)
        sheet = Sheet(number, chances, chosen, np.full((2, cases), np.nan), size, awaited=size)
        self.sheets.append(sheet)
        self._runs += chosen
        self.asked += size
        return sheet


def _why_lost(trial: Trial) -> str | None:
    if trial.lost is not None:
        return trial.lost
    for name, value in (("score", trial.score), *trial.metrics.items()):
        if not -ROUNDING <= value <= 1 + ROUNDING:
            return f"its {name} is {value}, not a number from 0 to 1"
    return None
