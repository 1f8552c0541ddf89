from datetime import datetime

import pytest
from pydantic import ValidationError

from goldgate.api.policy import GatePolicySpec, Window
from goldgate.release.holds import is_open, next_opening

WEEKEND = Window(kind="deny", schedule="0 16 * * 5", duration="64h", time_zone="Asia/Dubai")
OFFICE = Window(kind="allow", schedule="0 9 * * 1-5", duration="7h30m", time_zone="Europe/Berlin")
ALWAYS = Window(kind="deny", schedule="* * * * *", duration="1h")


def allow(schedule, duration):
    return Window(kind="allow", schedule=schedule, duration=duration)


@pytest.mark.parametrize(
    ("windows", "now", "opening"),
    [
        ([], "01-11T12:00", "01-11T12:00"),
        # 11 January 2030 is a Friday, and Dubai is four hours ahead.
        ([WEEKEND], "01-11T11:59:59.9", "01-11T11:59:59.9"),
        ([WEEKEND], "01-11T12:00", "01-14T04:00"),
        ([WEEKEND], "01-14T03:59:59.9", "01-14T04:00"),
        ([WEEKEND], "01-14T04:00", "01-14T04:00"),
        ([OFFICE], "01-10T15:29", "01-10T15:29"),
        ([OFFICE], "01-10T15:30", "01-11T08:00"),
        ([OFFICE, WEEKEND], "01-11T12:30", "01-14T08:00"),
        # The clocks go forward that Sunday.
        ([OFFICE], "03-30T12:00", "04-01T07:00"),
        ([OFFICE, ALWAYS], "01-10T12:00", None),
        ([allow("0 9 * * 5-5", "1h")], "01-10T09:00", "01-11T09:00"),
        ([allow("0 09-9/2 * 1-jan FRI-5,1-2", "1.5h")], "01-11T10:29", "01-11T10:29"),
        ([allow("0 09-9/2 * 1-jan FRI-5,1-2", "1.5h")], "01-11T10:30", "01-14T09:00"),
    ],
)
def test_when_a_promotion_may_begin(windows, now, opening):
    now, opening = (each and datetime.fromisoformat(f"2030-{each}Z") for each in (now, opening))
    assert (is_open(windows, now), next_opening(windows, now)) == (now == opening, opening)


@pytest.mark.parametrize(
    "field",
    [
        *({"timeZone": zone} for zone in ("Dubai", "../etc/passwd", "Asia")),
        *({"duration": length} for length in ("0h", "64", "1 h")),
        *({"schedule": cron} for cron in ("0 0 30 2 *", "* * * * * *", "Friday")),
    ],
)
def test_a_window_that_cannot_mean_what_was_meant_is_invalid(field):
    with pytest.raises(ValidationError):
        Window.model_validate(WEEKEND.to_json() | field)


def test_a_freeze_or_a_requirement_has_nothing_judged_anew():
    timed = GatePolicySpec(windows=[WEEKEND], requires=[{"namespace": "a", "rollout": "b"}])
    assert timed.digest == GatePolicySpec().digest
