"""Which positions on the sky belong together. All angles are in degrees.

Positions are compared as unit vectors, so RA 0 and the poles are places like any other.
"""

from typing import TYPE_CHECKING

import numpy as np

from simgen import table
from simgen.table import Array, Table

TWIN_RADIUS = 1 / 3600
"""Sources this close are one that the pipeline has duplicated."""

ASTRAY = 0.1
"""More than any survey's error of position."""

if TYPE_CHECKING:
    from scipy.spatial import KDTree


def unit_vectors(ra: Array, dec: Array) -> Array:
    """Give directions as rows of x, y, z."""
    ra, dec = np.radians(ra), np.radians(dec)
    across = np.cos(dec)
    return np.stack([across * np.cos(ra), across * np.sin(ra), np.sin(dec)], axis=-1)


def positions(vectors: Array) -> tuple[Array, Array]:
    """Give the RA, from 0 to 360, and Dec of vectors of any length."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def mean_positions(ra: Array, dec: Array, group: Array, weight: Array) -> tuple[Array, Array]:
    """Give each group's weighted mean direction, or NaN if none of its positions is known."""
    vectors = np.where(np.isnan(ra + dec), 0, unit_vectors(ra, dec).T * weight)
    total = np.column_stack([np.bincount(group, axis) for axis in vectors]).astype(float)
    total[~total.any(axis=1)] = np.nan
    return positions(total)


def separation(ra: Array, dec: Array, other_ra: Array, other_dec: Array) -> Array:
    """Give the angle on the sky between two sets of positions, in degrees."""
    chord = np.linalg.norm(unit_vectors(ra, dec) - unit_vectors(other_ra, other_dec), axis=-1)
    return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))


def source_groups(sources: Table, a: Array, b: Array) -> Array:
    """Give each source's group: one key for those within 1", or paired by rows `a` and `b`."""
    leader = np.arange(table.length(sources))
    if "ra" in sources and len(near := _crowded(sources["ra"], sources["dec"])):
        ra, dec = sources["ra"][near], sources["dec"][near]
        leader[near] = near[group_positions(ra, dec, TWIN_RADIUS)]
    leader = join_groups(leader, a, b)
    return table.group_keys(*(sources[n][leader] for n in ("field", "source_id") if n in sources))


def group_positions(ra: Array, dec: Array, radius: float) -> Array:
    """Link positions within `radius` of each other, friends of friends.

    Returns
    -------
    For each position, the lowest row in its group. One that is NaN is a group of its own.
    """
    known = np.flatnonzero(np.isfinite(ra) & np.isfinite(dec))
    # Sorted along strips, neighbours are close in memory too, and exact copies come together.
    rows = known[np.argsort(np.floor(10 * dec[known]) * 400 + ra[known] + 1e-3 * dec[known])]
    # Copies are linked in a chain and searched for once: their pairs would grow as the square.
    copies = np.flatnonzero((np.diff(ra[rows]) == 0) & (np.diff(dec[rows]) == 0))
    distinct = np.delete(rows, copies)
    tree = _tree(unit_vectors(ra[distinct], dec[distinct]))
    a, b = distinct[tree.query_pairs(_chord(radius), output_type="ndarray").T]
    return join_groups(np.arange(len(ra)), np.r_[a, rows[copies]], np.r_[b, rows[copies + 1]])


def join_groups(leader: Array, a: Array, b: Array) -> Array:
    """Merge the group of each row in `a` with that of its partner in `b`.

    Groups are given and returned as each row's `leader`, the lowest row in its group.
    """
    leader = leader.copy()
    while (leader[a] != leader[b]).any():
        np.minimum.at(leader, np.maximum(leader[a], leader[b]), np.minimum(leader[a], leader[b]))
        while (leader[leader] != leader).any():
            leader = leader[leader]
    return leader


def match(ra: Array, dec: Array, known_ra: Array, known_dec: Array, radius: float) -> Array:
    """Pair positions one to one with known ones within `radius`, the closest pairs first.

    Returns
    -------
    For each position, the row of its known counterpart, or -1.
    """
    return _match(unit_vectors(ra, dec), unit_vectors(known_ra, known_dec), radius)


def associate(ra: Array, dec: Array, epoch: Array, radius: float) -> Array:
    """Gather single-epoch detections into sources.

    Epochs are taken in rising order. Each detection is paired, as in `match`, with the running
    mean position of a source, or else starts one. So no source is detected twice in an epoch.

    Returns
    -------
    For each detection, its source; sources are numbered from 0 in order of discovery.
    """
    vectors = unit_vectors(ra, dec)
    source = np.empty(len(epoch), np.int64)
    sums = np.empty((0, 3))
    for rows in table.rows_by(epoch).values():
        found = _match(vectors[rows], sums / np.linalg.norm(sums, axis=1, keepdims=True), radius)
        new = np.flatnonzero(found < 0)
        found[new] = len(sums) + np.arange(len(new))
        sums = np.concatenate([sums, np.zeros((len(new), 3))])
        sums[found] += vectors[rows]
        source[rows] = found
    return source


def _crowded(ra: Array, dec: Array) -> Array:
    """List the sources that might lie within 1" of another, more quickly than a tree of all would.

    Twins share a strip of declination in one of two staggered cuts, and are close along it.
    """
    along, crowded = np.cos(np.radians(dec)) * np.cos(np.radians(ra)), np.zeros(len(ra), bool)
    for shift in (0, 0.5):
        key = 4 * np.floor(dec / (2.1 * TWIN_RADIUS) + shift) + along
        order = np.argsort(key)
        close = np.flatnonzero(np.diff(key[order]) <= 1.1 * np.radians(TWIN_RADIUS))
        crowded[order[close]] = crowded[order[close + 1]] = True
    return np.flatnonzero(crowded)


def _tree(vectors: Array) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(vectors, balanced_tree=False, compact_nodes=False)  # Quicker for one search.


def _match(vectors: Array, known: Array, radius: float) -> Array:
    found, chord = np.full(len(vectors), -1), _chord(radius)
    pairs = _tree(vectors).sparse_distance_matrix(_tree(known), chord, output_type="ndarray")
    pairs = pairs[np.lexsort((pairs["j"], pairs["i"], pairs["v"]))]
    a, b = pairs["i"], pairs["j"]
    while len(a):
        # A pair that is the closest left for both of its members is settled.
        settled = np.intersect1d(np.unique(a, True)[1], np.unique(b, True)[1], assume_unique=True)
        found[a[settled]] = b[settled]
        free = (found[a] < 0) & ~np.isin(b, b[settled])
        a, b = a[free], b[free]
    return found


def _chord(radius: float) -> float:
    return 2 * np.sin(np.radians(min(radius, 180)) / 2)
