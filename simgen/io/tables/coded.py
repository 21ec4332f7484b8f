"""Columns with few distinct values, held as those values and an index for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from simgen.table import Array, factorise

Rows = dict[str, Any]
"""A table some of whose columns are `Coded`."""


@dataclass(frozen=True, eq=False)
class Coded:
    """Distinct `values` in rising order, and each row's index in them, or -1 for none."""

    values: Array
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Coded":
        return Coded(self.values, self.codes[rows])

    @classmethod
    def of(cls, column: Array) -> "Coded":
        """Code a column of integers, float64 or text, without sorting it."""
        if column.dtype.kind == "U":
            values, codes = factorise(column)
            return cls(values, codes.astype(np.int32))
        if column.dtype.kind == "i" and len(column):
            low, high = int(column.min()), int(column.max())
            if high - low < 4 * len(column):  # Few enough to tick off.
                place = np.subtract(column, low, dtype=np.intp)
                used = np.zeros(high - low + 1, bool)
                used[place] = True
                rank: Array = np.cumsum(used, dtype=np.int32) - 1
                codes = place.astype(np.int32) if used.all() else rank.take(place)
                return cls(np.flatnonzero(used) + low, codes)
        if np.count_nonzero(changes := column[1:] != column[:-1]) < len(column) // 8:
            starts = np.flatnonzero(np.r_[True, changes])  # Long runs, as of an image's rows.
            runs = cls.of(column[starts])
            return cls(runs.values, np.repeat(runs.codes, np.diff(starts, append=len(column))))
        hashed = pa.array(column.view(f"i{column.itemsize}")).dictionary_encode()
        distinct = hashed.dictionary.to_numpy().view(column.dtype)
        values, rank = np.unique(distinct, return_inverse=True)
        coded = cls(values, rank.astype(np.int32)[hashed.indices.to_numpy()])
        del hashed, distinct
        release_memory(len(coded))
        return coded

    @classmethod
    def repeated(cls, value: str, count: int) -> "Coded":
        """Make a column of `count` rows that all hold `value`, as an integer if it reads as one."""
        whole = value.isdecimal() and len(value) < 19 and str(int(value)) == value
        return cls(np.array([int(value) if whole else value]), np.zeros(count, np.int32))

    def without(self, words: Sequence[str]) -> "Coded":
        """Mark as missing (code -1) the rows whose value is written as one of the `words`."""
        numbers = [int(word) for word in words if word.lstrip("-").isdecimal()]
        kept = ~np.isin(self.values, words if self.values.dtype.kind == "U" else numbers)
        rank = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(self.codes.dtype)
        return self if kept.all() else Coded(self.values[kept], rank[self.codes])

    def text(self) -> Array:
        """Give each row's value as text, with '' for none."""
        return np.array([*map(str, self.values.tolist()), ""])[self.codes]

    def as_text(self) -> "Coded":
        """Give the same column with text for its values, and '' for none."""
        return Coded.of(np.array([*map(str, self.values.tolist()), ""]))[self.codes]

    def rows_in(self, other: "Coded") -> Array:
        """For each row, find a row of `other` with the same value, or -1."""
        both = concatenate([self, other])
        found = np.full(len(both.values) + 1, -1)
        found[both.codes[len(self) :]] = np.arange(len(other))
        found[-1] = -1
        return found[both.codes[: len(self)]]


def concatenate(parts: Sequence[Coded]) -> Coded:
    """Join columns end to end. If any holds text, so does the result."""
    values, rank = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
    ranks = np.split(rank, np.cumsum([len(part.values) for part in parts])[:-1])
    codes = [np.append(new, -1)[part.codes] for new, part in zip(ranks, parts, strict=True)]
    return Coded(values, np.concatenate(codes))


def release_memory(rows: int) -> None:
    """Give back what Arrow has freed, which NumPy can't reuse, if a table is large."""
    if rows > 2**21:
        pa.default_memory_pool().release_unused()


def stack(tables: Sequence[Rows]) -> Rows:
    """Join tables end to end. A column that one of them lacks is empty there."""
    if len(tables) == 1:
        return tables[0]
    stacked: Rows = {}
    for name, like in {name: rows[name] for rows in tables for name in rows}.items():
        parts: list[Any] = [
            rows[name] if name in rows else _empty(like, len(next(iter(rows.values()))))
            for rows in tables
        ]
        stacked[name] = concatenate(parts) if isinstance(like, Coded) else np.concatenate(parts)
    return stacked


def _empty(like: Coded | Array, count: int) -> Coded | Array:
    if isinstance(like, Coded):
        return Coded(like.values[:0], np.full(count, -1))
    return np.zeros(count, bool) if like.dtype == bool else np.full(count, np.nan)


def combinations(given: Sequence[Coded | Array]) -> tuple[Array, Array]:
    """Number the distinct combinations of values, in sorted order.

    Returns
    -------
    One row that has each combination, and each row's combination.
    """
    columns = [column if isinstance(column, Coded) else Coded.of(column) for column in given]
    columns = [
        c for c in columns[:-1] if len(c.values) > 1 or c.codes.min(initial=0) < 0
    ] + columns[-1:]
    key, size = columns[0].codes, len(columns[0].values) + 1
    for column in columns[1:]:
        width = len(column.values) + 1
        if size * width >= 2**62:
            coded = Coded.of(key)
            key, size = coded.codes, len(coded.values)
        size *= width
        key = np.multiply(key, width, dtype=np.int32 if size < 2**31 else np.int64)
        key += column.codes
    del columns
    coded = Coded.of(key)
    example = np.empty(len(coded.values), np.int64)
    example[coded.codes.astype(np.intp)] = np.arange(len(key))
    return example, coded.codes
