"""Sources that are new or gone: missing from images that show other sources like them.

A missing row is no upper limit. Its chance is the share of slightly fainter sources that the same
image misses, or of the source's bright neighbours. Once a source has dropped out, the chance that
it stays out is learnt from those that come back.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from simgen.core.compiled import loop
from simgen.core.lightcurves import rows_of
from simgen.core.medians import group_medians, medians
from simgen.pipeline.images import measured_runs, pointing_of
from simgen.table import Array, Table, rows_by
from trainkit.searching.changes.shapes import CLEAR, HINT, sigma_of
from trainkit.searching.instrument.noise import USUAL_THRESHOLD
from trainkit.searching.instrument.nulls import gaussian
from trainkit.searching.instrument.series import Series

_MISSED, _SEEN, _UNKNOWN = 0, 1, 2
_FAINTER, _NEIGHBOURS = 64, 8
_ORDINARY = 3.0  # Times the median signal-to-noise of a patch.
_LEAST_FILLED = 0.1
_LONGEST_GAP, _NEAREST_POINTS = 8, 4
_DEEP = 0.25  # An image that misses under this share of similar sources should show a source.


def new(series: Series) -> Table:
    """Test for absence from the images before a source's first."""
    return _end(series, 0)


def gone(series: Series) -> Table:
    """Test for absence from the images after its last."""
    return _end(series, 1)


def comes_and_goes(series: Series) -> tuple[Array, Array, Array]:
    """Mark the sources that are both new and gone, and give each one's first and last MJD."""
    found = series.once(absences)
    return np.all(found["alone"] > CLEAR, axis=0) & ~series.once(shared_gaps), *found["mjd"]


def dropouts(samples: Sequence[Series]) -> Table:
    """Learn the `chances` that a source is missed, once 0, 1, 2... deep images have missed it."""
    gaps = np.zeros(_LONGEST_GAP + 1)
    for series in samples:
        for _, _, state, rates in _pointings(series, True):
            _count_gaps(state, rates, gaps)
    reached = np.cumsum(gaps[::-1])[::-1]
    return {"chances": np.maximum.accumulate((reached[1:] + 0.1) / (reached[:-1] + 1))}


def absences(series: Series) -> Table:
    """Weigh the absences before and after each source's measurements, with axes (end, source).

    Returns
    -------
    sigma, alone
        The significance of both ends together, counted on the surer one; and of each alone.
    mjd, epoch
        The first and the last measurement's.
    """
    runs, mjd, size = series.once(_runs), series.curves.epochs["mjd"], len(series.curves)
    ends = runs["epoch"][runs["offsets"][:-1]], runs["epoch"][runs["offsets"][1:] - 1]
    epoch = np.zeros((2, size), int)
    for end, sign in enumerate((-1, 1)):
        order = np.argsort(sign * mjd[ends[end]], kind="stable")
        epoch[end, runs["source"][order]] = ends[end][order]
    times = np.where(np.bincount(runs["source"], minlength=size) > 0, mjd[epoch], np.nan)
    found = np.zeros((2, len(runs["source"])))
    (first, last), bounds = times[:, runs["source"]], series.curves.pointings()
    late = first > mjd[bounds[runs["pointing"]]]
    early = last < mjd[bounds[runs["pointing"] + 1] - 1]
    for rows, images, state, rates in _pointings(series, late | early):
        span = mjd[images].searchsorted(first[rows]), mjd[images].searchsorted(last[rows], "right")
        part = np.zeros((2, len(rows)))
        _weigh(state, rates, *span, series.learnt["new"]["chances"], part)
        found[:, rows] = part
    # The best band counts, less the number of tries.
    alone = np.zeros((2, size))
    for end in (0, 1):
        np.maximum.at(alone[end], runs["source"], np.minimum(found[end], _lifted(series, end)))
    alone = np.maximum(alone - np.log(np.bincount(runs["source"], minlength=size).clip(1)), 0)
    both = alone.sum(axis=0) - np.log1p(alone.sum(axis=0))  # Fisher's rule.
    joint = np.where(alone == alone.max(axis=0), np.maximum(alone, both), alone)
    weighed = {"sigma": sigma_of(-joint), "alone": sigma_of(-alone)}
    return weighed | {"mjd": times, "epoch": epoch}


def shared_gaps(series: Series) -> Array:
    """Mark the sources that come or go at an image where too many ordinary ones do.

    An image that reaches deeper, wider or less far changes what it shows of ordinary sources.
    Those that are far brighter than the rest of their patch are therefore no company.
    """
    survey, found = series.survey, np.zeros(len(series.curves), bool)
    snr, patch = survey.sources["snr"], np.unique(survey.sources["patch"], return_inverse=True)[1]
    ordinary = snr < _ORDINARY * group_medians(snr, patch)[patch]
    ours, theirs = series.once(absences), survey.once(absences)
    for end in (0, 1):
        company = ordinary & (theirs["alone"][end] > HINT)
        counted = company if series is survey else False
        crowded = survey.crowded(theirs["epoch"][end, company], ours["epoch"][end], counted)
        found |= crowded & (ours["alone"][end] > HINT)
    return found


def _lifted(series: Series, end: int) -> Array:
    """Give -ln of the chance that noise lifted a source from the threshold, at one end.

    That is the sum of -ln 2p over the `_NEAREST_POINTS` there, where p is the chance that the
    survey's noise exceeds the point's S/N less the threshold.
    """
    runs, (width, freedom) = series.once(_runs), series.tails
    offsets, found = runs["offsets"], np.zeros(len(runs["source"]))
    for step in range(_NEAREST_POINTS):
        long = np.flatnonzero(np.diff(offsets) > step)
        snr = runs["snr"][offsets[long + 1] - 1 - step if end else offsets[long] + step]
        above = (snr - (series.curves.threshold or USUAL_THRESHOLD)) / width
        found[long] -= special.log_ndtr(-gaussian(above, freedom))
    return found - np.log(2) * np.diff(offsets).clip(max=_NEAREST_POINTS)


def _end(series: Series, end: int) -> Table:
    found, step = series.once(absences), series.once(_steps)[end]
    sigma, passing = found["sigma"][end], comes_and_goes(series)[0]
    surer = sigma >= found["sigma"][1 - end]
    describes = surer & (sigma > CLEAR) & ~series.once(shared_gaps) | np.isfinite(step)
    when = np.where(np.isfinite(step), step, found["mjd"][end])
    return {"sigma": sigma, "describes": describes & ~passing, "event_mjd": when}


def _runs(series: Series) -> Table:
    """Cut the measurements into a run for each source and band, with the `pointing` of each."""
    curves, source, offsets = measured_runs(series.curves)
    epoch, flux, error = (curves.measurements[name] for name in ("epoch", "flux", "flux_err"))
    pointing = pointing_of(curves)[epoch[offsets[:-1]]]
    found = {"source": source, "offsets": offsets, "epoch": epoch, "pointing": pointing}
    return found | {"snr": flux / error, "error": error}


def _depth(series: Series) -> Array:
    runs = series.once(_runs)
    return group_medians(runs["error"], runs["epoch"], len(series.curves.epochs["mjd"]))


def _brightness(series: Series) -> Array:
    """Give each run's median of S/N x the median error of the image, which is a flux."""
    runs = series.once(_runs)
    return medians(runs["snr"] * series.survey.once(_depth)[runs["epoch"]], runs["offsets"])


def _pointings(series: Series, asked: Array | bool) -> Iterator[tuple[Array, slice, Array, Array]]:
    """Yield each pointing's `asked` runs and its images; each pair's state and chance of a miss."""
    survey, bounds = series.survey, series.curves.pointings()
    ours, theirs = series.once(_runs), survey.once(_runs)
    members = rows_by(np.where(asked, ours["pointing"], -1))
    for pointing, others in rows_by(theirs["pointing"]).items():
        if pointing not in members or len(others) <= 2 * _NEIGHBOURS:
            continue
        rows, (start, stop) = members[pointing], bounds[pointing : pointing + 2]
        filled = np.sum(theirs["offsets"][others + 1] - theirs["offsets"][others])
        if filled < _LEAST_FILLED * len(others) * (stop - start):
            continue
        brightness = survey.once(_brightness)
        others = others[np.argsort(brightness[others], kind="stable")]
        lacking = _states(survey, others, start, stop) != _SEEN
        size = min(_FAINTER, len(others))
        last = np.searchsorted(brightness[others], series.once(_brightness)[rows]).clip(size)
        total = np.cumsum(np.vstack([0 * lacking[:1], lacking]), axis=0, dtype=np.float32)
        rates = (total[last] - total[last - size]) / size
        if "ra" in series.sources:  # Bright neighbours show where an image reaches.
            half = len(others) // 2
            here, there = series.places[ours["source"][rows]], theirs["source"][others]
            near = half + KDTree(survey.places[there[half:]]).query(here, _NEIGHBOURS)[1]
            own = series.sources["group"][ours["source"][rows], np.newaxis]
            apart = survey.sources["group"][there[near]] != own
            local = sum(lacking[near[:, k]] & apart[:, k, None] for k in range(_NEIGHBOURS))
            # Just beyond an image's border, only half of them are missed.
            rates = np.maximum(rates, np.minimum(local / (_NEIGHBOURS / 2), 1, dtype=np.float32))
        yield rows, slice(start, stop), _states(series, rows, start, stop), rates


def _states(series: Series, rows: Array, start: int, stop: int) -> Array:
    runs, curves = series.once(_runs), series.curves
    source, mjd = runs["source"][rows], curves.epochs["mjd"][start:stop]
    state = np.full((len(rows), stop - start), _MISSED, np.uint8)
    if "looked_from" in curves.sources:
        first, last = (curves.sources[n][source, None] for n in ("looked_from", "looked_until"))
        state[(mjd < first) | (mjd > last)] = _UNKNOWN
    if len(runs["epoch"]) < curves.offsets[-1]:  # Upper limits are tested with the fluxes.
        line = np.repeat(np.arange(len(rows)), curves.offsets[source + 1] - curves.offsets[source])
        epoch = curves.measurements["epoch"][rows_of(curves.offsets, source)]
        here = (epoch >= start) & (epoch < stop)
        state[line[here], epoch[here] - start] = _UNKNOWN
    line = np.repeat(np.arange(len(rows)), runs["offsets"][rows + 1] - runs["offsets"][rows])
    state[line, runs["epoch"][rows_of(runs["offsets"], rows)] - start] = _SEEN
    return state


@loop
def _count_gaps(state: Array, rates: Array, gaps: Array) -> None:
    for run in range(len(state)):
        gap = -1
        for image in range(state.shape[1]):
            if state[run, image] == _SEEN:
                if gap >= 0:
                    gaps[min(gap, len(gaps) - 1)] += 1
                gap = 0
            elif gap >= 0 and state[run, image] == _MISSED and rates[run, image] < _DEEP:
                gap += 1


@loop
def _weigh(
    state: Array, rates: Array, start: Array, stop: Array, chances: Array, found: Array
) -> None:
    """Add to `found` the sum of -ln(chance of a miss) over the missed images beyond each end.

    The chance is the greatest of the image's rate, the source's own, and `chances` for the gap.
    """
    for run in range(len(state)):
        missed = tried = 0.0
        for image in range(start[run], stop[run]):
            if state[run, image] != _UNKNOWN and rates[run, image] < 2 * _DEEP:
                missed, tried = missed + (state[run, image] == _MISSED), tried + 1
        # A source that comes and goes between its ends is the likelier to be missed beyond them.
        own = missed / max(tried, 1)
        for end, images in enumerate((range(start[run]), range(stop[run], state.shape[1]))):
            gap = 0
            for image in images:
                if state[run, image] == _MISSED:
                    chance = max(rates[run, image], own, chances[min(gap, len(chances) - 1)])
                    found[end, run] -= np.log(chance)
                    gap += rates[run, image] < _DEEP


def _steps(series: Series) -> Array:
    """Give the MJD at which forced fits or limits turn from dark to lit, or from lit to dark."""
    found = np.full((2, len(series.curves)), np.nan)
    _find_steps(series.time, series.snr, series.offsets, found)
    return found


@loop
def _find_steps(time: Array, snr: Array, offsets: Array, found: Array) -> None:
    for source in range(len(offsets) - 1):
        start, stop = offsets[source], offsets[source + 1]
        first, last, lit, total = stop, start, 0, 0.0
        for i in range(start, stop):
            if snr[i] > USUAL_THRESHOLD:
                first, last, lit = min(first, i), i, lit + 1
            else:
                total += snr[i]
        dark = stop - start - lit
        if min(lit, dark) < 2 or lit <= last - first or (first > start) == (last < stop - 1):
            continue
        if total < CLEAR * np.sqrt(dark):
            found[0 if first > start else 1, source] = time[first if first > start else last]
