"""The files of trajectories and scores that `run` and `check` write."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldgate.cli.labels.files import as_csv
from goldgate.cli.output import progress
from goldgate.cli.report_files import check_writable, write_file
from goldgate.evaluation.exports import Replayed, replayed_in
from goldgate.gate.findings import counted
from goldgate.release.runs import Run
from goldgate.store.evidence import trajectory_key
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError


@dataclass(frozen=True)
class TrialFiles:
    trajectories: Path | None
    scores: Path | None

    def __post_init__(self) -> None:
        if self.scores and self.scores.suffix.lower() != ".csv":
            raise InputError(f"{self.scores}: the scores are written as CSV, so end it in .csv")
        if self.trajectories and self.trajectories.suffix.lower() not in (".jsonl", ".json"):
            raise InputError(f"{self.trajectories}: end it in .jsonl")
        for path in filter(None, (self.trajectories, self.scores)):
            check_writable(path)

    def write(self, store: Store, runs: Sequence[Run]) -> None:
        replayed = replayed_in(store, runs) if self.trajectories or self.scores else []
        if self.trajectories:
            write_file(self.trajectories, _lines(store, replayed))
        if self.scores:
            rows = [
                (t.key.case, each.model, str(t.key.number), f"{t.score:.15g}", t.violation or "")
                for each in replayed
                for t in (stored.trial for stored in each.trials)
                if t.lost is None
            ]
            header = ("case_id", "model", "trial", "score", "violation")
            write_file(self.scores, [as_csv([header, *rows])])


def _lines(store: Store, replayed: Sequence[Replayed]) -> Iterator[bytes]:
    missing = 0
    for each in replayed:
        for stored, text in store.evidence.with_trajectories(each.trials, trajectory_key):
            if text is None:
                missing += 1
                continue
            key = stored.trial.key
            line = {"case": key.case, "model": each.model, "trial": key.number}
            whole = json.dumps(line | {"trajectory": json.loads(text)}, ensure_ascii=False)
            yield f"{whole}\n".encode(errors="backslashreplace")
    if missing:
        progress(
            f"warning: no trajectory of {counted(missing, 'trial')}, lost or too large to keep"
        )
