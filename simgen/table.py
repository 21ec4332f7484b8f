"""Tables as plain dictionaries of equally long arrays, and the units of their columns.

`pandas.DataFrame(table)` and `astropy.table.Table(table)` both take one as it is.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = tuple[Array, ...]
Table = dict[str, Array]
Column = TypeVar("Column", bound=Any)  # An array, or anything that is indexed as one.

# glibc returns freed memory to the system until it has seen a large array freed, so every block
# of work would fault its pages in afresh, which doubles the time. This shows it one.
np.empty(30 * 2**20, np.uint8)

_COLUMNS_IN = {
    "Jy": "flux flux_err peak_flux peak_flux_err true_flux max_flux mean_flux peak quiescent "
    "rms rms_min rms_max local_rms",
    "d": "mjd t0 duration period",
    "s": "exposure",
    "Hz": "frequency reference_frequency",
    "deg": "ra dec beam_major beam_minor centre_ra centre_dec",
}
UNITS = {name: unit for unit, names in _COLUMNS_IN.items() for name in names.split()}
"""A column's name fixes its unit, in memory and in every file."""


def length(table: Table) -> int:
    """Count the rows."""
    return len(next(iter(table.values()), ()))


def take(table: dict[str, Column], rows: Array | slice) -> dict[str, Column]:
    """Select rows by index, mask or slice."""
    return {name: column[rows] for name, column in table.items()}


def concatenate(tables: Sequence[Table]) -> Table:
    """Stack tables that have the same columns."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def in_common(tables: Sequence[Table]) -> Table:
    """Stack the columns that all the tables have."""
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    return concatenate([{name: table[name] for name in shared} for table in tables])


def completed(table: Table, blanks: Mapping[str, Any]) -> Table:
    """Give the columns named in `blanks`, cast to its types; any that is absent holds its blank."""
    filled = {n: np.full(length(table), blanks[n]) for n in blanks if n not in table} | table
    return {name: filled[name].astype(type(blank)) for name, blank in blanks.items()}


class Stack:
    """A table that is filled block by block, in arrays allocated once for `capacity` rows."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._used = capacity, 0
        self._columns: Table = {}

    def append(self, table: Table) -> None:
        """Copy in a table's rows."""
        stop = self._used + length(table)
        for name, values in table.items():
            if name not in self._columns:
                self._columns[name] = np.empty(self._capacity, values.dtype)
            elif values.itemsize > self._columns[name].itemsize:  # Longer text.
                self._columns[name] = self._columns[name].astype(values.dtype)
            self._columns[name][self._used : stop] = values
        self._used = stop

    @property
    def table(self) -> Table:
        """The rows so far."""
        return take(self._columns, slice(self._used))


def factorise(column: Array) -> tuple[Array, Array]:
    """Give the sorted distinct values and each row's index in them; quick on long runs."""
    changes = np.ones(len(column) + 1, bool)
    changes[1:-1] = column[1:] != column[:-1]
    bounds = changes.nonzero()[0]
    firsts = column[bounds[:-1]]
    values = np.unique(firsts)
    return values, values.searchsorted(firsts).repeat(bounds[1:] - bounds[:-1])


def rows_by(column: Array) -> dict[Any, Array]:
    """List the rows that have each distinct value, in the values' sorted order."""
    values, code = factorise(column)
    rows = np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code)))
    return dict(zip(values.tolist(), rows[:-1], strict=True))


def rows_with(keys: Array, wanted: Array) -> Array:
    """Give the first row that has each wanted key, or -1."""
    import pandas as pd

    distinct, first = np.unique(keys, return_index=True)
    return np.append(first, -1)[pd.Index(distinct).get_indexer(wanted)]


def digest(table: Table) -> int:
    """Hash a whole table to one number, which changes with any value and with the rows' order."""
    return int(group_keys(*table.values(), np.arange(length(table))).sum())


def group_keys(*columns: Array) -> Array:
    """Hash each row to a non-negative int64.

    The key depends on the values alone, so one source gets one group in every file that
    holds it, and cross-validation keeps it on one side. Make groups from names and whole numbers:
    the last bits of a computed float differ between processors.
    """
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype.kind == "f":
            bits = np.nan_to_num(column, nan=-np.inf).astype(np.float64).view(np.uint64)
        elif column.dtype.kind in "iub":
            bits = column.astype(np.uint64)
        else:
            values, codes = factorise(column)
            digests = (hashlib.blake2b(str(v).encode(), digest_size=8) for v in values.tolist())
            bits = np.frombuffer(b"".join(one.digest() for one in digests), "<u8")[codes]
        key = (key ^ bits) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        key ^= key >> np.uint64(29)
    return (key >> np.uint64(1)).astype(np.int64)
