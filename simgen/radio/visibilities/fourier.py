"""Sums of sources' phasors on baselines, computed directly."""

import numpy as np

from simgen.core.compiled import vector_kernel
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array, Arrays

ROWS = 256  # These, for a run of channels, stay in the fastest cache.


def add_sources(
    total: Array, rows: Rows, directions: Array, flux: Array, shapes: Arrays | None = None
) -> None:
    """Add flux x exp(2 pi i (u l + v m + w (n - 1))) to `total`, for sources at rows of l, m, n.

    `shapes` holds their `extents`, their levels at each moment, and each row's moment. Without
    it they are constant points.
    """
    count, wavenumber = len(flux), rows.frequency / LIGHT_SPEED
    axes, level, moment = shapes or (
        np.zeros((count, 2, 3)),
        np.ones((count, 1)),
        np.zeros(len(total), np.int64),
    )
    uvw, offsets = np.ascontiguousarray(rows.uvw.T), np.ascontiguousarray(directions - [0, 0, 1])
    flux, level = (np.ascontiguousarray(values, np.float32) for values in (flux, level))
    _add(total, uvw, wavenumber, rows.run, (offsets, flux, axes, level, moment))


@vector_kernel
def _add(total: Array, uvw: Array, wavenumber: Array, run: int, sources: Arrays) -> None:
    """Do the sum of `add_sources`, turning each phasor from channel to channel by one product."""
    offsets, flux, axes, level, moment = sources
    sums, work = np.empty((run, 2, ROWS), np.float32), np.zeros((6, ROWS), np.float32)
    x, y, step_x, step_y, width, gain = work[0], work[1], work[2], work[3], work[4], work[5]
    for first in range(0, len(total), ROWS):
        part = slice(first, first + ROWS)
        u, v, w, when = uvw[0][part], uvw[1][part], uvw[2][part], moment[part]
        for low in range(0, len(wavenumber), run):
            here = wavenumber[low : low + run]
            step = (here[-1] - here[0]) / max(1, len(here) - 1)
            sums[:] = 0
            for source in range(len(flux)):
                start_phasors(u, v, w, offsets[source], here[0], x, y)
                if len(here) > 1:
                    start_phasors(u, v, w, offsets[source], step, step_x, step_y)
                if level.shape[1] > 1 or level[source, 0] != 1:
                    for row in range(len(u)):
                        x[row] *= level[source, when[row]]
                        y[row] *= level[source, when[row]]
                a, b = axes[source, 0], axes[source, 1]
                extended = a[0] != 0 or a[1] != 0 or b[0] != 0 or b[1] != 0
                for row in range(len(u) * extended):
                    along = u[row] * a[0] + v[row] * a[1] + w[row] * a[2]
                    across = u[row] * b[0] + v[row] * b[1] + w[row] * b[2]
                    width[row] = along * along + across * across
                for row in range(len(u)):  # A loop, as numba is slow to fill a slice.
                    gain[row] = 1
                for channel in range(len(here)):
                    amplitude, square = flux[source, low + channel], here[channel] ** 2
                    real, imag = sums[channel, 0], sums[channel, 1]
                    for row in range(len(u) * extended):
                        gain[row] = _decay(width[row] * square)
                    for row in range(len(u)):
                        real[row] += amplitude * gain[row] * x[row]
                        imag[row] += amplitude * gain[row] * y[row]
                        x[row], y[row] = turned(x[row], y[row], step_x[row], step_y[row])
            for row in range(len(u)):
                for channel in range(len(here)):
                    value = complex(sums[channel, 0, row], sums[channel, 1, row])
                    total[first + row, low + channel] += value


@vector_kernel
def start_phasors(
    u: Array, v: Array, w: Array, offset: Array, wavenumber: float, x: Array, y: Array
) -> None:
    """Set x + i y to exp(2 pi i wavenumber (u, v, w) . offset)."""
    east, north, up = offset[0] * wavenumber, offset[1] * wavenumber, offset[2] * wavenumber
    for row in range(len(u)):
        x[row], y[row] = _phasor(u[row] * east + v[row] * north + w[row] * up)


@vector_kernel
def turned(x: float, y: float, step_x: float, step_y: float) -> tuple[float, float]:
    """Give the real and imaginary parts of (x + i y) (step_x + i step_y)."""
    return x * step_x - y * step_y, y * step_x + x * step_y


@vector_kernel
def _decay(exponent: float) -> float:
    """Give exp(-exponent), to 1e-8, as a 32nd power. Unlike the library's, this vectorises."""
    x = min(exponent, 20.0) * (-1 / 32)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(5):
        value *= value
    return value


# Taylor coefficients, highest first, of cos(x) and sin(x) / x as series in x^2.
_FACTORIALS = np.cumprod(np.arange(14.0).clip(1))
_COSINE = tuple(np.float32((-1) ** k / _FACTORIALS[2 * k]) for k in range(6, -1, -1))
_SINE = tuple(np.float32((-1) ** k / _FACTORIALS[2 * k + 1]) for k in range(6, -1, -1))


@vector_kernel
def _phasor(turns: float) -> tuple[np.float32, np.float32]:
    """Give cos and sin of 2 pi `turns`, by Taylor series that, unlike the library's, vectorise."""
    half = np.float32(turns - np.rint(turns)) * np.float32(np.pi)
    cosine = sine = np.float32(0)
    for order in range(len(_SINE)):
        cosine = cosine * (half * half) + _COSINE[order]
        sine = sine * (half * half) + _SINE[order]
    sine *= half
    return cosine * cosine - sine * sine, np.float32(2) * sine * cosine
