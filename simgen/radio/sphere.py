"""Direction cosines about a phase centre: l towards the east, m towards the north."""

import numpy as np

from simgen.pipeline.association import positions, unit_vectors
from simgen.table import Array

Centre = tuple[float, float]
"""Right ascension and declination, in degrees."""


def axes(centre: Centre | tuple[Array, Array]) -> Array:
    """Give the unit vectors towards the east, the north and the centre itself, as rows.

    For arrays of centres, the result has axes (centre, 3, 3).
    """
    ra, dec = np.asarray(centre, float)
    east = np.stack([-np.sin(np.radians(ra)), np.cos(np.radians(ra)), 0 * ra], axis=-1)
    towards = unit_vectors(ra, dec)
    return np.stack([east, np.cross(towards, east), towards], axis=-2)


def direction_cosines(ra: Array, dec: Array, centre: Centre) -> Array:
    """Give the l (east), m (north) and n of positions in degrees about `centre`, as three rows."""
    return axes(centre) @ unit_vectors(ra, dec).T


def in_cap(
    rng: np.random.Generator, centre: Centre, radius: float, size: int
) -> tuple[Array, Array]:
    """Draw positions that are uniform on the sphere within `radius` of the centre."""
    distance = 2 * np.arcsin(np.sqrt(rng.random(size)) * np.sin(np.radians(radius) / 2))
    angle = rng.uniform(0, 2 * np.pi, size)
    across = np.sin(distance)
    cosines = [across * np.sin(angle), across * np.cos(angle), np.cos(distance)]
    return positions((axes(centre).T @ cosines).T)


def primary_beam(n: Array, fwhm: float | Array) -> Array:
    """Give a Gaussian beam's power 0.5^((2 r / `fwhm`)^2), at r = arccos(n), in degrees."""
    return 0.5 ** ((2 * np.degrees(np.arccos(np.minimum(n, 1))) / fwhm) ** 2)
