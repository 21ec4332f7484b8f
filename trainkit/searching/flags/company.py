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
_SHIFTS, _MOST_COMPARED = 8, 500


def shared_event(series: Series) -> Array:
    """Mark flares and dips in an image that has too many others of about their size, or more."""
    survey, found = series.survey, np.zeros(len(series.curves), bool)
    peaks = np.flatnonzero(series.time == series.sources["event_mjd"][series.owner])
    for name, side in (("flare", 1), ("dip", -1)):
        own = peaks[series.sources["kind"][series.owner[peaks]] == name]
        outliers = survey.once(_lone_outliers)[side]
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


def _lone_outliers(series: Series) -> dict[int, Array]:
    """List the points on each side, 1 and -1, that are over twice as far out as those beside them.

    Only these are company: long events overlap in time without any common cause.
    """
    found, owner = {}, series.owner
    for side in (1, -1):
        rows = np.flatnonzero(side * series.deviates > CLEAR)
        beside = np.array([rows - 1, rows + 1]) % max(len(owner), 1)
        height = np.max(side * series.change[beside] * (owner[beside] == owner[rows]), axis=0)
        found[side] = rows[side * series.change[rows] > 2 * height]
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
        images, theirs = _on_their_images(survey, others)
        curves = _correlate_curves(series, rows, images, theirs)
        steps = _correlate_steps(series, rows, images, theirs, np.zeros(1, int))[:, 0]
        apart = series.sources["group"][rows, np.newaxis] != survey.sources["group"][others]
        likeness = np.minimum(np.abs(steps), curves * np.sign(steps)) * apart
        followed = np.sum(likeness > min(_ALIKE), axis=1) >= _FEWEST_ALIKE
        rows, likeness = rows[followed], likeness[followed]
        shifts = (np.arange(1, _SHIFTS + 1) * len(images) // (_SHIFTS + 1)).clip(1)
        shifted = np.abs(_correlate_steps(series, rows, images, theirs, shifts))
        for least in _ALIKE:
            # At one shift a pattern may match itself, as where a rise meets the later fall.
            by_chance = np.sort(np.sum(shifted > least, axis=2))[:, :-1].sum(axis=1)
            count, chance = np.sum(likeness > least, axis=1), (by_chance + 1) / (_SHIFTS - 1)
            chance *= 1 + chance / _COMMON
            found[rows] |= (count >= _FEWEST_ALIKE) & beyond_chance(count, chance)
    return found


def _on_their_images(survey: Series, others: Array) -> tuple[Array, Array]:
    """List the images of some sources, and give their changes, with axes (image, other).

    In an image that lacks a source, its last point stands in.
    """
    points = rows_of(survey.offsets, others)
    image, images = pd.factorize(survey.epoch[points], sort=True)
    theirs = np.full((len(images), len(others)), np.nan, np.float32)
    line = np.repeat(np.arange(len(others)), survey.sources["points"][others])
    theirs[image, line] = survey.change[points]
    return images, pd.DataFrame(theirs).ffill().bfill().to_numpy().copy("C")


def _points(series: Series, rows: Array, images: Array) -> tuple[Array, Array, Array]:
    """List some sources' points, the last of the `images` up to each, and each source's count."""
    points = rows_of(series.offsets, rows)
    image = (np.searchsorted(images, series.epoch[points], "right") - 1).clip(0)
    return points, image, series.sources["points"][rows]


def _correlate_curves(series: Series, rows: Array, images: Array, theirs: Array) -> Array:
    """Give weighted correlations with axes (row, other), in the images that the rows have."""
    points, image, counts = _points(series, rows, images)
    line = np.repeat(np.arange(len(rows)), counts)
    weights, ours = np.zeros((2, len(rows), len(images)))
    weights[line, image], ours[line, image] = series.sigma[points] ** -2, series.change[points]
    weights /= weights.sum(axis=1, keepdims=True)
    ours -= np.sum(weights * ours, axis=1, keepdims=True)
    variances = np.sum(weights * ours**2, axis=1, keepdims=True) * (
        weights @ theirs**2 - (weights @ theirs) ** 2
    )
    return (weights * ours) @ theirs / np.sqrt(variances.clip(1e-30))


def _correlate_steps(
    series: Series, rows: Array, images: Array, theirs: Array, shifts: Array
) -> Array:
    """Give the correlations of the steps from point to point, with axes (row, shift, other)."""
    points, image, counts = _points(series, rows, images)
    time, change, weight = series.time[points], series.change[points], series.sigma[points] ** -2
    steps, squares = np.zeros((2, len(rows), len(shifts), theirs.shape[1]), np.float32)
    _sum_steps(time, change, weight, image, offsets_of(counts), theirs, shifts, steps, squares)
    return steps


@loop
def _sum_steps(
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
                    products[row, k, other] += share * step * (after[other] - before[other])
                    squares[row, k, other] += share * (after[other] - before[other]) ** 2
        for k in range(len(shifts)):
            for other in range(theirs.shape[1]):
                products[row, k, other] /= np.sqrt(own * squares[row, k, other] + 1e-30)
