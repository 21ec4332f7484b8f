"""A catalogue cut into patches of sky, whose sources share their images."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from simgen import table
from simgen.core.lightcurves import LightCurves
from simgen.pipeline.association import group_positions, unit_vectors
from simgen.pipeline.images import as_images
from simgen.table import Array, Table

_MOST_IN_A_PATCH = 2500
_PATCH_ROWS, _FEWEST_TO_HALVE = 2**20, 500
_BATCH_ROWS = 2**19
_LINK = 6  # In median distances to the nearest source; a Poisson field has no gaps so wide.
_FEWEST_IN_A_CLUMP = 5


def find_patches(sources: Table, counts: Array) -> tuple[Array, Array]:
    """Number each source's patch, and give its degrees from the centre of its field.

    A patch is a field or, with none named, a clump on the sky. It is halved across its longest
    axis, until one smooth surface can describe an image's gain, and its `counts` of rows take
    little memory. Sources that have no positions go to the two halves in turn.
    """
    patch = table.factorise(sources.get("field", np.zeros(len(counts))))[1]
    where, most = np.full((len(patch), 3), np.nan), len(patch)
    if "ra" in sources:
        where, most = unit_vectors(sources["ra"], sources["dec"]), _MOST_IN_A_PATCH
        patch = patch if patch.any() else _clumps(sources["ra"], sources["dec"], where)
    where -= centres(where, patch)
    offset = np.degrees(np.linalg.norm(where, axis=1)).astype(np.float32)
    where, count = np.nan_to_num(where), patch.max() + 1
    waiting = [*table.rows_by(patch).values()]
    while waiting:
        rows = waiting.pop()
        if len(rows) > (most if counts[rows].sum() <= _PATCH_ROWS else _FEWEST_TO_HALVE):
            along = where[rows] @ np.linalg.eigh(np.cov(where[rows].T))[1][:, -1]
            along *= np.sign(along[0] - np.median(along))  # An eigenvector has no sign of its own.
            along = along if "ra" in sources else np.arange(len(rows)) % 2
            low, high = np.array_split(rows[np.argsort(along, kind="stable")], 2)
            patch[high], count = count, count + 1
            waiting += [low, high]
    return patch, offset


def centres(where: Array, group: Array) -> Array:
    """Give each of some unit vectors the mean direction of its group."""
    total = np.column_stack([np.bincount(group, axis) for axis in np.nan_to_num(where.T)])
    return (total / np.linalg.norm(total, axis=1, keepdims=True).clip(1e-9))[group]


def deal_out(patch: Array, counts: Array) -> list[Array]:
    """List the sources of whole patches, in batches of a size that is quick to work on.

    Patches are dealt out in a fixed random order, so the first batches are a fair sample.
    """
    rows = np.bincount(patch, counts)
    dealt = np.argsort(table.group_keys(np.arange(len(rows))))
    batch = np.empty(len(rows), int)
    batch[dealt] = (np.cumsum(rows[dealt]) - rows[dealt]) // _BATCH_ROWS
    order = np.lexsort((patch, batch[patch]))
    return np.split(order, np.flatnonzero(np.diff(batch[patch[order]])) + 1)


def on_images(curves: LightCurves) -> LightCurves:
    """Give each `patch` among the sources its own epochs, one for each image.

    The patch takes the place of `field`, whose name becomes `field_name`. Measurements gain
    `delay`, their own time less their image's.
    """
    kept = {n: c for n, c in curves.measurements.items() if n not in ("ra", "dec")}
    part = replace(curves, measurements=kept)
    epoch, own = part.measurements["epoch"], part.sources["patch"]
    size = table.length(curves.epochs)
    pair, pairs = pd.factorize(np.repeat(own * size, part.counts) + epoch, sort=True)
    epochs = table.take(curves.epochs, pairs % size)
    named = {"field_name": epochs["field"]} if "field" in epochs else {}
    epochs |= named | {"field": pairs // size}
    sources = part.sources | {"field": own}
    if "field" in part.sources:
        sources["field_name"] = part.sources["field"]
    measured = part.measurements | {"epoch": pair}
    part = replace(part, sources=sources, epochs=epochs, measurements=measured)
    part, image = as_images(part)
    delay = (epochs["mjd"] - part.epochs["mjd"][image])[pair].astype(np.float32)
    return replace(part, measurements=part.measurements | {"delay": delay})


def _clumps(ra: Array, dec: Array, where: Array) -> Array:
    known = np.flatnonzero(np.isfinite(where).all(axis=1))
    distinct = np.unique(where[known].round(5), axis=0)  # Twins would make the spacing seem nil.
    if len(distinct) < 2 * _FEWEST_IN_A_CLUMP:
        return np.zeros(len(ra), int)
    spacing = np.median(KDTree(distinct).query(distinct[:: len(distinct) // 5000 + 1], [2])[0])
    leader = group_positions(ra, dec, _LINK * np.degrees(spacing))
    stray = (np.bincount(leader)[leader] < _FEWEST_IN_A_CLUMP)[known]
    if stray.all():
        return np.zeros(len(ra), int)
    settled = known[~stray]
    leader[known[stray]] = leader[settled[KDTree(where[settled]).query(where[known[stray]])[1]]]
    leader[~np.isfinite(where).all(axis=1)] = -1
    return np.unique(leader, return_inverse=True)[1]
