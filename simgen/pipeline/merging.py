"""Light curves of different sources, each set with epochs of its own, put end to end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simgen import table
from simgen.core.lightcurves import NOT_NEW, LightCurves, offsets_of
from simgen.table import Array, Table


def with_used_epochs(curves: LightCurves) -> LightCurves:
    """Drop the epochs that have no measurement, and renumber the rest."""
    import pandas as pd

    epoch, used = pd.factorize(curves.measurements["epoch"], sort=True)
    measured = curves.measurements | {"epoch": epoch.astype(np.int32)}
    return replace(curves, epochs=table.take(curves.epochs, used), measurements=measured)


def merged(parts: Sequence[LightCurves]) -> LightCurves:
    """Join catalogues of different sources on the union of their epochs; keep the first `meta`."""
    if len(parts) == 1:
        return parts[0]
    epochs, rows = merged_epochs([part.epochs for part in parts])
    moved = [on_epochs(part, epochs, own) for part, own in zip(parts, rows, strict=True)]
    return replace(
        moved[0],
        sources=stacked([part.sources for part in moved]),
        measurements=stacked([part.measurements for part in moved]),
        offsets=offsets_of(np.concatenate([part.counts for part in parts])),
    )


def merged_epochs(tables: Sequence[Table]) -> tuple[Table, list[Array]]:
    """Give one table with each image once, and for each of `tables` its rows in that."""
    epochs, lengths = stacked(tables), [table.length(one) for one in tables]
    blank, owner = np.zeros(sum(lengths), int), np.repeat(np.arange(len(tables)), lengths)
    field, band = (table.factorise(epochs.get(name, blank))[1] for name in ("field", "band"))
    follows = (np.diff(owner) == 0) & (np.diff(field) == 0)
    if np.any(follows & (np.diff(band) < 0)):  # Simulated bands are in order of frequency.
        band = np.unique(band, return_index=True)[1][band]
    # Images that one table tells apart stay apart, though they began together.
    again = np.r_[False, follows & (np.diff(band) == 0) & (np.diff(epochs["mjd"]) == 0)]
    place = np.arange(len(owner))
    keys = place - np.maximum.accumulate(place * ~again[: len(owner)]), epochs["mjd"], band, field
    order, first = np.lexsort(keys), place == 0
    for key in keys:
        first[1:] |= np.diff(key[order]) != 0
    row = np.empty(len(order), np.int32)
    row[order] = np.cumsum(first) - 1
    return table.take(epochs, order[first]), np.split(row, np.cumsum(lengths)[:-1])


def on_epochs(curves: LightCurves, epochs: Table, rows: Array) -> LightCurves:
    """Move curves to another table of `epochs`, in which their own have these `rows`."""
    measured = curves.measurements | {"epoch": rows[curves.measurements["epoch"]]}
    return replace(curves, epochs=epochs, measurements=measured)


def stacked(tables: Sequence[Table]) -> Table:
    """Stack tables. A column that one of them lacks is blank there."""
    like = {name: column for one in tables for name, column in one.items()}
    return table.concatenate([filled(one, like) for one in tables])


def filled(rows: Table, like: Table) -> Table:
    """Give a table the columns of another, blank where it lacks them."""
    count, blanks = table.length(rows), {"f": np.nan, "i": NOT_NEW, "U": ""}
    return {
        name: rows[name] if name in rows else np.full(count, blanks.get(c.dtype.kind, 0), c.dtype)
        for name, c in like.items()
    }
