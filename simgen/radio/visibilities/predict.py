"""What a baseline measures: the sky's visibility, station gains and thermal noise."""

from collections.abc import Callable

import numpy as np

from simgen import table
from simgen.radio.settings import Instrument
from simgen.radio.skymodels.columns import extents, spectra
from simgen.radio.sphere import direction_cosines, primary_beam
from simgen.radio.visibilities.by_station import add_by_station
from simgen.radio.visibilities.stations import Stations
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array, Table

Levels = Callable[[Table, Array, Array], Array]
"""Gives `columns.levels` for sources, and the starts and lengths of integrations."""

_CELLS = 2**21  # Sources times channels, or times integrations, at once.


def predict(
    sky: Table, rows: Rows, beam: float | None = None, levels: Levels | None = None
) -> dict[str, Array]:
    """Give V = sum of S exp(2 pi i (u l + v m + w (n - 1))), with axes (row, channel).

    There is an entry for Stokes I, and for each of Q, U and V that the sky has. The sum is
    direct, and good to 1e-6 of the total flux. `beam` is the FWHM of a Gaussian primary beam
    times the frequency, in degrees Hz. Sources over 90 degrees from the centre are not seen.
    """
    shape = len(rows.time), len(rows.frequency)
    stokes = {"I": np.zeros(shape, np.complex64)}
    varies = sky["family"] != "" if levels and "family" in sky else np.zeros(len(sky["ra"]), bool)
    seen = direction_cosines(sky["ra"], sky["dec"], rows.centre)[2] > 0
    for chosen in (np.flatnonzero(seen & ~varies), np.flatnonzero(seen & varies)):
        spans, moment = np.empty(0, complex), np.zeros(shape[0], np.int64)
        if varies[chosen].any():
            spans = rows.time - rows.interval / 2 + 1j * rows.interval
            spans, moment = np.unique(spans, return_inverse=True)
        step = max(1, _CELLS // max(shape[1], len(spans)))
        for first in range(0, len(chosen), step):
            part = table.take(sky, chosen[first : first + step])
            directions = direction_cosines(part["ra"], part["dec"], rows.centre).T
            level = np.ones((len(directions), 1))
            if levels and len(spans):
                level = levels(part, spans.real, spans.imag)
            power = primary_beam(directions[:, 2:], beam / rows.frequency) if beam else 1
            axes = extents(part, rows.centre)
            for name, intrinsic in spectra(part, rows.frequency).items():
                flux = intrinsic * power
                if not (lit := flux.any(axis=1)).any():
                    continue
                total = stokes.setdefault(name, np.zeros(shape, np.complex64))
                plain = lit & ~axes.any(axis=(1, 2)) & (len(spans) == 0)
                if add_by_station(total, rows, directions[plain], flux[plain]):
                    lit &= ~plain
                if lit.any():
                    from simgen.radio.visibilities.fourier import add_sources  # This loads numba.

                    shapes = axes[lit], level[lit], moment
                    add_sources(total, rows, directions[lit], flux[lit], shapes)
    return stokes


def thermal_sigma(rows: Rows, stations: Stations) -> Array:
    """Give the noise in Jy on each real component of one correlation, with axes (row, channel).

    The radiometer equation: sqrt(SEFD_1 SEFD_2 / (2 bandwidth time)).
    """
    root = np.sqrt(stations.sefd(rows.frequency) / np.sqrt(2 * abs(rows.width))).astype(np.float32)
    seconds = np.sqrt(rows.exposure, dtype=np.float32)[:, np.newaxis]
    return root.take(rows.antenna1, axis=0) * root.take(rows.antenna2, axis=0) / seconds


def unit_noise(rng: np.random.Generator, *shape: int) -> Array:
    """Draw complex numbers whose real and imaginary parts are independent standard normals."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def draw_gains(rng: np.random.Generator, instrument: Instrument, stations: int) -> Array | None:
    """Draw each station's gain exp(a + i p), with Gaussian a and p; None if both errors are 0."""
    if not (instrument.amplitude_error or instrument.phase_error):
        return None
    amplitude = rng.normal(0, instrument.amplitude_error, stations)
    return np.exp(amplitude + 1j * np.radians(rng.normal(0, instrument.phase_error, stations)))


def baseline_gains(gains: Array, rows: Rows) -> Array:
    """Give g_1 conj(g_2), the product of each row's two station gains, with axes (row, 1)."""
    product = gains[rows.antenna1] * gains[rows.antenna2].conj()
    return product.astype(np.complex64)[:, np.newaxis]
