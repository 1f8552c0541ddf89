"""What the rounds that the gate has looked at add up to, by side and then by case."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from goldgate.api.models import Side
from goldgate.gate.arrays import CANDIDATE, Floats, score_table
from goldgate.gate.evidence import GateInput, ScoredTrial
from goldgate.gate.ledger import ROW, Sheet
from goldgate_scorers.grades import Failure

_CHARACTERS_PER_TOKEN = 4


def mean_tokens(trials: Sequence[ScoredTrial]) -> tuple[float, float] | None:
    """As `StoredFacts` has them. The output goes by its length where no server counted it."""
    outputs = [t.output_tokens or (t.characters or 0) / _CHARACTERS_PER_TOKEN for t in trials]
    if not any(outputs):
        return None
    return round(fmean(t.input_tokens or 0 for t in trials), 1), round(fmean(outputs), 1)


class Moments:
    """Of an amount that a trial may have."""

    def __init__(self, cases: int) -> None:
        self.counts, self._sums, self._squares = np.zeros((3, len(ROW), cases))

    def add(self, values: Floats) -> None:
        """A row for each side, with NaN where there is none."""
        known = np.fmax(values, 0)
        self.counts += values >= 0
        self._sums += known
        self._squares += known * known

    @property
    def means(self) -> Floats:
        """0 for a case that has none."""
        means: Floats = self._sums / np.maximum(self.counts, 1)
        return means

    @property
    def variances(self) -> Floats:
        """Of the means. NaN for a case with fewer than two trials."""
        scatter = np.maximum(self._squares - self._sums * self.means, 0)
        pairs = self.counts * (self.counts - 1)
        variances: Floats = scatter / np.where(pairs > 0, pairs, np.nan)
        return variances


class Sums:
    """A rival that is not run has here what was stored of it."""

    def __init__(self, question: GateInput) -> None:
        self._cases, cases = question.cases, len(question.cases)
        self.asked = np.zeros(cases)
        """Of the candidate."""
        self.failures: Counter[str] = Counter()
        """The candidate's."""
        self.scores = Moments(cases)
        self.output_tokens, self.all_tokens = Moments(cases), Moments(cases)
        self.estimated_tokens = Moments(cases)
        """The output, going by its length."""
        self.tool_faults = np.zeros((len(ROW), cases))
        self.cut_offs, self.silences = np.zeros((2, len(ROW), cases))
        self.hedged = np.zeros((len(ROW), cases), dtype=bool)
        self.crediting: set[str] = set()
        """The unproven graders that have given any side any credit."""
        self.replies: dict[Side, dict[int, str]] = {side: {} for side in ROW}
        """The first of each case."""
        self.answers_vary = False
        for side, stored in question.rivals.items():
            if stored is not None:
                self._add_stored(question, side)

    @property
    def scored(self) -> Floats:
        return self.scores.counts

    @property
    def means(self) -> Floats:
        """The candidate's, with 0 for a case that has no score."""
        means: Floats = self.scores.means[CANDIDATE]
        return means

    def observe(self, sheet: Sheet) -> None:
        self.asked += sheet.chosen
        self.scores.add(sheet.scores)
        if not sheet.trials:
            return
        inputs, outputs, characters = amounts = np.full((3, *sheet.scores.shape), np.nan)
        rows, positions = [ROW[t.key.side] for _, t in sheet.trials], [p for p, _ in sheet.trials]
        found = [(t.input_tokens, t.output_tokens, t.characters) for _, t in sheet.trials]
        amounts[:, rows, positions] = np.array(found, dtype=np.float64).T
        self._add_tokens(inputs, outputs)
        self.estimated_tokens.add(characters / _CHARACTERS_PER_TOKEN)
        for position, trial in sheet.trials:
            self._note(position, trial)
        sheet.trials.clear()

    def _note(self, position: int, trial: ScoredTrial) -> None:
        side = trial.key.side
        if trial.failure and side is Side.CANDIDATE:
            self.failures[trial.failure] += 1
        if trial.tool_fault:
            self.tool_faults[ROW[side], position] += 1
        if trial.hedged:
            self.hedged[ROW[side], position] = True
        if trial.failure == Failure.CUT_OFF:
            self.cut_offs[ROW[side], position] += 1
        if trial.characters == 0 and not trial.score:
            self.silences[ROW[side], position] += 1
        if unproven := self._cases[position].unproven:
            self.crediting.update(name for name in unproven if trial.metrics.get(name, 0) > 0)
        if trial.reply and self.replies[side].setdefault(position, trial.reply) != trial.reply:
            self.answers_vary = True

    def _add_tokens(self, inputs: Floats, outputs: Floats) -> None:
        # A server that does not count says 0.
        inputs, outputs = (np.where(each > 0, each, np.nan) for each in (inputs, outputs))
        self.output_tokens.add(outputs)
        self.all_tokens.add(inputs + outputs)

    def _add_stored(self, question: GateInput, side: Side) -> None:
        ids, row = [case.id for case in question.cases], ROW[side]
        table = score_table(question.rivals[side] or {}, ids, "the stored baseline")
        scores, inputs, outputs = np.full((3, *self.hedged.shape), np.nan)
        for scores[row] in table:
            self.scores.add(scores)
        if facts := question.stored_facts.get(side):
            unknown = (np.nan, np.nan)
            inputs[row], outputs[row] = np.array([facts.tokens.get(id, unknown) for id in ids]).T
            self.hedged[row] = np.isin(ids, list(facts.hedged))
            # Only their means are kept, which count as exact.
            for _ in range(2):
                self._add_tokens(inputs, outputs)
                self.estimated_tokens.add(outputs)
