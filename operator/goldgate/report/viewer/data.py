"""What each of the viewer's pages says."""

from goldgate.api.reasons import Reason
from goldgate.api.rollout import Phase, SeenRollout
from goldgate.gate.decision import Interval
from goldgate.release.history import Period
from goldgate.report.data import CaseResult, Example, Report
from goldgate.report.ranking import Ranking
from goldgate.report.standing import status_warnings
from goldgate.report.viewer.filters import Show
from goldgate.targets.values import short_name
from goldgate_scorers.model import Model

_HELD = (
    Reason.WINDOW_CLOSED,
    Reason.AWAITING_ENVIRONMENT,
    Reason.AWAITING_MERGE,
    Reason.ROLLOUT_PAUSED,
    Reason.WORKLOAD_PAUSED,
)


class RunLine(Model):
    """A run in a list. It has no text from a case or a model."""

    id: str
    namespace: str
    rollout: str
    time: str
    kind: str
    candidate: str
    baseline: str | None = None
    state: str
    """Its verdict, or else a word such as Running."""
    reason: str | None = None
    outcome: str | None = None
    """What then became of the candidate."""
    mean: float | None = None
    baseline_mean: float | None = None
    change: Interval | None = None
    cases: int = 0
    is_open: bool = False


class RolloutLine(Model):
    namespace: str
    rollout: str
    state: str
    """Its phase."""
    tone: str | None = None
    """Held or Blocked, if it waits for something else than the gate."""
    why: str
    warnings: list[str] = []
    serving: str | None = None
    serving_score: float | None = None
    baseline: str | None = None
    candidate: str | None = None
    run: str | None = None
    """The candidate's."""
    time: str | None = None
    is_open: bool = False
    has_runs: bool = True

    @classmethod
    def of(cls, rollout: SeenRollout, recorded: "RolloutLine | None") -> "RolloutLine":
        """As its status says. `recorded` is what is known from its runs, if it has had any."""
        status, is_current = rollout.status, rollout.is_current
        promoted = status.serving.name if status.serving else None
        # Only the short name follows what someone else has put in the workload.
        short = status.short.serving if status.short else None
        serving = promoted if not short or (promoted and short_name(promoted) == short) else short
        is_stuck = (
            status.phase is Phase.PENDING and not Reason(status.reason or "").is_ordinary_wait
        )
        tone = "Held" if status.reason in _HELD else "Blocked" if is_stuck else None
        return cls(
            namespace=rollout.metadata.namespace,
            rollout=rollout.metadata.name,
            state=status.phase if is_current and status.phase else Phase.PENDING,
            tone=tone if is_current else None,
            why=(status.message or "") if is_current else rollout.headline,
            warnings=status_warnings(status),
            serving=serving,
            serving_score=recorded.serving_score
            if recorded and recorded.serving == serving
            else None,
            baseline=status.baseline.name if status.baseline else None,
            candidate=status.candidate if is_current else None,
            run=status.run if is_current and recorded else None,
            time=status.phase_since if is_current else None,
            is_open=is_current and not rollout.is_settled,
            has_runs=recorded is not None,
        )


class Overview(Model):
    rollouts: list[RolloutLine]
    runs: list[RunLine]
    """Of `check` and `run`, the latest first."""
    has_more: bool


class Refused(Model):
    model: str
    outcome: str
    reason: str


class RolloutPage(Model):
    standing: RolloutLine
    releases: list[Period]
    """The latest first."""
    runs: list[RunLine]
    has_more: bool
    refused: list[Refused]


class CaseLine(CaseResult):
    question: str


class RunPage(Model):
    line: RunLine
    summary: str
    report: Report | None
    """Without its cases. None while there is no decision."""
    ranking: Ranking | None
    statuses: dict[str, int]
    """Of all the cases."""
    trials: int
    """The candidate's."""
    mean: float | None
    baseline_mean: float | None
    capabilities: list[str]
    counts: dict[Show, int]
    """What each filter would leave of the cases that match the search and the capability."""
    cases: list[CaseLine]
    """One page of them."""
    page: int
    pages: int


class TrialLine(Model):
    number: int
    score: float | None
    """None if it was lost."""
    violation: bool


class Source(Model):
    """A model that has trials of the case: a side of the run, or another that `run` ranked."""

    id: str
    title: str
    model: str
    trials: list[TrialLine]


class Column(Model):
    id: str
    """Its source's."""
    trial: int | None


class CasePage(Model):
    line: RunLine
    example: Example
    """Its baseline is the left column, and its candidate the right."""
    sources: list[Source]
    left: Column | None
    right: Column
    about: dict[str, str]
    """What is expected, and the case's notes."""
    place: int | None
    """Among the cases that the filters leave, from 1."""
    count: int
    previous: "Neighbour | None"
    next: "Neighbour | None"


class Neighbour(Model):
    id: str
