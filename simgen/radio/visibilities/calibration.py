"""Station gains that best turn model visibilities into measured ones."""

import numpy as np

from simgen.core.errors import InputError
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array

_ITERATIONS = 2000
_TOLERANCE = 1e-8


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
