"""The positions of sources, and the groups of those that a pipeline has duplicated."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.pipeline import association
from simgen.table import Array, Table


def with_groups(curves: LightCurves) -> LightCurves:
    """Add each source's mean position and `group`, shared within 1" or by a common measurement."""
    sources, pairs = dict(curves.sources), np.zeros((2, 0), int)
    if {"ra", "dec"} <= curves.measurements.keys():
        sources["ra"], sources["dec"] = _mean_positions(curves)
        if _positions_vary(curves):
            pairs = np.array(sharing(curves))
        else:  # They only repeat the sources', and are nearly half of the memory.
            del curves.measurements["ra"], curves.measurements["dec"]
    return replace(curves, sources=sources | {"group": association.source_groups(sources, *pairs)})


def reach(curves: LightCurves) -> Array:
    """Give each source's largest distance to one of its measurements, as a chord in radians."""
    if "ra" not in curves.measurements:
        return np.zeros(len(curves))
    own, mean = (
        association.unit_vectors(t["ra"], t["dec"]) for t in (curves.measurements, curves.sources)
    )
    found = np.zeros(len(curves))
    np.fmax.at(found, curves.owner, np.linalg.norm(own - mean[curves.owner], axis=1))
    return found


def within_reach(sources: Table, reaches: Array) -> Array:
    """List the sources within twice their `reach` of another, which may share a measurement."""
    from scipy.spatial import KDTree

    known = np.flatnonzero(np.isfinite(sources["ra"] + sources["dec"]))
    where = association.unit_vectors(sources["ra"][known], sources["dec"][known])
    tree = KDTree(where)
    close = tree.query(where, [2])[0][:, 0] <= 2 * reaches[known]
    near = tree.query_ball_point(where[close], 2 * reaches[known][close])
    return known[np.unique(np.concatenate([known[:0], *near]))]


def _positions_vary(curves: LightCurves) -> bool:
    ra, dec = curves.measurements["ra"], curves.measurements["dec"]
    if curves.counts[0] > 1 and ra[0] != ra[1]:  # As in most catalogues, which settles it.
        return True
    moves = (ra[1:] != ra[:-1]) | (dec[1:] != dec[:-1])
    moves[curves.offsets[1:-1] - 1] = False
    return bool(moves.any()) or len(ra) == len(curves)


def sharing(curves: LightCurves) -> tuple[Array, Array]:
    """Give pairs of sources, as two arrays of rows, that have an identical measurement."""
    measured = curves.measurements
    # The sum is quick to sort, and seldom equal by chance.
    sums = measured["flux"] + measured["ra"]
    sums.sort()
    repeated, rows = sums[1:][sums[1:] == sums[:-1]], np.zeros(0, int)
    if len(repeated):
        rows = np.flatnonzero(pc.is_in(measured["flux"] + measured["ra"], pa.array(repeated)))
    key = table.group_keys(*(measured[name][rows] for name in ("epoch", "flux", "ra", "dec")))
    _, first, same = np.unique(key, return_index=True, return_inverse=True)
    owner = curves.offsets.searchsorted(rows, "right") - 1
    return owner, owner[first[same]]


def _mean_positions(curves: LightCurves) -> tuple[Array, Array]:
    ra, dec, starts = curves.measurements["ra"], curves.measurements["dec"], curves.offsets[:-1]
    mean_ra, mean_dec = (np.add.reduceat(angle, starts) / curves.counts for angle in (ra, dec))
    # A plain mean fails across RA 0, near a pole, and where a position is missing.
    odd = np.flatnonzero(~(np.abs(mean_ra - ra[starts]) + np.abs(mean_dec - dec[starts]) < 0.01))
    if len(odd):
        some = curves.select(odd)
        places = some.measurements["ra"], some.measurements["dec"]
        mean_ra[odd], mean_dec[odd] = association.mean_positions(*places, some.owner, np.ones(1))
        off = association.separation(ra[starts[odd]], dec[starts[odd]], mean_ra[odd], mean_dec[odd])
        if (off > association.ASTRAY).sum() > 0.02 * len(curves):
            name = some.sources["source_id"][np.nanargmax(off)]
            raise InputError(
                f"{curves.meta['source']}: the measurements of source {name}, among others, lie "
                "far apart on the sky. If IDs repeat between fields, name the column of fields "
                "with `columns=field=NAME`; to ignore the positions, give `columns=ra=,dec=`."
            )
    return mean_ra % 360, mean_dec
