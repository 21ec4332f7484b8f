"""What the stations add to a visibility: thermal noise, and gains, which can be solved for."""

import numpy as np

from simgen.core.errors import InputError
from simgen.radio.settings import Instrument
from simgen.radio.visibilities.stations import Stations
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array

_ITERATIONS = 2000
_TOLERANCE = 1e-8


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


class GainSolver:
    """Minimises the sum of w |V - g_1 M conj(g_2)|^2, with one complex gain for each station.

    Only two sums for each pair of stations are kept, so data can be added a block at a time.
    """

    def __init__(self, stations: int) -> None:
        self._cross = np.zeros((stations, stations), complex)
        self._power = np.zeros((stations, stations))

    def add(self, rows: Rows, data: Array, model: Array, weight: Array) -> None:
        """Add w V conj(M) and w |M|^2 to each baseline's sums; arrays have axes (row, channel)."""
        pair, weighted = (rows.antenna1, rows.antenna2), weight * model.conj()
        np.add.at(self._cross, pair, np.einsum("rc,rc->r", weighted, data).astype(complex))
        np.add.at(self._power, pair, np.einsum("rc,rc->r", weighted, model).real.astype(float))

    def solve(self) -> Array:
        """Give the gains, by damped alternating least squares. A station with no data has 1."""
        cross, power = self._cross + self._cross.conj().T, self._power + self._power.T
        np.fill_diagonal(cross, 0)
        np.fill_diagonal(power, 0)
        gains, seen = np.ones(len(cross), complex), power.any(axis=1)
        for _ in range(_ITERATIONS):
            step = cross[seen] @ gains / (power[seen] @ abs(gains) ** 2) - gains[seen]
            gains[seen] += step / 2
            if np.linalg.norm(step) < _TOLERANCE * np.linalg.norm(gains):
                return gains
        raise InputError("calibration does not converge; use a brighter sky, or drop `calibrate`.")
