"""Changes that more sources share than chance would allow."""

import numpy as np
import pandas as pd

from simgen.core.compiled import loop
from simgen.core.lightcurves import offsets_of, rows_of
from simgen.table import Array
from trainkit.searching.changes.shapes import CLEAR, HINT, excess_rms
from trainkit.searching.instrument.series import Series, beyond_chance

_ALIKE = (0.45, 0.8)  # Correlations: many sources may follow a pattern loosely, or a few closely.
_FEWEST_ALIKE, _FEWEST_POINTS = 7, 10
_COMMON = 50  # Where chance alone gives this many, it is known only to a factor of 2.
_SHIFTS = np.arange(1, 9)  # In ninths of the images.
_MOST_COMPARED = 500


def shared_event(series: Series) -> Array:
    """Mark flares and dips in an image that has too many others of about their size, or more."""
    survey, found = series.survey, np.zeros(len(series.curves), bool)
    peaks = np.flatnonzero(series.time == series.sources["event_mjd"][series.owner])
    for name, side in (("flare", 1), ("dip", -1)):
        own = peaks[series.sources["kind"][series.owner[peaks]] == name]
        # Only lone outliers are company: long events overlap in time without any common cause.
        far = np.flatnonzero(side * survey.deviates > CLEAR)
        near = np.array([far - 1, far + 1]) % max(len(survey.owner), 1)
        beside = side * survey.change[near] * (survey.owner[near] == survey.owner[far])
        outliers = far[side * survey.change[far] > 2 * beside.max(axis=0)]
        # Sizes go in steps of a factor of 2, and one step less is still company.
        ours, theirs = (
            np.log2((side * one.change[rows] / one.sigma[rows] / CLEAR).clip(1)).astype(int)
            for one, rows in ((series, own), (survey, outliers))
        )
        for size in np.unique(ours).tolist():
            company, rows = outliers[theirs >= size - 1], own[ours == size]
            crowded = survey.crowded(survey.epoch[company], series.epoch[rows], series is survey)
            found[series.owner[rows[crowded]]] = True
    return found


def shared_pattern(series: Series) -> Array:
    """Mark sources that follow too many others of their patch, either way up.

    One follows another if both their curves and their steps from point to point are correlated.
    Slow variables often look alike, but their steps don't. Chance is the number whose steps are as
    correlated when they are shifted in time.
    """
    survey, found = series.survey, np.zeros(len(series.curves), bool)
    tests = [column for name, column in series.sources.items() if name.endswith("_sigma")]
    asked = (np.max(tests, axis=0) > HINT) & (series.sources["points"] >= _FEWEST_POINTS)
    asked &= series.sources["kind"] != "periodic"  # The instrument's periods are the calendar's.
    size = survey.once(excess_rms)
    restless = size["amplitude"] / size["noise"].clip(1e-30)
    for rows, others in series.patches():
        others = others[np.argsort(-restless[others], kind="stable")[:_MOST_COMPARED]]
        rows, others = rows[asked[rows]], others[restless[others] > 0]
        if not len(rows) or len(others) < _FEWEST_ALIKE:
            continue
        curves, (steps,) = _correlations(series, rows, others, np.zeros(1, int))
        apart = series.sources["group"][rows, np.newaxis] != survey.sources["group"][others]
        likeness = np.minimum(np.abs(steps), curves * np.sign(steps)) * apart
        counts = np.array([np.sum(likeness > least, axis=1) for least in _ALIKE])
        if np.any(followed := counts[0] >= _FEWEST_ALIKE):
            shifted = np.abs(_correlations(series, rows[followed], others, _SHIFTS)[1])
            for least, count in zip(_ALIKE, counts[:, followed], strict=True):
                # At one shift a pattern may match itself, as where a rise meets the later fall.
                alike = np.sort(np.sum(shifted > least, axis=2), axis=0)[:-1]
                chance = (alike.sum(axis=0) + 1) / len(alike)
                chance *= 1 + chance / _COMMON
                found[rows[followed]] |= (count >= _FEWEST_ALIKE) & beyond_chance(count, chance)
    return found


def _correlations(series: Series, rows: Array, others: Array, shifts: Array) -> tuple[Array, Array]:
    """Correlate some sources with `others` of the survey, in the images that the first have.

    Returns
    -------
    Those of the curves, with axes (row, other); and of the steps, with axes (shift, row, other).
    """
    survey, points = series.survey, rows_of(series.survey.offsets, others)
    image, images = pd.factorize(survey.epoch[points], sort=True)
    theirs = np.full((len(images), len(others)), np.nan, np.float32)
    line = np.repeat(np.arange(len(others)), survey.sources["points"][others])
    theirs[image, line] = survey.change[points]
    theirs = pd.DataFrame(theirs).ffill().bfill().to_numpy().copy("C")

    points, counts = rows_of(series.offsets, rows), series.sources["points"][rows]
    image = (np.searchsorted(images, series.epoch[points], "right") - 1).clip(0)
    time, change, weight = series.time[points], series.change[points], series.sigma[points] ** -2
    line, weights = np.repeat(np.arange(len(rows)), counts), np.zeros((len(rows), len(images)))
    weights[line, image], ours = weight, np.zeros(weights.shape)
    ours[line, image] = change
    weights /= weights.sum(axis=1, keepdims=True)
    ours -= np.sum(weights * ours, axis=1, keepdims=True)
    variances = np.sum(weights * ours**2, axis=1, keepdims=True) * (
        weights @ theirs**2 - (weights @ theirs) ** 2
    )
    shifts = np.maximum(shifts * len(images) // (len(_SHIFTS) + 1), shifts > 0)
    steps, squares = np.zeros((2, len(shifts), len(rows), len(others)), np.float32)
    _correlate_steps(
        time, change, weight, image, offsets_of(counts), theirs, shifts, steps, squares
    )
    return (weights * ours) @ theirs / np.sqrt(variances.clip(1e-30)), steps


@loop
def _correlate_steps(
    time: Array,
    change: Array,
    weight: Array,
    image: Array,
    offsets: Array,
    theirs: Array,
    shifts: Array,
    products: Array,
    squares: Array,
) -> None:
    for row in range(len(offsets) - 1):
        start, stop, own = offsets[row], offsets[row + 1], 0.0
        for i in range(start + 1, stop):
            # Across a long gap all slow variables take a large step, so it counts for less.
            gap = (time[i] - time[i - 1]) / (time[stop - 1] - time[start]) * (stop - start)
            share = np.float32(1 / (1 / weight[i] + 1 / weight[i - 1]) / max(1.0, gap))
            step = np.float32(change[i] - change[i - 1])
            own += float(share * step * step)
            for k, shift in enumerate(shifts):
                first, last = (image[i - 1] + shift) % len(theirs), (image[i] + shift) % len(theirs)
                if (last > first) != (image[i] > image[i - 1]):
                    continue  # They never step from their end round to their start.
                before, after = theirs[first], theirs[last]
                for other in range(len(after)):
                    products[k, row, other] += share * step * (after[other] - before[other])
                    squares[k, row, other] += share * (after[other] - before[other]) ** 2
        for k in range(len(shifts)):
            for other in range(theirs.shape[1]):
                products[k, row, other] /= np.sqrt(own * squares[k, row, other] + 1e-30)
