"""A check from its request to its result, with the baseline file's part in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from goldgate.api.baseline_file import BaselineFile
from goldgate.evaluation.bill import Bill
from goldgate.evaluation.check import Checked, CheckRequest, check, remembered
from goldgate.evaluation.local import LocalGate
from goldgate.gate.decision import Decision, Verdict, counted
from goldgate.library.blocking import finished
from goldgate.library.stderr import progress
from goldgate.manifests.outputs import read_baseline_file, swap_baseline_file
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import report_data
from goldgate.queries.runs import RunChoice
from goldgate.queries.withholding import withheld
from goldgate.release.runs import Consent, Run
from goldgate.report.data import Report
from goldgate.report.markdown import markdown
from goldgate.report.status import models_text
from goldgate.report.text import decision_text
from goldgate.report.words import calls_text, facts, paragraphs
from goldgate.store.store import Store
from goldgate_scorers.metering import metered
from goldgate_scorers.withholding import Withholder


@dataclass(frozen=True, repr=False)
class CheckResult:
    """It is true only if the candidate may be released, so `assert result` is the gate."""

    decision: Decision
    """The verdict with its findings and figures."""
    trials: int
    model_calls: int
    judge_calls: int
    baseline_updated: bool
    checked: Checked
    store: Store

    @property
    def verdict(self) -> Verdict:
        return self.decision.verdict

    @property
    def passed(self) -> bool:
        """False also for a Pass that waits for a person."""
        return self.checked.is_cleared

    @property
    def run(self) -> str | None:
        """The id that `goldgate view --run` takes. None if it was refused before any trial."""
        return self.checked.run.id if self.checked.run else None

    @property
    def bill(self) -> Bill | None:
        """What a verdict would cost, where `estimate` or `max_calls` stopped it after a round."""
        return self.checked.bill

    def report(self) -> Report:
        if self.run:
            return report_data.answer(self.store, RunChoice(run=self.run))
        return Report(decision=self.decision, candidate=self.checked.models.candidate)

    def to_json(self) -> dict[str, Any]:
        """What `goldgate check -o json` prints."""
        checked, run = self.checked, self.checked.run
        calls = {"modelCalls": self.model_calls, "judgeCalls": self.judge_calls}
        return self.decision.to_json() | {
            "run": self.run,
            "integrity": run and run.candidate.integrity,
            "digest": run and run.candidate.sha256,
            "models": checked.models.model_dump(mode="json"),
            "reused": checked.reused,
            "baselineUpdated": self.baseline_updated,
            "held": checked.is_held,
            "totals": {"trials": self.trials, **calls},
            "bill": self.bill and self.bill.model_dump(mode="json"),
        }

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        parts = [decision_text(self.decision), models_text(**dict(self.checked.models))]
        if self.run:
            explained = explanation.answer(self.store, ExplainChoice(run=self.run, cases=0))
            calls = calls_text(self.model_calls, self.judge_calls)
            held = "a person must approve it: check again with --approve"
            said = {
                "First lost trial": explained.first_loss,
                "In all": f"{counted(self.trials, 'trial')}, {calls}",
                "Held": self.checked.is_held and held,
                **(self.bill.facts() if self.bill else {}),
            }
            parts.append(paragraphs(facts(said)))
        return "\n\n".join(parts)

    def _repr_markdown_(self) -> str:
        return markdown(self.report())


def judge(
    gate: LocalGate,
    request: CheckRequest,
    file: BaselineFile | None = None,
    *,
    update: Path | None = None,
    approve: bool = False,
    retry: bool = False,
) -> CheckResult:
    """`update` is where the baseline file is, if the outcome is to be recorded in it."""
    approval = Consent(by="--approve") if approve else None
    again = partial(check, gate, request, update=bool(update), approval=approval, retry=retry)
    with metered() as calls:
        checked, new_file = finished(again(file)), None
        runs = [*checked.runs]
        while update:
            new_file = checked.new_file or remembered(gate.store, checked, file)
            new_file = None if new_file == file else new_file
            if new_file is None or swap_baseline_file(update, file, new_file):
                break
            file = read_baseline_file(update)
            if checked.new_file:
                progress(f"{update} has changed, so the candidate is judged against that")
                checked = finished(again(file))
                runs += checked.runs
    if new_file:
        progress(f"{update} is updated, and pins {new_file.baseline.name}")
    decision = withheld(checked.decision, [Withholder.of(request.suite.cases).protected])
    counts = _trials(runs), calls["model"], calls["judge"]
    return CheckResult(decision, *counts, new_file is not None, checked, gate.store)


def _trials(runs: Sequence[Run]) -> int:
    return sum(each.status.decision.trials for each in runs if each.status.decision)
