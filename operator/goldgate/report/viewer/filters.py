"""The ways to narrow a run's cases. Unlike statuses they overlap: a case can break and be flaky."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from goldgate.gate.arrays import MARKED_CHANGE
from goldgate.report.data import CaseResult, CaseStatus
from goldgate.report.words import change


class Show(StrEnum):
    ALL = "all"
    VIOLATION = "violation"
    MUST_PASS = "must-pass"
    BROKE = "broke"
    MENDED = "mended"
    FLAKY = "flaky"
    SHORT = "short"
    NEVER = "never"
    UNSCORED = "unscored"


class Filter(NamedTuple):
    title: str
    meaning: str
    keeps: Callable[[CaseResult], bool]


FILTERS = {
    Show.ALL: Filter("All", "every case, the worst first", lambda _: True),
    Show.VIOLATION: Filter(
        "Violation", "broke a security rule", lambda case: case.status is CaseStatus.VIOLATION
    ),
    Show.MUST_PASS: Filter(
        "Must pass",
        "is marked mustPass, and failed",
        lambda case: case.status is CaseStatus.MUST_PASS_FAILED,
    ),
    Show.BROKE: Filter(
        "Broke", "fell by more than half the scale", lambda c: (change(c) or 0) < -MARKED_CHANGE
    ),
    Show.MENDED: Filter(
        "Mended", "rose by more than half the scale", lambda c: (change(c) or 0) > MARKED_CHANGE
    ),
    Show.FLAKY: Filter(
        "Flaky", "got the full score only sometimes", lambda case: 0 < case.passes < case.trials
    ),
    Show.SHORT: Filter(
        "Falls short", "missed the full score in some trial", lambda case: case.passes < case.trials
    ),
    Show.NEVER: Filter(
        "Never passed",
        "no trial got the full score, nor any of a baseline: is the case right?",
        lambda case: case.trials > 0 and not (case.passes or case.baseline_passes),
    ),
    Show.UNSCORED: Filter("No score", "was lost, or not reached", lambda case: not case.trials),
}
