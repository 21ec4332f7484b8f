"""The best period of each light curve, by the floating-mean Lomb-Scargle periodogram.

FFTs of the weighted points, spread onto a grid, show the highest peaks. Only those are then fitted
exactly. The frequencies are cut into pieces, each shifted down to zero and transformed by itself:
many short FFTs stay in the cache, and take a fifth of the time of one long one.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft

from simgen.core.compiled import loop, vector_loop
from simgen.table import Array, Table
from trainkit.variability.red_noise import median_gaps
from trainkit.variability.running import per_run

FEWEST_POINTS = 10
SLOW_CYCLES = 30
"""A signal with fewer cycles than this can't be told from red noise by its neighbouring bins."""

_NAMES = ("frequency", "power", "amplitude", "background", "slow_power", "trials")
_LEAST_CYCLES = 1.5
_OVERSAMPLING = 3
_CELLS_PER_BIN = 1.5  # So a third of each transform is left out, where the grid's aliases are.
_LONGEST_FFT = 4096
_BLOCK_CELLS = 2**17
_MOST_CYCLES = 2**20


def best_periods(time: Array, flux: Array, error: Array, offsets: Array, cycles: Array) -> Table:
    """Find the best sinusoid for each run, whose points are in time order.

    Frequencies have a prior that is uniform in log, so of two equal aliases the slower wins.

    Parameters
    ----------
    cycles
        For each run, the most cycles within its span to look for. Evenly spaced points are
        searched only up to their Nyquist frequency.

    Returns
    -------
    frequency, power, amplitude
        Of the best sinusoid: `power` is the share of chi-squared that it removes. All are NaN
        for a run of under `FEWEST_POINTS`.
    background
        The mean power at like frequencies.
    slow_power
        The highest power below `SLOW_CYCLES`.
    trials
        The number of independent tries that its frequency stands for, under that prior.
    """
    cycles = _within_reach(time, offsets, cycles)
    found = np.full((len(_NAMES), len(cycles)), np.nan)
    for runs, spectra in _spectra(time, flux, error, offsets, cycles):
        _fit_peaks(time, flux, error, offsets, cycles, runs, spectra, found)
    return dict(zip(_NAMES, found, strict=True))


def highest_peaks(
    time: Array, flux: Array, error: Array, offsets: Array, cycles: Array, count: int
) -> Array:
    """Give the frequencies of each run's `count` highest peaks, highest first, and then NaN.

    The arguments are those of `best_periods`.
    """
    cycles = _within_reach(time, offsets, cycles)
    found = np.full((len(cycles), count), np.nan)
    for runs, spectra in _spectra(time, flux, error, offsets, cycles):
        _list_peaks(time, offsets, cycles, runs, spectra, np.empty(count), found)
    return found


def _within_reach(time: Array, offsets: Array, cycles: Array) -> Array:
    """Cap the cycles at `_MOST_CYCLES`, and for a run on an even grid at span / (2 x its gap).

    It is on a grid if every time lies within 3% of a gap of a multiple of the median gap.
    """
    first, gap = per_run(np.minimum, time, offsets), median_gaps(time, offsets)
    place = (time - first.repeat(np.diff(offsets))) / gap.repeat(np.diff(offsets))
    uneven = per_run(np.maximum, np.abs(place - np.rint(place)), offsets) > 0.03
    nyquist = np.where(uneven, np.inf, per_run(np.maximum, place, offsets) / 2)
    return np.minimum(np.minimum(cycles, _MOST_CYCLES), nyquist)


def _spectra(
    time: Array, flux: Array, error: Array, offsets: Array, cycles: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield some runs, and their power at even steps from zero to their `cycles`."""
    runs = np.flatnonzero((np.diff(offsets) >= FEWEST_POINTS) & (cycles > 2 * _LEAST_CYCLES))
    needed = _OVERSAMPLING * _CELLS_PER_BIN * cycles[runs] + 3
    octave = 2 ** np.ceil(np.log2(needed))
    sizes = (np.ceil(8 * needed / octave) * octave / 8).astype(int)  # 5 to 8 times a power of two.
    room = np.empty((5, np.diff(offsets).max(initial=0)))
    for size in np.unique(sizes):
        pieces = 2 ** max(0, int(np.ceil(np.log2(size / _LONGEST_FFT))))
        cells = size // pieces
        half = int(cells / _CELLS_PER_BIN / 2)
        # Spreading each point over two cells tapers the transform by sinc^2.
        gain = (np.sinc(np.arange(-half, half) / cells) ** -4).astype(np.float32)
        alike, step = runs[sizes == size], max(1, _BLOCK_CELLS // size)
        for start in range(0, len(alike), step):
            part = alike[start : start + step]
            grid = np.zeros((len(part), pieces, cells), np.complex64)
            _spread(time, flux, error, offsets, cycles, part, half, room, grid.view(np.float32))
            power = np.zeros((len(part), 2 * half * pieces + 1), np.float32)
            grid = fft.fft(grid, overwrite_x=True)
            _gather(grid.view(np.float32), gain, power)
            yield part, power


def false_alarm(power: Array, points: Array, trials: Array) -> Array:
    """Give ln of the number of peaks as high that white noise is expected to have.

    That is `trials` x p x sqrt(1 - ln p), where p = (1 - `power`)^((`points` - 3) / 2).
    """
    neg_log_p = -(points - 3) / 2 * np.log1p(-np.minimum(power, 1 - 1e-12))
    # A peak's height is found between the independent frequencies too (Baluev 2008).
    return np.log(trials) + np.log1p(np.maximum(neg_log_p, 0)) / 2 - neg_log_p


@loop
def _mean(flux: Array, error: Array, start: int, stop: int) -> float:
    total = weights = 0.0
    for i in range(start, stop):
        total, weights = total + flux[i] / error[i] ** 2, weights + 1 / error[i] ** 2
    return total / weights


@loop
def _spread(
    time: Array,
    flux: Array,
    error: Array,
    offsets: Array,
    cycles: Array,
    runs: Array,
    half: int,
    room: Array,
    grid: Array,
) -> None:
    """Add each point's (flux - weighted mean) / error^2 to the two grid cells about its time.

    The shares are linear, and values are scaled by the run's first error. Each piece has its own
    complex grid, and piece p is shifted down by (2 p + 1) `half` bins.
    """
    pieces, cells = grid.shape[1], grid.shape[2] // 2
    place, real, imaginary, cos, sin = room[0], room[1], room[2], room[3], room[4]
    for row, run in enumerate(runs):
        start, stop = offsets[run], offsets[run + 1]
        bin_width = cycles[run] / (2 * half * pieces) / (time[stop - 1] - time[start])
        mean = _mean(flux, error, start, stop)
        for i in range(stop - start):
            turns = (time[start + i] - time[start]) * bin_width
            value = (flux[start + i] - mean) * error[start] / error[start + i] ** 2
            c, s = cos_and_sin(-half * turns)
            place[i], real[i], imaginary[i] = turns * cells, value * c, value * s
            if pieces > 1:  # The step to the next piece must be exact, as its error adds up.
                cos[i], sin[i] = np.cos(4 * np.pi * half * turns), -np.sin(4 * np.pi * half * turns)
        for piece in range(pieces):
            own = grid[row, piece]
            for i in range(stop - start):
                cell, x, y = np.uint64(place[i]), real[i], imaginary[i]
                share, at = place[i] - cell, np.uint64(2) * cell
                own[at] += x * (1 - share)
                own[at + np.uint64(1)] += y * (1 - share)
                own[at + np.uint64(2)] += x * share
                own[at + np.uint64(3)] += y * share
                real[i], imaginary[i] = x * cos[i] - y * sin[i], x * sin[i] + y * cos[i]


@loop
def _gather(transforms: Array, gain: Array, power: Array) -> None:
    """Fill `power` with each piece's |transform|^2 x `gain`, end to end in rising frequency."""
    half = len(gain) // 2
    for row in range(len(transforms)):
        for piece in range(transforms.shape[1]):
            for side in range(2):
                own = transforms[row, piece, (0 if side else -2 * half) :]
                filled, factor = power[row, (2 * piece + side) * half :], gain[side * half :]
                for k in range(half):
                    filled[k] = (own[2 * k] ** 2 + own[2 * k + 1] ** 2) * factor[k]


@loop
def _fit_peaks(
    time: Array,
    flux: Array,
    error: Array,
    offsets: Array,
    cycles: Array,
    runs: Array,
    spectra: Array,
    found: Array,
) -> None:
    last = spectra.shape[1] - 1
    for row, run in enumerate(runs):
        start, stop, spectrum = offsets[run], offsets[run + 1], spectra[row]
        span, per_bin = time[stop - 1] - time[start], cycles[run] / last
        mean, free = _mean(flux, error, start, stop), stop - start - 3
        low, best, slow = max(1, int(_LEAST_CYCLES / per_bin)), -np.inf, 0.0
        while low < last:
            # Octaves, then even stretches: red noise is nearly level within each.
            high = min(last, low + max(4, min(low, last // 8)))
            peak, total = _peak_and_sum(spectrum, low, high)
            before, height, after = (
                spectrum[peak - 1],
                np.float64(spectrum[peak]),
                spectrum[peak + 1],
            )
            turns = (peak + vertex(np.float64(before), height, np.float64(after))) * per_bin
            power = _sinusoid(time, flux, error, start, stop, mean, turns / span)[0]
            merit = -free / 2 * np.log(max(1 - power, 0.01)) - np.log(turns)
            if turns < SLOW_CYCLES:
                slow = max(slow, power)
            if merit > best and height > 0:
                best, found[0, run], found[1, run] = merit, turns / span, power
                found[3, run] = power * total / (high - low) / height
            low = high
        if best == -np.inf:
            continue
        for step in (0.2 / span, 0.08 / span, 0.02 / span):
            f = found[0, run]
            before = _sinusoid(time, flux, error, start, stop, mean, f - step)[0]
            after = _sinusoid(time, flux, error, start, stop, mean, f + step)[0]
            found[0, run] = f = f + step * vertex(before, found[1, run], after)
            found[1, run], found[2, run] = _sinusoid(time, flux, error, start, stop, mean, f)
        found[4, run] = slow
        found[5, run] = found[0, run] * span * np.log(cycles[run] / _LEAST_CYCLES)


@vector_loop
def _peak_and_sum(spectrum: Array, low: int, high: int) -> tuple[int, float]:
    """Give the first place of the highest power in a stretch, and the sum of its powers."""
    # The bits of positive floats sort as integers do, and a maximum of integers is vectorised.
    key, total = 0, 0.0
    for k in range(np.uint64(high - low)):
        here = np.float32(spectrum[np.uint64(low) + k])
        key = max(key, int(here.view(np.int32)) * 2**32 - np.int64(k).item())
        total += float(here)
    return low + -key % 2**32, total


@loop
def _list_peaks(
    time: Array,
    offsets: Array,
    cycles: Array,
    runs: Array,
    spectra: Array,
    heights: Array,
    found: Array,
) -> None:
    last, count = spectra.shape[1] - 1, len(heights)
    for row, run in enumerate(runs):
        spectrum, per_bin = spectra[row], cycles[run] / last
        span = time[offsets[run + 1] - 1] - time[offsets[run]]
        for place in range(count):
            heights[place] = 0
        for k in range(max(1, int(_LEAST_CYCLES / per_bin)), last):
            here = spectrum[k]
            if here <= heights[count - 1]:
                continue
            before, after = spectrum[k - 1], spectrum[k + 1]
            if before <= here > after:
                place = count - 1
                while place and heights[place - 1] < here:
                    heights[place], found[run, place] = heights[place - 1], found[run, place - 1]
                    place -= 1
                top = k + vertex(np.float64(before), np.float64(here), np.float64(after))
                heights[place], found[run, place] = here, top * per_bin / span


@loop
def vertex(before: float, here: float, after: float) -> float:
    """Give the x in [-1, 1] where the parabola through three values at x = -1, 0, 1 is highest.

    That is (after - before) / (2 (2 here - before - after)), clipped; if it is convex, an end.
    """
    curvature = 2 * here - before - after
    if curvature <= 0:
        return 1.0 if after > before else -1.0
    return min(1.0, max(-1.0, (after - before) / (2 * curvature)))


@vector_loop
def _sinusoid(
    time: Array, flux: Array, error: Array, start: int, stop: int, mean: float, frequency: float
) -> tuple[float, float]:
    """Fit a sinusoid and a constant; give its power and its amplitude."""
    w = c = s = cc = cs = yc = ys = yy = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        cos, sin = cos_and_sin((time[i] - time[start]) * frequency)
        weight, y = 1 / error[i] ** 2, flux[i] - mean
        w, c, s = w + weight, c + weight * cos, s + weight * sin
        cc, cs = cc + weight * cos * cos, cs + weight * cos * sin
        yc, ys, yy = yc + weight * y * cos, ys + weight * y * sin, yy + weight * y * y
    # The small ridge keeps an alias of the sampling, where the sinusoid is constant, at no power.
    cc, ss, cs = cc - c * c / w + 1e-4 * w, w - cc - s * s / w + 1e-4 * w, cs - c * s / w
    determinant = cc * ss - cs * cs
    a, b = (yc * ss - ys * cs) / determinant, (ys * cc - yc * cs) / determinant
    return (a * yc + b * ys) / yy, np.hypot(a, b)


@vector_loop
def cos_and_sin(turns: float) -> tuple[float, float]:
    """Give cos and sin of 2 pi `turns` to 1e-5, by series: the library's don't vectorise."""
    x = np.pi * (turns - np.rint(turns))
    q = x * x
    half_sin = x * (1 - q * (1 / 6 - q * (1 / 120 - q * (1 / 5040 - q / 362880))))
    half_cos = 1 - q * (1 / 2 - q * (1 / 24 - q * (1 / 720 - q * (1 / 40320 - q / 3628800))))
    return 1 - 2 * half_sin**2, 2 * half_sin * half_cos
