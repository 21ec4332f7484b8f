"""Sources that two fields show, which are each other's independent test."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from simgen import table
from simgen.core.medians import medians
from simgen.pipeline.association import join_groups, unit_vectors
from simgen.table import Array, Table
from trainkit.searching.batches import Batch
from trainkit.searching.changes.shapes import CLEAR

_SAME_SOURCE = np.radians(5 / 3600)
_FEWEST_PAIRS = 5


def overlapping(sources: Table) -> tuple[Array, Array]:
    """List, both ways round, the rows that lie at one place in different fields or catalogues."""
    names = [sources[name] for name in ("input", "field") if name in sources]
    if "ra" not in sources or not names or not np.ptp(field := table.group_keys(*names)):
        return np.zeros(0, int), np.zeros(0, int)
    placed = np.flatnonzero(np.isfinite(sources["ra"] + sources["dec"]))
    tree = KDTree(unit_vectors(sources["ra"], sources["dec"])[placed], balanced_tree=False)
    pairs = placed[tree.query_pairs(_SAME_SOURCE, output_type="ndarray")]
    one, other = pairs[field[pairs[:, 0]] != field[pairs[:, 1]]].T
    return np.r_[one, other], np.r_[other, one]


def compare_fields(sources: Table, changed: Array, batches: Sequence[Batch]) -> Table:
    """Fit each twin's changes to those of the source that `changed`, at about the same times.

    A real change gives a slope of 1, less the share of the variance that is noise.

    Returns
    -------
    confirmed_by
        The field of a twin whose slope is clearly above 0, and above half of what is expected.
    flag_refuted
        None confirms it, and one has clearly under half of that slope and under half of the
        variance. A fast variable, which changes between the two fields' visits, varies in both.
    on_sky
        The lowest row among each source's twins, in any field.
    """
    one, other = overlapping(sources)
    first, group = np.unique(sources["group"], return_index=True, return_inverse=True)[1:]
    on_sky = join_groups(first[group], one, other)
    fits = _slopes(sources, one[changed[one]], other[changed[one]], batches).reset_index()
    half = (1 - fits["noise"] / fits["xx"]) / 2
    agree = fits[(fits["slope"] > CLEAR * fits["error"]) & (fits["slope"] > half)]
    steady = fits["yy"] - fits["other_noise"] < half * fits["xx"]
    differ = fits[(fits["slope"] + 2 * fits["error"] < half) & steady]
    names = sources.get("field", sources.get("catalogue", on_sky))[agree["other"]].astype(str)
    confirmed, refuted = np.zeros(len(on_sky), names.dtype), np.zeros(len(on_sky), bool)
    confirmed[agree["one"]], refuted[differ["one"]] = names, True
    refuted &= confirmed == ""
    return {"confirmed_by": confirmed, "flag_refuted": refuted, "on_sky": on_sky}


def _slopes(sources: Table, one: Array, other: Array, batches: Sequence[Batch]) -> pd.DataFrame:
    """Regress the twins' points on the nearest in time, within half of the usual gap."""
    points = _points(sources, np.union1d(one, other), batches)
    pairs = pd.DataFrame({"one": one, "other": other})
    ours = pairs.merge(points.rename(columns={"source": "one", "change": "x"}))
    theirs = points.drop(columns="gap").assign(then=points["mjd"])
    theirs = theirs.rename(columns={"source": "other", "change": "y", "noise": "other_noise"})
    both = pd.merge_asof(
        ours.sort_values("mjd"),
        theirs.sort_values("mjd"),
        on="mjd",
        by=["other", "band"],
        direction="nearest",
    )
    both = both[(both["then"] - both["mjd"]).abs() <= both["gap"] / 2].set_index(["one", "other"])
    x, y = (both[name] - both.groupby(["one", "other"])[name].transform("mean") for name in "xy")
    sums = both[["noise", "other_noise"]].assign(xx=x * x, xy=x * y, yy=y * y, count=1)
    sums = sums.groupby(["one", "other"]).sum().query(f"count >= {_FEWEST_PAIRS}")
    slope = sums["xy"] / sums["xx"]
    variance = (sums["yy"] - slope * sums["xy"]).clip(0) / (sums["count"] - 2) / sums["xx"]
    return sums.assign(slope=slope, error=np.sqrt(variance))


def _points(sources: Table, rows: Array, batches: Sequence[Batch]) -> pd.DataFrame:
    """Give the corrected points of some sources, as shares of each band's median."""
    blank = dict.fromkeys(("mjd", "change", "noise", "gap"), np.zeros(0))
    parts = [blank | dict.fromkeys(("source", "band"), np.zeros(0, int))]
    for number in np.unique(sources["batch"][rows]).tolist():
        own = rows[sources["batch"][rows] == number]
        curves = batches[number].corrected.select(sources["row"][own])
        measured, offsets = curves.measurements, curves.by_band()[1]
        mjd, flux = curves.epochs["mjd"][measured["epoch"]], measured["flux"].astype(float)
        gaps = np.diff(mjd, prepend=np.nan)
        level, gap = (
            np.repeat(medians(x, offsets), np.diff(offsets)) for x in (flux, np.abs(gaps))
        )
        level = np.fmax(level, measured["flux_err"])
        band = table.group_keys(curves.epochs.get("band", np.full(len(curves.epochs["mjd"]), "")))
        found = {"mjd": mjd, "change": flux / level, "noise": (measured["flux_err"] / level) ** 2}
        parts.append(
            found | {"gap": gap, "source": own[curves.owner], "band": band[measured["epoch"]]}
        )
    return pd.DataFrame(table.concatenate(parts)).dropna()
