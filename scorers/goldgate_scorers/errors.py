"""The errors that callers are expected to handle."""

from pydantic import ValidationError


class InputError(ValueError):
    """Something a person wrote is wrong. The message says where, and what to do."""


class GraderError(Exception):
    """A grader could not judge a trial, which is neither a pass nor a wrong answer."""


def describe(error: ValidationError, *, limit: int = 5) -> str:
    """One line that names each bad field, without echoing its value."""
    problems = []
    for item in error.errors(include_url=False)[:limit]:
        place = ".".join(str(part) for part in item["loc"])
        unknown = item["type"] == "extra_forbidden"
        cause = "unknown key" if unknown else item["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    if error.error_count() > limit:
        problems.append(f"and {error.error_count() - limit} more")
    return "; ".join(problems)
