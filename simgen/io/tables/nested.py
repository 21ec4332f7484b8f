"""A row for each measurement, from lists and records that are nested to any depth.

A field's *path* is its name after those of what holds it, as in `diaSource.psfFlux`. A *part* is
a list or record that has a field of times.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simgen.core.errors import InputError
from simgen.io.tables.stored import Column, Stored

_ROW = "(row)"
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


def unnest(
    stored: Stored, is_time: Callable[[str], object], flux: str | None, sets: list[list[str]]
) -> Stored:
    """Give a row for each measurement, from the lists or records that hold a light curve.

    The parts that are read are the first of `sets` that the table has, or else its only list of
    times and the records like it. They are stacked, and the other columns are repeated. If the rows
    have a time and a `flux` of their own, only parts with that field count.
    """
    held = {n: stored.load(stored.names.index(n)) for n in stored.nested}
    plain = [n for n in stored.names if n not in held]
    listed = dict(found for n, column in held.items() for found in _paths(n, column.type))
    keys = [path for path in listed if is_time(_leaf(path))]
    keys = [path for path in keys if not flux or f"{_holder(path)}.{flux}" in listed]
    if not (keys or any(map(is_time, plain))):  # The times may be in a table of epochs.
        keys = [path for path in listed if listed[path]]
    if not (parts := {_holder(path): path for path in reversed(keys)}):
        return stored
    chosen: list[str] = next(filter(None, ([p for p in s if p in parts] for s in sets)), [])
    lists = [part for part in parts if listed[parts[part]]] or [*parts]
    if not chosen and len(lists) > 1:
        raise InputError(
            "each row holds several light curves; choose one with `columns=time=PATH`, "
            f"where PATH is {' or '.join(parts[part] for part in lists)}."
        )
    chosen = chosen or [part for part in parts if _leaf(parts[part]) == _leaf(parts[lists[0]])]
    whole = pa.table(held | {_ROW: np.arange(stored.rows)})
    tables = [_laid_out(whole, parts[part], parts.keys() - {part, ""}) for part in chosen]
    if _leaf(parts[chosen[0]]) in plain:  # The row itself is a record like the list's.
        like = [f for f in tables[0].schema if f.name in plain]
        own = {f.name: stored.load(stored.names.index(f.name)).cast(f.type) for f in like}
        tables.append(pa.table(own | {_ROW: whole[_ROW]}))
    rows = pa.concat_tables(tables, promote_options="permissive")
    inner = [n for n in rows.column_names if n != _ROW]
    names = [n for n in plain if n not in inner and not is_time(n)] + inner

    def load(index: int) -> Column:
        if names[index] in inner:
            return rows[names[index]]
        return stored.load(stored.names.index(names[index])).take(rows[_ROW])

    lost = [p for p in [*plain, *listed] if p not in names and _leaf(p) not in names]
    left = {p if _holder(p) in (*chosen, "") else _holder(p) for p in lost} | {*parts} - {*chosen}
    notes = (*stored.notes, *(f"'{part}' was not read." for part in sorted(left) if part))
    return replace(stored, names=names, rows=len(rows), load=load, nested=(), notes=notes)


def _laid_out(rows: pa.Table, key: str, others: set[str]) -> pa.Table:
    """Flatten to a row for each value of the field at path `key`, without the parts in `others`."""
    while True:
        while any(map(pa.types.is_struct, rows.schema.types)):
            rows = rows.flatten()
        lists = {f.name: f.type.value_type for f in rows.schema if isinstance(f.type, _LISTS)}
        if (first := next((n for n in lists if f"{key}.".startswith(f"{n}.")), None)) is None:
            break
        # A list of records stands alone. Other lists run side by side.
        beside = [n for n, items in lists.items() if not pa.types.is_struct(items)]
        beside = [n for n in beside if _holder(n) == _holder(first)] if first in beside else [first]
        lengths = {n: pc.list_value_length(rows[n]).fill_null(0).to_numpy() for n in beside}
        for other in (n for n in beside if (lengths[n] != lengths[first]).any()):
            raise InputError(
                f"the lists in '{first}' and '{other}' differ in length; keep only those "
                "that have an item for each measurement."
            )
        around = rows.drop_columns([*lists]).take(np.repeat(np.arange(len(rows)), lengths[first]))
        items = {n: pc.list_flatten(rows[n]) for n in beside}
        rows = pa.table({n: around[n] for n in around.column_names} | items)
    rows = rows.drop_columns([*lists])
    own = {_leaf(path): rows[path] for path in rows.column_names if _holder(path) == _holder(key)}
    for path in (p for p in rows.column_names if _holder(p) not in (*others, _holder(key))):
        own[path if _leaf(path) in own else _leaf(path)] = rows[path]
    forced = {"forced": pa.repeat(True, len(rows))} if "forced" in _holder(key).lower() else {}
    return pa.table(forced | own)


def _paths(path: str, kind: pa.DataType, listed: bool = False) -> Iterator[tuple[str, bool]]:
    """Give the path of each field in a column, and whether it is in a list."""
    if isinstance(kind, _LISTS):
        yield from _paths(path, kind.value_type, True)
    elif pa.types.is_struct(kind):
        for part in kind:
            yield from _paths(f"{path}.{part.name}", part.type, listed)
    else:
        yield path, listed


def _holder(path: str) -> str:
    return path.rpartition(".")[0]


def _leaf(path: str) -> str:
    return path.rpartition(".")[2]
