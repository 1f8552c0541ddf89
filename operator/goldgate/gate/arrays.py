"""Scores as arrays, in which NaN marks a trial that was lost or not run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

CANDIDATE, BASELINE = 0, 1
"""The rows of a round's scores."""

ROUNDING = 1e-9
"""Scores are sums and products of floats, so closer than this is equal."""


def padded(scores: Sequence[Sequence[float]]) -> Floats:
    """One column for each case, one row for each trial."""
    table = np.full((max([1, *map(len, scores)]), len(scores)), np.nan)
    for position, column in enumerate(scores):
        table[: len(column), position] = column
    return table


def case_counts(table: Floats) -> Floats:
    counts: Floats = (~np.isnan(table)).sum(axis=0, dtype=np.float64)
    return counts


def case_means(table: Floats) -> Floats:
    counts = case_counts(table)
    means: Floats = np.nansum(table, axis=0) / np.where(counts > 0, counts, np.nan)
    return means


def case_variances(table: Floats) -> Floats:
    """From trial to trial; NaN for a case with fewer than two."""
    counts = case_counts(table)
    squares = np.nansum((table - case_means(table)) ** 2, axis=0)
    variances: Floats = squares / np.where(counts > 1, counts - 1, np.nan)
    return variances


def case_medians(table: Floats) -> Floats:
    medians = np.full(table.shape[1], np.nan)
    scored = case_counts(table) > 0
    if scored.any():
        medians[scored] = np.nanmedian(table[:, scored], axis=0)
    return medians


def known_mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None
