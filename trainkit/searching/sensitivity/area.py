"""The sky that a search watched, and when, shared out among its sources.

A transient may fall anywhere, whereas sources crowd where the noise is low. So each source stands
for the area about it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay, KDTree, QhullError

from simgen import table
from simgen.core.medians import medians
from simgen.pipeline.association import unit_vectors
from simgen.sources.truth import DAY
from simgen.table import Array
from trainkit.recovery.results import Watched
from trainkit.searching.found import Found

_NEIGHBOURS = 12  # By chance, a disc that should hold so many sources is almost never empty.
_STRAY = 6.0  # Times the usual distance to those neighbours.
_MOST_ERROR = 0.1


def placed_sources(found: Found) -> pd.DataFrame:
    """Give each source its place in the search, its patch's times, and its median error, `rms`."""
    parts, ranked = [], found.ranked
    for number, batch in enumerate(found.batches):
        here, curves = table.take(ranked, ranked["batch"] == number), batch.corrected
        exposure = np.fmax.reduce(batch.raw.epochs.get("exposure", np.zeros(1)), initial=0) / DAY
        times = pd.Series(curves.epochs["mjd"]).groupby(curves.epochs["field"])
        times = times.agg(start="min", end="max", images="nunique").reindex(here["patch"])
        rows: dict[str, Any] = {n: here.get(n, np.nan) for n in ("batch", "row", "ra", "dec")}
        rows |= {n: here.get(n, "") for n in ("field", "catalogue")}
        rows |= {n: times[n].to_numpy() for n in times}
        rows["patch"] = table.group_keys(here["patch"], here["input"])
        rows["gap"] = (rows["end"] - rows["start"]) / np.maximum(rows["images"] - 1, 1)
        rows["end"] = rows["end"] + exposure
        rms = medians(curves.measurements["flux_err"].astype(float), curves.offsets)
        parts.append(pd.DataFrame(rows | {"rms": rms[here["row"]]}))
    # The order of the ranking depends on the verdicts, and the injections must not.
    return pd.concat(parts).dropna(subset="start").sort_values(["batch", "row"], ignore_index=True)


def share_out(sources: pd.DataFrame, stated: dict[str, float]) -> tuple[Array, list[Watched], int]:
    """Give the deg^2 that each source stands for, the fields, and the number of strays.

    Unless their areas are `stated`, the sources outline the fields. If that is uncertain by a
    tenth, or leaves out a tenth of the sources, the fields have no `area` and count alike.
    """
    own, shared, error = _outlined(sources)
    keys, strays = [sources["catalogue"], sources["field"]], int(np.sum(own == 0))
    told = max(error / (own.sum() or 1), strays / len(own)) <= _MOST_ERROR
    own *= told
    whole, area = pd.Series(own).groupby(keys), own / shared
    if stated or not told:
        within = (own / whole.transform("sum")).fillna(1 / whole.transform("size"))
        area = (within * sources["field"].map(stated).fillna(1)).to_numpy(float)
    fields = [
        Watched(
            name=" ".join(map(str, name)).strip() or "all",
            images=int(one["images"].max()),
            span=float(one["end"].max() - one["start"].min()),
            rms=float(one["rms"].median()),
            area=float(one["area"].sum()) if told or stated else None,
        )
        for name, one in sources.assign(area=area).groupby(keys)
    ]
    return area, fields, strays


def _outlined(sources: pd.DataFrame) -> tuple[Array, Array, float]:
    """Give each source's deg^2, how many patches then cover it, and the total area's error."""
    area, shared, variance = np.zeros(len(sources)), np.ones(len(sources)), 0.0
    where = unit_vectors(sources["ra"].to_numpy(), sources["dec"].to_numpy())
    placed = np.flatnonzero(np.isfinite(where).all(axis=1))
    tree = KDTree(where[placed])
    patch, start, end = (sources[name].to_numpy() for name in ("patch", "start", "end"))
    for members in table.rows_by(patch[placed]).values():
        rows = placed[members]
        points, twin = np.unique(where[rows], axis=0, return_inverse=True)
        if (outline := _outline(points)) is None:
            continue
        each, error, covers = outline
        area[rows], variance = (each / np.bincount(twin))[twin], variance + error**2
        centre = points[each > 0].mean(axis=0)
        reach = np.linalg.norm(points[each > 0] - centre, axis=1).max()
        near = placed[np.array(tree.query_ball_point(centre, reach), int)]
        meanwhile = (start[near] <= end[rows[0]]) & (end[near] >= start[rows[0]])
        near = near[meanwhile & (patch[near] != patch[rows[0]])]
        shared[near] += covers(where[near])
    return area, shared, np.sqrt(variance)


def _outline(points: Array) -> tuple[Array, float, Callable[[Array], Array]] | None:
    """Give the deg^2 about each unit vector, the total's error, and a test for being inside.

    The outline is what a disc of radius r can't enter without touching a source, where such a disc
    would hold a dozen of the sources nearby. That is the Delaunay triangles whose circumcircle is
    smaller, less a segment of L^3 / 12r along each outer side. A further source falls outside it as
    often as one lies on it, so with h of n on it the field is (n + 1) / (n - h + 1) times as large.
    """
    neighbours = min(_NEIGHBOURS, len(points) - 1)
    apart = KDTree(points).query(points, [neighbours + 1])[0][:, 0]
    kept = np.flatnonzero(apart <= _STRAY * np.median(apart))
    centre = points[kept].mean(axis=0)
    try:
        mesh = Delaunay(_flattened(points[kept], centre))
    except QhullError:  # Too few, or on one line.
        return None
    corners = mesh.points[mesh.simplices]
    size = np.abs(np.linalg.det(np.diff(corners, axis=1))) / 2
    sides = np.linalg.norm(np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1), axis=2)
    radius = np.median(np.degrees(apart[kept])[mesh.simplices], axis=1)
    radius *= np.sqrt(_NEIGHBOURS / neighbours)
    inside = np.append(sides.prod(axis=1) < 4 * size * radius, False)  # The last is for index -1.
    outer = ~inside[mesh.neighbors] & inside[:-1, np.newaxis]
    each = np.bincount(kept[mesh.simplices].ravel(), (size * inside[:-1]).repeat(3), len(points))
    sources, rim = np.count_nonzero(each), outer.sum()
    if sources <= rim:
        return None
    total = size @ inside[:-1] - np.sum(outer * sides**3 / (12 * radius[:, np.newaxis]))
    total *= (sources + 1) / (sources - rim + 1)
    return (
        each * total / each.sum(),
        total * np.sqrt(rim) / (sources - rim),
        lambda others: inside[mesh.find_simplex(_flattened(others, centre))],
    )


def _flattened(where: Array, centre: Array) -> Array:
    """Project directions about a centre, in degrees, by Lambert's rule, which keeps areas."""
    centre = centre / np.linalg.norm(centre)
    axes = np.linalg.svd(centre[np.newaxis])[2][1:]
    return np.degrees(where @ axes.T * np.sqrt(2 / (1 + where @ centre))[:, np.newaxis])
