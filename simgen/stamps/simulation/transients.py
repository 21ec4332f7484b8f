"""Real sources. Each kind is one function, which places an object and gives its light curve."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simgen.core.seeds import power_law
from simgen.stamps.settings import Imaging
from simgen.stamps.simulation.profiles import POINT, Shape
from simgen.stamps.simulation.scene import Dice, Site
from simgen.table import Array

_CADENCE = 3  # Nights from one visit to the next.
_COUNTS_SLOPE = -1.7


class Transient(NamedTuple):
    """When an object is seen, in whole nights, and its change in flux then, in `Site.unit`."""

    nights: Array
    snr: Array
    shape: Shape = POINT


def draw_snr(dice: Dice, imaging: Imaging) -> float:
    """Draw an object's highest signal-to-noise s, with dN/ds ~ s^-1.7 within `imaging.snr`."""
    low, high = imaging.snr
    return power_law(dice.rng, _COUNTS_SLOPE, low, high, 1).item()


def supernova(site: Site, dice: Dice, x: float, y: float, snr: float) -> Transient:
    """A rise and a slower fall, most often on a host galaxy. One in twenty is followed up."""
    if dice.chance(0.85):
        size, brightness = site.psf.fwhm * dice.scale(0.7, 5), dice.scale(5, 1000)
        dx, dy = dice.place(size * dice.between(0, 1.2))
        site.add(x + dx, y + dy, brightness, dice.shape(size, 3))
        site.add(x + dx, y + dy, brightness * dice.between(0, 0.2), dice.shape(size / 4, 1.5))
    rise, fall = dice.between(2, 5), dice.between(15, 45)
    if dice.chance(0.05):
        nights = _CADENCE * np.arange(-5, 25)
    else:
        nights = _visits(dice) + round(dice.between(-8, 8))
    curve = np.exp(-nights / fall) / (1 + np.exp(-nights / rise))
    return Transient(nights, snr * curve / 0.65)


def variable_star(site: Site, dice: Dice, x: float, y: float, snr: float) -> Transient:
    """A star of the template that is brighter or fainter tonight."""
    amplitude = dice.scale(0.08, 1)
    snr *= math.sqrt(1 + snr / amplitude / 60)  # It must show above its own photon noise.
    site.add(x, y, min(snr / amplitude, 2500))
    nights = _visits(dice)
    return Transient(nights, min(snr, 2500 * amplitude) * np.sin(dice.rng.random(len(nights)) * 7))


def asteroid(site: Site, dice: Dice, x: float, y: float, snr: float) -> Transient:
    """A source on empty sky for one night, slightly trailed."""
    trail = Shape.ellipse(site.psf.fwhm * dice.between(0, 0.6), 0, dice.between(0, math.pi))
    return Transient(np.zeros(1, int), np.array([snr]), trail)


def _visits(dice: Dice) -> Array:
    """Draw two to six visits, some of them on the same night."""
    return _CADENCE * np.cumsum(dice.rng.random(2 + min(dice.rng.poisson(1), 4)) < 0.7)


TRANSIENTS: dict[Callable[[Site, Dice, float, float, float], Transient], float] = {
    supernova: 0.4,
    variable_star: 0.35,
    asteroid: 0.25,
}
"""Each kind, with its share of the real objects."""
