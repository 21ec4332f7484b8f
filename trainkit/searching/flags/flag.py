"""A flag for one way in which the instrument makes a change, and those that a search raises."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from simgen.pipeline.association import unit_vectors
from simgen.table import Array, Table
from trainkit.searching.changes.absence import absences, shared_gaps
from trainkit.searching.changes.shapes import CLEAR, VISIT, calendar, excess, lasting_share
from trainkit.searching.changes.tests import beyond_the_instrument
from trainkit.searching.flags.company import shared_event, shared_pattern
from trainkit.searching.instrument.series import Series, beyond_chance

_RATIOS = (1 / 3, 10)  # Of a neighbour's flux to the source's: comparable, and much brighter.
_NEAREST = 8
_MOST_MISSING, _VARIES = 1 / 3, 5.0
_CLASSES = 10
_JUMP = 2.0
_IN_A_STEP, _QUIET = 100, 0.25


def where_changes_jump(values: Array, sources: Table) -> float:
    """Find the value above which sources change over twice as often as others of their brightness.

    Most changes there are then the instrument's. The limit gives the greatest excess over twice
    the expected number; if chance could give that excess, there is none.
    """
    rank = np.argsort(np.argsort(sources["snr"], kind="stable"))
    brightness, changed = rank * _CLASSES // len(rank), sources["changed"]
    levels, level = np.unique(-np.nan_to_num(values, nan=-np.inf), return_inverse=True)
    clear = level >= np.median(level)  # The less suspect half shows how often sources change.
    share = (np.bincount(brightness, changed * clear) + 1) / (np.bincount(brightness, clear) + 1)
    found, expected = (np.cumsum(np.bincount(level, x)) for x in (changed, share[brightness]))
    best = np.argmax(found - _JUMP * expected)
    return (
        float(-levels[best + 1]) if beyond_chance(found[best], _JUMP * expected[best]) else np.inf
    )


def where_scatter_rises(flux: Array, sources: Table) -> float:
    """Find the flux above which even quiet sources scatter twice as much as the steadiest do.

    As a share of the flux, noise only falls towards brighter sources, until they saturate.
    """
    order = np.argsort(-flux, kind="stable")
    if len(order := order[np.isfinite(sources["rms"][order])]) < 2 * _IN_A_STEP:
        return np.inf
    steps = pd.Series(sources["rms"][order]).groupby(np.arange(len(order)) // _IN_A_STEP)
    quiet = steps.quantile(_QUIET).to_numpy()
    count = _IN_A_STEP * np.argmin(quiet > _JUMP * quiet.min())
    return float(flux[order[count]]) if count else np.inf


@dataclass(frozen=True)
class Flag:
    """A reason to suspect the instrument. Give it to `search` among the `rules`.

    A source that changed and has a flag is `suspect`. No flag changes a p-value.

    Attributes
    ----------
    name
        As it stands in the column `flags`.
    reason
        One plain sentence, for the page.
    measure
        Takes a `Series`. It marks the sources to flag, or gives each a number that is the higher
        the more suspect it is.
    limit
        Learns the number above which sources are flagged. It takes the numbers, and a table with
        each source's `snr`, its `rms` if an instrument could give that, and whether it
        `changed`. The default finds where sources
        change over twice as often as others, and flags none if there is no such place.
    about
        The tests on which it casts doubt, if not all. A source that passes without them is clear.

    Examples
    --------
    >>> low = trainkit.Flag("low", "It is always low.", lambda series: series.sources["dec"] < -30)
    >>> low.name
    'low'
    """

    name: str
    reason: str
    measure: Callable[[Series], Array]
    limit: Callable[[Array, Table], float] = where_changes_jump
    about: tuple[str, ...] = ()


def _nearest(series: Series) -> Array:
    """Give minus the degrees to the nearest source that is no mere speck, and to a bright one."""
    ours, theirs = series.sources, series.survey.sources
    if "ra" not in ours:
        return np.full((2, len(series.curves)), np.nan)
    # A fourth axis keeps the patches apart.
    here, there = (np.c_[unit_vectors(s["ra"], s["dec"]), 4 * s["patch"]] for s in (ours, theirs))
    placed = np.flatnonzero(np.isfinite(there[:, 0]))
    chord, near = KDTree(there[placed]).query(np.nan_to_num(here), _NEAREST, distance_upper_bound=1)
    near = np.append(placed, 0)[near]
    other = theirs["curve"][near] != ours["curve"][:, np.newaxis]
    ratio = theirs["flux"][near] / ours["flux"][:, np.newaxis]
    return -np.degrees([np.where(other & (ratio > x), chord, np.inf).min(axis=1) for x in _RATIOS])


def _one_exposure(series: Series) -> Array:
    """Mark a flare or dip whose peak has under a third of it in the exposures beside it."""
    time, owner, change = series.time, series.owner, series.change
    peak = np.flatnonzero(time == series.sources["event_mjd"][owner])
    paired, support = np.zeros((2, len(peak)), bool)
    for beside in np.clip([peak - 1, peak + 1], 0, len(time) - 1):
        same = (owner[beside] == owner[peak]) & (beside != peak)
        paired |= same & (np.abs(time[beside] - time[peak]) < VISIT)
        support |= same & (change[beside] * change[peak] > change[peak] ** 2 / CLEAR)
    found = np.zeros(len(series.curves), bool)
    found[owner[peak[paired & ~support]]] = True
    event = np.isin(series.sources["kind"], ("flare", "dip"))
    return found & event & ~series.once(beyond_the_instrument)


def _gaps(series: Series) -> Array:
    """Mark the sources whose share of the images in their span is `_MOST_MISSING` below a peer's.

    The peer is the best sampled of the fainter sources of the same patch. A variable may be missed
    when it is faint, so one whose scatter is significant and lasting, or that has a period, is not
    marked.
    """
    epochs, found = series.curves.epochs, np.zeros(len(series.curves))
    kept = ~epochs.get("rejected", np.zeros(len(epochs["mjd"]), bool))
    patch, mjd = epochs["field"][kept], epochs["mjd"][kept]
    first, last = series.once(absences)["mjd"]
    ours, theirs = series.sources, series.survey.sources
    for rows, others in series.patches():
        times = np.sort(mjd[slice(*np.searchsorted(patch, ours["patch"][rows[0]] + np.arange(2)))])
        within = times.searchsorted(last[rows], "right") - times.searchsorted(first[rows])
        others = others[np.argsort(theirs["flux"][others], kind="stable")]
        best = np.maximum.accumulate(np.r_[0, series.survey.curves.counts[others]])
        best = best[theirs["flux"][others].searchsorted(ours["flux"][rows])] / max(len(times), 1)
        found[rows] = best - series.curves.counts[rows] / within.clip(1)
    varies = (series.once(excess) > _VARIES) & (series.once(lasting_share) > 1 / 2)
    return (found > _MOST_MISSING) & ~varies & (ours["kind"] != "periodic")


def _unsteady_fit(series: Series) -> Array:
    return (series.once(lasting_share) < 1 / 2) & ~series.once(beyond_the_instrument)


def _calendar(series: Series) -> Array:
    first, last = series.once(absences)["mjd"]
    return calendar(1 / series.sources["period"], last - first)


FLAGS = (
    Flag(
        "shared_event",
        "More sources flare or dip in the same image than chance would allow.",
        shared_event,
    ),
    Flag(
        "shared_gap",
        "More sources appear or vanish at the same image than chance would allow.",
        lambda series: series.once(shared_gaps),
        about=("new", "gone"),
    ),
    Flag(
        "shared_pattern",
        "It rises and falls together with more sources of its field than chance would allow.",
        shared_pattern,
    ),
    Flag(
        "bright_neighbour",
        "It lies so near a source ten times brighter that most changes there are sidelobes or "
        "ghosts.",
        lambda series: series.once(_nearest)[1],
    ),
    Flag(
        "split",
        "It lies so near another source that the pipeline often shares out their flux wrongly.",
        lambda series: series.once(_nearest)[0],
    ),
    Flag(
        "edge",
        "It lies so far from the centre of its field that most changes there are the instrument's.",
        lambda series: series.sources["offset"],
    ),
    Flag(
        "saturated",
        "It is so bright that even the quiet sources like it scatter more than fainter ones.",
        lambda series: series.sources["flux"],
        where_scatter_rises,
    ),
    Flag(
        "fragment",
        "It is missing from many images that should show it, so it may be pieces of other sources.",
        _gaps,
    ),
    Flag(
        "one_exposure",
        "It changes in one exposure alone, and not in another within the hour.",
        _one_exposure,
        about=("flare", "dip", "scatter"),
    ),
    Flag(
        "unsteady_fit",
        "It changes slightly, and as much within the hour as between visits, as the fits to "
        "galaxies and blends do.",
        _unsteady_fit,
        about=("smooth", "scatter"),
    ),
    Flag("calendar", "Its period is that of the day or the year, or an alias of one.", _calendar),
    # The fields are compared once all of them have been tested.
    Flag(
        "refuted",
        "Another field shows it at about the same times, and steady.",
        lambda series: np.zeros(len(series.curves), bool),
    ),
)
