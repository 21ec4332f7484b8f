"""Random splits that keep each group on one side, and the groups and thinning of stamps."""

from collections.abc import Sequence

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.table import Array, Table


class Splitter:
    """Splits rows at random, keeping each group whole and the classes in proportion.

    Attributes
    ----------
    group
        Each row's group, numbered from 0.
    """

    def __init__(self, groups: Array, positive: Array) -> None:
        _, self.group, self._size = np.unique(groups, return_inverse=True, return_counts=True)
        has = np.array([np.bincount(self.group, rows) > 0 for rows in (~positive, positive)])
        self._stratum = has[0] * 1 - has[1]
        self._fewest = min(count for count in has.sum(axis=1) if count)

    def require(self, least: int, purpose: str) -> None:
        """Refuse a class that has fewer than `least` groups."""
        if self._fewest < least:
            raise InputError(
                f"{purpose} at least {least} independent sources of each class, and one class "
                f"has {self._fewest}; add sources, or for a grid, flux levels."
            )

    def folds(self, count: int, rng: np.random.Generator) -> Array:
        """Give each row's fold, from 0 to `count` - 1, by dealing out the shuffled groups."""
        self.require(count, f"{count} grouped folds need")
        order = np.lexsort((rng.permutation(len(self._size)), self._stratum))
        return (np.argsort(order) % count)[self.group]

    def parts(
        self, shares: Sequence[float], rng: np.random.Generator, least: Sequence[int] = (1, 1)
    ) -> Array:
        """Number each row's part: one for each of `shares` of the rows, and a last for the rest.

        Each part gets at least `least` groups of a class, if there are enough. With the same `rng`,
        a larger last share only adds rows to that part, and leaves the earlier ones as they were.
        """
        order, part = rng.permutation(len(self._size)), np.empty(len(self._size), np.int8)
        stratum, floor = self._stratum[order], np.cumsum(least)
        for members in (order[stratum == kind] for kind in (-1, 0, 1)):
            size = self._size[members]
            ends = np.searchsorted(size.cumsum() - size / 2, np.cumsum(shares) * size.sum())
            if (spare := len(members) - floor[-1]) >= 0:
                ends = floor[:-1] + np.maximum.accumulate(ends - floor[:-1]).clip(0, spare)
            for number, chosen in enumerate(np.split(members, ends)):
                part[chosen] = number
        return part[self.group]


def nights(rows: Table) -> Array:
    """Give each stamp's night: as stated, or else from its time. NaN where neither is known."""
    timed = np.isnan(rows["night"]) & np.isfinite(rows["mjd"])
    # Midnight UTC falls within the night at many sites, so days are centred on the usual hour.
    usual = np.angle(np.exp(2j * np.pi * rows["mjd"][timed]).sum()) / (2 * np.pi)
    return np.where(timed, np.round(rows["mjd"] - usual), rows["night"])


def object_groups(rows: Table) -> Array:
    """Give each stamp's group: its object, or itself where that is not known."""
    return table.group_keys(np.where(rows["object_id"] == "", rows["source_id"], rows["object_id"]))


def stamp_groups(rows: Table, group_by: str) -> Array:
    """Give the groups that a split keeps whole: objects, their nights, or whole nights."""
    if group_by == "object":
        return rows["group"]
    night = nights(rows)
    if unknown := np.count_nonzero(np.isnan(night)):
        raise InputError(
            f"`group_by` '{group_by}' needs a night or an mjd for each stamp, and {unknown:,} have "
            "neither; add that column to the labels."
        )
    return (
        table.group_keys(night) if group_by == "night" else table.group_keys(rows["group"], night)
    )


def limit_bogus(labels: Array, ratio: float, seed: int) -> Array:
    """Mark all the real rows, and at most `ratio` times as many bogus ones, drawn at random."""
    kept = np.ones(len(labels), bool)
    bogus = stream(seed, "bogus ratio").permutation(np.flatnonzero(labels == 0))
    kept[bogus[max(round(ratio * np.count_nonzero(labels)), 1) :]] = False
    return kept
