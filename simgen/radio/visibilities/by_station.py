"""Visibilities of constant point sources, as products of matrices of stations by sources."""

from itertools import pairwise

import numpy as np

from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array

# A product pays from this many baselines for each station, and this many baselines times sources.
_FEWEST_BASELINES, _FEWEST_TERMS = 10, 20_000


def add_by_station(total: Array, rows: Rows, directions: Array, flux: Array) -> bool:
    """Add constant points' visibilities to `total`, if that is quick and exact here; say if it did.

    Where each baseline is the difference of two stations' positions, so is its phase. With P the
    phasors of each station and source, the visibilities of one time are conj(P) diag(flux) P^T.
    """
    wavenumber, offsets = rows.frequency / LIGHT_SPEED, directions - [0, 0, 1]
    edges = np.flatnonzero(np.diff(rows.time, prepend=-np.inf, append=np.inf)).tolist()
    parts, one, two = [slice(*pair) for pair in pairwise(edges)], rows.antenna1, rows.antenna2
    count, baselines = max(one.max(), two.max()) + 1, len(total) / len(parts)
    if baselines < _FEWEST_BASELINES * count or baselines * len(flux) < _FEWEST_TERMS:
        return False
    found = (_places(rows.uvw[part], one[part], two[part], count) for part in parts)
    places, errors = zip(*found, strict=True)
    if 2 * np.pi * max(errors) * wavenumber.max() * abs(offsets).sum(axis=1).max() > 1e-6:
        return False
    spectra = np.ascontiguousarray(flux.T, np.complex64)
    for part, place in zip(parts, places, strict=True):
        paths, pairs = place @ offsets.T, one[part] * count + two[part]
        for low in range(0, len(wavenumber), rows.run):
            here = wavenumber[low : low + rows.run]
            now = phasors(paths * here[0])
            step = phasors(paths * ((here[-1] - here[0]) / max(1, len(here) - 1)))
            for channel in range(low, low + len(here)):
                products = now.conj() @ (now * spectra[channel]).T
                total[part, channel] += products.take(pairs)
                now *= step
    return True


def phasors(turns: Array) -> Array:
    """Give exp(2 pi i turns) in single precision, in which NumPy's sines are far quicker."""
    angle = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1).view(np.complex64)[..., 0]


def _places(uvw: Array, one: Array, two: Array, count: int) -> tuple[Array, float]:
    """Find positions of stations that give these baselines, and the largest error in metres."""
    places, known = np.zeros((count, 3)), np.zeros(count, bool)
    while (left := ~(known[one] & known[two])).any():
        forward, back = known[one] & left, known[two] & left
        places[two[forward]] = places[one[forward]] + uvw[forward]
        places[one[back]] = places[two[back]] - uvw[back]
        reached = np.r_[two[forward], one[back]]
        known[reached if len(reached) else one[left.argmax()]] = True
    return places, abs(places[two] - places[one] - uvw).max()
