"""A table's columns as Arrow arrays that are loaded when asked for, and tables held in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from simgen.core.errors import InputError

Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Stored:
    """What a table holds.

    `separator` is set where the cells are text to be parsed, and `commented` counts the rows
    that were put out of use with a '#'. `nested` names the columns of lists or of records.
    A row of a table that is not `numbered` can't be named in a message. `notes` are for its
    account.
    """

    names: list[str]
    rows: int
    load: Callable[[int], Column]
    units: Mapping[str, str] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    separator: str | None = None
    decimal_comma: bool = False
    commented: int = 0
    nested: tuple[str, ...] = ()
    numbered: bool = True
    notes: tuple[str, ...] = ()


def from_memory(table: Any) -> Stored:
    """Hold a DataFrame, an astropy or Arrow table, or a dictionary of columns."""
    if isinstance(table, pa.Table):
        return from_arrow(table)
    if hasattr(table, "colnames"):
        return from_astropy(table)
    if hasattr(table, "iloc"):
        from pandas.api.types import is_scalar

        named = [name for name in table.index.names if name and name not in table.columns]
        frame = table.reset_index(named) if named else table
        names, series = list(map(str, frame.columns)), [one for _, one in frame.items()]
        lists = [n for i, n in enumerate(names) if len(frame) and not is_scalar(series[i].iat[0])]
        return Stored(names, len(frame), lambda i: arrow_column(series[i]), nested=tuple(lists))
    if isinstance(table, Mapping):
        from astropy.table import QTable

        try:
            return from_astropy(QTable(dict(table), copy=False))
        except (ValueError, TypeError) as error:
            raise InputError(f"the columns don't make a table: {error}.") from error
    raise InputError(
        f"a {type(table).__name__} is not a table; give a path, a DataFrame or an astropy Table."
    )


def from_arrow(table: pa.Table) -> Stored:
    """Wrap an Arrow table as a `Stored`, with the units in its schema."""
    return with_schema(table.schema, len(table), table.column)


def from_dataset(parts: Any) -> Stored:
    """Hold a Parquet dataset. Its rows span files, so messages give no row numbers."""
    names = parts.schema.names
    # `count_rows` can count a whole file where only some of its row groups are meant.
    rows = sum(group.num_rows for file in parts.get_fragments() for group in file.row_groups)
    stored = with_schema(parts.schema, rows, lambda i: parts.to_table([names[i]])[0])
    return replace(stored, numbered=False)


def with_schema(schema: pa.Schema, rows: int, load: Callable[[int], Column]) -> Stored:
    """Make a `Stored` with an Arrow schema's names and units, whose columns `load` reads."""
    nested = tuple(column.name for column in schema if pa.types.is_nested(column.type))
    return Stored(schema.names, rows, load, field_units(schema), nested=nested)


def field_units(schema: pa.Schema) -> dict[str, str]:
    """Give the units that an Arrow schema states."""
    return {f.name: (f.metadata or {}).get(b"unit", b"").decode() for f in schema}


def from_astropy(table: Any) -> Stored:
    """Hold an astropy table: times become MJDs in UTC, and coordinates an ICRS `ra` and `dec`."""
    columns: dict[str, Any] = {}
    units = {}
    for name, column in table.columns.items():
        if hasattr(column, "jd1") and hasattr(column, "mjd"):
            columns[name], units[name] = _utc_mjd(column, name), "MJD"
        elif hasattr(column, "transform_to"):
            for axis in {"ra", "dec"} - set(table.colnames):
                columns[axis], units[axis] = getattr(column.icrs, axis).deg, "deg"
        else:
            columns[name] = column.to("d") if hasattr(column, "jd1") else column
            units[name] = str(getattr(columns[name], "unit", None) or "")
    held = list(columns.values())
    return Stored(list(columns), len(table), lambda index: arrow_column(held[index]), units)


def in_memory(columns: Mapping[str, Any], units: Mapping[str, str] | None = None) -> Stored:
    """Hold arrays or HDF5 datasets. Those with further axes are left out."""
    names = [name for name, column in columns.items() if len(column.shape) == 1]
    rows = len(columns[names[0]]) if names else 0
    return Stored(names, rows, lambda index: arrow_column(columns[names[index]][:]), units or {})


def _utc_mjd(times: Any, name: str) -> Any:
    from astropy.time import ScaleValueError
    from astropy.utils import iers

    try:
        with iers.conf.set_temp("auto_download", False):
            return times.utc.mjd
    except (ScaleValueError, IndexError) as error:
        raise InputError(f"the times in '{name}' can't be put in UTC; convert them.") from error


def arrow_column(column: Any) -> Column:
    """Convert an array, a Series or an astropy column. Further axes become lists."""
    if hasattr(column, "iloc"):
        try:
            return pa.array(column)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers and words together.
            return pa.array(column.to_numpy().astype(str), mask=column.isna().to_numpy())
    values = np.asarray(getattr(column, "unmasked", column))
    if values.ndim > 1:
        items = arrow_column(column.reshape(-1, *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(items, values.shape[1])
    if len(values) and isinstance(values[0], np.ndarray):  # Lists of several lengths.
        return pa.array([row.tolist() for row in values])
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    mask = np.asarray(getattr(column, "mask", False))
    try:
        array = pa.array(values, mask=np.broadcast_to(mask, values.shape) if mask.any() else None)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        array = pa.array(values.astype(str))
    return array.cast(pa.string()) if pa.types.is_binary(array.type) else array
