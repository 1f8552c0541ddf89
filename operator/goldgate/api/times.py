"""Schedules and lengths of time, as people write them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import Field

Duration = Annotated[str, Field(max_length=16, pattern=r"^([0-9]{1,4}(\.[0-9]{1,4})?[dhms])+$")]
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_DAYS = "sun mon tue wed thu fri sat"
_MONTHS = "- jan feb mar apr may jun jul aug sep oct nov dec"
_NUMBERS = {name: str(n) for names in (_DAYS, _MONTHS) for n, name in enumerate(names.split())}


def length_of(duration: str) -> timedelta:
    parts = re.findall(r"([\d.]+)(\w)", duration)
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in parts))


def for_croniter(schedule: str) -> str:
    """It reads a range such as 5-5 as every value, where cron and Argo CD read 5."""

    def single(found: re.Match[str]) -> str:
        first, last = (_NUMBERS.get(end.lower(), end).lstrip("0") for end in found.groups())
        return found[1] if first == last else found[0]

    return re.sub(r"(\w+)-(\w+)(?:/\d+)?", single, schedule)


def check_cron(value: str) -> str:
    from croniter import croniter

    # Six fields would mean seconds, and a random field would never be due.
    is_plain = len(value.split()) in (1, 5) and "r" not in (f[0] for f in value.lower().split())
    if not (is_plain and croniter.is_valid(for_croniter(value), strict=True)):
        raise ValueError('write five cron fields, such as "0 3 * * 1", or @daily or @weekly')
    return value
