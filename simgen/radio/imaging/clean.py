"""Cotton-Schwab CLEAN: Clark's minor cycles between exact subtractions from the visibilities.

A snapshot's sidelobes are high. Plain CLEAN then puts components on them, which take flux from
the true sources, and it leaves each source a remnant whose sidelobes add to the noise. So new
components need a clear peak, and pixels beside earlier ones are cleaned much more deeply.

The kernels here call none of NumPy's searches or reductions, for which numba would load SciPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from simgen.core.compiled import kernel
from simgen.radio.imaging.simd import LANES, add_scaled
from simgen.radio.settings import Imaging
from simgen.table import Array, Arrays

_SIGMAS = 4.5  # The default threshold for new components, in rms.
_DEPTH = 0.2  # A minor cycle takes the peak down to this share of itself,
_MASKED = 0.2  # and the pixels beside components to this share of that.
_INNER_DEPTH = 0.5
_CONFUSED = 4.0
_MAX_CYCLES = 50


@dataclass(frozen=True, eq=False)
class Cleaned:
    """Components (Jy) and residuals (Jy/beam), and why CLEAN stopped."""

    model: Array
    residual: Array
    iterations: int
    cycles: int
    stopped: str


def robust_rms(image: Array) -> float:
    """Give 1.4826 times the median absolute deviation of about 128 x 128 of the pixels."""
    step = max(1, len(image) // 128)
    sample = image[::step, ::step]
    return 1.4826 * float(np.median(abs(sample - np.median(sample))))


def clean(
    dirty: Array,
    residual_of: Callable[[Array], Array],
    psf: Array,
    imaging: Imaging,
    noise: float | None = None,
) -> Cleaned:
    """Deconvolve a `dirty` image, whose residuals, for any model, `residual_of` gives.

    With no threshold in `imaging`, one is set from `noise`, or else from the residuals' rms.
    """
    model = np.zeros_like(dirty)
    residual, padded = dirty, np.pad(psf, ((0, 0), (LANES, LANES)))
    peak, rms = _peak(residual), robust_rms(residual)
    iterations, depth, settled = 0, _DEPTH, False
    for cycle in range(_MAX_CYCLES):
        threshold = imaging.threshold or _SIGMAS * (noise or rms)
        # Subtracting exactly moves the peaks a little, which is not worth another cycle.
        if peak <= threshold * (1.25 if settled else 1):
            return Cleaned(model, residual, iterations, cycle, "threshold")
        if imaging.target_rms and rms <= imaging.target_rms:
            return Cleaned(model, residual, iterations, cycle, "target_rms")
        if iterations >= imaging.iterations:
            return Cleaned(model, residual, iterations, cycle, "iterations")
        # Below a few times the rms, new components would only chase the sidelobes of others.
        floor = max(threshold, peak * depth, min(_CONFUSED * rms, peak / 2))
        floors = floor, max(_MASKED * floor, imaging.threshold or 0)
        if imaging.target_rms and (gentle := 0.85 * peak * imaging.target_rms / rms) > floors[1]:
            floors = max(floor, gentle), gentle
        trial, allowed = model.copy(), imaging.iterations - iterations
        iterations += _minor_cycle(residual, trial, padded, floors, imaging.gain, allowed)
        with np.errstate(over="ignore", invalid="ignore"):
            after = residual_of(trial)
        if not (new_peak := _peak(after)) <= 1.5 * peak:  # Also if it has overflowed to NaN.
            # The PSF at the centre is too unlike that at the sources for so long a cycle.
            depth = np.sqrt(depth)
            continue
        new_rms = robust_rms(after)
        settled = floor == threshold and (bool(imaging.threshold or noise) or new_rms > 0.9 * rms)
        model, residual, peak, rms = trial, after, new_peak, new_rms
    return Cleaned(model, residual, iterations, _MAX_CYCLES, "no convergence")


def _peak(image: Array) -> float:
    return float(max(image.max(), -image.min()))


def _minor_cycle(
    residual: Array,
    model: Array,
    psf: Array,
    floors: tuple[float, float],
    gain: float,
    allowed: int,
) -> int:
    """CLEAN anywhere down to the first floor, and then beside the components to the second."""
    strips = _strips(residual, floors[0], _beside(model))
    iterations = _clark(strips, model, psf, floors[0], gain, allowed)
    masked = np.flatnonzero(_beside(model)[strips[0], (strips[1] + LANES - 1) // LANES])
    strips = tuple(part[masked] for part in strips)
    return iterations + _clark(strips, model, psf, floors[1], gain, allowed - iterations)


def _beside(model: Array) -> Array:
    """Mark the strips of eight pixels that hold a CLEAN component, or a pixel next to one."""
    size = len(model)
    y, x = np.divmod(np.flatnonzero(model != 0), size)
    mask = np.zeros((size, (size + LANES - 1) // LANES), bool)
    for dy, dx in product((-1, 0, 1), (-1, 1)):
        mask[(y + dy).clip(0, size - 1), (x + dx).clip(0, size - 1) // LANES] = True
    return mask


def _clark(
    strips: Arrays, model: Array, psf: Array, floor: float, gain: float, allowed: int
) -> int:
    """Run Hogbom's CLEAN on strips of eight pixels, and count the iterations.

    Clark's idea is used twice. Components are found in the few brightest strips, and those on
    one pixel are summed before they are subtracted from all the strips.
    """
    peaks, iterations = strips[3], 0
    while iterations < allowed and (peak := float(peaks.max(initial=0))) > floor:
        level = max(floor, _INNER_DEPTH * peak)
        bright = np.flatnonzero(peaks > np.float64(level))
        few = tuple(part[bright] for part in strips)
        found = np.zeros_like(few[2])
        iterations += _hogbom(few, found, psf, level, float(gain), allowed - iterations)
        strip, lane = np.nonzero(found)
        y, x, flux = few[0][strip], few[1][strip] + lane, found[strip, lane]
        np.add.at(model, (y, x), flux)
        _subtract_all(strips, psf, y, x, flux)
    return iterations


@kernel
def _hogbom(
    strips: Arrays, found: Array, psf: Array, level: float, gain: float, allowed: int
) -> int:
    """Move flux from the strips' highest pixel to `found`, until none is above `level`."""
    rows, columns, values, peaks = strips
    for iteration in range(allowed):
        best, lane = _highest(peaks), 0
        if not peaks[best] > level:
            return iteration
        while abs(values[best, lane]) < peaks[best]:
            lane += 1
        flux = np.float32(gain * values[best, lane])
        found[best, lane] += flux
        _subtract(strips, psf, rows[best], columns[best] + lane, flux)
    return allowed


@kernel
def _highest(peaks: Array) -> int:
    """Give the argmax of values that are not negative, in a form that vectorises."""
    bits, best = peaks.view(np.int32), np.int64(0)
    for index in range(len(bits)):
        best = max(best, (np.int64(bits[index]) << 32) | index)
    return int(best & 0xFFFFFFFF)


@kernel
def _subtract_all(strips: Arrays, psf: Array, y: Array, x: Array, flux: Array) -> None:
    for component in range(len(flux)):
        _subtract(strips, psf, y[component], x[component], flux[component])


@kernel
def _subtract(strips: Arrays, psf: Array, y: int, x: int, flux: np.float32) -> None:
    """Subtract `flux` times the PSF, centred on (x, y), from the strips; update their peaks."""
    rows, columns, values, peaks = strips
    height, width = psf.shape
    bottom, left = y - height // 2, x - width // 2
    for strip in range(np.uint64(len(rows))):
        row = rows[strip] - bottom
        if 0 <= row < height:
            start = row * width + min(max(columns[strip] - left, 0), width - LANES)
            peaks[strip] = add_scaled(values, strip * LANES, psf, start, -flux)


@kernel
def _strips(residual: Array, floor: float, mask: Array) -> Arrays:
    """Give the row, first column, values and peak of each strip that is masked or above `floor`."""
    size = len(residual)
    most = size * (size // LANES + 1)
    rows, columns = np.empty(most, np.int32), np.empty(most, np.int32)
    values, peaks = np.empty((most, LANES), np.float32), np.empty(most, np.float32)
    count = 0
    for y in range(size):
        for x in range(0, size, LANES):
            rows[count], columns[count] = y, min(x, size - LANES)
            values[count] = 0
            peaks[count] = add_scaled(values, count * LANES, residual, y * size + columns[count], 1)
            count += peaks[count] > floor or mask[y, x // LANES]
    return rows[:count], columns[:count], values[:count], peaks[:count]
