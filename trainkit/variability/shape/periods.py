"""A source's period from all of its bands, and the shape of its folded curve.

The bands are scaled to one amplitude and share one shape, a Fourier series. The highest peaks of
the periodogram are fitted with a few harmonics, and the best of those with many, also at twice and
three times their period. The fit with the highest Bayesian evidence wins.
"""

import numpy as np

from simgen.core.compiled import kernel, loop, vector_loop
from simgen.table import Array, Table
from trainkit.variability.periodogram import FEWEST_POINTS, cos_and_sin, highest_peaks, vertex

PERIODS = ("fitted_period", "cycle_period", "orbital_period")
FOLDED = (
    "cycle_evidence",
    "cycle_power",
    "sine_power",
    "cycle_amplitude",
    "cycle_skew",
    "cycle_rise",
    "second_dip",
    "odd_cycles",
    *(f"{part}_{k}" for k in (2, 3, 4) for part in ("ratio", "cos", "sin")),
    "residual_sigma",
    "residual_von_neumann",
)

MIN_PERIOD = 0.04
"""In days: that of the fastest common delta Scuti stars."""

_CYCLES_PER_PAIR = 8  # n points can't single out one of many more than n^2 frequencies.
_VISITS_PER_CYCLE = 8
_PEAKS, _FINALISTS = 40, 4
_ONE, _FEW, _MANY = np.array([1, 3, 10])  # Harmonics. numba would compile anew for each plain int.
_MODELS = ((1, _FEW), (1, 6), (1, _MANY), (2, 6), (2, _MANY), (3, _MANY))
"""Multiples of a peak's period, each with a number of harmonics."""
_RIDGE = 0.1  # Harmonic k has the prior variance sigma^2 / (ridge k^2), with sigma the scatter.
_FLAT_ABOVE = 0.3  # Cycles a day.
_PHASES = 64
_TWIN_DEPTH = np.log(2.2)  # Two stars can't each hide more than half of the light.


def periods(
    time: Array, change: Array, sigma: Array, offsets: Array, min_period: float = MIN_PERIOD
) -> Table:
    """Find each source's period, in days, and describe its curve folded on that.

    `change` is the fractional change in flux, with the bands scaled to one amplitude, and `sigma`
    is its error. All are NaN for a source of under ten points. docs/features.md defines each.
    """
    time, change, sigma, offsets = _visits(
        time, change, sigma, offsets, min_period / _VISITS_PER_CYCLE
    )
    span = np.append(time, 0)[offsets[1:] - 1] - np.append(time, 0)[offsets[:-1]]
    points, error = np.diff(offsets), sigma.copy()
    _prepare(change, error, offsets)
    cycles = np.minimum(span / min_period, _CYCLES_PER_PAIR * points**2)
    peaks = highest_peaks(time, change, error, offsets, np.maximum(cycles, points), _PEAKS)
    # A trend must compete too, or its daily alias would win.
    peaks[:, -1] = 0.51 / np.where(span > 0, span, np.nan)
    found = _describe_all(time, change, error, offsets, sigma, peaks)
    return dict(zip((*PERIODS, *FOLDED), found.T, strict=True))


def _visits(
    time: Array, change: Array, sigma: Array, offsets: Array, width: float
) -> tuple[Array, Array, Array, Array]:
    """Average the points within `width` days of a visit's first, since they all share one phase.

    Counted apart, their common departures from a smooth curve would pass for harmonics.
    """
    first = np.zeros(len(time), bool)
    _mark_visits(time, offsets, width, first)
    visit, weight = np.cumsum(first) - 1, sigma**-2
    total = np.bincount(visit, weight)
    time = np.bincount(visit, weight * time) / total
    change = np.bincount(visit, weight * change) / total
    return time, change, total**-0.5, np.flatnonzero(first).searchsorted(offsets)


@loop
def _mark_visits(time: Array, offsets: Array, width: float, first: Array) -> None:
    for source in range(len(offsets) - 1):
        began = -np.inf
        for i in range(offsets[source], offsets[source + 1]):
            if time[i] - began > width:
                first[i], began = True, time[i]


@kernel
def _prepare(change: Array, error: Array, offsets: Array) -> None:
    """Clip the extreme 0.5% of points at each end, and add a quarter of the rms to the errors.

    Otherwise one stray point, or a few with tiny errors, would decide the period.
    """
    for source in range(len(offsets) - 1):
        start, stop = offsets[source], offsets[source + 1]
        if stop - start >= FEWEST_POINTS:
            own, extreme = change[start:stop], 1 + (stop - start) // 200
            ranked = np.sort(own)
            own[:] = np.minimum(np.maximum(own, ranked[extreme]), ranked[-1 - extreme])
            error[start:stop] = np.sqrt(error[start:stop] ** 2 + np.var(own) / 16)


@kernel
def _describe_all(
    time: Array, change: Array, error: Array, offsets: Array, sigma: Array, peaks: Array
) -> Array:
    found = np.full((len(peaks), len(PERIODS) + len(FOLDED)), np.nan)
    for source in range(len(peaks)):
        own = slice(offsets[source], offsets[source + 1])
        if np.isnan(peaks[source, 0]):
            continue
        # Rows: time, value, weight, and room for the cosines and sines of two harmonics.
        points = np.empty((7, len(time[own])))
        points[0] = time[own] - (time[own][0] + time[own][-1]) / 2
        points[2] = error[own] ** -2.0 / np.mean(error[own] ** -2.0)
        points[1] = change[own] - np.mean(points[2] * change[own])
        rms = np.sqrt(np.mean(points[2] * points[1] ** 2))
        points[1] /= rms
        work = np.empty((2 * _MANY + 6, 2 * _MANY + 1))
        frequency = _best_frequency(points, peaks[source], work)
        _describe(points, frequency, rms, sigma[own], work, found[source])
    return found


@kernel
def _best_frequency(points: Array, peaks: Array, work: Array) -> float:
    """Give the frequency with the highest evidence, under a prior that favours slow ones.

    It is uniform in ln(frequency), so that a slow signal beats its daily alias. Above a cycle in
    three days it is uniform in frequency, since most periodic stars are that fast.
    """
    merits = np.full(len(peaks), -np.inf)
    for k, peak in enumerate(peaks):
        if peak > 0:
            merits[k] = _fit(points, peak, _FEW, work) - np.log(min(peak, _FLAT_ABOVE))
    best, chosen, detail = -np.inf, peaks[0], _FEW
    for _ in range(_FINALISTS):
        k = int(np.argmax(merits))
        if merits[k] > -np.inf:
            merits[k], peak = -np.inf, _refined(points, peaks[k], _FEW, work)
            for multiple, harmonics in _MODELS:
                merit = _fit(points, peak / multiple, harmonics, work) - np.log(
                    min(peak, _FLAT_ABOVE)
                )
                if merit > best and (multiple == 1 or peak / multiple * points[0, -1] > 1):
                    best, chosen, detail = merit, peak / multiple, harmonics
    return _refined(points, chosen, detail, work)


@kernel
def _refined(points: Array, frequency: float, harmonics: int, work: Array) -> float:
    """Step to the top of a parabola through the evidence. A peak's width is 1 / span."""
    step = 0.25 / points[0, -1] / (harmonics + 2)
    before = _fit(points, frequency - step, harmonics, work)
    after = _fit(points, frequency + step, harmonics, work)
    return frequency + step * vertex(before, _fit(points, frequency, harmonics, work), after)


@kernel
def _describe(
    points: Array, frequency: float, rms: float, sigma: Array, work: Array, found: Array
) -> None:
    """Fill in a source's features. A cycle runs from one minimum to the next."""
    terms, count = work[-1], points.shape[1]
    _fit(points, frequency, _MANY, work)
    powers = terms[1::2] ** 2 + terms[2::2] ** 2
    # In a narrow eclipse all the low harmonics are alike, so another must clearly beat the first.
    strongest = np.argmax(powers[:3]) + 1
    cycle = frequency * (strongest if powers[strongest - 1] > 2 * powers[0] else 1)

    _fit(points, cycle / 2, _MANY, work)
    powers = terms[1::2] ** 2 + terms[2::2] ** 2
    odd_cycles = powers[::2].sum() / powers.sum()
    evidence = max(_fit(points, cycle, _FEW, work), _fit(points, cycle, _ONE, work))
    sine_power = 1 - work[-2, 0]
    evidence = max(evidence, _fit(points, cycle, _MANY, work))
    evidence -= np.log1p(2 * points[0, -1] * min(cycle, _FLAT_ABOVE))  # For the tries that it took.
    residual = rms * (points[1] - _series(terms, cycle * points[0]))
    curve = rms * _series(terms, np.arange(_PHASES) / _PHASES)
    low, depth = np.argmin(curve), np.ptp(curve)
    curve = np.roll(curve, -low) - curve.mean()
    skew = np.mean(curve**3) / np.mean(curve**2) ** 1.5
    rise = np.argmax(curve) / _PHASES
    phase = (cycle * points[0] - low / _PHASES) % 1
    half_width = np.mean(curve < curve[0] + depth / 2) / 2
    second_dip, dip_error = _second_dip(phase, rms * points[1], half_width, residual.std())

    # A binary's cycle is its whole orbit if it already holds both eclipses, or if its one
    # eclipse is too deep for the other star to match it.
    narrow = half_width < 0.125
    whole = second_dip > 3 * dip_error or (depth > _TWIN_DEPTH and narrow)
    orbit = 1 / cycle if whole else 2 / cycle
    if cycle > frequency:  # The eclipses of an eccentric orbit may be a third of it apart.
        orbit = 1 / frequency
    # Eclipses, unlike pulsations, are narrow minima with equal sides.
    first, second = complex(terms[1], -terms[2]), complex(terms[3], -terms[4])
    relative = second / abs(first) * (np.conj(first) / abs(first)) ** 2
    binary = -relative.real > max(abs(relative.imag), 0.04) and (narrow or depth < 2 * _TWIN_DEPTH)
    found[:3] = orbit if binary else 1 / cycle, 1 / cycle, orbit
    found[3:8] = evidence, 1 - work[-2, 0], sine_power, depth, skew
    found[8:11] = rise, second_dip / depth, odd_cycles
    for k in range(2, 5):
        harmonic = complex(terms[2 * k - 1], -terms[2 * k]) / abs(first)
        harmonic *= (np.conj(first) / abs(first)) ** k
        found[3 * k + 5 : 3 * k + 8] = abs(harmonic), harmonic.real, harmonic.imag
    found[20] = np.sqrt(np.sum(points[2] * residual**2) / np.sum(points[2] * sigma**2))
    found[21] = np.sum(np.diff(residual) ** 2) / (count - 1) / np.mean(residual**2)


@kernel
def _second_dip(phase: Array, value: Array, half_width: float, noise: float) -> tuple[float, float]:
    """Give the depth opposite the deepest minimum, below the points to each side, and its error."""
    distance, half_width = np.abs(phase - 0.5), min(max(half_width, 0.02), 0.1)
    inside = value[distance < half_width]
    beside = value[(distance > 1.5 * half_width) & (distance < 0.32)]
    if not (len(inside) and len(beside)):
        return 0.0, noise
    return beside.mean() - inside.mean(), noise * np.sqrt(1 / len(inside) + 1 / len(beside))


@kernel
def _series(terms: Array, turns: Array) -> Array:
    """Sum a Fourier series whose `terms` are a constant, and then a cosine's and a sine's."""
    first = np.exp(2j * np.pi * turns)
    wave, total = first.copy(), np.full(len(turns), terms[0])
    for k in range(1, _MANY + 1):
        total += terms[2 * k - 1] * wave.real + terms[2 * k] * wave.imag
        wave *= first
    return total


@vector_loop
def _fit(points: Array, frequency: float, harmonics: int, work: Array) -> float:
    """Fit a Fourier series to values of unit variance, and give ln of its Bayes factor.

    Afterwards `work[-1]` holds the terms, and `work[-2, 0]` the share of the variance that is left.
    """
    time, value, weight = points[0], points[1], points[2]
    cos1, sin1, cos, sin = points[3], points[4], points[5], points[6]
    count, size = len(time), 2 * harmonics + 1
    cosines, sines, terms = work[-4], work[-3], work[-1]
    for i in range(count):
        cos1[i], sin1[i] = cos_and_sin(time[i] * frequency)
        cos[i], sin[i] = weight[i], 0.0
    cosines[0], sines[0], terms[0] = count, 0.0, 0.0
    for k in range(1, size):
        c = s = value_c = value_s = 0.0
        for i in range(count):
            new_c = cos[i] * cos1[i] - sin[i] * sin1[i]
            new_s = sin[i] * cos1[i] + cos[i] * sin1[i]
            cos[i], sin[i], c, s = new_c, new_s, c + new_c, s + new_s
            value_c, value_s = value_c + value[i] * new_c, value_s + value[i] * new_s
        cosines[k], sines[k] = c, s
        if k <= harmonics:
            terms[2 * k - 1], terms[2 * k] = value_c, value_s

    # Products of harmonics are sums of others, which gives the normal equations. They are solved
    # by Cholesky's method, whose diagonal also gives the determinant.
    occam, explained = 1.0, 0.0
    for row in range(size):
        j, row_is_sine = (row + 1) // 2, row > 0 and row % 2 == 0
        for column in range(row + 1):
            k, column_is_sine = (column + 1) // 2, column > 0 and column % 2 == 0
            if row_is_sine == column_is_sine:
                entry = (cosines[j - k] + (-1 if row_is_sine else 1) * cosines[j + k]) / 2
            else:
                entry = (sines[j + k] + (1 if row_is_sine else -1) * sines[j - k]) / 2
            for m in range(column):
                entry -= work[row, m] * work[column, m]
            if column < row:
                work[row, column] = entry * work[column, column]
            else:
                entry = max(entry, 0) + _RIDGE * j * j
                work[row, row] = 1 / np.sqrt(entry)
                occam *= entry / (_RIDGE * j * j if j else count)
        for m in range(row):
            terms[row] -= work[row, m] * terms[m]
        terms[row] *= work[row, row]
        explained += terms[row] ** 2
    for row in range(size - 1, -1, -1):
        for m in range(row + 1, size):
            terms[row] -= work[m, row] * terms[m]
        terms[row] *= work[row, row]
    work[-2, 0] = max(1 - explained / count, 1e-9)
    return -((count - 1) * np.log(work[-2, 0]) + np.log(occam)) / 2
