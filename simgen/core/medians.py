"""Medians of many short runs at once."""

from itertools import pairwise

import numpy as np

from simgen.core.compiled import loop
from simgen.core.lightcurves import offsets_of
from simgen.table import Array

MAD_TO_SIGMA = 1.482602218505602
_SORTED_AT_ONCE = 2**16


def medians(values: Array, offsets: Array) -> Array:
    """Give the median of each values[offsets[i]:offsets[i + 1]], ignoring NaN; NaN if none."""
    return order_statistics(values, offsets)[0]


def group_medians(values: Array, group: Array, groups: int = 0) -> Array:
    """Give the median of each group's values, ignoring NaN; `group` numbers them from 0."""
    offsets = offsets_of(np.bincount(group, minlength=groups))
    return medians(values[np.argsort(group, kind="stable")], offsets)


def order_statistics(values: Array, offsets: Array) -> Array:
    """Give each run's median, median absolute deviation, least and greatest value."""
    counts = np.diff(offsets)
    result = np.full((4, len(counts)), np.nan)
    # Runs of one length make a matrix, whose rows NumPy sorts with vector instructions.
    order = np.argsort(counts, kind="stable")
    for first, last in pairwise(np.flatnonzero(np.diff(counts[order], prepend=0, append=0))):
        length = counts[order[first]]
        for start in range(first, last, step := max(1, _SORTED_AT_ONCE // length)):
            runs = order[start : min(start + step, last)]
            rows = np.empty((len(runs), length))
            _gather(values, offsets, runs, rows)
            rows.sort()
            _read_sorted(rows, runs, result)
    return result


@loop
def _gather(values: Array, offsets: Array, runs: Array, rows: Array) -> None:
    for row, run in enumerate(runs):
        for i in range(np.uint64(rows.shape[1])):
            rows[row, i] = values[np.uint64(offsets[run]) + i]


@loop
def _read_sorted(rows: Array, runs: Array, result: Array) -> None:
    for row, run in enumerate(runs):
        n = rows.shape[1]
        while n and np.isnan(rows[row, n - 1]):
            n -= 1
        if n:
            centre = (rows[row, (n - 1) // 2] + rows[row, n // 2]) / 2
            # The k values nearest the median are adjacent, so the best such window is sought.
            lower = upper = np.inf
            for i in range(n - (n - 1) // 2):
                lower = min(lower, max(centre - rows[row, i], rows[row, i + (n - 1) // 2] - centre))
            for i in range(n - n // 2):
                upper = min(upper, max(centre - rows[row, i], rows[row, i + n // 2] - centre))
            result[0, run], result[1, run] = centre, (lower + upper) / 2
            result[2, run], result[3, run] = rows[row, 0], rows[row, n - 1]
