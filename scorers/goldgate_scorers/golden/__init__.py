"""Golden sets from the files that people already have."""

from goldgate_scorers.golden.reading import (
    MAX_CASES,
    Changes,
    changes_between,
    plain_case,
    read_cases,
    read_cases_file,
)

__all__ = ["MAX_CASES", "Changes", "changes_between", "plain_case", "read_cases", "read_cases_file"]
