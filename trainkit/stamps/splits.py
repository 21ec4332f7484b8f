"""Groups of stamps that a split keeps whole, and the thinning of bogus ones."""

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.table import Array, Table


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


def limit_bogus(labels: Array, ratio: float | None, seed: int) -> Array:
    """Mark all the real rows, and at most `ratio` times as many bogus ones, drawn at random."""
    kept = np.ones(len(labels), bool)
    if ratio is not None:
        bogus = stream(seed, "bogus ratio").permutation(np.flatnonzero(labels == 0))
        kept[bogus[max(round(ratio * np.count_nonzero(labels)), 1) :]] = False
    return kept
